"""The page of `bothways reproduce`."""

from collections.abc import Sequence
from itertools import cycle
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

from bothways.evaluation.metrics import LabelledPredictions
from bothways.evaluation.reproduce.runner import PlannedRun
from bothways.evaluation.reproduce.summary import (
    RunResult,
    Summary,
    compute_accuracy_interval,
    compute_macro_f1_interval,
    summarize_results,
)
from bothways.report.pages.charts import BLUE, GREY, INK, VERMILION
from bothways.report.pages.diagnosis import build_diagnosis
from bothways.report.pages.intervals import IntervalRow, Marker, render_interval_chart
from bothways.report.pages.page import Page

_METRICS = {"accuracy": ("accuracy", compute_accuracy_interval), "macro_f1": ("macro-F1", compute_macro_f1_interval)}
_MARKER_STYLES = [("o", BLUE, True), ("s", INK, False), ("^", GREY, True), ("v", BLUE, False), ("P", INK, True)]


class _FinishedRun(NamedTuple):
    plan: PlannedRun
    result: RunResult
    predictions: LabelledPredictions


def build_page(
    grid: Sequence[PlannedRun],
    results: Sequence[RunResult],
    predictions: Sequence[LabelledPredictions],
    metric: str,
    model: str,
) -> Page:
    runs, summaries = list(map(_FinishedRun, grid, results, predictions)), summarize_results(results, metric)
    methods = list(dict.fromkeys(summary.method for summary in summaries))
    styles = cycle(_MARKER_STYLES)
    markers = {name: Marker(name, *(("D", VERMILION, True) if name == "channel" else next(styles))) for name in methods}
    set_means: dict[tuple[str, str], list[float]] = {}
    for summary in summaries:
        set_means.setdefault((summary.setting, summary.method), []).append(summary.mean)
    mean_scores = {key: fmean(means) for key, means in set_means.items()}
    values = {
        "metric_name": _METRICS[metric][0],
        "run_count": len(runs),
        "methods": methods,
        "settings": list(dict.fromkeys(summary.setting for summary in summaries)),
        "mean_scores": mean_scores,
        "best": max(mean_scores, key=mean_scores.__getitem__),
        "channel_gains": _compute_paired_differences(summaries, "method", "channel", "direct"),
        "random_label_costs": _compute_paired_differences(summaries, "setting", "gold", "random-labels"),
        "sets": [
            _build_section([run for run in runs if run.result.set == name], metric, markers)
            for name in dict.fromkeys(summary.set for summary in summaries)
        ],
    }
    return Page("reproduction.html", "Reproduction", model, "bothways reproduce", values)


def _compute_paired_differences(summaries: Sequence[Summary], field: str, first: str, second: str) -> list[float]:
    """Return the mean where `field` is `first` minus that where it is `second`, for pairs that are otherwise equal."""
    get_key = attrgetter(*(name for name in ("set", "setting", "method") if name != field))
    first_means, second_means = (
        {get_key(summary): summary.mean for summary in summaries if getattr(summary, field) == value}
        for value in (first, second)
    )
    return [mean - second_means[key] for key, mean in first_means.items() if key in second_means]


def _build_section(runs: Sequence[_FinishedRun], metric: str, markers: dict[str, Marker]) -> dict[str, Any]:
    """Return the template's values for the runs of one set."""

    def select_runs(summary: Summary) -> list[_FinishedRun]:
        return [run for run in runs if (run.result.setting, run.result.method) == (summary.setting, summary.method)]

    get_score, (metric_name, compute_interval) = attrgetter(f"result.{metric}"), _METRICS[metric]
    summaries = summarize_results((run.result for run in runs), metric)
    intervals = [compute_interval([run.predictions for run in select_runs(summary)]) for summary in summaries]
    groups: dict[str, list[IntervalRow]] = {}
    for summary, interval in zip(summaries, intervals, strict=True):
        scores = list(map(get_score, select_runs(summary)))
        row = IntervalRow(summary.method, summary.mean, interval, scores, markers[summary.method])
        groups.setdefault(summary.setting, []).append(row)
    best = max(summaries, key=lambda summary: summary.mean)
    plan, median_run, predictions = sorted(select_runs(best), key=get_score)[(best.runs - 1) // 2]
    texts = [" | ".join(record.values()) for record in plan.benchmark.records]
    return {
        "name": best.set,
        "best": best,
        "summaries": list(zip(summaries, intervals, strict=True)),
        "max_interval_width": max(high - low for low, high in intervals),
        "chart": render_interval_chart(groups, f"mean {metric_name}"),
        "median_run": median_run,
        "per_token": plan.task.per_token,
        "diagnosis": build_diagnosis(predictions, plan.task.labels, texts),
    }
