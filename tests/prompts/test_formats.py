"""The prompts on which the weights of saved classifiers were fitted.

A checkpoint does not store its prompts, and its head and bias are valid only for those. So version_1.json must never
change: new wording needs a new `PromptStyle`.
"""

import json
from pathlib import Path

import pytest

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.inference.verifier import PromptVerifier
from bothways.scorers.likelihood import LikelihoodSpec
from bothways.training import planning
from tests.predictors import build_context


def decode_prompts(lm):
    """Return the first request of each scorer and of the verifier, as text."""
    specs = {name: planning.AUTO_SCORERS[name] for name in planning.list_model_scorers(lm)}
    for direction in ("direct", "channel"):
        specs[direction + planning.DEMONSTRATION_SUFFIX] = LikelihoodSpec(
            direction=direction, normalized=True, demonstrations=(Example({"text": "Late"}, ("delivery",)),)
        )
    decoded = {}
    for suffix, settings in {
        "": {},
        ", described": {"question": "topic", "descriptions": {"billing": "money"}},
    }.items():
        context = build_context(lm, Config(["billing", "delivery"], **settings))
        prompts = {name: spec.build(context).prompts[0] for name, spec in specs.items()}
        for name, prompt in {**prompts, "check": PromptVerifier(context).get_prompt(0)}.items():
            decoded[name + suffix] = " => ".join(map(lm.encoder.decode, prompt.encode({"text": "A text"}).requests[0]))
    return decoded


@pytest.mark.parametrize(
    ("kind", "model"), [("encoder-decoder", "flan_t5"), ("base", "gpt2"), ("chat", "tiny_chat_lm")]
)
def test_prompts_match_version_1(kind, model, request):
    expected = json.loads(Path(__file__).with_name("version_1.json").read_bytes())[kind]
    assert decode_prompts(request.getfixturevalue(model)) == expected
