"""Removes examples whose labels would leak into a measurement."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bothways.config.dataset import Example
from bothways.data.records import Record, get_record_key


def deduplicate_examples(examples: Iterable[Example], fields: Sequence[str]) -> list[Example]:
    """Keep one example per text: one with the majority label, and among those the last."""
    duplicates: dict[tuple[str, ...], list[Example]] = {}
    for example in examples:
        duplicates.setdefault(get_record_key(example.record, fields), []).append(example)
    return list(map(_select_majority_example, duplicates.values()))


def exclude_texts(examples: Iterable[Example], excluded: Iterable[Record], fields: Sequence[str]) -> list[Example]:
    """Return the examples that differ in `fields` from every record in `excluded`."""
    keys = {get_record_key(record, fields) for record in excluded}
    return [example for example in examples if get_record_key(example.record, fields) not in keys]


def _select_majority_example(examples: list[Example]) -> Example:
    votes = Counter(example.labels for example in examples if example.labels is not None)
    return max(reversed(examples), key=lambda example: 0 if example.labels is None else votes[example.labels])
