"""Wraps a frozen language model with the one matrix that `config.tuning` trains."""

from typing import TYPE_CHECKING

import numpy as np

from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.prompts.builder import PromptBuilder

if TYPE_CHECKING:
    from bothways.models.engine.tuned_scorers import TunedScorer


def build_tuned_model(builder: PromptBuilder, weights: np.ndarray | None) -> LanguageModel:
    """Return `builder.lm` with these weights, or with initial ones. The result shares that model's memory."""
    lm, config = builder.lm, builder.config
    return LanguageModel(
        _build_scorer(builder, weights),
        lambda: lm.encoder,
        name=lm.name,
        context_length=lm.context_length - (config.soft_tokens if config.tuning == "prompt" else 0),
        vocabulary_size=lm.vocabulary_size,
        tokens_per_call=lm.tokens_per_call,
        revision=lm.revision,
    )


def require_tunable(lm: LanguageModel) -> None:
    if lm.causal:
        from bothways.models.engine.causal import CausalScorer

        if isinstance(lm.scorer, CausalScorer):
            return
    cause = "is behind a server, which gives no gradients or states" if lm.causal else "is an encoder-decoder"
    raise InputError(
        f"Tuning needs a causal model in this process, and {lm.name} {cause}. "
        "Pass one as `model`, such as openai-community/gpt2."
    )


def _build_scorer(builder: PromptBuilder, weights: np.ndarray | None) -> "TunedScorer":
    lm, config = builder.lm, builder.config
    require_tunable(lm)

    from bothways.models.engine.causal import CausalScorer
    from bothways.models.engine.tuned_scorers import HeadTunedScorer, PromptTunedScorer, TransformationTunedScorer

    assert isinstance(lm.scorer, CausalScorer)
    if config.tuning == "transformation":
        return TransformationTunedScorer(lm.scorer, weights)
    if config.tuning == "head":
        empty_record = dict.fromkeys(config.fields, "")
        requests = [request for prompt in builder.build("direct") for request in prompt.encode(empty_record).requests]
        return HeadTunedScorer(lm.scorer, weights, tuple(sorted({token for _, suffix in requests for token in suffix})))
    if 2 * config.soft_tokens > lm.context_length:
        raise InputError(
            f"`soft_tokens={config.soft_tokens}` takes over half of the context length of {lm.name}, which is "
            f"{lm.context_length:,}. Lower it."
        )
    return PromptTunedScorer(lm.scorer, weights, lm.encoder.start_ids, config.soft_tokens, config.seed)
