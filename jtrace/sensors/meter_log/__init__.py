"""A wall meter's CSV log, as people and spreadsheets save it."""
