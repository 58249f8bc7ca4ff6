"""A server's URL, with settings in its fragment. It never contains a secret, so it can be printed and saved."""

import os
import re
from dataclasses import dataclass, fields
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from bothways.errors import InputError, quote_text

API_KEY_VARIABLE = "BOTHWAYS_API_KEY"
_URL_PATTERN = re.compile(r"\s*(\w+://|([^/\\]*@)?[\w.\[\]:-]+:\d+([/?#]|\s*$))")
_ENDPOINT_PATTERN = re.compile(r"(/v1(/models|/completions|/chat/completions)?|/generate)?/*$")


def is_url(model: Any) -> bool:
    """Return whether a model name is a URL. One without a scheme counts too, so its secrets are never printed."""
    return isinstance(model, str) and bool(_URL_PATTERN.match(model)) and not os.path.lexists(model)


def normalize_model_name(model: str) -> str:
    """Return the model name to print or save. Raise InputError for a URL that could contain a secret."""
    return str(Address.parse(model)) if is_url(model) else model


def reject_url_from_file(model: Any, file: str) -> None:
    """Raise InputError if `model` is a URL. A file is untrusted, so it must not choose where texts and keys go."""
    if is_url(model):
        raise InputError(
            f"{file} names the server {normalize_model_name(model)!r}. If your texts may be sent there, "
            "give that URL yourself, with `model`."
        )


@dataclass(frozen=True)
class Address:
    root: str  # the URL up to /v1
    model: str | None = None
    tokenizer: str | None = None
    revision: str | None = None

    @classmethod
    def parse(cls, url: str) -> "Address":
        location, _, fragment = url.strip().partition("#")
        # A password may contain # or /, so any @ before the first setting counts.
        if "@" in re.split(r"#(?:model|tokenizer|revision)=", url)[0] or "?" in location:
            raise InputError(
                "The server's URL contains a user name, a password or a query, which would be printed and saved. "
                f"Remove it, and put the key in the environment variable {API_KEY_VARIABLE}."
            )
        try:
            parts = urlsplit(location)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and location.isprintable() and " " not in location):
            raise InputError("The server's URL is invalid. Write it as http://HOST:PORT or https://HOST.")
        settings = dict(pair.partition("=")[::2] for pair in re.split(r"[&#]", fragment) if pair)
        if not (settings.keys() <= {field.name for field in fields(cls)[1:]} and all(settings.values())):
            raise InputError(
                f"The settings after the # of {quote_text(location)} are invalid. "
                "Write model=NAME, tokenizer=NAME or revision=NAME there, joined by &."
            )
        root = f"{parts.scheme}://{parts.netloc.lower()}{_ENDPOINT_PATTERN.sub('', parts.path, count=1)}"
        return cls(root, **{name: unquote(value) for name, value in settings.items()})

    def __str__(self) -> str:
        settings = [f"{name}={quote(value, '/~:@')}" for name, value in list(vars(self).items())[1:] if value]
        return f"{self.root}#{'&'.join(settings)}".removesuffix("#")
