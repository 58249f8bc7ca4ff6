"""`RowStatus`: whether a row was scored, truncated or abstained on, and the output note that describes it."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import regex

# A letter, digit, symbol or emoji, or an emoticon such as ":-)".
_CONTENT = regex.compile(r"[\p{L}\p{N}\p{So}\p{Sc}\p{Co}\p{Extended_Pictographic}]|[:;=]['^-]?[()\[\]|/\\*]|\^_?\^")


class Failure(IntEnum):
    """Why a row has no scores."""

    NONE = 0
    EMPTY = 1
    NO_WORDS = 2
    UNREADABLE = 3


class Abstention(IntEnum):
    """Why a row has scores but no prediction."""

    NONE = 0
    BELOW_THRESHOLD = 1
    NO_LABEL_FITS = 2
    PRECISION_UNREACHABLE = 3


class RowStatus(NamedTuple):
    """The default value stands for a row that was read whole and predicted."""

    failure: Failure = Failure.NONE
    abstention: Abstention = Abstention.NONE
    threshold: float = 0.0  # the probability or precision that the abstention refers to
    truncated_token_count: int = 0  # tokens that were kept of a truncated text
    omitted_character_count: int = 0  # from the middle of a text that exceeds the limit
    chunk_count: int = 1
    unreadable_chunk_count: int = 0
    has_unknown_characters: bool = False  # enough to matter, but too few for Failure.UNREADABLE

    @property
    def is_truncated(self) -> bool:
        return bool(self.truncated_token_count or self.omitted_character_count)

    @property
    def is_partly_unreadable(self) -> bool:
        return bool(self.has_unknown_characters or self.unreadable_chunk_count)

    def format_note(self) -> str:
        """Return the cell of the output column `note`."""
        if self.failure:
            return f"not classified: {FAILURE_REASONS[self.failure]}"
        clauses = [
            self.abstention and "left blank: " + _ABSTENTION_REASONS[self.abstention].format(self.threshold),
            self.chunk_count > 1 and f"scored in {self.chunk_count:,} pieces",
            self.unreadable_chunk_count and f"{self.unreadable_chunk_count:,} could not be read",
            self.omitted_character_count
            and f"shortened to its start and end, without {self.omitted_character_count:,} characters between",
            self.truncated_token_count and f"shortened to its first {self.truncated_token_count:,} tokens",
            self.has_unknown_characters and "partly read: the model's tokenizer lacks some of this text's characters",
        ]
        return "; ".join(clause for clause in clauses if isinstance(clause, str))


type RecordCheck = Callable[[Mapping[str, str]], RowStatus]  # a record whose status has a failure is not scored

OK = RowStatus()
FAILURE_REASONS = {
    Failure.EMPTY: "the text is empty",
    Failure.NO_WORDS: "the text has only punctuation",
    Failure.UNREADABLE: "the model's tokenizer does not know most of this text's characters",
}
_ABSTENTION_REASONS = {
    Abstention.BELOW_THRESHOLD: "no label reaches a probability of {:.3g}",
    Abstention.NO_LABEL_FITS: "none of these labels fits",
    Abstention.PRECISION_UNREACHABLE: "the examples do not show a precision of {:g} at any threshold",
}


def check_content(record: Mapping[str, str]) -> RowStatus:
    """Return a failure if the record has nothing to classify, as with a survey answer of "." or "-"."""
    if any(map(_CONTENT.search, record.values())):
        return OK
    return RowStatus(Failure.NO_WORDS if any(record.values()) else Failure.EMPTY)


def describe_incomplete_reading(statuses: Sequence[RowStatus]) -> list[str]:
    """Return warnings about the rows that were scored although the model did not read all of their text."""
    counts = {
        "were too long to be read whole, and were shortened": sum(status.is_truncated for status in statuses),
        "have characters that the model's tokenizer lacks": sum(status.is_partly_unreadable for status in statuses),
    }
    return [
        f"{count:,} of {len(statuses):,} texts {problem}. The notes of `classify` say which."
        for problem, count in counts.items()
        if count
    ]
