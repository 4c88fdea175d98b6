"""What a suite writes."""
