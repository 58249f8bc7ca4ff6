"""The summary of a job's predictions, which the terminal, the workbook, the page and the result all present."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bothways.config.config import Config
from bothways.config.dataset import Dataset
from bothways.data.records import Record
from bothways.evaluation.prevalence import (
    Mean,
    PredictionCounter,
    Prevalence,
    PrevalenceEstimator,
    Share,
    describe_wide_interval,
)
from bothways.inference.predictions import Predictions
from bothways.inference.quantity import describe_quantity
from bothways.inference.state import FittedState
from bothways.io.grouping import Grouping
from bothways.io.summary_sheet import SummaryRow
from bothways.report.statistics import JobStatistics

ALL_ROWS = "(all rows)"
_MIN_CORRECTED_ROW_COUNT = 10
_NO_RANDOM_EXAMPLES = "The shares are not corrected: that needs examples chosen at random, and not by doubt."


class SummarizedQuestion(NamedTuple):
    """A classifier, as a summary describes it."""

    name: str | None  # None for a lone question that has none
    config: Config
    model: str
    quantity: str
    state: FittedState | None = None  # without it, nothing is corrected
    dataset: Dataset = Dataset()

    @classmethod
    def from_state(cls, name: str | None, state: FittedState, dataset: Dataset, model: str) -> "SummarizedQuestion":
        return cls(name, state.config, model, describe_quantity(state), state, dataset)

    @property
    def key(self) -> str:
        """The name under which the result and the workbook list the question."""
        return self.name or "prediction"


@dataclass(frozen=True)
class QuestionResult:
    """One question's part of the result of `classify_file`. docs/summaries.md describes the fields."""

    label_counts: dict[str, int]  # with `multi_label`, a row counts for each of its labels
    status_counts: dict[str, int]  # see report.statistics.categorize_status
    is_corrected: bool
    overall: Prevalence
    groups: dict[str, Prevalence]


class QuestionSummary(NamedTuple):
    question: SummarizedQuestion
    statistics: JobStatistics
    result: QuestionResult
    warning: str | None  # why the examples do not correct the shares

    def sort_shares(self, shares: Mapping[str, Share]) -> list[tuple[str, Share]]:
        """Return the largest first, unless the labels are ordinal."""
        pairs = list(shares.items())
        return pairs if self.question.config.ordinal else sorted(pairs, key=lambda pair: -pair[1].estimate)

    def list_categories(self) -> list[str]:
        """Return the names that a table by group shows: the parents if there are any, and otherwise the labels."""
        return [name for name, _ in self.sort_shares(self.result.overall.top_level_shares)]


@dataclass(frozen=True)
class Summary:
    title: str
    questions: Sequence[QuestionSummary]
    grouping: Grouping | None = None
    file_row_count: int | None = None  # if the rows are a random sample of the file

    @property
    def row_count(self) -> int:
        return self.questions[0].statistics.row_count

    def iter_sheet_rows(self) -> Iterator[SummaryRow]:
        """Yield one row for each question, group and statistic."""
        sample = f", in a random sample of {self.row_count:,} of {self.file_row_count or 0:,} rows"
        for summary in self.questions:
            result = summary.result
            basis = "corrected for the classifier's errors" if result.is_corrected else "uncorrected count"
            basis += sample if self.file_row_count else ""
            for group, prevalence in [(ALL_ROWS, result.overall), *result.groups.items()]:
                statistics: list[tuple[str, str, Share | Mean]] = [
                    *([("mean", "", prevalence.mean)] if prevalence.mean else []),
                    *(("parent share", *pair) for pair in prevalence.parent_shares.items()),
                    *(("share", *pair) for pair in prevalence.shares.items()),
                ]
                for statistic, label, value in statistics:
                    numbers = value.estimate, value.low, value.high, value.counted, prevalence.row_count
                    yield SummaryRow(summary.question.key, group, statistic, label, *numbers, basis)


class QuestionSummarizer:
    """Accumulates one question's batches, in memory that does not grow with the number of rows."""

    def __init__(
        self, question: SummarizedQuestion, grouping: Grouping | None = None, *, is_sample: bool = False
    ) -> None:
        config, state, group_names = question.config, question.state, grouping.names if grouping else ()
        self._question, self._group_names = question, group_names
        self._statistics = JobStatistics(config.labels, multi_label=config.multi_label)
        self._counter, self._estimator = PredictionCounter(config, len(group_names)), None
        if state and state.validation and len(state.validation.y_true):
            self._estimator = PrevalenceEstimator(state, question.dataset, len(group_names), is_sample=is_sample)

    def add(
        self, records: Sequence[Record], predictions: Predictions, group_indices: Sequence[int] | None = None
    ) -> None:
        self._statistics.add(records, predictions)
        self._counter.add(predictions, group_indices)
        if self._estimator:
            self._estimator.add(predictions.probabilities, records, group_indices)

    def summarize(self) -> QuestionSummary:
        """The shares are corrected if the examples suffice for that, in every group or in none."""
        source: PredictionCounter | PrevalenceEstimator = self._counter
        state, statistics, overall = self._question.state, self._statistics, source.estimate()
        warning = _NO_RANDOM_EXAMPLES if state and state.out_of_fold and not self._estimator else None
        if self._estimator and (corrected := self._estimator.estimate()).row_count >= _MIN_CORRECTED_ROW_COUNT:
            warning = describe_wide_interval(corrected.shares)
            if warning is None:
                source, overall = self._estimator, corrected
        groups = {name: source.estimate(index) for index, name in enumerate(self._group_names)}
        result = QuestionResult(
            statistics.label_counts, dict(statistics.status_counts), source is self._estimator, overall, groups
        )
        return QuestionSummary(self._question, statistics, result, warning)
