"""Writes and reads the files of a saved classifier."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError

from bothways.checkpoint.migration import migrate_checkpoint
from bothways.checkpoint.schema import FORMAT_NAME, FORMAT_VERSION, Document, decode_state, encode_state
from bothways.errors import InputError
from bothways.inference.state import FittedState
from bothways.io.atomic import translate_write_errors, write_atomically

DOCUMENT_NAME = "classifier.json"
SURVEY_FORMAT_NAME = "bothways survey"  # of a document that lists saved classifiers

type CheckpointFiles = dict[str, bytes]  # by file name


def serialize_state(state: FittedState) -> CheckpointFiles:
    """Return the files of a checkpoint. The document comes last, and contains a hash of the weights."""
    document, arrays = encode_state(state)
    weights = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    digest = hashlib.sha256(weights).hexdigest()
    envelope = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "weights_sha256": digest}
    text = json.dumps(envelope | document.model_dump(), indent=2)
    return {_get_weights_name(digest): weights, DOCUMENT_NAME: text.encode()}


def deserialize_state(read_file: Callable[[str], bytes], source: str = "The classifier") -> FittedState:
    """Return the state in a checkpoint of any version. `source` names it in error messages."""
    try:
        stored = json.loads(read_file(DOCUMENT_NAME))
        if not isinstance(stored, dict) or stored.pop("format") != FORMAT_NAME:
            raise ValueError(f"{DOCUMENT_NAME} has another format")
        version, digest = stored.pop("version"), stored.pop("weights_sha256")
        if version in range(1, FORMAT_VERSION + 1):
            weights = read_file(_get_weights_name(digest))
            if hashlib.sha256(weights).hexdigest() != digest:
                raise ValueError("its weights have changed")
            stored, arrays = migrate_checkpoint(stored, safetensors.numpy.load(weights), version)
            return decode_state(Document.model_validate(stored), arrays)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{source} is damaged ({describe_damage(error)}). Copy or save it again.") from error
    raise InputError(
        f"{source} has version {version!r:.80}, and this bothways reads up to version {FORMAT_VERSION}. "
        "Upgrade bothways."
    )


def hash_state(state: FittedState) -> str:
    return hashlib.sha256(serialize_state(state)[DOCUMENT_NAME]).hexdigest()


def save_checkpoint(state: FittedState, directory: str | os.PathLike[str]) -> None:
    """The document is written last, so a failure leaves an earlier checkpoint in `directory` intact."""
    write_files(serialize_state(state), directory)


def write_files(files: CheckpointFiles, directory: str | os.PathLike[str]) -> None:
    path = check_directory(directory)
    with translate_write_errors(path, "save"):
        path.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with write_atomically(path / name, parameter="save") as temporary_path:
                temporary_path.write_bytes(content)
        for weights_path in path.glob(_get_weights_name("?" * 12)):
            if weights_path.name not in files:
                weights_path.unlink()


def load_checkpoint(directory: str | os.PathLike[str]) -> FittedState:
    document_path, name = get_document_path(directory), repr(str(directory))
    if not os.path.isfile(document_path):  # noqa: PTH113 (Path.is_file raises for some invalid names)
        raise InputError(f"There is no {DOCUMENT_NAME} in {name}. Name a directory that `save` or tune wrote.")
    if is_survey_directory(directory):
        raise InputError(
            f"{name} holds several questions, and one classifier is needed here. Name a question's subdirectory."
        )
    return deserialize_state(lambda file: document_path.with_name(file).read_bytes(), f"The classifier in {name}")


def is_survey_directory(directory: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):
        return _has_format(get_document_path(directory), SURVEY_FORMAT_NAME)
    return False


def check_directory(directory: str | os.PathLike[str]) -> Path:
    """Return the expanded path, or raise InputError if a checkpoint cannot be saved there."""
    path = Path(directory).expanduser()
    existing = next(parent for parent in (path.absolute(), *path.absolute().parents) if os.path.lexists(parent))
    if not existing.is_dir():
        raise InputError(f"{str(existing)!r} is a file, and a classifier is saved as a directory. Choose another name.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"The directory {str(existing)!r} is not writable. Choose another.")
    with translate_write_errors(path, "save"), suppress(FileNotFoundError):
        for part in path.absolute().relative_to(existing).parts:
            with suppress(FileNotFoundError):
                (existing / part).lstat()  # fails for a name that is too long
        if not (_has_format(path / DOCUMENT_NAME, FORMAT_NAME) or is_survey_directory(path)):
            raise InputError(
                f"{str(path / DOCUMENT_NAME)!r} is not a saved classifier, and would be overwritten. "
                "Delete it, or choose another directory."
            )
    return path


def get_document_path(directory: str | os.PathLike[str]) -> Path:
    """Return the path of a checkpoint's JSON document. `directory` may also be that path itself."""
    path = Path(directory).expanduser()
    return path if path.name == DOCUMENT_NAME and not path.is_dir() else path / DOCUMENT_NAME


def _has_format(document_path: Path, format_name: str) -> bool:
    """Only the start is checked, so that a truncated checkpoint can be replaced."""
    with document_path.open("rb") as file:
        return json.dumps(format_name).encode() in file.read(100)


def _get_weights_name(digest: str) -> str:
    return f"weights-{digest[:12]}.safetensors"


def describe_damage(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc'])) or DOCUMENT_NAME}: {problem['msg']}"
    return f"the entry {error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
