"""Records, attribution and roll-ups. No I/O."""
