"""`bothways.invert`: the posterior over the prefixes of a text."""

from collections.abc import Iterable
from typing import Any

from bothways.bayes.invert.candidates import sum_candidates
from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.posterior import Posterior
from bothways.bayes.invert.query import Method, Prior, Query
from bothways.bayes.invert.search import sum_support
from bothways.bayes.invert.support import Support, require_context_length
from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.loading import load
from bothways.progress import ProgressDisplay, show_interactive_progress


def invert(
    lm: Any,
    suffix: str,
    length: int | None = None,
    *,
    max_length: int | None = None,
    pattern: str | None = None,
    candidates: Iterable[str] | None = None,
    chat: bool = False,
    prior: Prior = "model",
    method: Method = "auto",
    tolerance: float = 0.01,
    evaluations: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
) -> Posterior:
    """Compute the posterior over the Prefix that begins a text, given the Suffix that follows it.

        P(Prefix = p | Suffix = s) = P(Prefix = p) P(Suffix = s | Prefix = p) / P(Suffix = s)

    One of `length`, `max_length`, `pattern` and `candidates` sets the support, on which all three terms are
    conditional. The default is `length=1`, or with `chat`, `max_length=8`.

    Args:
        lm: A model, in any form that `bothways.load` takes. An encoder-decoder needs `candidates`, and a `prior` other
            than "model".
        suffix: The text s, with its leading space.
        length: The Prefix is any sequence of this many tokens.
        max_length: The Prefix is any sequence of up to this many tokens, and each length is equally probable a
            priori. With `pattern`, it applies to each blank.
        pattern: The Prefix matches this text, in which each blank is one token by default: `"It was ___ ."`.
        candidates: The Prefix is one of these texts. The result is exact.
        chat: Apply the model's chat template: the Prefix is a user's message, and the Suffix begins the reply.
        prior: The prior of the candidates: "model", "uniform", or one weight each as a list or dict.
        method: "enumerate" gives certified bounds, and "sample" an estimate by sequential Monte Carlo, with a lower
            95% confidence limit. "auto" enumerates if the budget covers the worst case.
        tolerance: Stop at this relative error of the evidence P(Suffix = s).
        evaluations: Stop after this many forward passes of one token.
        seconds: Stop after this time.
        seed: Makes the result reproducible, unless `seconds` is the limit.

    Returns:
        A `Posterior`, with the probabilities of the prefixes and the log evidence. See docs/bayes.md.
    """
    query = Query(
        suffix, length, pattern, candidates, prior, method, tolerance, evaluations, seconds, seed, max_length, chat
    )
    return compute_posterior(load(lm), query)


def compute_posterior(
    lm: LanguageModel, query: Query, progress: ProgressDisplay = show_interactive_progress
) -> Posterior:
    if query.candidates is None:
        lm.require_prior("Inverting without `candidates`")
    elif query.has_model_prior and not lm.causal:
        raise InputError(
            f"{lm.name} is an encoder-decoder, which gives the candidates no prior. "
            'Pass `prior="uniform"`, or a prior for each candidate.'
        )
    frame = Frame.from_model(lm, chat=query.chat)
    suffix = frame.encode_suffix(query.suffix)
    if not suffix:
        raise InputError(f"The suffix {query.suffix!r:.80} has no tokens for {lm.name}. Give some text.")
    if query.candidates is not None:
        prior = None if query.has_model_prior else list(query.candidate_weights.values())
        summation = sum_candidates(frame, list(query.candidate_weights), suffix, prior, progress)
        return Posterior(frame, query, None, suffix, summation)
    if query.pattern is not None:
        support = Support.from_pattern(frame, query.pattern, query.max_length or 1)
    else:
        support = Support.from_length(frame, query.length or 1, query.max_length or 1)
    require_context_length(lm, "The prefix", len(support.context) + support.length, suffix)
    return Posterior(frame, query, support, suffix, sum_support(query, support, suffix, progress))
