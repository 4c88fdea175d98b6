"""Which process, container and phase of a program used the joules and the cycles.

Only the names in `__all__` are public. Every submodule is private and may change.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
