import itertools
import math
import re

import pytest

import bothways
from bothways import InputError
from bothways.bayes.invert.budget import BudgetedModel
from tests.bayes.invert.enumerable import invert_suffix


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suffix": ""}, "suffix is ''"),
        ({"length": 0}, "from 1 to 32"),
        ({"length": 10**9}, "from 1 to 32"),
        ({"length": 1.5}, "`length` is 1.5"),
        ({"length": 1, "pattern": "___"}, "only one"),
        ({"max_length": 33}, "`max_length` is 33.*from 1 to 32"),
        ({"max_length": 2, "length": 2}, "`length` and `max_length` each"),
        ({"max_length": 2, "candidates": ["a"]}, "only one"),
        ({"max_length": 17, "pattern": "___ and ___"}, "`max_length=17`.*at most 16"),
        ({"chat": "yes"}, "`chat` is 'yes'"),
        ({"pattern": "It was _ ."}, "0 blanks"),
        ({"prior": "uniform"}, "only to `candidates`"),
        ({"method": "exact"}, "auto, enumerate, sample"),
        ({"tolerance": 1}, "0.01 for 1%"),
        ({"seconds": 0}, "above 0"),
        ({"seconds": math.nan}, "above 0"),
        ({"evaluations": -1}, "`evaluations` is -1.*1 or more"),
        ({"seed": -1}, "0 or more"),
        ({"candidates": "New"}, "list of strings"),
        ({"candidates": []}, "no candidates"),
        ({"candidates": ["a", " "]}, "cannot be a candidate"),
        ({"candidates": ["a", "b "]}, "different numbers of spaces"),
        ({"candidates": ["a", "b"], "prior": "flat"}, "`prior` is 'flat'"),
        ({"candidates": ["a", "b"], "prior": [1]}, "2 candidates but 1"),
        ({"candidates": ["a", "b"], "prior": [1, -1]}, "prior of 'b' is -1"),
        ({"candidates": ["a", "b"], "prior": [0, 0]}, "Every prior is 0"),
        ({"candidates": ["a", "b"], "prior": {"a": 1}}, "'b' is not in both"),
        ({"candidates": ["a", "b"], "prior": {0: 3, 1: 1}}, "0 is not in both"),
        ({"candidates": {"a", "b"}, "prior": [3, 1]}, "A set has no order"),
        ({"candidates": ["a", "b"], "prior": {3, 1}}, "A set has no order"),
        ({"candidates": ["a", "b"], "seconds": 5}, "Leave out `seconds`"),
        ({"candidates": ["a", "b"], "evaluations": 5}, "Leave out `evaluations`"),
        ({"candidates": ["a", "a"], "prior": [1, 2]}, "a prior 2 times"),
        ({"candidates": ["a", "a "], "prior": [1, 2], "chat": True}, "a prior 2 times"),  # a chat drops the space
    ],
)
def test_invalid_arguments_raise_before_model_loads(settings, message):
    with pytest.raises(InputError, match=message):
        bothways.invert("/no/such/model", **{"suffix": " York", **settings})


def test_requests_past_limits_raise_with_the_limit(tiny_lm):
    with pytest.raises(InputError, match=r"about 10\^10 prefixes, and at most 1,000,000"):
        invert_suffix(length=8, method="enumerate")
    with pytest.raises(InputError, match=r"context length .* is 256"):
        bothways.invert(tiny_lm, "q" * 250, length=8)
    with pytest.raises(InputError, match=r"The candidate 'qq.* context length .* is 256"):
        bothways.invert(tiny_lm, " a", candidates=["It", "q" * 300])
    with pytest.raises(InputError, match=r"`seconds=1e-06` is too small.*at least"):
        invert_suffix(length=8, seconds=1e-6)


@pytest.mark.parametrize("support", [{"length": 3}, {"length": 12}, {"pattern": "___ a ___ ___."}, {"max_length": 5}])
def test_minimum_budget_in_error_message_suffices(support):
    with pytest.raises(InputError, match="too small") as error:
        invert_suffix(**support, method="sample", evaluations=10)
    min_budget = int(re.search(r"at least ([\d,]+)", str(error.value))[1].replace(",", ""))
    posterior = invert_suffix(**support, method="sample", evaluations=min_budget)
    assert posterior.evaluations <= min_budget
    assert posterior.runs >= 4


def test_auto_enumerates_only_if_budget_covers_worst_case():
    assert invert_suffix(length=2).kind != "estimated"
    assert invert_suffix(length=3, evaluations=2000).kind == "estimated"


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_time_budget_stops_search(monkeypatch, method):
    monkeypatch.setattr(BudgetedModel, "evaluations_per_second", 1000)
    posterior = invert_suffix(length=4, method=method, tolerance=0, seconds=5)
    assert not posterior.converged
    assert 3500 < posterior.evaluations < 5200


def test_budget_converts_seconds_to_evaluations_at_measured_rate(tiny_lm):
    times = itertools.chain([100.0], itertools.repeat(102.0))
    model = BudgetedModel(tiny_lm, (0,), max_seconds=10, clock=lambda: next(times))
    model.score_requests([((5, 6), (8, 9)), ((5, 7), (8, 9))])
    assert model.evaluation_count == 6  # the start token, the shared 5, then 6 8 and 7 8
    assert model.remaining_evaluations == pytest.approx(24)
