"""Fitting. `fit.fit_classifier` shows the steps in order, and `loader.PredictorLoader` runs it on first use."""
