"""Checks for the optional dependencies that only some features need."""

import platform
import shlex
from importlib.metadata import requires
from importlib.util import find_spec

from packaging.requirements import Requirement

from bothways.errors import InputError


def require_extra(extra: str, feature: str, otherwise: str = "") -> None:
    """Raise InputError unless `extra` is installed. Its module has the extra's name, with _ for -.

    The message starts with `feature`, and offers `otherwise`, a sentence, as an alternative to installing.
    """
    if find_spec(extra.replace("-", "_")):
        return
    if not (requirements := _list_requirements(extra)):
        raise InputError(
            f"{feature} needs the {extra} extra, which has no build for Python {platform.python_version()}. "
            "Install bothways with that extra on Python 3.14."
        )
    # The command names the extra's packages, so it works in any directory and never asks an index for `bothways`.
    command = shlex.join(["pip", "install", *requirements])
    remedy = f"{otherwise} Or install it" if otherwise else "Install it"
    raise InputError(f"{feature} needs the {extra} extra. {remedy}: {command}")


def _list_requirements(extra: str) -> list[str]:
    """Return the requirements of `extra` whose markers hold for this interpreter, without the markers."""
    return [
        entry.partition(";")[0].strip()
        for entry in requires("bothways") or ()
        if (marker := Requirement(entry).marker) and marker.evaluate({"extra": extra})
    ]
