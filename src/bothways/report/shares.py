"""Prints a job's summary in a terminal: each question's shares, overall and by group."""

from rich.console import Console

from bothways import terminal
from bothways.evaluation.prevalence import Mean, Share
from bothways.io.grouping import Grouping
from bothways.report.summary import QuestionSummary, Summary
from bothways.terminal import to_plain_text, truncate_text

_MAX_LISTED_LABELS, _MAX_LINE_COUNT = 12, 60
_LABEL_WIDTH, _NAME_WIDTH, _TITLE_WIDTH, _COLUMN_GAP = 32, 24, 14, 2


def print_summary(summary: Summary, console: Console | None = None) -> None:
    """Print on standard error, unless there is only one row."""
    if summary.row_count <= 1:
        return
    console = console or terminal.create_stderr_console()
    for item in summary.questions:
        if name := item.question.name:
            console.print()
            console.print(to_plain_text(": ".join(filter(None, [name, item.question.config.question])), "bold"))
        _print_overall(item, console)
        if summary.grouping and item.result.overall.row_count:
            _print_groups(item, summary.grouping, console)
    for line in _list_assumptions(summary):
        console.print(to_plain_text(line, "dim"))


def _print_overall(summary: QuestionSummary, console: Console) -> None:
    result, statistics, config = summary.result, summary.statistics, summary.question.config
    overall = result.overall
    if not overall.row_count:
        console.print(f"None of the {statistics.row_count:,} rows has a prediction.")
        return
    if result.is_corrected:
        console.print(f"Shares of the {overall.row_count:,} scored rows, corrected for the classifier's errors:")
    else:
        console.print(f"Uncorrected shares of the {overall.row_count:,} rows with a prediction:")
    if overall.parent_shares:
        counts = dict.fromkeys(overall.parent_shares, 0)
        for label, parent in config.parents.items():
            counts[parent] += result.label_counts[label]
        _print_shares(summary, "parent", overall.parent_shares, counts, {}, console)
        console.print()
    unlabelled = {"(no label applies)": statistics.no_label_count, "(no prediction)": statistics.no_prediction_count}
    _print_shares(summary, "label", overall.shares, result.label_counts, unlabelled, console)
    if result.is_corrected and (state := summary.question.state) and state.uncertain_hashes:
        count = len(state.uncertain_hashes)
        console.print(f"The {count:,} chosen by doubt are not random, so they do not measure its errors.", style="dim")
    if mean := overall.mean:
        interval = f"{mean.low:z.2f} to {mean.high:z.2f}"
        scale = f"{min(config.label_values):g} to {max(config.label_values):g}"
        console.print(f"Mean: {mean.estimate:z.2f} (95% interval {interval}), on a scale from {scale}.")


def _print_shares(
    summary: QuestionSummary,
    kind: str,
    shares: dict[str, Share],
    counts: dict[str, int],
    other_counts: dict[str, int],
    console: Console,
) -> None:
    is_corrected = summary.result.is_corrected
    columns = ("predicted", "share", "95% interval", *["uncorrected", "examples"] * is_corrected)
    table, pairs = terminal.create_table(kind, *columns, numeric_columns=columns), summary.sort_shares(shares)
    if len(pairs) > _MAX_LISTED_LABELS and not summary.question.config.ordinal:
        pairs, rest = pairs[: _MAX_LISTED_LABELS - 1], pairs[_MAX_LISTED_LABELS - 1 :]
        other_counts = {f"({len(rest):,} other {kind}s)": sum(counts[name] for name, _ in rest)} | other_counts
    for name, share in pairs:
        cells = [f"{counts[name]:,}", f"{share.estimate:.1%}", f"{share.low:.1%} to {share.high:.1%}"]
        cells += [f"{share.counted:.1%}", f"{share.examples:,}"] * is_corrected
        table.add_row(truncate_text(name, _LABEL_WIDTH), *cells)
    for name, count in other_counts.items():
        if count:
            table.add_row(name, f"{count:,}")
    console.print(table)


def _print_groups(summary: QuestionSummary, grouping: Grouping, console: Console) -> None:
    """Print one line per group or, if there are fewer groups than statistics, one line per statistic."""
    groups, categories = summary.result.groups, summary.list_categories()
    has_mean = summary.result.overall.mean is not None
    grid = [["", "rows", *["mean"] * has_mean, *categories]]
    for name, group in groups.items():
        shares = [_format_share(group.top_level_shares.get(category)) for category in categories]
        grid.append([name, f"{group.row_count:,}", *[_format_mean(group.mean)] * has_mean, *shares])
    if len(groups) < len(categories):
        grid = [list(column) for column in zip(*grid, strict=True)]

    # A long name wraps, since names may differ only at their ends.
    header, *lines = ([truncate_text(cell, 3 * _NAME_WIDTH) for cell in row] for row in grid[: _MAX_LINE_COUNT + 1])
    table, total_width = terminal.create_table(), 0
    for index, (title, *cells) in enumerate(zip(header, *lines, strict=True)):
        width = max(min(title.cell_len, _TITLE_WIDTH), *(min(cell.cell_len, _NAME_WIDTH) for cell in cells))
        total_width += width + _COLUMN_GAP
        if index > 2 and total_width > console.width:
            break
        table.add_column(title, justify="right" if index else "left", max_width=width, overflow="fold")
    for line in lines:
        table.add_row(*line[: len(table.columns)])
    console.print()
    console.print(to_plain_text(f"By {grouping.description}, with 95% intervals:"))
    console.print(table)
    omitted = {"column(s)": len(header) - len(table.columns), "line(s)": len(grid) - 1 - len(lines)}
    if description := " and ".join(f"{count:,} {noun}" for noun, count in omitted.items() if count):
        console.print(f"Not shown: {description}. The Summary sheet of an .xlsx output has them all.", style="dim")


def _format_share(share: Share | None) -> str:
    return f"{share.estimate:.0%} ({100 * share.low:.0f}-{100 * share.high:.0f})" if share else ""


def _format_mean(mean: Mean | None) -> str:
    return f"{mean.estimate:z.2f} ({mean.low:z.1f} to {mean.high:z.1f})" if mean else ""


def _list_assumptions(summary: Summary) -> list[str]:
    results = [item.result for item in summary.questions if item.result.overall.row_count]
    assumptions = []
    if not all(result.is_corrected for result in results):
        assumptions.append(
            "An uncorrected share includes the classifier's errors, and its interval does not allow for them."
        )
    if any(result.is_corrected for result in results):
        scope = " in every group" if summary.grouping else ""
        assumptions.append(
            f"A corrected share holds if each label's examples are like its rows{scope}, and not just the clear cases. "
            "A row that is an example counts by its own label."
        )
    return assumptions
