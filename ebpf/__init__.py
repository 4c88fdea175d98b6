"""The kernel programs, compiled at build time, and the layouts they share with Python."""
