"""Models inside other libraries: transformers' `generate`, and lm-evaluation-harness."""
