"""One run of twisted sequential Monte Carlo without replacement: an unbiased estimate of a sum over prefixes.

Particles fill the blanks from left to right, and score the fixed tokens after each in stages. They are resampled after
each step, and each weight is divided by its inclusion probability. Those of high weight always stay.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bothways.bayes.invert.sampling.evaluator import Evaluator
from bothways.bayes.invert.sampling.observations import Stage
from bothways.bayes.invert.sampling.plan import MIN_POPULATION, plan_populations, plan_stages
from bothways.bayes.invert.sampling.resampling import compute_inclusion_probabilities, draw_systematic_sample
from bothways.bayes.invert.sampling.twist import BlankTwists
from bothways.bayes.invert.support import Support
from bothways.models.protocols import FloatArray, IntArray, TokenIds

_DEFENSIVE_FRACTION = 1 / 8  # of the particles are resampled without a twist, which bounds the weights
_BRANCHING_FACTOR = 4


@dataclass(frozen=True)
class Particles:
    tokens: NDArray[np.object_]  # each particle's TokenIds, up to the end of its current blank
    log_filled: FloatArray  # ln P(tokens)
    log_ending: FloatArray  # ln P of the prefix's fixed tokens after them, as far as they are scored
    log_likelihood: FloatArray  # ln P of the suffix, as far as it is scored
    log_inclusion: FloatArray  # summed over the steps
    log_proposal_ratio: FloatArray  # ln of the tokens' probability under the proposal, over that under the prior
    is_reference: NDArray[np.bool_]

    @classmethod
    def from_prefixes(cls, prefixes: Sequence[TokenIds], log_filled: FloatArray) -> Self:
        ending, likelihood, inclusion, ratio = np.zeros((4, len(prefixes)))
        is_reference = np.zeros(len(prefixes), dtype=bool)
        return cls(_to_array(prefixes), log_filled, ending, likelihood, inclusion, ratio, is_reference)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, indices: IntArray) -> Self:
        return type(self)(*(getattr(self, field.name)[indices] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def log_weight(self) -> FloatArray:
        """Each particle's term of the run's estimate."""
        return self.log_filled + self.log_ending + self.log_likelihood - self.log_inclusion

    @property
    def last_tokens(self) -> IntArray:
        return np.array([tokens[-1] for tokens in self.tokens], dtype=np.int64)


@dataclass(frozen=True)
class Proposal:
    """The fixed parameters of a run. Runs of one proposal are independent and identically distributed."""

    evaluator: Evaluator
    support: Support
    suffix: TokenIds
    particle_count: int
    twists: Sequence[BlankTwists]
    excluded: Mapping[TokenIds, list[int]]  # tokens that must not end the last blank, by the tokens before them
    rng: np.random.Generator | None  # None keeps the best particles at each step: a beam search, which is biased

    def sample_particles(self, reference: Sequence[TokenIds] | None = None) -> Particles:
        """Make one run. Given the `reference` tokens of each blank, it is conditional SMC, which keeps that prefix."""
        stages = plan_stages(self.support, self.suffix)
        plans = plan_populations(self.support, stages, self.particle_count)
        particles = replace(Particles.from_prefixes([()], np.zeros(1)), is_reference=np.array([bool(reference)]))
        log_twist = np.zeros(1)
        for index, (blank, twists, plan) in enumerate(zip(self.support.blanks, self.twists, plans, strict=True)):
            is_last, ended, reference_ids = index == len(plans) - 1, [], reference[index] if reference else ()
            for position, mask in enumerate(blank.masks):
                parents, log_twist = self._resample(particles, log_twist, plan.parent_count)
                is_final = is_last and position == len(blank.masks) - 1
                twist, required_ids = twists.children[position], reference_ids[position : position + 1]
                children = self._extend(parents, log_twist, mask * twist, plan.child_count, required_ids, is_final)
                children, _ = self._resample(children, np.log(twist[children.last_tokens]), plan.child_count)
                has_ended = position + 1 == len(reference_ids)
                ended.append(replace(children, is_reference=children.is_reference & has_ended))
                if position < len(twists.parents):
                    particles = replace(children, is_reference=children.is_reference & (not has_ended))
                    log_twist = np.log(twists.parents[position][particles.last_tokens])
            particles = Particles.concatenate(ended)
            if is_last:
                particles = particles[np.flatnonzero([not self.is_excluded(tokens) for tokens in particles.tokens])]
            particles = self.score_stages(particles, index, stages[index], plan.stage_counts)
            log_twist = np.zeros(len(particles)) if stages[index] else np.log(twists.stages[0][particles.last_tokens])
            if not is_last:
                particles = replace(
                    particles,
                    tokens=_to_array([tokens + blank.following_ids for tokens in particles.tokens]),
                    log_filled=particles.log_filled + particles.log_ending,
                    log_ending=np.zeros(len(particles)),
                )
        return particles

    def is_excluded(self, tokens: TokenIds) -> bool:
        return tokens[-1] in self.excluded.get(tokens[:-1], ())

    def score_stages(
        self, particles: Particles, blank_index: int, stages: Sequence[Stage], counts: Sequence[int]
    ) -> Particles:
        """Score the fixed tokens after a blank, and resample to counts[i] before stage i."""
        twists, following_ids = self.twists[blank_index].stages, self.support.blanks[blank_index].following_ids
        for index, (stage, count) in enumerate(zip(stages, counts, strict=False)):
            # The proposal ratio stands in for the likelihood, so it fades as the suffix is scored.
            scored_fraction = max(len(stage.preceding_ids) - len(following_ids), 0) / max(len(self.suffix), 1)
            log_twist = np.log(twists[index][particles.last_tokens]) if index < len(twists) else 0.0
            particles, _ = self._resample(particles, log_twist - scored_fraction * particles.log_proposal_ratio, count)
            scores = self.evaluator.score_stage(particles.tokens.tolist(), stage)
            split = max(len(following_ids) - len(stage.preceding_ids), 0)
            particles = replace(
                particles,
                log_ending=particles.log_ending + scores[:, :split].sum(axis=1),
                log_likelihood=particles.log_likelihood + scores[:, split:].sum(axis=1),
            )
        return particles

    def _extend(
        self,
        parents: Particles,
        log_twist: FloatArray,
        twist: FloatArray,
        count: int,
        required_ids: TokenIds,
        is_final: bool,
    ) -> Particles:
        """Return more than `count` children, so that resampling compares the parents by their continuations."""
        log_masses = parents.log_weight + parents.log_proposal_ratio
        masses, predicted_shares = softmax(log_masses), softmax(log_masses + log_twist).cumsum()
        samples, total = [], 1e-300
        distributions = self.evaluator.iter_next_tokens(parents.tokens.tolist(), reads_suffix=bool(self.suffix))
        for index, (prior, proposal) in enumerate(distributions):
            weights = proposal * twist * (prior > 0)
            if is_final:
                weights[self.excluded.get(parents.tokens[index], [])] = 0
            # The total over all parents is not known yet, so it is extrapolated from those so far.
            total += (mass := masses[index] * weights.sum())
            quota = min(int(_BRANCHING_FACTOR * count * predicted_shares[index] * mass / total) + MIN_POPULATION, count)
            tokens, inclusion = self._select(weights, quota, required_ids[0] if parents.is_reference[index] else None)
            samples.append((np.full(len(tokens), index), tokens, prior[tokens], proposal[tokens], inclusion))
        indices, tokens, prior, proposal, inclusion = map(np.concatenate, zip(*samples, strict=True))
        children, log_prior = parents[indices], np.log(prior, dtype=np.float64)
        return replace(
            children,
            tokens=_to_array([(*ids, token) for ids, token in zip(children.tokens, tokens.tolist(), strict=True)]),
            log_filled=children.log_filled + log_prior,
            log_inclusion=children.log_inclusion + np.log(inclusion),
            log_proposal_ratio=children.log_proposal_ratio + np.log(proposal, dtype=np.float64) - log_prior,
            is_reference=children.is_reference & np.isin(tokens, required_ids),
        )

    def _resample(self, particles: Particles, log_twist: FloatArray, count: int) -> tuple[Particles, FloatArray]:
        """Return about `count` of the particles, and their entries of `log_twist`."""
        if len(particles) <= count:
            return particles, log_twist
        twisted = softmax(particles.log_weight + particles.log_proposal_ratio + log_twist)
        weights = (1 - _DEFENSIVE_FRACTION) * twisted + _DEFENSIVE_FRACTION * softmax(particles.log_weight)
        reference_index = int(particles.is_reference.argmax()) if particles.is_reference.any() else None
        indices, inclusion = self._select(weights, count, reference_index)
        selected = particles[indices]
        return replace(selected, log_inclusion=selected.log_inclusion + np.log(inclusion)), log_twist[indices]

    def _select(self, weights: FloatArray, count: int, required_index: int | None) -> tuple[IntArray, FloatArray]:
        """Return `count` distinct indices, or all that have a weight, and their inclusion probabilities."""
        if self.rng is None:
            indices = np.argpartition(-weights, min(count, len(weights) - 1))[:count]
            indices = np.sort(indices[weights[indices] > 0])
            return indices, np.ones(len(indices))
        inclusion = compute_inclusion_probabilities(weights, count)
        indices = draw_systematic_sample(inclusion, self.rng, required_index)
        return indices, inclusion[indices]


def _to_array(prefixes: Sequence[TokenIds]) -> NDArray[np.object_]:
    return np.fromiter(prefixes, dtype=object, count=len(prefixes))
