"""Saved classifiers: a directory with a JSON document and a safetensors file."""
