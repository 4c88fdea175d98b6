"""Repeated runs, and the statistics that tell two sets of them apart."""
