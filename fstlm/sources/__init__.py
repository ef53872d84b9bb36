"""Whatever gives next-token probabilities: Python functions, n-grams and Hugging Face models."""
