"""Decodes a source into lines of text."""

import io
import re
from collections.abc import Iterator
from itertools import accumulate, dropwhile, islice

from bothways.errors import InputError, format_list
from bothways.io.cells import MAX_CELL_LENGTH, build_length_error
from bothways.io.source import BLOCK_SIZE, Source

CONVERSION_ADVICE = "Save the texts as CSV, a workbook, Parquet, JSON or plain lines."
_SAMPLE_BLOCK_COUNT = 3
_MAX_SEARCHED_BYTES = 200_000_000


class TextSource:
    """A source and its encoding. `notes` names a detected encoding other than Unicode, since it may be wrong."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.source, self.name = source, source.name
        self.encoding, self.notes = (encoding, []) if encoding else _detect_encoding(source)

    def iter_lines(self, *, split_at: int | None = None) -> Iterator[str]:
        """Yield each line with its ending, in parts of `split_at` characters if given. An overlong line is refused."""
        line_count, limit = 0, MAX_CELL_LENGTH + len("\r\n")
        with self.source.open() as file:
            try:
                readline = io.TextIOWrapper(file, self.encoding, newline="").readline
                while line := readline(split_at or limit + 1):
                    if len(line) > limit:
                        raise build_length_error(f"Line {line_count + 1} of {self.name}")
                    yield line if line_count else line.removeprefix("\ufeff")
                    line_count += not split_at or line[-1] in "\r\n"
            except LookupError:
                raise InputError(
                    f"There is no encoding {self.encoding!r}. Set `encoding` to a name such as utf-8 or cp1252."
                ) from None
            except UnicodeError as error:
                valid_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
                line_number = line_count + len((valid_bytes + b".").splitlines())
                raise InputError(
                    f"Line {line_number} of {self.name} is not {self.encoding} text. "
                    "Correct that line, or name the file's encoding with `encoding`."
                ) from None

    def read_text(self, max_length: int) -> str | None:
        """Return the whole text, or None if it is longer than `max_length`, which is checked in constant memory."""
        if any(length > max_length for length in accumulate(map(len, self.iter_lines(split_at=BLOCK_SIZE)))):
            return None
        return "".join(self.iter_lines(split_at=BLOCK_SIZE))


def _detect_encoding(source: Source) -> tuple[str, list[str]]:
    """Return the encoding, and a note if it is not Unicode."""
    # The first byte that says anything about the encoding may follow megabytes of ASCII.
    searched_blocks = islice(source.iter_prefetched_blocks(), _MAX_SEARCHED_BYTES // BLOCK_SIZE)
    blocks = dropwhile(lambda block: block.isascii() and b"\0" not in block, searched_blocks)
    sample = b"".join(islice(blocks, _SAMPLE_BLOCK_COUNT))
    if b"\0" not in sample and _is_mostly_utf8(sample):
        return "utf-8", []
    import chardet  # slow to import

    encoding = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(f"{source.name} is not a text file. {CONVERSION_ADVICE} If it is one, set `encoding`.")
    if encoding.lower().startswith("utf"):
        return encoding, []
    words = dict.fromkeys(re.split(r"[ \t\r\n,;]", sample.decode(encoding, "replace")))
    examples = format_list([word for word in words if not word.isascii()][:3])
    if not examples:  # ASCII with a NUL character
        return "utf-8", []
    return encoding, [f"{source.name} was read as {encoding}, as in {examples}. If that is wrong, set `encoding`."]


def _is_mostly_utf8(sample: bytes) -> bool:
    """Return whether invalid sequences do not outnumber valid multibyte ones.

    One invalid byte makes chardet name a code page, which would garble every other character of a UTF-8 file.
    """
    text = sample.decode("utf-8", "ignore")
    invalid_count = len(sample.decode("utf-8", "replace")) - len(text)
    return invalid_count <= len(text) - len(text.encode("ascii", "ignore"))
