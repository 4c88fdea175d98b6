"""The collector that reads the kernel ledger."""
