"""Allocates the budget to pilot runs, a search, and rounds of sequential Monte Carlo."""

import itertools
import math
from bisect import bisect_right

import numpy as np

from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.sampling.estimator import SumEstimator, compute_log_sum
from bothways.bayes.invert.sampling.evaluator import MAX_PREAMBLE_LENGTH, Evaluator
from bothways.bayes.invert.sampling.plan import compute_max_run_cost
from bothways.bayes.invert.summation import LogInterval, Summation
from bothways.bayes.invert.support import Support
from bothways.models.protocols import SearchScorer, TokenIds

_ERROR_RATE = 0.05
_ROUNDING_ERROR = 1e-4  # of a sum of float32 probabilities
_MIN_RUNS, _MAX_RUNS, _PREFERRED_RUN_BUDGET = 4, 8, 3000  # per round; more runs tighten the confidence limit
_FEATURE_BUDGET, _FIRST_ROUND_BUDGET = 200, 3000  # evaluations
_MIN_CONVERGED_EVALUATIONS = 4800
# The fractions of the budget for the steps before the rounds. A large budget gives the rounds a larger share.
_PILOT_FRACTION, _BEAM_FRACTION, _LOCAL_FRACTION = 0.1, 0.1, 0.13
_SWAPPED_BEAM_FRACTION, _RESCORING_FRACTION = 0.35, 0.07
_MAX_EXPLORED_BUDGET, _LARGE_BUDGET_SHARE = 12_000, 1 / 4
_MAX_SEARCHED_LENGTH, _MIN_SEARCH_SCALE = 6, 0.15  # longer prefixes get a smaller search
_GROWTH_FACTOR = 3
_MIN_PARTICLES, _MAX_PARTICLES = 16, 20_000


