"""A wide beam search under the value-swapped distribution, which finds names and set phrases.

Such a prefix has one improbable token, and shows its likelihood only when it is complete, so a twist would drop it.
"""

import heapq
from collections.abc import Iterator
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.support import Mask, Support
from bothways.models.protocols import TokenIds

_MAX_FIRST_WIDTH = 400  # a less probable first token seldom survives the next step

type _Beam = dict[TokenIds, float]  # log-probabilities under the value-swapped distribution


class SwappedBeamSearch:
    """`context` includes the suffix. No prefix is evaluated under the prior, so a node costs one evaluation."""

    def __init__(self, model: BudgetedModel, context: TokenIds, support: Support, suffix: TokenIds, width: int) -> None:
        self._model, self._context, self._support, self._suffix, self._width = model, context, support, suffix, width

    def rank_prefixes(self) -> list[TokenIds]:
        """Return prefixes up to the end of the last blank, best first, with the next fixed token's score included."""
        beam: _Beam = {(): 0.0}
        for index, (masks, following_ids) in enumerate(self._support.blanks):
            is_last, ended = index == len(self._support.blanks) - 1, dict[TokenIds, float]()
            next_ids = (following_ids + self._suffix * is_last)[:1]
            for position, mask in enumerate(masks):
                beam = self._extend(beam, mask, next_ids, ended if position else {})
            if next_ids:
                ended |= {ids: score + float(row[next_ids[0]]) for ids, score, row in self._iter_nodes(beam)}
            else:
                ended |= beam
            best = heapq.nlargest(self._width, ended.items(), key=itemgetter(1))
            beam = {ids + following_ids * (not is_last): score for ids, score in best}
        return list(beam)

    def _extend(self, parents: _Beam, mask: Mask, next_ids: TokenIds, ended: _Beam) -> _Beam:
        """Return the best children, and add to `ended` the score of each parent if `next_ids` follow it."""
        width = min(self._width, _MAX_FIRST_WIDTH) if () in parents else self._width
        heap: list[tuple[float, TokenIds]] = [(-np.inf, ())] * width
        for ids, score, logprobs in self._iter_nodes(parents):
            ended[ids] = score + float(logprobs[list(next_ids)].sum())
            tokens = np.flatnonzero(mask & (logprobs > heap[0][0] - score))
            for token in tokens[np.argsort(-logprobs[tokens])[:width]].tolist():
                heapq.heappushpop(heap, (score + float(logprobs[token]), (*ids, token)))
        return {ids: score for score, ids in heap if ids}

    def _iter_nodes(self, beam: _Beam) -> Iterator[tuple[TokenIds, float, NDArray[np.float32]]]:
        nodes = list(beam)
        for index, logprobs in self._model.iter_distributions([self._context + ids for ids in nodes]):
            yield nodes[index], beam[nodes[index]], logprobs
