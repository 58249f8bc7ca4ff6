"""From settings and records to token requests, and from their scores to one number per verbalizer."""
