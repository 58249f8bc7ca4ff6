"""The page of `bothways invert`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bothways.bayes.invert.posterior import Posterior, PrefixRow
from bothways.report.formatting import quote_verbatim
from bothways.report.pages import charts
from bothways.report.pages.charts import BLUE, GREY, INK, VERMILION
from bothways.report.pages.page import Page
from bothways.report.posterior import (
    FEW_DRAWS_NOTE,
    INTERVAL_NAMES,
    describe_evidence,
    describe_lengths,
    describe_support,
    format_interval,
    select_marginals,
)

_MAX_PLOTTED_ROWS, _MAX_LISTED_ROWS = 15, 500
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def build_page(
    posterior: Posterior,
    top_count: int = 10,
    prefixes: Sequence[str] = (),
    sample_count: int = 0,
    spell_parameters: Callable[[str], str] = str,
) -> Page:
    query = posterior.query
    requested_rows = [posterior.row(text) for text in prefixes]
    rows = posterior.rows(min(max(top_count, 1), _MAX_LISTED_ROWS))
    plotted_rows = [row for row in rows[:_MAX_PLOTTED_ROWS] if row.log_prior > -math.inf]
    values = {
        "posterior": posterior,
        "support": describe_support(query),
        "evidence_lines": list(map(spell_parameters, describe_evidence(posterior))),
        "interval_name": INTERVAL_NAMES.get(posterior.kind),
        "format_interval": format_interval,
        "lengths": describe_lengths(posterior) if query.max_length else "",
        "rows": rows,
        "requested_rows": requested_rows,
        "swapped_best": max(rows, key=lambda row: row.log_swapped_likelihood),
        "marginals": select_marginals(posterior),
        "few_draws_note": FEW_DRAWS_NOTE,
        "samples": posterior.samples(min(sample_count, _MAX_LISTED_ROWS), query.seed),
        "chart": charts.render_chart(
            partial(_plot_rows, plotted_rows, posterior.log_evidence),
            "The posterior and the value-swapped likelihood of each prefix, on a logarithmic scale.",
            1.3 + 0.3 * len(plotted_rows),
            is_wide=True,
        ),
    }
    return Page("posterior.html", "Posterior over prefixes", posterior.model, "bothways.invert", values)


def _plot_rows(rows: Sequence[PrefixRow], log_evidence: float, axes: Axes) -> None:
    """Plot base-10 logarithms on a linear axis, because the probability of a long text underflows a float."""
    positions = np.arange(len(rows))
    posterior = np.array([row.log_prior + row.log_likelihood - log_evidence for row in rows]).clip(max=0) / math.log(10)
    swapped = np.array([row.log_swapped_likelihood for row in rows]) / math.log(10)
    axes.hlines(positions, swapped, posterior, color=GREY, alpha=0.4, linewidth=1.5)
    axes.plot(posterior, positions, "o", color=BLUE, ms=7, clip_on=False, label="posterior: P(Prefix = p | Suffix = s)")
    axes.plot(
        swapped,
        positions,
        "s",
        color=VERMILION,
        mfc="white",
        mew=1.5,
        label="values swapped: P(Suffix = p | Prefix = s)",
    )
    axes.set_yticks(positions, [charts.format_label(quote_verbatim(row.text), 20) for row in rows], color=INK)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")
    axes.set(xlim=(min(axes.get_xlim()[0], -1), 0), ylim=(len(rows) - 0.4, -0.6), xlabel="probability, on a log scale")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda exponent, _: _format_power_of_ten(round(exponent))))
    charts.add_legend(axes, column_count=1)


def _format_power_of_ten(exponent: int) -> str:
    return f"10{str(exponent).translate(_SUPERSCRIPTS)}" if exponent else "1"
