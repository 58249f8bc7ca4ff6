"""Each server's routes and limits, on the mock. tests/servers holds the tests of the real llama-server."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from bothways import InputError
from tests.models.remote.mock_server import VLLM_BLOCK_SIZE

PREFIX = tuple(range(100, 200))
LABELS = [(70,), (71, 72), (71, 73), (71, 73, 74), (75, 76, 77)]  # their trie has 4 inner nodes below the root
LABEL_REQUESTS = [((*PREFIX, *[text] * 20), label) for text in range(10) for label in LABELS]
PROBE_LENGTH = 17


def assert_scores_match(lm, local_lm, requests, reuse=()):
    assert_allclose(np.concatenate(lm.score(requests, reuse)), np.concatenate(local_lm.score(requests)), atol=1e-4)


@pytest.mark.parametrize("kind", ["vllm", "local", "sglang", "gateway", "llamacpp"])
def test_random_tries_match_local_model(serve, tiny_lm, kind):
    lm, generator = bothways.load(serve(kind).url), np.random.default_rng(0)
    tokens = [0, 70, 71, 130, lm.vocabulary_size - 1]  # with a special token, and a part of a character
    contexts = [(5,), (5, 6), PREFIX[:40], PREFIX[:60]]
    requests = [(context, generator.choice(tokens, generator.integers(5))) for context in contexts for _ in range(8)]
    assert_scores_match(lm, tiny_lm, requests, PREFIX[:40])


@pytest.mark.parametrize(
    ("kind", "tokens_per_text"), [("sglang", 20 + 15), ("gateway", 20 + 15), ("vllm", 24 + 4 * VLLM_BLOCK_SIZE)]
)
def test_shared_prefixes_are_computed_about_once(serve, tiny_lm, kind, tokens_per_text):
    server = serve(kind)
    lm = bothways.load(server.url)
    server.computed_token_count = 0
    assert_scores_match(lm, tiny_lm, LABEL_REQUESTS, PREFIX)
    assert server.computed_token_count <= len(PREFIX) + 10 * tokens_per_text + PROBE_LENGTH


def test_vllm_scores_more_labels_than_one_request_can_name(serve, tiny_lm):
    server = serve()
    lm = bothways.load(server.url)
    server.requests.clear()
    assert_scores_match(lm, tiny_lm, [((5, 6), (token,)) for token in range(300)])
    assert sorted(len(body.get("logprob_token_ids", ())) for _, body, _ in server.requests) == [0, 44, 128, 128]


def test_vllm_scores_long_continuation_in_one_prompt(serve, tiny_lm):
    server = serve()
    lm = bothways.load(server.url)
    server.requests.clear()
    assert_scores_match(lm, tiny_lm, [(PREFIX, PREFIX[:40])], PREFIX)
    assert [len(body["prompt"]) for _, body, _ in server.requests] == [1, 1]  # the request and the probe


@pytest.mark.parametrize(("setting", "value"), [("has_logprob_token_ids", False), ("processor_scale", 2)])
def test_vllm_without_exact_next_token_scores_uses_echo(serve, tiny_lm, setting, value):
    server = serve()
    setattr(server, setting, value)
    assert_scores_match(bothways.load(server.url), tiny_lm, LABEL_REQUESTS[:5])


def test_sglang_context_length_follows_max_req_input_len(serve):
    server = serve("sglang")
    server.max_input_length = 100
    lm = bothways.load(server.url)
    assert len(lm.score([((3,) * 98, (4,))])) == 1
    with pytest.raises(InputError, match="context length is 99"):
        lm.score([((3,) * 99, (4,))])


def test_llama_cpp_that_lists_part_of_vocabulary_is_rejected(serve):
    def truncate_list(response):
        del response["completion_probabilities"][0]["top_logprobs"][1:]
        return 200, response, {}

    server = serve("llamacpp")
    lm, requests = bothways.load(server.url), [((5, 6), (130,))]
    lm.score(requests)
    server.faults = [truncate_list] * 3
    with pytest.raises(InputError, match="lists only a part of the vocabulary"):
        lm.score(requests)
