"""`Config`: every setting of a classifier, validated. It holds no training data."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bothways.config import settings
from bothways.config.template import Template
from bothways.data.cells import normalize_text
from bothways.data.labels import LABEL_SEPARATOR, match_labels, validate_labels
from bothways.data.records import TEXT
from bothways.errors import InputError, SettingError, format_list
from bothways.models.remote import address

MODEL_SETTINGS = ("model", "language_model")  # a FittedState clears these, and stores its own ModelIdentity
MODEL_CONFLICT = "`model` replaces all default models, and `language_model` one of them. Leave out one of the two."
PER_LABEL_SETTINGS = ("words", "verbalizers", "descriptions", "prior", "parents")
_TEXT_BASED_CORRECTIONS = ("random-words", "batch", "match-prior")
_LEADING_NUMBER = re.compile(r"[-+]?\d{1,9}(?:\.\d{1,9})?(?![\d,.]*\d|\s*(?:-|\u2013|to)\s*\d)")  # but not "1-5"

_Phrase = Annotated[str, BeforeValidator(normalize_text), Field(min_length=1)]
_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Phrases = Annotated[tuple[_Phrase, ...], _OneOrMore, Field(min_length=1)]
_Count = Annotated[int, Field(gt=0)]
_Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Config(BaseModel):
    """The field names are the keys of a task file, so they are a stored format. docs/tasks.md describes them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    labels: tuple[str, ...]
    model: str | None = None
    language_model: str | None = None
    method: settings.Method = "auto"
    question: _Phrase | None = None
    template: Annotated[tuple[str, ...], _OneOrMore] = ()
    words: dict[str, _Phrases] = {}
    verbalizers: dict[str, _Phrases] = {}
    descriptions: dict[str, _Phrase] = {}
    chat: bool = True
    prior: Literal["uniform", "model"] | dict[str, _Weight] = "uniform"
    correction: settings.Correction | None = None
    evidence: settings.EvidenceSource | None = None  # None selects the texts, if there are two or more
    content_free: Annotated[tuple[str, ...], _OneOrMore, Field(min_length=1)] = ("N/A", "", "[MASK]")
    per_token: bool = False
    min_probability: Annotated[float, Field(ge=0, le=1)] = 0.0
    precision: Annotated[float, Field(gt=0, le=0.999)] | None = None
    shots: Annotated[int, Field(ge=0)] | None = None
    draw: settings.SamplingStrategy = "balanced"
    demonstrations: settings.DemonstrationLayout = "concat"
    show: Literal["pairs", "texts", "labels"] = "pairs"
    seed: Annotated[int, Field(ge=0)] = 0
    separator: str = "\n\n"
    end_token: bool = False
    max_text_tokens: _Count | None = None
    max_example_tokens: _Count | None = None
    max_prompt_tokens: _Count | None = None
    overflow: settings.Overflow = "auto"
    adapt: bool = False
    ordinal: bool = False
    parents: dict[str, _Phrase] = {}
    multi_label: bool = False
    none_of_these: bool = False
    telling_words: Annotated[int, Field(ge=0, le=20)] = 0
    tuning: settings.Tuning | None = None
    steps: Annotated[int, Field(gt=0, le=100_000)] = settings.DEFAULT_STEPS
    batch_size: Annotated[int, Field(gt=0, le=1024)] = settings.DEFAULT_BATCH_SIZE
    learning_rate: _Weight | None = None
    soft_tokens: _Count = settings.DEFAULT_SOFT_TOKENS

    def __init__(self, /, labels: Any = None, **settings: Any) -> None:
        labels = validate_labels(labels)
        for name in MODEL_SETTINGS:
            if address.is_url(settings.get(name)):
                settings[name] = address.normalize_model_name(settings[name])
        if settings.get("tuning"):
            settings = _apply_tuning_defaults(settings)
        try:
            super().__init__(labels=labels, **key_settings_by_label(settings, labels))
        except ValidationError as error:
            raise _to_input_error(error, list(type(self).model_fields)) from None

    @property
    def fields(self) -> tuple[str, ...]:
        """The columns that the templates name. "text" stands for the text column, whatever it is called."""
        return get_template_fields(self.template)

    @property
    def model_name(self) -> str:
        default = settings.DEFAULT_TUNED_MODEL if self.tuning else settings.DEFAULT_MODEL
        return self.model or self.language_model or default

    @property
    def label_values(self) -> tuple[float, ...]:
        """The scale of ordinal labels: the distinct numbers with which they all start, or else 1, 2, 3 and so on."""
        return self._label_numbers or tuple(map(float, range(1, len(self.labels) + 1)))

    @property
    def _label_numbers(self) -> tuple[float, ...]:
        numbers = [float(match[0]) for label in self.labels if (match := _LEADING_NUMBER.match(label))]
        is_monotonic = numbers in (sorted(set(numbers)), sorted(set(numbers), reverse=True))
        return tuple(numbers) if len(numbers) == len(self.labels) and is_monotonic else ()

    @property
    def has_calibration(self) -> bool:
        """Whether a bias per label is subtracted: that of `correction`, or the posterior method's log evidence."""
        return self.correction not in (None, "none") or self.method == "posterior"

    @property
    def calibrates_on_texts(self) -> bool:
        """Whether that bias is fitted to the user's texts."""
        return self.correction in _TEXT_BASED_CORRECTIONS or (self.method == "posterior" and self.evidence != "model")

    def get_words(self, label: str) -> tuple[str, ...]:
        return self.words.get(label) or (normalize_text(label.replace("_", " ")) or label,)

    def get_phrases(self, label: str) -> tuple[str, ...]:
        return self.verbalizers.get(label) or self.get_words(label)

    def validate_inferred_labels(self) -> None:
        """Labels that were found in examples are sorted, and that order is a scale only if they are numbered."""
        if self.ordinal and not self._label_numbers:
            raise InputError("`ordinal=True` needs the order of the labels. Name them in that order with `labels`.")

    def without_models(self) -> Self:
        return self.model_copy(update=dict.fromkeys(MODEL_SETTINGS))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**dict(self), **changes})

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if isinstance(self.prior, dict) and (missing := [name for name in self.labels if name not in self.prior]):
            raise InputError(f"`prior` leaves out {format_list(missing)}. Give every label a weight above 0.")
        self._validate_combinations()
        phrase_labels: dict[str, str] = {}
        for label in self.labels:
            for phrase in self.get_phrases(label):
                if (other := phrase_labels.setdefault(" ".join(phrase.split()), label)) != label:
                    raise InputError(f"The labels {other!r} and {label!r} both read {phrase!r}. Reword one.")
        for template in self.template:
            Template.parse(template)
        return self

    def _validate_combinations(self) -> None:
        if self.model and self.language_model:
            raise InputError(MODEL_CONFLICT)
        conflicts: dict[str, object] = {
            '`draw="all"` uses every example, so it takes no `shots`.': self.draw == "all" and self.shots is not None,
            '`correction="generated"` cannot be used with `tuning`.': self.tuning and self.correction == "generated",
            "`adapt=True` fits the bias itself, so it takes no `correction`.": self.adapt and self.correction,
            "`tuning` learns from labelled examples only, so it takes no `adapt=True`.": self.adapt and self.tuning,
            '`method="posterior"` has its own bias per label, so it takes no `correction`, `tuning` or `adapt=True`.': (
                self.method == "posterior" and (self.correction not in (None, "none") or self.tuning or self.adapt)
            ),
            "A tuned model knows only its labels, so `tuning` takes `min_probability` but not `none_of_these=True`.": (
                self.none_of_these and self.tuning
            ),
            "`tuning` learns from all examples, so none is left to measure `precision` on. `min_probability` sets a "
            "threshold directly.": self.precision and self.tuning,
            "Every example has a label, so `precision` cannot be measured with `none_of_these=True`. A label such as "
            "'other', with examples, can replace that.": self.precision and self.none_of_these,
        }
        single_label_settings = {
            "`adapt=True`": self.adapt,
            "`none_of_these=True`": self.none_of_these,
            "`ordinal=True`": self.ordinal,
            "`parents`": self.parents,
            "`tuning`": self.tuning,
            "`correction`": self.correction,
            '`method="posterior"`': self.method == "posterior",
            "`shots`": self.shots or self.draw == "all" or self.demonstrations == "ensemble",
        }
        for name, value in single_label_settings.items() if self.multi_label else ():
            conflicts[f"{name} is for one label per text, so it cannot be used with `multi_label=True`."] = value
        if message := next((message for message, is_conflict in conflicts.items() if is_conflict), None):
            raise InputError(f"{message} Leave out one of the two.")
        if self.tuning in ("head", "transformation") and self.method != "direct":
            raise InputError(
                f'`tuning="{self.tuning}"` changes how labels are predicted, so its method is direct. '
                'For the channel method, pass `tuning="prompt"`.'
            )
        if self.multi_label and (invalid := [label for label in self.labels if LABEL_SEPARATOR in label]):
            raise InputError(f"A text's labels are joined by {LABEL_SEPARATOR}, so rename {format_list(invalid)}.")


