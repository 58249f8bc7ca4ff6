"""The command line and model name that a page records, with credentials redacted."""

import re
import shlex
from collections.abc import Sequence

_REDACTED = "***"
_AFTER_SCHEME = re.compile(r"(?<=://)\S+")
_SETTINGS = re.compile(r"(?=#(?:model|tokenizer|revision)=)")  # server settings, which hold no credentials


def redact_urls(text: str) -> str:
    """Redact the user name, password, query and fragment of every URL."""
    return _AFTER_SCHEME.sub(lambda match: _redact_url(match[0]), text)


def format_command(arguments: Sequence[str]) -> str:
    """Return the shell-quoted command line, given the `arguments` after the program name."""
    return shlex.join(["bothways", *map(redact_urls, arguments)])


def _redact_url(url: str) -> str:
    location, *settings = _SETTINGS.split(url, maxsplit=1)
    user_info, separator, address = location.rpartition("@")  # a password may hold any character, an @ too
    if "?" in user_info or "#" in user_info:
        return _REDACTED  # either a password with a ?, or a query with an @
    return "".join(
        [_REDACTED + separator if separator else "", re.sub(r"([?#]).+", rf"\1{_REDACTED}", address), *settings]
    )
