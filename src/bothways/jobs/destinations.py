"""`Destinations`: the paths that a job writes, which are validated before any slow work."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from bothways.checkpoint.storage import check_directory, get_document_path
from bothways.errors import InputError, quote_text
from bothways.io.validation import check_distinct_outputs, check_output
from bothways.jobs.resuming.workspace import Workspace
from bothways.jobs.rounds import check_round_path

_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".toml")


class Destinations(NamedTuple):
    output: str | None  # None is standard output
    save: str | None
    report: str | None
    to_label: str | None

    @classmethod
    def from_paths(cls, output: str | os.PathLike[str], *others: str | os.PathLike[str] | None) -> "Destinations":
        return cls(
            *(None if path is None else os.fspath(path) for path in (None if output == "-" else output, *others))
        )

    def validate(self, input_paths: Sequence[str | None]) -> None:
        """Raise InputError if a path cannot be written, or would replace another or one of `input_paths`."""
        output, save, report, to_label = self
        save_paths = [] if save is None else [("save", save), ("save", str(get_document_path(save)))]
        check_distinct_outputs([("output_path", output), ("report", report), ("to_label", to_label), *save_paths])
        if output is not None:
            check_output(output, input_paths, parameter="output_path")
            Workspace(output).require_unlocked()
        if report is not None:
            check_output(report, input_paths, parameter="report", suffix=".html")
        if to_label is not None:
            check_round_path(to_label, input_paths)
        if save is not None:
            if save.lower().removesuffix(".gz").endswith(_FILE_SUFFIXES):
                raise InputError(
                    f"`save` names a directory for the fitted classifier, and {quote_text(save)} looks like a file. "
                    "For the labelled rows, give `output_path`. For the classifier, leave out the extension."
                )
            check_directory(save)
