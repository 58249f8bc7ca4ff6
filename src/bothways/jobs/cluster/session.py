"""Connects to a Ray cluster, or starts a local one that only this user on this machine can reach."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from bothways.errors import InputError, quote_text
from bothways.extras import require_extra

LOCAL = "local"
_OBJECT_STORE_BYTES = 512 * 2**20  # it holds only the batches in flight; Ray would claim 30% of the memory


def check_address(address: str) -> None:
    """Raise InputError if `address` is invalid or unreachable. Ray itself would retry for minutes."""
    require_extra("ray", "A job with `workers` or `ray`")
    if address in (LOCAL, "auto"):
        return
    try:
        parts = urlsplit(f"//{address}")
        if parts.path or not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(
            f"`ray` cannot be {quote_text(address)}. Give local, auto or the head's HOST:PORT. "
            "Ray Data does not work through ray://, so run the command on one of the cluster's machines."
        ) from None
    except OSError as error:
        raise InputError(f"No Ray answers at {quote_text(address)} ({error}). Check it with `ray status`.") from None


@contextmanager
def connect_ray(address: str) -> Iterator[None]:
    """Keep Ray connected within the block. An existing connection is reused, and left open."""
    with ExitStack() as stack:
        # Ray's core logs an error about Ray Data's own use of it on every job, straight to the terminal.
        settings = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
        settings |= _get_private_settings() if address == LOCAL else {}
        stack.enter_context(patch.dict(os.environ, settings))  # Ray reads some when it is imported
        import ray

        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                options = stack.enter_context(_configure_local_ray()) if address == LOCAL else {}
                with _silence_stderr():  # the core announces its log level there, whatever that is
                    ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR, **options)
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                cause = " ".join(str(error).split())
                raise InputError(f"The Ray at {quote_text(address)} could not be used: {cause}") from None
        yield


@contextmanager
def _silence_stderr() -> Iterator[None]:
    """Redirect the file descriptor, because compiled code bypasses `sys.stderr`."""
    saved_stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_file:
            os.dup2(null_file.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


@cache  # a process keeps the first token that it reads
def _get_private_settings() -> dict[str, str]:
    return {
        # Despite its name, this makes every system bind to loopback, and not look for its outward address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Without a token, any user of this machine could run code through it.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextmanager
def _configure_local_ray() -> Iterator[dict[str, Any]]:
    """Yield the options for `ray.init`, which must be called within the block."""
    # Even with the dashboard and usage reports off, Ray's API server asks the clouds' metadata addresses where it is
    # running. No option stops that, and jobs do not need the server. If Ray renames these, patch raises.
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield {
            "include_dashboard": False,
            "resources": {"TPU": 0},  # a TPU that is found is looked up at a metadata address too
            "object_store_memory": _OBJECT_STORE_BYTES,
        }
