"""Maps the tokens of a prompt to the words of its text.

A word ends where the text so far, encoded alone, gives exactly the tokens so far. This needs no offsets from the
tokenizer, and holds under byte-level encoding, normalization and transliteration.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bothways.explanation.spans import LocatedChunk, Span
from bothways.models.protocols import IntArray, TokenIds
from bothways.models.tokenization import EncodedSegments, TextEncoder, UserText
from bothways.prompts.prompt import Prompt
from bothways.prompts.transliteration import transliterate_record, transliterate_text

NO_WORD = -1
_RESTART_DISTANCE, _LOOKAHEAD = 120, 40  # characters
_MAX_WORDS_WITHOUT_RESTART = 400  # past it, the rest of the cell counts as one word


class Alignment(NamedTuple):
    word_indices: IntArray  # for each token of the text side; NO_WORD for the template's tokens
    merged_words: set[int]  # that share a token with the next word


def align_tokens(prompt: Prompt, chunk: LocatedChunk, words: Sequence[Span]) -> Alignment:
    encoder, preamble = prompt.encoder, prompt.before_text
    segments = [preamble.trailing_spaces, *prompt.format.format_text_side(transliterate_record(chunk.record, encoder))]
    encoded = encoder.encode_segments(segments, is_initial=preamble.is_initial, token_budget=prompt.max_text_tokens)
    cell_positions = [index for index, segment in enumerate(segments) if isinstance(segment, UserText)]
    columns = prompt.format.template.fields[-len(cell_positions) :]  # leading empty cells are not among the segments
    word_indices, merged_words, cell_start = np.full(len(encoded.ids), NO_WORD), set[int](), 0
    for column, position, cell_size in zip(columns, cell_positions, encoded.text_lengths, strict=True):
        literals = encoder.encode_segments(segments[:position], is_initial=preamble.is_initial, token_budget=0)
        spans = {
            index: span for index, word in enumerate(words) if word.column == column and (span := chunk.clip_span(word))
        }
        text, ids = chunk.record[column], encoded.text_ids[cell_start : cell_start + cell_size]
        counts = _count_tokens_by_word(text, list(spans.values()), ids, partial(_encode_slice, encoder, text, literals))
        offset, assigned_count, pending, previous = len(literals.ids) + cell_start, 0, list[int](), None
        for index, count in zip(spans, counts, strict=False):
            pending.append(index)
            if count == assigned_count and previous is not None and len(pending) == 1:
                merged_words.add(previous)  # the word has no token, as in a run of unknown characters
                pending = []
            elif count is not None and count > assigned_count:
                word_indices[offset + assigned_count : offset + count] = index
                merged_words.update(pending[:-1])
                assigned_count, pending = count, []
            previous = index
        cell_start += cell_size
    return Alignment(word_indices, merged_words)


def _encode_slice(encoder: TextEncoder, text: str, literals: EncodedSegments, start: int, end: int) -> TokenIds:
    part = transliterate_text(text[start:end], encoder)
    return encoder.encode_segments(
        [part] if start else [literals.trailing_spaces, part], is_initial=literals.is_initial and not start
    ).ids


def _count_tokens_by_word(
    text: str, words: Sequence[Span], ids: TokenIds, encode: Callable[[int, int], TokenIds]
) -> Iterator[int | None]:
    """Yield the token count up to each word's end, or None if a token crosses it. It stops at the end of `ids`."""
    start = start_count = words_since_restart = 0
    for word, next_word in zip(words, [*words[1:], None], strict=False):
        count, ends = None if next_word else len(ids), list[int]()
        if next_word and words_since_restart < _MAX_WORDS_WITHOUT_RESTART:
            # Some tokenizers merge a line break with the punctuation before it.
            ends = list(dict.fromkeys([word.end, word.end + text[word.end : next_word.start].rfind("\n") + 1]))
        for end in ends:
            prefix_ids = encode(start, end)
            if prefix_ids[: len(ids) - start_count] == ids[start_count : start_count + len(prefix_ids)]:
                count = start_count + len(prefix_ids)
                break
        if (
            count is not None
            and count >= len(ids)
            and not (next_word and encode(start, next_word.end) == ids[start_count:])
        ):
            yield len(ids)
            return
        yield count
        # Restarting here keeps the time linear. It is valid if the rest gives the same tokens when encoded alone.
        if count and end - start > _RESTART_DISTANCE and encode(end, end + _LOOKAHEAD)[:2] == ids[count : count + 2]:
            start, start_count, words_since_restart = end, count, 0
        words_since_restart += 1
