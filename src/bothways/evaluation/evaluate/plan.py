"""Selects and validates the rows of an evaluation before any model is loaded, and then predicts them."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from bothways.config.dataset import encode_examples
from bothways.data.labels import LABEL_SEPARATOR, format_label, infer_labels, match_labels, reject_joined_labels
from bothways.data.records import Record, hash_records, to_records
from bothways.data.targets import Target, match_targets, parse_targets
from bothways.errors import InputError, format_list
from bothways.evaluation.evaluate.result import Evaluation
from bothways.evaluation.label_checks import describe_label_problems, require_meaningful_labels
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.inference.quantity import describe_quantity
from bothways.progress import ProgressDisplay
from bothways.training.calibration import sample_rows
from bothways.training.loader import PredictorLoader
from bothways.training.unlabelled import add_input_texts
from bothways.training.validation import predict_without_leakage

UNKNOWN_EXAMPLES_WARNING = (
    "An earlier version saved this tuned classifier, so it does not record its examples. If it was tuned on some of "
    "these rows, the figures are too high."
)


class EvaluationPlan:
    """The rows to evaluate, and notes on the others.

    `source` names the origin of `targets` in messages. As in a job, a step that needs unlabelled texts may get those of
    `X`: `classifier` and `adapt` are the arguments of `add_input_texts`.
    """

    def __init__(
        self,
        loader: PredictorLoader,
        X: Any,
        targets: Sequence[Target],
        source: str,
        max_rows: int | None,
        *,
        classifier: Any,
        adapt: bool = False,
    ) -> None:
        config, records = loader.config, to_records(X, loader.config.fields)
        if len(records) != len(targets):
            raise InputError(f"There are {len(records):,} texts but {len(targets):,} labels in {source}.")
        if not (max_rows is None or (isinstance(max_rows, Integral) and max_rows > 0)):
            raise InputError(f"`rows` cannot be {max_rows!r}. Pass a positive integer, or None for all rows.")
        self.loader, self.notes = loader, list[str]()
        matched = match_targets(targets, config.labels, source)
        labelled = {index: target for index, target in enumerate(matched) if target is not None}
        indices = self._exclude_tuning_examples(self._exclude_incomplete(list(labelled), records, source), records)
        self.row_indices = sample_rows(indices, config.seed, max_rows or len(indices))
        if len(self.row_indices) < len(indices):
            self.notes.append(f"Scoring a random sample of {len(self.row_indices):,} of the {len(indices):,} rows.")
        self.records = [records[index] for index in self.row_indices]
        self.targets = [labelled[index] for index in self.row_indices]
        if missing := sorted(set(config.labels).difference(*self.targets)):
            self.notes.append(f"No row has the label {format_list(missing)}, so macro-F1 averages over the others.")
        self.loader = add_input_texts(loader, classifier, partial(sample_rows, records, config.seed), adapt=adapt)
        if loader.state is None:
            self.loader.dataset.validate(config)

    def run(self, progress: ProgressDisplay) -> Evaluation:
        """Load the model, fit what is not fitted yet, and predict the rows."""
        predictor, batches = self.loader.load_predictor(progress), []
        with progress(len(self.records), "Evaluating", "rows") as advance:
            for records in predictor.iter_batches(self.records):
                batches.append(predict_without_leakage(predictor, records, dataset=self.loader.dataset))
                advance(len(records))
        return Evaluation(
            model=predictor.model_name,
            quantity=describe_quantity(predictor.state),
            config=self.loader.config,
            row_indices=self.row_indices,
            texts=[" | ".join(record.values()) for record in self.records],
            targets=self.targets,
            output=Predictions.concatenate(batches),
            notes=[*self.notes, *self._describe_overlap(predictor)],
        )

    def _exclude_incomplete(self, labelled_indices: list[int], records: Sequence[Record], source: str) -> list[int]:
        indices = [index for index in labelled_indices if any(records[index].values())]
        if not indices:
            raise InputError(f"No row of {source} has both a text and a label, so there is nothing to evaluate.")
        if count := len(records) - len(labelled_indices):
            hint = f" For a text to which no label applies, write {LABEL_SEPARATOR} alone."
            self.notes.append(f"Left out {count:,} row(s) with no label.{hint * self.loader.config.multi_label}")
        if count := len(labelled_indices) - len(indices):
            self.notes.append(f"Left out {count:,} row(s) with no text.")
        return indices

    def _exclude_tuning_examples(self, indices: list[int], records: Sequence[Record]) -> list[int]:
        """Tuning trains on every example, so it has no out-of-fold predictions of them."""
        config, examples = self.loader.config, self.loader.dataset.labelled
        if not config.tuning:
            return indices
        tuning = self.loader.state.tuning if self.loader.state else None
        trained = set((tuning.text_hashes if tuning else encode_examples(examples, config)[1]).tolist())
        if tuning and not trained:
            self.notes.append(UNKNOWN_EXAMPLES_WARNING)
        hashes = hash_records(records, config.fields).tolist()
        if not (remaining := [index for index in indices if hashes[index] not in trained]):
            raise InputError("Every labelled row is an example that `tuning` trains on. Evaluate on other rows.")
        if count := len(indices) - len(remaining):
            self.notes.append(f"Left out {count:,} row(s) on which the classifier is tuned.")
        return remaining

    def _describe_overlap(self, predictor: Predictor) -> list[str]:
        state, fields = predictor.state, predictor.config.fields
        hashes = [hash_records([example.record for example in state.demonstrations], fields)]
        if state.out_of_fold and state.summary.example_count:
            hashes.append(state.out_of_fold.text_hashes)
        count = np.isin(hash_records(self.records, fields), np.concatenate(hashes)).sum()
        note = f"Found {count:,} row(s) among the classifier's examples. Each is predicted with its own label held out."
        return [note] if count else []


def resolve_loader(classifier: Any, y: Any, source: str) -> tuple[PredictorLoader, list[str]]:
    """Return the classifier's loader. If it names no labels, they are those in `y`, and the notes are about them."""
    names: list[str] = []

    def infer_from_y(multi_label: bool) -> list[str]:
        names.extend(map(format_label, chain.from_iterable(filter(None, parse_targets(y, multi_label=multi_label)))))
        if not (labels := infer_labels(names)):
            raise InputError(f"No row of {source} has a label, so there is nothing to evaluate.")
        reject_joined_labels(labels, multi_label)
        return labels

    loader = classifier.get_loader(infer_from_y)
    if not names:
        return loader, []
    require_meaningful_labels(loader.config)
    labels = loader.config.labels
    problems = describe_label_problems(match_labels(names, labels, source), loader.config, source)
    return loader, [f"The labels are those in {source}: {format_list(labels)}.", *problems]
