"""The scorers that run a transformers model in this process."""
