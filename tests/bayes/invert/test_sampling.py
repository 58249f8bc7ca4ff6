import math
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import logsumexp

import bothways
from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.sampling.estimator import SumEstimator
from bothways.bayes.invert.sampling.evaluator import Evaluator
from bothways.bayes.invert.sampling.particles import Proposal
from bothways.bayes.invert.sampling.twist import BlankTwists
from bothways.bayes.invert.support import Support
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.network import Network
from tests import tiny
from tests.bayes.invert.enumerable import (
    PATTERN,
    SUFFIX_IDS,
    TOKENS,
    VARIABLE_PATTERN,
    compute_reference,
    invert_suffix,
    load_model,
)


def build_evaluator(support):
    return Evaluator(BudgetedModel(load_model(), support.context), support, SUFFIX_IDS)


def build_estimator(seed, **lengths):
    support = Support.from_length(Frame.from_model(load_model()), **lengths)
    return SumEstimator(build_evaluator(support), support, SUFFIX_IDS, np.random.default_rng(seed))


def sample_references(expected, count, rng, blank_count):
    """Yield exact posterior samples, as the tokens of each blank: one blank for all tokens, or one for each."""
    for index in rng.choice(len(expected.prefixes), count, p=expected.posterior):
        prefix = expected.prefixes[index]
        yield [prefix] if blank_count == 1 else [(token,) for token in prefix]


def assert_mean_is_one(ratios):
    error = np.std(ratios) / math.sqrt(len(ratios))
    assert 1e-4 < error < 0.04, "the runs must vary, and be enough to show a bias"
    assert abs(np.mean(ratios) - 1) < 3.5 * error


def test_sampler_matches_enumeration():
    posterior, expected = invert_suffix(length=4, method="sample", evaluations=30_000), compute_reference(4)
    assert posterior.kind == "estimated"
    assert len(posterior.top(None)) < len(expected.prefixes) / 4
    assert abs(posterior.log_evidence - expected.log_evidence) < 0.05
    assert expected.compute_distances(posterior.marginals(None)).max() < 0.02
    assert posterior.top(1)[0][1] == pytest.approx(expected.posterior.max(), rel=0.05)


def test_sampler_renormalizes_prior_over_pattern():
    posterior, expected = invert_suffix(pattern=PATTERN, method="sample"), compute_reference(pattern=PATTERN)
    assert posterior.converged
    assert abs(posterior.log_evidence - expected.log_evidence) < 0.01
    assert expected.compute_distances(posterior.marginals(None)).max() < 0.02


def test_sampler_matches_enumeration_of_unknown_length():
    posterior, expected = (
        invert_suffix(max_length=3, method="sample", evaluations=4000),
        compute_reference(max_length=3),
    )
    assert len(posterior.top(None)) < len(expected.prefixes) / 4
    assert abs(posterior.log_evidence - expected.log_evidence) < 0.05
    assert expected.compute_distances(posterior.marginals(None)).max() < 0.03


@pytest.mark.parametrize("lengths", [{"length": 2}, {"max_length": 2}])
def test_run_and_reciprocal_of_conditional_run_are_unbiased_for_any_twist(lengths):
    rng, expected = np.random.default_rng(0), compute_reference(**lengths)
    support = Support.from_length(Frame.from_model(load_model()), **lengths)
    twists = [
        BlankTwists(*(list(rng.uniform(0.3, 3, (count, len(TOKENS)))) for count in (len(masks) - 1, len(masks), 2)))
        for masks, _ in support.blanks
    ]
    proposal = Proposal(build_evaluator(support), support, SUFFIX_IDS, 64, twists, {}, rng)
    unconditional, conditional = (
        np.array([logsumexp(proposal.sample_particles(reference).log_weight) for reference in references])
        - expected.log_joint_sum
        for references in ([None] * 150, sample_references(expected, 150, rng, len(twists)))
    )
    assert_mean_is_one(np.exp(unconditional))
    assert_mean_is_one(np.exp(-conditional))
    assert unconditional.mean() < 0 < conditional.mean()


def test_runs_are_unbiased_for_pattern_with_blanks_of_unknown_length():
    support = Support.from_pattern(Frame.from_model(load_model()), VARIABLE_PATTERN, 2)
    estimator = SumEstimator(build_evaluator(support), support, SUFFIX_IDS, np.random.default_rng(0))
    for particle_count, run_count in ((400, 1), (400, 25)):
        estimator.start_round(particle_count)
        exact_sum = np.exp(estimator.log_joints).sum()
        for _ in range(run_count):
            estimator.add_run()
    sums = np.array([exact_sum + np.exp(run.log_weight).sum() for run in estimator.runs])
    assert_mean_is_one(sums / math.exp(compute_reference(pattern=VARIABLE_PATTERN, max_length=2).log_joint_sum))


def test_stochastic_bounds_hold_in_expectation_after_learning_and_search():
    expected, estimator = compute_reference(3), build_estimator(1, length=3)
    for is_beam_search in (False, True):
        estimator.start_round(64, is_beam_search=is_beam_search)
        estimator.add_run()
    estimator.search_swapped(16, candidate_count=8)
    estimator.search_locally(300, move_cost=7)
    estimator.start_round(256)
    lower, upper = [], []
    for reference in sample_references(expected, 100, np.random.default_rng(1), 3):
        estimator.runs.clear()
        estimator.add_run()
        lower.append(estimator.compute_log_mean() - expected.log_evidence)
        upper.append(estimator.estimate_upper_bound(reference) - expected.log_evidence)
    assert_mean_is_one(np.exp(lower))
    assert_mean_is_one(np.exp(np.negative(upper)))
    assert np.mean(lower) < np.mean(upper)


