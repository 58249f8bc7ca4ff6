"""The terminal output of `bothways audit`."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bothways.bayes.audit.accuracy import SKEWED_SHARE
from bothways.bayes.audit.result import Audit
from bothways.bayes.audit.statistics import MIN_INTERVAL_ROWS, UNDEFINED, Estimate
from bothways.report.formatting import print_sections
from bothways.terminal import create_stdout_console, create_table, to_plain_text, truncate_text

_MAX_WIDTH, _MAX_LABEL_WIDTH = 80, 14
_INTERVAL = "95% interval"
# By key in an Audit: the name to show, and the quantity for a text x and a verbalizer v.
METHODS = {
    "direct": ("direct", "P(Suffix = v | Prefix = x)"),
    "channel": ("channel", "P(Suffix = x | Prefix = v)"),
    "true_posterior": ("true posterior", "P(Prefix = x | Suffix = v)"),
    "posterior": ("label-first posterior", "P(Prefix = v | Suffix = x), under the model's prior"),
}
DERIVATION_COLUMNS = ("", "measured", _INTERVAL, "if it holds")
ORDER_COLUMNS = ("", "measured", _INTERVAL, "if one joint")
ACCURACY_COLUMNS = ("", "accuracy, %", "AUC, %", "skewed, %")
ACCURACY_LEGEND = (
    "In brackets: 95% intervals. AUC ignores a bias per label. Skewed is the lowest accuracy with any one label on "
    f"{SKEWED_SHARE:.0%} of the rows."
)


def print_audit(audit: Audit) -> None:
    """Print the test of the derivation, the order gap, the accuracies, the most deviant rows and the conclusion."""
    width = min(create_stdout_console().width, _MAX_WIDTH)
    print_sections(_iter_sections(audit, width), width)


def summarize_statuses(audit: Audit) -> list[str]:
    counts = Counter(status.format_note("shortened, equally in both orders") for status in audit.statuses)
    lines = [f"{count:,} row(s) {note}." for note, count in counts.items() if note]
    if audit.row_count < MIN_INTERVAL_ROWS:
        lines.append(f"Intervals need at least {MIN_INTERVAL_ROWS} rows.")
    return lines


def describe_evidence(audit: Audit) -> str:
    source, count, _, sizes = audit.evidence
    prefixes = "text(s)" if source == "texts" else "sentence(s) that the model wrote"
    return (
        f"* Given the exact evidence, P(Suffix = v). Here it is a mean over {count:,} {prefixes}, with an effective "
        f"sample size of {sizes.min():,.1f} to {sizes.max():,.1f}, by label."
    )


def format_derivation_statistics(audit: Audit) -> list[tuple[str, ...]]:
    """Return each statistic's name, value and interval, and its value if the derivation holds."""
    disagreement = audit.channel_differs_from_true_posterior
    return [
        ("interaction, median size", *_format_estimate(audit.interaction, ".2f"), "0"),
        ("channel differs from true posterior", *_format_estimate(disagreement, ".1%"), "*0%"),
        ("decisions that the interaction changes", *_format_estimate(audit.changed_by_interaction, ".1%"), "0%"),
        ("evidence gap", *_format_estimate(audit.evidence_gap, ".2f"), "*0"),
        ("channel differs from direct", *_format_estimate(audit.differs_from_direct["channel"], ".1%"), ""),
    ]


def format_order_statistics(audit: Audit) -> list[tuple[str, ...]]:
    """Return each statistic's name, value and interval, and its value if both orders were one joint distribution."""
    return [
        ("gap, mean", *_format_estimate(audit.mean_gap, ".2f"), "0"),
        ("gap, median size", *_format_estimate(audit.median_abs_gap, ".2f"), "0"),
        ("label-dependent gap, median size", *_format_estimate(audit.label_dependent_gap, ".2f"), "0"),
        ("correlation of the two margins", *_format_estimate(audit.correlation, ".3f"), "1"),
        ("slope, label first on text first", *_format_estimate(audit.slope, ".2f"), "1"),
        ("decisions that order changes", *_format_estimate(audit.differs_from_direct["posterior"], ".1%"), "0%"),
    ]


