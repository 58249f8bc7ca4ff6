"""`bothways score`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bothways.cli import inputs, options
from bothways.cli.groups import expand_option_groups
from bothways.cli.messages import print_message
from bothways.cli.options import make_option
from bothways.config.settings import ScoreUnit
from bothways.errors import InputError
from bothways.io.columns import report_selection, select_text_columns
from bothways.io.table import Table
from bothways.jobs.inputs import find_existing_column

if TYPE_CHECKING:
    from bothways.bayes.surprisal import Pair

_PREFIX = "The text that comes first. With a file, it comes before every row's text."
_PREFIX_COLUMN = "The column of prefixes. [default: prefix, if there is one]"
_JOIN = "Put this between each prefix and its suffix, such as ' '. [default: nothing]"
_UNIT = "Give one line per row, token or word. [default: row]"


@expand_option_groups
def score(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help=inputs.INPUT_HELP)] = None,
    *,
    prefix: Annotated[str | None, make_option("--prefix", "TEXT", _PREFIX)] = None,
    suffix: Annotated[
        str | None,
        make_option("--suffix", "TEXT", "The text that follows, with its leading space, in place of a file."),
    ] = None,
    unit: Annotated[ScoreUnit | None, make_option("--unit", "NAME", _UNIT)] = None,
    bits: Annotated[bool, make_option("--bits", None, "Give logarithms to base 2, in place of nats.")] = False,
    output: inputs.Output = None,
    column: inputs.Column = None,
    prefix_column: Annotated[str | None, make_option("--prefix-column", "NAME", _PREFIX_COLUMN)] = None,
    join: Annotated[str, make_option("--join", "TEXT", _JOIN, show_default=False)] = "",
    model: options.Model = options.GPT2,
    layout: inputs.LayoutOptions,
    escape_formulas: inputs.EscapeFormulas = True,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    as_json: options.Json = False,
) -> None:
    """Score sentences or pairs: by row, token or word.

    A file has a column of texts, or the columns prefix and suffix. Each row gets its log-probability and surprisal.
    For one pair, this prints the prior, the likelihood, the joint, and the likelihood with the two values swapped.
    """
    from bothways.bayes.pair import score_pair
    from bothways.bayes.surprisal import ScoringJob
    from bothways.io.validation import check_output
    from bothways.jobs.scoring import write_scores
    from bothways.progress import show_progress
    from bothways.report.score import print_pair, serialize_pair, warn_about_missing_space
    from bothways.terminal import print_json

    if (file is None) == (suffix is None):
        raise InputError("Give either a file (- for standard input), or a text with --suffix.")
    if suffix == "":
        raise InputError("The suffix is empty. Give the text that follows the prefix, such as --suffix ' York City'.")
    if prefix is not None and prefix_column:
        raise InputError("--prefix contradicts --prefix-column. Leave out one of the two.")
    if output and output != "-":
        check_output(output, [file])
    if file is None:
        table = Table("--suffix", ["prefix", "suffix"], [{"prefix": prefix or "", "suffix": suffix}], 1)
    else:
        table = inputs.read_input(file, column or "suffix", prefix_column or "prefix", **layout)
    pairs = _read_pairs(table, column, prefix_column, prefix if file else None, join)
    lm = options.load_model(model, device, dtype)
    if lm.causal:  # an encoder-decoder does not join the two texts
        warn_about_missing_space(pairs, "" if file is None else "--join ' ' does so in every row.")
    if file is None and not (unit or bits or output):
        scores = score_pair(lm, *pairs[0])
        if as_json:
            print_json(serialize_pair(model, scores))
        else:
            print_pair(model, scores)
        return
    job = ScoringJob(lm, pairs, unit or "row", bits)
    notes = write_scores(job, table, output or "-", show_progress, as_json=as_json, escape_formulas=escape_formulas)
    for note in notes:
        print_message(note)


def _read_pairs(
    table: Table, column: list[str] | None, prefix_column: str | None, prefix: str | None, join: str
) -> list["Pair"]:
    """`prefix` is that of every row. Without it, the prefixes come from a column, or are empty."""
    default_prefix_column = prefix_column or find_existing_column(table, "prefix")
    excluded = [table.get_column(default_prefix_column)] if default_prefix_column else []
    columns = select_text_columns(table, column or find_existing_column(table, "suffix"), excluded)
    if prefix is None and not prefix_column and excluded and excluded[0] not in columns:
        prefix_column = excluded[0]
        if not table.has_column("suffix"):
            report_selection(table, prefix_column, "prefixes", "prefix_column")
    if prefix_column and excluded[0] in columns:
        raise InputError(f"The column {excluded[0]!r} holds the prefixes. Name the column of suffixes with `column`.")
    texts = table.read_joined_texts(columns)
    prefixes = table.read_texts(prefix_column) if prefix_column else [prefix or ""] * len(texts)
    return [(first, join + text if first and text else text) for first, text in zip(prefixes, texts, strict=True)]
