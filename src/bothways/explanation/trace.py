"""The trace of one record's prediction, which lets modified copies of the record take the same route."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax

from bothways.config.config import Config
from bothways.data.records import Record, count_characters
from bothways.explanation import spans
from bothways.explanation.spans import Span
from bothways.explanation.truncation import KEPT_END_LENGTH, find_read_words
from bothways.inference import chunking
from bothways.inference.components import RANKING, VERIFICATION, ScoreComponents
from bothways.inference.decision import find_top_labels
from bothways.inference.predictor import Predictor
from bothways.inference.verifier import UNVERIFIED, VERIFICATION_WEIGHT
from bothways.models.protocols import FloatArray
from bothways.scorers.label_roles import LabelRole, detect_label_roles

MAX_CHUNKED_CHARACTERS = 200_000  # of a text that is explained with overflow="pieces"


class Contrast(NamedTuple):
    """Two label indices. With no `against`, the label is compared with its absence, or with "none of these"."""

    label: int
    against: int | None

    @property
    def label_indices(self) -> list[int]:
        return [self.label] if self.against is None else [self.label, self.against]

    def compute_margin(self, scores: FloatArray) -> FloatArray:
        return scores[..., self.label] - (0 if self.against is None else scores[..., self.against])


class Outcome(NamedTuple):
    components: dict[str, FloatArray]  # of the margin, each (row_count,)
    probability: FloatArray  # of the contrast's label

    @property
    def margin(self) -> FloatArray:
        return np.asarray(sum(self.components.values()))


class Trace:
    """Repeats the steps of `Predictor.predict_batch` for one record, and keeps their results."""

    def __init__(
        self, predictor: Predictor, record: Record, chunked: chunking.ChunkedRecord, chunk_scores: ScoreComponents
    ) -> None:
        assert chunk_scores.route is not None
        self.predictor, self.record, self._chunked = predictor, record, chunked
        omitted = range(KEPT_END_LENGTH, KEPT_END_LENGTH + chunked.omitted_character_count)
        self.chunks = spans.locate_chunks(record, chunked.chunks, omitted)
        self.chunk_scores, self.route = chunk_scores, chunk_scores.route
        self.chunk_weights = chunking.compute_chunk_weights(chunk_scores, chunked.chunks, predictor.config)
        self.pooled_scores = self.pool_chunks(chunk_scores)
        scores = predictor.calibrate_scores(self.pooled_scores)
        self.verification = np.full(len(predictor.config.labels), UNVERIFIED)
        if predictor.config.multi_label:
            scores = predictor.verify_each_label([record], scores)
            self.verification = scores.components[VERIFICATION][0]
        scores = predictor.apply_stacking_and_prior(scores)
        self.logits: FloatArray = scores.logits[0]
        self.status = scores.statuses[0]
        self._fit_log_odds = self._verify_top_label([record])
        self.log_probabilities = predictor.state.decision_rule.normalize(scores.logits) + log_expit(self._fit_log_odds)

    @cached_property
    def words(self) -> list[Span]:
        """The words that some prompt contains."""
        return find_read_words(self.predictor, self.record, self.status, len(self.chunks))

    def select_stages(self, is_selected: NDArray[np.bool_]) -> Self:
        """Return a copy for occlusion whose route has only these stages. The chunks keep their weights."""
        result, predictor = copy(self), self.predictor
        result.route = self.route & is_selected[:, None]
        result.chunk_scores = predictor.score_chunks(
            self._chunked.chunks, hidden_states=predictor.needs_hidden_states, route=result.route
        )
        result.pooled_scores = self.pool_chunks(result.chunk_scores)
        return result

    def pool_chunks(self, chunk_scores: ScoreComponents) -> ScoreComponents:
        """Pool with the record's own chunk weights, whatever the scores."""
        return chunking.pool_chunks(chunk_scores, self._chunked, self.chunk_weights)

    def find_top_label(self, excluded: int | None = None) -> int:
        logits = np.where(np.arange(len(self.logits)) == excluded, -np.inf, self.logits)
        return int(find_top_labels(logits[None], self.predictor.config.labels)[0])

    def find_runner_up(self, label: int) -> int | None:
        """None stands for "none of these" if that is the runner-up or the prediction, or for the label's absence."""
        other = self.find_top_label(excluded=label)
        first, second = self.log_probabilities[0, [label, other]]
        is_none = self._fit_log_odds[0] < 0 or second < log_expit(-self._fit_log_odds[0]) < first
        return None if self.predictor.config.multi_label or is_none else other

    def compute_outcome(
        self, contrast: Contrast, pooled_scores: ScoreComponents, records: Sequence[Record] = ()
    ) -> Outcome:
        """Complete the prediction from other scores. The verifier runs again on `records`, if they are given."""
        predictor, row_count = self.predictor, len(pooled_scores)
        scores = predictor.calibrate_scores(pooled_scores)
        if predictor.config.multi_label:
            verification = np.tile(self.verification, (row_count, 1))
            is_verified = verification != UNVERIFIED
            mask = is_verified & np.isin(np.arange(len(self.logits)), contrast.label_indices)
            if records and mask.any():
                roles = detect_label_roles(predictor.config)
                has_complement = any(roles[label] is LabelRole.COMPLEMENT for label in contrast.label_indices)
                needs_other_labels = predictor.uses_encoders and has_complement
                log_odds = predictor.verifier.compute_log_odds(records, is_verified if needs_other_labels else mask)
                verification[mask] = VERIFICATION_WEIGHT * log_odds[mask]
            scores = predictor.verify_each_label(records, scores, verification)
        scores = predictor.apply_stacking_and_prior(scores)
        log_odds = self._verify_top_label(records) if records else np.repeat(self._fit_log_odds, row_count)
        log_probability = predictor.state.decision_rule.normalize(scores.logits)[:, contrast.label]
        if contrast.against is None and not predictor.config.multi_label:
            components = {RANKING: contrast.compute_margin(log_softmax(scores.logits, axis=1)), VERIFICATION: log_odds}
        else:
            components = {name: contrast.compute_margin(values) for name, values in scores.components.items()}
        return Outcome(components, np.exp(log_probability + log_expit(log_odds)))

    def _verify_top_label(self, records: Sequence[Record]) -> FloatArray:
        """Return the log-odds that any label fits, always judged by the top label of the original record."""
        if not self.predictor.config.none_of_these:
            return np.full(len(records), np.inf)
        return self.predictor.verifier.verify_top_label(records, np.tile(self.logits, (len(records), 1)))


def trace_records(predictor: Predictor, records: Sequence[Record]) -> list[Trace]:
    chunked = [predictor.split_record(record) for record in records]
    chunks = [chunk for record in chunked for chunk in record.chunks]
    scores = predictor.score_chunks(chunks, hidden_states=predictor.needs_hidden_states)
    bounds = pairwise(np.cumsum([0, *(len(record.chunks) for record in chunked)]).tolist())
    return [
        Trace(predictor, record, parts, scores.take(range(start, stop)))
        for record, parts, (start, stop) in zip(records, chunked, bounds, strict=True)
    ]


def is_too_long(record: Record, config: Config) -> bool:
    return config.overflow == "pieces" and count_characters(record) > MAX_CHUNKED_CHARACTERS
