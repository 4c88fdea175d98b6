"""What a live or replayed view shows, made from steps."""
