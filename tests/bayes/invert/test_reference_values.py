"""GPT-2's posteriors. That over one token is from a separate implementation, which enumerated all 50,257 tokens."""

import math

import pytest

import bothways

SUFFIX, LOG_EVIDENCE, MAX_ERROR = " York City", -10.1251, 0.002  # nats
PROBABILITIES = {"New": 0.97407, " New": 0.01083, "A": 0.00318}


def test_gpt2_posterior_matches_full_enumeration(gpt2):
    posterior = bothways.invert(gpt2, SUFFIX)
    assert (posterior.kind, posterior.converged) == ("estimated", True)
    low, high = posterior.log_evidence_interval
    assert posterior.log_evidence == pytest.approx(LOG_EVIDENCE, abs=MAX_ERROR)
    assert LOG_EVIDENCE - 2 * MAX_ERROR < low <= LOG_EVIDENCE + 1e-4 < high == 0
    rows = posterior.rows(3)
    assert {row.text: row.probability for row in rows} == pytest.approx(PROBABILITIES, rel=0.004)
    joint_ratios = [math.exp(row.log_prior + row.log_likelihood - LOG_EVIDENCE) for row in rows]
    assert joint_ratios == pytest.approx(list(PROBABILITIES.values()), rel=0.002)
    assert [f"{math.exp(row.log_swapped_likelihood):.1e}" for row in rows[:2]] == ["1.6e-04", "3.0e-04"]


def test_gpt2_search_finds_rare_name_that_explains_suffix(gpt2):
    posterior = bothways.invert(gpt2, " Jong Un said", length=4, evaluations=2000)
    (row,) = posterior.rows(1)
    assert (row.text, row.log_prior + row.log_likelihood) == (
        "North Korean leader Kim",
        pytest.approx(-16.90, abs=0.01),
    )
    assert posterior.log_evidence >= posterior.log_evidence_interval[0] > -16.90
