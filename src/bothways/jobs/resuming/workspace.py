"""`Workspace`: the hidden directory of an unfinished output, with its lock, journals and cached fits."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from bothways.errors import InputError
from bothways.io.atomic import resolve_path, translate_write_errors, write_atomically
from bothways.jobs.resuming.journal import Journal


def compute_key(*parts: object) -> str:
    """Return a hash of the JSON values `parts` and of the version of bothways."""
    return hashlib.sha256(json.dumps([version("bothways"), *parts]).encode()).hexdigest()[:32]


class Workspace:
    """The directory `.NAME.partial` beside the output NAME."""

    def __init__(self, output_path: str | Path) -> None:
        self._output_path = output_path
        path = resolve_path(output_path)
        name = path.name if len(os.fsencode(path.name)) < 200 else hashlib.sha256(os.fsencode(path.name)).hexdigest()
        self._directory = path.with_name(f".{name}.partial")
        self.temporary_output = self._directory / "draft" / "output"  # moved to `output_path` when it is complete

    def require_unlocked(self) -> None:
        """Raise InputError if another run is writing the output. Call it before loading a model."""
        if os.path.lexists(self._directory):
            with self.hold_lock():
                pass

    def open_journal(self, key: str) -> Journal:
        """Each key has its own journal, so that a run with a mistyped option does not destroy another's progress."""
        return Journal(self._directory / f"results-{key}.jsonl")

    def get_fit_directory(self, key: str) -> Path:
        return self._directory / f"fitted-{key}"

    def has_journals(self) -> bool:
        return any(self._directory.glob("results-*"))

    def discard_progress(self) -> None:
        for path in self._directory.glob("results-*"):
            path.unlink()
        for path in self._directory.glob("fitted-*"):
            shutil.rmtree(path)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """The operating system releases the lock when its process dies, so it is never stale."""
        with ExitStack() as stack:
            # This does not enclose the caller's block, so an OSError there keeps its own cause.
            with translate_write_errors(self._output_path, "output_path"):
                self._directory.mkdir(mode=0o700, exist_ok=True)
                if self._directory.is_symlink():
                    raise InputError(f"{self._directory} is a link, where progress would be saved. Delete it.")
                try:
                    stack.enter_context(FileLock(self._directory / "lock", timeout=0))
                except Timeout:
                    raise InputError(
                        f"Another run is writing {self._output_path}. Wait for it, or give `output_path` another name."
                    ) from None
                stack.callback(self._remove_temporary_files)
                shutil.rmtree(self.temporary_output.parent, ignore_errors=True)
                self.temporary_output.parent.mkdir()
            yield

    def _remove_temporary_files(self) -> None:
        shutil.rmtree(self.temporary_output.parent, ignore_errors=True)
        if not (self.has_journals() or any(self._directory.glob("fitted-*"))):
            shutil.rmtree(self._directory, ignore_errors=True)


def write_cache_file(path: Path, content: bytes) -> None:
    """Write a file in a directory that `Workspace.get_fit_directory` returned."""
    with translate_write_errors(path, "output_path"):
        path.parent.mkdir(exist_ok=True)
    with write_atomically(path, parameter="output_path") as temporary_path:
        temporary_path.write_bytes(content)
