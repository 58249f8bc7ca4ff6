"""An encoder-decoder's scores and states match the reference, and unsupported features raise an error."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from transformers import AutoTokenizer

import bothways
from bothways import Classifier, InputError
from bothways.models.engine import seq2seq_t5
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.seq2seq import Seq2SeqScorer
from bothways.models.engine.seq2seq_cross_attention import CrossAttentionWeights
from bothways.models.engine.seq2seq_stacks import PaddedStacks
from bothways.models.engine.seq2seq_t5 import T5Stacks
from bothways.models.protocols import Request
from tests import tiny
from tests.models.runners import build_model_for_runner

FAMILIES = {
    "t5": ("t5", {}),
    "gated t5": ("t5", {"feed_forward_proj": "gated-gelu"}),
    "untied t5": ("t5", {"tie_word_embeddings": False, "num_decoder_layers": 3}),
    "mt5": ("mt5", {"num_decoder_layers": 2}),
    "bart": ("bart", {}),
    "pegasus": ("pegasus", {}),
}


def sample_ids(random, length, choices=60):
    return tuple(random.integers(3, 3 + choices, length).tolist())


def build_requests():
    """Lengths on both sides of T5's maximum distance of 12, shared prefixes, duplicates, and several tries."""
    random = np.random.default_rng(0)
    contexts = [sample_ids(random, length) for length in (1, 5, 40)]
    continuations = [
        sample_ids(random, 1),
        sample_ids(random, 1),
        sample_ids(random, 30),
        *(sample_ids(random, length, 2) for length in (2, 2, 3, 9)),
    ]
    long_requests = [Request(contexts[1], sample_ids(random, 14)) for _ in range(8)]
    return [
        *(Request(context, continuation) for context in contexts for continuation in continuations),
        *long_requests,
        long_requests[0],
    ]


def compute_expected_scores(model, requests):
    return np.concatenate([tiny.compute_reference_scores(model, *request) for request in requests])


@pytest.mark.parametrize("name", FAMILIES)
def test_scores_and_states_match_reference_at_any_pass_size(name, device):
    family, settings = FAMILIES[name]
    model, requests = tiny.build_encoder_decoder(family, **settings).to(device), build_requests()
    if name == "untied t5":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    expected = compute_expected_scores(model, requests)
    for size in (7, 1024):
        scorer = Seq2SeqScorer(model, nodes_per_pass=size)
        scores, states = scorer.score_with_states(requests)
        assert scorer.shares_prefixes == family.endswith("t5")
        assert_allclose(np.concatenate(scores), expected, rtol=1e-5, atol=2e-4)
    for context, actual in states.items():
        inputs = torch.tensor([context], device=device), torch.tensor([[model.config.decoder_start_token_id]])
        with torch.no_grad():
            output = model(input_ids=inputs[0], decoder_input_ids=inputs[1].to(device), output_hidden_states=True)
        expected = output.encoder_last_hidden_state[0].mean(dim=0), output.decoder_hidden_states[-1][0, 0]
        assert_allclose(actual, torch.stack(expected).cpu(), atol=1e-4)
    assert len(states) == 3


