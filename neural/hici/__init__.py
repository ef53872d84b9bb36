"""hici."""
