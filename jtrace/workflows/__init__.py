"""Jobs built on the tracing loop."""
