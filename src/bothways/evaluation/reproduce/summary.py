"""Aggregates the runs of each set, setting and method, with confidence intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from bothways.evaluation.bootstrap import bootstrap_macro_f1
from bothways.evaluation.metrics import LabelledPredictions
from bothways.significance import compute_wilson_interval


class RunResult(NamedTuple):
    """The field names, like those of Summary, are keys of the JSON output."""

    set: str
    setting: str
    method: str
    template: str
    seed: int | None
    rows: int
    accuracy: float
    macro_f1: float


class Summary(NamedTuple):
    set: str
    setting: str
    method: str
    rows: int
    runs: int
    mean: float
    worst: float
    deviation: float  # the standard deviation over the runs


def summarize_results(results: Iterable[RunResult], metric: str) -> list[Summary]:
    groups: dict[tuple[str, str, str, int], list[float]] = {}
    for result in results:
        groups.setdefault((result.set, result.setting, result.method, result.rows), []).append(getattr(result, metric))
    return [Summary(*key, len(values), fmean(values), min(values), pstdev(values)) for key, values in groups.items()]


def compute_accuracy_interval(runs: Sequence[LabelledPredictions]) -> tuple[float, float]:
    """Return the 95% Wilson interval of the mean accuracy. The runs share their rows, so it is as wide as for one."""
    row_count, correct_count = len(runs[0].y_true), fmean(run.is_correct.sum() for run in runs)
    low, _ = compute_wilson_interval(math.floor(correct_count), row_count)
    _, high = compute_wilson_interval(math.ceil(correct_count), row_count)
    return low, high


def compute_macro_f1_interval(runs: Sequence[LabelledPredictions]) -> tuple[float, float]:
    return bootstrap_macro_f1([run.to_indicators() for run in runs])
