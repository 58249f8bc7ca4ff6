"""`bothways explain`."""

import os
import sys
from typing import Annotated

import typer

from bothways.cli import options, reporting
from bothways.cli.classifier_options import ClassifierOptions, CommandClassifier, Dtype
from bothways.cli.groups import expand_option_groups
from bothways.cli.options import Section, make_option
from bothways.errors import InputError, format_list, quote_text

_TEXT = "The text, in quotes, or - for standard input. Give one for each column that the template names."
_LEAVE_OUT = (
    "Also test up to N words or sentences by leaving each out. "
    "[default: 64 if the channel's word scores decide little, else 0]"
)


@expand_option_groups
def explain(
    texts: Annotated[list[str], typer.Argument(metavar="TEXT", help=_TEXT)],
    *,
    settings: ClassifierOptions,
    label: Annotated[
        str | None, make_option("--for", "LABEL", "The label to explain. [default: the likeliest]")
    ] = None,
    against: Annotated[str | None, make_option("--against", "LABEL", "Its rival. [default: the runner-up]")] = None,
    leave_out: Annotated[int | None, make_option("--leave-out", "N", _LEAVE_OUT, Section.SCORING)] = None,
    device: options.Device = None,
    dtype: Dtype = None,
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Show why a text gets its label.

    Colours the words by their evidence, and lists the parts of the result and the prompts. For example:

    \b
    bothways explain "The battery lasts an hour." --labels negative,positive
    """
    from bothways.cli.callback import TerminalCallback
    from bothways.explanation.explainer import ExplanationQuery, explain_record
    from bothways.jobs.fitting import announce_models, require_examples
    from bothways.jobs.questions import resolve_questions
    from bothways.report.explanation import MAX_DISPLAYED_OMISSIONS, print_explanation
    from bothways.terminal import print_json

    classifier, callback = CommandClassifier(**settings, device=device, dtype=dtype), TerminalCallback()
    paths = settings["examples"] or []
    reporting.check_report_path(report, *paths, *classifier.paths)
    _reject_files(texts)
    questions = resolve_questions(classifier, settings["column"], paths, settings["label_column"], callback).items
    if len(questions) > 1:
        raise InputError("explain takes one question. Give a task file with one, or a saved question's subdirectory.")
    loader = questions[0].loader
    query = ExplanationQuery(loader.config, _read_cells(texts, loader.config.fields), label, against, leave_out)
    require_examples(loader)
    announce_models([loader], callback)
    explanation = explain_record(
        loader.load_predictor(callback.show_progress),
        query,
        callback.show_progress,
        probability_count=None if as_json else MAX_DISPLAYED_OMISSIONS,
    )
    with reporting.write_report_after(report, explanation):
        if as_json:
            print_json(explanation.to_dict())
        else:
            print_explanation(explanation)


def _reject_files(texts: list[str]) -> None:
    for text in texts:
        if text != "-" and os.path.isfile(text):  # noqa: PTH113  (Path.is_file raises for a long text)
            raise InputError(
                f"{quote_text(text)} is a file, and explain takes one text. Paste a row's text in quotes, or for "
                "every row run: bothways classify FILE --telling-words 3. To explain a file's content as one text, or "
                "this very name, give - and send it to standard input."
            )


def _read_cells(texts: list[str], fields: tuple[str, ...]) -> list[str]:
    if len(texts) != len(fields):
        expected = "one text" if len(fields) == 1 else f"a text for each of {format_list(fields)}"
        raise InputError(
            f"explain takes {expected}, but got {format_list(texts)}. "
            "Put quotes around a text, and join labels with commas."
        )
    if texts.count("-") > 1:
        raise InputError("Only one text can come from standard input. Give the others in quotes.")
    try:
        return [sys.stdin.buffer.read().decode("utf-8-sig") if text == "-" else text for text in texts]
    except UnicodeDecodeError as error:
        raise InputError(
            f"Standard input is not UTF-8 at byte {error.start:,}. Convert it, or give the text."
        ) from None
