"""Targets: the true label or labels of each example, as programs and files give them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bothways.data.cells import unwrap_value
from bothways.data.labels import LABEL_SEPARATOR, format_label, match_labels
from bothways.errors import InputError

type Target = tuple[Any, ...] | None  # the labels of one text; None if the text is unlabelled

# A list as pandas writes it to CSV: ['a', 'b'], [1, 0], or NumPy's ['a' 'b'].
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+(?:\.\d*)?)(?![\d.])""")
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_LIST_ITEM.pattern}),?\s*)*\]")


class MultipleLabelsError(InputError):
    """A text has several labels, where one is expected."""


def parse_targets(y: Any, *, multi_label: bool, labels: Sequence[str] = ()) -> list[Target]:
    """Return each entry of `y` as a tuple of labels. A string that is one of `labels` is never split."""
    if isinstance(y, str | bytes | Mapping) or not isinstance(y, Iterable):
        raise InputError(f"Expected a list of labels, one per text, but got one {type(y).__name__}.")
    if getattr(y, "ndim", 1) > 1:
        matrix = np.asarray(y.toarray() if hasattr(y, "toarray") else y)  # SciPy's sparse matrices have `toarray`
        y = matrix[:, 0] if matrix.shape[1] == 1 else matrix
    names = set(labels)
    targets = [_parse_target(unwrap_value(value), multi_label, names) for value in y]
    _refuse_indicator_vectors([target for target in targets if target is not None], labels)
    if not multi_label and (target := next((entry for entry in targets if entry and len(entry) > 1), None)):
        raise MultipleLabelsError(
            f"An example has several labels, {list(target)!r:.80}. For several labels per text, pass "
            "`multi_label=True`."
        )
    return targets if multi_label else [target or None for target in targets]


def match_targets(targets: Sequence[Target], labels: Sequence[str], source: str) -> list[Target]:
    """Return `targets` with each label spelled as in `labels`, sorted and without repeats."""
    matched = iter(match_labels(chain.from_iterable(filter(None, targets)), labels, source))
    return [target and tuple(sorted({next(matched) for _ in target})) for target in targets]


def format_target(target: Sequence[str]) -> str:
    """Return a text's labels as the cell of a task file's example."""
    return LABEL_SEPARATOR.join(target) or LABEL_SEPARATOR


def split_labels(cell: str) -> list[str]:
    return [name for name in cell.split(LABEL_SEPARATOR) if name.strip()]


def to_indicator_matrix(targets: Sequence[Sequence[str]], labels: Sequence[str]) -> NDArray[np.bool_]:
    """Return a matrix of shape (text_count, label_count) that is True for each text's labels."""
    matrix = np.zeros((len(targets), len(labels)), dtype=bool)
    columns = {label: index for index, label in enumerate(labels)}
    for row, target in zip(matrix, targets, strict=True):
        row[[columns[label] for label in target]] = True
    return matrix


def _parse_target(value: Any, multi_label: bool, labels: set[str]) -> Target:
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(unwrap_value(item) for item in value if format_label(item))
    if not (name := format_label(value)):
        return None
    if isinstance(value, str) and name not in labels:
        if _PRINTED_LIST.fullmatch(name):
            return tuple(filter(None, map("".join, _LIST_ITEM.findall(name))))
        if multi_label:
            return tuple(split_labels(name))
    return (value,)


def _refuse_indicator_vectors(targets: Sequence[tuple[Any, ...]], labels: Sequence[str]) -> None:
    """Vectors such as [1, 0, 0] do not say which label each position stands for."""
    lengths = set(map(len, targets))
    values = {format_label(value).removesuffix(".").removesuffix(".0") for target in targets for value in target}
    if len(lengths) == 1 and min(lengths) > 1 and values <= {"0", "1", "False", "True"}:
        example = list(labels[:2]) or ["billing", "delivery"]
        raise InputError(
            f"The examples' labels are multi-hot vectors such as {list(targets[0])!r:.80}, which do not name the "
            f"labels. Give each text a list of label names instead, such as {example!r:.80}."
        )
