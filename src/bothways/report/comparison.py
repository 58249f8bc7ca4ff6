"""The terminal output of `bothways compare`: the conclusion, and then the tables. It fits 80 columns."""

import math
from statistics import fmean

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bothways.evaluation.compare.grid import FITTED, ZERO_SHOT
from bothways.evaluation.compare.results import Comparison, MethodResult, Run
from bothways.report.diagnosis import build_class_table, build_confusion_table, describe_baseline, format_percent
from bothways.report.formatting import print_sections
from bothways.terminal import create_table, to_plain_text

_MARKERS = {"winner": "*", "unclear": "~", "worse": " ", "better": "+"}
_LEGEND = (
    "* the winner   ~ cannot be told from it   + better than it   unmarked: worse\n"
    "Each line is the template and seed that did best on the picking rows; mean and worst are the accuracy of all "
    "that were tried. acc: accuracy, with its 95% interval. F1: macro-F1. ECE: calibration error. All in %. "
    "loss: log loss in nats. sec: time to score and to fit. p: exact McNemar test against the winner, Holm-adjusted. "
    "Plain auto corrects its direct views alone; with a correction named, the sum of its views is corrected."
)


def print_comparison(comparison: Comparison, *, all_runs: bool = False) -> None:
    templates = list(dict.fromkeys(run.template for run in comparison.runs))
    sections: list[RenderableType] = [
        _build_conclusion(comparison),
        _build_method_table(comparison),
        Text(_LEGEND, "dim"),
        _build_template_table(comparison, templates),
        build_class_table(comparison.per_class, "The winner"),
        *([build_confusion_table(comparison.confusions)] if comparison.confusions else []),
        *([_build_run_table(comparison, templates)] if all_runs else []),
    ]
    print_sections(sections)


def format_method(run: Run) -> str:
    if run.correction == "none":
        return "auto, uncorrected" if run.method == "auto" else run.method
    return f"{run.method} + {run.correction}" if run.correction else run.method


def format_regime(run: Run) -> str:
    """Return how the run uses examples."""
    if run.demonstrations == FITTED:
        return f"fitted to {run.shots:,} examples"
    return f"{run.shots}-shot {run.demonstrations}" if run.shots else ZERO_SHOT


def describe_winner(comparison: Comparison) -> list[str]:
    """Return sentences on how the winner was selected, and how it compares with the baselines and other methods."""
    winner, default, majority = comparison.winner, comparison.default, comparison.majority_run
    lines = [
        f"It was picked on {len(comparison.picking_rows):,} other rows. Runs tried: {len(comparison.runs):,}.",
        describe_baseline(
            f"always answering {majority.predictions[0]!r}", majority.accuracy, comparison.majority.verdict
        ),
    ]
    if default and default.verdict != "winner":
        lines.append(describe_baseline("classify's default", default.picked.accuracy, default.verdict))
    others = comparison.standings[1:]
    verdicts = [result.verdict for result in others]
    phrases = {"worse": "is clearly better than", "unclear": "cannot be told from", "better": "is clearly worse than"}
    if clauses := [f"{phrase} {verdicts.count(verdict)}" for verdict, phrase in phrases.items() if verdict in verdicts]:
        lines.append(f"It {' and '.join(clauses)} of the {len(verdicts)} other method(s).")
    if any(result.verdict == "unclear" and result.picked.accuracy > winner.accuracy for result in others):
        lines.append("Some scored higher than it here, by no more than chance allows. More rows would settle it.")
    if winner.shortened:
        lines.append(f"It read only part of {winner.shortened:,} text(s), which were too long.")
    if unlabelled_count := winner.predictions.count(None):
        lines.append(f"It left {unlabelled_count:,} row(s) without a label, and they count as wrong.")
    return lines


def rank_methods(comparison: Comparison) -> list[MethodResult]:
    """Return the winner, and then the other methods by descending test accuracy."""
    return sorted(comparison.standings, key=lambda result: (result.verdict != "winner", -result.picked.accuracy))


