"""What is known about each token of the vocabulary before any prefix is evaluated."""

import numpy as np

from bothways.bayes.invert.budget import BudgetedModel
from bothways.models.protocols import FloatArray, SearchScorer, TokenIds

# Tokens that precede a text also tend to follow it, after a sentence boundary or a function word.
_CONNECTIVES = ("", ".\n\n", " the", " of", ",", ". The", " and", " (", "\n", '. "', ":", " in", " -")
_BASELINE_TEXTS = (" and so on", " a number of things", " said it would", " in the last year")
_MAX_SUFFIX_TOKENS = 16
_FREQUENCY_EXPONENT = 0.3
_MAX_EMBEDDING_DIMENSION = 1024


class TokenFeatures:
    """Each token's embedding, its frequency, and its association with the suffix. Every array has a row per token."""

    def __init__(self, model: BudgetedModel, suffix: TokenIds) -> None:
        lm = model.lm
        texts = [suffix[:_MAX_SUFFIX_TOKENS], *map(lm.encoder.encode_continuation, _BASELINE_TEXTS)]
        connectives = list(map(lm.encoder.encode_continuation, _CONNECTIVES))
        max_length = min(lm.context_length, 2 * _MAX_SUFFIX_TOKENS)
        contexts = [
            (lm.encoder.start_ids + text + connective)[:max_length] for text in texts for connective in connectives
        ]
        probabilities = np.full((len(texts), lm.vocabulary_size), 1e-30)
        for index, logprobs in model.iter_distributions(contexts):
            probabilities[index // len(connectives)] += np.exp(logprobs)
        log_baseline = np.log(probabilities[1:]).mean(axis=0)
        log_ratio = np.log(probabilities[0]) - log_baseline  # shortly after the suffix, against after other texts
        self.frequencies: FloatArray = np.exp(log_baseline) / np.exp(log_baseline).sum()
        self.log_association: FloatArray = log_ratio + _FREQUENCY_EXPONENT * log_baseline
        self.covariates = np.column_stack([log_ratio, (log_ratio - 2).clip(min=0), log_baseline])
        self.embeddings = np.zeros((lm.vocabulary_size, 0), dtype=np.float32)
        if isinstance(lm.scorer, SearchScorer):
            self.embeddings = lm.scorer.get_token_embeddings(_MAX_EMBEDDING_DIMENSION)
