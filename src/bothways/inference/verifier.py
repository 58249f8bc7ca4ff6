"""Estimates whether a label fits a text regardless of the other labels, for `multi_label` and `none_of_these`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from bothways.config.config import Config
from bothways.data.records import Record
from bothways.inference import chunking
from bothways.inference.decision import find_top_labels
from bothways.models.protocols import FloatArray
from bothways.prompts.executor import PromptQuery
from bothways.prompts.formats import PromptStyle
from bothways.prompts.prompt import Prompt
from bothways.scorers.encoder_scorer import EncoderScorer
from bothways.scorers.keywords import KeywordSpec
from bothways.scorers.protocol import ScorerContext, TextBudget

# A multi-label logit is _RANKING_WEIGHT * (log-odds among the labels) + _RANKING_BIAS + VERIFICATION_WEIGHT * (the
# verifier's log-odds).
_RANKING_WEIGHT, _RANKING_BIAS, VERIFICATION_WEIGHT = 0.5, 0.5, 0.4
UNVERIFIED = -3.0  # replaces the last term for a label that ranks too low to be verified

_ANSWERS = ("yes", "Yes", "no", "No")
_LABELS_PER_ROUND = 3


def uses_verifier(config: Config) -> bool:
    return config.multi_label or config.none_of_these


class Verifier(ABC):
    """A logistic regression on features of a text and a label."""

    def __init__(self, config: Config, weights: Sequence[float]) -> None:
        """`weights` are the intercept and one weight per feature. Without them, only the features can be computed."""
        self._config, self._weights = config, weights

    @abstractmethod
    def compute_features(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        """Return shape (feature_count, record_count, label_count). Entries outside `mask` are undefined."""

    def compute_log_odds(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        """Return the log-odds that each label in `mask` fits its record. A long text gets those of its best chunk."""
        groups = [
            chunking.split_record(record, self._get_text_budgets(record), self._config).chunks for record in records
        ]
        sizes = np.array([len(group) for group in groups], dtype=np.int64)
        features = self.compute_features([chunk for group in groups for chunk in group], mask.repeat(sizes, axis=0))
        log_odds = self._weights[0] + np.tensordot(self._weights[1:], features, 1)
        return np.asarray(np.fmax.reduceat(log_odds, sizes.cumsum() - sizes, axis=0))

    def verify_top_label(self, records: Sequence[Record], logits: FloatArray) -> FloatArray:
        """Return the log-odds that each record's top label fits it, shape (record_count,)."""
        top = find_top_labels(np.nan_to_num(logits), self._config.labels)
        mask = (np.arange(logits.shape[1]) == top[:, None]) & ~np.isnan(logits[:, :1])
        return np.asarray(self.compute_log_odds(records, mask)[np.arange(len(records)), top])

    def verify_ranked_labels(self, records: Sequence[Record], ranking: FloatArray) -> FloatArray:
        """Return the verification term of each multi-label logit, given the term from `compute_ranking`.

        Labels are verified in rounds, from the top, for as long as at least two labels of a round fit.
        """
        ranks = np.argsort(np.argsort(-np.nan_to_num(ranking), axis=1, kind="stable"), axis=1)
        verification = np.full(ranking.shape, UNVERIFIED)
        rows = np.flatnonzero(~np.isnan(ranking).any(axis=1))
        for start in range(0, ranking.shape[1], _LABELS_PER_ROUND):
            if not len(rows):
                break
            mask = (ranks[rows] >= start) & (ranks[rows] < start + _LABELS_PER_ROUND)
            # A catch-all is verified against the other labels in the mask. The first round's scores are cached.
            log_odds = self.compute_log_odds(
                [records[row] for row in rows.tolist()], mask | (ranks[rows] < _LABELS_PER_ROUND)
            )
            verification[rows] = np.where(mask, VERIFICATION_WEIGHT * log_odds, verification[rows])
            rows = rows[(np.where(mask, ranking[rows] + verification[rows], 0) > 0).sum(axis=1) > 1]
        return verification

    @abstractmethod
    def _get_text_budgets(self, record: Record) -> list[TextBudget]: ...


