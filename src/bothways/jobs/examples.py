"""Reads the files that `examples` names as one Dataset. They may be labelled rounds or corrected outputs."""

import re
from collections.abc import Sequence
from itertools import chain

from bothways.config.config import Config
from bothways.config.dataset import Dataset, Example, has_opaque_labels
from bothways.data.cells import fold_text
from bothways.data.labels import (
    LABEL_SEPARATOR,
    describe_likely_typo,
    find_similar_label,
    format_label,
    infer_labels,
    reject_joined_labels,
)
from bothways.data.records import LABEL, TEXT, Record, get_record_key, hash_records, to_records
from bothways.data.targets import match_targets, parse_targets, split_labels
from bothways.errors import InputError, format_list, quote_text
from bothways.io.cells import format_cell
from bothways.io.columns import filter_existing_columns, select_label_column
from bothways.io.names import (
    ColumnNames,
    find_prediction_columns,
    find_question_columns,
    is_labelling_file,
    list_column_names,
)
from bothways.io.table import Table
from bothways.jobs.callback import JobCallback
from bothways.jobs.inputs import find_existing_column, read_labelled_records, read_secondary_table
from bothways.jobs.rounds import CHOSEN_BY, GUESS, UNCERTAIN

type _LabelCell = str | list[str]  # JSON and Parquet hold a text's labels as a list; "" means unlabelled


def read_example_tables(paths: Sequence[str], columns: Sequence[ColumnNames], callback: JobCallback) -> list[Table]:
    """Read files that may have `columns`. Call it once per path, which may be a pipe."""
    return [read_secondary_table(path, [*columns, CHOSEN_BY], callback.on_message) for path in paths]


class ExampleFiles:
    def __init__(
        self,
        tables: Sequence[Table],
        column: ColumnNames,
        label_column: str | None,
        callback: JobCallback,
        question_name: str | None = None,
    ) -> None:
        self._tables, self._question_name = tables, question_name
        self._column, self._label_column, self._callback = column, label_column, callback
        self._label_cells = [self._read_label_cells(table) for table in self._tables]
        self._has_inferred_labels = False

    @property
    def has_text_column(self) -> bool:
        """Whether one of the files has every `column`, so that the main file need not."""
        return any(all(map(table.has_column, list_column_names(self._column))) for table in self._tables)

    def infer_labels(self, multi_label: bool) -> list[str]:
        """Return the labels that the files use, sorted, for a classifier that names none."""
        targets = chain.from_iterable(parse_targets(cells, multi_label=multi_label) for cells in self._label_cells)
        names = [format_label(name) for target in targets for name in target or ()]
        labels = infer_labels(names)
        reject_joined_labels(labels, multi_label)
        self._reject_misspelt_labels(labels)
        if warning := describe_likely_typo(names):
            self._callback.on_warning(warning)
        self._has_inferred_labels = True
        return labels

    def build_dataset(self, config: Config) -> tuple[Dataset, list[Record]]:
        """Return the examples, and the records that a round selected and that were left unlabelled."""
        fields = config.fields
        if self._has_inferred_labels:
            config.validate_inferred_labels()
        rows: list[tuple[Example, bool]] = []  # with whether margin sampling selected it
        skipped: list[Record] = []
        for table, cells in zip(self._tables, self._label_cells, strict=True):
            is_round = is_labelling_file(table.columns)
            column = filter_existing_columns(table, TEXT if is_round and TEXT in fields else self._column)
            records = to_records(read_labelled_records(table, fields, column, self._select_label_column(table)), fields)
            if config.multi_label and "" in cells and not is_round:
                self._callback.on_message(f"For a text to which no label applies, write {LABEL_SEPARATOR} alone.")
            targets = parse_targets(cells, multi_label=config.multi_label, labels=config.labels)
            examples = list(map(Example, records, match_targets(targets, config.labels, "the examples")))
            skipped += [record for record, labels in examples if is_round and labels is None]
            if rows:  # a later file corrects an earlier one
                corrected = {get_record_key(record, fields) for record, labels in examples if labels is not None}
                rows = [row for row in rows if get_record_key(row[0].record, fields) not in corrected]
            pairs = zip(examples, read_uncertainty_flags(table), strict=True)
            rows += [pair for pair in pairs if not (is_round and pair[0].labels is None)]
        uncertain_hashes = hash_records([example.record for example, is_uncertain in rows if is_uncertain], fields)
        dataset = Dataset(
            tuple(example for example, _ in rows if any(example.record.values())),
            tuple(sorted(set(uncertain_hashes.tolist()))),
            has_opaque_labels=self._has_inferred_labels and has_opaque_labels(config),
        )
        return dataset, skipped

    def _reject_misspelt_labels(self, labels: Sequence[str]) -> None:
        """A round shows the intended spellings in its guesses, and an output in its p_ columns."""
        known: set[str] = set()
        for table in self._tables:
            if is_labelling_file(table.columns) and table.has_column(GUESS):
                known.update(*map(split_labels, table.read_texts(GUESS)))
            if find_prediction_columns(table.columns):
                known.update(name.removeprefix("p_") for name in table.columns if name.startswith("p_"))
        for label in labels:
            if label not in known and (similar := find_similar_label(label, sorted(known))):
                raise InputError(
                    f"The examples have the label {quote_text(label)}, which is similar to {quote_text(similar)}. "
                    "Correct it, or if both are meant, name all labels with `labels`."
                )

    def _select_label_column(self, table: Table) -> str:
        if is_labelling_file(table.columns):
            # Any other `label_column` is meant for another file, or is a column that was copied from the input.
            return table.get_column(GUESS if self._label_column == GUESS else LABEL)
        name = find_existing_column(table, self._label_column) if len(self._tables) > 1 else self._label_column
        column, added = select_label_column(table, name), find_question_columns(table.columns)
        renamed = [other for other in added if re.fullmatch(rf"{re.escape(column)}_\d+", other)]
        if renamed and column == self._question_name:
            raise InputError(
                f"Cannot tell whether the labels of {table.name} are in {format_list([column, *renamed])}. "
                "Delete the others, and give the right one the question's name."
            )
        return column

    def _read_label_cells(self, table: Table) -> list[_LabelCell]:
        column, is_round = self._select_label_column(table), is_labelling_file(table.columns)
        cells: list[_LabelCell] = [
            list(map(format_cell, row[column])) if isinstance(row.get(column), list) else text.strip()
            for row, text in zip(table.rows, table.read_texts(column), strict=True)
        ]
        if self._question_name and column in find_question_columns(table.columns):
            self._callback.on_warning(
                f"The column {quote_text(column)} of {table.name} was written by classify, and is taken for true "
                "labels. If you did not check it, delete it from that file."
            )
        blank_count = cells.count("")
        if is_round and blank_count == len(cells):
            raise InputError(
                f"The column 'label' of {table.name} is empty. Fill it in for each row that you check, also where the "
                f'guess is right. If you checked and corrected the guesses in place, give `label_column="{GUESS}"`.'
            )
        if blank_count:
            outcome = " yet, and are left out" if is_round else ""
            message = f"{blank_count:,} of the {len(cells):,} rows of {table.name} have no label{outcome}."
            self._callback.on_message(message)
        return cells


def read_uncertainty_flags(table: Table) -> list[bool]:
    """Return, for each row, whether a round selected it by margin sampling."""
    if not is_labelling_file(table.columns):
        return [False] * len(table)
    return [fold_text(cell) == UNCERTAIN for cell in table.read_texts(CHOSEN_BY)]
