"""Version 4 of a saved classifier's document, and its conversion from and to a FittedState.

The field names and array names in this module are the stored format. Changing one needs a new version and a migration.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, model_validator

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.data.labels import validate_labels
from bothways.inference.cascade import Stage
from bothways.inference.components import BIAS, RANKING, VERIFICATION
from bothways.inference.stacking import FeatureScaler, LinearHead, Stacking
from bothways.inference.state import (
    DistillationSummary,
    FittedState,
    OutOfFoldPredictions,
    TrainingSummary,
    TuningResult,
)
from bothways.inference.threshold import PrecisionThreshold
from bothways.inference.verifier import uses_verifier
from bothways.models.spec import ModelIdentity, ModelSpec
from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.registry import AnyScorerSpec

FORMAT_NAME, FORMAT_VERSION = "bothways classifier", 4

type Arrays = Mapping[str, np.ndarray]
type _Count = Annotated[int, Field(ge=0)]
type _Fraction = Annotated[StrictFloat, Field(ge=0, le=1)]

# Each array's kind of dtype and its shape. A dimension has the same size wherever its name occurs.
_ARRAY_LAYOUTS: dict[str, tuple[str, tuple[str, ...] | None]] = {
    "calibration.bias": ("f", ("labels",)),
    "stacking.bias": ("f", ("labels",)),
    "stacking.has_examples": ("b", ("labels",)),
    "head.mean": ("f", ("states", "width")),
    "head.scale": ("f", ("states", "width")),
    "head.weights": ("f", ("features", "labels")),
    "out_of_fold.log_probabilities": ("f", ("examples", "labels")),
    "out_of_fold.y_true": ("b", ("examples", "labels")),
    "out_of_fold.text_hashes": ("i", ("examples",)),
    "tuning.weights": ("f", None),  # the shape depends on the model, which checks it
    "tuning.losses": ("f", ("steps",)),
    "tuning.text_hashes": ("i", ("tuning_examples",)),
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ModelSection(Section):
    name: Annotated[str, Field(min_length=1)]
    revision: str | None
    dtype: Literal["float32", "bfloat16", "float16", "int8"] | None
    fingerprint: tuple[float, ...]


class StageSection(Section):
    scorers: tuple[str, ...]
    weights: dict[str, StrictFloat]
    top_k: Annotated[StrictInt, Field(gt=0)] | None
    early_exit_threshold: _Fraction | None
    language: Literal["english", "other"] | None


class ThresholdSection(Section):
    target_precision: _Fraction
    threshold: _Fraction | None
    example_count: _Count
    prediction_count: _Count
    correct_count: _Count
    coverage: _Fraction

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.correct_count > self.prediction_count:
            raise ValueError("correct_count exceeds prediction_count")
        return self


class SummarySection(Section):
    example_count: _Count
    head_weight: float
    adaptation_text_count: _Count
    adaptation_strength: _Fraction | None
    evidence_source: Literal["texts", "model"] | None
    evidence_text_count: _Count
    effective_sample_sizes: tuple[float, ...]


class DistillationSection(Section):
    teacher_name: str
    training_text_count: _Count
    held_out_count: Annotated[int, Field(gt=0)]
    agreement: _Fraction
    fallback_margin: _Fraction
    fallback_fraction: _Fraction


class Document(Section):
    config: dict[str, Any]  # every setting of a task file, so that a change of a default has no effect
    classes: tuple[bool | int | float | str, ...] | None
    model: ModelSection
    scorers: dict[str, AnyScorerSpec]
    stages: tuple[StageSection, ...]
    demonstrations: tuple[tuple[dict[str, str], tuple[str]], ...]  # (record, labels)
    transliterates_prompts: bool
    verifier_weights: Annotated[tuple[StrictFloat, ...], Field(max_length=3)]
    multipliers: dict[str, StrictFloat] | None  # None if there is no stacking layer
    uncertain_hashes: tuple[int, ...]
    precision_threshold: ThresholdSection | None
    summary: SummarySection
    distillation: DistillationSection | None

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        used: set[str] = set()
        for stage in self.stages:
            used.update(stage.scorers)
            if not (stage.scorers and set(stage.scorers) <= stage.weights.keys() <= used):
                raise ValueError("the weights of a stage do not match its scorers")
        if not used or used != self.scorers.keys():
            raise ValueError("the stages do not match the scorers")
        if any(spec.model_fields_set != type(spec).model_fields.keys() for spec in self.scorers.values()):
            raise ValueError("a scorer lacks a parameter")
        return self


def encode_state(state: FittedState) -> tuple[Document, Arrays]:
    stacking, threshold = state.stacking, state.precision_threshold
    document = {
        "config": state.config.model_dump(),
        "classes": state.classes,
        "model": {**asdict(state.model.spec), "fingerprint": state.model.fingerprint},
        "scorers": {name: spec.model_dump() for name, spec in state.scorers.items()},
        "stages": [stage._asdict() for stage in state.stages],
        "demonstrations": state.demonstrations,
        "transliterates_prompts": state.transliterates_prompts,
        "verifier_weights": state.verifier_weights,
        "multipliers": stacking and stacking.multipliers,
        "uncertain_hashes": state.uncertain_hashes,
        "precision_threshold": threshold and asdict(threshold),
        "summary": state.summary._asdict(),
        "distillation": state.distillation and state.distillation._asdict(),
    }
    arrays: dict[str, np.ndarray | None] = {"calibration.bias": state.calibration_bias}
    if stacking:
        arrays |= {"stacking.bias": stacking.bias, "stacking.has_examples": stacking.has_examples}
    groups: dict[str, Any] = {
        "head": stacking and stacking.head and (*stacking.head.scaler, stacking.head.weights),
        "out_of_fold": state.out_of_fold,
        "tuning": state.tuning,
    }
    for group, values in groups.items():
        arrays |= zip(_list_array_names(group), values, strict=True) if values else ()
    return Document.model_validate(document), {name: array for name, array in arrays.items() if array is not None}


def decode_state(document: Document, arrays: Arrays) -> FittedState:
    """Raise ValueError or KeyError if the document and the arrays are inconsistent."""
    if missing := Config.model_fields.keys() - document.config.keys():
        raise KeyError(min(missing))
    config = parse_settings(Config, document.config)
    _validate_arrays(arrays, len(config.labels))

    def get_group(group: str) -> list[Any]:
        names = _list_array_names(group)
        return [arrays[name] for name in names] if arrays.keys() & set(names) else []

    stacking = None
    if document.multipliers is not None:
        head = LinearHead(FeatureScaler(*parts[:2]), parts[2]) if (parts := get_group("head")) else None
        stacking = Stacking(document.multipliers, arrays["stacking.bias"], head, arrays.get("stacking.has_examples"))
    model, threshold = document.model, document.precision_threshold
    state = FittedState(
        config=config,
        model=ModelIdentity(ModelSpec(model.name, model.revision, model.dtype), model.fingerprint),
        scorers=document.scorers,
        stages=tuple(Stage(**dict(stage)) for stage in document.stages),
        demonstrations=tuple(Example(*example) for example in document.demonstrations),
        calibration_bias=arrays.get("calibration.bias"),
        verifier_weights=document.verifier_weights,
        stacking=stacking,
        tuning=TuningResult(*parts) if (parts := get_group("tuning")) else None,
        out_of_fold=OutOfFoldPredictions(*parts) if (parts := get_group("out_of_fold")) else None,
        uncertain_hashes=document.uncertain_hashes,
        precision_threshold=PrecisionThreshold(**dict(threshold)) if threshold else None,
        summary=TrainingSummary(**dict(document.summary)),
        distillation=DistillationSummary(**dict(document.distillation)) if document.distillation else None,
        classes=document.classes,
        transliterates_prompts=document.transliterates_prompts,
    )
    _validate_state(state, has_stacking_arrays="stacking.bias" in arrays)
    return state


def parse_settings[Settings: Config](settings_class: type[Settings], stored: Mapping[str, Any]) -> Settings:
    """Refuse the values that a task file would convert, such as true for a number, since no checkpoint stores them."""
    settings, equivalent_types = settings_class(**stored), {int: float, list: tuple}
    for name, value in stored.items():
        stored_type, parsed_type = type(value), type(getattr(settings, name))
        if equivalent_types.get(stored_type, stored_type) is not equivalent_types.get(parsed_type, parsed_type):
            raise ValueError(f"the setting {name!r} has the wrong type")
    return settings


def _list_array_names(group: str) -> list[str]:
    return [name for name in _ARRAY_LAYOUTS if name.startswith(f"{group}.")]


def _validate_arrays(arrays: Arrays, label_count: int) -> None:
    sizes = {"labels": label_count}
    if "head.mean" in arrays:
        sizes["features"] = arrays["head.mean"].size
    for name, array in arrays.items():
        kind, dimensions = _ARRAY_LAYOUTS[name]
        shape = tuple(map(sizes.setdefault, dimensions, array.shape)) if dimensions else array.shape
        if array.dtype.kind != kind or array.shape != shape or len(dimensions or shape) != array.ndim:
            raise ValueError(f"the array {name} of shape {array.shape} does not match the labels or the other arrays")


def _validate_state(state: FittedState, *, has_stacking_arrays: bool) -> None:
    config = state.config
    examples = [*state.demonstrations]
    examples += [example for spec in state.scorers.values() for example in getattr(spec, "demonstrations", None) or ()]
    components = {RANKING, VERIFICATION} if config.multi_label else set(state.scorers)
    reweighted = state.stacking.multipliers.keys() - {BIAS} if state.stacking else set()
    threshold = state.precision_threshold
    uses_encoders = any(isinstance(spec, EntailmentSpec | EmbeddingSpec) for spec in state.scorers.values())
    checks = {
        "tuning": bool(config.tuning) == bool(state.tuning),
        "correction": not config.has_calibration or state.calibration_bias is not None,
        "summary": len(state.summary.effective_sample_sizes) == len(config.labels) * (config.method == "posterior"),
        "precision": config.precision == (threshold and threshold.target_precision),
        "multipliers": has_stacking_arrays == bool(state.stacking) and reweighted in (set(), components),
        "verifier_weights": len(state.verifier_weights) == (2 if uses_encoders else 3)
        or not (state.verifier_weights or uses_verifier(config)),
        "stages": uses_encoders or not any(stage.language for stage in state.stages),
        "classes": state.classes is None or set(validate_labels(state.classes)) == set(config.labels),
        "demonstrations": all(
            record.keys() == set(config.fields) and labels and labels[0] in config.labels for record, labels in examples
        ),
    }
    for name, is_consistent in checks.items():
        if not is_consistent:
            raise ValueError(f"the entry {name!r} does not match the rest")
