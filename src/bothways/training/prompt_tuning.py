"""Trains a soft prompt, an output head or a transformation on the examples, while the model stays frozen."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from bothways.config.config import Config
from bothways.config.dataset import Dataset, Example, encode_examples
from bothways.errors import InputError
from bothways.inference.state import TuningResult
from bothways.inference.tuned_model import build_tuned_model
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import Request
from bothways.prompts.builder import PromptBuilder
from bothways.prompts.prompt import Prompt
from bothways.training.examples import exclude_texts

_DEFAULT_LEARNING_RATES = {"prompt": 0.03, "head": 0.01, "transformation": 0.001}
# A channel prompt can memorize a few texts, and then classifies worse than no prompt at all. So the learning rate
# times the steps, which is about how far Adam can move a weight, is limited to this much per example.
_MAX_CHANNEL_DISTANCE_PER_EXAMPLE = 0.01


def tune_model(
    lm: LanguageModel,
    config: Config,
    dataset: Dataset,
    demonstrations: Sequence[Example],
    on_step: Callable[[float], None],
) -> TuningResult:
    """Minimize the mean per token of -ln P(Suffix | Prefix) under the true label. `on_step` receives each loss."""
    builder = PromptBuilder.create(lm, config, demonstrations)
    tuned = build_tuned_model(builder, None)
    prompts = replace(builder, lm=tuned).build("direct" if config.method == "direct" else "channel")
    # Training on a demonstration would only teach the model to copy from the prompt.
    examples = exclude_texts(dataset.labelled, (example.record for example in demonstrations), config.fields)
    if not examples:
        raise InputError(
            f"All {len(demonstrations):,} examples are demonstrations, so none is left to tune on. Lower `shots`."
        )

    from bothways.models.engine.training import train_weights
    from bothways.models.engine.tuned_scorers import TunedScorer

    assert isinstance(tuned.scorer, TunedScorer)
    losses = train_weights(
        tuned.scorer, _sample_batches(config, prompts, examples), get_learning_rate(config, dataset), on_step
    )
    return TuningResult(tuned.scorer.weights.numpy(force=True), losses, encode_examples(dataset.labelled, config)[1])


def get_learning_rate(config: Config, dataset: Dataset) -> float:
    assert config.tuning
    default = _DEFAULT_LEARNING_RATES[config.tuning]
    if config.method == "channel":
        example_count = len(dataset.labelled) - (config.shots or 0)
        default = min(default, _MAX_CHANNEL_DISTANCE_PER_EXAMPLE * example_count / config.steps)
    return config.learning_rate or default


def _sample_batches(
    config: Config, prompts: Sequence[Prompt], examples: Sequence[Example]
) -> list[dict[Request, float]]:
    """Return each step's distinct requests, with their weights in its loss."""
    generator = np.random.default_rng(config.seed)
    pools: dict[tuple[str, ...], list[list[Request]]] = {}
    for example in examples:
        if requests := list(_encode_example(config, prompts, example)):
            pools.setdefault(example.labels or () if config.draw == "balanced" else (), []).append(requests)
    if not pools:
        raise InputError("The model's tokenizer does not know the examples' characters. Choose another `model`.")

    def iter_epochs(pool: list[list[Request]]) -> Iterator[Request]:
        """An example with several templates or verbalizers uses a random one in each epoch."""
        while True:
            for index in generator.permutation(len(pool)):
                yield pool[index][generator.integers(len(pool[index]))]

    queue = map(next, cycle([iter_epochs(pools[labels]) for labels in sorted(pools)]))
    batches = (Counter(islice(queue, config.batch_size)) for _ in range(config.steps))
    return [{request: count / config.batch_size for request, count in batch.items()} for batch in batches]


def _encode_example(config: Config, prompts: Sequence[Prompt], example: Example) -> Iterator[Request]:
    """Yield the requests of the true label. Tokens that all verbalizers have in common are moved to the context."""
    label_indices = [config.labels.index(label) for label in example.labels or ()]
    for prompt in prompts:
        common_count = prompt.common_token_count
        for context, suffix in prompt.encode(example.record, prompt.get_verbalizer_indices(label_indices)).requests:
            yield Request(context + suffix[:common_count], suffix[common_count:])
