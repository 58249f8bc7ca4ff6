"""Runs a classifier over a file. The entry point is `pipeline.classify_file`."""
