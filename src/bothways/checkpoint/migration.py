"""The earlier versions of a saved classifier. Each migrates to the next, with the same predictions."""

from typing import Any

import numpy as np
from pydantic import BaseModel, StrictFloat, StrictInt, TypeAdapter

from bothways.checkpoint.schema import Arrays, parse_settings
from bothways.config.task import Task, parse_examples
from bothways.models.spec import ModelSpec

# Version 1 omits the settings that have its default values.
_VERSION_1_DEFAULTS: dict[str, Any] = {
    "method": "auto",
    "chat": True,
    "prior": "uniform",
    "correction": None,
    "content_free": ("N/A", "", "[MASK]"),
    "per_token": False,
    "min_probability": 0.0,
    "draw": "balanced",
    "demonstrations": "concat",
    "show": "pairs",
    "seed": 0,
    "separator": "\n\n",
    "end_token": False,
    "overflow": "shorten",
    "steps": 100,
    "batch_size": 8,
    "soft_tokens": 20,
}
_VERSION_1_ARRAY_NAMES = {
    "offsets": "calibration.bias",
    "learned.offsets": "stacking.bias",
    "learned.known": "stacking.has_examples",
    "learned.centre": "head.mean",
    "learned.spread": "head.scale",
    "learned.weights": "head.weights",
    "learned.log_probabilities": "out_of_fold.log_probabilities",
    "learned.truth": "out_of_fold.y_true",
    "learned.fingerprints": "out_of_fold.text_hashes",
    "checks.log_probabilities": "out_of_fold.log_probabilities",
    "checks.truth": "out_of_fold.y_true",
    "checks.fingerprints": "out_of_fold.text_hashes",
    "tuning.weights": "tuning.weights",
    "tuning.losses": "tuning.losses",
}


class _Stage(BaseModel):
    views: list[str]
    weights: dict[str, StrictFloat]
    most_labels: StrictInt | None
    sure: StrictFloat | None


class _Learned(BaseModel):
    multipliers: dict[str, StrictFloat]
    demonstrations: list[dict[str, str]]
    findings: dict[str, float]


class _Cutoff(BaseModel):
    wanted: float
    threshold: StrictFloat | None
    examples: int
    answers: int
    right: int
    coverage: float


class _Fitted(BaseModel):
    stages: list[_Stage]
    check: list[StrictFloat] | None
    learned: _Learned | None
    cutoff: _Cutoff | None = None
    classes: list[Any] | None = None
    witness: list[float] = []


class _DocumentV1(BaseModel):
    model: str
    revision: str | None
    fitted: _Fitted
    task: dict[str, Any]


def migrate_checkpoint(stored: dict[str, Any], arrays: Arrays, version: int) -> tuple[dict[str, Any], Arrays]:
    """Return the document and the arrays of a checkpoint of `version` in the current version."""
    for source_version, migrate in enumerate((_migrate_version_1, _migrate_version_2, _migrate_version_3), start=1):
        if version <= source_version:
            stored, arrays = migrate(stored, arrays)
    return stored, arrays


def _migrate_version_1(stored: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    old = _DocumentV1.model_validate(stored)
    fitted, learned, cutoff = old.fitted, old.fitted.learned, old.fitted.cutoff
    TypeAdapter(list[dict[str, str]]).validate_python(old.task.get("examples", []))
    task = parse_settings(Task, _VERSION_1_DEFAULTS | old.task)
    demonstrations = task.to_dataset().labelled
    config = task.to_config().replace(model=None)
    if config.draw == "all":  # version 1 stored this in place of the user's `shots`, with the demonstrations alone
        config = config.replace(draw="balanced", shots=len(demonstrations))
    added_demonstrations = parse_examples(learned.demonstrations if learned else [], config)

    def migrate_scorer(name: str) -> dict[str, Any]:
        if name in ("keywords", "spelling"):
            return {"kind": "keywords" if name == "keywords" else "lexical", "model": None}
        base_name = name.removesuffix(" with demonstrations")
        return {
            "kind": "likelihood",
            "model": None,
            "direction": "direct" if base_name == "reworded" else base_name,
            "normalized": config.method == "auto",
            "reworded": base_name == "reworded",
            "demonstrations": None if base_name == name else added_demonstrations,
        }

    spec, findings = ModelSpec.from_revision(old.model, old.revision), learned.findings if learned else {}
    document = {
        "config": config.model_dump(),
        "classes": fitted.classes,
        "model": {"name": spec.name, "revision": spec.revision, "dtype": spec.dtype, "fingerprint": fitted.witness},
        "scorers": {name: migrate_scorer(name) for stage in fitted.stages for name in stage.views},
        "stages": [
            {
                "scorers": stage.views,
                "weights": stage.weights,
                "top_k": stage.most_labels,
                "early_exit_threshold": stage.sure,
            }
            for stage in fitted.stages
        ],
        "demonstrations": demonstrations,
        "transliterates_prompts": False,
        "verifier_weights": fitted.check or (),
        "multipliers": learned and learned.multipliers,
        "uncertain_hashes": task.doubted,
        "precision_threshold": cutoff
        and {
            "target_precision": cutoff.wanted,
            "threshold": cutoff.threshold,
            "example_count": cutoff.examples,
            "prediction_count": cutoff.answers,
            "correct_count": cutoff.right,
            "coverage": cutoff.coverage,
        },
        "summary": {
            "example_count": findings.get("examples", 0),
            "head_weight": findings.get("head_weight", 0.0),
            "adaptation_text_count": findings.get("texts", 0),
            "adaptation_strength": findings.get("trust"),
        },
    }
    # Version 1 stored a bias of zeros where there is no correction.
    if arrays["offsets"].shape != (len(config.labels),):
        raise ValueError("the labels do not match the weights")
    array_names = (name for name in arrays if name != "offsets" or config.correction or arrays[name].any())
    return document, {_VERSION_1_ARRAY_NAMES[name]: arrays[name] for name in array_names}


def _migrate_version_2(stored: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Version 3 adds the posterior method's entries, and the language of a stage."""
    summary = {"evidence_source": None, "evidence_text_count": 0, "effective_sample_sizes": ()} | stored["summary"]
    document = stored | {
        "config": {"evidence": None} | stored["config"],
        "stages": [{"language": None} | stage for stage in stored["stages"]],
        "summary": summary,
    }
    return document, arrays


def _migrate_version_3(stored: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Version 4 adds three settings, the summary of a student's distillation, and the hashes of tuning's examples."""
    config = {"language_model": None, "ordinal": False, "parents": {}} | stored["config"]
    hashes = {"tuning.text_hashes": np.empty(0, np.int64)} if "tuning.weights" in arrays else {}
    return stored | {"config": config, "distillation": None}, {**arrays, **hashes}
