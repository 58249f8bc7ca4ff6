"""Selects the few words of a record that are worth occluding to find its telling words."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from bothways.explanation.occlusion import OcclusionRequest, run_occlusion
from bothways.explanation.rescoring import ChunkQuery, rescore_chunks
from bothways.explanation.spans import Span
from bothways.inference.components import ScoreComponents
from bothways.models.protocols import FloatArray

# A word that alone favours the rival can favour the label in context, as "problem" does in "not a problem".
_OPPOSING_WORD_WEIGHT = 0.5


def select_top_spans(request: OcclusionRequest, priorities: FloatArray, count: int) -> OcclusionRequest:
    """Keep the `count` spans with the highest `priorities`. NaN ranks last, and a tie goes to the longer span."""
    order = np.lexsort(([span.start - span.end for span in request.spans], -priorities))
    return request._replace(spans=[request.spans[index] for index in order[:count].tolist()])


def screen_by_isolated_words(requests: Sequence[OcclusionRequest], count: int) -> list[OcclusionRequest]:
    """Keep the `count` distinct words of each request that move the first stage's margin most when they stand alone.

    Such an input is short, and it recurs in other records, so an encoder's cache often has its output.
    """
    results = [request._replace(spans=_deduplicate_words(request)) for request in requests]
    queries = {row: _build_word_queries(request) for row, request in enumerate(results) if len(request.spans) > count}
    if not queries:
        return results
    scores = rescore_chunks(requests[0].trace.predictor, [query for group in queries.values() for query in group])
    indices = iter(range(len(scores)))
    for row, group in queries.items():
        priorities = _compute_word_priorities(results[row], scores.take(list(islice(indices, len(group)))))
        results[row] = select_top_spans(results[row], priorities, count)
    return results


def screen_by_early_stages(requests: Sequence[OcclusionRequest], count: int) -> list[OcclusionRequest]:
    """Where a record ran a stage that confident records skip, keep the `count` spans with most effect without it.

    The other stages are far cheaper, and their outputs are cached for the occlusion that follows.
    """
    results, screening = list(requests), {}
    for row, request in enumerate(requests):
        is_early = np.array([stage.early_exit_threshold is None for stage in request.trace.predictor.state.stages])
        if len(request.spans) > count and request.trace.route[:, ~is_early].any():
            screening[row] = request._replace(trace=request.trace.select_stages(is_early))
    for row, effects in zip(screening, run_occlusion(list(screening.values()), margins_only=True), strict=True):
        results[row] = select_top_spans(requests[row], effects.margin_loss, count)
    return results


def _deduplicate_words(request: OcclusionRequest) -> list[Span]:
    """Return the first occurrence of each word."""
    distinct: dict[str, Span] = {}
    for span in request.spans:
        distinct.setdefault(span.get_text(request.trace.record).casefold(), span)
    return list(distinct.values())


def _build_word_queries(request: OcclusionRequest) -> list[ChunkQuery]:
    trace, contrast, words = request
    route = trace.route[trace.chunk_weights.argmax()].copy()
    route[route.any(axis=1).argmax() + 1 :] = False
    empty_record = dict.fromkeys(trace.record, "")
    return [ChunkQuery(empty_record | {word.column: word.get_text(trace.record)}, route, contrast) for word in words]


def _compute_word_priorities(request: OcclusionRequest, scores: ScoreComponents) -> FloatArray:
    margins = request.trace.compute_outcome(request.contrast, scores).margin
    if not scores.is_scored.any():
        return margins
    deviations = margins - np.median(margins[scores.is_scored])  # the median word stands for a neutral one
    return np.asarray(np.maximum(deviations, -_OPPOSING_WORD_WEIGHT * deviations))
