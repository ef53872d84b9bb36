"""numvalue."""
