"""The cosine similarity between the sentence embeddings of a text and of a label."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bothways.data.records import Record, estimate_token_count
from bothways.models.protocols import EncoderInput, FloatArray, TokenIds
from bothways.scorers.encoder_scorer import EncoderScorer
from bothways.scorers.label_roles import LabelRole
from bothways.scorers.protocol import ScorerContext, ScorerOutput, ScorerSpec, Shortlist


class EmbeddingSpec(ScorerSpec):
    kind: Literal["embedding"] = "embedding"

    def build(self, context: ScorerContext) -> "EmbeddingScorer":
        return EmbeddingScorer(self, context)


class EmbeddingScorer(EncoderScorer):
    """One pass over a text scores every label. Its hidden state is the text's embedding."""

    model_kind = "embedding"

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        if not records:
            return ScorerOutput(np.empty((0, len(self._roles))), [])
        texts = self.encode_texts(records)
        embeddings = np.full((len(texts), self._label_embeddings.shape[1]), np.nan, np.float32)
        if rows := [row for row, text in enumerate(texts) if text.ids]:
            by_template = self._embed([ids for text in texts for ids in text.ids])
            embeddings[rows] = by_template.reshape(len(rows), len(self._templates), -1).mean(axis=1)
        logits = self._fill_topicless_labels((embeddings @ self._label_embeddings.T).astype(np.float64))
        # FeatureScaler expects entries of about 1.
        states = embeddings[:, None] * np.float32(embeddings.shape[1] ** 0.5) if hidden_states else None
        return ScorerOutput(logits, [text.status for text in texts], hidden_states=states)

    def score_independently(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        return self.score(records, [None] * len(records)).logits

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        return estimate_token_count(record) * len(self._templates)

    @cached_property
    def _label_embeddings(self) -> NDArray[np.float32]:
        """By label, the mean over its phrases."""
        config, encoder = self._config, self.model.encoder
        descriptions = {label: f": {text}" for label, text in config.descriptions.items()}
        groups = [
            [phrase + descriptions.get(label, "") for phrase in config.get_phrases(label)] for label in config.labels
        ]
        sequences = [
            encoder.encode_initial(text)[: self.model.context_length - 4] for group in groups for text in group
        ]
        sums = np.add.reduceat(self._embed(sequences), np.cumsum([0, *map(len, groups)])[:-1])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def _embed(self, sequences: Sequence[TokenIds]) -> NDArray[np.float32]:
        encoder = self.model.encoder
        return self.model.run([EncoderInput(encoder.start_ids + ids + encoder.closing_ids) for ids in sequences])

    def _fill_topicless_labels(self, similarities: FloatArray) -> FloatArray:
        """No text resembles the word "other", so such a label gets the mean of the three most similar labels.

        Only another scorer can then rank it first. A named model is the only scorer, so there the similarity is kept.
        """
        is_plain = np.array([role is LabelRole.PLAIN for role in self._roles])
        if self._spec.model is None or not is_plain.any():
            return similarities
        return np.where(is_plain, similarities, np.sort(similarities[:, is_plain])[:, -3:].mean(axis=1, keepdims=True))
