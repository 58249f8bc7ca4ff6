"""Splits a text that exceeds the token budget into chunks, and pools the chunks' scores."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bothways.config.config import Config
from bothways.data.records import Record, count_characters
from bothways.data.status import OK, RowStatus
from bothways.inference.components import ScoreComponents
from bothways.models.protocols import FloatArray
from bothways.prompts.transliteration import transliterate_text
from bothways.scorers.protocol import TextBudget

MAX_TEXT_CHARACTERS = 100_000  # with overflow="auto"; of a longer text, half of this is read at each end

_BOUNDARIES = (re.compile(r"\n\s*|[.!?]\s+|[。！？]"), re.compile(r"\s+"))  # noqa: RUF001
_STYLE_SHEET = re.compile(r"<style\b[^<>]*+>(?:[^<]++|<(?!/?style\b))*+</style\s*>", re.IGNORECASE)
_MAX_CHARACTERS_PER_TOKEN = 16
_MAX_ADDED_TOKENS = 2  # the space before a text, and SentencePiece's own


class ChunkedRecord(NamedTuple):
    chunks: list[Record]
    omitted_character_count: int = 0


def uses_chunks(config: Config) -> bool:
    """`max_text_tokens` asks for truncation, which only an explicit overflow="pieces" overrides."""
    return config.overflow == "pieces" or (config.overflow == "auto" and not config.max_text_tokens)


def merge_budgets(budgets: Iterable[TextBudget | None]) -> list[TextBudget]:
    """Return the smallest budget of each tokenizer."""
    by_size = sorted(filter(None, budgets), key=lambda budget: -budget.max_tokens)
    return list({budget.encoder: budget for budget in by_size}.values())


def split_record(record: Record, budgets: Sequence[TextBudget], config: Config) -> ChunkedRecord:
    """Split the longest cell. The other cells go into every chunk, and may take up half of the budget."""
    if not uses_chunks(config):
        return ChunkedRecord([record])
    field = max(record, key=lambda name: len(record[name]))
    budgets = [_subtract_other_cells(budget, record, field) for budget in budgets]
    text = record[field]
    if all(_fits_budget(text, budget) for budget in budgets):
        return ChunkedRecord([record])
    texts, omitted_count = [text], 0
    if config.overflow == "auto":
        if len(text) > MAX_TEXT_CHARACTERS:
            half = MAX_TEXT_CHARACTERS // 2
            texts, omitted_count = [text[:half].rstrip(), text[-half:].lstrip()], len(text) - MAX_TEXT_CHARACTERS
        # The style sheet of an HTML mail can be many times as long as its message.
        texts = [part.strip() for text in texts for part in _STYLE_SHEET.split(text) if part.strip()] or texts
    for budget in budgets:
        texts = [chunk for text in texts for chunk in _split_text(text, budget)]
    return ChunkedRecord([{**record, field: text} for text in texts], omitted_count)


def compute_chunk_weights(scores: ScoreComponents, chunks: Sequence[Record], config: Config) -> FloatArray:
    """Return the weight of each chunk of one record, given their scores. It is 0 for an unreadable chunk.

    Channel log-likelihoods add up. Other logits are averaged by length. With overflow="auto", a chunk also counts by
    the square of its top label's lead in probability, so that boilerplate does not outweigh the decisive passage.
    """
    is_scored = scores.is_scored
    if config.method == "channel" or len(chunks) == 1 or not is_scored.any():
        return is_scored.astype(np.float64)
    weights = np.array([count_characters(chunk) for chunk in chunks]) * is_scored.astype(np.float64)
    if config.overflow == "auto":
        probabilities = np.sort(softmax(np.nan_to_num(scores.logits), axis=1), axis=1)
        weights *= (probabilities[:, -1] - probabilities[:, -2]) ** 2 + 1e-6
    return np.asarray(weights / weights.sum())


def pool_chunks(scores: ScoreComponents, record: ChunkedRecord, weights: FloatArray) -> ScoreComponents:
    """Return the one row of a record, as the weighted sum of its chunks' rows."""
    if len(record.chunks) == 1 or not weights.any():
        return scores.take([0])
    used = np.flatnonzero(weights)
    scores, weights = scores.take(used), weights[used]
    status: RowStatus = next((status for status in scores.statuses if status != OK), OK)._replace(
        chunk_count=len(record.chunks),
        unreadable_chunk_count=len(record.chunks) - len(used),
        omitted_character_count=record.omitted_character_count,
    )
    states = scores.hidden_states
    if states is not None:
        has_states = ~np.isnan(states).any(axis=(1, 2))  # a chunk in another language has none
        lengths = np.array([count_characters(record.chunks[index]) for index in used.tolist()])[has_states]
        states = np.average(states[has_states], 0, lengths)[None].astype(np.float32) if len(lengths) else states[:1]
    return ScoreComponents(
        {name: (weights @ component)[None] for name, component in scores.components.items()},
        [status],
        {name: (weights @ factor)[None] for name, factor in scores.factors.items()},
        states,
    )


