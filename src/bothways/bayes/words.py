"""The probability of each word of a Suffix, where a word is a run of characters other than white space.

A tokenizer attaches a space to the word after it, so a word's tokens give only the probability that the text goes on
with those characters: "cat" includes "category". With B(c) the probability that white space or the end follows c,

    P(word | c) = P(the word's tokens | c) B(c word) / B(c)

The numerator ends the word. The denominator removes the word's own leading space, which ended the previous word.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import FloatArray, IntArray, Request, TokenSetScorer


class WordScore(NamedTuple):
    text: str
    token_count: int
    log_probability: float


def score_words(lm: LanguageModel, requests: Sequence[Request]) -> list[list[WordScore]]:
    """Return the words of each continuation, which must not end in white space."""
    word_starts = [_find_word_starts(lm, request) for request in requests]
    # Where the white space lies within the previous token, or a continuation opens with none, B is 1.
    positions = [
        (index, offset)
        for index, starts in enumerate(word_starts)
        for offset, is_boundary in starts.items()
        if is_boundary
    ]
    score_positions = _score_causal if lm.causal else _score_encoder_decoder
    token_scores, boundary_scores = score_positions(lm, requests, positions)
    log_boundary = dict(zip(positions, boundary_scores.tolist(), strict=True))
    return [
        [
            WordScore(
                lm.encoder.decode(ids[start:stop]).strip(),
                stop - start,
                float(scores[start:stop].sum())
                + log_boundary.get((index, stop), 0)
                - log_boundary.get((index, start), 0),
            )
            for start, stop in pairwise(starts)
        ]
        for index, ((_, ids), starts, scores) in enumerate(zip(requests, word_starts, token_scores, strict=True))
    ]


def _find_word_starts(lm: LanguageModel, request: Request) -> dict[int, bool]:
    """Return the offset of each word and of the end, and whether the token at that offset supplies the boundary."""
    context, ids = request
    # BART's decoder reads a start token first. It is no part of a word, and not scored.
    first = 0 if lm.causal else len(lm.encoder.start_ids)
    previous, *tokens = lm.encoder.decode_tokens((context[-1], *ids))
    starts = {first: tokens[first][:1].isspace() and not (lm.causal and previous[-1:].isspace())}
    has_word = False
    for offset in range(first + 1, len(tokens)):
        previous = tokens[offset - 1]
        has_word |= bool(previous.strip())
        if has_word and (previous[-1:].isspace() or tokens[offset][:1].isspace()):
            starts[offset], has_word = not previous[-1:].isspace(), False
    return starts | {len(tokens): True}


def _score_causal(
    lm: LanguageModel, requests: Sequence[Request], positions: Sequence[tuple[int, int]]
) -> tuple[list[FloatArray], FloatArray]:
    """Return the token scores, and ln B at each (request index, offset), from the distributions of one forward pass."""
    contexts = [context + ids[:offset] for context, ids in requests for offset in range(len(ids) + 1)]
    blocks = lm.next_token_logprobs(contexts)  # raises for a server, before the vocabulary is decoded
    targets = np.array([token for _, ids in requests for token in (*ids, 0)])
    boundary_ids, (token_scores, boundary_scores) = _get_boundary_ids(lm), np.empty((2, len(contexts)))
    for indices, logprobs in blocks:
        token_scores[indices] = logprobs[np.arange(len(indices)), targets[indices]]
        boundary_scores[indices] = logsumexp(logprobs[:, boundary_ids], axis=1)
    starts = np.cumsum([0, *(len(ids) + 1 for _, ids in requests)])
    flat_positions = [starts[index] + offset for index, offset in positions]
    return np.split(token_scores, starts[1:-1]), boundary_scores[flat_positions]


def _score_encoder_decoder(
    lm: LanguageModel, requests: Sequence[Request], positions: Sequence[tuple[int, int]]
) -> tuple[list[FloatArray], FloatArray]:
    """As `_score_causal`, from two passes of the decoder."""
    if not isinstance(lm.scorer, TokenSetScorer):
        raise InputError(f'`unit="word"` needs next-token distributions, which {lm.name} does not give.')
    token_scores = lm.score(requests)
    # A placeholder token gives the position after the last word an entry.
    extended = [Request(context, (*ids, 0)) for context, ids in requests]
    boundaries = lm.scorer.score_token_set(extended, _get_boundary_ids(lm))
    return token_scores, np.array([boundaries[index][offset] for index, offset in positions])


def _get_boundary_ids(lm: LanguageModel) -> IntArray:
    """Return the tokens that end a word: those that begin with white space, and the control tokens."""
    if "boundary_ids" not in lm.result_cache:
        encoder = lm.encoder
        is_boundary = np.array([text[:1].isspace() for text in encoder.decode_tokens(range(lm.vocabulary_size))])
        is_boundary[[token for token in encoder.control_ids - {encoder.unknown_id} if token < len(is_boundary)]] = True
        lm.result_cache["boundary_ids"] = np.flatnonzero(is_boundary)
    return np.asarray(lm.result_cache["boundary_ids"])
