"""Measurements of bothways. From the repository's root, run `python -m benchmarks --help`."""
