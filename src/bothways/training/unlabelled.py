"""Gives adaptation and calibration their unlabelled texts from the input that is being classified."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bothways.data.records import Record
from bothways.training.calibration import get_max_text_count
from bothways.training.loader import PredictorLoader


def add_input_texts(
    loader: PredictorLoader, classifier: Any, sample_records: Callable[[int], list[Record]], *, adapt: bool
) -> PredictorLoader:
    """Return `loader` with a sample of the input in its dataset, if a step needs unlabelled texts.

    A task that has its own texts is fitted to those alone, unless the caller asked for the step: with `adapt`, or with
    a parameter of `classifier`. `sample_records` takes the maximum number of records.
    """
    is_requested = adapt or classifier.correction or classifier.method == "posterior"
    needs_texts = loader.config.adapt or loader.config.calibrates_on_texts
    if loader.state or not needs_texts or (loader.dataset.examples and not is_requested):
        return loader
    return replace(loader, dataset=loader.dataset.add_unlabelled(sample_records(get_max_text_count(loader.config))))
