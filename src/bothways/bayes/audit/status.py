"""Whether an audit scored all of a row, part of it or none."""

from enum import StrEnum
from typing import NamedTuple

from bothways.data.status import FAILURE_REASONS, Failure, RowStatus


class Exclusion(StrEnum):
    """Why a row has no scores."""

    EMPTY = FAILURE_REASONS[Failure.EMPTY]
    UNREADABLE = FAILURE_REASONS[Failure.UNREADABLE]
    NO_TOKEN_BUDGET = "no part of the text fits the limit on tokens"
    NOT_FINITE = "the model's scores are not finite"


class AuditStatus(NamedTuple):
    """The default value stands for a row that was scored whole."""

    exclusion: Exclusion | None = None
    truncated_length: int = 0  # characters that were kept of a truncated text
    has_unknown_characters: bool = False

    def format_note(self, truncation: str = "shortened to its first {:,} characters") -> str:
        """Return the cell of the output column `note`. `truncation` is formatted with `truncated_length`."""
        if self.exclusion:
            return f"left out: {self.exclusion}"
        clauses = (
            truncation.format(self.truncated_length) if self.truncated_length else "",
            RowStatus(has_unknown_characters=self.has_unknown_characters).format_note(),
        )
        return "; ".join(filter(None, clauses))
