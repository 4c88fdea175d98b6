"""Reading markers from ELF files."""
