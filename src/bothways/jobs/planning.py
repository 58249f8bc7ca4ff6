"""From a job's questions and its input to a `ClassificationJob`. No model is loaded."""

from collections.abc import Sequence

from bothways.config.survey import prefix_errors
from bothways.data.records import TEXT
from bothways.io.columns import filter_existing_columns, select_field_columns
from bothways.io.names import list_column_names
from bothways.io.row_sampling import sample_table
from bothways.io.table import Table
from bothways.io.writing import check_capacity
from bothways.jobs.answering import ANSWERED_BY
from bothways.jobs.callback import JobCallback
from bothways.jobs.job import ClassificationJob, JobQuestion
from bothways.jobs.questions import Question


def list_expected_columns(questions: Sequence[Question]) -> list[str]:
    """Return the columns that the questions name, which help to detect the input's header."""
    fields = [field for question in questions for field in question.loader.config.fields if field != TEXT]
    return list_column_names(*(question.columns for question in questions), fields)


def plan_job(
    questions: Sequence[Question], table: Table, *, telling_words: int | None, sample: int | None, distill: bool
) -> ClassificationJob:
    """Select each question's columns, and the rows. The keyword arguments are those of `classify_file`."""
    job_questions = [_select_columns(question, table, telling_words) for question in questions]
    rows = table if sample is None else sample_table(table, sample, job_questions[0].config.seed)
    return ClassificationJob(rows, job_questions, [ANSWERED_BY] if distill else [])


def check_output_capacity(job: ClassificationJob, output: str, callback: JobCallback) -> None:
    check_capacity(output, job.table, len(job.added_types))
    _ = job.input_hash  # reads every text, which reports one that is too long
    if job.table.is_from_excel and output.lower().endswith(".csv"):
        callback.on_message(
            f"{output} will be UTF-8 with commas, which Excel may misread. A name that ends in .xlsx opens cleanly."
        )


def _select_columns(question: Question, table: Table, telling_words: int | None) -> JobQuestion:
    config, files, columns = question.loader.config, question.example_files, question.columns
    with prefix_errors(question.name):
        return JobQuestion(
            question.name,
            config if telling_words is None else config.replace(telling_words=telling_words),
            select_field_columns(
                table,
                config.fields,
                filter_existing_columns(table, columns) if files and files.has_text_column else columns,
            ),
        )
