"""Splits labelled rows into disjoint validation, test and training rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from bothways.data.records import Record, get_record_key
from bothways.errors import InputError

_MIN_ROWS = 4


class LabelledRow(NamedTuple):
    row_index: int  # in the input
    record: Record
    label: str


@dataclass(frozen=True)
class Split:
    validation: list[LabelledRow]  # select the winner; the output calls them picking rows
    test: list[LabelledRow]  # give every reported metric; the output calls them reporting rows
    training: list[LabelledRow]  # never scored

    @property
    def scored(self) -> list[LabelledRow]:
        return self.validation + self.test


def deduplicate_rows(records: Sequence[Record], labels: Sequence[str]) -> tuple[list[LabelledRow], list[str]]:
    """Return one row per distinct labelled text, and notes about the other rows. A missing label is "".

    A duplicate would count as independent evidence, and could be both a validation row and a test row.
    """
    rows = [LabelledRow(index, *pair) for index, pair in enumerate(zip(records, labels, strict=True))]
    complete_rows = [row for row in rows if row.label and any(row.record.values())]
    by_text: dict[tuple[str, ...], list[LabelledRow]] = {}
    for row in complete_rows:
        by_text.setdefault(get_record_key(row.record, list(row.record)), []).append(row)
    notes = []
    if count := len(rows) - len(complete_rows):
        notes.append(f"Left out {count:,} row(s) with no text or no label.")
    if count := len(complete_rows) - len(by_text):
        notes.append(f"Left out {count:,} row(s) that repeat another row's text.")
    if count := sum(len({row.label for row in duplicates}) > 1 for duplicates in by_text.values()):
        notes.append(f"{count:,} repeated text(s) have differing labels. Each keeps its most frequent, or first.")
    return [_select_majority_row(duplicates) for duplicates in by_text.values()], notes


def split_rows(rows: Sequence[LabelledRow], *, max_rows: int | None, training_count: int, seed: int) -> Split:
    """Halve a stratified sample of at most `max_rows` rows, which leaves at least `training_count` for training."""
    if not (max_rows is None or isinstance(max_rows, Integral)):
        raise InputError(f"`rows` cannot be {max_rows!r}. Pass an integer, or None for all rows.")
    if max_rows is not None and max_rows < _MIN_ROWS:
        raise InputError(f"A comparison needs at least {_MIN_ROWS} rows, but `rows` is {max_rows}. Raise it.")
    count = min(len(rows) - training_count, max_rows or len(rows))
    if count < _MIN_ROWS:
        held_out = f", besides {training_count:,} for demonstrations (`shots`)" if training_count else ""
        raise InputError(
            f"There are {len(rows):,} distinct labelled row(s), but a comparison needs at least {_MIN_ROWS}{held_out}. "
            "Label more: it takes a few hundred to tell close methods apart."
        )
    generator = np.random.default_rng(seed)
    by_label: dict[str, list[LabelledRow]] = {}
    for index in generator.permutation(len(rows)).tolist():
        by_label.setdefault(rows[index].label, []).append(rows[index])
    # Each label is spread evenly over [0, 1), so that every prefix of the order is a stratified sample.
    quantiles = {
        row.row_index: (rank + offset) / len(group)
        for group, offset in zip(by_label.values(), generator.random(len(by_label)), strict=True)
        for rank, row in enumerate(group)
    }
    order = sorted(rows, key=lambda row: quantiles[row.row_index])
    sample = sorted(order[:count], key=lambda row: row.label)
    validation, test = (sorted(half, key=lambda row: row.row_index) for half in (sample[1::2], sample[::2]))
    return Split(validation, test, order[count:])


def _select_majority_row(duplicates: list[LabelledRow]) -> LabelledRow:
    counts = Counter(row.label for row in duplicates)
    return max(duplicates, key=lambda row: counts[row.label])
