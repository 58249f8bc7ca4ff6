"""The result of `explain`. Its field names are the keys of `explain --json`."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from bothways.viewable import Viewable


class Word(NamedTuple):
    """`text` is `texts[column][start:end]`. Words that share a token are merged."""

    column: str
    start: int
    end: int
    text: str
    evidence: float  # ln P(word | Prefix = label, the words before it), minus the same under the other label
    contribution: float  # what that added to the margin; 0 if no channel scorer ran


class Omission(NamedTuple):
    """A word or sentence, and the result without it. The figures are NaN where the model cannot read the rest."""

    column: str
    start: int
    end: int
    text: str
    effect: float  # the margin that is lost without it
    probability: float  # of the label, without it


class ScoredPrompt(NamedTuple):
    """The tokens of one request to the model, as text."""

    view: str
    label: str | None  # None where one request serves every label
    prefix: str
    suffix: str
    counted: bool  # False if it was scored for the explanation alone


@dataclass(frozen=True)
class Explanation(Viewable):
    """Why `label` leads or trails `against`. Margins and their parts are in nats. docs/explain.md has the details."""

    texts: dict[str, str]  # by column
    prediction: str | None  # as `classify` gives it
    label: str
    against: str | None  # None stands for "none of these"; with several labels per text, for the label's absence
    margin: float
    parts: dict[str, float]  # they add up to the margin
    probabilities: dict[str, float] = field(repr=False)  # likeliest first
    directions: dict[str, dict[str, float]] = field(repr=False)  # each direction's own probabilities
    words: list[Word] = field(repr=False)
    omissions: list[Omission] = field(repr=False)
    left_out: Literal["words", "sentences"] | None = field(repr=False)
    prompts: list[ScoredPrompt] = field(repr=False)
    notes: list[str] = field(repr=False)
    multi_label: bool = field(repr=False)
    model: str = field(repr=False)
    quantity: str = field(repr=False)
    direction_model: str | None = field(default=None, repr=False)  # gives `directions` and the words' `evidence`

    page_module = "explanation"

    @property
    def words_share(self) -> float:
        """The words' fraction of the margin. It is below 0 or above 1 where the parts have opposite signs."""
        return self.parts["words"] / self.margin if self.margin else float("nan")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `bothways explain` prints."""
        lists = {name: [entry._asdict() for entry in getattr(self, name)] for name in ("words", "omissions", "prompts")}
        return {**vars(self), **lists, "words_share": self.words_share}

    def _get_columns(self) -> dict[str, Any]:
        columns = list(self.texts)
        starts = [(columns.index(omission.column), omission.start) for omission in self.omissions]
        enclosing = []  # by word: the omission that contains it
        for word in self.words:
            index = bisect_right(starts, (columns.index(word.column), word.start))
            previous = self.omissions[index - 1] if index else None
            enclosing.append(
                previous if previous and previous.column == word.column and word.start < previous.end else None
            )
        return {
            **{name: [getattr(word, name) for word in self.words] for name in Word._fields},
            "left_out": [omission and omission.text for omission in enclosing],
            "effect": [omission.effect if omission else float("nan") for omission in enclosing],
            "probability": [omission.probability if omission else float("nan") for omission in enclosing],
        }
