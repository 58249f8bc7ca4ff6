"""The terminal output of `bothways reproduce`."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from bothways.evaluation.reproduce.summary import RunResult, summarize_results
from bothways.terminal import create_stdout_console, create_table, print_json, to_plain_text

_METRIC_NAMES = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}


def print_reproduction(results: Sequence[RunResult], metric: str, model: str, *, as_json: bool) -> None:
    summaries = summarize_results(results, metric)
    if as_json:
        summary, runs = ([entry._asdict() for entry in entries] for entries in (summaries, results))
        print_json({"model": model, "metric": metric, "summary": summary, "runs": runs})
        return
    methods = tuple(dict.fromkeys(entry.method for entry in summaries))
    table = create_table("set", "rows", "setting", "runs", *methods, numeric_columns=("rows", "runs", *methods))
    for (name, row_count, setting, run_count), group in groupby(
        summaries, attrgetter("set", "rows", "setting", "runs")
    ):
        scores = {entry.method: f"{100 * entry.mean:.1f} / {100 * entry.worst:4.1f}" for entry in group}
        cells = (scores.get(method, "") for method in methods)
        table.add_row(to_plain_text(name), f"{row_count:,}", setting, str(run_count), *cells)
    console = create_stdout_console()
    console.print(to_plain_text(f"{_METRIC_NAMES[metric]} in % with {model}: the mean / the worst run", "bold"))
    console.print(table)
