"""Each label's prevalence in a stream of rows, overall and by group, with 95% intervals.

`PredictionCounter` counts predictions as they are. `PrevalenceEstimator` corrects them for the classifier's errors.
A parent's share and an ordinal mean are linear in the labels' shares, so all three are computed as weighted sums.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bothways.config.config import Config
from bothways.config.dataset import Dataset, encode_examples
from bothways.data.records import Record, hash_records
from bothways.errors import quote_text
from bothways.evaluation.quantification import solve_multi_label, solve_single_label
from bothways.inference.predictions import Predictions
from bothways.inference.state import FittedState
from bothways.models.protocols import FloatArray

_QUANTILES = (0.02, 0.98)  # a little more than 95%, to allow for the Monte Carlo error
_MAX_INTERVAL_WIDTH = 0.9


class Share(NamedTuple):
    """The prevalence of one label or parent."""

    estimate: float
    low: float  # of a 95% interval
    high: float
    counted: float  # the uncorrected fraction of rows whose guess is this label
    examples: int  # with this label, on which the errors were measured; 0 if the share is uncorrected


class Mean(NamedTuple):
    """The mean of ordinal labels, on the scale of `Config.label_values`."""

    estimate: float
    low: float  # of a 95% interval
    high: float
    counted: float  # the uncorrected mean of the guesses


class Prevalence(NamedTuple):
    """The estimates for one set of rows. There are none if no row could be counted."""

    row_count: int  # that were counted
    shares: dict[str, Share]  # in the order of the labels
    parent_shares: dict[str, Share]
    mean: Mean | None

    @property
    def top_level_shares(self) -> dict[str, Share]:
        """The parents' shares if the labels have parents, and otherwise the labels'."""
        return self.parent_shares or self.shares


class _GroupCounts:
    def __init__(self, label_count: int, group_count: int) -> None:
        self._counts = np.zeros((max(group_count, 1), label_count + 1))  # the last column counts rows

    def add(self, indicators: NDArray[np.bool_], mask: NDArray[np.bool_], group_indices: Sequence[int] | None) -> None:
        """Count the labels in `indicators`, of shape (row_count, label_count), for the rows in `mask`."""
        groups = np.zeros(len(mask), dtype=int) if group_indices is None else np.array(group_indices, dtype=int)
        np.add.at(self._counts, groups[mask], np.column_stack([indicators, mask])[mask].astype(np.float64))

    def get_counts(self, group_index: int | None) -> tuple[FloatArray, int]:
        """Return each label's count and the number of rows, in one group or in all."""
        counts = self._counts.sum(axis=0) if group_index is None else self._counts[group_index]
        return counts[:-1], int(counts[-1])


class _Statistics:
    """Maps the labels' shares to statistics from 0 to 1: the same shares, the parents', and the rescaled mean."""

    def __init__(self, config: Config) -> None:
        self._config, self._parents = config, list(dict.fromkeys(config.parents.values()))
        columns = [[float(config.parents[label] == parent) for label in config.labels] for parent in self._parents]
        if config.ordinal:
            values = np.array(config.label_values)
            self._min_value, self._value_range = values.min(), np.ptp(values)
            columns.append(((values - self._min_value) / self._value_range).tolist())
        self._weights = np.array(columns).reshape(len(columns), len(config.labels)).T

    def compute_values(self, shares: FloatArray, power: int = 1) -> FloatArray:
        """The last axis runs over the labels, and then over the statistics. `power=2` gives second moments."""
        return np.concatenate([shares, shares @ self._weights**power], axis=-1)

    def compute_sampling_interval(self, shares: FloatArray, row_count: int) -> FloatArray:
        """Return shape (2, statistic_count): Wilson's interval, which for the mean uses its own variance."""
        means, z_squared = self.compute_values(shares), float(ndtri(0.975)) ** 2
        variances = (self.compute_values(shares, power=2) - means**2).clip(min=0)
        half_widths = np.sqrt(z_squared * (row_count * variances + z_squared / 4))
        centers = row_count * means + z_squared / 2
        return np.array([centers - half_widths, centers + half_widths]) / (row_count + z_squared)

    def build_prevalence(
        self, row_count: int, estimate: FloatArray, interval: FloatArray, counted: FloatArray, examples: FloatArray
    ) -> Prevalence:
        """`counted` and `examples` are by label, and the other arrays by statistic."""
        low, high = np.minimum(interval[0], estimate), np.maximum(interval[1], estimate)
        values = np.array([estimate, low, high, self.compute_values(counted)]).clip(0, 1).T
        rows = zip(values.round(6).tolist(), self.compute_values(examples).tolist(), strict=True)
        shares, labels = [Share._make([*row, int(count)]) for row, count in rows], self._config.labels
        mean = None
        if self._config.ordinal:
            mean = Mean._make((self._min_value + self._value_range * values[-1]).round(6).tolist())
        parent_shares = dict(zip(self._parents, shares[len(labels) :], strict=False))
        return Prevalence(row_count, dict(zip(labels, shares, strict=False)), parent_shares, mean)


class PredictionCounter:
    """Counts the rows that have a prediction. Its intervals allow for sampling error only."""

    def __init__(self, config: Config, group_count: int = 0) -> None:
        self._statistics, self._counts = _Statistics(config), _GroupCounts(len(config.labels), group_count)

    def add(self, predictions: Predictions, group_indices: Sequence[int] | None = None) -> None:
        self._counts.add(predictions.selected, predictions.has_prediction, group_indices)

    def estimate(self, group_index: int | None = None) -> Prevalence:
        """Return the prevalence in one group, or in all rows."""
        counts, row_count = self._counts.get_counts(group_index)
        if not row_count:
            return Prevalence(0, {}, {}, None)
        shares, statistics = counts / row_count, self._statistics
        interval = statistics.compute_sampling_interval(shares, row_count)
        return statistics.build_prevalence(row_count, statistics.compute_values(shares), interval, shares, 0 * shares)


