"""The search, which sums a source's probabilities through a transducer, and combined sources."""
