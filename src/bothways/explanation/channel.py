"""Each word's exact term in a channel score.

ln P(Suffix = text | Prefix = label) is a sum over the text's tokens, so a word's term is the sum over its tokens. If a
label has several verbalizers, a token's term is that of their mixture: ln P(tokens up to it) - ln P(tokens before it).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bothways.explanation.alignment import NO_WORD, align_tokens
from bothways.explanation.spans import Span
from bothways.explanation.trace import Contrast, Trace
from bothways.inference.components import BIAS, PRIOR, RANKING
from bothways.inference.predictor import Predictor
from bothways.models.protocols import FloatArray
from bothways.prompts.executor import PromptQuery
from bothways.prompts.prompt import Prompt
from bothways.scorers.likelihood import LikelihoodScorer, logsumexp_by_label

WORDS, TEMPLATE = "words", "template"
OFF_SHORTLIST = ", off the shortlist"  # ends the name of a scorer's component if it scored only one of the two labels


class WordTerms(NamedTuple):
    """One scorer's log-likelihoods, summed over its prompts."""

    by_word: FloatArray  # (chunk_count, word_count + 1, label_count), the template last; NaN for an unscored label
    merged_words: set[int]  # that share a token with the next word


class Decomposition(NamedTuple):
    words: list[Span]
    log_ratios: FloatArray  # by word: the log-likelihood ratio between the two labels
    contributions: FloatArray  # by word: what that adds to the margin
    components: dict[str, float]  # of the margin

    @property
    def is_dominant(self) -> bool:
        """Whether the words contribute at least as much as all other components that depend on the text."""
        others = [abs(value) for name, value in self.components.items() if name not in (WORDS, TEMPLATE, PRIOR, BIAS)]
        return bool(self.contributions.any()) and abs(self.components[WORDS]) >= sum(others)


def get_channel_scorers(predictor: Predictor) -> dict[str, LikelihoodScorer]:
    return {
        name: scorer
        for name, scorer in predictor.scorers.items()
        if isinstance(scorer, LikelihoodScorer) and scorer.direction == "channel"
    }


def list_scored_labels(trace: Trace, scorer_name: str) -> list[int]:
    factors = trace.chunk_scores.factors.get(scorer_name)
    return [] if factors is None else np.flatnonzero(factors.any(axis=0)).tolist()


def compute_word_terms(
    scorer: LikelihoodScorer, traces: Sequence[Trace], label_indices: Sequence[Sequence[int]]
) -> list[WordTerms]:
    """Return the terms of each trace for its own `label_indices`."""
    results = [
        WordTerms(np.zeros((len(trace.chunks), len(trace.words) + 1, len(trace.logits))), set()) for trace in traces
    ]
    for prompt in scorer.prompts:
        jobs = [
            (trace, terms, index, prompt.get_verbalizer_indices(labels))
            for trace, terms, labels in zip(traces, results, label_indices, strict=True)
            for index in np.flatnonzero(trace.chunk_weights).tolist()
        ]
        with scorer.executor.cache_scores(token_scores=True):
            scores = scorer.executor.run(
                [PromptQuery(prompt, trace.chunks[index].record, verbalizers) for trace, _, index, verbalizers in jobs]
            )
        for (trace, terms, index, verbalizers), result in zip(jobs, scores, strict=True):
            if not result.token_scores:
                continue
            token_scores = np.array([result.token_scores[verbalizer] for verbalizer in verbalizers])
            if trace.predictor.config.per_token:
                token_scores[:, : prompt.common_token_count] = 0
                token_scores /= token_scores.shape[1] - prompt.common_token_count
            token_terms = _mix_verbalizers(scorer, prompt, verbalizers, token_scores)
            alignment = align_tokens(prompt, trace.chunks[index], trace.words)
            word_indices = np.full(len(token_terms), NO_WORD)
            word_indices[prompt.common_token_count :][: len(alignment.word_indices)] = alignment.word_indices
            np.add.at(terms.by_word[index], word_indices, token_terms)  # NO_WORD indexes the last row
            terms.merged_words.update(alignment.merged_words)
    return results


