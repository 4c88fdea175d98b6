"""GPUs: one file for each way to read them."""
