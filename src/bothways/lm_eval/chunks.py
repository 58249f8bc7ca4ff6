"""Splits the harness's requests into chunks that keep shared prefixes together, before they are tokenized."""

from collections.abc import Iterator, Sequence

from bothways.models.trie import get_shared_length

MAX_CHUNK_CHARACTERS = 4_000_000  # shared or not; this bounds the token ids in memory
_CHARACTERS_PER_TOKEN = 4
# A chunk recomputes the prefix that it shares with the previous one. This ratio to its first request bounds that cost.
_MIN_WORK_RATIO = 16


def iter_chunks(texts: Sequence[tuple[str, ...]], new_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of all requests, in chunks that each have about `new_tokens` unshared tokens.

    A request is (context, continuation), or (document,). Only the memory limit separates requests with one context.
    """
    chunk: list[int] = []
    previous_context, total_length, new_length, target_length = "", 0, 0, 0
    for index in sorted(range(len(texts)), key=texts.__getitem__):
        context, *rest = texts[index]
        length = len(context) + sum(map(len, rest))
        if chunk and (
            total_length + length > MAX_CHUNK_CHARACTERS
            or (new_length >= target_length and context != previous_context)
        ):
            yield chunk
            chunk, previous_context, total_length, new_length = [], "", 0, 0
        if not chunk:
            target_length = max(_CHARACTERS_PER_TOKEN * new_tokens, _MIN_WORK_RATIO * length)
        chunk.append(index)
        total_length += length
        new_length += length - get_shared_length(previous_context, context)
        previous_context = context
    if chunk:
        yield chunk
