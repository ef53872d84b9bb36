"""Hugging Face models as sources: their tokenizers, their prompts, and ways to run them."""
