"""The model layer: text in, token log-probabilities out. It knows nothing about labels."""
