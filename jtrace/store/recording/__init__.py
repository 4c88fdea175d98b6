"""Recordings: raw windows in SQLite. docs/recordings.md describes the format."""
