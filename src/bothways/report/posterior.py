"""The terminal and JSON output of `bothways invert`."""

from collections.abc import Callable, Sequence
from typing import Any

from rich.table import Table

from bothways.bayes.invert.posterior import Posterior, PrefixRow
from bothways.bayes.invert.query import Query
from bothways.report.formatting import format_log_probability, format_probability, quote_verbatim
from bothways.terminal import create_stdout_console, create_table, to_plain_text

INTERVAL_NAMES = {"bounded": "certified bounds", "estimated": "95% confidence limit"}
FEW_DRAWS_NOTE = "Marginals and samples rest on a few weighted draws. If the table of prefixes differs, trust it."
_POSTERIOR, _PRIOR = "posterior\nP(Prefix = p | Suffix = s)", "prior\nP(Prefix = p)"
_LIKELIHOOD, _SWAPPED = "likelihood\nP(Suffix = s | Prefix = p)", "values swapped\nP(Suffix = p | Prefix = s)"
_MIN_WIDE_COLUMNS, _TOKENS_PER_POSITION = 130, 5


def serialize_posterior(
    posterior: Posterior, top_count: int, prefixes: Sequence[str], sample_count: int
) -> dict[str, Any]:
    return {
        "model": posterior.model,
        "suffix": posterior.suffix,
        "support": describe_support(posterior.query),
        "kind": posterior.kind,
        "converged": posterior.converged,
        "log_evidence": posterior.log_evidence,
        "log_evidence_interval": posterior.log_evidence_interval,
        "evaluations": posterior.evaluations,
        "runs": posterior.runs,
        "effective_sample_size": posterior.effective_sample_size,
        "top": [row._asdict() for row in posterior.rows(top_count)],
        "named": [posterior.row(text)._asdict() for text in prefixes],
        "marginals": [
            [{"token": token, "probability": probability} for token, probability in marginal]
            for marginal in posterior.marginals(top_count)
        ],
        "lengths": [{"length": length, "probability": value} for length, value in posterior.lengths().items()],
        "samples": posterior.samples(sample_count, posterior.query.seed),
    }


def print_posterior(
    posterior: Posterior,
    top_count: int,
    prefixes: Sequence[str],
    sample_count: int,
    spell_parameters: Callable[[str], str],
) -> None:
    """Print the `top_count` most probable prefixes, then `prefixes`, the marginals and the samples."""
    console, query = create_stdout_console(), posterior.query

    def print_line(line: str, style: str = "") -> None:
        console.print(to_plain_text(line, style), soft_wrap=True)

    suffix = quote_verbatim(posterior.suffix)
    print_line(f"{posterior.model}: Suffix s = {suffix}; the Prefix is {describe_support(query)}", "bold")
    for line in describe_evidence(posterior):
        print_line(spell_parameters(line))
    requested_rows = [posterior.row(text) for text in prefixes]
    for rows, title in ((posterior.rows(top_count), None), (requested_rows, "The prefixes that you named")):
        if rows:
            console.print("", _build_prefix_table(rows, posterior, title, is_wide=console.width >= _MIN_WIDE_COLUMNS))
    for row in requested_rows:
        if row.note:
            print_line(f"{quote_verbatim(row.text)}: {row.note}")
    if marginals := select_marginals(posterior):
        console.print("", _build_marginal_table(marginals))
    if query.max_length:
        print_line(describe_lengths(posterior))
    if posterior.kind == "estimated" and not posterior.converged and (sample_count or marginals):
        print_line(FEW_DRAWS_NOTE)
    if sample_count:
        print_line("")
        print_line("Samples from P(Prefix | Suffix = s)", "bold")
        for text in posterior.samples(sample_count, query.seed):
            print_line(quote_verbatim(text))


def select_marginals(posterior: Posterior) -> list[list[tuple[str, float]]]:
    """Return the marginals to show: none for candidates or for one token, where they would repeat the prefixes."""
    marginals = posterior.marginals(_TOKENS_PER_POSITION) if posterior.query.candidates is None else []
    return marginals if len(marginals) > 1 else []


