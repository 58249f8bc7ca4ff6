"""`Dataset`: the texts that a classifier is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.config.config import Config
from bothways.data.classes import are_class_indices
from bothways.data.records import Record, hash_records
from bothways.data.targets import to_indicator_matrix
from bothways.errors import InputError


class Example(NamedTuple):
    record: Record
    labels: tuple[str, ...] | None  # None if the text is unlabelled; one label unless the task is multi-label


@dataclass(frozen=True)
class Dataset:
    examples: tuple[Example, ...] = ()
    # Hashes of the texts that margin sampling selected. They are trained on, but are no fair sample for validation.
    uncertain_hashes: tuple[int, ...] = ()
    # The labels are class indices that were found in the examples, so their names tell the model nothing.
    has_opaque_labels: bool = False

    @property
    def labelled(self) -> list[Example]:
        return [example for example in self.examples if example.labels is not None]

    def add_unlabelled(self, records: list[Record]) -> "Dataset":
        added = (Example(record, None) for record in records if any(record.values()))
        return replace(self, examples=(*self.examples, *added))

    def validate(self, config: Config) -> None:
        """Raise InputError unless there are the examples that `config` needs. This needs no model."""
        labelled_count = len(self.labelled)
        if config.tuning and not labelled_count:
            raise InputError(
                "`tuning` learns from labelled examples, and there are none. Fit with labelled `examples`."
            )
        if (config.shots or 0) > labelled_count:
            raise InputError(
                f"`shots={config.shots}` exceeds the {labelled_count:,} labelled examples. "
                "Fit with more `examples`, or lower `shots`."
            )
        if config.precision and not labelled_count:
            raise InputError(MISSING_VALIDATION_EXAMPLES)
        is_posterior = config.method == "posterior"
        needs_texts = config.evidence == "texts" if is_posterior else config.adapt or config.calibrates_on_texts
        if needs_texts and not self.examples:
            setting = '`evidence="texts"`' if is_posterior else f'`correction="{config.correction}"`'
            raise InputError(
                f"{'`adapt=True`' if config.adapt else setting} needs texts. Pass some to fit; they need no labels."
            )


MISSING_VALIDATION_EXAMPLES = (
    "`precision` is measured on labelled examples, and there are none. Fit with labelled `examples`, "
    "or set a threshold directly with `min_probability`."
)


def encode_examples(examples: Sequence[Example], config: Config) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Return `y_true`, of shape (example_count, label_count), and the hash of each example's text."""
    y_true = to_indicator_matrix([example.labels or () for example in examples], config.labels)
    return y_true, hash_records([example.record for example in examples], config.fields)


def has_opaque_labels(config: Config) -> bool:
    """Whether labels that were inferred from examples are class indices, with no setting to give them a meaning."""
    has_wording = config.words or config.verbalizers or config.descriptions
    return are_class_indices(config.labels) and not has_wording
