"""What the hardware drew, and the levels and totals that the kernel publishes."""
