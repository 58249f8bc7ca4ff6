"""Writes the scores of a table's rows to a file or to standard output."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bothways.bayes.surprisal import ScoringJob
from bothways.io.cells import Row
from bothways.io.names import deduplicate_names
from bothways.io.table import Table
from bothways.io.writing import check_capacity, get_output_format, write_json_to_terminal, write_stdout, write_table
from bothways.progress import ProgressDisplay
from bothways.report.score import print_score_rows

_DECIMAL_COUNT = 6  # more than float32 scores carry


def write_scores(
    job: ScoringJob, table: Table, output: str, progress: ProgressDisplay, *, as_json: bool, escape_formulas: bool
) -> list[str]:
    """Write each unit with the cells of its row in `table`, and return notes for the user. "-" is standard output."""
    columns = deduplicate_names([*table.columns, *job.columns])
    added_columns = dict(zip(columns[len(table.columns) :], job.columns.values(), strict=True))
    note_counts, notes = Counter[str](), []

    def iter_scores() -> Iterator[tuple[Row, Row]]:
        with progress(len(job.pairs), "Scoring", "rows") as advance:
            for input_row, rows in zip(table.rows, job.iter_rows(advance), strict=True):
                note_counts[rows[0]["note"]] += 1
                yield from ((input_row, row) for row in rows)

    output_rows = (
        input_row | dict(zip(added_columns, map(_round_cell, row.values()), strict=True))
        for input_row, row in iter_scores()
    )
    if output != "-":
        if get_output_format(output) == ".xlsx":
            check_capacity(output, replace(table, row_count=_estimate_row_count(job)), len(added_columns))
        # Parquet's own batches can be reused only if the rows correspond one to one.
        source = table if job.unit == "row" else replace(table, read_batches=None)
        notes = write_table(output, source, output_rows, added_columns, escape_formulas=escape_formulas)
    elif not sys.stdout.isatty():
        write_stdout(columns, output_rows, as_json=as_json)
    elif as_json:
        write_json_to_terminal(list(output_rows))  # after the progress bar has closed
    else:
        print_score_rows(job, [row for _, row in iter_scores()])
    return [*(f"{count:,} row(s) have the note: {note}." for note, count in note_counts.items() if note), *notes]


def _round_cell(cell: object) -> object:
    return round(cell, _DECIMAL_COUNT) if isinstance(cell, float) else cell


def _estimate_row_count(job: ScoringJob) -> int:
    split = job.lm.encoder.encode_continuation if job.unit == "token" else str.split
    return sum(1 if job.unit == "row" else len(split(suffix)) or 1 for _, suffix in job.pairs)
