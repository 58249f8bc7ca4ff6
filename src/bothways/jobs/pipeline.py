"""`bothways.classify_file`, through which the command `classify` also runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bothways.config.survey import prefix_errors
from bothways.data.records import TEXT
from bothways.errors import InputError
from bothways.io.grouping import build_grouping
from bothways.io.options import Format, ReadOptions
from bothways.io.reading import open_table
from bothways.io.table import Table
from bothways.jobs.callback import JobCallback
from bothways.jobs.cluster.driver import WorkerOptions
from bothways.jobs.destinations import Destinations
from bothways.jobs.distillation import distill_job, get_ineligibility_reason
from bothways.jobs.fitting import FitContext, fit_job, save_classifier
from bothways.jobs.inputs import forward_notes
from bothways.jobs.job import ClassificationJob
from bothways.jobs.output import JobRunner
from bothways.jobs.planning import check_output_capacity, list_expected_columns, plan_job
from bothways.jobs.questions import ClassifierSource, Question, resolve_questions
from bothways.jobs.resuming.workspace import Workspace
from bothways.jobs.rounds import LabellingRound, hash_known_texts, resolve_round_size
from bothways.jobs.summary import JobResult, JobSummary
from bothways.jobs.throughput import ThroughputMonitor


def classify_file(
    classifier: ClassifierSource,
    input_path: str | os.PathLike[str] | Table,
    output_path: str | os.PathLike[str],
    *,
    column: str | Sequence[str] | None = None,
    examples: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    label_column: str | None = None,
    adapt: bool | None = None,
    distill: bool = False,
    sample: int | None = None,
    group_by: str | None = None,
    telling_words: int | None = None,
    save: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    to_label: str | os.PathLike[str] | None = None,
    to_label_rows: int | None = None,
    format: Format | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    escape_formulas: bool = True,
    as_json: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    callback: JobCallback | None = None,
) -> JobResult:
    """Classify a file of any size, as `bothways classify` does. After an interruption, the same call resumes.

    Each row keeps its cells, and gains prediction, probability, p_LABEL and note. The output appears only when it is
    complete. Mistakes that can be found without the model are reported before it loads.

    Args:
        classifier: A `Classifier`, fitted or not, which is not modified. Or the path of a task file or of a saved
            classifier, either of which may have several questions. Or a dict from a question's name to a `Classifier`.
        input_path: A CSV, Excel, Parquet, JSON or text file, a directory of texts, or "-" for standard input.
        output_path: A .csv, .tsv, .xlsx, .parquet, .json or .jsonl file, or "-" for standard output.
        column: The column of texts, where it is not obvious. The cells of several columns are joined into one text.
        examples: One or more files of labelled rows, to which an unfitted classifier is fitted for this call. They
            supply the labels if it has none. A later file corrects an earlier one. With several questions, each one's
            labels are in the column of its name.
        label_column: The column of true labels in `examples`.
        adapt: First learn from a sample of the input's texts. A `correction` that needs texts uses that sample too.
        distill: Label a sample, train a small model on it, and let that label the rest. See docs/large-files.md.
        sample: Label only this many random rows, and estimate the time that all would take.
        group_by: A column by whose values to give each label's share. Dates are grouped by year or month, which
            "COLUMN:year", "COLUMN:quarter" and "COLUMN:month" select. See docs/summaries.md.
        telling_words: Add a column with this many of each text's most telling words.
        save: A directory in which to save the fitted classifier, for `Classifier.load`.
        report: An .html file in which to write a page with charts.
        to_label: A new file in which to write the rows that are most worth labelling, to be passed as `examples`.
        to_label_rows: The number of rows in `to_label`. The default is 50.
        format: The input's format. Like the next four, it is detected by default.
        header: Whether a row of the input names the columns.
        separator: The character between the input's cells.
        encoding: The input's text encoding.
        sheet: The sheet of a workbook that has several.
        escape_formulas: In CSV and TSV files, put an apostrophe before a text that a spreadsheet would evaluate.
        as_json: Write JSON Lines to standard output, and not CSV or a table.
        workers: The number of Ray processes that predict, each with its own model.
        ray: Their cluster: "HOST:PORT", "auto" or "local", which is the default.
        callback: An instance of a subclass of `bothways.jobs.callback.JobCallback`, to receive notices and each
            batch of predictions. By default, only warnings and a progress bar in a terminal or notebook are shown.

    Returns:
        An object with `row_count`, `to_label_path`, `is_complete`, `estimated_seconds` (with `sample`) and `questions`,
        which has each question's counts and shares by its name. With one question, the object also has that
        question's `label_counts`, `status_counts`, `shares`, `mean` and `groups`. See docs/summaries.md.
    """
    callback = callback or JobCallback()
    source = input_path if isinstance(input_path, Table) else os.fspath(input_path)
    examples = [examples] if isinstance(examples, str | os.PathLike) else examples
    example_paths = [os.fspath(path) for path in examples or ()]
    input_paths = [None if isinstance(source, Table) else source, *example_paths]
    paths = Destinations.from_paths(output_path, save, report, to_label)
    paths.validate(input_paths)
    round_size = resolve_round_size(paths.to_label, to_label_rows)
    _validate_sample(sample, distill)

    # Resolve the questions and open the input. No model is loaded yet.
    title, questions, task_paths = resolve_questions(classifier, column, example_paths, label_column, callback)
    if task_paths:
        paths.validate([*input_paths, *task_paths])
    questions = [_set_adapt(question, adapt) for question in questions]
    if round_size and len(questions) > 1:
        raise InputError("`to_label` is for one question. Correct the output's labels, and give it as `examples`.")
    _warn_of_unused_parameters(label_column, questions, callback)
    job_questions = questions
    if not isinstance(source, Table):
        read_options = ReadOptions(format, header, separator, encoding, sheet, list_expected_columns(questions))
        # A journal is keyed to the whole input, so only standard output gains from streaming a pipe.
        source = forward_notes(open_table(source, read_options, streaming=paths.output is None), callback.on_message)
    elif source.columns == [TEXT]:  # as the command's --text gives
        job_questions = [replace(question, columns=()) for question in questions]
    job = plan_job(job_questions, source, telling_words=telling_words, sample=sample, distill=distill)
    grouping = None if group_by is None else build_grouping(source, group_by)
    if paths.output is not None:
        check_output_capacity(job, paths.output, callback)
    for question in questions:  # all have the same options, and each one's model must suit them
        worker_options = WorkerOptions.from_parameters(question.loader, workers, ray)

    # Fit each question's classifier, unless it is fitted already. This loads the models.
    context = FitContext(callback, None if paths.output is None else Workspace(paths.output), worker_options)
    needs_validation = bool(report or save or sample or group_by or distill)
    fitted = fit_job(job, questions, context, adapt=bool(adapt), needs_validation=needs_validation)
    known_hashes = hash_known_texts(fitted.states[0], questions[0].known_records) if round_size else []
    can_distill = not distill and not all(map(get_ineligibility_reason, fitted.states))
    if distill:
        fitted = distill_job(job, fitted, context)
    if paths.save is not None:
        save_classifier(title, fitted, paths.save)
        callback.on_message(f"Saved the classifier in {paths.save}.")
    predict, key = fitted.build_predict_function(worker_options), fitted.compute_key()
    file_row_count = None if job.table is source else len(source)
    summary = JobSummary(fitted.summarize(), title or f"Labels of {Path(source.name).name}", grouping, file_row_count)
    del fitted  # with `workers`, this frees the models

    # Predict and write the rows.
    labelling_round = LabellingRound(job, round_size, known_hashes) if round_size else None
    throughput = ThroughputMonitor(callback, job.table.row_count, can_distill=can_distill)
    observers = [summary.add_batch, *([labelling_round.add_batch] if labelling_round else []), callback.on_batch]
    runner = JobRunner(job, predict, callback, observers, throughput.add_batch)
    if paths.output is not None:
        get_summary = summary.get_sheet_source(is_requested=sample is not None)
        runner.write_file(paths.output, key, escape_formulas=escape_formulas, get_summary=get_summary)
    elif not runner.write_stdout(as_json=as_json):
        for path in filter(None, [paths.to_label, paths.report]):
            callback.on_warning(f"The output was closed before the last row, so {path} was not written.")
        return summary.build_result(is_complete=False)

    # Summarize them.
    summary.report(callback)
    _report_output(job, paths.output, callback)
    round_path = None
    if labelling_round and paths.to_label:
        round_path = labelling_round.write_file(paths.to_label, callback.on_message, escape_formulas=escape_formulas)
    if paths.report is not None:
        summary.save_page(paths.report, callback.command)
        callback.on_message(f"Wrote {paths.report}.")
    seconds = None if file_row_count is None else throughput.report_estimate(file_row_count)
    return replace(summary.build_result(is_complete=True), to_label_path=round_path, estimated_seconds=seconds)


def _validate_sample(sample: int | None, distill: bool) -> None:
    if sample is not None and not (type(sample) is int and sample >= 1):
        raise InputError(f"`sample` cannot be {sample!r}. Give a whole number of rows, from 1 up.")
    if sample and distill:
        raise InputError("`sample` labels a part of the file, and `distill=True` all of it. Leave out one of the two.")


def _set_adapt(question: Question, adapt: bool | None) -> Question:
    if adapt is None:
        return question
    with prefix_errors(question.name):
        return replace(question, loader=replace(question.loader, config=question.loader.config.replace(adapt=adapt)))


def _warn_of_unused_parameters(label_column: str | None, questions: Sequence[Question], callback: JobCallback) -> None:
    """These parameters suggest that the caller believes the classifier has examples."""
    if any(question.loader.dataset.examples or question.loader.state for question in questions):
        return
    parameters = questions[0].parameters
    values = {"label_column": label_column, "draw": parameters.draw, "demonstrations": parameters.demonstrations}
    for name in filter(values.get, values):
        callback.on_warning(f"`{name}` has no effect without `examples`.")


def _report_output(job: ClassificationJob, output: str | None, callback: JobCallback) -> None:
    for added in job.added_columns:
        if added.is_renamed:
            callback.on_message(f"The input has columns of the usual names, so the labels are in {added.prediction!r}.")
    if output is not None:
        callback.on_message(f"Wrote {output}.")
