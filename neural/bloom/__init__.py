"""bloom."""
