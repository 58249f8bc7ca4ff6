"""`FittedState`: everything that, together with the model's weights, determines a classifier's predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.config.settings import EvidenceSource
from bothways.inference.cascade import Stage
from bothways.inference.decision import DecisionRule, build_decision_rule
from bothways.inference.stacking import Stacking
from bothways.inference.threshold import PrecisionThreshold
from bothways.models.protocols import FloatArray, IntArray
from bothways.models.spec import ModelIdentity
from bothways.scorers.protocol import ScorerSpec
from bothways.significance import compute_wilson_interval


class OutOfFoldPredictions(NamedTuple):
    """Each labelled example's prediction by a classifier that was not trained on it. The texts are not kept."""

    log_probabilities: FloatArray  # (example_count, label_count)
    y_true: NDArray[np.bool_]  # (example_count, label_count)
    text_hashes: IntArray


class TuningResult(NamedTuple):
    weights: NDArray[np.floating]
    losses: NDArray[np.floating]  # by step
    text_hashes: IntArray  # of the examples; empty if an earlier version saved the classifier


class TrainingSummary(NamedTuple):
    """Training statistics for reports. They do not affect predictions."""

    example_count: int = 0  # that the stacking layer was trained on
    head_weight: float = 0.0
    adaptation_text_count: int = 0
    adaptation_strength: float | None = None  # from 0 to 1
    evidence_source: EvidenceSource | None = None  # this and the next two describe the evidence of method="posterior"
    evidence_text_count: int = 0
    effective_sample_sizes: tuple[float, ...] = ()  # by label


class DistillationSummary(NamedTuple):
    """How a student was trained, and how often it gives its teacher's answer. `str` gives it in a sentence."""

    teacher_name: str
    training_text_count: int  # that the teacher labelled
    held_out_count: int
    agreement: float  # on the held-out texts
    fallback_margin: float  # in the job that trained the student, the teacher labels texts with a lower margin
    fallback_fraction: float  # of the held-out texts whose margin is below `fallback_margin`

    @property
    def agreement_interval(self) -> tuple[float, float]:
        return compute_wilson_interval(round(self.agreement * self.held_out_count), self.held_out_count)

    def __str__(self) -> str:
        low, high = self.agreement_interval
        return (
            f"A student learned from {self.training_text_count:,} texts that {self.teacher_name} labelled. They agree "
            f"on {self.agreement:.0%} of {self.held_out_count:,} other texts (95% interval: {low:.0%} to {high:.0%})."
        )


@dataclass(frozen=True, eq=False)
class FittedState:
    config: Config  # as the user gave it, without its models
    model: ModelIdentity  # of an ensemble, its language model
    scorers: Mapping[str, ScorerSpec]  # by the names that `stages` use
    stages: tuple[Stage, ...]
    demonstrations: tuple[Example, ...] = ()
    calibration_bias: FloatArray | None = None  # (label_count,), a correction or the log evidence; it is subtracted
    verifier_weights: tuple[float, ...] = ()
    stacking: Stacking | None = None
    tuning: TuningResult | None = None
    out_of_fold: OutOfFoldPredictions | None = None
    uncertain_hashes: tuple[int, ...] = ()  # as in Dataset
    precision_threshold: PrecisionThreshold | None = None
    summary: TrainingSummary = field(default_factory=TrainingSummary)
    distillation: DistillationSummary | None = None  # of a student
    classes: tuple[Any, ...] | None = None  # the sorted labels as a Python program passed them
    transliterates_prompts: bool = True  # False if the weights were fitted to prompts that contain unknown tokens

    @property
    def is_ensemble(self) -> bool:
        """Whether scorers have their own models, as those of the default classifier do."""
        return any(spec.model for spec in self.scorers.values())

    @property
    def decision_rule(self) -> DecisionRule:
        rule, fitted = build_decision_rule(self.config), self.precision_threshold
        if fitted is None:
            return rule
        if fitted.threshold is None:
            return replace(rule, unreachable_precision=fitted.target_precision)
        return replace(rule, threshold=fitted.threshold)

    @property
    def validation(self) -> OutOfFoldPredictions | None:
        """The out-of-fold predictions of the examples that are a random sample of the texts."""
        if self.out_of_fold is None:
            return None
        log_probabilities, y_true, text_hashes = self.out_of_fold
        is_random = ~np.isin(text_hashes, self.uncertain_hashes)
        return OutOfFoldPredictions(log_probabilities[is_random], y_true[is_random], text_hashes[is_random])