def group_by_regime(comparison: Comparison) -> dict[str, list[MethodResult]]:
    groups: dict[str, list[MethodResult]] = {}
    for result in rank_methods(comparison):
        groups.setdefault(result.picked.demonstrations, []).append(result)
    return groups


def _build_conclusion(comparison: Comparison) -> Text:
    winner = comparison.winner
    low, high = winner.interval
    seed = "" if winner.seed is None else f", seed {winner.seed}"
    prefix = "Best" if comparison.majority.verdict == "worse" else "No clear winner. The best guess"
    headline = to_plain_text(f"{prefix}: {format_method(winner)}, {format_regime(winner)}{seed}", "bold")
    lines = [
        f"Template: {winner.template}",
        f"It got {winner.accuracy:.1%} of {len(comparison.truth):,} rows right (95% interval {low:.0%}-{high:.0%}).",
        *describe_winner(comparison),
    ]
    return Text("\n").join([headline, *map(to_plain_text, lines)])


def _build_method_table(comparison: Comparison) -> Table:
    columns = ("acc", "95%", "mean", "worst", "F1", "loss", "ECE", "sec", "p")
    title = f"{comparison.model}, on the {len(comparison.truth):,} reporting rows"
    table = create_table("  method", *columns, title=title, numeric_columns=columns)
    table.padding = 0  # otherwise the longest names wrap at 80 columns
    groups = group_by_regime(comparison)
    for regime, results in groups.items():
        if len(groups) > 1:
            shots = sorted({run.shots for result in results for run in result.runs})
            count = f"{shots[0]}-{shots[-1]}" if len(shots) > 1 else shots[0]
            table.add_row(Text(regime if regime == ZERO_SHOT else f"{regime}, {count} shots", "italic"))
        for result in results:
            _add_method_row(table, result, format_method(result.picked))
        table.add_section()
    if comparison.default:
        _add_method_row(table, comparison.default, "classify's default")
    _add_method_row(table, comparison.majority, format_method(comparison.majority_run))
    return table


def _add_method_row(table: Table, result: MethodResult, name: str) -> None:
    run, p_value = result.picked, result.p_value
    mean_and_worst = [result.mean_accuracy, result.worst.accuracy] if len(result.runs) > 1 else [math.nan] * 2
    table.add_row(
        f"{_MARKERS[result.verdict]} {name}",
        format_percent(run.accuracy),
        "-".join(f"{100 * bound:.0f}" for bound in run.interval),
        *map(format_percent, mean_and_worst),
        *_format_secondary_metrics(run),
        "" if p_value is None else "<.001" if p_value < 0.001 else f"{p_value:.3f}".removeprefix("0")[:4],
        style="bold" if result.verdict == "winner" else None,
    )


def _build_template_table(comparison: Comparison, templates: list[str | None]) -> Table:
    methods = tuple(dict.fromkeys(run.method for run in comparison.runs))
    table = create_table("#", "template", *methods, title="Mean accuracy by template", numeric_columns=("#", *methods))
    for number, template in enumerate(templates, start=1):
        runs = [run for run in comparison.runs if run.template == template]
        means = [fmean([run.accuracy for run in runs if run.method == method] or [math.nan]) for method in methods]
        table.add_row(str(number), to_plain_text(template or ""), *map(format_percent, means))
    return table


def _build_run_table(comparison: Comparison, templates: list[str | None]) -> Table:
    columns = ("#", "seed", "acc", "F1", "loss", "ECE", "sec")
    table = create_table("method", "examples", *columns, title="Every run (# is its template)", numeric_columns=columns)
    for result in rank_methods(comparison):
        for run in result.runs:
            table.add_row(
                format_method(run),
                f"{run.shots} {run.demonstrations}" if run.shots else "none",
                str(templates.index(run.template) + 1),
                "-" if run.seed is None else str(run.seed),
                format_percent(run.accuracy),
                *_format_secondary_metrics(run),
            )
    return table


def _format_secondary_metrics(run: Run) -> list[str]:
    seconds = f"{run.seconds:.1f}" if run.seconds < 100 else f"{run.seconds:.0f}"
    return [format_percent(run.macro_f1), f"{run.log_loss:.2f}", format_percent(run.calibration_error), seconds]
