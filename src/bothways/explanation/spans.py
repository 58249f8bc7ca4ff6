"""The words and sentences of a record in any script, and the record with one of them removed."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import regex

from bothways.data.records import Record

# In scripts that have no spaces, each character counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_KATAKANA = r"[\p{Katakana}\u30fc]"
_LETTER = rf"(?:(?!{_UNSPACED}|{_KATAKANA})(?=[\p{{L}}\p{{N}}])\X)"
_CONNECTOR = r"(?:['\u2019_-]|(?<=\d)[.,:](?=\d))"
_WORD = regex.compile(rf"{_LETTER}+(?:{_CONNECTOR}{_LETTER}+)*|(?:(?={_KATAKANA})\X)+|[?!]+|\.+|(?=\S)\X|\S")
_NEUTRAL_PUNCTUATION = regex.compile(r"(?:(?![?!\uff1f\uff01\u061f])\p{P})+")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*$")
_OPENING_MARK = regex.compile(r"(?:[\p{Ps}\p{Pi}]|(?:^|\s)[\"'])$")
_CLOSING_MARK = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}\"']")
_MAX_SENTENCE_WORDS = 40  # a longer sentence is split into equal parts


class Span(NamedTuple):
    column: str
    start: int
    end: int

    def get_text(self, record: Record) -> str:
        return record[self.column][self.start : self.end]


class LocatedChunk(NamedTuple):
    record: Record
    offsets: dict[str, int]  # of the chunk's cells within those of the whole record

    def clip_span(self, span: Span) -> Span | None:
        """Return the part of `span` that lies in this chunk, relative to the chunk's start."""
        offset = self.offsets[span.column]
        start, end = max(span.start - offset, 0), min(span.end - offset, len(self.record[span.column]))
        return Span(span.column, start, end) if start < end else None


def locate_chunks(record: Record, chunks: Sequence[Record], omitted: range = range(0)) -> list[LocatedChunk]:
    """`omitted` holds the character indices of the split cell that are in no chunk."""

    def find_offset(cell: str, part: str, start: int) -> int:
        offset = cell.index(part, start)
        is_omitted = max(offset, omitted.start) < min(offset + len(part), omitted.stop)  # the match is a repetition
        return cell.index(part, omitted.stop) if is_omitted else offset

    located, ends = [], dict.fromkeys(record, 0)
    for chunk in chunks:
        offsets = {
            name: 0 if part == record[name] else find_offset(record[name], part, ends[name])
            for name, part in chunk.items()
        }
        ends = {name: offsets[name] + len(cell) for name, cell in chunk.items()}
        located.append(LocatedChunk(chunk, offsets))
    return located


def find_words(record: Record) -> list[Span]:
    """Cover everything but white space. A punctuation mark or an emoji is a separate word."""
    return [Span(column, *match.span()) for column, cell in record.items() for match in _WORD.finditer(cell)]


def is_neutral_punctuation(text: str) -> bool:
    """Whether `text` is a comma, a full stop, a bracket or the like, but not "?" or "!"."""
    return bool(_NEUTRAL_PUNCTUATION.fullmatch(text))


def group_sentences(record: Record, words: Sequence[Span], max_count: int) -> list[Span]:
    """Group `words` into sentences, and merge neighbours until there are `max_count`, or one per contiguous part."""
    sentences = _split_spans(record, words, _is_sentence_boundary)
    spans = [span for group in sentences for span in _merge_spans(group, ceil(len(group) / _MAX_SENTENCE_WORDS))]
    if len(spans) <= max_count:
        return spans
    parts = _split_spans(record, spans, _is_discontinuous)
    spare_count = max(max_count - len(parts), 0)
    return [span for group in parts for span in _merge_spans(group, 1 + spare_count * len(group) // len(spans))]


def remove_span(record: Record, span: Span) -> Record:
    """Return the record without `span`, and with no doubled or stray space in its place."""
    cell = record[span.column]
    left, right = cell[: span.start].rstrip(), cell[span.end :].lstrip()
    before, after = cell[len(left) : span.start], cell[span.end : len(cell) - len(right)]
    if before and after:
        gap = after if "\n" in after else before
    else:
        gap = "" if _OPENING_MARK.search(left[-2:]) or (before and _CLOSING_MARK.match(right)) else before + after
    return {**record, span.column: (left + gap + right).strip()}


def _split_spans(
    record: Record, spans: Sequence[Span], is_boundary: Callable[[Record, Span, Span], bool]
) -> list[list[Span]]:
    groups = [list(spans[:1])]
    for span, next_span in pairwise(spans):
        if is_boundary(record, span, next_span):
            groups.append([])
        groups[-1].append(next_span)
    return groups


def _is_discontinuous(record: Record, span: Span, next_span: Span) -> bool:
    """Whether the spans are in different columns, or have unread text between them."""
    return span.column != next_span.column or bool(record[span.column][span.end : next_span.start].strip())


def _is_sentence_boundary(record: Record, word: Span, next_word: Span) -> bool:
    cell = record[word.column]
    gap = cell[word.end : next_word.start]
    if _is_discontinuous(record, word, next_word) or "\n" in gap:
        return True
    if not (ending := _SENTENCE_END.search(cell[max(word.end - 4, 0) : word.end])):
        return False
    # Without a gap, an ASCII full stop is part of a name such as example.com, and a closing mark is not yet past.
    return bool(gap) or not (ending[0].isascii() or is_neutral_punctuation(next_word.get_text(record)))


def _merge_spans(spans: Sequence[Span], count: int) -> list[Span]:
    """Merge consecutive spans into `count` groups of about equal size."""
    count = min(count, len(spans))
    bounds = [len(spans) * index // count for index in range(count + 1)] if count else []
    return [spans[start]._replace(end=spans[stop - 1].end) for start, stop in pairwise(bounds)]
