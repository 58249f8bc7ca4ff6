"""Evaluation of classifiers on labelled data."""
