"""Launching and naming what is traced."""
