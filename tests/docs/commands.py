"""The shell lines of a code block: splitting them, checking their options, and running them."""

import io
import re
import shlex
import subprocess
import tempfile
from contextlib import redirect_stdout, suppress
from itertools import groupby
from unittest.mock import patch

import typer

from benchmarks.__main__ import build_parser
from bothways.cli.main import app

BOTHWAYS = typer.main.get_command(app)
_OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")


def split_pipelines(block):
    """Each line of a block as a list of commands, each an argv list. A console block's output is left out."""
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    split = (shlex.split(line, comments=True) for line in lines)
    return [[list(argv) for is_pipe, argv in groupby(line, "|".__eq__) if not is_pipe] for line in split if line]


def find_options(text):
    return set(_OPTION.findall(text))


def iter_subcommands(command=BOTHWAYS, names=("bothways",)):
    """(names, command) for `bothways` and everything below it, in the order of --help."""
    yield names, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_subcommands(subcommand, (*names, name))


def _find_subcommand(argv):
    return max(
        (entry for entry in iter_subcommands() if tuple(argv[: len(entry[0])]) == entry[0]), key=lambda entry: entry[0]
    )


def _is_benchmark(argv):
    return argv[:2] == ["python", "-m"] and argv[2].partition(".")[0] == "benchmarks"


def _parse_benchmark(argv):
    """Return the help of a benchmark command if `argv` asks for it. An invalid `argv` raises SystemExit."""
    assert argv[2] == "benchmarks", f"The benchmarks are subcommands of python -m benchmarks: {argv}"
    with redirect_stdout(io.StringIO()) as help_text:
        try:
            build_parser().parse_args(argv[3:])
        except SystemExit as error:
            if error.code:
                raise
    return help_text.getvalue()


def get_known_options(argv):
    """The options of one of our commands or benchmarks, or None where they are another program's."""
    if _is_benchmark(argv):
        return find_options(_parse_benchmark([*argv[:4], "--help"]))
    if argv[0] != "bothways":
        return None
    names, command = _find_subcommand(argv)
    if command.context_settings.get("ignore_unknown_options"):
        return None
    if hasattr(command, "commands"):
        assert not "".join(argv[len(names) :])[:1].islower(), f"No command: {argv}"
    return {name for option in command.params for name in (*option.opts, *option.secondary_opts)} | {"--help"}


def parse_command(argv):
    """Fail if one of our commands or benchmarks would reject `argv` before it starts."""
    if _is_benchmark(argv):
        _parse_benchmark(argv)
    elif argv[0] == "bothways":
        get_known_options(argv)
        names, command = _find_subcommand(argv)
        with suppress(typer.Exit):  # --help
            command.make_context(" ".join(names), argv[len(names) :])


def run_pipeline(pipeline, run_cli):
    """`bothways` runs in this process, through the fixture `run_cli`. Other programs run in their own."""
    output = b""
    for argv in pipeline:
        if _is_benchmark(argv):
            parse_command(argv)
        elif argv[0] == "bothways":
            with tempfile.TemporaryFile("w+") as stdin, patch("sys.stdin", stdin):
                stdin.buffer.write(output)
                stdin.seek(0)
                exit_code, stdout, stderr = run_cli(*argv[1:])
            assert exit_code == 0, f"{shlex.join(argv)} exited with {exit_code}:\n{stderr}"
            output = stdout.encode()
        else:
            output = subprocess.run(argv, input=output, stdout=subprocess.PIPE, check=True).stdout
