"""The pointwise mutual information between a text and a label's words as its one-word summary."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from bothways.data.records import Record
from bothways.models.protocols import FloatArray
from bothways.prompts.executor import PromptQuery, VerbalizerScores
from bothways.prompts.formats import PromptStyle
from bothways.scorers.label_terms import LabelTerms, extract_label_words
from bothways.scorers.prompt_scorer import PromptScorer, stack_hidden_states
from bothways.scorers.protocol import ScorerContext, ScorerOutput, ScorerSpec, Shortlist

_QUESTION = "Write one word that is related to this text."


class KeywordSpec(ScorerSpec):
    kind: Literal["keywords"] = "keywords"

    def build(self, context: ScorerContext) -> "KeywordScorer":
        return KeywordScorer(self, context)


class KeywordScorer(PromptScorer):
    """One next-token distribution scores every label, so the cost does not grow with the number of labels."""

    def __init__(self, spec: KeywordSpec, context: ScorerContext) -> None:
        executor = context.get_executor(spec.model)
        builder = context.create_builder(executor)
        config = builder.config
        self._terms = LabelTerms([extract_label_words(config, label) for label in config.labels])
        prompts = builder.build("direct", PromptStyle(question=_QUESTION, answers=tuple(self._terms.columns)))[:1]
        super().__init__(executor, prompts, [dict.fromkeys(config.fields, text) for text in config.content_free])

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        results = self._run_prompts(records, hidden_states=hidden_states)
        pmi = self._compute_word_pmi(results)
        logits = self._terms.pool_by_label(pmi - pmi.mean(axis=1, keepdims=True), power=0.5)
        states = stack_hidden_states(results) if hidden_states else None
        return ScorerOutput(logits, [result.status for result in results], hidden_states=states)

    def compute_label_pmi(self, records: Sequence[Record]) -> FloatArray:
        """Return the mean PMI of each label's words, in nats. Unlike `score`, it is not centred over the labels."""
        return self._terms.pool_by_label(self._compute_word_pmi(self._run_prompts(records)), power=1)

    @cached_property
    def _content_free_scores(self) -> FloatArray:
        sums = [result.sums for result in self._run_prompts(self.calibration_inputs)]
        return np.asarray(np.nan_to_num(sums).mean(axis=0))

    def _run_prompts(self, records: Sequence[Record], *, hidden_states: bool = False) -> list[VerbalizerScores]:
        queries = [PromptQuery(self.prompts[0], record) for record in records]
        return self.executor.run(queries, hidden_states=hidden_states)

    def _compute_word_pmi(self, results: Sequence[VerbalizerScores]) -> FloatArray:
        scores = np.array([result.sums for result in results]).reshape(-1, len(self._terms.columns))
        return scores - self._content_free_scores
