"""Manages the process-wide state of torch, transformers and huggingface_hub during loading: imports, logs, patches."""

import gc
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

_DISABLE_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_LOADING_LOCK = threading.RLock()


@contextmanager
def hold_loading_lock() -> Iterator[None]:
    """Serialize loading across threads.

    `from_pretrained` temporarily patches transformers' classes for the whole process, and two overlapping calls leave
    the patches in place. Lazy imports and logging settings are process-wide too.
    """
    with _LOADING_LOCK:
        yield


@cache
def import_libraries() -> None:
    """Import with the garbage collector paused, which would repeatedly scan a million long-lived objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        for name in ("torch", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto"):
            import_module(name)
    finally:
        if was_enabled:
            gc.freeze()
            gc.unfreeze()  # moves the objects to the oldest generation without a scan
            gc.enable()


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress logs, warnings and progress bars, except those of downloads. Call it with the loading lock held."""
    from transformers.utils import logging

    hook = logging.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **{**options, "disable": True}))
    try:
        with _log_only_errors(logging), silence_hub(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_tqdm_hook(hook)


def silence_hub() -> Any:
    from huggingface_hub.utils import logging

    return _log_only_errors(logging)


@contextmanager
def disable_conversion() -> Iterator[None]:
    """Keep transformers from calling the hub's conversion service for a model without safetensors weights.

    That would open a pull request on the model's repository, and load weights from outside the recorded commit.
    """
    previous = os.environ.get(_DISABLE_CONVERSION)
    os.environ[_DISABLE_CONVERSION] = "1"
    try:
        yield
    finally:
        if previous is None:
            del os.environ[_DISABLE_CONVERSION]
        else:
            os.environ[_DISABLE_CONVERSION] = previous


@contextmanager
def _log_only_errors(logging: Any) -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
