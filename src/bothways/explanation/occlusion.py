"""Occlusion: the prediction for a record without one of its words or sentences.

Each variant takes the original record's route: the same chunks, stages, shortlists and verified labels. Otherwise a
word that lifts the record just over an early-exit threshold would be credited with the whole effect of that stage.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bothways.data.records import Record
from bothways.explanation import spans
from bothways.explanation.rescoring import ChunkQuery, rescore_chunks
from bothways.explanation.spans import Span
from bothways.explanation.trace import Contrast, Trace
from bothways.inference.components import ScoreComponents
from bothways.models.protocols import FloatArray


class OcclusionRequest(NamedTuple):
    trace: Trace
    contrast: Contrast
    spans: Sequence[Span]  # removed one at a time


class OcclusionEffects(NamedTuple):
    """By span. NaN where the rest of the text is unreadable."""

    margin_loss: FloatArray
    probability: FloatArray  # of the contrast's label


class _Variant(NamedTuple):
    record: Record
    changed_chunks: dict[int, Record]  # by chunk index


def run_occlusion(requests: Sequence[OcclusionRequest], *, margins_only: bool = False) -> list[OcclusionEffects]:
    """Score all variants of all records together. `margins_only` is faster, and leaves the probabilities NaN."""
    variants = [_build_variants(request.trace, request.spans) for request in requests]
    queries = [
        ChunkQuery(chunk, trace.route[index], contrast if margins_only else None)
        for (trace, contrast, _), record_variants in zip(requests, variants, strict=True)
        for variant in record_variants
        for index, chunk in variant.changed_chunks.items()
    ]
    if not queries:
        return [
            OcclusionEffects(np.zeros(len(request.spans)), np.full(len(request.spans), np.nan)) for request in requests
        ]
    new_scores = rescore_chunks(requests[0].trace.predictor, queries)

    results, start = [], 0
    for (trace, contrast, _), record_variants in zip(requests, variants, strict=True):
        pooled, is_readable = [], []
        for variant in record_variants:
            replacements = new_scores.take(range(start, start + len(variant.changed_chunks)))
            start += len(replacements)
            rows = np.arange(len(trace.chunks))
            rows[list(variant.changed_chunks)] = len(rows) + np.arange(len(replacements))
            chunk_scores = ScoreComponents.concatenate([trace.chunk_scores, replacements]).take(rows)
            pooled.append(trace.pool_chunks(chunk_scores))
            is_readable.append(chunk_scores.is_scored[trace.chunk_weights > 0].all())
        needs_verifier = not margins_only or contrast.against is None or trace.predictor.config.multi_label
        records = [variant.record for variant in record_variants if needs_verifier]
        outcome = trace.compute_outcome(contrast, ScoreComponents.concatenate(pooled), records)
        margins, probabilities = np.where(is_readable, [outcome.margin, outcome.probability], np.nan)
        results.append(OcclusionEffects(margins[0] - margins[1:], probabilities[1:] * (np.nan if margins_only else 1)))
    return results


def _build_variants(trace: Trace, removed_spans: Sequence[Span]) -> list[_Variant]:
    """The first variant is the record as far as it was read, so that removing a span lets in no truncated word."""
    ends = {word.column: word.end for word in trace.words}
    base: Record = {column: cell[: ends.get(column, 0)] for column, cell in trace.record.items()}
    is_split = trace.chunks[0].record != trace.record
    chunks = trace.chunks if is_split else spans.locate_chunks(base, [base])
    variants = [_Variant(base, {} if is_split or base == trace.record else {0: base})]
    for span in removed_spans:
        changed_chunks = {
            index: spans.remove_span(chunk.record, clipped)
            for index, chunk in enumerate(chunks)
            if trace.chunk_weights[index] and (clipped := chunk.clip_span(span))
        }
        variants.append(_Variant(spans.remove_span(base, span), changed_chunks))
    return variants
