"""A lower confidence limit for the mean of non-negative variables, whatever their distribution.

Importance weights are heavy-tailed, so a sample variance cannot show what every run has missed, and no upper limit
exists short of the trivial one. A lower limit does: for a bet b in [0, 1], the product of 1 - b + b X / mean over
independent draws X is a non-negative martingale. By Ville's inequality it ever exceeds 1 / alpha with probability at
most alpha, so the number of draws may depend on their values.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from bothways.models.protocols import FloatArray

_BETS = np.array([[0.2], [0.5], [0.8], [0.95]])  # the wealth is averaged over these
_MAX_DEPTH = 50.0  # nats below the largest draw; a lower limit than that is reported as 0


def compute_log_lower_limit(log_values: FloatArray, error_rate: float) -> float:
    """Return the log of a limit that exceeds the mean of exp(`log_values`) with probability at most `error_rate`."""

    def compute_log_excess_wealth(log_mean: float) -> float:
        log_wealth = np.logaddexp(np.log1p(-_BETS), np.log(_BETS) + log_values - log_mean).sum(axis=1)
        return float(logsumexp(log_wealth)) + math.log(error_rate / len(_BETS))

    highest = float(log_values.max())
    if highest == -math.inf or compute_log_excess_wealth(highest - _MAX_DEPTH) <= 0:
        return -math.inf
    return float(brentq(compute_log_excess_wealth, highest - _MAX_DEPTH, highest))
