"""GGUF files as sources, through llama-cpp-python. Importing its modules needs that package."""
