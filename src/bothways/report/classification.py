"""Prints the rows of `bothways classify` in a terminal. shares.py prints the summary that follows them."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from bothways import terminal
from bothways.data.records import Record
from bothways.inference.predictions import Predictions
from bothways.models.protocols import FloatArray
from bothways.terminal import to_plain_text, truncate_text

_LABEL_WIDTH, _MIN_TEXT_WIDTH, _COLUMN_GAP = 24, 32, 2


def print_rows(records: Sequence[Record], predictions: Predictions, console: Console | None = None) -> None:
    """Print one line per row on standard output, and then the rows' notes."""
    console = console or terminal.create_stdout_console()
    extras = {name.replace("_", " "): cells for name, cells in predictions.extras.items()}
    columns = {
        "row": [str(index + 1) for index in range(len(records))],
        "prediction": [label or "-" for label in predictions.labels],
        **extras,
    }
    pairs = zip(predictions.label_names, predictions.probabilities.T, strict=True)
    label_columns = {f"p_{label}": _format_probabilities(probabilities) for label, probabilities in pairs}
    # Every label gets a column if that leaves enough width for the texts. Otherwise the top two labels do.
    if console.width - _measure_width(columns | label_columns) >= _MIN_TEXT_WIDTH:
        columns |= label_columns
    else:
        columns["probability"] = _format_probabilities(predictions.confidence)
        runner_up_column = {"next best": _find_runners_up(predictions)}
        if console.width - _measure_width(columns | runner_up_column) >= _MIN_TEXT_WIDTH:
            columns |= runner_up_column

    text_width, names = max(console.width - _measure_width(columns), 10), list(columns)[1:]
    table = terminal.create_table("row", "text", *names, numeric_columns=("row", "probability", *label_columns))
    table.columns[2].style = "bold"  # the prediction
    for index, record in enumerate(records):
        text = " ".join(" | ".join(cell[:1000] for cell in record.values()).split())
        cells = [
            (_wrap_text if name in extras else truncate_text)(columns[name][index], _LABEL_WIDTH) for name in names
        ]
        table.add_row(columns["row"][index], truncate_text(text, text_width), *cells)
    console.print(table)
    for number, note in enumerate(predictions.notes, start=1):
        if note:
            console.print(to_plain_text(f"Row {number}: {note}", "dim"))


def _find_runners_up(predictions: Predictions) -> list[str]:
    """Return each row's likeliest label among those that were not selected, or "" if there is none."""
    scores = np.where(predictions.selected, -1, predictions.probabilities)
    return [predictions.label_names[row.argmax()] if row.max() >= 0 else "" for row in scores]


def _format_probabilities(probabilities: FloatArray) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.3f}" for value in probabilities.tolist()]


def _wrap_text(text: str, width: int) -> Text:
    return Text("\n").join(truncate_text(line, width) for line in textwrap.wrap(text, width))


def _measure_width(columns: dict[str, list[str]]) -> int:
    """Return the total width of `columns`, including the gap after each."""
    cell_widths = (max(truncate_text(cell, _LABEL_WIDTH).cell_len for cell in cells) for cells in columns.values())
    name_widths = (cell_len(to_plain_text(name).plain) for name in columns)
    return sum(map(max, cell_widths, name_widths)) + _COLUMN_GAP * len(columns)
