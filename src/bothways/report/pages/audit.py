"""The page of `bothways audit`."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from bothways.bayes.audit.result import Audit
from bothways.bayes.audit.statistics import compute_margins
from bothways.models.protocols import FloatArray, IntArray
from bothways.report import audit as formats
from bothways.report.pages import charts
from bothways.report.pages.charts import BLUE, INK, VERMILION, Chart
from bothways.report.pages.page import Page

_MAX_POINTS = 10_000
_MAX_LISTED_ROWS = 10
_BIN_COUNT = 30
_NO_GAP = "no gap"


def build_page(audit: Audit) -> Page:
    plotted_rows, max_rows = audit.scored_rows, max(_MAX_POINTS // len(audit.verbalizers), 1)
    if len(plotted_rows) > max_rows:
        plotted_rows = np.random.default_rng(0).choice(plotted_rows, max_rows, replace=False)
    values = {
        "audit": audit,
        "formats": formats,
        "plotted_count": len(plotted_rows),
        "largest_interactions": audit.largest_interactions(_MAX_LISTED_ROWS),
        "most_different": audit.most_different(_MAX_LISTED_ROWS),
        **({} if audit.derivation == "untested" else _render_derivation_charts(audit, plotted_rows)),
        **(_render_order_charts(audit, plotted_rows) if audit.has_prior else {}),
    }
    return Page("audit.html", "Audit of the Bayes argument", audit.model, "bothways.audit", values)


def _render_derivation_charts(audit: Audit, plotted_rows: IntArray) -> dict[str, Chart]:
    direct, channel = (
        _select_columns(compute_margins(scores[plotted_rows] - np.nanmean(scores, axis=0))).ravel()
        for scores in (audit.direct_scores, audit.channel_scores)
    )
    interactions = _select_columns(audit.interactions[audit.scored_rows])
    return {
        "centred_scores": charts.render_chart(
            partial(_plot_centred_scores, direct, channel), "Centred channel scores against centred direct scores.", 4.1
        ),
        "interactions": charts.render_chart(
            partial(_plot_deviations, interactions, "interaction, in nats", "no interaction"),
            "A histogram of the interaction.",
            4.1,
        ),
    }


def _render_order_charts(audit: Audit, plotted_rows: IntArray) -> dict[str, Chart]:
    first, second = audit.text_first[plotted_rows], audit.label_first[plotted_rows]
    gap = audit.gap[audit.scored_rows]
    return {
        "orders": charts.render_chart(
            partial(_plot_orders, first.ravel(), second.ravel()),
            "Log-probabilities with the label first against those with the text first.",
            height=4.1,
        ),
        "margins": charts.render_chart(
            partial(_plot_margins, _select_columns(compute_margins(first)), _select_columns(compute_margins(second))),
            "Margins with the label first against those with the text first.",
            height=4.1,
        ),
        "gaps": charts.render_chart(
            partial(_plot_deviations, gap, "gap, in nats", _NO_GAP), "A histogram of the gap.", 2.8
        ),
        "label_gaps": charts.render_chart(
            partial(_plot_deviations, _select_columns(compute_margins(gap)), "label-dependent gap, in nats", _NO_GAP),
            "A histogram of the part of the gap that differs between labels.",
            2.8,
        ),
    }


def _select_columns(margins: FloatArray) -> FloatArray:
    """With two columns, one margin is minus the other."""
    return margins[:, 1:] if margins.shape[1] == 2 else margins


def _plot_centred_scores(direct: FloatArray, channel: FloatArray, axes: Axes) -> None:
    _plot_points(axes, direct, channel, label="a text and a label")
    _plot_diagonal(axes, direct, channel, "no interaction")
    axes.set(xlabel="centred direct score, in nats", ylabel="centred channel score, in nats")


def _plot_orders(text_first: FloatArray, label_first: FloatArray, axes: Axes) -> None:
    _plot_points(axes, text_first, label_first, label="a text and a label")
    _plot_diagonal(axes, text_first, label_first, _NO_GAP)
    axes.set(xlabel="text first: ln P(Prefix = x, Suffix = v)", ylabel="label first: ln P(Prefix = v, Suffix = x)")


def _plot_margins(text_first: FloatArray, label_first: FloatArray, axes: Axes) -> None:
    if text_first.shape[1] == 1:
        is_changed = text_first * label_first < 0
        _plot_points(axes, text_first[~is_changed], label_first[~is_changed], label="same decision")
        _plot_points(
            axes, text_first[is_changed], label_first[is_changed], label="changed", color=VERMILION, marker="x"
        )
    else:
        _plot_points(axes, text_first.ravel(), label_first.ravel(), label="a text and a label")
    _plot_diagonal(axes, text_first, label_first, _NO_GAP)
    for add_line in (axes.axhline, axes.axvline):
        add_line(0, color=charts.GREY, linewidth=0.8, zorder=1)
    axes.set(xlabel="margin with the text first, in nats", ylabel="margin with the label first, in nats")


def _plot_points(axes: Axes, x: FloatArray, y: FloatArray, *, label: str, color: str = BLUE, marker: str = "o") -> None:
    is_dense = len(x) > 1000
    size, edge = 2.5 if is_dense else 4.5, 0 if marker == "o" else 1.1
    opacity = 0.35 if is_dense else 0.7
    axes.plot(x, y, marker, color=color, ms=size, mew=edge, alpha=opacity, label=label, rasterized=is_dense)


def _plot_diagonal(axes: Axes, x: FloatArray, y: FloatArray, label: str) -> None:
    """Plot y = x, with the same limits on both axes."""
    low, high = min(x.min(), y.min()), max(x.max(), y.max())
    padding = max(0.05 * (high - low), 0.1)
    limits = low - padding, high + padding
    axes.plot(limits, limits, "--", color=INK, linewidth=1.1, label=label)
    axes.set(xlim=limits, ylim=limits)
    charts.add_legend(axes, column_count=3)


def _plot_deviations(values: FloatArray, x_label: str, zero_label: str, axes: Axes) -> None:
    counts, edges = np.histogram(values, _BIN_COUNT, range=(min(values.min(), -0.1), max(values.max(), 0.1)))
    y_label = "rows" if values.shape[1] == 1 else "pairs of row and label"
    charts.plot_histogram(axes, counts.astype(np.float64), edges, y_label)
    axes.axvline(0, linestyle="--", color=INK, linewidth=1.1, label=zero_label)
    axes.set_xlabel(x_label)
    charts.add_legend(axes)
