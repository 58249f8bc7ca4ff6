"""Loading and scoring from several threads give the results of a single thread."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bothways
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.network import Network
from bothways.models.engine.precision import use_exact_inference
from bothways.models.engine.seq2seq import Seq2SeqScorer
from bothways.models.engine.training import train_weights
from bothways.models.engine.tuned_scorers import HeadTunedScorer, PromptTunedScorer, TransformationTunedScorer
from bothways.models.protocols import Request
from tests import tiny
from tests.models.runners import build_model_for_runner

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10_000.0}
FIRST_LOAD_SCRIPT = """
import sys, bothways
from concurrent.futures import ThreadPoolExecutor
def load_and_score(_):
    return bothways.load(sys.argv[1]).logprob([("It was", " great")])[0]
with ThreadPoolExecutor(4) as pool:
    print(*pool.map(load_and_score, range(4)), load_and_score(None))
"""


def build_tuned_scorers():
    original = CausalScorer(tiny.build_causal_model("llama"))
    tuned = (
        PromptTunedScorer(original, None, (0,), 3, 0),
        HeadTunedScorer(original, None, (5, 6)),
        TransformationTunedScorer(original, None),
    )
    return [original, *tuned]


SCORERS = {
    "trie": lambda: [CausalScorer(tiny.build_causal_model("llama"), nodes_per_pass=16)],
    "dense trie": lambda: [CausalScorer(build_model_for_runner("dense"))],
    "batched": lambda: [CausalScorer(tiny.build_causal_model("bloom"))],
    "dynamic rope": lambda: [
        CausalScorer(tiny.build_causal_model("llama", max_position_embeddings=4, rope_parameters=DYNAMIC_ROPE))
    ],
    "t5": lambda: [Seq2SeqScorer(tiny.build_encoder_decoder("t5"))],
    "bart": lambda: [Seq2SeqScorer(tiny.build_encoder_decoder("bart"))],
    "tuned": build_tuned_scorers,
}


def assert_threads_match_serial(jobs):
    expected = [job() for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        for actual, reference in zip(pool.map(lambda job: job(), jobs), expected, strict=True):
            assert_allclose(actual, reference, rtol=0, atol=1e-4)


@pytest.fixture
def force_thread_switches(monkeypatch):
    """Let other threads run after every forward pass, and within it."""
    original = Network.compute_states
    monkeypatch.setattr(
        Network, "compute_states", lambda *call, **options: (original(*call, **options), time.sleep(0.002))[0]
    )
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("force_thread_switches")
@pytest.mark.parametrize("kind", SCORERS)
def test_concurrent_scoring_matches_serial(kind):
    def call_every_method(scorer, length):
        context = tuple(range(3, 3 + length))
        requests = [Request((*context, token), (5, 6)) for token in range(4)]
        scores, states = scorer.score_with_states(requests, context)
        results = [*scores, *states.values(), *scorer.score(requests, context), *scorer.score_greedy(requests)[0]]
        if isinstance(scorer, CausalScorer):
            results += [block for _, block in scorer.next_token_logprobs([context])]
        return np.concatenate(results, axis=None)

    scorers = SCORERS[kind]()
    assert_threads_match_serial(
        [partial(call_every_method, scorer, length) for length in (40, 6, 25, 2, 12) for scorer in scorers]
    )


@pytest.mark.usefixtures("force_thread_switches")
def test_training_and_scoring_can_share_model():
    original, requests = (
        CausalScorer(tiny.build_causal_model("llama")),
        [Request((0, 11, 12, 13), (5, 6)), Request((0, 14), (7,))],
    )

    def train_prompt():
        return train_weights(
            PromptTunedScorer(original, None, (0,), 3, 0), [dict.fromkeys(requests, 0.5)] * 3, 0.01, lambda _: None
        )

    assert_threads_match_serial([train_prompt, lambda: np.concatenate(original.score(requests * 2))] * 3)


def test_last_thread_to_exit_restores_precision_flag(request):
    matmul = torch.backends.mkldnn.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "bf16"
    first, second = (use_exact_inference(torch.device("cpu")) for _ in range(2))
    with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
        first_thread.submit(first.__enter__).result()
        second_thread.submit(second.__enter__).result()
        first_thread.submit(first.__exit__, None, None, None).result()
        precision_during_second = matmul.fp32_precision
        second_thread.submit(second.__exit__, None, None, None).result()
    assert (precision_during_second, matmul.fp32_precision) == ("ieee", "bf16")


def test_encoder_is_built_once(tiny_lm):
    threads = []

    def build_encoder():
        threads.append(threading.get_ident())
        time.sleep(0.05)
        return tiny_lm.encoder

    lm = bothways.LanguageModel(tiny_lm.scorer, build_encoder, name="lazy", context_length=8, vocabulary_size=8)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: lm.encoder, range(4))) == {tiny_lm.encoder}
    assert len(threads) == 1


def test_concurrent_first_loads_in_new_process_match_serial(tmp_path):
    tokenizer = tiny.build_byte_tokenizer()
    tiny.build_causal_model("gpt2", vocab_size=len(tokenizer)).save_pretrained(tmp_path)  # its output layer is tied
    tokenizer.save_pretrained(tmp_path)
    process = subprocess.run([sys.executable, "-c", FIRST_LOAD_SCRIPT, tmp_path], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    (expected,) = bothways.load(tmp_path).logprob([("It was", " great")])
    assert list(map(float, process.stdout.split())) == pytest.approx([expected] * 5, abs=1e-4)
