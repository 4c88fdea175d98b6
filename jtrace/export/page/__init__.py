"""The sections of the HTML report, each with its own style and script."""
