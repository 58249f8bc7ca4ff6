"""Runs prompts on records, in model calls that share as many tokens as possible, with one cache of the results."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.data.records import Record
from bothways.data.status import OK, RowStatus
from bothways.models.classifier_loading import Model, require_language_model
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import FloatArray, HiddenStates, Request, TokenIds
from bothways.prompts.prompt import EncodedPrompt, Prompt

_MAX_PERSISTENT_SCORES = 20_000
_MAX_IDS_PER_CALL = 2_000_000  # every request holds its whole context, so this bounds the memory of a call


class PromptQuery(NamedTuple):
    prompt: Prompt
    record: Record
    verbalizer_indices: tuple[int, ...] | None = None  # None selects all


class VerbalizerScores(NamedTuple):
    """ln P(Suffix | Prefix) in nats for one prompt and record. NaN for a verbalizer that was not scored."""

    sums: FloatArray  # (verbalizer_count,)
    means: FloatArray  # per token, without the tokens that all verbalizers have in common
    status: RowStatus = OK
    suffix_length: int = 1  # of the first Suffix that was scored, without those common tokens
    hidden_states: NDArray[np.float32] | None = None  # of the Prefix, if requested
    token_scores: dict[int, FloatArray] | None = None  # by verbalizer index, if the cache keeps them


type _Cells = tuple[tuple[str, str], ...]  # a hashable record
type _Slot = tuple[int, _Cells]  # the index of a distinct prompt within one `run`, and a record


@dataclass
class ScoreCache:
    keeps_token_scores: bool = False
    scores: dict[Hashable, dict[_Cells, VerbalizerScores]] = field(default_factory=dict)  # by Prompt.key
    # Model time by Prompt.key. Prompts that share a call split its time.
    seconds: defaultdict[Hashable, float] = field(default_factory=lambda: defaultdict(float))


class PromptExecutor:
    """Safe to share between threads. Results are cached only within `cache_scores`, which applies to one thread."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._persistent_cache = ScoreCache()
        self._log_priors: dict[Hashable, FloatArray] = {}
        self._thread_state = threading.local()

    @property
    def lm(self) -> LanguageModel:
        """The model. It raises InputError unless that is a language model."""
        return require_language_model(self.model)

    @contextmanager
    def cache_scores(self, *, persistent: bool = False, token_scores: bool = False) -> Iterator[ScoreCache]:
        """Score no verbalizer twice on the same record. A nested context uses the cache of the outer one.

        Args:
            persistent: Keep the results after the context ends, for example for the other folds of a cross-validation.
            token_scores: Fill in `VerbalizerScores.token_scores`. Such results are never persistent.
        """
        outer = self._get_active_cache()
        if outer and (outer.keeps_token_scores or not token_scores):
            yield outer
            return
        cache = self._get_persistent_cache() if persistent and not token_scores else ScoreCache(token_scores)
        self._thread_state.cache = cache
        try:
            yield cache
        finally:
            self._thread_state.cache = outer

    def persist_scores(self, cache: ScoreCache, records: Sequence[Record]) -> None:
        """Keep the results that `cache` has for `records` after its context ends."""
        persistent, selected = self._get_persistent_cache(), set(map(_get_cells, records))
        for key, store in list(cache.scores.items()):
            for cells in selected.intersection(store):
                persistent.scores.setdefault(key, {})[cells] = store[cells]

    def run(self, queries: Sequence[PromptQuery], *, hidden_states: bool = False) -> list[VerbalizerScores]:
        """Return the scores of each query. They may include more verbalizers than the query selects."""
        cache = self._get_active_cache()
        key_indices: dict[Hashable, int] = {}  # a key is long, so it is hashed once per prompt
        prompts = dict.fromkeys(query.prompt for query in queries)
        prompt_indices = {prompt: key_indices.setdefault(prompt.key, len(key_indices)) for prompt in prompts}
        stores = [cache.scores.setdefault(key, {}) if cache else {} for key in key_indices]
        reads_persistent = not (cache and cache.keeps_token_scores)
        fallbacks = [self._persistent_cache.scores.get(key, {}) if reads_persistent else {} for key in key_indices]
        slots = [(prompt_indices[query.prompt], _get_cells(query.record)) for query in queries]

        results: dict[_Slot, VerbalizerScores] = {}
        pending: dict[TokenIds, dict[_Slot, PromptQuery]] = {}  # by shared prefix
        for (index, cells), query in _merge_queries(slots, queries).items():
            cached = stores[index].get(cells) or fallbacks[index].get(cells)
            if cached and (cached.status.failure or not hidden_states or cached.hidden_states is not None):
                results[index, cells] = cached
                if not (missing := _find_missing(query, cached)):
                    continue
                query = query._replace(verbalizer_indices=missing)
            pending.setdefault(query.prompt.shared_prefix if self.lm.causal else (), {})[index, cells] = query

        for shared_prefix, group in pending.items():
            for call in _iter_calls(group):
                call_scores = self._score_call(list(call.values()), shared_prefix, hidden_states)
                for slot, scores in zip(call, call_scores, strict=True):
                    results[slot] = stores[slot[0]][slot[1]] = _merge_scores(results.get(slot), scores)
        return [results[slot] for slot in slots]

    def score_log_priors(self, prompt: Prompt) -> FloatArray:
        """Return the model's own ln P(Prefix = verbalizer) for each verbalizer of a channel prompt."""
        if prompt.key not in self._log_priors:
            scores = self.lm.score(prompt.encode_priors(), prompt.shared_prefix)
            self._log_priors[prompt.key] = np.array([token_scores.sum() for token_scores in scores])
        return self._log_priors[prompt.key]

    def _get_active_cache(self) -> ScoreCache | None:
        return getattr(self._thread_state, "cache", None)

    def _get_persistent_cache(self) -> ScoreCache:
        if sum(map(len, list(self._persistent_cache.scores.values()))) > _MAX_PERSISTENT_SCORES:
            self._persistent_cache = ScoreCache()
        return self._persistent_cache

    def _score_call(
        self, call: list[tuple[PromptQuery, EncodedPrompt]], shared_prefix: TokenIds, hidden_states: bool
    ) -> Iterator[VerbalizerScores]:
        cache, started = self._get_active_cache(), time.perf_counter()
        request_indices: dict[Request, int] = {}  # different prompts can make equal requests
        order = [
            request_indices.setdefault(request, len(request_indices))
            for _, encoded in call
            for request in encoded.requests
        ]
        requests = list(request_indices)
        if hidden_states:
            flat_scores, states = self.lm.read(requests, shared_prefix)
        else:
            flat_scores, states = self.lm.score(requests, shared_prefix), {}
        if cache:
            for prompt, count in Counter(query.prompt for query, _ in call).items():
                cache.seconds[prompt.key] += (time.perf_counter() - started) * count / len(call)
        remaining = (flat_scores[index] for index in order)
        keeps_token_scores = bool(cache and cache.keeps_token_scores)
        for query, encoded in call:
            token_scores = [next(remaining) for _ in encoded.requests]
            yield _reduce_token_scores(query, encoded, token_scores, states, keeps_token_scores=keeps_token_scores)


