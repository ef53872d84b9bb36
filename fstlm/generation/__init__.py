"""Stepping through a model's output, and decoding."""
