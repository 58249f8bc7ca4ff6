"""Prediction with a fitted state. `predictor.Predictor.predict_batch` shows the steps in order."""