def decompose_margin(
    trace: Trace, contrast: Contrast, displayed: WordTerms | None, used: Mapping[str, WordTerms]
) -> Decomposition:
    """`used` has the terms of the scorers that ran on the record. `displayed` gives the words' likelihood ratios."""
    outcome = trace.compute_outcome(contrast, trace.pooled_scores)
    components = {name: float(values[0]) for name, values in outcome.components.items()}
    contributions, stacking = np.zeros(len(trace.words) + 1), trace.predictor.state.stacking
    if used and RANKING in components:
        contributions = _attribute_ranking(trace, contrast, used)
        components[RANKING] -= float(contributions.sum())
    elif RANKING not in components:
        for name, scorer in get_channel_scorers(trace.predictor).items():
            remainder, factors = components.pop(name), trace.chunk_scores.factors[name][:, contrast.label_indices]
            if name in used:
                multiplier = stacking.multipliers.get(name, 1) if stacking else 1
                weights = multiplier * trace.chunk_weights * factors.min(axis=1) / scorer.divisor
                by_word = weights @ np.nan_to_num(contrast.compute_margin(used[name].by_word))
                contributions, remainder = contributions + by_word, remainder - by_word.sum()
            if (factors[:, 0] != factors[:, 1]).any():
                components[name + OFF_SHORTLIST] = float(remainder)

    log_ratios = np.full(len(contributions), np.nan)
    if displayed:
        template_count = max(1, len(trace.predictor.config.template))
        log_ratios = _compute_log_ratios(displayed.by_word.sum(axis=0) / template_count, contrast)
    merged_words = set[int]().union(*(terms.merged_words for terms in [*used.values(), displayed] if terms))
    groups = list(_iter_word_groups(len(trace.words), merged_words))
    return Decomposition(
        [trace.words[group.start]._replace(end=trace.words[group.stop - 1].end) for group in groups],
        np.array([log_ratios[group].sum() for group in groups]),
        np.array([contributions[group].sum() for group in groups]),
        {WORDS: float(contributions[:-1].sum()), TEMPLATE: float(contributions[-1]), **components},
    )


def _mix_verbalizers(
    scorer: LikelihoodScorer, prompt: Prompt, verbalizers: Sequence[int], token_scores: FloatArray
) -> FloatArray:
    """Reduce `token_scores` from shape (verbalizer_count, token_count) to (token_count, label_count)."""
    cumulative = np.full((token_scores.shape[1], len(prompt.label_indices)), np.nan)
    cumulative[:, list(verbalizers)] = token_scores.cumsum(axis=1).T
    by_label = logsumexp_by_label(cumulative + scorer.compute_log_weights(prompt), prompt.label_indices)
    return np.diff(by_label, axis=0, prepend=0)


def _compute_log_ratios(by_word: FloatArray, contrast: Contrast) -> FloatArray:
    """With no `against`, the label is compared with the uniform mixture of the other scored labels."""
    if contrast.against is not None:
        return contrast.compute_margin(by_word)
    others = np.delete(by_word, contrast.label, axis=1)
    others = others[:, ~np.isnan(others).any(axis=0)]
    mixture = logsumexp(np.nan_to_num(others).cumsum(axis=0), axis=1) - np.log(others.shape[1])
    return np.asarray(by_word[:, contrast.label] - np.diff(mixture, prepend=0))


def _attribute_ranking(trace: Trace, contrast: Contrast, used: Mapping[str, WordTerms]) -> FloatArray:
    """The ranking is not linear in the words, so each gets the change that it causes when they are added in order."""
    path, scorers = trace.pooled_scores.take([0] * (len(trace.words) + 2)), get_channel_scorers(trace.predictor)
    for name, terms in used.items():
        factors = trace.chunk_scores.factors[name][:, None, :]
        is_scored = factors != 0
        weighted = np.where(is_scored, factors * terms.by_word, 0) / scorers[name].divisor
        # A stage does not change the mean of its shortlist.
        weighted -= (
            is_scored * weighted.sum(axis=2, keepdims=True) / np.maximum(is_scored.sum(axis=2, keepdims=True), 1)
        )
        increments = np.tensordot(trace.chunk_weights, np.nan_to_num(weighted), 1)
        remaining = np.vstack([increments[::-1].cumsum(axis=0)[::-1], np.zeros(increments.shape[1])])
        path = path.with_component(name, path.components[name] - remaining)
    return np.diff(trace.compute_outcome(contrast, path).margin)


def _iter_word_groups(word_count: int, merged_words: set[int]) -> Iterator[slice]:
    start = 0
    for index in range(word_count):
        if index not in merged_words or index == word_count - 1:
            yield slice(start, index + 1)
            start = index + 1
