"""Compares each model family with the reference, on a trie that exceeds its sliding window and context length."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from bothways.models.engine import architecture, trie_runner
from bothways.models.engine.attention import TileKeys
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.network import Network
from bothways.models.protocols import Request
from tests import tiny

MIXED = ["sliding_attention", "full_attention"]
NO_HEAD_DIM = {"head_dim": ...}
ROPE = {"rope_theta": 10000.0, "factor": 4.0}
LONGROPE = {"short_factor": [1.0] * 4, "long_factor": [2.0, 3.0, 4.0, 5.0], "original_max_position_embeddings": 12}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
GEMMA4 = {"sliding_window": 8, "num_hidden_layers": 4, "layer_types": MIXED * 2, "num_kv_shared_layers": 2}
GEMMA4 |= {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 8}

TRIE_FAMILIES = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", {}),
    "llama-eager": ("llama", {"attn_implementation": "eager"}),
    "qwen3": ("qwen3", {}),
    "opt": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.2}),
    "gpt-neox": ("gpt_neox", {}),
    "gptj": ("gptj", {"rotary_dim": 4}),
    "phi": ("phi", {}),
    "falcon-rotary": ("falcon", NO_HEAD_DIM),
    "mixtral": ("mixtral", {"num_local_experts": 3}),
    "cohere-scaled-logits": ("cohere", {}),
    "granite-scaled-logits": ("granite", {"logits_scaling": 3.0}),
    "mistral-sliding": ("mistral", {"sliding_window": 8}),
    "qwen2-sliding": ("qwen2", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1}),
    "gemma4-sliding-shared-keys": ("gemma4_text", GEMMA4),
    "phi3-sliding": ("phi3", {"sliding_window": 8}),
    "gemma2-capped": ("gemma2", {"sliding_window": 8, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}),
    "gemma3-sliding": ("gemma3_text", {"sliding_window": 8, "layer_types": MIXED}),
    "gpt-oss-sinks": ("gpt_oss", {"sliding_window": 8, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "llama4-chunked": ("llama4_text", {"attention_chunk_size": 8, "intermediate_size_mlp": 48, "num_local_experts": 2}),
    "dynamic-rope": ("llama", {"max_position_embeddings": 12, "rope_parameters": ROPE | {"rope_type": "dynamic"}}),
    "longrope": ("llama", {"rope_parameters": ROPE | LONGROPE | {"rope_type": "longrope"}}),
}
BATCH_FAMILIES = {
    "mpt": ("mpt", {"max_seq_len": 64}),
    "bloom": ("bloom", {}),
    "falcon-alibi": ("falcon", NO_HEAD_DIM | {"alibi": True}),
    "gpt-neo": ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 8}),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "qwen3.5": ("qwen3_5_text", LINEAR | {"layer_types": ["linear_attention", "full_attention"]}),
    "mamba": ("mamba", {"state_size": 4}),
    "llama4-temperature": (
        "llama4_text",
        {"floor_scale": 8, "no_rope_layers": [1, 0], "intermediate_size_mlp": 48, "num_local_experts": 2},
    ),
}


def build_branching_requests():
    random = np.random.default_rng(0)

    def sample_ids(length):
        return tuple(random.integers(1, 64, size=length).tolist())

    root = sample_ids(2)
    contexts = [root + sample_ids(length) for length in (25, 0, 1, 3, 7, 9, 14)]
    requests = [Request(context, sample_ids(length)) for context in contexts for length in (1, 2, 3, 6)]
    return requests + [Request(root, sample_ids(4)) for _ in range(25)] + requests[:1]


def compute_expected_scores(model, requests):
    if getattr(model.config, "attn_logit_softcapping", None):
        model = copy.deepcopy(model)
        model.set_attn_implementation("eager")
    # Dynamic RoPE is stateful, so each request gets a fresh copy.
    stateful = "dynamic" in str(getattr(model.config, "rope_parameters", ""))
    return [
        tiny.compute_reference_scores(copy.deepcopy(model) if stateful else model, *request) for request in requests
    ]


def assert_exact(scorer, model, requests, **options):
    assert_allclose(
        np.concatenate(scorer.score(requests, **options)),
        np.concatenate(compute_expected_scores(model, requests)),
        atol=1e-4,
    )


@pytest.mark.parametrize("name", TRIE_FAMILIES | BATCH_FAMILIES)
def test_scores_match_reference(name, device):
    family, settings = (TRIE_FAMILIES | BATCH_FAMILIES)[name]
    model = tiny.build_causal_model(family, **settings).to(device)
    requests = build_branching_requests()
    expected = np.concatenate(compute_expected_scores(model, requests))
    for nodes_per_pass in (None, 13):
        scorer = CausalScorer(model, nodes_per_pass=nodes_per_pass)
        assert scorer.shares_prefixes == (name in TRIE_FAMILIES)
        for reuse in ((), requests[0].context[:5]):
            assert_allclose(np.concatenate(scorer.score(requests, reuse)), expected, rtol=0, atol=1e-4)


def build_few_shot_requests():
    """Demonstrations of 40 tokens, 3 texts of 5, and 6 labels of 2 input tokens and 1 that is only predicted."""
    prefix = tuple(range(1, 41))
    return prefix, [Request((*prefix, *[text] * 5), (label, 1, 2)) for text in (41, 42, 43) for label in range(6)]


@pytest.mark.parametrize(
    "name", [name for name in TRIE_FAMILIES if "sliding" in name] + ["gemma2-capped", "gpt-oss-sinks"]
)
def test_trie_shares_prefixes_beyond_sliding_window(name, monkeypatch):
    model, (prefix, requests) = (
        tiny.build_causal_model(TRIE_FAMILIES[name][0], **TRIE_FAMILIES[name][1]),
        build_few_shot_requests(),
    )
    scorer, token_counts = (
        CausalScorer(model, nodes_per_pass=32),
        tiny.record_row_counts(monkeypatch, Network, "compute_states"),
    )
    assert_exact(scorer, model, requests, reuse=prefix)
    assert sum(token_counts) == 40 + 3 * (5 + 6 * 2)


@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral-sliding", "gemma3-sliding", "gemma4-sliding-shared-keys"])
def test_shared_key_attention_matches_reference(name, monkeypatch):
    family, settings = TRIE_FAMILIES[name]
    overrides = {"sliding_window": 150} if "sliding" in name else {}
    model, prefix = (
        tiny.build_causal_model(family, max_position_embeddings=256, **settings | overrides),
        (*range(1, 51),) * 4,
    )
    scorer, shared_counts = CausalScorer(model, nodes_per_pass=48), []
    monkeypatch.setattr(trie_runner, "TileKeys", lambda *keys: shared_counts.append(len(keys[1])) or TileKeys(*keys))
    requests = [Request(prefix + context, continuation) for context, continuation in build_branching_requests()[:12]]
    assert_exact(scorer, model, requests)
    assert max(shared_counts) >= (100 if name == "mistral-sliding" else len(prefix))


def test_unused_sliding_window_setting_is_ignored():
    model = tiny.build_causal_model("llama", sliding_window=8)
    assert_exact(CausalScorer(model), model, build_branching_requests())


@pytest.mark.parametrize("name", [name for name in BATCH_FAMILIES if name != "mamba"] + ["llama4-chunked"])
def test_batch_runner_computes_shared_prefix_and_context_once(name, monkeypatch):
    family, settings = (TRIE_FAMILIES | BATCH_FAMILIES)[name]
    model, (prefix, requests) = tiny.build_causal_model(family, **settings), build_few_shot_requests()
    scorer, token_counts = (
        CausalScorer(model, nodes_per_pass=64),
        tiny.record_row_counts(monkeypatch, Network, "compute_states"),
    )
    unshared_count = 3 * (4 + 6 * 3)  # a context's last token is input with each label
    for reuse, prefix_count in (((), 40), (prefix, 38 + 2), (prefix, 2)):
        token_counts.clear()
        assert_exact(scorer, model, requests, reuse=reuse)
        assert sum(token_counts) == prefix_count + unshared_count


def test_batch_runner_never_resumes_with_single_token():
    model = tiny.build_causal_model(
        "mamba2", num_heads=8, n_groups=1, state_size=4, chunk_size=16, time_step_limit=(0.01, 0.1)
    )
    scorer, (prefix, requests) = CausalScorer(model, nodes_per_pass=8), build_few_shot_requests()
    one_token = [Request(context, continuation[:1]) for context, continuation in [*requests, Request(prefix, (1,))]]
    one_token_after_prefix = [Request((*prefix, text), (label, 1)) for text in (41, 42) for label in range(6)]
    for batch in (one_token, one_token_after_prefix):
        assert_exact(scorer, model, batch, reuse=prefix)


@pytest.mark.parametrize("alibi", [False, True])  # GPT-2 ignores this field, but it rules out a trie
def test_last_token_may_exceed_context_length(alibi):
    model = tiny.build_causal_model("gpt2", alibi=alibi)
    scorer, context = CausalScorer(model), tuple(range(64))
    expected = model(torch.tensor([context])).logits[0, -1].log_softmax(dim=0)[7].item()
    assert scorer.shares_prefixes != alibi
    assert_allclose(scorer.score([Request(context, (7,))])[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["mpt", "bloom", "lfm2", "mamba"])
def test_self_check_rejects_trie_for_unlisted_family(name, monkeypatch):
    permissive = architecture.Architecture(64, 64, 64, is_length_sensitive=False)
    monkeypatch.setattr(architecture.Architecture, "from_config", lambda *_: permissive)
    model = tiny.build_causal_model(BATCH_FAMILIES[name][0], **BATCH_FAMILIES[name][1])
    scorer = CausalScorer(model)
    assert not scorer.shares_prefixes
    assert_exact(scorer, model, build_branching_requests()[:8])


def test_unknown_layer_type_disables_trie():
    config = tiny.build_causal_model("qwen3").config
    assert architecture.Architecture.from_config(config, 384).max_trie_length == 64
    vars(config)["layer_types"] = ["full_attention", "new_invention"]
    assert architecture.Architecture.from_config(config, 384).max_trie_length == 0


def test_custom_logit_processing_keeps_model_head():
    model = tiny.build_causal_model("llama")

    def ban_token(module, inputs, output):
        output.logits[..., 0] = -torch.inf

    model.register_forward_hook(ban_token)
    scorer = CausalScorer(model)
    assert scorer.shares_prefixes
    assert_exact(scorer, model, build_branching_requests()[:8])


def test_scores_match_reference_without_packed_operators(monkeypatch):
    def raise_missing_operator(*_):
        raise AttributeError("no such operator")

    for operator in ("_reorder_linear_weight", "_reorder_convolution_weight"):
        monkeypatch.setattr(torch.ops.mkldnn, operator, raise_missing_operator)
    model = tiny.build_causal_model("gpt2")
    assert_exact(CausalScorer(model), model, build_branching_requests()[:8])


def test_sliced_head_matches_reference_for_large_vocabulary(device):
    model = tiny.build_causal_model("phi", vocab_size=20_000).to(device)
    torch.nn.init.normal_(model.lm_head.bias)
    requests = [Request((1, 2), (token, 19_999 - token)) for token in (0, 2047, 2048, 8191, 8192, 19_999)]
    assert_exact(CausalScorer(model), model, requests)
