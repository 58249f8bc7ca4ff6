"""Local search by moves that change one token. It finds prefixes of high weight, which are then summed exactly."""

import heapq
from collections.abc import Iterator

import numpy as np

from bothways.bayes.invert.sampling.particles import Particles, Proposal
from bothways.bayes.invert.sampling.plan import MIN_POPULATION, plan_stages
from bothways.bayes.invert.sampling.twist import BigramModel
from bothways.models.protocols import FloatArray, TokenIds

_TOKENS_PER_SITE = 24
_SHIFT_PENALTY = 1.5  # nats, for a move that changes the position of other tokens
_BATCH_SIZE = 48
_PARENTS_PER_BATCH = 2
_EXPANSION_COST = 4  # moves; a parent needs two distributions after each token, with its first token and without
_SURVIVAL_RATE = 0.5  # of each stage


def score_moves(beam: Proposal, moves: list[tuple[TokenIds, TokenIds, float]]) -> Particles:
    """Score the prefixes left + rest of (left, rest, ln P(left)), and return those that survive every stage."""
    scores = beam.evaluator.model.score_requests([(left, rest) for left, rest, _ in moves])
    log_filled = np.array([log_left + row.sum() for (_, _, log_left), row in zip(moves, scores, strict=True)])
    particles = Particles.from_prefixes([left + rest for left, rest, _ in moves], log_filled)
    stages = plan_stages(beam.support, beam.suffix)[-1]
    counts = [max(round(len(moves) * _SURVIVAL_RATE**index), MIN_POPULATION) for index in range(len(stages))]
    return beam.score_stages(particles, -1, stages, counts)


class LocalSearch:
    """Best-first search over substitutions, insertions and deletions. Every prefix ends with the last blank.

    A move's priority is its parent's joint probability, times an approximation of the new token's Gibbs conditional:
    the proposal after the tokens on its left, times the bigram probability of the token on its right.
    """

    def __init__(self, beam: Proposal, bigram_model: BigramModel, log_joints: dict[TokenIds, float]) -> None:
        self._beam, self._support, self._bigram_model = beam, beam.support, bigram_model
        self._visited = set(log_joints)
        self._parents = [(-log_joint, tokens) for tokens, log_joint in log_joints.items()]
        heapq.heapify(self._parents)
        self._moves: list[tuple[float, TokenIds, TokenIds, float]] = []  # (-priority, left, the rest, ln P(left))
        self._mask_tokens = {int(mask.argmax()) for blank in beam.support.blanks for mask in blank.masks}
        self._predecessors: dict[TokenIds, FloatArray] = {(): beam.twists[-1].stages[0]}

    def iter_batches(self, budget: float, move_cost: int) -> Iterator[Particles]:
        """Yield new complete prefixes for up to `budget` evaluations. A move costs at most `move_cost`."""
        model = self._beam.evaluator.model
        end = model.evaluation_count + budget
        while (self._parents or self._moves) and (
            max_moves := int((end - model.evaluation_count) / move_cost) - _PARENTS_PER_BATCH * _EXPANSION_COST
        ) > 0:
            yield self._run_batch(max_moves)

    def _run_batch(self, max_moves: int) -> Particles:
        """Expand the best prefixes, and score the best moves. Return those that survive every stage."""
        for _ in range(_PARENTS_PER_BATCH):
            if self._parents and (not self._moves or self._parents[0][0] < self._moves[0][0]):
                cost, tokens = heapq.heappop(self._parents)
                self._add_moves(tokens, -cost)
        moves: list[tuple[TokenIds, TokenIds, float]] = []
        while self._moves and len(moves) < min(max_moves, _BATCH_SIZE):
            _, left, rest, log_left = heapq.heappop(self._moves)
            if left + rest not in self._visited:
                self._visited.add(left + rest)
                moves.append((left, rest, log_left))
        particles = score_moves(self._beam, moves)
        for cost, tokens in zip((-particles.log_weight).tolist(), particles.tokens, strict=True):
            heapq.heappush(self._parents, (cost, tokens))
        return particles

    def _add_moves(self, tokens: TokenIds, log_joint: float) -> None:
        sites = [
            site
            for site in _iter_sites(tokens)
            if any(self._is_allowed((*site[0], token, *site[1])) for token in self._mask_tokens)
        ]
        lefts = sorted(
            {left[:end] for left in (tokens[:-1], *(site[0] for site in sites)) for end in range(len(left) + 1)}
        )
        distributions = dict(zip(lefts, self._beam.evaluator.iter_next_tokens(lefts, reads_suffix=True), strict=True))
        log_lefts: dict[TokenIds, float] = {(): 0.0}
        for left in lefts[1:]:
            log_lefts[left] = log_lefts[left[:-1]] + float(np.log(distributions[left[:-1]].prior[left[-1]] + 1e-45))

        def add_move(priority: float, left: TokenIds, rest: TokenIds) -> None:
            if left + rest not in self._visited and self._is_allowed(left + rest):
                heapq.heappush(self._moves, (-priority, left, rest, log_lefts[left]))

        for left, right, penalty in sites:
            weights = distributions[left].proposal * self._predict_predecessors(right[:1]) + 1e-300
            best = np.argpartition(-weights, min(_TOKENS_PER_SITE, len(weights) - 1))[:_TOKENS_PER_SITE]
            for token, log_share in zip(best.tolist(), np.log(weights[best] / weights.sum()).tolist(), strict=True):
                add_move(log_joint - penalty + log_share, left, (token, *right))
        for index in range(len(tokens)):
            remainder, split = tokens[:index] + tokens[index + 1 :], max(index - 1, 0)
            add_move(log_joint - _SHIFT_PENALTY, remainder[:split], remainder[split:])

    def _is_allowed(self, tokens: TokenIds) -> bool:
        return self._support.count_layouts(tokens + self._support.blanks[-1].following_ids) > 0

    def _predict_predecessors(self, next_ids: TokenIds) -> FloatArray:
        """Return how likely each token makes the one in `next_ids`, or if that is empty, the end of the prefix."""
        if next_ids not in self._predecessors:
            indicator = np.bincount(next_ids, minlength=len(self._predecessors[()])).astype(np.float64)
            self._predecessors[next_ids] = self._bigram_model.predict_expectations(indicator)
        return self._predecessors[next_ids]


def _iter_sites(tokens: TokenIds) -> Iterator[tuple[TokenIds, TokenIds, float]]:
    """Yield (left, right, penalty) for each way to put one new token between two parts of `tokens`."""
    for index in range(len(tokens)):
        yield tokens[:index], tokens[index + 1 :], 0.0
    # An insertion keeps the length if the first or the last token is dropped.
    for kept in (tokens, tokens[1:], tokens[:-1]):
        for index in range(len(kept) + 1):
            yield kept[:index], kept[index:], _SHIFT_PENALTY
