"""The `bothways` command."""

import sys
from typing import Annotated

import typer

import bothways
from bothways.cli.audit import audit
from bothways.cli.classify import classify
from bothways.cli.command import Command
from bothways.cli.compare import compare
from bothways.cli.evaluate import evaluate
from bothways.cli.explain import explain
from bothways.cli.invert import invert
from bothways.cli.lm_eval import PASS_THROUGH_SETTINGS, lm_eval
from bothways.cli.reproduce import reproduce
from bothways.cli.score import score
from bothways.cli.tune import tune
from bothways.errors import InputError

app = typer.Typer(
    help="Classify text with a language model in both directions.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (classify, explain, evaluate, compare, tune, audit, score, invert):
    app.command(cls=Command)(command)
app.command(context_settings=PASS_THROUGH_SETTINGS)(lm_eval)
app.add_typer(reproduce, name="reproduce")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(bothways.__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except InputError as error:
        from bothways.terminal import escape_controls

        # A message may name a file or a column, whose control codes a terminal would obey.
        print(*map(escape_controls, f"Error: {error}".split("\n")), sep="\n", file=sys.stderr)
        sys.exit(2)