class PrevalenceEstimator:
    """Corrects the counts of guesses. A row below the threshold counts too, as it does in the examples.

    A row that is itself an example counts by its true label, and only the other rows are estimated. Every group is
    corrected with the same confusion matrix.

    Args:
        state: It must have out-of-fold predictions of at least one validation example.
        dataset: The examples that `state` was fitted to.
        group_count: The number of groups, or 0.
        is_sample: Whether the rows are a random sample. If so, those with known labels have a sampling error too.
    """

    def __init__(self, state: FittedState, dataset: Dataset, group_count: int = 0, *, is_sample: bool = False) -> None:
        validation = state.validation
        assert state.out_of_fold
        assert validation
        self._config, self._rule, self._is_sample = state.config, state.decision_rule, is_sample
        self._statistics, self._y_true = _Statistics(state.config), validation.y_true
        self._example_guesses = self._rule.guess_labels(np.exp(validation.log_probabilities))
        y_true, hashes = encode_examples(dataset.labelled, self._config)
        self._known_labels = dict(zip(hashes.tolist(), y_true, strict=True))
        self._known_labels |= zip(state.out_of_fold.text_hashes.tolist(), state.out_of_fold.y_true, strict=True)
        self._guesses, self._unknown_guesses, self._known = (
            _GroupCounts(len(self._config.labels), group_count) for _ in range(3)
        )

    def add(
        self, probabilities: FloatArray, records: Sequence[Record] = (), group_indices: Sequence[int] | None = None
    ) -> None:
        """Count a batch. Rows that were not scored are left out, and so are those that no label fits."""
        totals, is_known = probabilities.sum(axis=1), np.zeros(len(probabilities), dtype=bool)
        y_true = np.zeros(probabilities.shape, dtype=bool)
        for row, text_hash in enumerate(hash_records(records, self._config.fields).tolist()):
            if text_hash in self._known_labels and not np.isnan(totals[row]):
                is_known[row], y_true[row] = True, self._known_labels[text_hash]
        is_counted = is_known | (totals >= (0.5 if self._config.none_of_these else 0))  # False for NaN
        guesses = self._rule.guess_labels(probabilities)
        self._guesses.add(guesses, is_counted, group_indices)
        self._unknown_guesses.add(guesses, is_counted & ~is_known, group_indices)
        self._known.add(y_true, is_known, group_indices)

    def estimate(self, group_index: int | None = None) -> Prevalence:
        """Return the prevalence in one group, or in all rows."""
        guess_counts, row_count = self._guesses.get_counts(group_index)
        if not row_count:
            return Prevalence(0, {}, {}, None)
        known_counts, known_row_count = self._known.get_counts(group_index)
        totals = np.tile(self._statistics.compute_values(known_counts), (3, 1))
        if known_row_count < row_count:
            totals += self._estimate_unknown_totals(group_index, rounds_outwards=known_row_count > 0)
        estimate, interval = totals[0] / row_count, totals[1:] / row_count
        if self._is_sample:  # the two errors are independent, so they add in quadrature
            sampling = self._statistics.compute_sampling_interval(estimate[: len(guess_counts)], row_count)
            squared_errors = (interval - estimate) ** 2 + (sampling - estimate) ** 2 * known_row_count / row_count
            interval = estimate + np.array([[-1], [1]]) * np.sqrt(squared_errors)
        example_counts = self._y_true.sum(axis=0).astype(np.float64)
        return self._statistics.build_prevalence(
            row_count, estimate, interval, guess_counts / row_count, example_counts
        )

    def _estimate_unknown_totals(self, group_index: int | None, *, rounds_outwards: bool) -> FloatArray:
        """Return shape (3, statistic_count): the sums over the rows that are not examples, and their interval."""
        counts, row_count = self._unknown_guesses.get_counts(group_index)
        solve = solve_multi_label if self._config.multi_label else solve_single_label
        generator = np.random.default_rng(self._config.seed)
        shares, draws = solve(self._y_true, self._example_guesses, counts, row_count, generator)
        low, high = np.quantile(self._statistics.compute_values(draws), _QUANTILES, axis=0) * row_count
        if group_index is not None:  # in a small group, the draws understate the chance of a label that was not guessed
            sampling = self._statistics.compute_sampling_interval(shares, row_count) * row_count
            low, high = np.minimum(low, sampling[0]), np.maximum(high, sampling[1])
        if rounds_outwards:  # there may be few such rows, and each has a whole label
            low, high = np.floor(low).clip(min=0), np.ceil(high).clip(max=row_count)
        return np.array([self._statistics.compute_values(shares) * row_count, low, high])


def describe_wide_interval(shares: Mapping[str, Share]) -> str | None:
    """Return a warning if an interval is so wide that the estimates are noise."""
    for label, share in shares.items():
        if share.high - share.low > _MAX_INTERVAL_WIDTH:
            return (
                f"The examples cannot correct the labels' shares: that of {quote_text(label)} could be anything from "
                f"{share.low:.0%} to {share.high:.0%}. Label more rows (`to_label`)."
            )
    return None
