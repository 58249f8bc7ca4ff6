"""What `compare` and `evaluate` both print: tables of a classifier's errors, and a sentence on its baseline."""

import math
from collections.abc import Mapping, Sequence

from rich.table import Table

from bothways.evaluation.metrics import Confusion
from bothways.terminal import create_table, to_plain_text

NO_LABEL = "(no label)"
_MAX_CLASSES = 20
_MAX_CONFUSIONS = 6

type ClassMetrics = Mapping[str, Mapping[str, float]]  # by label: "rows", "precision", "recall" and "f1"


def select_classes(per_class: ClassMetrics) -> list[tuple[str, Mapping[str, float]]]:
    """Return the metrics by label. Past _MAX_CLASSES, only the labels with the lowest F1 are kept."""
    if len(per_class) <= _MAX_CLASSES:
        return list(per_class.items())
    return sorted(per_class.items(), key=lambda entry: (not entry[1]["rows"], entry[1]["f1"]))[:_MAX_CLASSES]


def build_class_table(per_class: ClassMetrics, subject: str) -> Table:
    """`subject` names the classifier in the title, as "The winner" does."""
    classes, title = select_classes(per_class), f"{subject}, by label"
    if len(classes) < len(per_class):
        title = f"{subject}'s {len(classes)} weakest of {len(per_class):,} labels (--json has all)"
    columns = ("rows", "precision", "recall", "F1")
    table = create_table("label", *columns, title=title, numeric_columns=columns)
    for label, metrics in classes:
        percentages = (format_percent(metrics[name]) for name in ("precision", "recall", "f1"))
        table.add_row(to_plain_text(label), f"{metrics['rows']:,}", *percentages)
    return table


def build_confusion_table(confusions: Sequence[Confusion]) -> Table:
    table = create_table("true label", "taken for", "rows", title="Its commonest mistakes", numeric_columns=("rows",))
    for label, prediction, row_count in confusions[:_MAX_CONFUSIONS]:
        table.add_row(to_plain_text(label or NO_LABEL), to_plain_text(prediction or NO_LABEL), f"{row_count:,}")
    return table


def describe_baseline(name: str, accuracy: float, verdict: str) -> str:
    """`verdict` is the baseline's, against the classifier: "worse", "better", or anything else for unclear."""
    phrases = {"worse": "It is clearly better than", "better": "It is clearly worse than"}
    return f"{phrases.get(verdict, 'These rows cannot tell it from')} {name} ({accuracy:.1%})."


def format_percent(fraction: float) -> str:
    return "-" if math.isnan(fraction) else f"{100 * fraction:.1f}"
