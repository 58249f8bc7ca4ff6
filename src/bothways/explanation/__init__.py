"""Explains a prediction by the exact terms of its channel score, and by occlusion."""