def get_template_fields(templates: Any) -> tuple[str, ...]:
    templates = templates if isinstance(templates, list | tuple) else [templates]
    parsed = [Template.parse(text) for text in templates if isinstance(text, str)]
    return tuple(dict.fromkeys(field for template in parsed for field in template.fields)) or (TEXT,)


def key_settings_by_label(settings: Mapping[str, Any], labels: tuple[str, ...]) -> dict[str, Any]:
    """Return `settings` with each per-label setting as a dict whose keys are spelled as in `labels`."""
    settings = dict(settings)
    for name in PER_LABEL_SETTINGS:
        value = settings.get(name, "")
        if isinstance(value, Mapping):
            settings[name] = dict(zip(match_labels(value, labels, f"`{name}`"), value.values(), strict=True))
        elif hasattr(value, "__len__") and not isinstance(value, str):
            if len(value) != len(labels):
                raise InputError(f"There are {len(labels)} labels, but `{name}` has {len(value)} entries.")
            settings[name] = dict(zip(labels, value, strict=True))
    if (parents := settings.get("parents")) and isinstance(parents, dict):  # a label that has none is its own parent
        settings["parents"] = {label: parents.get(label, label) for label in labels}
    return settings


def _apply_tuning_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Tuning works in one direction, and by default shows no demonstrations."""
    if settings.get("method", "auto") == "auto":
        settings = {**settings, "method": "channel" if settings["tuning"] == "prompt" else "direct"}
    return {**settings, "shots": 0} if settings.get("shots") is None and settings.get("draw") != "all" else settings


def _to_input_error(error: ValidationError, setting_names: list[str]) -> InputError:
    problem = max(error.errors(), key=lambda problem: len(problem["loc"]))
    if problem["type"] == "value_error":
        return InputError(str(problem["ctx"]["error"]))
    name, value = problem["loc"][0], problem["input"]
    if problem["type"] == "extra_forbidden":
        return InputError(f"A task has no setting {name!r}. The settings are: {', '.join(setting_names)}.")
    maximum = problem.get("ctx", {}).get("le", 0)
    if isinstance(value, int | float) and 0 < maximum <= 1 < value <= 100 * maximum:
        return SettingError(name, f"cannot be {value:g}. It is a fraction, so for {value:g}% give {value / 100:g}.")
    return SettingError(name, f"cannot be {value!r:.80}. {problem['msg']}.")
