"""What jtrace keeps on disk. Each format has a version."""