def format_accuracies(audit: Audit) -> list[tuple[str, ...]]:
    """Return the cells of ACCURACY_COLUMNS for each method, followed by the channel gain."""
    if audit.channel_gain is None:
        return []
    rows: list[tuple[str, ...]] = []
    for method, accuracy in audit.accuracy.items():
        skewed = min(audit.skewed_accuracy[method].values(), default=UNDEFINED)
        rows.append((METHODS[method][0], *map(_format_percentages, (accuracy, audit.auc[method], skewed))))
    return [*rows, ("channel minus direct", _format_percentages(audit.channel_gain, "+"), "", "")]


def _iter_sections(audit: Audit, width: int) -> Iterator[RenderableType]:
    text_first, label_first = audit.example_strings
    heading = f"Audit of {audit.model}: {audit.row_count:,} row(s), {len(audit.labels):,} labels"
    yield Group(to_plain_text(heading, "bold"), *map(to_plain_text, summarize_statuses(audit)))
    yield Group(
        Text("Each text x and verbalizer v are scored in two orders, such as:"),
        to_plain_text(f"  text first   {text_first}"),
        to_plain_text(f"  label first  {label_first}"),
        Text("The methods pick a label by:"),
        *(Text("  {:23}{}".format(*METHODS[method])) for method in audit.decisions),
    )
    yield Group(
        Text("Is channel the true posterior, as its derivation claims?", "bold"),
        Text("interaction = ln channel - ln direct, centred over labels and rows, in nats"),
        _build_table(DERIVATION_COLUMNS, format_derivation_statistics(audit)),
        Text(describe_evidence(audit), "dim"),
    )
    if audit.has_prior:
        yield Group(
            Text("Does order matter at all? The derivation does not depend on this.", "bold"),
            Text("gap = ln P(Prefix = x, Suffix = v) - ln P(Prefix = v, Suffix = x), in nats"),
            _build_table(ORDER_COLUMNS, format_order_statistics(audit)),
        )
    else:
        yield Text("An encoder-decoder has no P(Prefix), so there is no order gap.", "dim")
    if accuracies := format_accuracies(audit):
        title = Text(f"On {audit.labelled_row_count:,} labelled row(s)", "bold")
        yield Group(title, _build_table(ACCURACY_COLUMNS, accuracies), Text(ACCURACY_LEGEND, "dim"))
    if audit.accuracy_note:
        yield to_plain_text(audit.accuracy_note)
    if rows := audit.largest_interactions():
        yield _build_row_table(rows, width)
    yield Group(Text("Conclusion", "bold"), to_plain_text(audit.conclusion))


def _build_table(columns: tuple[str, ...], rows: list[tuple[str, ...]]) -> Table:
    table = create_table(*columns, numeric_columns=columns[1:])
    for row in rows:
        table.add_row(*row)
    return table


def _build_row_table(rows: list[dict[str, Any]], width: int) -> Table:
    columns = ("row", "nats", "channel", "true posterior")
    table = create_table(*columns, "text", title="Rows with the largest interaction", numeric_columns=columns[:2])
    lines = [
        [Text(f"{row['row']:,}"), Text(f"{row['interaction']:.2f}")]
        + [truncate_text(row[method], _MAX_LABEL_WIDTH) for method in ("channel", "true_posterior")]
        for row in rows
    ]
    width -= sum(2 + max(len(name), *(line[index].cell_len for line in lines)) for index, name in enumerate(columns))
    for line, row in zip(lines, rows, strict=True):
        table.add_row(*line, truncate_text(" ".join(row["text"][:1000].split()), max(width, 10)))
    return table


def _format_estimate(estimate: Estimate, format_spec: str) -> tuple[str, str]:
    value, low, high = (format(number, format_spec.replace(".", "z.")) for number in estimate)
    return "undefined" if math.isnan(estimate.value) else value, "-" if math.isnan(estimate.low) else f"{low} to {high}"


def _format_percentages(estimate: Estimate, sign: str = "") -> str:
    value, low, high = (100 * number for number in estimate)
    interval = "" if math.isnan(low) else f" ({low:z.0f} to {high:z.0f})"
    return "undefined" if math.isnan(value) else f"{value:{sign}z.1f}{interval}"
