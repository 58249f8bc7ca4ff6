"""From a predictor and one record to an Explanation."""

from itertools import batched
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from bothways.config.config import Config
from bothways.config.settings import DIRECTIONS
from bothways.data.cells import fold_text
from bothways.data.labels import match_labels
from bothways.data.records import Record, count_characters, to_records
from bothways.data.status import FAILURE_REASONS, check_content
from bothways.errors import InputError
from bothways.explanation import channel, spans
from bothways.explanation.explanation import Explanation, Omission, Word
from bothways.explanation.occlusion import OcclusionEffects, OcclusionRequest, run_occlusion
from bothways.explanation.prompts import list_scored_prompts, to_shortlist
from bothways.explanation.spans import Span
from bothways.explanation.trace import MAX_CHUNKED_CHARACTERS, Contrast, Trace, is_too_long, trace_records
from bothways.inference.predictor import Predictor
from bothways.inference.quantity import describe_quantity
from bothways.inference.verifier import uses_verifier
from bothways.models.protocols import FloatArray, IntArray
from bothways.progress import ProgressCallback, ProgressDisplay, hide_progress
from bothways.prompts.transliteration import has_unknown_tokens, transliterate_text
from bothways.scorers.likelihood import LikelihoodScorer

DEFAULT_OCCLUSION_COUNT = 64
_MAX_DIRECTION_LABELS = 24  # in each direction's own probabilities
_NONE_NAMES = frozenset({"none", "noneofthese"})  # folded


class ExplanationQuery:
    """The validated arguments of `explain`. Creating one needs no model."""

    def __init__(
        self, config: Config, text: Any, label: Any = None, against: Any = None, leave_out: int | None = None
    ) -> None:
        if isinstance(text, list | tuple) and len(text) > len(config.fields) == 1:
            raise InputError(f"One text is explained at a time, but there are {len(text):,}. Pass one string.")
        (self.record,) = to_records([text], config.fields)
        if failure := check_content(self.record).failure:
            raise InputError(f"There is nothing to explain: {FAILURE_REASONS[failure]}.")
        if is_too_long(self.record, config):
            raise InputError(
                f"The text has {count_characters(self.record):,} characters, and up to {MAX_CHUNKED_CHARACTERS:,} can "
                "be explained in pieces. Pass a part of it."
            )
        if leave_out is not None and not (isinstance(leave_out, int | np.integer) and leave_out >= 0):
            raise InputError(f"`leave_out` cannot be {leave_out!r}. Pass a whole number, or 0 for no occlusion.")
        self.occlusion_count = DEFAULT_OCCLUSION_COUNT if leave_out is True else leave_out
        none_names = _NONE_NAMES - set(map(fold_text, config.labels))
        self._is_against_none = against is not None and fold_text(str(against)) in none_names and uses_verifier(config)
        self._label, self._against = (
            None if name is None else config.labels.index(match_labels([name], config.labels, "the explanation")[0])
            for name in (label, None if self._is_against_none else against)
        )
        if self._label is not None and self._label == self._against:
            raise InputError(
                f"`label` and `against` are both {config.labels[self._label]!r}. Name two different labels."
            )

    def resolve_contrast(self, trace: Trace) -> Contrast:
        label = trace.find_top_label(excluded=self._against) if self._label is None else self._label
        is_explicit = self._is_against_none or self._against is not None
        return Contrast(label, self._against if is_explicit else trace.find_runner_up(label))


def explain_record(
    predictor: Predictor,
    query: ExplanationQuery,
    progress: ProgressDisplay = hide_progress,
    *,
    probability_count: int | None = None,
) -> Explanation:
    """With `probability_count`, only that many omissions, those with the largest effects, get a `probability`."""
    record, names = query.record, predictor.config.labels
    with predictor.executor.cache_scores(token_scores=True):  # the word terms repeat the queries of the cascade
        (trace,) = trace_records(predictor, [record])
        if trace.status.failure:
            raise InputError(
                f"The text cannot be explained: {FAILURE_REASONS[trace.status.failure]}. "
                "Choose a `model` that knows its script."
            )
        contrast, ranking = query.resolve_contrast(trace), np.argsort(-trace.logits, kind="stable")
        labels = _select_direction_labels(trace, contrast, ranking)
        plain_scorers, notes = _build_plain_scorers(predictor, record)
        displayed, used = _compute_channel_terms(trace, labels, plain_scorers.get("channel"))
        decomposition = channel.decompose_margin(trace, contrast, displayed, used)
        directions = {
            name: _score_direction(trace, scorer, labels, displayed) for name, scorer in plain_scorers.items()
        }

        default_count = 0 if decomposition.is_dominant else DEFAULT_OCCLUSION_COUNT
        occlusion_count = default_count if query.occlusion_count is None else query.occlusion_count
        unit, occluded = _select_spans(record, decomposition.words, occlusion_count)
        omissions = _list_omissions(OcclusionRequest(trace, contrast, occluded), probability_count, progress)

    predictions = predictor.state.decision_rule.select_labels(trace.log_probabilities, [trace.status])
    word_values = zip(
        decomposition.words, decomposition.log_ratios.tolist(), decomposition.contributions.tolist(), strict=True
    )
    return Explanation(
        texts=dict(record),
        prediction=predictions.labels[0],
        label=names[contrast.label],
        against=None if contrast.against is None else names[contrast.against],
        margin=float(trace.compute_outcome(contrast, trace.pooled_scores).margin[0]),
        parts=decomposition.components,
        probabilities={names[index]: float(predictions.probabilities[0, index]) for index in ranking},
        directions={
            name: dict(zip((names[index] for index in labels), softmax(logits[labels]).tolist(), strict=True))
            for name, logits in directions.items()
            if not np.isnan(logits[labels]).any()
        },
        words=[
            Word(*span, span.get_text(record), log_ratio, contribution) for span, log_ratio, contribution in word_values
        ],
        omissions=omissions,
        left_out=unit if occluded else None,
        prompts=list_scored_prompts(trace, contrast, plain_scorers, labels),
        notes=[*filter(None, predictions.notes), *notes, *_describe_unknown_characters(trace)],
        multi_label=predictor.config.multi_label,
        model=predictor.model_name,
        quantity=describe_quantity(predictor.state),
        direction_model=predictor.model.name if plain_scorers else None,
    )


