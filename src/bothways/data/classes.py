"""The class values that a Python program sees, which may be of any type, and the label names that they stand for."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from bothways.data.cells import unwrap_value
from bothways.data.labels import find_labels, format_label, infer_labels
from bothways.data.targets import Target
from bothways.errors import InputError


def sort_classes(values: Sequence[Any]) -> list[Any]:
    """Return built-in values in the order of scikit-learn's `classes_`. Values of mixed types become their names."""
    values = [unwrap_value(value) for value in values]
    is_uniform = all(isinstance(value, str) for value in values) or all(
        isinstance(value, int | float) for value in values
    )
    return sorted(values if is_uniform else map(format_label, values))


def infer_classes(targets: Sequence[Target]) -> list[Any]:
    """Return the distinct values in `targets`, sorted."""
    values = list(chain.from_iterable(filter(None, targets)))
    if all(isinstance(value, int | float) for value in values):
        return sorted(set(values))
    whole_floats_as_integers = (
        int(value) if isinstance(value, float) and value.is_integer() else value for value in values
    )
    return infer_labels([format_label(value) for value in whole_floats_as_integers])


def are_class_indices(labels: Sequence[Any]) -> bool:
    """Whether the labels are 0 to n - 1, as a label encoder makes them."""
    return None not in find_labels(map(str, range(len(labels))), [format_label(label) for label in labels])


def decode_class_indices(
    targets: Sequence[Target], classes: Sequence[Any], *, is_fitted: bool = False
) -> list[Target] | None:
    """Return `targets` with each index replaced by its class, or None if they are not label-encoded.

    `cross_val_predict`, `VotingClassifier` and `StackingClassifier` encode `y` before they call `fit`.
    `is_fitted` says that `fit` received label-encoded targets, so that integers are indices even if they are labels.
    """
    values = set(chain.from_iterable(filter(None, targets)))
    is_encoded = all(type(value) in (int, float) and value in range(len(classes)) for value in values)
    are_labels = None not in find_labels(values, [format_label(value) for value in classes])
    if not is_encoded or (are_labels and not is_fitted):
        return None
    if not is_fitted and max(values) != len(classes) - 1:
        raise InputError(
            f"`y` holds the integers {sorted(values)!r:.80}, which are not among the {len(classes)} `labels`. As "
            f"indices of classes_ they are ambiguous, since {len(classes) - 1} does not occur. Pass the labels' "
            "names in `y`, or examples of every label."
        )
    return [target and tuple(classes[int(index)] for index in target) for target in targets]
