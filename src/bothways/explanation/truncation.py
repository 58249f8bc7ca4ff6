"""Finds the words of a record that a model read, which are not all of them if the text was truncated."""

from bisect import bisect_right

from bothways.data.records import Record
from bothways.data.status import RowStatus
from bothways.explanation.alignment import align_tokens
from bothways.explanation.spans import Span, find_words, locate_chunks
from bothways.inference.chunking import MAX_TEXT_CHARACTERS
from bothways.inference.predictor import Predictor
from bothways.models.tokenization import TextEncoder, UserText, estimate_max_characters
from bothways.prompts.prompt import Prompt
from bothways.prompts.transliteration import transliterate_text

KEPT_END_LENGTH = MAX_TEXT_CHARACTERS // 2  # characters that are read at each end of a longer text


def find_read_words(predictor: Predictor, record: Record, status: RowStatus, chunk_count: int) -> list[Span]:
    if status.omitted_character_count:
        return _find_words_at_ends(record)
    if chunk_count > 1 or not status.truncated_token_count:
        return find_words(record)
    if predictor.uses_encoders:
        encoder = predictor.find_encoder_scorer(record).model.encoder
        return _find_words_in_tokens(record, encoder, status.truncated_token_count)
    return _find_words_in_prompt(record, max(predictor.prompts, key=lambda prompt: prompt.max_text_tokens))


def _find_words_at_ends(record: Record) -> list[Span]:
    """The middle of the text is not searched, since it can be huge."""
    ends = {
        column: (cell[:KEPT_END_LENGTH], cell[KEPT_END_LENGTH:][-KEPT_END_LENGTH:]) for column, cell in record.items()
    }
    return [
        Span(column, offset + word.start, offset + word.end)
        for column, (head, tail) in ends.items()
        for offset, part in ((0, head), (len(record[column]) - len(tail), tail))
        for word in find_words({column: part})
    ]


def _find_words_in_tokens(record: Record, encoder: TextEncoder, token_count: int) -> list[Span]:
    """Return the words within the `token_count` tokens that an NLI or embedding model kept."""
    record = _truncate_cells(record, token_count)

    def count_tokens(word: Span) -> int:
        return len(encoder.encode_initial(transliterate_text(record[word.column][: word.end], encoder)))

    cells = [
        UserText(" " * bool(index) + transliterate_text(cell, encoder)) for index, cell in enumerate(record.values())
    ]
    limits = encoder.encode_segments(cells, is_initial=True, token_budget=token_count).text_lengths
    kept_words = []
    for (column, cell), limit in zip(record.items(), limits, strict=True):
        words = find_words({column: cell})
        kept_words += words[: bisect_right(words, limit, key=count_tokens)]
    return kept_words


def _find_words_in_prompt(record: Record, prompt: Prompt) -> list[Span]:
    record = _truncate_cells(record, prompt.max_text_tokens)
    words = find_words(record)
    word_indices = align_tokens(prompt, locate_chunks(record, [record])[0], words).word_indices
    last_ends = {words[index].column: words[index].end for index in word_indices[word_indices >= 0].tolist()}
    return [word for word in words if word.end <= last_ends.get(word.column, 0)]


def _truncate_cells(record: Record, token_count: int) -> Record:
    return {column: cell[: estimate_max_characters(token_count)] for column, cell in record.items()}
