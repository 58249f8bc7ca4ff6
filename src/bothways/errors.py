"""The exception for invalid user input, and helpers that format values in its messages."""

from collections.abc import Sequence

MAX_LISTED_NAMES = 30


class InputError(ValueError):
    """An argument, setting or file is invalid. The message names the cause, and then the remedy."""


class SettingError(InputError):
    """An invalid value of one task setting. The arguments are the setting's name and the rest of the sentence."""

    def __str__(self) -> str:
        return "`{}` {}".format(*self.args)


def format_list(names: Sequence[str]) -> str:
    """Quote and join `names`. Past MAX_LISTED_NAMES, the rest are counted."""
    remainder = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(map(quote_text, names[:MAX_LISTED_NAMES])) + remainder


def quote_text(text: str) -> str:
    """Quote `text`, escape its control characters, and truncate it to 60 characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def get_first_line(error: Exception) -> str:
    """Return the first line of a library's error message."""
    return str(error).strip().partition("\n")[0]
