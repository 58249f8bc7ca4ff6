from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bothways.errors import InputError
from bothways.evaluation.compare.split import deduplicate_rows, split_rows


def build_rows(labels):
    return deduplicate_rows([{"text": f"row {index}"} for index in range(len(labels))], labels)[0]


@given(st.lists(st.sampled_from("aaaabbc"), min_size=8, max_size=90), st.integers(4, 99), st.integers(0, 4))
def test_split_is_disjoint_and_stratified(labels, max_rows, training_count):
    split = split_rows(build_rows(labels), max_rows=max_rows, training_count=training_count, seed=max_rows)
    assert sorted(row.row_index for row in split.scored + split.training) == list(range(len(labels)))
    assert len(split.scored) == min(max_rows, len(labels) - training_count)
    validation, test = (Counter(row.label for row in rows) for rows in (split.validation, split.test))
    for label, count in Counter(labels).items():
        assert abs(validation[label] - test[label]) <= 1
        assert abs(validation[label] + test[label] - count * len(split.scored) / len(labels)) < 3


def test_sorted_file_is_sampled_throughout():
    split = split_rows(build_rows(["a"] * 900 + ["b"] * 100), max_rows=100, training_count=0, seed=0)
    assert Counter(row.label for row in split.test) == {"a": 45, "b": 5}
    assert max(row.row_index for row in split.test if row.label == "a") > 450


def test_incomplete_and_duplicate_rows_are_removed_and_counted():
    texts, labels = ["Good", "good ", "GOOD", "", "bad", "fine"], ["b", "a", "a", "a", "b", ""]
    rows, (incomplete, duplicate, conflicting) = deduplicate_rows([{"text": text} for text in texts], labels)
    assert [(row.row_index, row.label) for row in rows] == [(1, "a"), (4, "b")]
    assert "2 row(s) with no text" in incomplete
    assert "2 row(s) that repeat" in duplicate
    assert "1 repeated" in conflicting


def test_too_few_rows_are_rejected():
    with pytest.raises(InputError, match=r"6 distinct .* besides 3 for demonstrations"):
        split_rows(build_rows(list("ababab")), max_rows=None, training_count=3, seed=0)
