"""`Posterior`: the result of `bothways.invert`."""

import math
import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.query import Query, require_integer
from bothways.bayes.invert.summation import Kind, Summation
from bothways.bayes.invert.support import Support
from bothways.bayes.invert.tokenizations import find_tokenizations
from bothways.bayes.pair import swap_values
from bothways.errors import InputError
from bothways.models.protocols import FloatArray, TokenIds
from bothways.models.tokenization import move_spaces
from bothways.viewable import Viewable

_MIN_REPORTED_MISS = 0.01  # the posterior probability from which a prefix that the sampler missed gets a note


class PrefixRow(NamedTuple):
    """The scores of one prefix p for the suffix s. Logarithms are natural. The field names are JSON keys."""

    text: str
    spellings: list[TokenIds]  # the tokenizations that were summed; empty for a text outside the support
    probability: float  # P(Prefix = p | Suffix = s)
    interval: tuple[float, float]  # its certified bounds, or for an estimate, 0 and its upper 95% confidence limit
    log_prior: float  # ln P(Prefix = p), renormalised over the support
    log_likelihood: float  # ln P(Suffix = s | Prefix = p)
    log_swapped_likelihood: float  # ln P(Suffix = p | Prefix = s), with the joining space kept; not a posterior
    note: str = ""


class Posterior(Viewable):
    """P(Prefix | Suffix = s), given that the Prefix is in the support.

    All probabilities have one denominator, which is never below the mass of the prefixes that have been scored. So
    `row` and `probability` raise it, and the evidence with it, if they score a prefix that proves it too low.

    Attributes:
        kind: "exact", "bounded" or "estimated".
        converged: Whether the tolerance was met.
        log_evidence: ln P(Suffix = s | Prefix is in the support).
        log_evidence_interval: Its certified bounds, or for an estimate, its lower 95% confidence limit and 0.
        evaluations: How much of the budget was used.
        runs: The number of independent runs behind an estimate.
        effective_sample_size: That of the sampled part of an estimate.
    """

    page_module = "posterior"

    def __init__(
        self, frame: Frame, query: Query, support: Support | None, suffix_ids: TokenIds, summation: Summation
    ) -> None:
        self._frame, self._support, self._suffix_ids = frame, support, suffix_ids
        self._candidates = list(query.candidate_weights)
        self._leading_ids = support.leading_ids if support else ()
        self._searched_count = len(summation.prefixes)
        self._lock = threading.Lock()
        self.model, self.query, self.suffix = frame.lm.name, query, query.suffix
        self.kind: Kind = summation.kind
        self.converged = summation.converged
        self.evaluations, self.runs = summation.evaluation_count, summation.run_count
        self.effective_sample_size = summation.effective_sample_size
        self._set_summation(summation)

    def top(self, count: int | None = 10) -> list[tuple[str, float]]:
        """Return the `count` most probable scored token sequences as (text, probability). None returns all."""
        log_total = self._summation.log_joint_sum.value
        return [
            (self._decode_prefix(index), _to_probability(self._log_joint[index] - log_total))
            for index in _rank_scores(self._log_joint, count)
        ]

    def rows(self, count: int | None = 10) -> list[PrefixRow]:
        """Like `top`, with each prefix's interval, prior, likelihood and value-swapped likelihood."""
        indices = _rank_scores(self._log_joint, count)
        texts = list(map(self._decode_prefix, indices))
        return [
            self._build_row(text, [index], swapped)
            for text, index, swapped in zip(texts, indices, self._score_swapped(texts), strict=True)
        ]

    def probability(self, text: str) -> float:
        """Return P(Prefix decodes to `text` | Suffix = s): a sum over tokenizations, and 0 outside the support."""
        return self.row(text).probability

    def row(self, text: str) -> PrefixRow:
        """Like `probability`, with the fields of `rows`, and a note if `text` is not canonically in the support."""
        if not isinstance(text, str):
            raise InputError(f"`text` is {text!r:.80}. Give the prefix as a string.")
        frame = self._frame
        canonical = frame.encode_prefix(text if self._support else text.rstrip(" "))
        closed = canonical + frame.closing_ids
        prefixes = find_tokenizations(text, self._support) if self._support else list(self._indices.keys() & {closed})
        is_canonical = any(self._leading_ids + prefix == closed for prefix in prefixes)
        note = "" if is_canonical else self._describe_mismatch(len(canonical), has_other=bool(prefixes))
        (swapped,) = self._score_swapped([text])
        if not prefixes:
            (scores,) = frame.lm.score([(frame.start_ids + closed, self._suffix_ids)])
            return PrefixRow(text, [], 0.0, (0.0, 0.0), -math.inf, float(scores.sum()), swapped, note)
        indices = self._add_prefixes(prefixes)
        missed = [index for index in indices if index >= self._searched_count]
        missed_mass = np.exp(self._log_joint[missed] - self._summation.log_joint_sum.value).sum()
        if self.kind == "estimated" and missed_mass > max(self.query.tolerance, _MIN_REPORTED_MISS):
            self.converged = False
            note = f"{note} The sampler missed it, so other likely prefixes may be missing too.".strip()
        return self._build_row(text, indices, swapped, note)

    def samples(self, count: int, seed: int = 0) -> list[str]:
        """Return `count` texts, drawn with replacement from the scored prefixes by their weights."""
        require_integer("count", count)
        require_integer("seed", seed)
        weights = softmax(self._summation.log_weight)
        indices = np.random.default_rng(seed).choice(len(weights), count, p=weights)
        return list(map(self._decode_prefix, indices.tolist()))

    def marginals(self, count: int | None = 10) -> list[list[tuple[str, float]]]:
        """Return the `count` most probable tokens at each position, as (text, probability). None returns all."""
        prefixes, weights = list(map(self._get_ids, range(len(self._log_joint)))), softmax(self._summation.log_weight)
        marginals = []
        for position in range(max(map(len, prefixes))):
            indices = [index for index, prefix in enumerate(prefixes) if position < len(prefix)]
            tokens, inverse = np.unique([prefixes[index][position] for index in indices], return_inverse=True)
            probabilities = np.bincount(inverse, weights[indices]).clip(max=1)
            ranking = _rank_scores(probabilities, count)
            texts = self._frame.lm.encoder.decode_tokens(tokens[ranking].tolist())
            marginals.append(list(zip(texts, probabilities[ranking].tolist(), strict=True)))
        return marginals

    def lengths(self) -> dict[int, float]:
        """Return the posterior probability of each number of tokens in the Prefix, in ascending order of length."""
        lengths = [len(self._get_ids(index)) for index in range(len(self._log_joint))]
        probabilities = np.bincount(lengths, softmax(self._summation.log_weight)).clip(max=1)
        return {length: float(probabilities[length]) for length in sorted(set(lengths))}

    def __repr__(self) -> str:
        kind = self.kind if self.converged else f"{self.kind}, not converged"
        return f"Posterior(suffix={self.suffix!r}, {kind}, log_evidence={self.log_evidence:.4f})"

    def _get_columns(self) -> dict[str, Any]:
        """One row per scored prefix. A value-swapped likelihood needs a forward pass, so only `rows` has it."""
        summation, indices = self._summation, _rank_scores(self._log_joint, None)
        texts, probabilities = zip(*self.top(None), strict=True)
        return {
            "prefix": texts,
            "probability": probabilities,
            "log_prior": np.minimum(summation.log_prior[indices] - summation.log_prior_sum.value, 0),
            "log_likelihood": summation.log_likelihood[indices],
        }

    @cached_property
    def _indices(self) -> dict[TokenIds, int]:
        return {prefix: index for index, prefix in enumerate(self._summation.prefixes)}

    def _set_summation(self, summation: Summation) -> None:
        self._summation, self._log_joint = summation, summation.log_prior + summation.log_likelihood
        low, value, high = (min(bound, 0.0) for bound in summation.log_joint_sum.subtract(summation.log_prior_sum))
        self.log_evidence, self.log_evidence_interval = value, (low, high)

    def _add_prefixes(self, prefixes: list[TokenIds]) -> list[int]:
        """Score the prefixes that the search did not visit, and return the indices of all."""
        with self._lock:
            if self._support and (unvisited := [prefix for prefix in prefixes if prefix not in self._indices]):
                results = self._frame.lm.score([(self._support.context, ids + self._suffix_ids) for ids in unvisited])
                split = -len(self._suffix_ids)
                log_prior, log_likelihood = np.array([(row[:split].sum(), row[split:].sum()) for row in results]).T
                log_prior += np.log(list(map(self._support.count_layouts, unvisited)))
                self._set_summation(self._summation.add_prefixes(unvisited, log_prior, log_likelihood))
                self._indices.update({prefix: index for index, prefix in enumerate(unvisited, len(self._indices))})
            return [self._indices[prefix] for prefix in prefixes]

    def _get_ids(self, index: int) -> TokenIds:
        return self._frame.strip_closing_ids(self._leading_ids + self._summation.prefixes[index])

    def _decode_prefix(self, index: int) -> str:
        return self._frame.decode_prefix(self._get_ids(index)) if self._support else self._candidates[index]

    def _score_swapped(self, texts: list[str]) -> list[float]:
        frame, pairs = self._frame, [move_spaces(*swap_values(text, self.suffix)) for text in texts]
        requests = [
            (frame.start_ids + frame.encode_prefix(prefix) + frame.closing_ids, frame.encode_suffix(suffix))
            for prefix, suffix in pairs
        ]
        return [float(scores.sum()) for scores in frame.lm.score(requests)]

    def _build_row(self, text: str, indices: list[int], log_swapped: float, note: str = "") -> PrefixRow:
        """`indices` are those of the tokenizations of `text`."""
        summation, log_joint = self._summation, float(logsumexp(self._log_joint[indices]))
        log_prior = float(logsumexp(summation.log_prior[indices]))
        # A candidate with a prior of 0 still has a likelihood.
        log_likelihood = log_joint - log_prior if indices[1:] else float(summation.log_likelihood[indices[0]])
        high, probability, low = (_to_probability(log_joint - total) for total in summation.log_joint_sum)
        log_prior, spellings = min(log_prior - summation.log_prior_sum.value, 0.0), list(map(self._get_ids, indices))
        return PrefixRow(text, spellings, probability, (low, high), log_prior, log_likelihood, log_swapped, note)

    def _describe_mismatch(self, token_count: int, *, has_other: bool) -> str:
        """Say why a canonical tokenization is outside the support. `has_other` means that another one is inside."""
        if self._support is None:
            return "It is not one of the candidates."
        max_length = len(self._leading_ids) + self._support.length - len(self._frame.closing_ids)
        min_length = max_length - sum(len(blank.masks) - 1 for blank in self._support.blanks)
        tokens = "1 token" if token_count == 1 else f"{token_count} tokens"
        lengths = max_length if min_length == max_length else f"{min_length} to {max_length}"
        cause = f"has {tokens}, where the Prefix has {lengths}"
        cause = "does not fit the pattern" if min_length <= token_count <= max_length else cause
        return f"As usually tokenized it {cause}, so only other tokenizations count." if has_other else f"It {cause}."


def _to_probability(log_probability: float) -> float:
    return math.exp(min(log_probability, 0.0))


def _rank_scores(scores: FloatArray, count: int | None) -> list[int]:
    """Return the indices of the `count` highest scores, in descending order."""
    if count is not None:
        require_integer("count", count)
    indices: list[int] = np.argsort(-scores, kind="stable")[:count].tolist()
    return indices