def _reduce_token_scores(
    query: PromptQuery,
    encoded: EncodedPrompt,
    token_scores: list[FloatArray],
    states: HiddenStates,
    *,
    keeps_token_scores: bool,
) -> VerbalizerScores:
    """`token_scores` has one array per request of `encoded`. An unreadable record has none."""
    (prompt, _, selection), (requests, status) = query, encoded
    sums, means = np.full((2, len(prompt.verbalizers)), np.nan)
    if not requests:
        return VerbalizerScores(sums, means, status)
    indices, skipped = list(range(len(sums)) if selection is None else selection), prompt.common_token_count
    starts = np.cumsum([0, *map(len, token_scores)])
    sums[indices] = np.add.reduceat(np.concatenate(token_scores), starts[:-1])
    common = np.array([scores[:skipped].sum() for scores in token_scores]) if skipped else 0
    means[indices] = (sums[indices] - common) / (np.diff(starts) - skipped)
    by_verbalizer = dict(zip(indices, token_scores, strict=True)) if keeps_token_scores else None
    suffix_length = len(token_scores[0]) - skipped
    return VerbalizerScores(sums, means, status, suffix_length, states.get(requests[0].context), by_verbalizer)


def _get_cells(record: Record) -> _Cells:
    return tuple(sorted(record.items()))


def _merge_queries(slots: Sequence[_Slot], queries: Sequence[PromptQuery]) -> dict[_Slot, PromptQuery]:
    """Return one query per slot, which selects every verbalizer that any query of that slot does."""
    merged: dict[_Slot, PromptQuery] = {}
    for slot, query in zip(slots, queries, strict=True):
        earlier, selection = merged.setdefault(slot, query).verbalizer_indices, query.verbalizer_indices
        if earlier is not None and earlier != selection:
            merged[slot] = query._replace(verbalizer_indices=selection and tuple(sorted({*earlier, *selection})))
    return merged


def _find_missing(query: PromptQuery, cached: VerbalizerScores) -> tuple[int, ...]:
    unscored = [] if cached.status.failure else np.flatnonzero(np.isnan(cached.sums)).tolist()
    if unscored and query.verbalizer_indices is not None:
        return tuple(sorted(set(unscored).intersection(query.verbalizer_indices)))
    return tuple(unscored)


def _merge_scores(cached: VerbalizerScores | None, new: VerbalizerScores) -> VerbalizerScores:
    if cached is None:
        return new
    return cached._replace(
        sums=np.fmax(cached.sums, new.sums),
        means=np.fmax(cached.means, new.means),
        token_scores=cached.token_scores and new.token_scores and cached.token_scores | new.token_scores,
    )


def _iter_calls(queries: dict[_Slot, PromptQuery]) -> Iterator[dict[_Slot, tuple[PromptQuery, EncodedPrompt]]]:
    """Encode the queries, and split them into calls. A record's prompts stay together, as they may share its text."""
    by_record: dict[_Cells, list[_Slot]] = {}
    for slot in queries:
        by_record.setdefault(slot[1], []).append(slot)
    call, id_count = {}, 0
    for slots in by_record.values():
        for slot in slots:
            query = queries[slot]
            encoded = query.prompt.encode(query.record, query.verbalizer_indices)
            call[slot] = query, encoded
            id_count += sum(len(context) + len(suffix) for context, suffix in encoded.requests)
        if id_count > _MAX_IDS_PER_CALL:
            yield call
            call, id_count = {}, 0
    if call:
        yield call
