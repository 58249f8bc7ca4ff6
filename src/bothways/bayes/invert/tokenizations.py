"""The token sequences in a support that decode to a text."""

from collections.abc import Iterator
from itertools import islice, product

from bothways.bayes.invert.support import Support, decode_vocabulary
from bothways.models.protocols import TokenIds

_MAX_TOKENIZATIONS = 256


def find_tokenizations(text: str, support: Support) -> list[TokenIds]:
    """Return the prefixes that decode to `text`: the canonical tokenization first, then a limited number of others."""
    frame, leading_ids = support.frame, support.leading_ids
    canonical = frame.encode_prefix(text) + frame.closing_ids
    head, tail = canonical[: len(leading_ids)], canonical[len(leading_ids) :]
    prefixes = [tail] if head == leading_ids and support.count_layouts(tail) else []
    remainder = text.removeprefix(frame.decode_prefix(leading_ids))
    # SentencePiece drops the space of a first token when it decodes.
    for variant in (remainder, " " + remainder):
        prefixes += islice(_iter_segmentations(variant, support), _MAX_TOKENIZATIONS)
    return [
        prefix
        for prefix in dict.fromkeys(prefixes)
        if frame.decode_prefix(frame.strip_closing_ids(leading_ids + prefix)) == text
    ]


def _iter_segmentations(text: str, support: Support) -> Iterator[TokenIds]:
    """Yield every assignment of the blanks that concatenates to `text`, by depth-first search, long tokens first."""
    token_texts = decode_vocabulary(support.frame.lm)
    tokens = [token for token, token_text in enumerate(token_texts) if token_text and token_text in text]
    tokens.sort(key=lambda token: -len(token_texts[token]))
    failed_states: set[tuple[int, int, int]] = set()

    def fill_blanks(index: int, position: int, remainder: str) -> Iterator[TokenIds]:
        if index == len(support.blanks):
            yield from [] if remainder else [()]
            return
        (masks, following_ids), has_match = support.blanks[index], False
        if position == len(masks) or (index, position, len(remainder)) in failed_states:
            return
        # After a token, the blank either ends or continues.
        steps = [(following_ids, index + 1, 0), ((), index, position + 1)]
        for token, (fixed_ids, *state) in product(tokens, steps):
            segment = "".join(token_texts[token] for token in (token, *fixed_ids))
            if masks[position][token] and remainder.startswith(segment):
                for ending in fill_blanks(state[0], state[1], remainder[len(segment) :]):
                    has_match = True
                    yield (token, *fixed_ids, *ending)
        if not has_match:
            failed_states.add((index, position, len(remainder)))

    return fill_blanks(0, 0, text + "".join(token_texts[token] for token in support.frame.closing_ids))
