"""A forest plot of methods: each one's score, its confidence interval, and the scores of its runs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes

from bothways.report.pages import charts
from bothways.report.pages.charts import BLUE, GREY, INK, Chart


class Marker(NamedTuple):
    """Markers differ in shape or fill, so that colour is never the only cue."""

    label: str
    shape: str = "o"
    color: str = BLUE
    is_filled: bool = True


class IntervalRow(NamedTuple):
    name: str
    score: float  # from 0 to 1
    interval: tuple[float, float]
    run_scores: Sequence[float]
    marker: Marker


def render_interval_chart(
    groups: Mapping[str, Sequence[IntervalRow]], metric_name: str, baseline: tuple[str, float] | None = None
) -> Chart:
    """`groups` has the rows by heading, which may be empty. `baseline` is the label and score of a vertical line."""
    entries: list[str | IntervalRow] = []
    for heading, rows in groups.items():
        entries += [heading, *rows] if heading else rows
    best = max((row for rows in groups.values() for row in rows), key=lambda row: row.score)
    description = f"{metric_name} of each method, with 95% intervals. The highest is {best.name}, at {best.score:.1%}."
    plot = partial(_plot_intervals, entries, metric_name, baseline)
    return charts.render_chart(plot, description, 1.3 + 0.3 * len(entries), is_wide=True)


def _plot_intervals(
    entries: Sequence[str | IntervalRow], metric_name: str, baseline: tuple[str, float] | None, axes: Axes
) -> None:
    rows = {y: entry for y, entry in enumerate(entries) if isinstance(entry, IntervalRow)}
    for marker in dict.fromkeys(row.marker for row in rows.values()):
        ys = [y for y, row in rows.items() if row.marker == marker]
        axes.hlines(ys, *zip(*(rows[y].interval for y in ys), strict=True), color=marker.color, linewidth=1.8)
        scores, fill = [rows[y].score for y in ys], marker.color if marker.is_filled else "white"
        axes.plot(scores, ys, marker.shape, color=marker.color, markerfacecolor=fill, label=marker.label, clip_on=False)
    if ticks := [(score, y + 0.3) for y, row in rows.items() if len(row.run_scores) > 1 for score in row.run_scores]:
        axes.plot(*zip(*ticks, strict=True), "|", color=INK, alpha=0.7, markersize=5, label="one run", clip_on=False)
    if baseline:
        axes.axvline(baseline[1], color=GREY, linestyle="--", linewidth=1, label=baseline[0], zorder=1.5)
    names = [charts.format_label(entry if isinstance(entry, str) else entry.name) for entry in entries]
    axes.set_yticks(range(len(entries)), names, color=INK)
    for y, tick_label in enumerate(axes.get_yticklabels()):
        tick_label.set_fontweight("normal" if y in rows else "bold")
    score_axes = axes.secondary_yaxis("right")
    score_axes.set_yticks(list(rows), [f"{row.score:.1%}" for row in rows.values()], color=INK)
    for side in (axes, score_axes):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    low, high = axes.get_xlim()
    axes.set(xlim=(max(low, 0), min(high, 1)), ylim=(len(entries) - 0.3, -0.6), xlabel=metric_name)
    axes.grid(False, axis="y")
    charts.set_percent_ticks(axes.xaxis)
    charts.add_legend(axes)
