"""The decompressed bytes of a file or a pipe, which can be read from the start any number of times."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO

from bothways.errors import InputError
from bothways.io.sniffing import SAMPLE_ROW_COUNT

BLOCK_SIZE = 1 << 16
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh[1-9]1AY&SY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_PREFETCH_BYTES, _PREFETCH_SECONDS, _PREFETCH_ROWS = 8 << 20, 2, 100_000


class Source:
    """A file, or "-" for standard input. A pipe is spooled to a temporary file until `stop_spooling` is called.

    Args:
        path: The file to read.
        streaming: Whether a pipe may be endless. If so, only its start is prefetched. If not, all of it is.
    """

    def __init__(self, path: str | Path, *, streaming: bool = False) -> None:
        self.name = "standard input" if path == "-" else str(path)
        self._pipe: Any = None
        self._pipe_byte_count = self._pipe_line_count = 0
        self._is_spooling = True
        with self._translate_errors():
            self._file: Any = sys.stdin.buffer if path == "-" else self._track_file(Path(path).expanduser().open("rb"))
            self._version = _get_file_version(self._file)
            if self._version is None or self._file.tell():
                self._pipe, self._version = self._file, None
                self._file = self._track_file(tempfile.TemporaryFile())  # noqa: SIM115
                self._prefetch_pipe() if streaming else self._drain_pipe()
        self.is_complete = self._pipe is None  # False if only the start of a pipe was prefetched

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Start a pass over the decompressed bytes. Passes are independent of each other."""
        if not self._is_spooling and self._pipe_byte_count > self._file.seek(0, os.SEEK_END):
            raise RuntimeError(f"{self.name} has been read for the last time.")
        with self._translate_errors():
            file = io.BufferedReader(_Cursor(self), BLOCK_SIZE)
            decompress = next(
                (opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, file.peek())), None
            )
            yield decompress(file) if decompress else file

    def stop_spooling(self) -> None:
        """Declare that the next pass is the last, so that a long pipe takes no disk space."""
        self._is_spooling = False

    def limit_to_prefetched[T](self, rows: Iterable[T]) -> Iterator[T]:
        """Return the rows that can be validated before the job starts: all of a file's, or the first of a pipe's."""
        if self.is_complete:
            return iter(rows)
        return islice(rows, min(max(self._pipe_line_count - 1, SAMPLE_ROW_COUNT), _PREFETCH_ROWS))

    def iter_prefetched_blocks(self) -> Iterator[bytes]:
        with self.open() as file:
            blocks = iter(lambda: file.read(BLOCK_SIZE), b"")
            if self.is_complete:
                yield from blocks
            else:
                block_count, remainder = divmod(self._pipe_byte_count, BLOCK_SIZE)
                yield from islice(blocks, block_count)
                yield file.read(remainder)

    def read_raw(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes from `offset`, without decompression."""
        if self._pipe and offset == self._pipe_byte_count:
            return self._read_pipe(size)
        if self._version is not None and self._version != _get_file_version(self._file):
            raise InputError(f"{self.name} changed while it was being read. Try again, or read a copy.")
        self._file.seek(offset)
        return bytes(self._file.read(size))

    def get_raw_size(self) -> int:
        self._drain_pipe()
        return int(self._file.seek(0, os.SEEK_END))

    def _drain_pipe(self) -> None:
        while self._pipe:
            self._read_pipe(BLOCK_SIZE)

    def _prefetch_pipe(self) -> None:
        self._read_pipe(BLOCK_SIZE)
        deadline = monotonic() + _PREFETCH_SECONDS
        while self._pipe and self._pipe_byte_count < _PREFETCH_BYTES and monotonic() < deadline:
            self._read_pipe(BLOCK_SIZE)

    def _read_pipe(self, size: int) -> bytes:
        data: bytes = self._pipe.read1(size)
        self._pipe_byte_count += len(data)
        self._pipe_line_count += data.count(b"\n")
        if not data:
            self._pipe = None
        elif self._is_spooling:
            self._file.seek(0, os.SEEK_END)
            self._file.write(data)
        return data

    def _track_file(self, file: Any) -> Any:
        weakref.finalize(self, file.close)
        return file

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise InputError(f"There is no file {self.name!r}. Check its name and directory.") from None
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error}). Copy or save it again"
            message = f"Cannot read {self.name}: {cause}."
            if self._pipe and isinstance(error, OSError):
                message += f" A pipe is copied to {tempfile.gettempdir()}; TMPDIR names another directory."
            raise InputError(message) from None


class _Cursor(io.RawIOBase):
    """The offset of one pass over a source."""

    def __init__(self, source: Source) -> None:
        self._source, self._offset = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.read_raw(self._offset, len(buffer))
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = self._source.get_raw_size() if whence == os.SEEK_END else self._offset if whence == os.SEEK_CUR else 0
        self._offset = origin + offset
        return self._offset


def _get_file_version(file: BinaryIO) -> tuple[int, int] | None:
    """Return the size and modification time of a regular file, or None for a pipe."""
    with suppress(io.UnsupportedOperation):
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_size, status.st_mtime_ns
    return None
