"""Textual views of reports."""
