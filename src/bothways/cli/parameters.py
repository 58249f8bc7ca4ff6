"""Rewrites the Python parameters that a library message names as the options of the running command."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# A quoted value is matched first and left unchanged, because it is the user's text.
_PATTERN = re.compile(r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|`(?P<name>\w+)(?:=(?P<value>[^`\n]+))?`""")

_options: ContextVar[Mapping[str, Any]] = ContextVar("options")


@contextmanager
def use_options(options: Iterable[Any]) -> Iterator[None]:
    """Within this context, `spell_parameters` finds each of these options by its parameter name or by its flag."""
    named = [option for option in options if option.param_type_name == "option"]
    by_flag = {option.opts[0].removeprefix("--").replace("-", "_"): option for option in named}
    token = _options.set(by_flag | {option.name: option for option in named})
    try:
        yield
    finally:
        _options.reset(token)


def spell_parameters(message: str) -> str:
    """Return `message` with `shots` as --shots, `header=False` as --no-header and `format="csv"` as --format csv.

    A parameter for which the command has no option keeps its name, which is also its key in a task file.
    """

    def spell_match(match: re.Match[str]) -> str:
        option, value = _options.get({}).get(match["name"]), match["value"]
        if option is None:
            return match[0]
        if value == "False" and option.secondary_opts:
            return str(option.secondary_opts[0])
        return str(option.opts[0]) if value is None or option.is_flag else f"{option.opts[0]} {value.strip('"')}"

    return _PATTERN.sub(spell_match, message)
