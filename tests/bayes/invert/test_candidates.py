from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import bothways
from bothways import InputError
from bothways.bayes.invert.inversion import compute_posterior
from bothways.bayes.invert.query import Query

TEXT, VERBALIZERS = " the film was good", ["It was terrible.", "It was great."]


def get_probabilities(posterior):
    return [posterior.probability(text) for text in VERBALIZERS]


@pytest.mark.parametrize("prior", ["model", "uniform", [3, 1]])
def test_candidate_posterior_follows_bayes_rule(tiny_lm, prior):
    model_prior = softmax(tiny_lm.logprob([("", text) for text in VERBALIZERS]))
    weights = {"model": model_prior, "uniform": [0.5, 0.5]}.get(str(prior), [0.75, 0.25])
    joint = np.log(weights) + tiny_lm.logprob([(text, TEXT) for text in VERBALIZERS])
    posterior = bothways.invert(tiny_lm, TEXT, candidates=VERBALIZERS, prior=prior)
    assert posterior.kind == "exact"
    assert posterior.log_evidence == pytest.approx(logsumexp(joint), abs=1e-4)
    assert_allclose(get_probabilities(posterior), softmax(joint), rtol=1e-3)
    assert dict(posterior.top()) == pytest.approx(dict(zip(VERBALIZERS, get_probabilities(posterior), strict=True)))


@pytest.mark.parametrize("prior", ["model", "uniform", [3, 1]])
def test_posterior_over_verbalizers_matches_channel_classifier(tiny_lm, prior):
    classifier = bothways.Classifier(["bad", "good"], tiny_lm, "channel", verbalizers=VERBALIZERS, prior=prior)
    posterior = bothways.invert(tiny_lm, TEXT, candidates=VERBALIZERS, prior=prior)
    assert_allclose(get_probabilities(posterior), classifier.predict_proba([TEXT.strip()])[0], rtol=1e-3)


def test_posterior_is_invariant_to_duplicates_spaces_and_prior_container(tiny_lm):
    def compute_probabilities(suffix=TEXT, candidates=VERBALIZERS, **settings):
        return get_probabilities(bothways.invert(tiny_lm, suffix, candidates=candidates, **settings))

    assert compute_probabilities(candidates=VERBALIZERS + VERBALIZERS[:1], prior="uniform") == compute_probabilities(
        prior="uniform"
    )
    assert compute_probabilities(TEXT.strip(), (text + " " for text in VERBALIZERS)) == compute_probabilities()
    by_candidate = {VERBALIZERS[1]: 1, VERBALIZERS[0]: 3}
    for prior in (by_candidate, pd.Series(by_candidate), pd.Series([3, 1]), np.array([0.75, 0.25])):
        assert compute_probabilities(prior=prior) == pytest.approx(compute_probabilities(prior=[3, 1]))
    assert compute_probabilities(prior=[0, 1]) == [0, pytest.approx(1)]


def test_nested_candidates_require_explicit_prior(tiny_lm):
    with pytest.raises(InputError, match="'It was' begins with the candidate 'It'"):
        bothways.invert(tiny_lm, TEXT, candidates=["It was", "In", "It"])
    posterior = bothways.invert(tiny_lm, TEXT, candidates=["It was", "It"], prior="uniform")
    assert sum(probability for _, probability in posterior.top()) == pytest.approx(1)
    assert posterior.row("In").note == "It is not one of the candidates."


def test_long_suffix_does_not_underflow(tiny_lm):
    posterior = bothways.invert(tiny_lm, " " + "qz" * 100, candidates=VERBALIZERS)
    assert posterior.log_evidence < -900
    assert sum(get_probabilities(posterior)) == pytest.approx(1)


@pytest.mark.parametrize("prior", ["model", "uniform"])
def test_batching_reports_progress_and_preserves_probabilities(tiny_lm, monkeypatch, prior):
    query = Query(TEXT, candidates=[f"It was {number * 7 % 40}." for number in range(40)], prior=prior)
    single, totals, counts = compute_posterior(tiny_lm, query), [], []

    def record_progress(total, description, unit):
        totals.append(total)
        return nullcontext(counts.append)

    monkeypatch.setattr(tiny_lm, "tokens_per_call", 50)
    batched = compute_posterior(tiny_lm, query, record_progress)
    assert len(counts) > 3
    assert totals == [sum(counts)]
    assert dict(batched.top(None)) == pytest.approx(dict(single.top(None)), rel=1e-3)


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bart"])
def test_encoder_decoder_needs_only_a_given_prior(model, request):
    lm, candidates = request.getfixturevalue(model), ["It was", "It was great."]
    joint = np.log([0.75, 0.25]) + lm.logprob([(text, TEXT) for text in candidates])
    posterior = bothways.invert(lm, TEXT, candidates=candidates, prior=[3, 1])
    rows = [posterior.row(text) for text in candidates]
    assert posterior.log_evidence == pytest.approx(logsumexp(joint), abs=1e-4)
    assert_allclose([row.probability for row in rows], softmax(joint), rtol=1e-3)
    swapped = lm.logprob([(TEXT, text) for text in candidates])
    assert_allclose([row.log_swapped_likelihood for row in rows], swapped, atol=1e-4)
    assert posterior.row("Other").log_likelihood == pytest.approx(lm.logprob([("Other", TEXT)])[0], abs=1e-4)
    with pytest.raises(InputError, match=r'no prior\. Pass `prior="uniform"`'):
        bothways.invert(lm, TEXT, candidates=candidates)
