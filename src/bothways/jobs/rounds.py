"""A round of active learning: selects the rows that are most worth labelling, and writes them to a file."""

import os
import random
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import count, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bothways.config.settings import DEFAULT_ROUND_ROWS, MAX_ROUND_ROWS
from bothways.data.cells import fold_text
from bothways.data.records import LABEL, Record, hash_records
from bothways.errors import InputError
from bothways.evaluation.active_learning import MarginSampler
from bothways.inference.decision import build_decision_rule
from bothways.inference.state import FittedState
from bothways.io.atomic import resolve_path
from bothways.io.cells import Row
from bothways.io.formats.xlsx_writer import truncate_cell
from bothways.io.names import find_unused_name
from bothways.io.table import Table
from bothways.io.validation import check_output
from bothways.io.writing import get_output_format, write_table
from bothways.jobs.callback import Batch
from bothways.jobs.job import ClassificationJob

GUESS, CHOSEN_BY, ROW_NUMBER = "guess", "chosen_by", "row"  # columns of the file
UNCERTAIN, RANDOM = "doubt", "chance"  # values of CHOSEN_BY
_RESERVED_NAME = re.compile(r"(label|text|prediction)_?\d*")


def check_round_path(path: str, inputs: Iterable[str | Path | None]) -> None:
    """Raise InputError unless `path` is a new file that can be written."""
    check_output(path, inputs, parameter="to_label")
    if os.path.lexists(resolve_path(path)):
        raise InputError(
            f"{path} exists, and may hold labels that were filled in. To learn from them, give it as `examples`. "
            f"Give `to_label` a new name, such as {_find_unused_path(path)}."
        )


def resolve_round_size(to_label: str | None, row_count: int | None) -> int | None:
    """Return None if there is no round. The arguments are `to_label` and `to_label_rows` of `classify_file`."""
    if row_count is None:
        return None if to_label is None else DEFAULT_ROUND_ROWS
    if to_label is None:
        raise InputError("`to_label_rows` is the size of the file that `to_label` names. Give that too.")
    if not (isinstance(row_count, int) and 1 <= row_count <= MAX_ROUND_ROWS):
        raise InputError(f"`to_label_rows` cannot be {row_count!r}. Give a whole number from 1 to {MAX_ROUND_ROWS:,}.")
    return row_count


def hash_known_texts(state: FittedState, known_records: Iterable[Record]) -> list[int]:
    """Return the hashes of the texts that a round must not select. Of most examples, a checkpoint has only those."""
    records = [*known_records, *(example.record for example in state.demonstrations)]
    validated = state.out_of_fold.text_hashes.tolist() if state.out_of_fold else []
    return [*hash_records(records, state.config.fields).tolist(), *state.uncertain_hashes, *validated]


class _Candidate(NamedTuple):
    number: int
    record: Record
    row: Row
    guess: str
    text_hash: int


