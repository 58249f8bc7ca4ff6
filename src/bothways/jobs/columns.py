"""The columns that a job adds to its input. This is where predictions become cells."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from bothways.config.config import Config
from bothways.inference.label_columns import compute_label_columns, get_label_column_types
from bothways.inference.predictions import Predictions
from bothways.io.names import iter_suffixes


class AddedColumns:
    """One question's columns. If a name is in use, all get the same suffix (_2, _3...), so that they stay together."""

    def __init__(
        self, used_names: Sequence[str], config: Config, question_name: str | None = None, extras: Sequence[str] = ()
    ) -> None:
        prefix, first = (f"{question_name}_", question_name) if question_name else ("", "prediction")
        numeric_names = [prefix + name for name in ("probability", *(f"p_{label}" for label in config.labels))]
        extra_types = get_label_column_types(config) | dict.fromkeys(extras, str)
        suffix = _find_suffix([first, *numeric_names, f"{prefix}note"], used_names, iter_suffixes())
        extra_names = [prefix + name for name in extra_types]
        extra_suffix = _find_suffix(extra_names, used_names, chain([suffix], iter_suffixes()))
        self.prediction, self.is_renamed, self._config, self._extras = first + suffix, bool(suffix), config, extras
        self.types: dict[str, type] = {
            self.prediction: str,
            **{name + suffix: float for name in numeric_names},
            **{prefix + name + extra_suffix: kind for name, kind in extra_types.items()},
            f"{prefix}note{suffix}": str,
        }

    def format_columns(self, predictions: Predictions) -> dict[str, list[Any]]:
        """Return the cells of each column."""
        columns: list[list[Any]] = [
            predictions.labels,
            predictions.confidence.tolist(),
            *predictions.probabilities.T.tolist(),
            *compute_label_columns(predictions, self._config).values(),
            *(predictions.extras[name] for name in self._extras),
            predictions.notes,
        ]
        return {
            name: list(map(_round_number, cells)) if kind is float else cells
            for (name, kind), cells in zip(self.types.items(), columns, strict=True)
        }


def _find_suffix(names: Sequence[str], used_names: Sequence[str], suffixes: Iterable[str]) -> str:
    # Spreadsheets and databases treat "Note" and "note" as the same name.
    used = {name.strip().casefold() for name in used_names}
    return next(suffix for suffix in suffixes if used.isdisjoint((name + suffix).casefold() for name in names))


def _round_number(number: float) -> float | None:
    """Keep six significant digits: more than float32 scores carry, and small probabilities still rank."""
    return None if math.isnan(number) else float(f"{number:.6g}")
