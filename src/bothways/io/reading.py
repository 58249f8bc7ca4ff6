"""Reads a file, a directory or standard input as a Table."""

import os
import re
from pathlib import Path

from bothways.errors import InputError, format_list
from bothways.io.decoding import CONVERSION_ADVICE, TextSource
from bothways.io.formats import delimited, json_rows, lines
from bothways.io.formats.directory import read_directory
from bothways.io.options import Format, ReadOptions
from bothways.io.source import Source
from bothways.io.table import Table

_FORMAT_BY_MAGIC: dict[bytes, Format] = {b"PK\3\4": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx", b"PAR1\x15": "parquet"}
_FORMAT_BY_EXTENSION: dict[str, Format] = {
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".parquet": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx", ".xlsb": "xlsx", ".xls": "xlsx", ".ods": "xlsx",
}  # fmt: skip
_COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".xz")
_UNSUPPORTED_EXTENSIONS = {
    "an archive. Unpack it first.": (".zip", ".tar", ".tgz", ".7z", ".rar", ".zst"),
    f"in another format. {CONVERSION_ADVICE}": (".arrow", ".feather", ".numbers", ".pkl", ".sav", ".dta"),
    f"a document, not a table. {CONVERSION_ADVICE}": (".pdf", ".doc", ".docx", ".rtf", ".html", ".xml"),
}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:')
_PREVIEW_LENGTH = 1000


def read_table(path: str | Path, options: ReadOptions | None = None) -> Table:
    """As `open_table`, but with the rows in memory."""
    table = open_table(path, options)
    table.rows, table.source = list(table.rows), None
    return table


def open_table(path: str | Path, options: ReadOptions | None = None, *, streaming: bool = False) -> Table:
    """Validate a file from start to end, and return a table that reads its rows on demand.

    Args:
        path: A file, a directory of text files, or "-" for standard input.
        options: How to read it. By default, everything is detected.
        streaming: Whether a pipe may be endless. If so, only its start is validated in advance.

    Returns:
        A table with at least one row. Its `notes` say what was detected and what was left out.
    """
    options = options or ReadOptions()
    if path != "-" and os.path.isdir(Path(path).expanduser()):  # noqa: PTH112 (`Path.is_dir` may raise before 3.14)
        return read_directory(Path(path).expanduser(), str(path), options.encoding)
    source = Source(path, streaming=streaming)
    file_format = options.format or _get_declared_format(source, Path(path))
    if options.sheet is not None and file_format != "xlsx":
        raise InputError(f"{source.name} is no workbook, so it has no sheet {options.sheet!r}. Leave out `sheet`.")
    # These two modules are imported on demand, because their libraries are slow to load.
    if file_format == "xlsx":
        from bothways.io.formats.workbook import read_workbook

        table = read_workbook(source, options)
    elif file_format == "parquet":
        from bothways.io.formats.parquet import read_parquet

        table = read_parquet(source)
    else:
        text = TextSource(source, options.encoding)
        table = _read_text(text, file_format, options, is_stdin=path == "-")
        table.notes[:0] = text.notes
    if not (table and table.columns):
        if table.columns and file_format != "parquet":
            header = format_list(table.columns)
            raise InputError(
                f"{table.name} has no rows below its header, {header}. If it is data, give `header=False`."
            )
        raise InputError(f"{table.name} has no rows. Give a file that holds at least one text.")
    if options.header is None and table.has_header is False:
        table.notes.append(f"{table.name} was read as having no header. If its first row is one, give `header=True`.")
    return table


def _get_declared_format(source: Source, path: Path) -> Format | None:
    """Return the format that a binary file's magic number specifies, or else the one that the extension does."""
    extension = (Path(path.stem) if path.suffix.lower() in _COMPRESSION_EXTENSIONS else path).suffix.lower()
    for description, extensions in _UNSUPPORTED_EXTENSIONS.items():
        if extension in extensions:
            raise InputError(f"Cannot read {source.name}: it is {description}")
    with source.open() as file:
        first_bytes = file.read(5)
    by_extension = _FORMAT_BY_EXTENSION.get(extension) if first_bytes else None
    return next((name for magic, name in _FORMAT_BY_MAGIC.items() if first_bytes.startswith(magic)), by_extension)


def _read_text(text: TextSource, file_format: Format | None, options: ReadOptions, *, is_stdin: bool) -> Table:
    preview = _read_preview(text)
    if not preview:
        raise InputError(f"{text.name} is empty. Give a file that holds at least one text.")
    if file_format is None:
        # One column of a CSV file in a pipe has no extension to tell it from plain lines.
        is_piped_column = is_stdin and options.header is None and preview.splitlines()[0] == "text"
        file_format = "csv" if is_piped_column else _detect_text_format(text, preview, options)
    if file_format in ("json", "jsonl"):
        return json_rows.read_json(text, options, is_json_lines=file_format == "jsonl")
    if file_format == "lines":
        return lines.read_lines(text, options)
    if file_format == "labelled-lines":
        return lines.read_labelled_lines(text, options)
    # A spreadsheet may have saved commas under the old extension.
    is_tsv = file_format == "tsv" and (options.format == "tsv" or "\t" in preview)
    return delimited.read_delimited(text, options, options.separator or ("\t" if is_tsv else None))


def _read_preview(text: TextSource) -> str:
    """Return the first characters that follow any leading whitespace."""
    preview = ""
    for line in text.iter_lines(split_at=_PREVIEW_LENGTH):
        preview = (preview + line).lstrip()[:_PREVIEW_LENGTH]
        if len(preview) == _PREVIEW_LENGTH:
            break
    return preview


def _detect_text_format(text: TextSource, preview: str, options: ReadOptions) -> Format:
    if options.separator or options.header:
        return "csv"
    if _JSON_START.match(preview):
        return "json"
    if lines.is_labelled(text):
        return "labelled-lines"
    return "csv" if delimited.is_delimited(text, options) else "lines"
