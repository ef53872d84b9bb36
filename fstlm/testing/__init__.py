"""A brute-force oracle, and Hypothesis strategies for transducers and sources."""
