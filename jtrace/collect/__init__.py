"""Who ran."""
