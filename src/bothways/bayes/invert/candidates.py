"""The exact posterior over a list of candidate prefixes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import log_softmax, logsumexp

from bothways.bayes.invert.budget import count_unshared_tokens
from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.summation import LogInterval, Summation
from bothways.bayes.invert.support import require_context_length
from bothways.errors import InputError, quote_text
from bothways.inference.batching import iter_batches
from bothways.models.protocols import FloatArray, TokenIds
from bothways.progress import ProgressDisplay


def sum_candidates(
    frame: Frame,
    candidates: Sequence[str],
    suffix: TokenIds,
    prior: Sequence[float] | None,
    progress: ProgressDisplay,
) -> Summation:
    """`prior` is proportional to P(Prefix = p) for each of the distinct candidates. None selects the model's prior."""
    prefixes = [frame.encode_prefix(text) + frame.closing_ids for text in candidates]
    _require_mutually_exclusive(candidates, prefixes, allow_nested=prior is not None)
    max_length, longest = max(zip(map(len, prefixes), candidates, strict=True))
    require_context_length(frame.lm, f"The candidate {quote_text(longest)}", len(frame.start_ids) + max_length, suffix)
    log_prior, log_likelihood = _score_prefixes(frame, prefixes, suffix, progress, with_prior=prior is None)
    if prior is not None:
        with np.errstate(divide="ignore"):
            log_prior = np.log(np.array(prior, dtype=np.float64))
    log_posterior, log_evidence = _apply_bayes_rule(log_likelihood, log_prior)
    log_prior_sum = float(logsumexp(log_prior))
    log_joint_sum = float(log_evidence) + log_prior_sum
    return Summation(
        kind="exact",
        converged=True,
        prefixes=prefixes,
        log_prior=log_prior,
        log_likelihood=log_likelihood,
        log_weight=log_posterior + log_joint_sum,
        log_joint_sum=LogInterval.from_value(log_joint_sum),
        log_prior_sum=LogInterval.from_value(log_prior_sum),
    )


def _score_prefixes(
    frame: Frame, prefixes: list[TokenIds], suffix: TokenIds, progress: ProgressDisplay, *, with_prior: bool
) -> tuple[FloatArray, FloatArray]:
    """Return ln P(Prefix = p), or 0 without `with_prior`, and ln P(Suffix = s | Prefix = p)."""
    order = sorted(range(len(prefixes)), key=prefixes.__getitem__)  # so that a batch shares the most tokens
    counts = count_unshared_tokens([prefixes[index] for index in order])
    costs = {index: count + len(suffix) - 1 for index, count in zip(order, counts, strict=True)}
    lm, start, (log_prior, log_likelihood) = frame.lm, frame.start_ids, np.zeros((2, len(prefixes)))
    with progress(sum(costs.values()), "Inverting", "evaluations") as advance:
        for indices in iter_batches(order, costs.__getitem__, lm.tokens_per_call, lm.tokens_per_call):
            batch = [prefixes[index] for index in indices]
            results = lm.score([(start, ids + suffix) if with_prior else (start + ids, suffix) for ids in batch])
            log_prior[indices] = [scores[: -len(suffix)].sum() for scores in results]
            log_likelihood[indices] = [scores[-len(suffix) :].sum() for scores in results]
            advance(sum(costs[index] for index in indices))
    return log_prior, log_likelihood


def _require_mutually_exclusive(candidates: Sequence[str], prefixes: list[TokenIds], *, allow_nested: bool) -> None:
    """The model's P("New") includes its P("New York"). Under any other prior they are exclusive by definition."""
    for (first_ids, first), (second_ids, second) in pairwise(sorted(zip(prefixes, candidates, strict=True))):
        if first_ids == second_ids:
            raise InputError(f"The candidates {first!r:.80} and {second!r:.80} have the same tokens. Keep one of them.")
        if second_ids[: len(first_ids)] == first_ids and not allow_nested:
            raise InputError(
                f"The candidate {second!r:.80} begins with the candidate {first!r:.80}, so the model's prior would "
                'count it twice. End every candidate with a terminator such as a full stop, or pass `prior="uniform"` '
                "or a prior for each candidate."
            )


def _apply_bayes_rule(log_likelihood: FloatArray, log_prior: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ln P(Prefix = p | Suffix = s) and ln P(Suffix = s), in nats, given that Prefix is one of the candidates.

        P(Prefix = p | Suffix = s) = P(Suffix = s | Prefix = p) P(Prefix = p) / P(Suffix = s)

    The last axis of both arguments runs over the candidates p. The prior is renormalised over them.
    """
    log_joint = log_likelihood + log_softmax(log_prior, axis=-1)
    log_evidence = np.asarray(logsumexp(log_joint, axis=-1))
    return log_joint - log_evidence[..., None], log_evidence
