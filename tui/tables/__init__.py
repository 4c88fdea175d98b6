"""What each table holds. None of it knows Textual."""
