import pickle

import numpy as np
import pytest

from bothways.data.status import OK, Abstention, Failure, RowStatus
from bothways.inference.decision import SingleLabelRule
from bothways.report.statistics import JobStatistics, categorize_status


def test_memory_does_not_grow_with_rows():
    statistics, rule, sizes = JobStatistics(["a", "b"]), SingleLabelRule(("a", "b"), 0), []
    for index, margin in enumerate(np.random.default_rng(0).uniform(-0.4, 0.4, 1000)):
        predictions = rule.select_labels(np.log([[0.5 + margin, 0.5 - margin]]), [RowStatus(chunk_count=2 + index)])
        statistics.add([{"text": f"{index} " + "x" * 200}], predictions)
        if index in (199, 999):
            sizes.append(len(pickle.dumps(statistics)))
    assert sizes[1] < 1.1 * sizes[0]
    assert statistics.row_count == statistics.status_counts["chunked"] == statistics.confidence_histogram.sum() == 1000


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (RowStatus(), []),
        (RowStatus(Failure.UNREADABLE, chunk_count=3, unreadable_chunk_count=3), ["unreadable"]),
        (RowStatus(abstention=Abstention.BELOW_THRESHOLD, truncated_token_count=9), ["below_threshold", "truncated"]),
        (RowStatus(chunk_count=9, omitted_character_count=5), ["chunked", "truncated"]),
        (RowStatus(has_unknown_characters=True), ["partly_unreadable"]),
    ],
)
def test_status_categories(status, expected):
    assert list(categorize_status(status)) == expected


def test_typical_rows_are_confident_distinct_and_quotable():
    texts = ["ok", "x" * 500, "a" * 40, "A" * 40, "b" * 40, "c" * 40, "d" * 40]
    probabilities = np.array([0.99, 0.99, 0.95, 0.95, 0.9, 0.8, 0.4])
    predictions = SingleLabelRule(("a", "b"), 0).select_labels(np.log([probabilities, 1 - probabilities]).T, [OK] * 7)
    statistics = JobStatistics(["a", "b"])
    statistics.add([{"text": text} for text in texts], predictions)
    assert [[row.number for row in statistics.get_typical_rows(label)] for label in "ab"] == [[3, 5], [7]]
