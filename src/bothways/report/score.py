"""The terminal and JSON output of `bothways score`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.text import Text

from bothways.bayes.pair import PairScores, Quantity
from bothways.bayes.surprisal import Pair, ScoreRow, ScoringJob
from bothways.report.formatting import format_log_probability, quote_verbatim
from bothways.terminal import create_stderr_console, create_stdout_console, create_table, to_plain_text, truncate_text

_TITLES = ("prior", "likelihood", "joint", "values swapped")
_MAX_TEXT_WIDTH = 60


def warn_about_missing_space(pairs: Iterable[Pair], remedy: str = "") -> None:
    """Warn about the first suffix that continues the last word of its prefix. That is valid input."""
    for prefix, suffix in pairs:
        if suffix[:1].isalnum() and prefix[-1:].strip():
            word, start = prefix.split()[-1][-40:], " ".join(suffix.split()[:3])[:60]
            warning = (
                f"No space stands before the suffix, so it continues a word: {quote_verbatim(word + start)}. "
                f"If it starts a new word, begin it with a space: {quote_verbatim(' ' + start)}. {remedy}"
            )
            create_stderr_console().print(to_plain_text(warning.rstrip()), soft_wrap=True)
            return


def serialize_pair(model: str, scores: PairScores) -> dict[str, Any]:
    quantities = {
        key: quantity
        and {
            "name": _format_quantity(quantity),
            "log_probability": quantity.log_probability,
            "probability": math.exp(quantity.log_probability),
            "tokens": [token._asdict() for token in quantity.tokens],
        }
        for key, quantity in scores._asdict().items()
    }
    values = scores.likelihood.event | scores.likelihood.condition
    return {"model": model, "prefix": values["Prefix"], "suffix": values["Suffix"], **quantities}


def print_pair(model: str, scores: PairScores) -> None:
    table = create_table("", "quantity, and its tokens", "ln P", "P", title=model, numeric_columns=("ln P", "P"))

    def add_row(title: str, name: str, log_probability: float, style: str | None = None) -> None:
        cells = f"{log_probability:.4f}", format_log_probability(log_probability)
        table.add_row(title, to_plain_text(name), *cells, style=style)

    for title, quantity in zip(_TITLES, scores, strict=True):
        if quantity is None:
            continue
        add_row(title, _format_quantity(quantity), quantity.log_probability, "bold")
        for token in quantity.tokens:
            add_row("", f"  {quote_verbatim(token.text)}", token.log_probability)
    console = create_stdout_console()
    console.print(table)
    console.print(
        "\nWith the values swapped it is the likelihood of another text, and not P(Prefix | Suffix). "
        "`bothways invert` gives that.",
        soft_wrap=True,
    )


def print_score_rows(job: ScoringJob, rows: Sequence[ScoreRow]) -> None:
    """Print the output rows of `job` as a table. With one line per input row, it also shows the texts."""
    hidden = {"log_probability", "token_id", *([] if any(row["note"] for row in rows) else ["note"])}
    types = {name: kind for name, kind in job.columns.items() if name not in hidden}
    headings = {name: name.removesuffix("_likelihood").replace("_", " ") for name in types}
    table = create_table(
        *headings.values(),
        *["text"] * (job.unit == "row"),
        title=f"{job.lm.name}, in {'bits' if job.bits else 'nats'}",
        numeric_columns=tuple(headings[name] for name, kind in types.items() if kind is not str),
    )

    def format_cell(name: str, value: Any) -> Text:
        text = quote_verbatim(value) if name == "token" else format(value, ".4f" if types[name] is float else "")
        return to_plain_text(text)

    for row in rows:
        cells = [Text() if row[name] is None else format_cell(name, row[name]) for name in types]
        text = " | ".join(side[:_MAX_TEXT_WIDTH] for side in job.pairs[row["row"] - 1] if side)
        table.add_row(*cells, *[truncate_text(text, _MAX_TEXT_WIDTH)] * (job.unit == "row"))
    create_stdout_console().print(table)


def _format_quantity(quantity: Quantity) -> str:
    event, condition = (
        ", ".join(f"{variable} = {quote_verbatim(value)}" for variable, value in values.items())
        for values in (quantity.event, quantity.condition)
    )
    return f"P({event} | {condition})" if condition else f"P({event})"
