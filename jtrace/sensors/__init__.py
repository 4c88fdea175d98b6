"""What the hardware drew."""
