import re
from dataclasses import replace

import numpy as np

from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions
from bothways.report.pages.diagnosis import build_confusion_matrix
from bothways.viewable import build_page
from tests.report.fakes import make_comparison


def test_confusion_matrix_of_many_labels_keeps_the_most_frequent_error_and_row_totals():
    y_true = np.array([*range(600), *[500] * 10])
    y_pred = np.array([*range(1, 600), 0, *[77] * 9, NO_PREDICTION])
    matrix = build_confusion_matrix(LabelledPredictions(y_true, y_pred, np.ones(610)), list(map(str, range(600))))
    assert (len(matrix.labels), matrix.extra_columns) == (10, ["other", "none"])
    assert matrix.counts[matrix.labels.index("500")][matrix.labels.index("77")] == 9
    assert [sum(counts) for counts in matrix.counts] == [11 if name == "500" else 1 for name in matrix.labels]


def test_confusion_matrix_has_no_extra_column_for_rows_that_it_omits():
    labels = np.arange(12)
    matrix = build_confusion_matrix(LabelledPredictions(labels, labels, np.ones(12)), list(map(str, labels)))
    assert (len(matrix.labels), matrix.extra_columns) == (10, [])


def test_errors_are_listed_by_confidence_with_their_row_numbers():
    comparison = replace(make_comparison(60, 3), reporting_rows=list(range(100, 160)))
    y_true, y_pred, confidence = comparison.winner.test
    errors = sorted(np.flatnonzero(y_true != y_pred).tolist(), key=lambda row: -confidence[row])
    listed = re.findall(r'row (\d+)</span><div class="text" dir="auto">(\d+)', build_page(comparison).render_document())
    assert listed == [(str(row + 101), str(row)) for row in errors[:10]] != []
