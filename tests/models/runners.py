"""Tiny Llama models whose configs select each runner of `CausalScorer`."""

from tests import tiny

RUNNER_SETTINGS = {
    "tiled": {},
    "dense": {"attn_implementation": "eager"},
    "batched": {"alibi": True},  # Llama ignores this field, but it rules out a trie
}


def build_model_for_runner(runner):
    return tiny.build_causal_model("llama", **RUNNER_SETTINGS[runner])
