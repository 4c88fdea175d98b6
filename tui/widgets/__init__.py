"""The parts of a screen. They draw line by line, and only what is in view."""
