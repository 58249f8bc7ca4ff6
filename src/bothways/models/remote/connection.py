"""A JSON-over-HTTP client with a timeout and retries. The API key appears only in the Authorization header."""

import os
import random
import threading
import weakref
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2

from bothways.errors import InputError
from bothways.models.remote.address import API_KEY_VARIABLE

MAX_ATTEMPTS = 8  # the backoff delays total one to two minutes
INITIAL_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 64.0
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_CONCURRENCY_VARIABLE, _TIMEOUT_VARIABLE = "BOTHWAYS_SERVER_CONCURRENCY", "BOTHWAYS_SERVER_TIMEOUT"


class RequestRejectedError(InputError):
    """The server is reachable, but rejects the request or does not support it."""


class Connection:
    """Safe to share between threads, which together make at most `concurrency` requests at a time."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.concurrency = int(_read_number_setting(_CONCURRENCY_VARIABLE, 8, 1, 256))
        self.max_attempts = 2  # so a wrong address fails quickly; MAX_ATTEMPTS once the server is verified
        self._timeout = _read_number_setting(_TIMEOUT_VARIABLE, 120, 0.001, 86_400)
        self._api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} contains a line break or a non-ASCII character. Set it again.")
        limits = httpx2.Limits(max_connections=self.concurrency, max_keepalive_connections=self.concurrency)
        is_local = urlsplit(root).hostname in ("localhost", "127.0.0.1", "::1")
        authorization = self._api_key if " " in self._api_key else f"Bearer {self._api_key}"
        self._client = httpx2.Client(
            headers={"Authorization": authorization} if self._api_key else {},
            timeout=httpx2.Timeout(self._timeout, connect=min(self._timeout, 10), pool=None),
            limits=limits,
            follow_redirects=False,  # texts go only to the address that the user gave
            transport=httpx2.HTTPTransport(limits=limits) if is_local else None,  # bypasses HTTP_PROXY
        )
        weakref.finalize(self, self._client.close)

    def request_json(self, path: str, body: Any = None, cancelled: threading.Event | None = None) -> Any:
        """POST `body`, or GET without one. Retry transient errors up to `max_attempts`, or until `cancelled` is set."""
        cancelled = cancelled or threading.Event()
        for attempt in range(1, self.max_attempts + 1):
            delay = INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)
            error_class, remedy = InputError, "Check that it is running, and try again."
            try:
                response = self._client.request("GET" if body is None else "POST", self.root + path, json=body)
                if response.status_code not in _TRANSIENT_STATUSES:
                    self._require_success(path, response)
                    return response.json()
                failure = self._describe_error(response)
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    delay = max(delay, float(retry_after))
            except (httpx2.ReadTimeout, httpx2.WriteTimeout):
                failure = f"no response within {self._timeout:g} seconds"
                remedy = f"If it is only busy, raise {_TIMEOUT_VARIABLE} or lower {_CONCURRENCY_VARIABLE}."
            except (httpx2.RequestError, httpx2.InvalidURL) as error:
                failure = self._sanitize_text(str(error) or type(error).__name__)
            except InputError:
                raise
            except ValueError:
                error_class, failure = RequestRejectedError, "a response that is not JSON"
            if attempt == self.max_attempts or cancelled.wait(min(delay, _MAX_BACKOFF_SECONDS)):
                break
        raise error_class(f"The server at {self.root} failed {attempt} times in a row, last with {failure}. {remedy}")

    def _sanitize_text(self, text: str) -> str:
        """Make the server's text safe to print: truncated, with control characters escaped and the API key redacted."""
        if self._api_key:
            text = text.replace(self._api_key.split()[-1], "[key]")
        return repr(text if len(text) <= 300 else text[:297] + "...")

    def _require_success(self, path: str, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            cause = f"does not accept the key in {API_KEY_VARIABLE}" if self._api_key else "asks for a key"
            raise InputError(
                f"The server at {self.root} {cause} (HTTP {response.status_code}). Set {API_KEY_VARIABLE} to its key."
            )
        if 300 <= response.status_code < 400:
            target = response.headers.get("Location", "").partition("?")[0].rpartition("@")[2]
            raise InputError(
                f"The server at {self.root} redirects to {self._sanitize_text(target)}, which is not followed. "
                "If your texts may go there, give that address."
            )
        if not response.is_success:
            raise RequestRejectedError(
                f"The server at {self.root} responded to {path} with {self._describe_error(response)}."
            )

    def _describe_error(self, response: httpx2.Response) -> str:
        try:
            body = response.json()
        except ValueError:
            body = None
        match body:
            case {"error": {"message": str(message)}} | {"error": str(message)} | {"message": str(message)}:
                return f"HTTP {response.status_code}, {self._sanitize_text(message)}"
        return f"HTTP {response.status_code}"


def _read_number_setting(variable: str, default: float, minimum: float, maximum: float) -> float:
    text = os.environ.get(variable, "").strip()
    with suppress(ValueError):
        if minimum <= (value := float(text or default)) <= maximum:
            return value
    raise InputError(f"{variable} cannot be {text!r}. Give a number from {minimum:g} to {maximum:g}.")
