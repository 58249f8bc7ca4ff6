"""Selects the examples that a prompt shows as demonstrations."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.config.settings import DIRECTIONS
from bothways.models.language_model import LanguageModel
from bothways.prompts.builder import PromptBuilder

_MAX_PREFIX_TOKENS = 2048  # unless `shots` is given
_DEFAULT_ENSEMBLE_SIZE = 16


def sample_demonstrations(config: Config, examples: Sequence[Example], count: int | None) -> list[Example]:
    """Return `count` labelled examples, by `config.draw` and `config.seed`, in the order in which they are shown."""
    labelled = [example for example in examples if example.labels is not None]
    if config.draw == "all":
        return labelled
    generator = np.random.default_rng(config.seed)
    queue = [labelled[index] for index in generator.permutation(len(labelled))]
    if config.draw == "balanced":
        by_label: dict[object, list[Example]] = {}
        for example in queue:
            by_label.setdefault(example.labels, []).append(example)
        queue = [example for turn in zip_longest(*by_label.values()) for example in turn if example]
    selected = queue[:count]
    return [selected[index] for index in generator.permutation(len(selected))]


def select_demonstrations(lm: LanguageModel, config: Config, examples: Sequence[Example]) -> list[Example]:
    """Return `config.shots` demonstrations, or by default as many as leave a quarter of the context for the text."""
    if config.shots is not None or config.draw == "all":
        return sample_demonstrations(config, examples, config.shots)
    available = sum(example.labels is not None for example in examples)
    if config.calibrates_on_texts:
        available = min(available, len(examples) // 2)  # the other half are calibration inputs
    if not available:
        return []
    if config.demonstrations == "ensemble":
        return sample_demonstrations(config, examples, min(available, max(_DEFAULT_ENSEMBLE_SIZE, len(config.labels))))
    sizing_config = config.replace(overflow="shorten")  # "cut-left" would not count the demonstrations

    def exceeds_budget(count: int) -> bool:
        builder = PromptBuilder.create(lm, sizing_config, sample_demonstrations(config, examples, count))
        return any(
            prompt.token_budget < prompt.context_length // 4 or len(prompt.shared_prefix) > _MAX_PREFIX_TOKENS
            for direction in DIRECTIONS
            for prompt in builder.build_unchecked(direction)
        )

    max_count = bisect_left(range(1, min(available, _MAX_PREFIX_TOKENS // 4) + 1), True, key=exceeds_budget)
    return sample_demonstrations(config, examples, max(max_count, 1))
