"""From the scores of both orders to each method's decisions, and to the statistics of an Audit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bothways.bayes.audit.accuracy import estimate_auc, estimate_skewed_accuracies
from bothways.bayes.audit.derivation import (
    Evidence,
    compute_evidence_gap,
    compute_interactions,
    judge_derivation,
    remove_interactions,
)
from bothways.bayes.audit.orders import Factors
from bothways.bayes.audit.statistics import (
    Estimate,
    bootstrap_statistic,
    compute_correlation,
    compute_margins,
    compute_mean,
    compute_median_magnitude,
    compute_slope,
    estimate_proportion,
    widen_interval,
)
from bothways.config.config import Config
from bothways.data.records import Record
from bothways.inference.decision import find_top_labels
from bothways.models.protocols import FloatArray, IntArray
from bothways.scorers.likelihood import logsumexp_by_label
from bothways.significance import compute_mcnemar_p_value
from bothways.training.calibration import estimate_evidence

UNLABELLED = -1
TRUE_POSTERIOR = "true_posterior"


class Analysis:
    """Each `measure_` method returns some fields of an Audit, and omits those that are undefined.

    For a text x and a verbalizer v, the methods' scores are, up to a constant per row:

        direct          P(Suffix = v | Prefix = x)
        channel         P(Suffix = x | Prefix = v), with equal weights on a label's verbalizers
        true_posterior  P(Prefix = x | Suffix = v)
        posterior       P(Prefix = v | Suffix = x), with the model's prior over the verbalizers
    """

    def __init__(
        self,
        factors: Factors,
        label_indices: IntArray,
        config: Config,
        records: Sequence[Record],
        model_evidence: Evidence | None,
    ) -> None:
        self._factors, self._labels = factors, config.labels
        self._pool = partial(logsumexp_by_label, label_indices=label_indices)
        self._bootstrap = partial(bootstrap_statistic, seed=config.seed)
        self._log_weights = -np.log(np.bincount(label_indices))[label_indices]
        self._rows = rows = np.flatnonzero([not status.exclusion for status in factors.statuses])
        self._has_prior = not np.isnan(factors.text_prior[rows]).any()
        # One text has no interaction, and is the only prefix of its own evidence.
        self._has_several_texts = len({tuple(records[row].values()) for row in rows.tolist()}) > 1
        direct = self._pool(factors.direct[rows])
        self._evidence = model_evidence or Evidence("texts", len(rows), *estimate_evidence(direct))
        self._scores = {"direct": direct, "channel": self._pool(factors.channel[rows] + self._log_weights)}
        if self._has_several_texts or model_evidence:
            self._scores[TRUE_POSTERIOR] = direct - self._evidence.log_values
        if self._has_prior:
            self._scores["posterior"] = self._pool((factors.label_prior + factors.channel)[rows])
        self._predictions = {method: find_top_labels(scores, self._labels) for method, scores in self._scores.items()}

    def list_decisions(self) -> dict[str, list[str | None]]:
        """Return each method's label for each row, or None for an excluded row."""
        decisions = np.full((len(self._predictions), len(self._factors.statuses)), None)
        decisions[:, self._rows] = np.array(self._labels, dtype=object)[np.array(list(self._predictions.values()))]
        return dict(zip(self._predictions, decisions.tolist(), strict=True))

    def measure_derivation(self) -> dict[str, Any]:
        predictions, evidence = self._predictions, self._evidence
        fields: dict[str, Any] = {
            "evidence": evidence,
            "differs_from_direct": {
                method: _complement(self._estimate_agreement(method, predictions["direct"]))
                for method in predictions
                if method != "direct"
            },
        }
        if TRUE_POSTERIOR in predictions:
            agreement = self._estimate_agreement(TRUE_POSTERIOR, predictions["channel"])
            fields["channel_differs_from_true_posterior"] = _complement(agreement)
        if not self._has_several_texts:
            return fields
        # The derivation is a claim about strings, so the interaction is by verbalizer.
        direct, channel = self._factors.direct[self._rows], self._factors.channel[self._rows]
        additive = find_top_labels(self._pool(remove_interactions(direct, channel) + self._log_weights), self._labels)
        pooled = self._scores["direct"], self._scores["channel"]
        evidence_gap = self._bootstrap(
            lambda direct, channel: compute_evidence_gap(direct, channel, evidence.refit(direct)), *pooled
        )
        gaps = [evidence_gap.value]
        if self._has_prior:  # where the texts are all the prefixes that there are, the model's prior gives the evidence
            log_evidence, _ = estimate_evidence(pooled[0] + self._factors.text_prior[self._rows])
            gaps.append(float(compute_evidence_gap(*pooled, log_evidence)))
        return fields | {
            "derivation": judge_derivation(compute_interactions(channel - direct), gaps),
            "interaction": self._bootstrap(
                lambda differences: compute_median_magnitude(compute_interactions(differences)), channel - direct
            ),
            "changed_by_interaction": estimate_proportion(additive != predictions["channel"]),
            "evidence_gap": evidence_gap,
        }

    def measure_order_gap(self) -> dict[str, Any]:
        factors = self._factors
        text_first = self._pool(factors.text_prior + factors.direct)
        label_first = self._pool(factors.label_prior + factors.channel)
        fields = {"text_first": text_first, "label_first": label_first}
        if not self._has_prior:
            return fields
        gap = (text_first - label_first)[self._rows]
        margins = compute_margins(text_first[self._rows]), compute_margins(label_first[self._rows])
        return fields | {
            "mean_gap": self._bootstrap(compute_mean, gap),
            "median_abs_gap": self._bootstrap(compute_median_magnitude, gap),
            "label_dependent_gap": self._bootstrap(compute_median_magnitude, compute_margins(gap)),
            "correlation": self._bootstrap(compute_correlation, *margins),
            "slope": self._bootstrap(compute_slope, *margins),
        }

    def measure_accuracy(self, all_y_true: IntArray) -> dict[str, Any]:
        y_true = all_y_true[self._rows]
        if not (is_labelled := y_true != UNLABELLED).any():
            return {}
        y_labelled = y_true[is_labelled]
        scores = {method: values[is_labelled] for method, values in self._scores.items()}
        channel, direct = (self._predictions[method][is_labelled] == y_labelled for method in ("channel", "direct"))

        def get_scores(method: str, log_weights: FloatArray) -> FloatArray:
            if method != TRUE_POSTERIOR:
                return scores[method]
            return scores["direct"] - self._evidence.refit(scores["direct"], log_weights)

        return {
            "labelled_row_count": len(y_labelled),
            "accuracy": {method: self._estimate_agreement(method, y_true) for method in scores},
            "auc": {method: estimate_auc(values, y_labelled) for method, values in scores.items()},
            "skewed_accuracy": {
                method: estimate_skewed_accuracies(partial(get_scores, method), y_labelled, self._labels)
                for method in scores
            },
            "channel_gain": self._bootstrap(compute_mean, (channel.astype(float) - direct)[:, None]),
            "channel_gain_p_value": compute_mcnemar_p_value(channel, direct),
        }

    def _estimate_agreement(self, method: str, targets: IntArray) -> Estimate:
        """Return how often `method` picks the target, on the rows that have one."""
        estimate = estimate_proportion((self._predictions[method] == targets)[targets != UNLABELLED])
        if method != TRUE_POSTERIOR or self._evidence.source == "model":
            return estimate

        # A few rows dominate the evidence, so the rows are not independent: each resample gets its own evidence.
        def compute_agreement(direct: FloatArray, targets: IntArray) -> FloatArray:
            is_match = (direct - self._evidence.refit(direct)).argmax(axis=-1) == targets
            with np.errstate(invalid="ignore"):  # a resample may have no target
                return np.asarray(is_match.sum(axis=-1) / (targets != UNLABELLED).sum(axis=-1))

        return widen_interval(estimate, self._bootstrap(compute_agreement, self._scores["direct"], targets))


def _complement(fraction: Estimate) -> Estimate:
    return Estimate(1 - fraction.value, 1 - fraction.high, 1 - fraction.low)
