"""Checks of an output path that can be made before any slow work."""

import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from bothways.errors import InputError
from bothways.io.atomic import build_temporary_path, resolve_path, translate_write_errors
from bothways.io.writing import get_output_format


def check_output(
    output: str | Path,
    inputs: Iterable[str | Path | None] = (),
    *,
    parameter: str = "output",
    suffix: str | None = None,
) -> None:
    """Raise an InputError if `output` cannot be written, or is also an input.

    Args:
        output: The file to be written.
        inputs: The files that are read. "-" is standard input, and None is ignored.
        parameter: The parameter that gave `output`, for the error message.
        suffix: The required extension. By default, that of any format for tables.
    """
    path = resolve_path(output)
    with translate_write_errors(output, parameter):
        try:
            status = path.stat()  # unlike `Path.exists`, it raises for a name that is too long
        except (FileNotFoundError, NotADirectoryError):
            status = None
        if status and stat.S_ISDIR(status.st_mode):
            example = Path(output) / f"out{suffix or '.csv'}"
            raise InputError(f"{output} is a directory. Give `{parameter}` a file name, such as {example}.")
        if suffix is None:
            get_output_format(output)
        elif Path(output).suffix.lower() != suffix:
            raise InputError(f"`{parameter}` writes a {suffix} file, but is {str(output)!r}. End it in {suffix}.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {output}: there is no directory {path.parent}. Create it first.")
        if status and any(_is_same_file(status, source) for source in inputs if source is not None):
            raise InputError(f"{output} is also an input, and would be overwritten. Give `{parameter}` another name.")
        if status and not (stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK)):
            raise InputError(
                f"Cannot write {output}: it is read-only or not a regular file. Give `{parameter}` another name."
            )
        probe_path = build_temporary_path(path)
        probe_path.touch()
        probe_path.unlink()


def check_distinct_outputs(outputs: Iterable[tuple[str, str | Path | None]]) -> None:
    """Raise an InputError if two outputs are the same file. Each is given after the name of its parameter."""
    parameters: dict[Path, str] = {}
    for parameter, output in outputs:
        if output and (other := parameters.setdefault(resolve_path(output), parameter)) != parameter:
            raise InputError(f"`{other}` and `{parameter}` would both write {output}. Give one of them another name.")


def _is_same_file(status: os.stat_result, source: str | Path) -> bool:
    try:
        source_status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
    except OSError:
        return False
    return os.path.samestat(status, source_status)