def _select_direction_labels(trace: Trace, contrast: Contrast, ranking: IntArray) -> list[int]:
    """Return the top labels, the two that are compared, and those that a channel scorer scored."""
    scored = (channel.list_scored_labels(trace, name) for name in channel.get_channel_scorers(trace.predictor))
    return sorted({*ranking[:_MAX_DIRECTION_LABELS].tolist(), *contrast.label_indices}.union(*scored))


def _compute_channel_terms(
    trace: Trace, labels: list[int], plain_scorer: LikelihoodScorer | None
) -> tuple[channel.WordTerms | None, dict[str, channel.WordTerms]]:
    """Return the terms to display, and those of each channel scorer that ran on the record."""
    used = {
        name: channel.compute_word_terms(scorer, [trace], [labels])[0]
        for name, scorer in channel.get_channel_scorers(trace.predictor).items()
        if channel.list_scored_labels(trace, name)
    }
    if "channel" in used or plain_scorer is None:
        return used.get("channel"), used
    return channel.compute_word_terms(plain_scorer, [trace], [labels])[0], used


def _build_plain_scorers(predictor: Predictor, record: Record) -> tuple[dict[str, LikelihoodScorer], list[str]]:
    """Return the scorer of each direction, and notes for the user."""
    if not predictor.has_directions(record):
        return {}, [
            "the direct and channel directions are not shown: no language model of this classifier reads the text"
        ]
    scorers, notes = {}, []
    for direction in DIRECTIONS:
        try:
            scorers[str(direction)] = predictor.build_plain_scorer(direction)
        except InputError as error:  # the classifier does not use this direction, and its prompt does not fit
            notes.append(f"the {direction} direction is not shown: {error}")
    if predictor.config.tuning:
        notes.append(f"both directions are scored by the tuned model, which learned only {predictor.config.method}")
    return scorers, notes


def _score_direction(
    trace: Trace, scorer: LikelihoodScorer, labels: list[int], channel_terms: channel.WordTerms | None
) -> FloatArray:
    """Return one direction's log-likelihoods, with no correction, prior or other scorer."""
    if scorer.direction == "channel" and channel_terms:
        return np.asarray(channel_terms.by_word.sum(axis=(0, 1)) / scorer.divisor)
    indices = np.flatnonzero(trace.chunk_weights).tolist()
    logits = scorer.score(
        [trace.chunks[index].record for index in indices], [to_shortlist(trace, labels)] * len(indices)
    ).logits
    return np.asarray(np.average(logits, axis=0, weights=trace.chunk_weights[indices]))


def _select_spans(
    record: Record, words: list[Span], max_count: int
) -> tuple[Literal["words", "sentences"], list[Span]]:
    candidates = [word for word in words if not spans.is_neutral_punctuation(word.get_text(record))]
    if len(candidates) <= max_count or not max_count:
        return "words", candidates[:max_count]
    return "sentences", spans.group_sentences(record, words, max_count)


def _list_omissions(
    request: OcclusionRequest, probability_count: int | None, progress: ProgressDisplay
) -> list[Omission]:
    """Occlude each span. Effects need only two labels' scores, so probabilities may take a second, smaller pass."""
    trace, _, occluded = request
    if not occluded:
        return []
    completed_count = probability_count if probability_count and probability_count < len(occluded) else 0
    with progress(len(occluded) + completed_count, "Leaving out", "passes") as advance:
        effects, probabilities = _occlude_in_batches(request, advance, margins_only=bool(completed_count))
        if completed_count:
            indices = np.argsort(-np.abs(effects), kind="stable")[:completed_count].tolist()
            strongest = request._replace(spans=[occluded[index] for index in indices])
            probabilities[indices] = _occlude_in_batches(strongest, advance, margins_only=False).probability
    return [
        Omission(*span, span.get_text(trace.record), effect, probability)
        for span, effect, probability in zip(occluded, effects.tolist(), probabilities.tolist(), strict=True)
    ]


def _occlude_in_batches(
    request: OcclusionRequest, advance: ProgressCallback, *, margins_only: bool
) -> OcclusionEffects:
    predictor, results = request.trace.predictor, []
    token_count = max(1, predictor.estimate_tokens(request.trace.chunks[0].record))
    for batch in batched(request.spans, max(8, predictor.model.tokens_per_call // 8 // token_count)):
        results += run_occlusion([request._replace(spans=batch)], margins_only=margins_only)
        advance(len(batch))
    return OcclusionEffects(*np.concatenate(results, axis=1))


def _describe_unknown_characters(trace: Trace) -> list[str]:
    if trace.predictor.state.is_ensemble:  # its models have different tokenizers, and the row's status covers them
        return []
    encoder = trace.predictor.model.encoder
    texts = dict.fromkeys(word.get_text(trace.record) for word in trace.words)
    unknown = [text for text in texts if has_unknown_tokens(transliterate_text(text, encoder), encoder)]
    sample = " ".join(text[:20] for text in unknown[:10]) + " …" * (len(unknown) > 10)
    return (
        [f"the model's tokenizer does not know some characters, and reads them all alike: {sample}"] if unknown else []
    )