@pytest.mark.parametrize("absorb", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_both_cross_attention_orders_match_reference(absorb, dtype, device, monkeypatch):
    monkeypatch.setattr(seq2seq_t5, "is_absorption_cheaper", lambda *_: absorb)
    model, requests = tiny.build_encoder_decoder("t5", d_kv=12).to(device), build_requests()
    scorer = Seq2SeqScorer(model, dtype=dtype)
    assert scorer.shares_prefixes
    errors = np.abs(np.concatenate(scorer.score(requests)) - compute_expected_scores(model, requests))
    assert errors.max() < 2e-4 if dtype == torch.float32 else errors.mean() < 0.1


def test_short_continuation_skips_context_projection(monkeypatch):
    scorer, projected = Seq2SeqScorer(tiny.build_encoder_decoder("t5")), []
    projections = CrossAttentionWeights.project.func
    monkeypatch.setattr(
        CrossAttentionWeights, "project", property(lambda self: projected.append(self) or projections(self))
    )
    scorer.score([Request((5,) * 40, (label,)) for label in range(9)])
    assert not projected
    scorer.score([Request((5, 6), (7,) * 40)])
    assert len(projected) == 2


def test_modified_t5_falls_back_to_padded_stacks():
    model, requests = tiny.build_encoder_decoder("t5", num_layers=3), build_requests()[:4]
    model.encoder.final_layer_norm.register_forward_hook(lambda layer, inputs, output: -output)
    scorer = Seq2SeqScorer(model)
    assert not scorer.shares_prefixes
    assert_allclose(np.concatenate(scorer.score(requests)), compute_expected_scores(model, requests), atol=2e-4)


@pytest.mark.parametrize("runner", ["tiled", "batched"])
@pytest.mark.parametrize("reuse", [(), (3, 4)])
def test_causal_hidden_states_match_reference(runner, reuse):
    model, random = build_model_for_runner(runner), np.random.default_rng(0)
    requests = [Request((3, 4, *sample_ids(random, length, 2)), sample_ids(random, 3)) for length in (1, 2, 2, 30)] * 2
    scores, states = CausalScorer(model, nodes_per_pass=16).score_with_states(requests, reuse)
    assert_allclose(np.concatenate(scores), compute_expected_scores(model, requests), atol=1e-4)
    for context, _ in requests:
        with torch.no_grad():
            hidden = model.model(torch.tensor([context])).last_hidden_state[0]
        assert_allclose(states[context], torch.stack([hidden[len(reuse) :].mean(dim=0), hidden[-1]]), atol=1e-4)


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_close_and_keeps_model_unchanged(family, dtype):
    model, requests = tiny.build_encoder_decoder(family).train(), build_requests()[:7]
    before, layers = copy.deepcopy(model), [sorted(vars(layer)) for layer in model.modules()]
    bothways.load(model).score(requests)
    lm = bothways.load(model, dtype=dtype)
    assert (
        1e-5
        < np.abs(np.concatenate(lm.score(requests)) - compute_expected_scores(before.eval(), requests)).mean()
        < 0.1
    )
    assert lm.scorer.shares_prefixes == (family == "t5")
    assert model.training
    assert [sorted(vars(layer)) for layer in model.modules()] == layers
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("family", "stacks"), [("t5", T5Stacks), ("bart", PaddedStacks)])
def test_context_is_encoded_once_and_single_tokens_share_one_node(family, stacks, monkeypatch):
    lm, encoded, decoded = bothways.load(tiny.build_encoder_decoder(family, vocab_size=130)), [], []
    encode, decode = stacks.run_encoder, stacks.run_decoder
    monkeypatch.setattr(stacks, "run_encoder", lambda self, items: encoded.extend(items) or encode(self, items))
    monkeypatch.setattr(
        stacks, "run_decoder", lambda self, memory, items: decoded.append(items) or decode(self, memory, items)
    )
    contexts = [(5, 6), (7,) * 200]
    lm.score([(context, (token,)) for token in range(130) for context in contexts])
    assert sorted(encoded) == contexts
    assert sum(len(branch) for batch in decoded for branch in batch) == 2
    lm.score([(contexts[1], (token % 100, token // 100, 3)) for token in range(400)])
    assert max(map(len, decoded)) * 200 <= 32 * lm.scorer.nodes_per_pass  # copies of the context's states
    assert sorted(encoded) == contexts, "the second call must hit the encoder cache"


def test_empty_requests_and_context_length(tiny_t5, tiny_bart):
    assert tiny_t5.score([]) == []
    assert [len(scores) for scores in tiny_t5.score([((5,), ()), ((5,), (6,))])] == [0, 1]
    assert (tiny_t5.context_length, tiny_bart.context_length) == (512, 256)
    assert len(tiny_bart.score([((5,) * 256, (6,) * 256)])[0]) == 256
    for request in (((5,) * 257, (6,)), ((5,), (6,) * 257)):
        with pytest.raises(InputError, match="257 tokens, but the model's context length is 256"):
            tiny_bart.score([request])


def test_requests_match_tokenizer_output(flan_t5, tiny_bart):
    for lm, tokenizer in (
        (flan_t5, AutoTokenizer.from_pretrained(flan_t5.name)),
        (tiny_bart, tiny.build_bart_tokenizer()),
    ):
        first, second = lm.requests([("Review: good.\nIt was ", "great"), ("Review: good.\nIt was", " great")])
        assert first == second
        assert list(first.context) == tokenizer("Review: good.\nIt was").input_ids
        assert list(first.continuation) == tokenizer("great").input_ids[:-1]


def test_special_tokens_are_encoded_as_text(flan_t5):
    ((context, suffix),) = flan_t5.requests([("a </s> b<pad> <extra_id_0>", "</s><extra_id_7>")])
    assert flan_t5.encoder.control_ids & {*context[:-1], *suffix} <= {flan_t5.encoder.unknown_id}


@pytest.mark.parametrize(
    "call",
    [
        lambda lm: lm.logprob([(" ", "It was")]),
        lambda lm: Classifier(["a", "b"], lm, "channel", prior="model").predict(["good"]),
        lambda lm: Classifier(["a", "b"], lm, "direct", correction="generated").predict(["good"]),
    ],
)
def test_features_that_need_prior_raise_error(call, tiny_t5):
    with pytest.raises(InputError, match=r"needs P\(Prefix\).* is an encoder-decoder"):
        call(tiny_t5)


@pytest.mark.parametrize(
    "arguments", [["audit", "rows.csv", "--evidence", "model"], ["invert", " was great"], ["score", "rows.csv"]]
)
def test_commands_that_need_prior_exit_with_message(arguments, run_cli, tiny_t5_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("text,label\nLoved it,good\nIt broke,bad\n")
    code, out, err = run_cli(*arguments, "-m", tiny_t5_directory)
    assert (code, out) == (2, "")
    assert "is an encoder-decoder" in err


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bart"])
def test_only_argmax_token_is_greedy(model, request):
    lm = request.getfixturevalue(model)
    scores, greedy = lm.score_greedy([((5, 6), (token,)) for token in range(lm.vocabulary_size)])
    assert np.flatnonzero(greedy).tolist() == [np.concatenate(scores).argmax()]
