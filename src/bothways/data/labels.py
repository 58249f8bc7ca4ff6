"""Validating a list of labels, inferring one from data, and matching values to it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from bothways.data.cells import fold_text, normalize_text, unwrap_value
from bothways.errors import InputError, format_list, quote_text

LABEL_SEPARATOR = "|"  # joins the labels of one text in a cell; alone, it stands for a text with no label
MAX_LABELS = 10_000
_MAX_TYPO_COUNT, _MAX_CHECKED_LABELS = 2, 100
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")


def format_label(value: Any) -> str:
    """Return the name of a label. It is empty for a missing or invisible value."""
    return str(unwrap_value(value)).strip() if normalize_text(value) else ""


def validate_labels(labels: Any) -> tuple[str, ...]:
    """Return the names of two or more distinct labels, or raise InputError."""
    if isinstance(labels, str | bytes):
        raise InputError(f"`labels` is one string, {labels!r}. Pass a list, such as ['negative', 'positive'].")
    if isinstance(labels, Mapping):
        raise InputError("`labels` is a table. List the names, and pass their meanings as `descriptions`.")
    names = [format_label(label) for label in labels] if isinstance(labels, Iterable) else []
    if len(names) < 2:
        actual = f"is only one label, {names[0]!r}" if names else "are no labels"
        raise InputError(f"There {actual}. Pass at least two as `labels`, such as negative,positive.")
    if len(names) > MAX_LABELS:
        raise InputError(f"There are {len(names):,} labels, and the limit is {MAX_LABELS:,}. Classify in stages.")
    if "" in names:
        raise InputError(
            f"Label {names.index('') + 1} of {len(names)} is empty or a missing value. Name it, or remove it."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The label {repeated[0]!r} is repeated. Give each label once.")
    return tuple(names)


def infer_labels(names: Sequence[str]) -> list[str]:
    """Return the distinct labels in `names`, sorted. Of spellings that differ in case or spaces, the first is kept."""
    return sorted({_fold_label(name): name.strip() for name in reversed(names) if name.strip()}.values())


def reject_joined_labels(labels: Sequence[str], multi_label: bool) -> None:
    """Raise InputError if an inferred label is a list of the others, such as "a|b", so that it is not a new class."""
    known = set(map(fold_text, labels))
    for label in labels:
        parts = re.split("[,;]", label) if multi_label else label.split(LABEL_SEPARATOR)
        if len(parts) > 1 and (label == LABEL_SEPARATOR or known.intersection(map(fold_text, parts))):
            remedy = f"Join a text's labels with {LABEL_SEPARATOR}" if multi_label else "Pass `multi_label=True`"
            raise InputError(
                f"The label {quote_text(label)} looks like a list of labels. {remedy}. "
                "If it is one label, name all labels with `labels`."
            )


def find_similar_label(label: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate of which `label` may be a misspelling. "2 stars" is no misspelling of "3 stars"."""
    digits, key = re.findall(r"\d+", label), fold_text(label)
    by_key = {fold_text(candidate): candidate for candidate in candidates if re.findall(r"\d+", candidate) == digits}
    matches = [] if key in by_key else get_close_matches(key, by_key, 1, cutoff=0.8)
    return by_key[matches[0]] if matches else None


def describe_likely_typo(names: Sequence[str]) -> str | None:
    """Return a warning if a label that occurs once or twice in `names` is similar to a more frequent one."""
    counts = Counter(filter(None, find_labels(names, infer_labels(names))))
    for label, count in counts.most_common()[::-1][:_MAX_CHECKED_LABELS]:
        more_frequent = (other for other in counts if counts[other] > count)
        if count <= _MAX_TYPO_COUNT and (similar := find_similar_label(label, more_frequent)):
            return (
                f"Only {count} row(s) have the label {quote_text(label)}, which is similar to {quote_text(similar)}. "
                "It counts as a separate label, so correct it if it is misspelt."
            )
    return None


def find_labels(values: Iterable[Any], labels: Sequence[str]) -> list[str | None]:
    """Return the label that each value denotes, or None. Case and spaces may differ, unless that is ambiguous."""
    by_key: dict[str, str | None] = {}
    for label in labels:
        key = _fold_label(label)
        by_key[key] = None if key in by_key else label
    names, exact = [format_label(value) for value in values], set(labels)
    matches = {name: name if name in exact else by_key.get(_fold_label(name)) for name in set(names)}
    return [matches[name] for name in names]


def match_labels(values: Iterable[Any], labels: Sequence[str], source: str) -> list[str]:
    """Like `find_labels`, but raise InputError for a value that denotes no label. `source` names their origin."""
    names = [format_label(value) for value in values]
    matches = find_labels(names, labels)
    if unknown := list(dict.fromkeys(name for name, label in zip(names, matches, strict=True) if label is None)):
        is_joined = any(LABEL_SEPARATOR in name for name in unknown)
        hint = " For several labels per text, pass `multi_label=True`." if is_joined else ""
        raise InputError(
            f"Unknown labels in {source}: {format_list(unknown)}. The task's labels are {format_list(labels)}.{hint}"
        )
    return [label for label in matches if label is not None]


def _fold_label(name: str) -> str:
    """Also equates 1.0 with 1, because a missing value turns a pandas column of integers into floats."""
    key = fold_text(name)
    return match[1] if (match := _WHOLE_FLOAT.fullmatch(key)) else key
