"""The result of summing over a support, whether by a list of candidates, by enumeration or by sampling."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logsumexp

from bothways.models.protocols import FloatArray, TokenIds

type Kind = Literal["exact", "bounded", "estimated"]


class LogInterval(NamedTuple):
    """A logarithm, with its certified bounds, or with a lower 95% confidence limit and `high` infinite."""

    low: float
    value: float
    high: float

    @classmethod
    def from_value(cls, value: float) -> "LogInterval":
        return cls(value, value, value)

    def clip_below(self, minimum: float) -> "LogInterval":
        return LogInterval(*(max(value, minimum) for value in self))

    def subtract(self, other: "LogInterval") -> "LogInterval":
        return LogInterval(self.low - other.high, self.value - other.value, self.high - other.low)


@dataclass(frozen=True)
class Summation:
    """The prefixes p that were scored to the end of the suffix s, and two sums over the whole support."""

    kind: Kind
    converged: bool
    prefixes: list[TokenIds]
    log_prior: FloatArray  # ln P(Prefix = p), not renormalised over the support
    log_likelihood: FloatArray  # ln P(Suffix = s | Prefix = p)
    log_weight: FloatArray  # each prefix's term of log_joint_sum; an importance weight if the prefix was sampled
    log_joint_sum: LogInterval  # ln P(Prefix is in the support, Suffix = s)
    log_prior_sum: LogInterval  # ln P(Prefix is in the support)
    evaluation_count: int | None = None
    run_count: int | None = None
    effective_sample_size: float | None = None

    def add_prefixes(self, prefixes: list[TokenIds], log_prior: FloatArray, log_likelihood: FloatArray) -> "Summation":
        """Return a copy with further distinct prefixes, in which the joint sum is at least that of all scored ones.

        An estimate already stands for the prefixes that it did not sample, so it changes only if they refute it.
        """
        log_joint, joint_sum = log_prior + log_likelihood, self.log_joint_sum
        log_added = float(logsumexp(log_joint))
        log_scored = float(np.logaddexp(logsumexp(self.log_prior + self.log_likelihood), log_added))
        if log_scored > joint_sum.value:
            value = float(np.logaddexp(joint_sum.value, log_added))
            joint_sum = LogInterval(joint_sum.low, value, max(joint_sum.high, value))
        return replace(
            self,
            prefixes=self.prefixes + prefixes,
            log_prior=np.concatenate([self.log_prior, log_prior]),
            log_likelihood=np.concatenate([self.log_likelihood, log_likelihood]),
            log_weight=np.concatenate([self.log_weight, log_joint]),
            log_joint_sum=joint_sum.clip_below(log_scored),
        )