def pool_records(scores: ScoreComponents, records: Sequence[ChunkedRecord], config: Config) -> ScoreComponents:
    """Reduce `scores` from one row per chunk to one row per record."""
    if len(scores) == len(records):
        return scores
    rows, start = [], 0
    for record in records:
        chunk_scores = scores.take(range(start, start + len(record.chunks)))
        rows.append(pool_chunks(chunk_scores, record, compute_chunk_weights(chunk_scores, record.chunks, config)))
        start += len(record.chunks)
    return ScoreComponents.concatenate(rows)


def _count_tokens(text: str, budget: TextBudget) -> int:
    """Count the tokens of `text` at the start of a prompt or within it, whichever are more. A huge text is cut."""
    encoder = budget.encoder
    text = transliterate_text(text[: _MAX_CHARACTERS_PER_TOKEN * budget.max_tokens], encoder)
    return max(len(encoder.encode_initial(text)), len(encoder.encode_continuation(" " + text))) if text else 0


def _subtract_other_cells(budget: TextBudget, record: Record, field: str) -> TextBudget:
    other_count = sum(_count_tokens(cell, budget) for name, cell in record.items() if name != field)
    return budget._replace(max_tokens=max(budget.max_tokens - other_count, budget.max_tokens // 2, 1))


def _fits_budget(text: str, budget: TextBudget) -> bool:
    if text.isascii() and len(text) + _MAX_ADDED_TOKENS <= budget.max_tokens:  # a token has at least one character
        return True
    is_countable = len(text) <= _MAX_CHARACTERS_PER_TOKEN * budget.max_tokens
    return len(text) < 2 or (is_countable and _count_tokens(text, budget) <= budget.max_tokens)


def _split_text(text: str, budget: TextBudget) -> list[str]:
    """Return chunks of about equal length, which end with a sentence or a word where possible."""
    if _fits_budget(text, budget):
        return [text]
    chunk_count = 2  # of a text that is too long to be worth tokenizing
    if len(text) <= _MAX_CHARACTERS_PER_TOKEN * budget.max_tokens:
        chunk_count = min(ceil(1.1 * _count_tokens(text, budget) / budget.max_tokens), len(text))
    size = len(text) / chunk_count
    ends = [
        0,
        *(_find_boundary(text, round(index * size), int(size / 10)) for index in range(1, chunk_count)),
        len(text),
    ]
    parts = (text[start:stop].strip() for start, stop in pairwise(ends))
    return [chunk for part in parts if part for chunk in _split_text(part, budget)]


def _find_boundary(text: str, position: int, max_distance: int) -> int:
    for pattern in _BOUNDARIES:
        if ends := [match.end() for match in pattern.finditer(text, position - max_distance, position + max_distance)]:
            return min(ends, key=lambda end: abs(end - position))
    return position