def describe_support(query: Query) -> str:
    subject = "a user's message, " if query.chat else ""
    lengths = f"1 to {query.max_length} tokens, with a uniform prior on the length"
    if query.pattern is not None:
        return f"{subject}of the form {quote_verbatim(query.pattern)}" + f", each blank {lengths}" * bool(
            query.max_length
        )
    if query.max_length is not None:
        return f"{subject}any 1 to {query.max_length} tokens" if query.chat else f"any {lengths}"
    if query.length is not None:
        return subject + ("any one token" if query.length == 1 else f"any {query.length} tokens")
    prior_names = {"model": "the model's prior", "uniform": "a uniform prior"}
    prior = prior_names[query.prior] if isinstance(query.prior, str) else "the given prior"
    return f"{subject}one of {len(query.candidate_weights):,} candidates, under {prior}"


def describe_lengths(posterior: Posterior) -> str:
    entries = (f"{length}: {probability:.3f}" for length, probability in posterior.lengths().items())
    return f"P(the Prefix has n tokens | Suffix = s), by n: {', '.join(entries)}"


def format_interval(row: PrefixRow) -> str:
    low, high = map(format_probability, row.interval)
    return f"{low} to {high}" if row.interval[0] or not row.interval[1] else f"at most {high}"


def describe_evidence(posterior: Posterior) -> list[str]:
    """Return lines that give the evidence, then how it was computed, then any warnings."""
    low, high = posterior.log_evidence_interval
    formula = f"ln P(Suffix = s | the Prefix is {describe_support(posterior.query)})"
    evidence = f"Evidence: {formula} = {posterior.log_evidence:.4f}"
    if posterior.kind == "exact":
        return [evidence, "Exact."]
    if posterior.kind == "bounded":
        method = f"Bounded, by best-first enumeration: {posterior.evaluations:,} evaluations."
    else:
        method = (
            f"Estimated, from {posterior.runs} independent runs: {posterior.evaluations:,} evaluations, "
            f"effective sample size {posterior.effective_sample_size:,.0f}."
        )
    limits = f"at least {low:.4f}" if posterior.kind == "estimated" else f"{low:.4f} to {high:.4f}"
    lines = [f"{evidence} ({INTERVAL_NAMES[posterior.kind]}: {limits})", method]
    tolerance = f"{100 * posterior.query.tolerance:g}%"
    if not posterior.converged:
        lines.append(
            f"NOT CONVERGED to {tolerance}: likely prefixes may be missing, which leaves the evidence too low and "
            "these probabilities too high. Give more `seconds` or `evaluations`."
        )
    elif posterior.kind == "bounded":
        lines[-1] += f" Within the tolerance of {tolerance}."
    else:
        lines[-1] += f" The runs agree within {tolerance}, but all can miss a rare prefix, so the limits are one-sided."
    if posterior.kind == "estimated" and posterior.query.length == 1:
        lines.append('`method="enumerate"` certifies both sides, and takes longer.')
    return lines


def _build_prefix_table(rows: list[PrefixRow], posterior: Posterior, title: str | None, *, is_wide: bool) -> Table:
    """A narrow table has only the posterior and the value-swapped likelihood."""
    columns = {_POSTERIOR: [format_probability(row.probability) for row in rows]}
    if posterior.kind != "exact":
        intervals = list(map(format_interval, rows))
        if is_wide:
            columns[INTERVAL_NAMES[posterior.kind]] = intervals
        else:
            columns[_POSTERIOR] = list(map("{} ({})".format, columns[_POSTERIOR], intervals))
    if is_wide:
        columns[_PRIOR] = [format_log_probability(row.log_prior) for row in rows]
        columns[_LIKELIHOOD] = [format_log_probability(row.log_likelihood) for row in rows]
    columns[_SWAPPED] = [format_log_probability(row.log_swapped_likelihood) for row in rows]
    table = create_table("p", title=title)
    for name in columns:
        table.add_column(name, justify="right", no_wrap=True)
    for row, *cells in zip(rows, *columns.values(), strict=True):
        table.add_row(to_plain_text(quote_verbatim(row.text)), *cells)
    return table


def _build_marginal_table(marginals: list[list[tuple[str, float]]]) -> Table:
    table = create_table("position", "P(the token at that position | Suffix = s)", numeric_columns=("position",))
    for position, marginal in enumerate(marginals, start=1):
        entries = (f"{quote_verbatim(token)} {probability:.3f}" for token, probability in marginal)
        table.add_row(str(position), to_plain_text(", ".join(entries)))
    return table
