"""Validates and splits the input of a comparison, before any model is loaded."""

from collections.abc import Sequence
from typing import Any

from bothways.config.dataset import Example
from bothways.data.labels import LABEL_SEPARATOR, format_label, match_labels
from bothways.data.records import to_records
from bothways.data.targets import MultipleLabelsError, parse_targets, split_labels
from bothways.errors import InputError
from bothways.evaluation.compare.grid import Grid, build_multi_label_error
from bothways.evaluation.compare.split import LabelledRow, deduplicate_rows, split_rows
from bothways.evaluation.label_checks import describe_label_problems
from bothways.training.examples import exclude_texts

type LabelledData = tuple[Any, Any]  # (texts, labels)


class Plan:
    """The rows to score, the examples to learn from, and notes for the user. `source` names `data` in messages."""

    def __init__(
        self, grid: Grid, data: LabelledData, examples: LabelledData | None, max_rows: int | None, source: str
    ) -> None:
        self.grid, config = grid, grid.config
        rows, self.notes = self._read_rows(data, source)
        self.notes += describe_label_problems([row.label for row in rows], config, source)
        external = self._read_examples(examples)
        self.uses_demonstrations = config.shots != 0 and bool(external is not None or config.shots or grid.layouts)
        holds_out = external is None and (self.uses_demonstrations or bool(grid.tunings))
        # Enough for a different sample per seed, if that takes no more than a quarter of the rows.
        is_tuning_sized = grid.tunings and not config.shots
        target_count = config.steps * config.batch_size if is_tuning_sized else grid.max_shots * len(grid.seeds)
        training_count = max(config.shots or 1, min(target_count, len(rows) // 4)) if holds_out else 0
        self.split = split_rows(rows, max_rows=max_rows, training_count=training_count, seed=config.seed)
        if len(self.split.training) > training_count:
            scored_count = len(self.split.scored)
            self.notes.append(f"Scoring a sample of {scored_count:,} of the {len(rows):,} rows. `rows` changes that.")
        self.examples: list[Example] = []  # for demonstrations and tuning
        self.fitting_examples: list[Example] = []  # for the FITTED candidates
        if external is not None:
            self.examples = self.fitting_examples = self._exclude_scored(external)
        elif holds_out:
            self.examples = self._exclude_scored(_to_examples(self.split.training))
            if self.uses_demonstrations:  # as many as the few-shot candidates get, of what may be thousands
                self.fitting_examples = grid.sample_examples(self.examples, grid.max_shots, config.seed)

    def _read_rows(self, data: LabelledData, source: str) -> tuple[list[LabelledRow], list[str]]:
        labels = self.grid.config.labels
        records, cells = to_records(data[0], self.grid.fields), parse_label_cells(data[1], labels)
        if len(records) != len(cells):
            raise InputError(f"There are {len(records):,} texts but {len(cells):,} labels in {source}.")
        for cell in dict.fromkeys(cells):
            if LABEL_SEPARATOR in cell and not set(split_labels(cell)).isdisjoint(labels):
                raise build_multi_label_error(f"A row of {source} has the labels {cell!r:.80}")
        matched = iter(match_labels(filter(None, cells), labels, source))
        return deduplicate_rows(records, [cell and next(matched) for cell in cells])

    def _read_examples(self, examples: LabelledData | None) -> list[Example] | None:
        """Return the argument's examples, or else the task's, or None if neither has any."""
        if examples is None:
            if not self.grid.examples:
                return None
            examples = [record for record, _ in self.grid.examples], [labels for _, labels in self.grid.examples]
        if not (isinstance(examples, tuple) and len(examples) == 2):
            raise InputError("Pass `examples` as a pair: (texts, labels).")
        return _to_examples(self._read_rows(examples, "the examples")[0])

    def _exclude_scored(self, examples: list[Example]) -> list[Example]:
        """Remove the examples that would leak a scored row's label under any of the templates."""
        initial_count = len(examples)
        for fields in self.grid.field_sets:
            examples = exclude_texts(examples, (row.record for row in self.split.scored), fields)
        if len(examples) < (required_count := self.grid.config.shots or 1):
            raise InputError(
                f"At least {required_count:,} example(s) are needed, but of {initial_count:,} labelled ones, "
                f"{len(examples):,} are not among the scored rows. Give other `examples`, lower `shots`, "
                "or give `shots` with no `examples` to hold out rows."
            )
        if removed_count := initial_count - len(examples):
            self.notes.append(f"Left out {removed_count:,} example(s) that are also among the scored rows.")
        return examples


def parse_label_cells(y: Any, labels: Sequence[str] = ()) -> list[str]:
    """Return the name of each text's label, or "" if it has none."""
    try:
        targets = parse_targets(y, multi_label=False, labels=labels)
    except MultipleLabelsError:
        raise build_multi_label_error("A text has a list of several labels") from None
    return [format_label(target[0]) if target else "" for target in targets]


def _to_examples(rows: Sequence[LabelledRow]) -> list[Example]:
    return [Example(row.record, (row.label,)) for row in rows]
