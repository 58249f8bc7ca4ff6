"""`JobSummary`: accumulates a job's batches, and passes their summary to the callback, workbook, page and result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bothways.errors import format_list
from bothways.evaluation.prevalence import Mean, Prevalence, Share
from bothways.io.grouping import Grouping
from bothways.io.summary_sheet import SummarySource
from bothways.jobs.callback import Batch, JobCallback, prefix_message
from bothways.report.summary import QuestionResult, QuestionSummarizer, QuestionSummary, SummarizedQuestion, Summary


@dataclass(frozen=True)
class JobResult:
    """The summary of a file's predictions. The rows themselves are in the output."""

    row_count: int
    questions: dict[str, QuestionResult]  # by name; a lone question that has none is "prediction"
    is_complete: bool  # False if the reader of standard output closed it early
    to_label_path: Path | None = None
    estimated_seconds: float | None = None  # with `sample`, the time that all rows would take

    @property
    def label_counts(self) -> dict[str, int]:
        return self._get_only_question().label_counts

    @property
    def status_counts(self) -> dict[str, int]:
        return self._get_only_question().status_counts

    @property
    def shares(self) -> dict[str, Share]:
        return self._get_only_question().overall.shares

    @property
    def mean(self) -> Mean | None:
        return self._get_only_question().overall.mean

    @property
    def groups(self) -> dict[str, Prevalence]:
        return self._get_only_question().groups

    def _get_only_question(self) -> QuestionResult:
        if len(self.questions) > 1:
            raise AttributeError(f"The job has several questions. `questions` has {format_list(list(self.questions))}.")
        return next(iter(self.questions.values()))


class JobSummary:
    """Call `add_batch` for every batch before the other methods.

    Args:
        questions: In the order of the batches' predictions.
        title: The heading of the page.
        grouping: The groups of `group_by`, if it is given.
        file_row_count: That of the whole file, if only a random sample of it is labelled.
    """

    def __init__(
        self, questions: Sequence[SummarizedQuestion], title: str, grouping: Grouping | None, file_row_count: int | None
    ) -> None:
        self._title, self._grouping, self._file_row_count = title, grouping, file_row_count
        is_sample, config = file_row_count is not None, questions[0].config
        self._summarizers = [QuestionSummarizer(question, grouping, is_sample=is_sample) for question in questions]
        self._has_sheet = bool(grouping or len(questions) > 1 or config.ordinal or config.parents)

    def get_sheet_source(self, *, is_requested: bool) -> SummarySource | None:
        """Return the source of a workbook's Summary sheet. A job with one plain question has it only on request."""
        return (lambda: self._summary.iter_sheet_rows()) if is_requested or self._has_sheet else None

    def add_batch(self, batch: Batch) -> None:
        group_indices = self._grouping.get_indices(batch.rows) if self._grouping else None
        for summarizer, records, predictions in zip(self._summarizers, batch.records, batch.predictions, strict=True):
            summarizer.add(records, predictions, group_indices)

    def report(self, callback: JobCallback) -> None:
        callback.on_summary(self._summary)
        for item in self._summary.questions:
            _report_problems(item, callback)

    def save_page(self, path: str, command: str | None) -> None:
        from bothways.report.pages.classification import build_summary_page  # Matplotlib is slow to import

        build_summary_page(self._summary).save(path, command)

    def build_result(self, *, is_complete: bool) -> JobResult:
        results = {item.question.key: item.result for item in self._summary.questions}
        return JobResult(self._summary.row_count, results, is_complete)

    @cached_property
    def _summary(self) -> Summary:
        questions = [summarizer.summarize() for summarizer in self._summarizers]
        return Summary(self._title, questions, self._grouping, self._file_row_count)


def _report_problems(summary: QuestionSummary, callback: JobCallback) -> None:
    question, statistics = summary.question, summary.statistics
    total, problems = f"of {statistics.row_count:,} rows.", [summary.warning] if summary.warning else []
    if count := statistics.status_counts["truncated"]:
        hint = "" if question.config.overflow == "pieces" else ' To read all of each text, give `overflow="pieces"`.'
        problems.append(f"Shortened to fit the model: {count:,} {total}{hint}")
    if count := statistics.status_counts["partly_unreadable"]:
        problems.append(f"With characters that the model cannot read: {count:,} {total}")
    for problem in problems:
        callback.on_warning(prefix_message(question.name, problem))
    if statistics.noted_row_count:
        callback.on_message(prefix_message(question.name, f"With a note: {statistics.noted_row_count:,} {total}"))
