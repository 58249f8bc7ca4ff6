"""The page of `bothways compare`."""

from bothways.evaluation.compare.results import Comparison, MethodResult
from bothways.report.comparison import (
    describe_winner,
    format_method,
    format_regime,
    group_by_regime,
    rank_methods,
)
from bothways.report.diagnosis import select_classes
from bothways.report.pages.charts import GREY, VERMILION
from bothways.report.pages.diagnosis import build_diagnosis
from bothways.report.pages.intervals import IntervalRow, Marker, render_interval_chart
from bothways.report.pages.page import Page

_MARKERS = {
    "winner": Marker("the winner", "D", VERMILION),
    "better": Marker("better than it", "^"),
    "unclear": Marker("cannot be told from it"),
    "worse": Marker("worse", "o", GREY, is_filled=False),
}


def build_page(comparison: Comparison) -> Page:
    results, groups = rank_methods(comparison), group_by_regime(comparison)
    chart_rows = {regime if len(groups) > 1 else "": list(map(_build_row, group)) for regime, group in groups.items()}
    row_numbers = [index + 1 for index in comparison.reporting_rows]
    values = {
        "comparison": comparison,
        "winner": comparison.winner,
        "results": results,
        "verdicts": [result.verdict for result in results],
        "format_method": format_method,
        "format_regime": format_regime,
        "findings": describe_winner(comparison),
        "chart": render_interval_chart(chart_rows, "accuracy", ("commonest label", comparison.majority_run.accuracy)),
        "classes": select_classes(comparison.per_class),
        "diagnosis": build_diagnosis(comparison.winner.test, comparison.labels, comparison.texts, row_numbers),
    }
    return Page("comparison.html", "Comparison of methods", comparison.model, "bothways.compare", values)


def _build_row(result: MethodResult) -> IntervalRow:
    best, accuracies = result.picked, [run.accuracy for run in result.runs]
    return IntervalRow(format_method(best), best.accuracy, best.interval, accuracies, _MARKERS[result.verdict])
