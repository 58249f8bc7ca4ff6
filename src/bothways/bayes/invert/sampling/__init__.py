"""Sequential Monte Carlo for a sum over more prefixes than can be enumerated."""
