"""Hugging Face models as sources: their tokenizers, their prompts, and ways to run them.

Contexts are evaluated in one of three ways, which give the same numbers. From the fastest, they are
a tree mask over one key-value cache (`tree`), branching from saved states (`states`), and ordinary
padded batches (`padded`). `trials` chooses one when a model is loaded.
"""
