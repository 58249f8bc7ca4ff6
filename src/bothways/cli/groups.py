"""Options that several commands share are declared once, as a TypedDict, and reach a command as one dictionary."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, get_type_hints, is_typeddict


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each key of a TypedDict parameter as a separate option, whose default is None."""
    groups: dict[str, dict[str, Any]] = {}
    flat_parameters: list[Parameter] = []
    for name, parameter in signature(command).parameters.items():
        if is_typeddict(parameter.annotation):
            groups[name] = hints = get_type_hints(parameter.annotation, include_extras=True)
            flat_parameters += [
                Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=hints[key]) for key in hints
            ]
        else:
            flat_parameters.append(parameter)

    @wraps(command, assigned=("__module__", "__name__", "__doc__"))
    def run_command(**arguments: Any) -> None:
        grouped = {name: {key: arguments.pop(key) for key in keys} for name, keys in groups.items()}
        command(**arguments, **grouped)

    run_command.__signature__ = Signature(flat_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in flat_parameters}
    return run_command