class LabellingRound:
    """Selects half of its rows by margin sampling, for training, and half at random, to estimate accuracy."""

    def __init__(self, job: ClassificationJob, row_count: int, excluded_hashes: Iterable[int]) -> None:
        """`job` has one question. `excluded_hashes` are the `hash_records` of texts that must not be selected."""
        self._job, self._row_count, self._excluded_hashes = job, row_count, set(excluded_hashes)
        self._uncertain = MarginSampler[_Candidate](row_count)
        self._random_sample = MarginSampler[_Candidate](row_count // 2)  # its margins are random numbers
        seed = f"{job.questions[0].config.seed} {len(self._excluded_hashes)}"  # differs between rounds
        self._random = random.Random(seed)

    def add_batch(self, batch: Batch) -> None:
        config, (records,), (predictions,) = self._job.questions[0].config, batch.records, batch.predictions
        margins = build_decision_rule(config).compute_margins(predictions.probabilities)
        top_indices = predictions.probabilities.argmax(axis=1).tolist()
        for index in np.flatnonzero(~np.isnan(margins)).tolist():
            top_label, margin, draw = config.labels[top_indices[index]], float(margins[index]), self._random.random()
            if not (
                self._uncertain.accepts_margin(top_label, margin) or self._random_sample.accepts_margin(None, draw)
            ):
                continue
            record = records[index]
            truncated = _truncate_texts(record)  # as a workbook of an earlier round holds it
            hashes = hash_records([record] if truncated == record else [record, truncated], config.fields).tolist()
            if self._excluded_hashes.isdisjoint(hashes):
                guess = predictions.labels[index] or ("" if config.multi_label else top_label)
                source_indices, row_index = self._job.table.source_indices, batch.start_index + index
                number = 1 + (source_indices[row_index] if source_indices else row_index)
                candidate = _Candidate(number, record, batch.rows[index], guess, hashes[0])
                self._uncertain.add(candidate, hashes[0], top_label, margin)
                self._random_sample.add(candidate, hashes[0], None, draw)

    def write_file(self, path: str, notify: Callable[[str], None], *, escape_formulas: bool = True) -> Path | None:
        """Return the file's path, which is not `path` if that exists by now, or None if no row was selected."""
        if not (rows := self._select_rows()):
            notify(f"Every row is an example already, or could not be scored, so {path} was not written.")
            return None
        path = _find_unused_path(path)
        if get_output_format(path) == ".xlsx":
            whole_rows, rows = rows, list(map(_truncate_texts, rows))
            if cut_count := sum(row != whole_row for row, whole_row in zip(rows, whole_rows, strict=True)):
                notify(f"{cut_count:,} row(s) of {path} are cut to Excel's cell limit. CSV has no such limit.")
        table = Table(path, list(rows[0]), rows)
        for note in write_table(path, table, escape_formulas=escape_formulas, parameter="to_label"):
            notify(note)
        notify(f"Wrote {len(rows):,} rows to {path}. Fill in its column 'label', then add: `examples` {path}")
        return Path(path)

    def _select_rows(self) -> list[Row]:
        """The two kinds alternate, so that a half-labelled file has some of each."""
        sample = self._random_sample.select()
        # An uncertain row that was also drawn at random stays in the random sample, which would otherwise be biased.
        uncertain = self._uncertain.select(self._row_count - len(sample), {row.text_hash for row in sample})
        pairs = zip_longest(
            (self._format_row(row, UNCERTAIN) for row in uncertain), (self._format_row(row, RANDOM) for row in sample)
        )
        return [row for pair in pairs for row in pair if row]

    def _format_row(self, candidate: _Candidate, chosen_by: str) -> Row:
        """The label is empty, so that a guess is never taken for one. The texts are under the template's names."""
        row: Row = {LABEL: "", find_unused_name(GUESS, candidate.record): candidate.guess, **candidate.record}
        row |= {find_unused_name(CHOSEN_BY, row): chosen_by, find_unused_name(ROW_NUMBER, row): candidate.number}
        used_names = set(map(fold_text, row))
        for column in self._job.table.columns:
            if not any(column in columns for columns in self._job.questions[0].field_columns.values()):
                is_reserved = fold_text(column) in used_names or _RESERVED_NAME.fullmatch(fold_text(column))
                row[find_unused_name(f"input_{column}" if is_reserved else column, row)] = candidate.row.get(column)
        return row


def _truncate_texts(row: Mapping[str, object]) -> Row:
    return {name: truncate_cell(cell) if isinstance(cell, str) else cell for name, cell in row.items()}


def _find_unused_path(name: str) -> str:
    path = Path(name)
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    stem = re.sub(r"\d+$", "", path.name.removesuffix(suffix))
    names = (name if number == 1 else str(path.with_name(f"{stem}{number}{suffix}")) for number in count(1))
    return next(candidate for candidate in names if not os.path.lexists(resolve_path(candidate)))
