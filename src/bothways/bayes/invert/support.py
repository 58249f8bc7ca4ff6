"""The support of the Prefix: any sequence of n tokens or of up to n, or those that match a pattern with blanks."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from operator import mul
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bothways.bayes.invert.frame import Frame
from bothways.errors import InputError
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import TokenIds

BLANK = re.compile(r"_{3,}")

type Mask = NDArray[np.bool_]  # the allowed tokens, shape (vocabulary_size,)


class Blank(NamedTuple):
    """From 1 to len(masks) free tokens, and then fixed ones."""

    masks: tuple[Mask, ...]  # by position in the blank
    following_ids: TokenIds  # the fixed tokens up to the next blank, or to the suffix


@dataclass(frozen=True)
class Support:
    """The prefixes that are allowed. All begin with `context`, whose probability cancels.

    Elsewhere in this package, a prefix is what follows `context`, up to the suffix.

    A layout gives each blank one length. All layouts have the same prior weight, and they exclude each other. So the
    prior of a prefix is proportional to the model's probability of its tokens, times the number of layouts it fits.
    """

    frame: Frame
    leading_ids: TokenIds  # the fixed tokens of the text before the first blank
    blanks: tuple[Blank, ...]

    @classmethod
    def from_length(cls, frame: Frame, length: int = 1, max_length: int = 1) -> Self:
        """Return `length` adjacent blanks of up to `max_length` tokens. A chat message has no control tokens."""
        mask = first_mask = np.ones(frame.lm.vocabulary_size, dtype=bool)
        if frame.is_chat:
            mask = _exclude_control_tokens(frame.lm, mask)
            first_mask = mask & _find_spaced_tokens(frame.lm) if frame.prefix_spaces else mask
        blanks = [Blank((mask if index else first_mask, *[mask] * (max_length - 1)), ()) for index in range(length)]
        return cls(frame, (), (*blanks[:-1], blanks[-1]._replace(following_ids=frame.closing_ids)))

    @classmethod
    def from_pattern(cls, frame: Frame, pattern: str, max_length: int = 1) -> Self:
        """A blank is up to `max_length` tokens of text. A space before it is part of its first token."""
        lm = frame.lm
        *preceding_texts, ending = BLANK.split(pattern)
        is_text = _exclude_control_tokens(lm, np.array([bool(text.strip()) for text in decode_vocabulary(lm)]))
        has_space = _find_spaced_tokens(lm)
        beginning, *inner_texts = (text.removesuffix(" ") for text in preceding_texts)
        following_ids = list(map(lm.encoder.encode_continuation, [*inner_texts, ending]))
        following_ids[-1] += frame.closing_ids
        preceding_texts[0] = frame.prefix_spaces + preceding_texts[0]
        first_masks = [is_text & (has_space == text.endswith(" ")) if text else is_text for text in preceding_texts]
        if not all(mask.any() for mask in first_masks):
            raise InputError(
                f"No token of {lm.name} fits a blank of the `pattern` {pattern!r}. Remove the space before the blank."
            )
        masks = [(mask, *[is_text] * (max_length - 1)) for mask in first_masks]
        return cls(frame, frame.encode_prefix(beginning), tuple(map(Blank, masks, following_ids)))

    @property
    def context(self) -> TokenIds:
        return self.frame.start_ids + self.leading_ids

    @cached_property
    def blank_positions(self) -> list[int]:
        """Where each blank begins in the longest layout."""
        lengths = (len(blank.masks) + len(blank.following_ids) for blank in self.blanks[:-1])
        return list(accumulate(lengths, initial=0))

    @cached_property
    def length(self) -> int:
        """The number of tokens in the longest layout."""
        return sum(len(blank.masks) + len(blank.following_ids) for blank in self.blanks)

    @cached_property
    def size(self) -> int:
        """The number of prefixes, summed over the layouts."""
        return math.prod(sum(accumulate((int(mask.sum()) for mask in blank.masks), mul)) for blank in self.blanks)

    @property
    def layout_count(self) -> int:
        return math.prod(len(blank.masks) for blank in self.blanks)

    @property
    def mean_free_count(self) -> float:
        """The number of tokens in all blanks, averaged over the layouts."""
        return sum(len(blank.masks) + 1 for blank in self.blanks) / 2

    @property
    def is_unconstrained(self) -> bool:
        """Whether each layout holds every sequence of its length, so that its prior mass is 1."""
        return all(all(mask.all() for mask in blank.masks) and not blank.following_ids for blank in self.blanks)

    def iter_layouts(self) -> Iterator[Self]:
        """Yield each layout as a support whose blanks have one token."""
        for lengths in product(*(range(1, len(blank.masks) + 1) for blank in self.blanks)):
            blanks = (
                Blank((mask,), blank.following_ids if position == length else ())
                for blank, length in zip(self.blanks, lengths, strict=True)
                for position, mask in enumerate(blank.masks[:length], start=1)
            )
            yield replace(self, blanks=tuple(blanks))

    def count_layouts(self, prefix: TokenIds) -> int:
        """Return the number of layouts that `prefix` fits, which is 0 outside the support."""
        counts = Counter({0: 1})  # by the number of tokens that the blanks so far have matched
        for masks, following_ids in self.blanks:
            previous_counts, counts = counts, Counter[int]()
            for start, count in previous_counts.items():
                for end, (mask, token) in enumerate(zip(masks, prefix[start:], strict=False), start=start + 1):
                    if not mask[token]:
                        break
                    if prefix[end : end + len(following_ids)] == following_ids:
                        counts[end + len(following_ids)] += count
        return counts[len(prefix)]

    def strip_ending(self, prefix: TokenIds) -> TokenIds:
        """Return `prefix` up to the end of the last blank."""
        return prefix[: len(prefix) - len(self.blanks[-1].following_ids)]


def require_context_length(lm: LanguageModel, subject: str, prefix_length: int, suffix: TokenIds) -> None:
    """An encoder-decoder has the whole context length for each of the two."""
    length = prefix_length + len(suffix) if lm.causal else max(prefix_length, len(suffix))
    if (excess := length - lm.context_length) > 0:
        raise InputError(
            f"{subject} has {prefix_length:,} tokens with the start token, and the suffix has {len(suffix):,}, but "
            f"the context length of {lm.name} is {lm.context_length:,}. Shorten them by {excess:,} tokens."
        )


def decode_vocabulary(lm: LanguageModel) -> list[str]:
    """Return the text of each token. Decoding is slow, so the result is cached on the model."""
    if "vocabulary texts" not in lm.result_cache:
        lm.result_cache["vocabulary texts"] = lm.encoder.decode_tokens(range(lm.vocabulary_size))
    texts: list[str] = lm.result_cache["vocabulary texts"]
    return texts


def plan_stage_ends(token_count: int, growth_factor: int) -> list[int]:
    """Split fixed tokens into stages that end at the powers of `growth_factor`. Prefixes are pruned between stages.

    The first token is the most informative, so it is a stage of its own.
    """
    powers = (growth_factor**exponent for exponent in range(token_count.bit_length()))
    return [*(end for end in powers if 2 * end <= token_count), token_count] if token_count else []


def _exclude_control_tokens(lm: LanguageModel, mask: Mask) -> Mask:
    return mask & ~np.isin(np.arange(len(mask)), list(lm.encoder.control_ids))


def _find_spaced_tokens(lm: LanguageModel) -> Mask:
    return np.array([text.startswith(" ") for text in decode_vocabulary(lm)])
