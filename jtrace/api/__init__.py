"""The Python API. Its public names are exported from `jtrace`."""