def test_upper_bound_does_not_modify_estimate():
    estimator = build_estimator(0, length=3)
    estimator.start_round(16)
    estimator.add_run()
    before = dict(estimator.scores), estimator.compute_log_mean()
    assert estimator.estimate_upper_bound([(5,), (5,), (5,)]) != before[1]
    assert (estimator.scores, estimator.compute_log_mean()) == before


@pytest.mark.parametrize("lengths", [{"length": 4}, {"max_length": 3}])
def test_local_search_reaches_mode_with_exact_scores(lengths):
    expected, estimator = compute_reference(**lengths), build_estimator(0, **lengths)
    estimator.start_round(4)
    estimator.add_run()
    mode = expected.prefixes[expected.posterior.argmax()]
    assert mode not in estimator.scores
    estimator.search_locally(1500, move_cost=24)
    assert mode in estimator.scores
    expected_joints = np.log([expected.by_ids[tokens] for tokens in estimator.scores]) + expected.log_joint_sum
    assert estimator.log_joints == pytest.approx(expected_joints, abs=1e-4)


@pytest.mark.parametrize("pattern", [None, VARIABLE_PATTERN])
def test_swapped_beam_gives_prefixes_of_every_length_with_exact_scores(pattern):
    frame, expected = Frame.from_model(load_model()), compute_reference(pattern=pattern, max_length=2)
    support = Support.from_pattern(frame, pattern, 2) if pattern else Support.from_length(frame, max_length=2)
    estimator = SumEstimator(build_evaluator(support), support, SUFFIX_IDS, np.random.default_rng(0))
    estimator.search_swapped(200, candidate_count=100)
    assert len({len(tokens) for tokens in estimator.scores}) >= 2
    expected_joints = np.log([expected.by_ids[tokens] for tokens in estimator.scores]) + expected.log_joint_sum
    assert estimator.log_joints == pytest.approx(expected_joints, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_lower_limit_holds_and_covers_scored_mass_at_small_budget(seed):
    posterior, expected = invert_suffix(length=4, evaluations=1000, seed=seed), compute_reference(4)
    low, high = posterior.log_evidence_interval
    rows = posterior.rows(None)
    log_scored = logsumexp([row.log_prior + row.log_likelihood for row in rows])
    assert log_scored - 1e-9 <= low <= expected.log_evidence < high == 0
    assert all(row.interval[0] == 0 < expected.by_ids[row.spellings[0]] <= row.interval[1] for row in rows)


def test_seed_is_reproducible_and_small_budget_reports_no_convergence():
    first, repeat, other = (invert_suffix(length=4, evaluations=3000, seed=seed) for seed in (5, 5, 6))
    assert (first.log_evidence, first.top(None), first.samples(9)) == (
        repeat.log_evidence,
        repeat.top(None),
        repeat.samples(9),
    )
    assert first.log_evidence != other.log_evidence
    assert (first.kind, first.converged) == ("estimated", False)
    assert "not converged" in repr(first)
    assert first.evaluations <= 3000
    assert first.runs >= 4
    assert 1 <= first.effective_sample_size <= len(first.top(None))
    assert first.log_evidence_interval[0] < first.log_evidence < first.log_evidence_interval[1]
    assert sum(probability for _, probability in first.top(None)) <= 1 + 1e-9


@pytest.mark.parametrize("length", [1, 2])
def test_sampler_stops_when_small_support_is_exhausted(length):
    posterior = invert_suffix(length=length, method="sample", tolerance=0, evaluations=10**9)
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(compute_reference(length).log_evidence, abs=1e-5)


def test_sampler_counts_its_evaluations_and_repeats_few(monkeypatch):
    load_model()  # its self-check is not counted
    counts = tiny.record_row_counts(monkeypatch, Network, "compute_states")
    spy = Mock(wraps=CausalScorer.next_token_logprobs)
    monkeypatch.setattr(CausalScorer, "next_token_logprobs", lambda *arguments: spy(*arguments))
    posterior = invert_suffix(length=8, evaluations=3000)
    contexts = [context for call in spy.call_args_list for context in call.args[1]]
    assert sum(counts) == posterior.evaluations <= 3000
    assert len(set(contexts)) > 0.95 * len(contexts) > posterior.evaluations / 2


def test_sampler_works_without_decoder(monkeypatch):
    monkeypatch.setattr(load_model().scorer, "create_decoder", lambda max_length: None)
    posterior = invert_suffix(length=3, method="sample", evaluations=6000)
    assert posterior.evaluations <= 6000
    assert abs(posterior.log_evidence - compute_reference(3).log_evidence) < 0.15


def test_sampler_works_when_swapped_context_exceeds_context_length():
    network = tiny.build_causal_model("gpt2", vocab_size=len(TOKENS), num_hidden_layers=1, max_position_embeddings=6)
    encoder = load_model().encoder
    lm = bothways.LanguageModel(
        CausalScorer(network), lambda: encoder, name="short", context_length=6, vocabulary_size=16
    )
    sampled, exact = (
        bothways.invert(lm, " d", 4, method=method, evaluations=1500) for method in ("sample", "enumerate")
    )
    assert exact.log_evidence_interval[0] <= sampled.log_evidence <= exact.log_evidence_interval[1]
