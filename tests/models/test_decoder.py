import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.network import Network
from bothways.models.protocols import Request
from tests import tiny
from tests.models.test_architectures import BATCH_FAMILIES, TRIE_FAMILIES, assert_exact


def build_scorer(name, device="cpu", **options):
    family, settings = (TRIE_FAMILIES | BATCH_FAMILIES)[name]
    model = tiny.build_causal_model(family, **settings).to(device)
    return model, CausalScorer(model, **options)


@pytest.mark.parametrize("name", ["gpt2", "llama", "opt", "gemma4-sliding-shared-keys"])
def test_decoder_matches_reference_at_each_step(name, device):
    model, scorer = build_scorer(name, device)
    decoder, rng, contexts = scorer.create_decoder(8), np.random.default_rng(0), [(0, 1)]
    for _ in range(3):
        requests = [
            Request(contexts[rng.integers(len(contexts))], tuple(rng.integers(64, size=2).tolist())) for _ in range(6)
        ]
        assert_exact(decoder, model, requests)
        contexts = [context + continuation for context, continuation in requests]


def test_decoder_evaluates_only_new_tokens(monkeypatch):
    _, scorer = build_scorer("llama")
    decoder, counts = scorer.create_decoder(8), tiny.record_row_counts(monkeypatch, Network, "compute_states")
    list(decoder.next_token_logprobs([(0, 1, 2, 3), (0, 1, 4)]))
    decoder.score([Request((0, 1, 2, 3, 5), (6, 7)), Request((0, 1, 4, 8), (9,))])
    assert (counts, decoder.evaluation_count) == ([5, 3], 8)
    assert decoder.score([]) == []
    with pytest.raises(ValueError, match="9 tokens, which exceeds max_length=8"):
        decoder.score([Request((0,) * 9, (1,))])


def test_decoder_recomputes_evicted_prefixes():
    _, scorer = build_scorer("llama", nodes_per_pass=3)
    decoder = scorer.create_decoder(8)
    contexts = list(map(tuple, np.random.default_rng(0).integers(64, size=(25, 6)).tolist()))
    for requests in ([Request(ids, (1,)) for ids in contexts], [Request((*ids, 1), (2,)) for ids in contexts[::3]]):
        count = decoder.evaluation_count
        assert_allclose(decoder.score(requests), scorer.score(requests), atol=1e-4)
    assert decoder.evaluation_count - count > len(requests)


def test_decoder_is_exact_after_out_of_memory_error(monkeypatch):
    model, scorer = build_scorer("llama")
    decoder, compute_states, errors = scorer.create_decoder(8), Network.compute_states, [torch.OutOfMemoryError()]
    decoder.score([Request((0, 1), (2,))])

    def fail_once(*arguments, **options):
        if errors:
            raise errors.pop()
        return compute_states(*arguments, **options)

    monkeypatch.setattr(Network, "compute_states", fail_once)
    assert_exact(decoder, model, [Request((0, 1, 2, 3), (4, 5))])


@pytest.mark.parametrize(("name", "max_length"), [("mistral-sliding", 9), ("bloom", 4), ("gemma2-capped", 4)])
def test_no_decoder_where_it_would_be_inexact(name, max_length):
    assert build_scorer(name)[1].create_decoder(max_length) is None
