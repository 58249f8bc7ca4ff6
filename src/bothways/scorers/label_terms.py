"""Each label as a bag of terms, weighted by inverse document frequency over the labels."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from bothways.config.config import Config
from bothways.models.protocols import FloatArray


class LabelTerms:
    def __init__(self, terms_by_label: Sequence[Collection[str]]) -> None:
        self.columns = {term: index for index, term in enumerate(sorted(set[str]().union(*terms_by_label)))}
        self._indices = np.concatenate([sorted(self.columns[term] for term in terms) for terms in terms_by_label])
        self._starts = np.cumsum([0, *map(len, terms_by_label)])[:-1]
        self._idf = np.log((len(terms_by_label) + 1) / (np.bincount(self._indices)[self._indices] + 0.5))

    def pool_by_label(self, values: FloatArray, power: float) -> FloatArray:
        """Reduce `values` from shape (record_count, term_count) to (record_count, label_count).

        With `power=1` it is a weighted mean. With `power=0.5` it has the same variance for every label.
        """
        sums = np.add.reduceat(values[:, self._indices] * self._idf ** (2 * power), self._starts, axis=1)
        return np.asarray(sums / np.add.reduceat(self._idf**2, self._starts) ** power)


def extract_label_words(config: Config, label: str) -> set[str]:
    """Return the lower-case words of a label's phrases and description."""
    phrases = [*config.get_phrases(label), config.descriptions.get(label, "")]
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(phrases))  # splits camel case
    return set(re.findall(r"[^\W_]+", spaced.lower())) or {phrases[0]}
