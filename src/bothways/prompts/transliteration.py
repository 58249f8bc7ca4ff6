"""Rewrites characters that a tokenizer lacks into ones that it has, and measures what remains unreadable.

A SentencePiece tokenizer such as T5's maps every such character to one unknown token, so that a smiling emoji and an
angry one would get the same scores. A byte-level tokenizer lacks no character, and its texts are never changed.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable

import regex

from bothways.data.records import Record
from bothways.data.status import OK, Failure, RowStatus
from bothways.models.tokenization import EncodedSegments, TextEncoder, estimate_max_characters

MAX_UNKNOWN_FRACTION = 0.5  # a text with more gets no prediction
_NOTABLE_UNKNOWN_FRACTION = 0.1  # a text with more gets a note

_GRAPHEME_RUN = regex.compile(r"(\X)\1*")
_CONTENT = regex.compile(r"[\p{L}\p{N}\p{M}\p{Co}\p{Cs}\p{Cn}\ufffd]")
_SYMBOL = regex.compile(r"(?![\x00-\x7f\ufffc\ufffd])[\p{So}\p{Sm}\p{Sc}]")
_LABEL_SYMBOL = regex.compile(r"[\p{S}\p{P}]")
_EMOJI_MODIFIER = regex.compile(r"[\p{Emoji_Modifier}\p{Variation_Selector}]")


def transliterate_text(text: str, encoder: TextEncoder) -> str:
    """Replace unknown emoji and symbols by their names in parentheses, and unknown letters by their base letters."""
    return _replace_unknown(text, encoder, _SYMBOL, " ({}) ")


def transliterate_record(record: Record, encoder: TextEncoder) -> Record:
    return {name: transliterate_text(cell, encoder) for name, cell in record.items()}


def encode_readably(
    record: Record, encoder: TextEncoder, max_tokens: int, encode: Callable[[Record, int], EncodedSegments]
) -> tuple[EncodedSegments, RowStatus]:
    """Return `encode(record, max_tokens)`, transliterated if necessary, and a status for what could not be read."""
    text, status, is_truncated = encode(record, max_tokens), OK, False
    if encoder.unknown_id in text.text_ids:
        max_length = estimate_max_characters(max_tokens)  # a huge text is not processed whole
        truncated = {name: cell[:max_length] for name, cell in record.items()}
        is_truncated, record = truncated != record, transliterate_record(truncated, encoder)
        text = encode(record, max_tokens)
        unknown_fraction = measure_unknown_fraction(" ".join(record.values()), encoder)
        if unknown_fraction > MAX_UNKNOWN_FRACTION:
            return text, RowStatus(Failure.UNREADABLE)
        status = RowStatus(has_unknown_characters=unknown_fraction > _NOTABLE_UNKNOWN_FRACTION)
    return text, status._replace(truncated_token_count=len(text.text_ids) * (text.is_truncated or is_truncated))


def transliterate_label(phrase: str, encoder: TextEncoder, *, drop_emoji: bool) -> str:
    """Like `transliterate_text`, but also name ASCII symbols such as the one in "<50K", and add no parentheses.

    With `drop_emoji`, emoji beside a word are taken as decoration and removed.
    """
    if drop_emoji and has_unknown_tokens(phrase, encoder):
        import emoji  # slow to import

        if _CONTENT.search(undecorated := emoji.replace_emoji(phrase).strip()):
            phrase = undecorated
    return _replace_unknown(phrase, encoder, _LABEL_SYMBOL, " {} ")


def has_unknown_tokens(text: str, encoder: TextEncoder) -> bool:
    return encoder.unknown_id is not None and encoder.unknown_id in encoder.encode_initial(text)


def measure_unknown_fraction(text: str, encoder: TextEncoder) -> float:
    """Return the fraction of the letters and digits of `text` that the tokenizer lacks.

    A character counts by its length in UTF-8, since one Chinese character carries as much as several Latin letters.
    """
    counts = Counter(_CONTENT.findall(text))
    sizes = {character: count * len(character.encode(errors="surrogatepass")) for character, count in counts.items()}
    unknown_size = sum(size for character, size in sizes.items() if has_unknown_tokens(character, encoder))
    return unknown_size / sum(sizes.values()) if sizes else float(has_unknown_tokens(text, encoder))


def _replace_unknown(text: str, encoder: TextEncoder, symbol_pattern: regex.Pattern, name_format: str) -> str:
    if not has_unknown_tokens(text, encoder):
        return text

    def replace_run(run: regex.Match) -> str:
        grapheme, count = run[1], len(run[0]) // len(run[1])
        if not has_unknown_tokens(grapheme, encoder):
            return str(run[0])
        if name := _get_symbol_name(grapheme, symbol_pattern):
            return name_format.format(f"{count} x {name}" if count > 1 else name)
        base = "".join(part for part in unicodedata.normalize("NFKD", grapheme) if not unicodedata.combining(part))
        known = (
            variant for variant in (grapheme.lower(), base, base.lower()) if not has_unknown_tokens(variant, encoder)
        )
        return str(next(known, grapheme) * count)

    replaced = _GRAPHEME_RUN.sub(replace_run, text)
    return text if replaced == text else str(regex.sub(" +", " ", replaced).strip(" "))


def _get_symbol_name(grapheme: str, symbol_pattern: regex.Pattern) -> str:
    """Return the CLDR name of an emoji or the Unicode name of another symbol, and "" for anything else."""
    import emoji  # slow to import

    if entry := emoji.EMOJI_DATA.get(_EMOJI_MODIFIER.sub("", grapheme)) or emoji.EMOJI_DATA.get(grapheme):
        return str(entry["en"]).strip(":").replace("_", " ")
    return unicodedata.name(grapheme[0], "").lower().removesuffix(" sign") if symbol_pattern.match(grapheme) else ""
