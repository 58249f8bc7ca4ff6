"""Validates the path at which the winner of a comparison is saved: a task file or a checkpoint directory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bothways.checkpoint.storage import check_directory
from bothways.errors import InputError
from bothways.io.validation import check_output


def is_directory_path(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).endswith(os.sep) or not Path(path).suffix


def check_save_path(path: str, input_paths: Sequence[Any], *, is_tuned: bool) -> None:
    if is_directory_path(path):
        check_directory(path)
    elif is_tuned:
        raise InputError(
            f"`save` names the file {path!r}, but tuned weights are saved in a directory. "
            f"Name one, such as {Path(path).stem + os.sep!r}."
        )
    else:
        check_output(path, input_paths, parameter="save", suffix=".toml")
