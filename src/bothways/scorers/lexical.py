"""The fraction of a label's character n-grams that occur in a text. It needs no model."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bothways.config.config import Config
from bothways.data.records import Record
from bothways.data.status import OK
from bothways.scorers.label_terms import LabelTerms, extract_label_words
from bothways.scorers.protocol import ScorerContext, ScorerOutput, ScorerSpec, Shortlist

_MAX_CELL_CHARACTERS = 2000


class LexicalSpec(ScorerSpec):
    kind: Literal["lexical"] = "lexical"

    def build(self, context: ScorerContext) -> "LexicalScorer":
        return LexicalScorer(context.config)


class LexicalScorer:
    def __init__(self, config: Config) -> None:
        phrases = (" ".join(extract_label_words(config, label)) for label in config.labels)
        self._terms = LabelTerms([_extract_ngrams(phrase) for phrase in phrases])

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        columns = self._terms.columns
        occurs = np.zeros((len(records), len(columns)))
        for row, record in zip(occurs, records, strict=True):
            ngrams = _extract_ngrams(" ".join(cell[:_MAX_CELL_CHARACTERS] for cell in record.values()))
            row[[columns[ngram] for ngram in ngrams & columns.keys()]] = 1
        return ScorerOutput(self._terms.pool_by_label(occurs, power=1), [OK] * len(records))

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        return 0

    def get_text_budget(self, top_k: int | None) -> None:
        return None


def _extract_ngrams(text: str) -> set[str]:
    """Return the character 3-grams and 4-grams of each word, padded with spaces."""
    words = [f" {word} " for word in re.findall(r"[^\W_]+|\S", text.lower())]
    return {word[start : start + size] for word in words for size in (3, 4) for start in range(len(word) - size + 1)}
