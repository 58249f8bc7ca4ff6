"""Decides whether a text goes to the English models or to the multilingual ones."""

from math import inf
from typing import Literal

import regex

from bothways.data.records import Record
from bothways.models.tokenization import TextEncoder

type Language = Literal["english", "other"]

_SAMPLE_CHARACTERS = 1000  # from the start of each cell
_WORD = regex.compile(r"(?<![@#/\w])[\p{L}\p{M}]{2,}")  # not a handle, a hashtag or a part of a URL
_LATIN_LETTER = regex.compile(r"[\p{Latin}\p{Common}&&\p{L}]", regex.V1)
_OTHER_LETTER = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)
_MAX_OTHER_SCRIPT_FRACTION = 0.2
# A SentencePiece vocabulary is sorted by frequency. An English one has common foreign words too, among its rare ones.
_COMMON_TOKEN_COUNT, _RARE_WORD_WEIGHT = 10_000, 0.3
_PRIOR_WORD_COUNT, _MIN_WORD_COUNT = 1.5, 3  # a short text in Latin script counts as English unless it clearly is not
MIN_ENGLISH_FRACTION = 0.42


def detect_language(record: Record, encoder: TextEncoder) -> Language:
    """Judge by the script, and by the fraction of words that are single tokens of the English model's `encoder`."""
    text = " ".join(cell[:_SAMPLE_CHARACTERS] for cell in record.values())
    return "english" if encoder.memoize(_measure_english_fraction)(text) >= MIN_ENGLISH_FRACTION else "other"


def has_other_script(text: str) -> bool:
    """A letter counts by its length in UTF-8, since one Chinese character carries as much as several Latin letters."""
    if text.isascii():
        return False
    other_size = len("".join(_OTHER_LETTER.findall(text)).encode())
    return other_size > _MAX_OTHER_SCRIPT_FRACTION * (other_size + len(_LATIN_LETTER.findall(text)))


def _measure_english_fraction(encoder: TextEncoder, text: str) -> float:
    """Return minus infinity for a text in another script."""
    if has_other_script(text):
        return -inf
    words = _WORD.findall(text.lower())
    known_count: float = sum(map(encoder.memoize(_weigh_word), words))
    return 1.0 if len(words) < _MIN_WORD_COUNT else (known_count + _PRIOR_WORD_COUNT) / (len(words) + _PRIOR_WORD_COUNT)


def _weigh_word(encoder: TextEncoder, word: str) -> float:
    if not word.isascii() or len(ids := encoder.encode_initial(word)) != 1:
        return 0
    return 1 if ids[0] < _COMMON_TOKEN_COUNT else _RARE_WORD_WEIGHT
