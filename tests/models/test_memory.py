"""Simulates a GPU's out-of-memory errors, by failing passes above a certain size."""

import mmap
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from transformers import T5Config, T5ForConditionalGeneration

from bothways import InputError
from bothways.models.engine import causal as executor
from bothways.models.engine import memory, seq2seq
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.head import SlicedHead
from bothways.models.engine.network import Network
from bothways.models.engine.seq2seq import Seq2SeqScorer
from bothways.models.protocols import Request
from tests import tiny
from tests.models.runners import build_model_for_runner

PREFIX = tuple(range(3, 23))


def sample_ids(random, max_length):
    return tuple(random.integers(3, 64, size=random.integers(1, max_length)).tolist())


def build_requests():
    random = np.random.default_rng(0)
    return [Request(PREFIX + sample_ids(random, 6), sample_ids(random, 6)) for _ in range(60)]


def build_t5():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    return T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0)).eval()


SCORERS = {
    "tiled": lambda: CausalScorer(build_model_for_runner("tiled")),
    "dense": lambda: CausalScorer(build_model_for_runner("dense")),
    "batched": lambda: CausalScorer(build_model_for_runner("batched")),
    "encoder-decoder": lambda: Seq2SeqScorer(build_t5()),
}


def inject_oom(monkeypatch, owner, method, should_fail):
    """Raise after a call has made all its state changes. Return the list of failed sizes."""
    failures, original = [], getattr(owner, method)

    def call_and_fail(self, tensor, *arguments, **options):
        result = original(self, tensor, *arguments, **options)
        size = tensor.numel() if tensor.dtype == torch.long else len(tensor)
        if should_fail(size):
            failures.append(size)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return result

    monkeypatch.setattr(owner, method, call_and_fail)
    return failures


@pytest.mark.parametrize("kind", SCORERS)
def test_oom_retry_gives_same_scores(kind, monkeypatch):
    scorer = SCORERS[kind]()
    expected = np.concatenate(scorer.score(build_requests(), PREFIX))
    failures = inject_oom(monkeypatch, Network, "compute_states", lambda size: size > 70)
    head_failures = inject_oom(monkeypatch, SlicedHead, "compute_logprobs", lambda size: size > 40)
    assert_allclose(np.concatenate(scorer.score(build_requests(), PREFIX)), expected, atol=1e-4)
    count = len(failures + head_failures)
    assert count
    scorer.score(build_requests(), PREFIX)
    assert len(failures + head_failures) == count, "the smaller size is kept"


def test_oom_retry_yields_each_distribution_once(monkeypatch):
    scorer = CausalScorer(tiny.build_causal_model("llama"), nodes_per_pass=64)
    contexts = [context + continuation for context, continuation in build_requests()]

    def collect_distributions():
        indices, blocks = zip(*scorer.next_token_logprobs(contexts), strict=True)
        assert sorted(np.concatenate(indices)) == list(range(len(contexts)))
        return np.concatenate(blocks)[np.argsort(np.concatenate(indices))]

    expected, calls = collect_distributions(), iter(range(1000))
    failures = inject_oom(monkeypatch, Network, "compute_states", lambda size: next(calls) in (2, 5))
    assert_allclose(collect_distributions(), expected, atol=1e-4)
    assert len(failures) == 2


def test_oom_retry_resets_dynamic_rope(monkeypatch):
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10_000.0}
    scorer = CausalScorer(tiny.build_causal_model("llama", max_position_embeddings=16, rope_parameters=rope))
    requests = [Request(PREFIX, (5, 6)), Request(PREFIX * 3, (5, 6))]
    expected, once = np.concatenate(scorer.score(requests)), iter([True])
    failures = inject_oom(monkeypatch, Network, "compute_states", lambda size: size > 60 and next(once, False))
    assert_allclose(np.concatenate(scorer.score(requests)), expected, atol=1e-5)
    assert failures


def test_persistent_oom_raises_input_error_and_restores_pass_size(monkeypatch):
    scorer = CausalScorer(tiny.build_causal_model("llama"))
    with monkeypatch.context() as patch:
        inject_oom(patch, Network, "compute_states", lambda size: True)
        with pytest.raises(InputError, match=r"ran out of memory.*dtype=\"bfloat16"):
            scorer.score(build_requests())
    sizes = tiny.record_row_counts(monkeypatch, Network, "compute_states")
    scorer.score(build_requests())
    assert max(sizes) > 128


def test_failed_pass_is_freed_and_pass_size_recovers():
    size, references = memory.PassSize(64), []

    def allocate():
        assert not any(tensor() is not None for tensor in references)
        tensor = torch.zeros(1)
        references.append(weakref.ref(tensor))
        if size.current > 16:
            raise RuntimeError("MPS backend out of memory")

    size.run_with_retries(allocate)
    sizes = [size.run_with_retries(lambda: size.current) for _ in range(4 * memory.GROWTH_INTERVAL)]
    assert list(dict.fromkeys(sizes)) == [16, 32, 64]


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="needs Linux")
def test_only_unmodified_file_pages_are_released(tmp_path):
    def count_resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    size = 4 << 20
    np.ones(size, np.float32).tofile(tmp_path / "weight")
    mapped, modified = (torch.from_file(str(tmp_path / "weight"), size=size) for _ in range(2))
    modified[size // 2] = 2
    weights = [mapped, modified, torch.ones(size)]
    expected_sums, resident_bytes = [weight.sum() for weight in weights], count_resident_bytes()
    for weight in weights:
        memory.release_mapped_pages(weight)
    assert count_resident_bytes() < resident_bytes - mapped.nbytes / 2
    assert [weight.sum() for weight in weights] == expected_sums


def test_other_errors_propagate():
    with pytest.raises(RuntimeError, match="size"):
        memory.PassSize(64).run_with_retries(lambda: torch.zeros(2) + torch.zeros(3))


@pytest.mark.parametrize(("kind", "module"), [("tiled", executor), ("encoder-decoder", seq2seq)])
def test_oversized_model_raises_input_error(kind, module, monkeypatch):
    def raise_oom(*arguments, **options):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(module, "copy_with_shared_weights", raise_oom)
    with pytest.raises(InputError, match="does not fit"):
        SCORERS[kind]()
