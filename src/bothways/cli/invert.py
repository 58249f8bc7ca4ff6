"""`bothways invert`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bothways.cli import inputs, options, reporting
from bothways.cli.groups import expand_option_groups
from bothways.cli.options import Section, make_option
from bothways.cli.parameters import spell_parameters
from bothways.errors import InputError
from bothways.io.columns import report_selection, select_text_columns
from bothways.jobs.inputs import find_existing_column

if TYPE_CHECKING:
    from bothways.io.table import Table

_SEARCH = Section.SEARCH
_CANDIDATES_HELP = "The prefix is one of these: a line each, or a table with a prior column."
_MAX_LENGTH_HELP = "The prefix, or each blank of --pattern, is 1 to N tokens, with a uniform prior on the length."
_PATTERN_HELP = 'The prefix fits a pattern, in which each blank is one token by default: "It was ___ ."'
_CHAT_HELP = "The prefix is a user's message in the model's chat template, and SUFFIX begins the reply."
_PRIOR_HELP = "The candidates' prior: model or uniform. [default: the file's prior column, or else model]"
_METHOD_HELP = "enumerate gives certified bounds, and sample an estimate. auto enumerates if the budget allows."
_EVALUATIONS_HELP = "Stop after this many tokens through the model. [default: 30000 when sampling]"


@expand_option_groups
def invert(
    suffix: Annotated[
        str, typer.Argument(metavar="SUFFIX", help='The text that follows, with its leading space: " York City".')
    ],
    *,
    length: Annotated[int | None, make_option("--length", "N", "The prefix is any N tokens. [default: 1]")] = None,
    max_length: Annotated[int | None, make_option("--max-length", "N", _MAX_LENGTH_HELP)] = None,
    candidates: Annotated[str | None, make_option("--candidates", "FILE", _CANDIDATES_HELP)] = None,
    pattern: Annotated[str | None, make_option("--pattern", "TEXT", _PATTERN_HELP)] = None,
    chat: Annotated[bool, make_option("--chat", None, _CHAT_HELP)] = False,
    top_count: Annotated[int, make_option("--top", "N", "How many prefixes to show.", min=0)] = 10,
    prefixes: Annotated[
        list[str] | None, make_option("--prefix", "TEXT", "Show this prefix too. Repeat for more.")
    ] = None,
    sample_count: Annotated[
        int, make_option("--samples", "N", "Also show N prefixes drawn from the posterior.", min=0)
    ] = 0,
    prior: Annotated[Literal["model", "uniform"] | None, make_option("--prior", "PRIOR", _PRIOR_HELP, _SEARCH)] = None,
    method: Annotated[
        Literal["auto", "enumerate", "sample"], make_option("--method", "NAME", _METHOD_HELP, _SEARCH)
    ] = "auto",
    tolerance: Annotated[
        float, make_option("--tolerance", "SHARE", "Stop at this relative error of P(Suffix).", _SEARCH)
    ] = 0.01,
    seconds: Annotated[
        float | None, make_option("--seconds", "S", "Stop after this long, loading aside.", _SEARCH)
    ] = None,
    evaluations: Annotated[int | None, make_option("--evaluations", "N", _EVALUATIONS_HELP, _SEARCH)] = None,
    seed: Annotated[int, make_option("--seed", "N", "Fixes every random draw.", _SEARCH)] = 0,
    column: Annotated[
        list[str] | None, make_option("--column", "NAME", "The column of candidates.", Section.READING)
    ] = None,
    layout: inputs.LayoutOptions,
    model: options.Model = options.GPT2,
    device: options.Device = None,
    dtype: options.Dtype = "float32",
    report: reporting.Report = None,
    as_json: options.Json = False,
) -> None:
    """Find what came before a text: the true P(Prefix | Suffix).

    Also gives the evidence P(Suffix), and says whether the result is exact, bounded or estimated.
    """
    from bothways.bayes.invert.inversion import compute_posterior
    from bothways.bayes.invert.query import Query
    from bothways.progress import show_progress
    from bothways.report.posterior import print_posterior, serialize_posterior
    from bothways.report.score import warn_about_missing_space
    from bothways.terminal import print_json

    reporting.check_report_path(report, candidates)
    texts, weights = None, None
    if candidates is not None:
        table = inputs.read_input(candidates, column, **layout)
        if table.has_header is False and len(table.columns) > 1 and not (column or prior or layout["header"] is False):
            raise InputError(f"{table.name} has no header to say what its columns hold. Add one: prefix,prior.")
        texts, weights = _read_candidates(table, column, with_prior=prior is None)
    search_settings = method, tolerance, evaluations, seconds, seed
    query = Query(suffix, length, pattern, texts, prior or weights or "model", *search_settings, max_length, chat)
    lm = options.load_model(model, device, dtype)
    if lm.causal and not chat:
        warn_about_missing_space([(texts[0] if texts else query.pattern or "___", query.suffix)])
    posterior = compute_posterior(lm, query, show_progress)
    for text in prefixes or []:  # before any output, since a prefix that the search missed can raise the evidence
        posterior.probability(text)
    view_options: dict[str, Any] = {"top_count": top_count, "prefixes": prefixes or [], "sample_count": sample_count}
    with reporting.write_report_after(report, posterior, **view_options, spell_parameters=spell_parameters):
        if as_json:
            print_json(serialize_posterior(posterior, **view_options))
        else:
            print_posterior(posterior, **view_options, spell_parameters=spell_parameters)


def _read_candidates(
    table: "Table", column: list[str] | None, *, with_prior: bool
) -> tuple[list[str], list[float] | None]:
    """Return the candidates and their prior weights. Blank rows and trailing white space are dropped."""
    prior_column = find_existing_column(table, "prior")
    other_columns = [name for name in table.columns if not prior_column or name != table.get_column(prior_column)]
    named_columns = (find_existing_column(table, name) for name in ("prefix", "prefixes", "candidate", "candidates"))
    default_column = next(filter(None, named_columns), None) or (
        other_columns[0] if prior_column and len(other_columns) == 1 else None
    )
    cells = table.read_joined_texts(
        [report_selection(table, table.get_column(default_column))]
        if default_column and not column
        else select_text_columns(table, column)
    )
    rows = [row for row, cell in enumerate(cells) if cell.strip(" \t")]
    texts = [cells[row].rstrip(" \t") for row in rows]
    if not (prior_column and with_prior):
        return texts, None
    priors = table.read_texts(prior_column)
    return texts, [_parse_prior(priors[row], text, table.name) for row, text in zip(rows, texts, strict=True)]


def _parse_prior(cell: str, candidate: str, file: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise InputError(
            f"The prior of {candidate!r:.80} in {file} is {cell!r:.80}. Give a number, such as 0.25."
        ) from None
