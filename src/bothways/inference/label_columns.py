"""The output columns of ordinal labels and of labels that have parents."""

from typing import Any

import numpy as np

from bothways.config.config import Config
from bothways.inference.predictions import Predictions

EXPECTED_VALUE, PARENT, PARENT_PROBABILITY = "expected_value", "parent", "parent_probability"


def get_label_column_types(config: Config) -> dict[str, type]:
    types: dict[str, type] = {EXPECTED_VALUE: float} if config.ordinal else {}
    return types | ({PARENT: str, PARENT_PROBABILITY: float} if config.parents else {})


def compute_label_columns(predictions: Predictions, config: Config) -> dict[str, list[Any]]:
    """Return the cells of the columns that `get_label_column_types` names. A missing number is NaN."""
    columns: dict[str, list[Any]] = {}
    probabilities, names = predictions.probabilities, predictions.label_names
    if config.ordinal:  # with `none_of_these`, it is the expected value given that a label fits
        values = dict(zip(config.labels, config.label_values, strict=True))
        with np.errstate(invalid="ignore"):
            columns[EXPECTED_VALUE] = (probabilities @ [values[name] for name in names] / probabilities.sum(1)).tolist()
    if config.parents:  # the parent of the predicted label, so that `parent` never contradicts `prediction`
        _, parent_indices = np.unique([config.parents[name] for name in names], return_inverse=True)
        is_sibling = parent_indices[predictions.selected.argmax(axis=1), None] == parent_indices
        sums = np.where(predictions.has_prediction, probabilities.sum(axis=1, where=is_sibling), np.nan)
        columns[PARENT] = [label and config.parents[label] for label in predictions.labels]
        columns[PARENT_PROBABILITY] = sums.tolist()
    return columns