class EncoderVerifier(Verifier):
    """Its one feature is an NLI model's log-odds of entailment, or else an embedding model's similarity."""

    def __init__(self, config: Config, weights: Sequence[float], get_scorer: Callable[[Record], EncoderScorer]) -> None:
        super().__init__(config, weights)
        self.get_scorer = get_scorer

    def compute_features(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        features, scorers = np.full((1, *mask.shape), np.nan), list(map(self.get_scorer, records))
        for scorer in dict.fromkeys(scorers):
            rows = [row for row, row_scorer in enumerate(scorers) if row_scorer is scorer]
            features[0, rows] = scorer.score_independently([records[row] for row in rows], mask[rows])
        return features

    def _get_text_budgets(self, record: Record) -> list[TextBudget]:
        return [self.get_scorer(record).get_text_budget(None)]


class PromptVerifier(Verifier):
    """Its two features are a language model's answer to a yes/no question, and the label's keyword PMI."""

    def __init__(self, context: ScorerContext, weights: Sequence[float] = ()) -> None:
        super().__init__(context.config, weights)
        self._executor = context.executor
        self._builder = context.create_builder(context.executor)
        uses_keywords = any(weights[2:]) if weights else context.executor.lm.has_hidden_states
        self._keyword_scorer = KeywordSpec().build(context) if uses_keywords else None
        self._prompts: dict[int, Prompt] = {}

    def compute_features(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        queries = [PromptQuery(self.get_prompt(label), records[row]) for row, label in np.argwhere(mask).tolist()]
        answer_scores = np.array([result.sums for result in self._executor.run(queries)]).reshape(-1, 2, 2)
        features = np.full((2, *mask.shape), np.nan)
        with np.errstate(invalid="ignore"):
            by_answer = np.logaddexp(answer_scores[:, :, 0], answer_scores[:, :, 1])
        features[0][mask] = by_answer[:, 0] - by_answer[:, 1]
        features[1] = self._keyword_scorer.compute_label_pmi(records) if self._keyword_scorer else 0
        return features

    def get_prompt(self, label_index: int) -> Prompt:
        if label_index not in self._prompts:
            config = self._builder.config
            label = config.labels[label_index]
            description = f" ({config.descriptions[label]})" if label in config.descriptions else ""
            question = f'Does the label "{config.get_words(label)[0]}"{description} fit this text?'
            style = PromptStyle(question=question + " Answer yes or no." * self._executor.lm.causal, answers=_ANSWERS)
            self._prompts[label_index] = self._builder.build("direct", style)[0]
        return self._prompts[label_index]

    def _get_text_budgets(self, record: Record) -> list[TextBudget]:
        return self._text_budgets

    @cached_property
    def _text_budgets(self) -> list[TextBudget]:
        if not chunking.uses_chunks(self._config):
            return []
        # Only the prompts of the longest labels are built, since there can be thousands.
        config, encoder = self._builder.config, self._executor.lm.encoder
        entries = (f"{config.get_words(label)[0]} {config.descriptions.get(label, '')}" for label in config.labels)
        longest = np.argsort([len(encoder.encode_initial(entry)) for entry in entries])[-16:].tolist()
        prompts = [*map(self.get_prompt, longest), *(self._keyword_scorer.prompts if self._keyword_scorer else ())]
        return [TextBudget(encoder, min(prompt.max_text_tokens for prompt in prompts))]


def compute_ranking(logits: FloatArray) -> FloatArray:
    """Return the term of each multi-label logit that comes from the label's probability among all labels."""
    log_probabilities = np.minimum(log_softmax(logits, axis=1), -0.02)
    return np.asarray(_RANKING_WEIGHT * (log_probabilities - np.log(-np.expm1(log_probabilities))) + _RANKING_BIAS)
