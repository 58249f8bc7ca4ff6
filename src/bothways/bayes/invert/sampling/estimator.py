"""One sum over prefixes, estimated in rounds of independent runs.

A round sums exactly the prefixes that were scored before it, and samples the rest. Its twists and its exact terms are
fixed when it starts, and only the last round gives the estimate, so neither learning nor searching adds a bias.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, stdtrit

from bothways.bayes.invert.sampling.confidence import compute_log_lower_limit
from bothways.bayes.invert.sampling.evaluator import Evaluator
from bothways.bayes.invert.sampling.moves import LocalSearch, score_moves
from bothways.bayes.invert.sampling.particles import Particles, Proposal
from bothways.bayes.invert.sampling.plan import plan_stages
from bothways.bayes.invert.sampling.swapped_beam import SwappedBeamSearch
from bothways.bayes.invert.sampling.twist import BigramModel, BlankTwists
from bothways.bayes.invert.support import Support
from bothways.models.protocols import FloatArray, TokenIds


class PrefixScores(NamedTuple):
    log_filled: float  # the model's ln P of the tokens up to the end of the last blank
    log_prior: float  # that of the whole prefix, times its number of layouts
    log_likelihood: float
    layout_count: int


class SumEstimator:
    """Estimates P(Prefix is in the support, Suffix = suffix). An empty suffix gives the support's prior mass."""

    def __init__(self, evaluator: Evaluator, support: Support, suffix: TokenIds, rng: np.random.Generator) -> None:
        self._evaluator, self._support, self.suffix, self._rng = evaluator, support, suffix, rng
        self.scores: dict[TokenIds, PrefixScores] = {}  # of each complete prefix, without its fixed ending
        self.exact_count = 0  # the first entries of `scores`, which the current round does not sample
        self.runs: list[Particles] = []

    @property
    def log_joints(self) -> FloatArray:
        return np.array([scores.log_prior + scores.log_likelihood for scores in self.scores.values()])

    @property
    def is_exhausted(self) -> bool:
        return sum(scores.layout_count for scores in self.scores.values()) == self._support.size

    def start_round(self, particle_count: int, *, is_beam_search: bool = False) -> None:
        """Fit the twists, and fix the exact terms. The runs of a beam search are not estimates."""
        self.exact_count, self.runs, self._log_exact_sum = len(self.scores), [], compute_log_sum(self.log_joints)
        excluded: dict[TokenIds, list[int]] = {}
        for tokens in self.scores:
            excluded.setdefault(tokens[:-1], []).append(tokens[-1])
        self._bigram_model = BigramModel(self._evaluator.features, self._evaluator.observations)
        twists = self._bigram_model.compute_twists(self._support.blanks, plan_stages(self._support, self.suffix))
        rng = None if is_beam_search else self._rng
        self._proposal = Proposal(self._evaluator, self._support, self.suffix, particle_count, twists, excluded, rng)

    def add_run(self) -> None:
        self.runs.append(self._proposal.sample_particles())
        self._add_scores(self.runs[-1])

    def search_swapped(self, width: int, candidate_count: int) -> None:
        """Score the best new prefixes of a beam search of `width` under the value-swapped distribution."""
        evaluator = self._evaluator
        if evaluator.swapped_context:
            search = SwappedBeamSearch(evaluator.model, evaluator.swapped_context, self._support, self.suffix, width)
            candidates = [tokens for tokens in search.rank_prefixes() if tokens not in self.scores][:candidate_count]
            # A proposal without twists prunes them only by the tokens that have been scored.
            twists = [BlankTwists([], [], [])]
            beam = Proposal(evaluator, self._support, self.suffix, 0, twists, {}, None)
            self._add_scores(score_moves(beam, [((), tokens, 0.0) for tokens in candidates]))

    def search_locally(self, budget: float, move_cost: int) -> None:
        """Spend up to `budget` evaluations on moves from the best prefixes. A move costs at most `move_cost`."""
        self.start_round(0, is_beam_search=True)
        log_joints = dict(zip(self.scores, self.log_joints.tolist(), strict=True))
        for particles in LocalSearch(self._proposal, self._bigram_model, log_joints).iter_batches(budget, move_cost):
            self._add_scores(particles)

    def compute_log_mean(self) -> float:
        """Return the log of an unbiased estimate, which is a lower bound in expectation."""
        return self._compute_log_mean(self.runs)

    def compute_relative_error(self) -> float:
        """Return the half-width of Student's 95% interval, relative to the mean. Heavy tails make it too small."""
        ratios = np.exp(_compute_log_sums(self.runs) - self.compute_log_mean())
        return float(stdtrit(len(ratios) - 1, 0.975) * ratios.std(ddof=1) / math.sqrt(len(ratios)))

    def compute_lower_limit(self, error_rate: float) -> float:
        """Return a limit that exceeds the log sum with a probability of at most `error_rate`."""
        log_limit = compute_log_lower_limit(_compute_log_sums(self.runs), error_rate)
        return float(np.logaddexp(self._log_exact_sum, log_limit))

    def estimate_upper_bound(self, reference: Sequence[TokenIds]) -> float:
        """Return an upper bound in expectation on the log sum, given each blank's tokens in an exact posterior sample.

        Conditioning one run on it weights each outcome by its estimate Z', so E[1 / Z'] = 1 / Z, and E[ln Z'] >= ln Z.
        The proposal is already fixed, and this run changes neither the estimate nor the scored prefixes.
        """
        parts = (ids + blank.following_ids for ids, blank in zip(reference, self._support.blanks, strict=True))
        if self._proposal.is_excluded(self._support.strip_ending(tuple(chain.from_iterable(parts)))):
            return self.compute_log_mean()
        return self._compute_log_mean([self._proposal.sample_particles(reference), *self.runs[1:]])

    def _compute_log_mean(self, runs: list[Particles]) -> float:
        return float(np.logaddexp(self._log_exact_sum, compute_log_sum(_compute_log_sums(runs)) - math.log(len(runs))))

    def _add_scores(self, particles: Particles) -> None:
        support, columns = self._support, (particles.log_filled, particles.log_ending, particles.log_likelihood)
        for tokens, log_filled, log_ending, log_likelihood in zip(particles.tokens, *columns, strict=True):
            if tokens not in self.scores:
                count = support.count_layouts(tokens + support.blanks[-1].following_ids)
                log_prior = log_filled + log_ending + math.log(count)
                self.scores[tokens] = PrefixScores(log_filled, log_prior, log_likelihood, count)


def compute_log_sum(log_values: FloatArray) -> float:
    return float(logsumexp(log_values)) if len(log_values) else -math.inf


def _compute_log_sums(runs: list[Particles]) -> FloatArray:
    return np.array([compute_log_sum(run.log_weight) for run in runs])
