"""Splits an explained text into segments with a colour strength each, for the terminal and the page."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from bothways.explanation.explanation import Explanation, Omission, Word
from bothways.explanation.spans import Span

type HighlightKind = Literal["channel", "words", "sentences"]  # the last two come from occlusion

MIN_COLOURED_STRENGTH, MIN_STRONG_STRENGTH = 0.08, 0.25
_MIN_LEAD_RATIO = 1.5  # of the top word's value to the next word's
_MIN_SCALE = 0.25  # nats; if all values are smaller, none is shown at full strength
_MAX_ANNOTATED_SEGMENTS, _MAX_UNREAD_LENGTH = 12, 200


class Segment(NamedTuple):
    """A part of the user's text, with its attribution."""

    text: str
    value: float | None = None  # nats
    strength: float = 0.0  # `value` relative to the largest magnitude in the text, from -1 to 1
    is_annotated: bool = False  # `value` is printed after the text
    is_unread: bool = False  # the model did not receive it


class Highlighting(NamedTuple):
    kind: HighlightKind
    cells: dict[str, list[Segment]]  # by column
    ranked: list[Segment]  # the coloured segments, by descending magnitude


def build_highlightings(explanation: Explanation) -> list[Highlighting]:
    """Return the occlusion effects, then the channel log-likelihood ratios, as far as they were computed."""
    highlightings = []
    if explanation.left_out:
        effects = {_to_span(omission): omission.effect for omission in rank_omissions(explanation)}
        highlightings.append(_build_highlighting(explanation, explanation.left_out, effects))
    if not any(math.isnan(word.evidence) for word in explanation.words):
        log_ratios = {_to_span(word): word.evidence for word in explanation.words}
        highlightings.append(_build_highlighting(explanation, "channel", log_ratios))
    return highlightings


def rank_omissions(explanation: Explanation) -> list[Omission]:
    """Return the omissions that could be scored, by descending magnitude of their effect."""
    scored = (omission for omission in explanation.omissions if not math.isnan(omission.effect))
    return sorted(scored, key=lambda omission: -abs(omission.effect))


def find_leading_word(highlighting: Highlighting, sign: int) -> str | None:
    """Return the strongest word whose value has this `sign`, or None if it is weak or has no clear lead."""
    words = [word for word in highlighting.ranked if sign * word.strength > 0 and any(map(str.isalnum, word.text))]
    if not words or abs(words[0].strength) < MIN_STRONG_STRENGTH:
        return None
    top = words[0]
    others = (abs(word.strength) for word in words if word.text.casefold() != top.text.casefold())
    return top.text if abs(top.strength) >= _MIN_LEAD_RATIO * max(others, default=0) else None


def _to_span(item: Word | Omission) -> Span:
    return Span(item.column, item.start, item.end)


def _build_highlighting(explanation: Explanation, kind: HighlightKind, values: dict[Span, float]) -> Highlighting:
    ranked = sorted(values, key=lambda span: -abs(values[span]))
    scale = max([_MIN_SCALE, *map(abs, values.values())])
    strengths = {span: values[span] / scale for span in ranked}
    annotated = {span for span in ranked[:_MAX_ANNOTATED_SEGMENTS] if abs(strengths[span]) >= MIN_STRONG_STRENGTH}
    for sign in (1, -1):  # the top two of each sign, even if the other sign's values are far larger
        annotated.update([span for span in ranked if sign * strengths[span] >= MIN_COLOURED_STRENGTH][:2])
    segments = {
        span: Segment(span.get_text(explanation.texts), values[span], strengths[span], span in annotated)
        for span in ranked
    }
    coloured = [segment for segment in segments.values() if abs(segment.strength) >= MIN_COLOURED_STRENGTH]
    segments.update(_iter_unread_segments(explanation))
    cells = {}
    for column, text in explanation.texts.items():
        cell, position = [], 0
        for span in sorted(span for span in segments if span.column == column):
            cell += [Segment(text[position : span.start]), segments[span]]
            position = span.end
        cells[column] = [segment for segment in [*cell, Segment(text[position:])] if segment.text]
    return Highlighting(kind, cells, coloured)


def _iter_unread_segments(explanation: Explanation) -> Iterator[tuple[Span, Segment]]:
    """Yield the text that no word covers: the end of a truncated text, or the middle of one that exceeds the limit."""
    for column, text in explanation.texts.items():
        words = [word for word in explanation.words if word.column == column]
        gaps = zip([0, *(word.end for word in words)], [*(word.start for word in words), len(text)], strict=True)
        for start, end in gaps:
            if (gap := text[start:end]).strip():
                excerpt = gap[:_MAX_UNREAD_LENGTH] + "…" * (len(gap) > _MAX_UNREAD_LENGTH)
                yield Span(column, start, end), Segment(excerpt, is_unread=True)
