"""`bothways classify`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bothways.cli import inputs, options, reporting
from bothways.cli.classifier_options import ClassifierOptions, CommandClassifier, Dtype, Precision
from bothways.cli.groups import expand_option_groups
from bothways.cli.messages import print_message
from bothways.cli.options import Section, make_option
from bothways.config.settings import DEFAULT_ROUND_ROWS
from bothways.errors import InputError, quote_text
from bothways.io.table import Table

_LEARNING, _HARDWARE = Section.LEARNING, Section.HARDWARE
_DISTILL = "For a large file: label a sample, train a small, fast model on it, and let that label the rest."
_SAMPLE = "Label only N random rows, and estimate the time for all."
_GROUP_BY = "Give each label's share by this column. For dates, add :year, :quarter or :month to choose."
_TELLING_WORDS = "Add a column with the N words that speak most for each row's label. It is slower."
_SAVE = "Keep the classifier, for --classifier or Python."
_TO_LABEL = "Also write the rows most worth labelling. Fill them in, and give the file to --examples."
_TO_LABEL_ROWS = f"How many rows. [default: {DEFAULT_ROUND_ROWS}]"
_WORKERS = "Score in N Ray processes, each with its own model."
_RAY = "Their Ray cluster: HOST:PORT, auto or local. [default: local]"
_VERBOSE = "Also say how the scores are weighted, and give the formula of the probabilities."


@expand_option_groups
def classify(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=inputs.INPUT_HELP)] = None,
    *,
    settings: ClassifierOptions,
    output_path: inputs.Output = None,
    texts: Annotated[list[str] | None, make_option("--text", "TEXT", "A text to classify, in place of a file.")] = None,
    adapt: Annotated[
        bool | None, make_option("--adapt", None, "First learn from the file's own unlabelled texts.")
    ] = None,
    distill: Annotated[bool, make_option("--distill", None, _DISTILL)] = False,
    sample: Annotated[int | None, make_option("--sample", "N", _SAMPLE)] = None,
    group_by: Annotated[str | None, make_option("--group-by", "COLUMN", _GROUP_BY)] = None,
    telling_words: Annotated[int | None, make_option("--telling-words", "N", _TELLING_WORDS, Section.SCORING)] = None,
    precision: Precision = None,
    save: Annotated[str | None, make_option("--save", "DIRECTORY", _SAVE, _LEARNING)] = None,
    to_label: Annotated[str | None, make_option("--to-label", "FILE", _TO_LABEL, _LEARNING)] = None,
    to_label_rows: Annotated[int | None, make_option("--to-label-rows", "N", _TO_LABEL_ROWS, _LEARNING)] = None,
    layout: inputs.LayoutOptions,
    escape_formulas: inputs.EscapeFormulas = True,
    device: options.Device = None,
    dtype: Dtype = None,
    workers: Annotated[int | None, make_option("--workers", "N", _WORKERS, _HARDWARE)] = None,
    ray: Annotated[str | None, make_option("--ray", "ADDRESS", _RAY, _HARDWARE)] = None,
    report: reporting.Report = None,
    verbose: Annotated[bool, make_option("--verbose", None, _VERBOSE, Section.SCORING)] = False,
    as_json: options.Json = False,
) -> None:
    """Give each text one of your labels.

    Your rows and columns are kept, but for empty rows, and prediction, probability, p_LABEL and note are added:

    \b
    bothways classify reviews.csv --labels negative,positive -o out.csv
    """
    from bothways.cli.callback import TerminalCallback
    from bothways.io.validation import check_output
    from bothways.jobs.pipeline import classify_file

    source = _resolve_source(file, texts or [])
    classifier = CommandClassifier(**settings, precision=precision, device=device, dtype=dtype)
    if output_path and output_path != "-":
        check_output(output_path, classifier.paths)
    reporting.check_report_path(report, *classifier.paths)
    classify_file(
        classifier,
        source,
        output_path or "-",
        column=settings["column"],
        examples=settings["examples"],
        label_column=settings["label_column"],
        adapt=adapt,
        distill=distill,
        sample=sample,
        group_by=group_by,
        telling_words=telling_words,
        save=save or None,
        report=report,
        to_label=to_label,
        to_label_rows=to_label_rows,
        **layout,
        escape_formulas=escape_formulas,
        as_json=as_json,
        workers=workers,
        ray=ray,
        callback=TerminalCallback(verbose=verbose),
    )


def _resolve_source(file: str | None, texts: list[str]) -> str | Table:
    if (file is None) == (not texts):
        raise InputError("Give either a file (- for standard input), or a text with --text.")
    if file and " " in file and not Path(file).suffix.strip(".") and not os.path.lexists(file):
        raise InputError(f"There is no file {quote_text(file)}. If that is the text to classify, put --text before it.")
    for text in filter(os.path.isfile, texts):
        print_message(
            f"{quote_text(text)} is classified as a text. To classify the file of that name, leave out --text."
        )
    return Table("--text", ["text"], [{"text": text} for text in texts], len(texts)) if file is None else file
