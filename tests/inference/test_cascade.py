import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from bothways.data.status import OK
from bothways.inference.cascade import Stage, run_cascade
from bothways.scorers.protocol import ScorerOutput
from tests.predictors import build_records


class TableScorer:
    """Looks up its logits by the row index in a record's text, and records each row's shortlist."""

    def __init__(self, logits):
        self.logits, self.shortlists = logits, {}

    def score(self, records, shortlists, *, hidden_states=False):
        rows = [int(record["text"]) for record in records]
        self.shortlists |= {row: list(shortlist or range(7)) for row, shortlist in zip(rows, shortlists, strict=True)}
        return ScorerOutput(self.logits[rows], [OK] * len(rows))


def run_reference_cascade(stages, logits):
    """Return the total logits of one row, and each scorer's shortlist, computed label by label."""
    total, shortlists = np.zeros(7), {}
    for stage in stages:
        if stage.early_exit_threshold is not None and softmax(total).max() >= stage.early_exit_threshold:
            continue
        earlier = [shortlists.get(name, []) for name in stage.weights if name not in stage.scorers]
        candidates = [label for label in range(7) if all(label in shortlist for shortlist in earlier)]
        if selected := sorted(sorted(candidates, key=lambda label: -total[label])[: stage.top_k]):
            shortlists |= dict.fromkeys(stage.scorers, selected)
            weighted = sum(weight * logits[name][selected] for name, weight in stage.weights.items())
            total[selected] = weighted - weighted.mean() + total[selected].mean()
    return total, shortlists


@pytest.mark.parametrize("seed", range(3))
def test_cascade_matches_reference_and_confident_rows_exit_early(seed):
    generator = np.random.default_rng(seed)
    scorers = {name: TableScorer(3 * generator.normal(size=(60, 7))) for name in "abcd"}
    stages = [
        Stage(("a", "b"), {"a": 1.0, "b": 0.5}),
        Stage(("c",), {"a": 0.6, "b": 0.3, "c": 0.4}, 4, 0.9),
        Stage(("d",), {"a": 0.5, "b": 0.2, "c": 0.3, "d": 0.7}, 2, 0.75),
    ]
    actual = run_cascade(stages, scorers, build_records(map(str, range(60))), list("ABCDEFG")).logits
    for row in range(60):
        total, shortlists = run_reference_cascade(
            stages, {name: scorer.logits[row] for name, scorer in scorers.items()}
        )
        assert_allclose(softmax(actual[row]), softmax(total), atol=1e-12)
        assert {
            name: scorer.shortlists[row] for name, scorer in scorers.items() if row in scorer.shortlists
        } == shortlists
    assert 60 > len(scorers["c"].shortlists) > len(scorers["d"].shortlists) > 0
