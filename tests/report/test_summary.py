import pickle

import numpy as np
import pytest

from bothways.config.config import Config
from bothways.data.status import OK
from bothways.io.grouping import build_grouping
from bothways.report.summary import QuestionSummarizer, SummarizedQuestion
from tests.io.tables import build_table
from tests.report.fakes import make_summary
from tests.simulation import SimulatedClassifier, build_validated_state

BINARY = Config(["a", "b"])
# A fifth of the examples of a are taken for b.
EXAMPLES = [(0, 0)] * 4000 + [(0, 1)] * 1000 + [(1, 1)] * 5000


def test_each_group_is_corrected_by_its_own_guesses():
    guesses, groups = np.repeat([0, 1, 0, 1], [40, 60, 8, 92]), ["x"] * 100 + ["y"] * 100
    result = make_summary(BINARY, guesses, groups, EXAMPLES).questions[0].result
    shares = [item.shares["a"] for item in (result.groups["x"], result.groups["y"], result.overall)]
    assert result.is_corrected
    assert [share.estimate for share in shares] == pytest.approx([0.5, 0.1, 0.3], abs=1e-3)
    assert [share.counted for share in shares] == [0.4, 0.08, 0.24]


@pytest.mark.parametrize(
    ("row_count", "examples", "warns"), [(100, None, False), (5, EXAMPLES, False), (100, [(0, 1), (1, 1)], True)]
)
def test_shares_are_counts_if_they_cannot_be_corrected(row_count, examples, warns):
    summary = make_summary(BINARY, [0, 0, 1, 1, 1] * (row_count // 5), ["x"] * row_count, examples).questions[0]
    assert (summary.result.is_corrected, summary.warning is not None) == (False, warns)
    assert summary.result.groups["x"].shares["a"].estimate == summary.result.overall.shares["a"].estimate == 0.4


def test_sheet_has_every_statistic_of_every_group():
    config = Config(["low", "mid", "high"], ordinal=True, parents={"low": "under", "mid": "under"})
    rows = list(make_summary(config, [0, 1, 2, 2], ["x", "x", "x", ""], name="heat").iter_sheet_rows())
    assert [(row.statistic, row.label, row.estimate) for row in rows[:6]] == [
        ("mean", "", 2.25),
        ("parent share", "under", 0.5),
        ("parent share", "high", 0.5),
        ("share", "low", 0.25),
        ("share", "mid", 0.25),
        ("share", "high", 0.5),
    ]
    assert [(row.group, row.rows) for row in rows] == [("(all rows)", 4)] * 6 + [("x", 3)] * 6 + [("(blank)", 1)] * 6
    assert {(row.question, row.basis) for row in rows} == {("heat", "uncorrected count")}
    assert all(row.low_95 <= row.estimate <= row.high_95 and row.low_95 < row.high_95 for row in rows)


def test_memory_does_not_grow_with_rows():
    model, sizes = SimulatedClassifier(np.random.default_rng(0), 3, 2.0), []
    state = build_validated_state(model.config, model.sample_balanced(10))
    grouping = build_grouping(build_table([{"place": "x"}, {"place": "y"}]), "place")
    summarizer = QuestionSummarizer(SummarizedQuestion(None, model.config, "a model", "", state), grouping)
    for batch in range(20):
        predictions = state.decision_rule.select_labels(model.sample_balanced(100).log_probabilities, [OK] * 300)
        summarizer.add([{"text": f"{batch} {row}"} for row in range(300)], predictions, [0, 1] * 150)
        sizes.append(len(pickle.dumps(summarizer)))
    assert sizes[-1] < 1.1 * sizes[0]
    assert summarizer.summarize().result.groups["y"].row_count == 3000
