"""The posterior over prefixes: exact, bounded or estimated."""
