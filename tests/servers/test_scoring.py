"""Holds llama-server's scores to the local engine's, on the same float32 weights."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bothways
from bothways import InputError
from tests import tiny
from tests.servers.llama_server import FLOAT32_OPTIONS

TOLERANCE = 2e-3  # nats per token
PAIRS = [
    ("It was", " great."),
    ("It was", " great, and long."),
    ("It was", " terrible."),
    ("Review: ", "the food\n\n"),
    ("", "naïve 東京 🦜"),
    ("Ends with <|im_end|>", " </s><|endoftext|>\0!"),
]
PREFIX = tuple(range(100, 300))


def assert_scores_match(lm, local_lm, requests, tolerance=TOLERANCE):
    actual, expected = (np.concatenate(model.score(requests)) for model in (lm, local_lm))
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


def generate_requests(vocabulary_size):
    """Return continuations that branch, extend one another and contain every token of the vocabulary."""
    generator = np.random.default_rng(0)
    requests = [((5, 6), tokens) for tokens in np.array_split(generator.permutation(vocabulary_size), 5)]
    tokens = [0, 1, 2, 70, 71, 130]
    return requests + [(PREFIX[: 1 + index % 3], generator.choice(tokens, index % 5)) for index in range(45)]


@pytest.mark.parametrize("name", ["base_model", "sentencepiece_model", "smollm"])
def test_texts_are_tokenized_and_scored_as_locally(serve, request, name):
    model = request.getfixturevalue(name)
    lm, requests = serve(model), model.local.requests(PAIRS)
    assert lm.requests(PAIRS) == requests
    assert (lm.vocabulary_size, lm.encoder.end_ids) == (model.local.vocabulary_size, model.local.encoder.end_ids)
    for _, ids in requests[:4]:
        assert lm.encoder.decode(ids) == model.local.encoder.decode(ids)
        assert lm.encoder.decode_tokens(ids) == model.local.encoder.decode_tokens(ids)
    assert lm.encoder.has_chat_template == model.local.encoder.has_chat_template
    if lm.encoder.has_chat_template:
        assert lm.encoder.get_chat_frames(2) == model.local.encoder.get_chat_frames(2)
    assert_scores_match(lm, model.local, requests)


@pytest.mark.parametrize("name", ["base_model", "sentencepiece_model"])
def test_every_token_is_scored(serve, request, name):
    """The base model's token 2 ends a generation, although it is neither its end token nor in a chat template."""
    model = request.getfixturevalue(name)
    assert_scores_match(serve(model), model.local, generate_requests(model.local.vocabulary_size))


def test_grammar_route_matches_token_by_token_route(serve, server, base_model):
    lm = serve(base_model)
    ((context, tokens),) = lm.requests([("It", " was a day in a city, and the film was good. " * 8)])
    assert len(tokens) > 64  # more than one request forces

    def score_and_count_requests(requests):
        before = server.log_path.read_text().count("launch_slot_")
        scores = np.concatenate(lm.score(requests))
        server.request("/metrics")  # answered by the thread that writes those lines
        return scores, server.log_path.read_text().count("launch_slot_") - before

    actual, grammar_count = score_and_count_requests([(context, tokens)])
    expected, token_count = score_and_count_requests([(context + tokens[:n], [tokens[n]]) for n in range(len(tokens))])
    assert_allclose(actual, expected, rtol=0, atol=1e-5)
    assert 0 < grammar_count <= 4 < 64 < token_count


@pytest.mark.parametrize("options", [(), ("--parallel", 1), ("--parallel", 2, "--ctx-size", 1024)])
def test_prompt_cache_holds_shared_prefixes_within_and_between_calls(serve, server, base_model, options):
    lm, labels = serve(base_model, *options), [(70,), (71, 72), (71, 73), (75, 76, 77)]
    before = server.read_metric("prompt_tokens_total")
    for texts in (range(5), range(5, 10)):
        assert_scores_match(lm, base_model.local, [((*PREFIX, *[x] * 20), label) for x in texts for label in labels])
    # The prefix once; each text once, with up to two tokens for each of its two branching nodes; two probes.
    assert server.read_metric("prompt_tokens_total") - before <= len(PREFIX) + 10 * (20 + 4) + 2 * 16


