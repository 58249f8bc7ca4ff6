"""Resolves a model's name to a directory or a hub repository, and to the revision of its files."""

import hashlib
import os
from pathlib import Path

from bothways.errors import InputError, get_first_line
from bothways.models.libraries import hold_loading_lock, silence_hub

_CONFIG_FILE = "config.json"


@hold_loading_lock()
def resolve_source(model: str | os.PathLike[str], revision: str | None) -> str:
    """Return the directory or hub name to read. It does not import torch, so a wrong name fails quickly."""
    directory = Path(expand_user(model))
    if (directory / _CONFIG_FILE).is_file():
        return str(directory)
    if directory.is_dir():
        raise InputError(f"The directory {str(model)!r} has no config.json. Name one that save_pretrained wrote.")
    if not (isinstance(model, str) and _is_hub_name(model)):
        raise InputError(f"There is no model directory {str(model)!r}, and that is not a hub name such as owner/model.")
    if not find_cached_commit(model, revision):
        require_on_hub(model, revision)
    return model


def resolve_revision(source: str, revision: str | None) -> str:
    """Return a hub model's commit, or a digest of the names, sizes and modification times of a directory's files."""
    if not Path(source).is_dir():
        return str(find_cached_commit(source, revision))
    # Subdirectories such as .git and .cache change independently, and their sizes depend on the file system.
    files = (file for file in Path(source).glob("*.*") if file.is_file())
    metadata = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)
    return hashlib.sha256(repr(metadata).encode()).hexdigest()[:40]


def is_hub_model(source: str) -> bool:
    return not Path(source).is_dir() and _is_hub_name(source)


def expand_user(source: str | os.PathLike[str]) -> str:
    return os.path.expanduser(source)  # noqa: PTH111 (a Path would turn "" into ".", and "./a/b" into a hub name)


def find_cached_commit(name: str, revision: str | None, file_name: str = _CONFIG_FILE) -> str | None:
    """Return the commit under which this top-level file is cached, or None if it is not cached."""
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(name, file_name, revision=revision)
    return Path(file).parent.name if isinstance(file, str) else None


def require_on_hub(name: str, revision: str | None) -> None:
    """Check with one request. A download would retry an unreachable hub for every file."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    cause = f"{name!r} is not a local directory, and has not been downloaded in full"
    try:
        with silence_hub():
            get_hf_file_metadata(hf_hub_url(name, _CONFIG_FILE, revision=revision))
    except errors.OfflineModeIsEnabled:
        raise InputError(f"{cause}. To download it, unset HF_HUB_OFFLINE.") from None
    except errors.GatedRepoError:
        raise InputError(f"{name!r} is gated. Ask for access on its page on the hub, then run: hf auth login") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{name!r} has no revision {revision!r} on the hub. Name a branch, tag or commit.") from None
    except errors.EntryNotFoundError:
        pass  # a tokenizer needs no config
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Check its name; for a private one, run: hf auth login" if status < 429 else "Try again later."
        raise InputError(f"{name!r} is not a local directory, and the hub returns HTTP {status}. {remedy}") from None
    except Exception as error:  # from the hub's HTTP library, which depends on the version of huggingface_hub
        raise InputError(
            f"{cause}, and {constants.ENDPOINT} cannot be reached ({get_first_line(error)}). "
            "Connect once to download it, or name a directory that contains it."
        ) from None


def _is_hub_name(name: str) -> bool:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return True
