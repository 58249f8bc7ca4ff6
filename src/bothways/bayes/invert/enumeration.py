"""Best-first enumeration, with certified bounds after every step.

No probability exceeds 1, so the probability of a node's tokens bounds that of all its completions. The complete nodes
sum to a lower bound on the evidence, and adding the open nodes gives an upper bound.
"""

import math
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.summation import LogInterval, Summation
from bothways.bayes.invert.support import Mask, Support, plan_stage_ends
from bothways.models.protocols import FloatArray, IntArray, TokenIds

_EVALUATIONS_PER_STEP = 4000
_DEPTH_FIRST_FRACTION = 1 / 100  # of each step's evaluations
_STAGE_GROWTH_FACTOR = 4  # every stage evaluates the prefix again
_EXTRA_NODE_COUNT = 32  # an expanded node keeps part of its mass


def enumerate_prefixes(model: BudgetedModel, support: Support, suffix: TokenIds, tolerance: float) -> Summation:
    """Stop when the bounds on the evidence are within a factor of 1 + `tolerance`, or when the budget is spent."""
    frontier = _Frontier(model, support, suffix)
    while True:
        is_complete = frontier.remaining_counts == 0
        joint_sum = _compute_bounds(frontier.log_joint, is_complete)
        prior_sum = _compute_bounds(frontier.log_prior, frontier.remaining_counts <= len(suffix))
        prior_sum = LogInterval.from_value(math.log(support.layout_count)) if support.is_unconstrained else prior_sum
        evidence = joint_sum.subtract(prior_sum)
        converged = bool(is_complete.all() or 0 < evidence.high - evidence.low <= math.log1p(tolerance))
        if is_complete.any() and (converged or model.remaining_evaluations <= 0):
            break
        # The fraction of the open mass that must be eliminated to meet the tolerance.
        ratio = math.exp(joint_sum.low - joint_sum.high)
        mass_fraction = 1 - tolerance * ratio / (1 - ratio) if ratio < 1 else 1
        budget = min(model.remaining_evaluations, _EVALUATIONS_PER_STEP)
        frontier.expand_nodes(frontier.select_nodes(budget, mass_fraction))
    nodes = {frontier.tokens[node][: -len(suffix)]: node for node in np.flatnonzero(is_complete).tolist()}
    log_joint, log_prior = (scores[list(nodes.values())] for scores in (frontier.log_joint, frontier.log_prior))
    # Only with several blanks of variable length can a prefix fit several layouts.
    log_counts = (
        np.log(list(map(support.count_layouts, nodes))) if support.layout_count > len(support.blanks[0].masks) else 0.0
    )
    return Summation(
        kind="exact" if is_complete.all() else "bounded",
        converged=converged,
        prefixes=list(nodes),
        log_prior=log_prior + log_counts,
        log_likelihood=log_joint - log_prior,
        log_weight=log_joint + log_counts,
        log_joint_sum=joint_sum.clip_below(float(logsumexp(log_joint + log_counts))),
        log_prior_sum=prior_sum,
        evaluation_count=model.evaluation_count,
    )


def _compute_bounds(log_mass: FloatArray, is_final: NDArray[np.bool_]) -> LogInterval:
    low = float(logsumexp(log_mass[is_final])) if is_final.any() else -math.inf
    return LogInterval(low, low, low if is_final.all() else float(logsumexp(log_mass)))


