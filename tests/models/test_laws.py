"""Laws that every scorer obeys, with tiled attention, with a dense mask and in padded batches."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.head import SlicedHead
from bothways.models.engine.network import Network
from bothways.models.protocols import Request
from tests import tiny
from tests.models.runners import RUNNER_SETTINGS, build_model_for_runner

token_ids = st.lists(st.integers(0, 3), min_size=1, max_size=8).map(tuple)
batches = st.lists(st.builds(Request, token_ids, token_ids | st.just(())), min_size=1, max_size=12)


@pytest.fixture(scope="module")
def model(device):
    return tiny.build_causal_model("llama").to(device)


@pytest.fixture(scope="module", params=RUNNER_SETTINGS)
def scorer(request, device):
    scorer = CausalScorer(build_model_for_runner(request.param).to(device), nodes_per_pass=40)
    is_tiled = scorer.create_decoder(8) is not None
    assert (is_tiled, scorer.shares_prefixes) == (request.param == "tiled", request.param != "batched")
    return scorer


def assert_scores_close(left, right):
    assert [len(scores) for scores in left] == [len(scores) for scores in right]
    assert_allclose(np.concatenate(left), np.concatenate(right), rtol=0, atol=1e-4)


@given(context=token_ids, first=token_ids, second=token_ids)
def test_score_obeys_chain_rule(scorer, context, first, second):
    requests = [Request(context, first + second), Request(context, first), Request(context + first, second)]
    joint, *parts = (scorer.score([request])[0] for request in requests)
    assert_scores_close([joint], [np.concatenate(parts)])


@given(requests=batches, random=st.randoms(use_true_random=False))
def test_score_is_invariant_to_request_order(scorer, requests, random):
    order = random.sample(range(len(requests)), len(requests))
    scores = scorer.score(requests)
    assert_scores_close(scorer.score([requests[index] for index in order]), [scores[index] for index in order])


@given(requests=batches, size=st.integers(1, 5))
def test_score_is_invariant_to_batch_size(scorer, requests, size):
    chunks = [scorer.score(requests[start : start + size]) for start in range(0, len(requests), size)]
    assert_scores_close([scores for chunk in chunks for scores in chunk], scorer.score(requests))


@given(requests=batches, prefix=token_ids, length=st.integers(0, 10))
def test_score_is_invariant_to_reuse(scorer, requests, prefix, length):
    requests = [*requests, *(Request(prefix + context, continuation) for context, continuation in requests)]
    assert_scores_close(scorer.score(requests, requests[-1].context[:length]), scorer.score(requests))


@given(contexts=st.lists(token_ids, min_size=1, max_size=4))
def test_next_token_distributions_are_normalized_and_match_score(scorer, contexts):
    actual = np.full((len(contexts), 64), np.nan)
    for indices, block in scorer.next_token_logprobs(contexts):
        actual[indices] = block
    assert_allclose(np.exp(actual).sum(axis=1), 1, atol=1e-5)
    scores = scorer.score([Request(context, (token,)) for context in contexts for token in range(64)])
    assert_allclose(actual.ravel(), np.concatenate(scores), rtol=0, atol=1e-4)


@given(context=token_ids, length=st.integers(0, 4), non_greedy_position=st.integers(0, 5))
def test_continuation_is_greedy_iff_every_token_is_argmax(scorer, context, length, non_greedy_position):
    generated = ()
    for position in range(length):
        ((_, block),) = scorer.next_token_logprobs([context + generated])
        generated += (int(block[0].argsort()[-2 if position == non_greedy_position else -1]),)
    requests = [Request(context, generated[:stop]) for stop in range(length + 1)]
    scores, greedy = scorer.score_greedy(requests)
    assert greedy == [stop <= non_greedy_position for stop in range(length + 1)]
    assert_scores_close(scores, scorer.score(requests))


def test_empty_input_gives_empty_output(scorer):
    assert scorer.score([]) == []
    assert list(scorer.next_token_logprobs([])) == []


def test_score_ignores_callers_reduced_precision(model, monkeypatch):
    monkeypatch.setattr("bothways.models.engine.network.can_pack", lambda *_: False)  # to use torch's matmul
    requests = [Request((1, 2), tuple(range(3, 40)))]
    scorer = CausalScorer(model)
    expected = scorer.score(requests)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(model.device.type, torch.bfloat16):
            assert_scores_close(scorer.score(requests), expected)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_prefixes_are_computed_once_and_head_only_at_scored_positions(model, monkeypatch):
    scorer = CausalScorer(model, nodes_per_pass=7)
    token_counts, head_row_counts = (
        tiny.record_row_counts(monkeypatch, Network, "compute_states"),
        tiny.record_row_counts(monkeypatch, SlicedHead, "iter_logit_slices"),
    )
    prefix = tuple(range(20))
    requests = [Request((*prefix, text, text), (5, label)) for text in (30, 31, 32) for label in (6, 7)]
    scorer.score(requests, prefix)
    assert (sum(token_counts), sum(head_row_counts)) == (20 + 3 * 3, 3 * 2)
    token_counts.clear()
    scorer.score(requests, prefix)
    assert sum(token_counts) == 1 + 3 * 3


def test_last_mlp_runs_only_at_scored_positions():
    model, rows = tiny.build_causal_model("llama"), {0: [], 1: []}
    for depth, layer in enumerate(model.model.layers):
        layer.mlp.register_forward_pre_hook(lambda _, inputs, depth=depth: rows[depth].append(inputs[0].shape[1]))
    CausalScorer(model).score([Request(tuple(range(30)), (1, 2))])
    assert (rows[0][-1], rows[1][-1]) == (31, 2)