class Sampler:
    """Estimates the evidence as the ratio of two sums: the joint probability and the support's prior mass."""

    def __init__(self, model: BudgetedModel, support: Support, suffix: TokenIds, seed: int) -> None:
        self._model, self._support, self._suffix = model, support, suffix
        evaluator, rng = Evaluator(model, support, suffix), np.random.default_rng(seed)
        self.joint = SumEstimator(evaluator, support, suffix, rng)
        self._prior = None if support.is_unconstrained else SumEstimator(evaluator, support, (), rng)
        self._estimators = [estimator for estimator in (self.joint, self._prior) if estimator]
        self._decoder = None
        if isinstance(model.lm.scorer, SearchScorer):
            max_length = len(support.context) + support.length + max(len(suffix), MAX_PREAMBLE_LENGTH)
            self._decoder = model.lm.scorer.create_decoder(min(max_length, model.lm.context_length))

    @property
    def min_budget(self) -> int:
        """The evaluations that the pilot runs and the smallest round need in the worst case."""
        run_cost = self._compute_max_cost(_MIN_PARTICLES)
        return _FEATURE_BUDGET + 2 * len(self._support.context) + (_MIN_RUNS + 4) * run_cost

    def run_rounds(self, tolerance: float) -> Summation:
        """Stop when the runs of a round agree on the evidence within `tolerance`, or when the budget is spent."""
        model, support = self._model, self._support
        model.decoder = self._decoder
        self._explore()
        cost_ratio = 1.0  # of the actual cost to the worst case
        for round_index in itertools.count():
            budget: float = _FIRST_ROUND_BUDGET * _GROWTH_FACTOR**round_index
            # A round takes the whole remaining budget if it would leave too little for a much larger round.
            if is_last := model.remaining_evaluations < 2 * _GROWTH_FACTOR * budget:
                budget = model.remaining_evaluations
            # Small runs of many steps lose diversity, and make small batches.
            run_count = _MAX_RUNS if support.mean_free_count == 1 else budget // _PREFERRED_RUN_BUDGET
            run_count = min(max(run_count, _MIN_RUNS), _MAX_RUNS)
            particle_count = self._plan_particle_count(budget / run_count / cost_ratio)
            max_cost = self._compute_max_cost(particle_count)
            max_runs = int(max(run_count, budget / max_cost / cost_ratio)) * (3 if is_last else 1)
            cost = self._run_round(particle_count, max_runs)
            cost_ratio = max(cost / len(self.joint.runs) / max_cost, cost_ratio / _GROWTH_FACTOR, 0.01)
            error = sum(estimator.compute_relative_error() for estimator in self._estimators)
            # After few evaluations, runs may agree only because all missed the same prefixes.
            is_explored = model.evaluation_count >= min(_MIN_CONVERGED_EVALUATIONS, support.size)
            is_exhausted = all(estimator.is_exhausted for estimator in self._estimators)
            converged = is_exhausted or (is_explored and error <= math.log1p(tolerance))
            if converged or model.remaining_evaluations <= cost or error == 0:
                break
        # Any round may be the last, so they share the error rate.
        return self._build_summation(_ERROR_RATE / (round_index + 1) / (round_index + 2), converged=converged)

    def _explore(self) -> None:
        """Train the twists and find prefixes of high weight: by pilot runs, beam searches and a local search."""
        support, budget = self._support, self._model.remaining_evaluations - _FEATURE_BUDGET
        budget = min(budget, max(_MAX_EXPLORED_BUDGET, _LARGE_BUDGET_SHARE * budget))
        # The longer the prefixes, the less of the sum the best ones hold.
        search_budget = budget * np.clip((_MAX_SEARCHED_LENGTH / support.mean_free_count) ** 4, _MIN_SEARCH_SCALE, 1)
        pilot, beam = (_PILOT_FRACTION * budget, False), (_BEAM_FRACTION * search_budget, True)
        is_one_token = support.mean_free_count == 1
        steps = [(2 * cost, is_beam) for cost, is_beam in (pilot, beam)] if is_one_token else [pilot, pilot, beam]
        for step_budget, is_beam_search in steps:
            for estimator in self._estimators:
                estimator.start_round(self._plan_particle_count(step_budget), is_beam_search=is_beam_search)
                estimator.add_run()
        if not is_one_token:
            spare_budget = self._model.remaining_evaluations - _MIN_RUNS * self._compute_max_cost(_MIN_PARTICLES)
            self._search(min(search_budget, spare_budget))

    def _search(self, budget: float) -> None:
        length = self._support.length - len(self._support.blanks[-1].following_ids)
        node_cost, repeat_count = (1, 1) if self._decoder else (length, 3)
        move_cost = (self._support.length + len(self._suffix)) * repeat_count
        width = int(_SWAPPED_BEAM_FRACTION * budget / node_cost / (length - 0.5))
        if width >= _MIN_PARTICLES:
            # Only half of the candidates survive each stage.
            self.joint.search_swapped(width, int(1.5 * _RESCORING_FRACTION * budget / move_cost))
        self.joint.search_locally(_LOCAL_FRACTION * budget, move_cost)

    def _run_round(self, particle_count: int, max_runs: int) -> int:
        """Make from 2 to `max_runs` runs, and return their evaluations."""
        model, initial_count, max_cost = self._model, self._model.evaluation_count, 0
        for estimator in self._estimators:
            estimator.start_round(particle_count)
        for run_count in range(max_runs):
            if run_count >= 2 and model.remaining_evaluations < max_cost:
                break
            count = model.evaluation_count
            for estimator in self._estimators:
                estimator.add_run()
            max_cost = max(max_cost, model.evaluation_count - count)
        return model.evaluation_count - initial_count

    def _compute_max_cost(self, particle_count: int) -> int:
        """Return the worst-case evaluations of one run of every estimator."""
        suffixes = [self._suffix] if self._support.is_unconstrained else [self._suffix, ()]
        has_decoder = self._decoder is not None
        return sum(
            compute_max_run_cost(self._support, ids, particle_count, has_decoder=has_decoder) for ids in suffixes
        )

    def _plan_particle_count(self, run_budget: float) -> int:
        counts = range(_MIN_PARTICLES, _MAX_PARTICLES + 1)
        index = bisect_right(counts, run_budget, key=self._compute_max_cost)
        return counts[max(index - 1, 0)]

    def _compute_prior_sum(self) -> LogInterval:
        """Return the estimate between certified bounds."""
        layout_count = self._support.layout_count
        if self._prior is None:
            return LogInterval.from_value(math.log(layout_count))
        if self._prior.is_exhausted:
            return LogInterval.from_value(compute_log_sum(self._prior.log_joints))
        log_filled, log_prior, _, counts = np.array(list((self._prior.scores | self.joint.scores).values())).T
        # Each layout has a mass of 1, less that of the continuations that differ from the fixed ending.
        high = math.log(layout_count * (1 + _ROUNDING_ERROR) - (counts * np.exp(log_filled) - np.exp(log_prior)).sum())
        low = compute_log_sum(log_prior)
        return LogInterval(low, float(np.clip(self._prior.compute_log_mean(), low, high)), high)

    def _build_summation(self, error_rate: float, *, converged: bool) -> Summation:
        joint, runs = self.joint, self.joint.runs
        _, log_prior, log_likelihood, _ = np.array(list(joint.scores.values())).T
        log_joint, indices = log_prior + log_likelihood, {tokens: index for index, tokens in enumerate(joint.scores)}
        log_terms = np.concatenate([run.log_weight for run in runs]) - math.log(len(runs))
        log_weight = np.where(np.arange(len(log_joint)) < joint.exact_count, log_joint, -np.inf)
        term_indices = np.array([indices[tokens] for run in runs for tokens in run.tokens], int)
        np.logaddexp.at(log_weight, term_indices, log_terms)
        log_scored_sum = compute_log_sum(log_joint)  # a certain lower bound, since these prefixes are distinct
        low = max(joint.compute_lower_limit(error_rate), log_scored_sum)
        joint_sum = LogInterval(low, joint.compute_log_mean(), math.inf).clip_below(low)
        log_sample_size = 2 * compute_log_sum(log_terms) - compute_log_sum(2 * log_terms)
        return Summation(
            kind="estimated",
            converged=converged,
            prefixes=[tokens + self._support.blanks[-1].following_ids for tokens in joint.scores],
            log_prior=log_prior,
            log_likelihood=log_likelihood,
            log_weight=log_joint if joint.is_exhausted else log_weight,
            log_joint_sum=LogInterval.from_value(log_scored_sum) if joint.is_exhausted else joint_sum,
            log_prior_sum=self._compute_prior_sum(),
            evaluation_count=self._model.evaluation_count,
            run_count=len(runs),
            effective_sample_size=math.exp(log_sample_size) if len(log_terms) else 0.0,
        )
