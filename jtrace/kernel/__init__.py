"""Thin bindings to kernel interfaces."""
