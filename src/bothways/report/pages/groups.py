"""The part of the classification page that compares groups: tables of shares, and charts over time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from math import ceil
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from bothways.evaluation.heterogeneity import MIN_GROUP_SIZE, Contrast, find_contrast
from bothways.evaluation.prevalence import Mean, Prevalence, Share
from bothways.io.dates import Month
from bothways.io.grouping import BLANK, MONTHS_PER_PERIOD, NOT_A_DATE, Grouping, format_period
from bothways.report.pages import charts
from bothways.report.summary import QuestionSummary

MAX_CATEGORY_COUNT = 30  # by group
_MAX_COLUMN_COUNT = 5  # of one table, so that it fits a phone
_MIN_VISIBLE_COUNT = 3  # columns in the first table, if the categories are split
_MIN_TREND_LENGTH, _MAX_TREND_COUNT, _MAX_TICK_COUNT = 4, 6, 5


class Crosstab(NamedTuple):
    """Shares by group and category. A heading is a name and, for a group, its number of rows."""

    columns: Sequence[tuple[str, int | None]]
    rows: Sequence[tuple[tuple[str, int | None], Sequence[Share]]]
    max_share: float  # the length of a full bar


class GroupView(NamedTuple):
    groups: dict[str, Prevalence]  # those that have rows, in the order in which they are shown
    contrast: Contrast | None
    crosstabs: list[Crosstab]
    trends: dict[str | None, charts.Chart]  # by category, or None for the mean


def build_group_view(summary: QuestionSummary, grouping: Grouping) -> GroupView:
    config, categories = summary.question.config, summary.list_categories()
    groups = {name: group for name, group in summary.result.groups.items() if group.row_count}
    named_groups = {name: group for name, group in groups.items() if name not in (BLANK, NOT_A_DATE)}
    contrast = find_contrast(named_groups, config)
    focus = contrast.category if contrast and contrast.is_significant else None
    if focus and focus in categories[_MIN_VISIBLE_COUNT:] and not config.ordinal:  # the sentence names it
        categories.insert(_MIN_VISIBLE_COUNT - 1, categories.pop(categories.index(focus)))
    # Names with digits, such as periods and age bands, have an order of their own.
    if contrast and contrast.is_significant and not all(any(map(str.isdigit, name)) for name in named_groups):
        ranked = sorted(named_groups, key=lambda name: -get_value(groups[name], focus).estimate)
        groups = {name: groups[name] for name in [*ranked, *groups]}

    crosstabs = _build_crosstabs(groups, categories, attrgetter("top_level_shares"))
    if config.parents:
        labels = [label for label, _ in summary.sort_shares(summary.result.overall.shares)]
        crosstabs += _build_crosstabs(groups, labels, attrgetter("shares"))
    trends = {}
    periods = {month: groups[name] for name, month in grouping.start_months.items() if name in groups}
    if grouping.period and len(periods) >= _MIN_TREND_LENGTH:
        is_complementary = len(categories) == 2 and not config.multi_label
        plotted = [None] if config.ordinal else categories[: 1 if is_complementary else _MAX_TREND_COUNT]
        scale = min(config.label_values), max(config.label_values)
        limits = scale if config.ordinal else _get_share_limits(periods, plotted)
        for category in plotted:
            plot = partial(_plot_trend, periods, grouping.period, category, limits)
            subject = "The mean" if category is None else f"The share of {charts.format_label(category)}"
            description, is_wide = f"{subject} by {grouping.period}, with 95% intervals.", len(plotted) == 1
            trends[category] = charts.render_chart(plot, description, 2.6 if is_wide else 1.9, is_wide=is_wide)
    return GroupView(groups, contrast, crosstabs, trends)


def get_value(prevalence: Prevalence, category: str | None) -> Share | Mean:
    """Return the share of `category`, or for None the mean."""
    value = prevalence.mean if category is None else prevalence.top_level_shares[category]
    assert value
    return value


def _build_crosstabs(
    groups: Mapping[str, Prevalence], categories: Sequence[str], get_shares: Callable[[Prevalence], Mapping[str, Share]]
) -> list[Crosstab]:
    """Return one table if the categories or the groups fit across it. Otherwise split the categories evenly."""
    categories = categories[:MAX_CATEGORY_COUNT]
    shares = {(name, group.row_count): get_shares(group) for name, group in groups.items()}
    max_share = max(row[name].high for row in shares.values() for name in categories) or 1
    if len(groups) <= _MAX_COLUMN_COUNT < len(categories):
        rows = [((name, None), [row[name] for row in shares.values()]) for name in categories]
        return [Crosstab(list(shares), rows, max_share)]
    column_count = ceil(len(categories) / ceil(len(categories) / _MAX_COLUMN_COUNT))
    return [
        Crosstab(
            [(name, None) for name in names],
            [(heading, [row[name] for name in names]) for heading, row in shares.items()],
            max_share,
        )
        for names in batched(categories, column_count)
    ]


def _get_share_limits(periods: Mapping[Month, Prevalence], categories: Sequence[str | None]) -> tuple[float, float]:
    """The charts of one question share an axis. The interval of a period with few rows may extend past it."""
    tops = (
        value.high if group.row_count >= MIN_GROUP_SIZE else value.estimate
        for group in periods.values()
        for value in (get_value(group, category) for category in categories)
    )
    return 0, max(tops) or 1


def _plot_trend(
    periods: Mapping[Month, Prevalence], period: str, category: str | None, limits: tuple[float, float], axes: Axes
) -> None:
    """A line joins the periods that have enough rows. The others are grey and hollow."""
    length = MONTHS_PER_PERIOD[period]
    x = np.array([(12 * year + month - 1) // length for year, month in periods])
    estimate, low, high = np.array([get_value(group, category)[:3] for group in periods.values()]).T
    is_large = np.array([group.row_count >= MIN_GROUP_SIZE for group in periods.values()])
    marker_size = 5 if len(x) <= 36 else 2
    for mask, colour, fill in [(is_large, charts.BLUE, charts.BLUE), (~is_large, charts.GREY, "white")]:
        axes.vlines(x[mask], low[mask], high[mask], color=colour, alpha=0.3, linewidth=0.7 * marker_size)
        axes.plot(x[mask], estimate[mask], "o", color=colour, markerfacecolor=fill, ms=marker_size, clip_on=False)
    axes.plot(x[is_large], estimate[is_large], color=charts.BLUE, linewidth=1.5)

    tick_count = _MAX_TICK_COUNT * (2 if charts.is_wide(axes) else 1) - (period != "year")
    ticks = range(x[0], x[-1] + 1, ceil((x[-1] - x[0] + 1) / tick_count))
    months = (Month(tick * length // 12, tick * length % 12 + 1) for tick in ticks)
    axes.set_xticks(ticks, [format_period(month, period) for month in months])
    axes.set_ylim(limits)
    axes.grid(False, axis="x")
    if category is None:
        axes.set_ylabel("mean")
    else:
        charts.set_percent_ticks(axes.yaxis)