@pytest.mark.parametrize("options", [(), ("--context-shift",)])
def test_sequences_can_fill_context_that_slots_share(serve, base_model, options):
    lm = serve(base_model, "--ctx-size", 256, *options)
    assert lm.context_length == 255
    assert_scores_match(lm, base_model.local, [((5,), (token,) * 254) for token in range(70, 74)])
    with pytest.raises(InputError, match="context length is 255"):
        lm.score([((5,), (70,) * 255)])


@pytest.mark.parametrize(
    "options",
    [
        ("--mirostat", 2, "--repeat-penalty", 3, "--logit-bias", "71-inf", "--ignore-eos", "--special"),
        ("--predict", 2, "--no-cache-prompt"),
        ("--cache-reuse", 4, "--parallel", 1),
        ("--spec-type", "ngram-simple", "--spec-ngram-simple-size-n", 2, "--spec-ngram-simple-size-m", 4),
        ("--spec-type", "draft-simple", "--model-draft", "MODEL", "--spec-draft-p-min", 0),
    ],
)
def test_launch_options_do_not_change_scores(serve, base_model, options):
    lm = serve(base_model, *(base_model.gguf_path if option == "MODEL" else option for option in options))
    requests = [((5, 6), (70, 71, 72) * 8 + (0, 130)), ((7, 8, *PREFIX[:30]), (70,)), ((7, *PREFIX[:30]), (70,))]
    for request in requests:
        assert_scores_match(lm, base_model.local, [request])


def test_server_with_own_grammar_is_rejected(serve, base_model):
    with pytest.raises(InputError, match="another token than the forced one"):
        serve(base_model, "--grammar", 'root ::= "x"')


def test_underflow_is_minus_infinity(serve, convert_model):
    tokenizer = tiny.build_byte_tokenizer()
    weights = tiny.build_causal_model("llama", vocab_size=len(tokenizer))
    with torch.no_grad():
        weights.lm_head.weight *= 25
    model, requests = convert_model(tokenizer, weights), [((5, 6), (token,)) for token in range(len(tokenizer))]
    actual, expected = (np.concatenate(lm.score(requests)) for lm in (serve(model), model.local))
    assert set(actual[expected < -110]) == {-np.inf}
    assert_allclose(actual[expected > -87], expected[expected > -87], rtol=0, atol=TOLERANCE)


def test_default_options_give_close_scores_and_stable_revision(server, base_model):
    lm = bothways.load(server.start("--model", base_model.gguf_path).url)
    assert_scores_match(lm, base_model.local, lm.requests(PAIRS), tolerance=0.05)
    assert None is not lm.revision == bothways.load(server.url).revision


def test_local_tokenizer_is_used_only_if_it_matches(serve, server, base_model):
    serve(base_model)
    lm = bothways.load(server.url, tokenizer=tiny.build_byte_tokenizer(chat_template=tiny.CHATML))
    assert lm.encoder.has_chat_template
    with pytest.raises(InputError, match="is not the server's"):
        bothways.load(server.url, tokenizer=tiny.build_sentencepiece_tokenizer())


def test_router_loads_named_model(server, base_model, sentencepiece_model):
    server.start("--models-dir", base_model.gguf_path.parent, *FLOAT32_OPTIONS)
    with pytest.raises(InputError, match=r"several models.*#model="):
        bothways.load(server.url)
    for model in (base_model, sentencepiece_model):
        lm = bothways.load(f"{server.url}#model={model.gguf_path.stem}")
        assert_scores_match(lm, model.local, lm.requests(PAIRS))


def test_api_key_is_required_and_sent(serve, server, base_model, monkeypatch):
    with pytest.raises(InputError, match="asks for a key"):
        serve(base_model, "--api-key", "for-tests")
    monkeypatch.setenv("BOTHWAYS_API_KEY", "for-tests")
    assert_scores_match(bothways.load(server.url), base_model.local, [((5,), (70, 71))])
