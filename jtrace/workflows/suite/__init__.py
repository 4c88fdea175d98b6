"""Profiling every executable of several builds."""
