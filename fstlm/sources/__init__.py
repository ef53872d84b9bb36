"""Sources of next-token probabilities: Python functions, n-gram models and neural networks."""
