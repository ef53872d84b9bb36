"""Whatever gives next-token probabilities: Python functions and Hugging Face models."""
