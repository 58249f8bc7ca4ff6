"""Predictions with each row's most influential words: the column `telling_words`.

Where the channel score dominates, these are the words that add most to the margin. Elsewhere, cheap scores select a
few candidate words, which are occluded in turn, and ranked by the margin that is lost. In both cases a listed word did
favour the label.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched

import numpy as np
import regex

from bothways.data.records import Record
from bothways.errors import InputError
from bothways.explanation import candidates, channel
from bothways.explanation.occlusion import OcclusionRequest, run_occlusion
from bothways.explanation.spans import Span
from bothways.explanation.trace import Contrast, Trace, is_too_long, trace_records
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.models.protocols import FloatArray

COLUMN = "telling_words"
_MAX_BATCH_SIZE = 64  # every variant of every row is held in memory
_MIN_EFFECT = 0.01  # nats; less may be rounding
_MIXTURE_SIZE = 4  # top labels, whose mixture stands for a label's absence
# A listed word starts with a letter, a digit or a symbol, so that no spreadsheet takes the cell for a formula.
_LISTABLE_WORD = regex.compile(
    r"(?=[\p{L}\p{N}\p{So}])(?:(?![\p{Cc}\p{Cs}\p{Bidi_Control}\s]).){0,39}[\p{L}\p{N}\p{So}\p{M}\p{Sk}]"
)


def iter_predictions(
    predictor: Predictor, records: Iterable[Record], word_count: int, *, target_seconds: float | None = None
) -> Iterator[Predictions]:
    """Yield `predict_with_attributions` for consecutive batches, as `Predictor.iter_batches` makes them."""
    cost_factor = 1 + _count_candidates(word_count)
    for batch in predictor.iter_batches(records, cost_factor=cost_factor, target_seconds=target_seconds):
        parts = batched(batch, _MAX_BATCH_SIZE if word_count else len(batch))
        yield Predictions.concatenate([predict_with_attributions(predictor, part, word_count) for part in parts])


def predict_with_attributions(predictor: Predictor, records: Sequence[Record], word_count: int) -> Predictions:
    """Predict one batch. Unless `word_count` is 0, add up to that many words per row as the extra column COLUMN."""
    if not word_count:
        return predictor.predict_batch(records)
    cells = [""] * len(records)
    with predictor.executor.cache_scores(token_scores=True):
        predictions = predictor.predict_batch(records)
        has_label = predictions.selected.any(axis=1)
        if rows := [
            row for row, record in enumerate(records) if has_label[row] and not is_too_long(record, predictor.config)
        ]:
            traces = trace_records(predictor, [records[row] for row in rows])
            labels = [trace.find_top_label() for trace in traces]
            contrasts = [
                Contrast(label, trace.find_runner_up(label)) for trace, label in zip(traces, labels, strict=True)
            ]
            rank_words = _rank_with_encoders if predictor.uses_encoders else _rank_with_language_model
            for row, words in zip(rows, rank_words(traces, contrasts, word_count), strict=True):
                cells[row] = ", ".join(words[:word_count])
    return replace(predictions, extras={COLUMN: cells})


def _count_candidates(word_count: int) -> int:
    """Return the most words that are occluded to find `word_count`."""
    return 2 * word_count + 2 if word_count else 0


def _rank_with_encoders(traces: list[Trace], contrasts: list[Contrast], word_count: int) -> list[list[str]]:
    requests = [
        OcclusionRequest(trace, contrast, [word for word in trace.words if _is_listable(trace.record, word)])
        for trace, contrast in zip(traces, contrasts, strict=True)
    ]
    requests = candidates.screen_by_isolated_words(requests, 2 * word_count)
    return _rank_by_occlusion(candidates.screen_by_early_stages(requests, word_count))


def _rank_with_language_model(traces: list[Trace], contrasts: list[Contrast], word_count: int) -> list[list[str]]:
    decompositions = _decompose_margins(traces, contrasts)
    requests = {
        row: _select_by_evidence(trace, contrast, decomposition, _count_candidates(word_count))
        for row, (trace, contrast, decomposition) in enumerate(zip(traces, contrasts, decompositions, strict=True))
        if not decomposition.is_dominant
    }
    occluded = dict(zip(requests, _rank_by_occlusion(list(requests.values())), strict=True))
    return [
        occluded[row]
        if row in occluded
        else _list_words(trace.record, decomposition.words, decomposition.contributions)
        for row, (trace, decomposition) in enumerate(zip(traces, decompositions, strict=True))
    ]


def _rank_by_occlusion(requests: Sequence[OcclusionRequest]) -> list[list[str]]:
    return [
        _list_words(request.trace.record, request.spans, effects.margin_loss)
        for request, effects in zip(requests, run_occlusion(requests, margins_only=True), strict=True)
    ]


def _decompose_margins(traces: list[Trace], contrasts: list[Contrast]) -> list[channel.Decomposition]:
    predictor = traces[0].predictor
    scorers = channel.get_channel_scorers(predictor)
    if "channel" not in scorers:
        with suppress(InputError):  # its prompt does not fit, so the candidates are the longest words
            scorers["channel"] = predictor.build_plain_scorer("channel")
    terms: list[dict[str, channel.WordTerms]] = [{} for _ in traces]
    for name, scorer in scorers.items():
        rows = [row for row, trace in enumerate(traces) if name == "channel" or channel.list_scored_labels(trace, name)]
        labels = [_list_needed_labels(traces[row], contrasts[row], name) for row in rows]
        for row, result in zip(
            rows, channel.compute_word_terms(scorer, [traces[row] for row in rows], labels), strict=True
        ):
            terms[row][name] = result
    return [
        channel.decompose_margin(
            trace,
            contrast,
            by_scorer.get("channel"),
            {name: result for name, result in by_scorer.items() if channel.list_scored_labels(trace, name)},
        )
        for trace, contrast, by_scorer in zip(traces, contrasts, terms, strict=True)
    ]


def _list_needed_labels(trace: Trace, contrast: Contrast, scorer_name: str) -> list[int]:
    if contrast.against is not None:
        return contrast.label_indices
    top_labels = np.argsort(-trace.logits)[:_MIXTURE_SIZE].tolist()
    return [contrast.label, *top_labels, *channel.list_scored_labels(trace, scorer_name)]


def _select_by_evidence(
    trace: Trace, contrast: Contrast, decomposition: channel.Decomposition, count: int
) -> OcclusionRequest:
    """Select the `count` listable words with the highest channel likelihood ratio."""
    indices = [index for index, word in enumerate(decomposition.words) if _is_listable(trace.record, word)]
    request = OcclusionRequest(trace, contrast, [decomposition.words[index] for index in indices])
    return candidates.select_top_spans(request, np.nan_to_num(decomposition.log_ratios[indices]), count)


def _is_listable(record: Record, word: Span) -> bool:
    return bool(_LISTABLE_WORD.search(word.get_text(record)))


def _list_words(record: Record, words: Sequence[Span], effects: FloatArray) -> list[str]:
    distinct: dict[str, str] = {}
    for index in np.argsort(-effects, kind="stable").tolist():
        if effects[index] >= _MIN_EFFECT and (match := _LISTABLE_WORD.search(words[index].get_text(record))):
            distinct.setdefault(match[0].casefold(), match[0])
    return list(distinct.values())
