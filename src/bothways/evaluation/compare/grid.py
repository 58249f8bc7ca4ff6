"""The candidates of a comparison: every combination of method, correction, template, use of examples and seed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple, Self

from bothways.config.config import Config, get_template_fields
from bothways.config.dataset import Dataset, Example
from bothways.config.settings import DEFAULT_MODEL, DEFAULT_TUNED_MODEL
from bothways.config.task import Task
from bothways.data.records import TEXT, Record
from bothways.errors import InputError
from bothways.models.classifier_loading import Model, require_language_model
from bothways.models.language_model import LanguageModel
from bothways.prompts.demonstrations import sample_demonstrations, select_demonstrations

ZERO_SHOT, FITTED = "zero-shot", "fitted"
RANDOM_CORRECTIONS = ("random-words", "generated")
_DEFAULT_METHODS = ("auto", "direct", "channel")
_DEFAULT_CORRECTIONS = ("none", "content-free", "batch")
_DEFAULT_SHOTS = 16
_MAX_SEEDS = 100

type _Template = tuple[str, ...]  # a value of `Config.template`


class Candidate(NamedTuple):
    """The arguments of one call of `fit_classifier`."""

    config: Config
    dataset: Dataset
    regime: str  # how it uses examples: ZERO_SHOT, FITTED, a demonstration layout, or such as "head tuning"
    seed: int | None = None  # None if the seed has no effect


@dataclass(frozen=True)
class Grid:
    config: Config  # the settings that every candidate shares
    examples: Sequence[Example]  # the labelled examples of the user's task
    methods: Sequence[str]
    corrections: Sequence[str]
    templates: Sequence[_Template]
    layouts: Sequence[str]
    tunings: Sequence[tuple[str, str]]  # (tuning, method)
    seeds: Sequence[int]
    compares_chat: bool  # whether a chat model also runs without its chat template
    has_custom_templates: bool

    @classmethod
    def from_task(
        cls,
        task: Task,
        *,
        methods: Sequence[str] = (),
        corrections: Sequence[str] = (),
        templates: Sequence[str] = (),
        columns: Sequence[str] = (),
        demonstrations: Sequence[str] = (),
        tunings: Sequence[str] = (),
        seed_count: int = 3,
        chat: bool | None = None,
    ) -> Self:
        """Validate the axes, and give each empty one its default. This loads no model."""
        if not (isinstance(seed_count, Integral) and 1 <= seed_count <= _MAX_SEEDS):
            raise InputError(f"`seeds` cannot be {seed_count!r}. Give a number of seeds from 1 to {_MAX_SEEDS}.")
        if task.multi_label:
            raise build_multi_label_error("The task has `multi_label=True`")
        if templates and columns:
            raise InputError("The templates name their columns already. Give either the templates or the columns.")
        for name, values in {"method": methods, "correction": corrections, "demonstrations": demonstrations}.items():
            for value in values:
                Config(task.labels, **{name: value})
        task_templates = [task.template] if task.template and not columns else []
        default_templates = [*task_templates, *_build_default_templates(columns or task.fields)]
        methods = _deduplicate(methods or _DEFAULT_METHODS)
        # A prompt is tuned in each direction of `methods`. The other tunings have only one direction.
        tunable_methods = ["direct" if method == "posterior" else method for method in methods]
        directed_tunings = _deduplicate(
            (tuning, Config(task.labels, tuning=tuning, method=method if tuning == "prompt" else "auto").method)
            for tuning, method in product([*tunings, *filter(None, [task.tuning])], tunable_methods)
        )
        return cls(
            task.to_config().replace(
                tuning=None, adapt=False, precision=None, chat=task.chat if chat is None else chat
            ),
            task.to_dataset().labelled,
            methods,
            _deduplicate(corrections or [*_DEFAULT_CORRECTIONS, *filter(None, [task.correction])]),
            _deduplicate([(template,) for template in templates] or default_templates),
            _deduplicate(demonstrations),
            directed_tunings,
            range(task.seed, task.seed + seed_count),
            compares_chat=chat is None and not templates,
            has_custom_templates=bool(templates),
        )

    @property
    def model_name(self) -> str:
        default = DEFAULT_TUNED_MODEL if self.tunings else DEFAULT_MODEL
        return self.config.model or self.config.language_model or default

    @property
    def allows_ensemble(self) -> bool:
        """Whether the candidates that need no single language model get the default ensemble."""
        return not (self.config.model or self.tunings)

    @property
    def field_sets(self) -> list[tuple[str, ...]]:
        """The distinct sets of columns that the templates read."""
        return _deduplicate(map(get_template_fields, self.templates))

    @property
    def fields(self) -> list[str]:
        return _deduplicate(field for fields in self.field_sets for field in fields)

    @property
    def max_shots(self) -> int:
        return self.config.shots or max(_DEFAULT_SHOTS, len(self.config.labels))

    def allows_demonstrations(self, lm: Model) -> bool:
        """An encoder-decoder encodes the demonstrations again for every row, so it gets them only on request."""
        return (isinstance(lm, LanguageModel) and lm.causal) or bool(
            self.config.shots or self.layouts or self.config.draw == "all"
        )

    def iter_prompted_candidates(
        self, lm: Model, examples: Sequence[Example], unlabelled: Sequence[Record]
    ) -> Iterator[Candidate]:
        """Yield the zero-shot and few-shot candidates. `unlabelled` is for the calibrations that need texts."""
        for regime, seed, base, demonstrations in self._iter_prompt_settings(lm, examples):
            for method, correction in self._iter_methods():
                is_random = correction in RANDOM_CORRECTIONS or (bool(demonstrations) and self.config.draw != "all")
                if seed != self.seeds[0] and not is_random:
                    continue
                # A candidate holds only the examples that it uses, so that its task file gives the same predictions.
                settings: dict[str, Any] = {"draw": "all", "demonstrations": regime} if demonstrations else {}
                config = base.replace(method=method, correction=correction, seed=seed, **settings)
                texts = [Example(record, None) for record in unlabelled if config.calibrates_on_texts]
                yield Candidate(
                    config, _build_dataset([*demonstrations, *texts], config), regime, seed if is_random else None
                )

    def iter_fitted_candidates(self, lm: Model, examples: Sequence[Example]) -> Iterator[Candidate]:
        """Yield what `classify` does with `examples`. Each scores all of them, so one default template is tried."""
        if not examples or "auto" not in self.methods:
            return
        for base in self._build_base_configs(lm)[: None if self.has_custom_templates else 1]:
            config = base.replace(method="auto", correction=None, shots=0 if self.config.shots == 0 else None)
            yield Candidate(config, _build_dataset(examples, config), FITTED)

    def iter_tuned_candidates(self, lm: Model, examples: Sequence[Example]) -> Iterator[Candidate]:
        """With `shots`, a candidate is tuned on the demonstrations of the few-shot candidates of its seed."""
        count = self.config.shots or self.config.steps * self.config.batch_size
        draw = "random" if self.config.draw == "all" else self.config.draw
        for seed, base, (tuning, method) in product(self.seeds, self._build_base_configs(lm), self.tunings):
            config = base.replace(tuning=tuning, method=method, correction="none", seed=seed, draw=draw)
            dataset = _build_dataset(self.sample_examples(examples, count, seed), config)
            yield Candidate(config, dataset, f"{tuning} tuning", seed)

    def sample_examples(self, examples: Sequence[Example], count: int, seed: int) -> list[Example]:
        return sample_demonstrations(self.config.replace(seed=seed), examples, count)

    def _iter_methods(self) -> Iterator[tuple[str, str | None]]:
        """Yield (method, correction). "auto" also runs with its own calibration, and "posterior" only with its own."""
        corrections: dict[str, list[str | None]] = {"auto": [None, *self.corrections], "posterior": ["none"]}
        for method in self.methods:
            yield from product([method], corrections.get(method, self.corrections))

    def _iter_prompt_settings(
        self, lm: Model, examples: Sequence[Example]
    ) -> Iterator[tuple[str, int, Config, list[Example]]]:
        """Yield (regime, seed, base config, demonstrations)."""
        bases = self._build_base_configs(lm)
        for seed, base in product(self.seeds, bases):
            yield ZERO_SHOT, seed, base, []
        for layout, seed in product(self.layouts or [self.config.demonstrations], self.seeds if examples else ()):
            demonstrations = self.sample_examples(examples, self.max_shots, seed)
            if self.config.shots is None and self.config.draw != "all":
                # All templates get the same demonstrations, so that a template is not confounded with a sample.
                configs = (base.replace(seed=seed, demonstrations=layout, draw=self.config.draw) for base in bases)
                demonstrations = min(
                    (select_demonstrations(require_language_model(lm), config, demonstrations) for config in configs),
                    key=len,
                )
            for base in bases:
                yield layout, seed, base, demonstrations

    def _build_base_configs(self, lm: Model) -> list[Config]:
        """Return one zero-shot config per template, and for a chat model one more with its chat template."""
        zero_shot = self.config.replace(shots=None, draw="balanced", demonstrations="concat")
        configs = [zero_shot.replace(template=template) for template in self.templates]
        if self.compares_chat and zero_shot.chat and lm.encoder.has_chat_template:
            return [configs[0], *(config.replace(chat=False) for config in configs)]
        return configs


def build_multi_label_error(cause: str) -> InputError:
    return InputError(
        f"{cause}, but compare measures one label per text. To measure a classifier with multi-label output, "
        "use evaluate."
    )


def _build_dataset(examples: Sequence[Example], config: Config) -> Dataset:
    """Keep the columns that the config's template reads, and the examples that have text in those."""
    fields = config.fields
    projected = (Example({field: record[field] for field in fields}, labels) for record, labels in examples)
    return Dataset(tuple(example for example in projected if any(example.record.values())))


def _build_default_templates(fields: Sequence[str]) -> list[_Template]:
    """Return the default prompt, which suits topics; a sentence, which suits adjectives; and a key-value form."""
    form = "\n".join(f"{field[:1].upper()}{field[1:]}: {{{field}}}" for field in fields)
    if list(fields) == [TEXT]:
        return [(), ("It was {label}.",), (form + "\nLabel: {label}",)]
    lines = "\n".join(f"{{{field}}}" for field in fields)
    default = form if len(fields) > 1 else form + "\nThis is about {label}."  # a single column is not a template
    return [(default,), (lines + "\nThis is {label}.",), (form + "\nLabel: {label}",)]


def _deduplicate[Value](values: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(values))
