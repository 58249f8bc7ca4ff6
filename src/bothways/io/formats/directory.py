"""A directory in which each text file is one row."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bothways.errors import InputError, format_list, quote_text
from bothways.io.cells import MAX_CELL_LENGTH, Row, build_length_error
from bothways.io.decoding import TextSource
from bothways.io.source import Source
from bothways.io.table import LazyRows, Table

_TEXT_EXTENSIONS = (".txt", ".text", ".md", ".rst", ".eml", ".log", "")
# Spark and Hadoop leave such marker files beside their tables.
_HIDDEN_FILE = re.compile(r"\.|_(SUCCESS|metadata|common_metadata|(started|committed)_\d+)$")


def read_directory(directory: Path, name: str, encoding: str | None) -> Table:
    """Return the columns `file` and `text`, and `folder` if there are subdirectories, whose names serve as labels."""
    paths, linked_directories = _list_relative_paths(directory)
    text_paths = list(filter(_is_text_file, paths))
    other_extensions = format_list(sorted({path.suffix.lower() for path in paths if not _is_text_file(path)}))
    if not text_paths:
        detail = f", but only files that end in {other_extensions}. Give one of them" if paths else ". Give a file"
        raise InputError(f"The directory {name} holds no text files{detail}, or a directory of .txt files.")
    label_column = "folder" if any(len(path.parts) > 1 for path in text_paths) else None
    encodings, notes_by_encoding = [], dict[str, list[str]]()
    for path in text_paths:
        text = TextSource(Source(directory / path), encoding)
        encodings.append(text.encoding)
        notes_by_encoding.setdefault(text.encoding, text.notes)
    notes = [note for encoding_notes in notes_by_encoding.values() for note in encoding_notes]
    if skipped_count := len(paths) - len(text_paths):
        notes.insert(0, f"Left out {skipped_count:,} file(s) in {name} that end in {other_extensions}.")
    if linked_directories:
        notes.insert(0, f"Left out the links to directories in {name}: {format_list(linked_directories)}.")

    def iter_rows() -> Iterator[Row]:
        for path, file_encoding in zip(text_paths, encodings, strict=True):
            label = {label_column: "/".join(path.parts[:-1])} if label_column else {}
            yield {"file": path.as_posix(), **label, "text": _read_file(directory / path, file_encoding)}

    columns = ["file", label_column, "text"] if label_column else ["file", "text"]
    return Table(name, columns, LazyRows(iter_rows), len(text_paths), notes=notes, default_label_column=label_column)


def _read_file(path: Path, encoding: str) -> str:
    text = TextSource(Source(path), encoding).read_text(MAX_CELL_LENGTH)
    if text is None:
        raise build_length_error(quote_text(str(path)))
    return text


def _list_relative_paths(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the files that are not hidden, sorted, and the links to directories, which could form a cycle."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    paths, links = list[Path](), list[str]()
    for parent, subdirectories, names in os.walk(directory, onerror=raise_input_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        relative = Path(parent).relative_to(directory)
        paths += [relative / name for name in sorted(names) if not _HIDDEN_FILE.match(name)]
        links += [(relative / name).as_posix() for name in subdirectories if Path(parent, name).is_symlink()]
    return paths, links


def _is_text_file(path: Path) -> bool:
    return path.suffix.lower() in _TEXT_EXTENSIONS or path.suffix[1:].isdigit()