class _Frontier:
    """Nodes that partition the support. A node is the tokens scored so far, of a prefix and then the suffix.

    Its step is its depth, plus an offset for its layout.
    """

    def __init__(self, model: BudgetedModel, support: Support, suffix: TokenIds) -> None:
        self._model, self._suffix_length = model, len(suffix)
        # By step, what comes next: a blank to branch on, or a stage of fixed tokens to score.
        self._masks: dict[int, Mask] = {}
        self._stages: dict[int, TokenIds] = {}
        offsets, costs, remaining_counts = [], list[int](), list[int]()
        for layout in support.iter_layouts():
            offsets.append(offset := len(costs))
            for position, blank in zip(layout.blank_positions, layout.blanks, strict=True):
                self._masks[offset + position] = blank.masks[0]
                fixed_ids = blank.following_ids + (suffix if position == layout.blank_positions[-1] else ())
                for start, end in pairwise([0, *plan_stage_ends(len(fixed_ids), _STAGE_GROWTH_FACTOR)]):
                    self._stages[offset + position + 1 + start] = fixed_ids[start:end]
            depths = range(layout.length + len(suffix) + 1)
            costs += [max(depth + len(self._stages.get(offset + depth, ())[1:]), 1) for depth in depths]
            remaining_counts += reversed(depths)
        self._costs, self._remaining_counts, self._steps = map(np.array, (costs, remaining_counts, offsets))
        self.tokens: list[TokenIds] = [()] * len(offsets)
        self.log_joint: FloatArray = np.zeros(len(offsets))
        self.log_prior: FloatArray = np.zeros(len(offsets))

    @property
    def remaining_counts(self) -> IntArray:
        """The number of tokens that each node has yet to score."""
        return np.asarray(self._remaining_counts[self._steps])

    def select_nodes(self, budget: float, mass_fraction: float) -> IntArray:
        """Return the open nodes with the most mass per evaluation, up to `mass_fraction` of the open mass.

        The best of the nodes nearest to completion are always included, which gives an early lower bound.
        """
        nodes = np.flatnonzero(self.remaining_counts)
        remaining, mass = self.remaining_counts[nodes], softmax(self.log_joint[nodes])
        order = np.argsort(np.log(self._costs[self._steps[nodes]]) - self.log_joint[nodes], kind="stable")
        deepest = self._limit_cost(nodes[order[remaining[order] == remaining.min()]], _DEPTH_FIRST_FRACTION * budget)
        if mass_fraction < 1:
            order = order[: np.searchsorted(mass[order].cumsum(), mass_fraction) + _EXTRA_NODE_COUNT]
        budget -= self._costs[self._steps[deepest]].sum()
        return np.union1d(deepest, self._limit_cost(nodes[order], budget)) if budget > 0 else deepest

    def expand_nodes(self, nodes: IntArray) -> None:
        groups = [(step, nodes[self._steps[nodes] == step]) for step in np.unique(self._steps[nodes]).tolist()]
        for step, group in groups:
            if step in self._masks:
                self._add_children(group, self._masks[step])
        if stage_groups := [(step, group) for step, group in groups if step in self._stages]:
            self._score_stages(stage_groups)

    def _limit_cost(self, nodes: IntArray, budget: float) -> IntArray:
        return nodes[: max(1, int((self._costs[self._steps[nodes]].cumsum() <= budget).sum()))]

    def _score_stages(self, groups: list[tuple[int, IntArray]]) -> None:
        """All steps share one call, because a small batch costs more per token."""
        requests = [(self.tokens[node], self._stages[step]) for step, nodes in groups for node in nodes.tolist()]
        results = iter(self._model.score_requests(requests))
        for step, nodes in groups:
            stage, scores = self._stages[step], np.array(list(islice(results, len(nodes))))
            self.log_joint[nodes] += scores.sum(axis=1)
            self.log_prior[nodes] += scores[:, : max(self._remaining_counts[step] - self._suffix_length, 0)].sum(axis=1)
            self._steps[nodes] += len(stage)
            for node in nodes.tolist():
                self.tokens[node] += stage

    def _add_children(self, nodes: IntArray, mask: Mask) -> None:
        """Replace each node by its first child, and append the other children."""
        first_token, *other_tokens = np.flatnonzero(mask).tolist()
        appended = []
        for index, logprobs in self._model.iter_distributions(
            [self._model.context + self.tokens[node] for node in nodes]
        ):
            node = nodes[index]
            child_scores = self.log_joint[node] + logprobs[mask].astype(np.float64)
            appended.append(child_scores[1:])
            self.tokens += [(*self.tokens[node], token) for token in other_tokens]
            self.tokens[node] += (first_token,)
            self.log_joint[node] = self.log_prior[node] = child_scores[0]
        self._steps[nodes] += 1
        self._steps = np.concatenate([self._steps, np.full(len(nodes) * len(other_tokens), self._steps[nodes[0]])])
        self.log_joint = np.concatenate([self.log_joint, *appended])
        self.log_prior = np.concatenate([self.log_prior, *appended])
