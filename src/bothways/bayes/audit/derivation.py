"""Tests the derivation of the channel method: P(Suffix = x | Prefix = v) = P(Prefix = x | Suffix = v).

By Bayes' rule, ln P(Prefix = x | Suffix = v) = direct(x, v) + ln P(Prefix = x) - ln P(Suffix = v). So the derivation
needs channel - direct = a(x) + b(v), which is to have no interaction, and then b(v) = -ln P(Suffix = v).
"""

from typing import Literal, NamedTuple

import numpy as np

from bothways.bayes.audit.statistics import GAP_TOLERANCE, LABEL_AXIS, ROW_AXIS, center_scores, compute_margins
from bothways.config.settings import EvidenceSource
from bothways.models.protocols import FloatArray

# "holds up to bias" has no interaction, but b(v) matches the evidence under none of the priors that were tried.
type Verdict = Literal["holds", "holds up to bias", "fails", "untested"]


class Evidence(NamedTuple):
    """ln P(Suffix = v) for each label v: the mean direct likelihood of `text_count` prefixes."""

    source: EvidenceSource
    text_count: int
    log_values: FloatArray
    effective_sample_sizes: FloatArray

    def refit(self, direct: FloatArray, log_weights: FloatArray | float = 0.0) -> FloatArray:
        """Return the log evidence, up to a constant, had the texts been the rows of `direct` with these weights."""
        if self.source == "model":
            return self.log_values
        return np.asarray(np.logaddexp.reduce(direct + np.reshape(log_weights, (-1, 1)), ROW_AXIS, keepdims=True))


def compute_interactions(differences: FloatArray) -> FloatArray:
    """Center channel - direct, of shape (row_count, verbalizer_count), over both axes. It is scaled as margins are."""
    return compute_margins(center_scores(differences, ROW_AXIS))


def remove_interactions(direct: FloatArray, channel: FloatArray) -> FloatArray:
    """Return direct + a(x) + b(v), with the a and b that fit `channel` best in least squares."""
    return channel - center_scores(center_scores(channel - direct, ROW_AXIS))


def compute_evidence_gap(direct: FloatArray, channel: FloatArray, log_evidence: FloatArray) -> FloatArray:
    """Return the largest margin of b(v) + ln P(Suffix = v), where b(v) is the mean of channel - direct."""
    margins = compute_margins((channel - direct).mean(axis=ROW_AXIS, keepdims=True) + log_evidence)
    return np.asarray(np.abs(margins).max(axis=(ROW_AXIS, LABEL_AXIS)))


def judge_derivation(interactions: FloatArray, evidence_gaps: list[float]) -> Verdict:
    """The scores have no sampling error, so one interaction above GAP_TOLERANCE refutes the derivation."""
    if np.abs(interactions).max() > GAP_TOLERANCE:
        return "fails"
    return "holds" if min(evidence_gaps) <= GAP_TOLERANCE else "holds up to bias"
