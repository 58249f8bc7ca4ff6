"""`Choices`: the public summary of what fitting selected."""

from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from bothways.errors import format_list
from bothways.inference.state import FittedState
from bothways.inference.threshold import PrecisionThreshold
from bothways.significance import compute_wilson_interval


@dataclass(frozen=True)
class Choices:
    """The scorers and their weights, what fitting selected, and the estimated accuracy. `str` describes them."""

    stages: list[dict[str, Any]]  # each with the keys "views", "weights", "most_labels", "sure" and "language"
    demonstrations: int
    examples: int  # that the stacking layer was trained on
    head_weight: float
    accuracy: float | None  # by cross-validation on the examples
    accuracy_interval: tuple[float, float] | None  # 95%
    labels_without_examples: list[str]
    adapted_to: int  # the number of unlabelled texts
    adaptation: float | None  # its strength from 0 to 1, which is low if one label dominates the texts
    cutoff: PrecisionThreshold | None
    effective_sample_sizes: dict[str, float]  # by label, of the evidence of method="posterior"

    @classmethod
    def from_state(cls, state: FittedState) -> Self:
        multipliers, summary = state.stacking.multipliers if state.stacking else {}, state.summary
        stages = [
            {
                "views": stage.scorers,
                "weights": {name: weight * multipliers.get(name, 1) for name, weight in stage.weights.items()},
                "most_labels": stage.top_k,
                "sure": stage.early_exit_threshold,
                "language": stage.language,
            }
            for stage in state.stages
        ]
        added_count = max(len(getattr(spec, "demonstrations", None) or ()) for spec in state.scorers.values())
        is_correct, missing_labels = np.empty(0, dtype=bool), []
        if summary.example_count and state.out_of_fold and (validation := state.validation):
            guesses = state.decision_rule.guess_labels(np.exp(validation.log_probabilities))
            is_correct = (guesses == validation.y_true).all(axis=1)
            missing_labels = list(compress(state.config.labels, ~state.out_of_fold.y_true.any(axis=0)))
        correct_count, row_count = int(is_correct.sum()), len(is_correct)
        return cls(
            stages=stages,
            demonstrations=len(state.demonstrations) + added_count,
            examples=summary.example_count,
            head_weight=summary.head_weight,
            accuracy=correct_count / row_count if row_count else None,
            accuracy_interval=compute_wilson_interval(correct_count, row_count) if row_count else None,
            labels_without_examples=missing_labels,
            adapted_to=summary.adaptation_text_count,
            adaptation=summary.adaptation_strength,
            cutoff=state.precision_threshold,
            effective_sample_sizes=dict(zip(state.config.labels, summary.effective_sample_sizes, strict=False)),
        )

    def __str__(self) -> str:
        previous = [{}, *self.stages]
        lines = [
            _format_stage(stage, is_first=earlier.get("language", "") != stage["language"])
            for earlier, stage in zip(previous, self.stages, strict=False)
        ]
        if self.examples:
            head = f"a head on hidden states (weight {self.head_weight:.2g})" if self.head_weight else "no head"
            lines.append(
                f"Cross-validation chose these weights, {head} and {self.demonstrations or 'no'} demonstrations."
            )
        return "\n".join([*lines, *self.format_findings()])

    def format_findings(self) -> list[str]:
        """Return the lines of `str` that are not about the scorers' weights."""
        lines = []
        if self.adaptation is not None:
            reason = "" if self.adaptation > 0.5 else ", since they are few or one label seems to dominate them"
            lines.append(f"Adapted to {self.adapted_to:,} texts, at {self.adaptation:.0%} of full strength{reason}.")
        if self.accuracy is not None and self.accuracy_interval:
            low, high = self.accuracy_interval
            lines.append(
                f"Learned from {self.examples:,} examples. "
                f"Estimated accuracy on texts like them: {self.accuracy:.0%} ({low:.0%} to {high:.0%})."
            )
        if sizes := self.effective_sample_sizes:
            label = min(sizes, key=sizes.__getitem__)
            lines.append(f"The evidence's smallest effective sample size is {sizes[label]:,.1f}, for {label!r}.")
        if self.labels_without_examples:
            lines.append(f"No example has the label {format_list(self.labels_without_examples)}: it is judged by name.")
        return [*lines, *(str(self.cutoff).splitlines() if self.cutoff else [])]


def _format_stage(stage: dict[str, Any], *, is_first: bool) -> str:
    first_rows = {None: "Every row", "english": "Every English row", "other": "Every row in another language"}
    rows = (
        first_rows[stage["language"]] if is_first else f"If under {stage['sure']:.0%} sure" if stage["sure"] else "Then"
    )
    labels = f", for the {stage['most_labels']} likeliest labels" if stage["most_labels"] else ""
    terms = (f"{name} x {weight:.2g}" for name, weight in stage["weights"].items() if weight or is_first)
    return f"{rows}{labels}: {' + '.join(terms)}."
