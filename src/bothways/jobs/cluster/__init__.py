"""Predicts on Ray Data's workers. The entry point is `driver.RayPredictor`."""
