"""Writes a file so that it appears, or replaces an earlier one, only when it is complete."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bothways.errors import InputError


@contextmanager
def write_atomically(
    path: str | Path, *, parameter: str = "output", temporary_path: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block succeeds, and is deleted if not.

    A symbolic link is followed, and an existing file's permissions are kept. The block should only write, because
    any OSError in it is reported as a failure to write `path`.

    Args:
        path: The file to create or replace.
        parameter: The parameter that gave `path`, for the error message.
        temporary_path: An unused path on the same file system. By default it is a hidden name beside `path`.
    """
    target = resolve_path(path)
    temporary_path = temporary_path or build_temporary_path(target)
    with translate_write_errors(path, parameter):
        temporary_path.touch(exist_ok=False)
        try:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary_path)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: str | Path, parameter: str = "output") -> Iterator[None]:
    """Report an OSError in the block as an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"Cannot write {path}: {cause}. Correct that, or give `{parameter}` another path.") from error


def resolve_path(path: str | Path) -> Path:
    """Expand ~ and follow symbolic links, so that a rename replaces the file and not a link to it."""
    return Path(os.path.realpath(Path(path).expanduser()))


def build_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial")
