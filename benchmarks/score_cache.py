"""Keeps scores on disk, so that the settings of `accuracy` share their model calls, and a stopped run can resume."""

import hashlib
import sqlite3
import weakref
from functools import cache, partial

import numpy as np

from bothways.models.encoder_model import EncoderModel
from bothways.prompts.executor import PromptExecutor
from bothways.training.loader import LoadedModels, SharedModel


class ArrayStore:
    def __init__(self, path):
        self._database = sqlite3.connect(path, timeout=120)
        weakref.finalize(self, self._database.close)
        self._database.execute("create table if not exists arrays (key text primary key, value blob)")

    def get_array(self, key):
        row = self._database.execute("select value from arrays where key = ?", [_hash_key(key)]).fetchone()
        return row and np.frombuffer(row[0], dtype=np.float32)

    def put_arrays(self, pairs):
        rows = [(_hash_key(key), array.astype(np.float32).tobytes()) for key, array in pairs]
        with self._database:
            self._database.executemany("insert or replace into arrays values (?, ?)", rows)


class CachedScorer:
    """Wraps a local model's scorer. It stores token scores by request, and hidden states by context."""

    def __init__(self, scorer, store):
        self._scorer, self._store = scorer, store

    def score(self, requests, reuse=()):
        return self.score_with_states(requests, reuse)[0]

    def score_with_states(self, requests, reuse=()):
        get_array = self._store.get_array
        if missing := [request for request in requests if get_array(request) is None]:
            scores, states = self._scorer.score_with_states(missing, reuse)
            self._store.put_arrays([*zip(missing, scores, strict=True), *states.items()])
        states = {context: get_array(context).reshape(2, -1) for context in {context for context, _ in requests}}
        return [get_array(request).astype(np.float64) for request in requests], states


class CachedModels(SharedModel):
    """Gives classifiers models whose outputs are stored in `directory`."""

    def __init__(self, directory):
        super().__init__()
        self._directory, self._loaded = directory, {}

    def get_or_load(self, arguments, *, deferred):
        if arguments not in self._loaded:
            executor, models = super().get_or_load(arguments, deferred=True)
            add_store = cache(self._add_store)
            self._loaded[arguments] = LoadedModels(
                PromptExecutor(add_store(executor.model)), models.wrap_models(add_store)
            )
        return self._loaded[arguments]

    def _add_store(self, model):
        """A model with no hub revision could change between runs, so its scores are kept in memory only."""
        self._directory.mkdir(parents=True, exist_ok=True)
        store = ArrayStore(self._directory / f"{model.revision.replace('/', '-')}.db" if model.revision else ":memory:")
        if isinstance(model, EncoderModel):
            return model.wrap_run(lambda run: partial(_run_with_store, run, store))
        if not isinstance(model.scorer, CachedScorer):
            model.scorer = CachedScorer(model.scorer, store)
        return model


get_cached_models = cache(CachedModels)


def _run_with_store(run, store, inputs):
    if missing := [model_input for model_input in inputs if store.get_array(model_input) is None]:
        store.put_arrays(zip(missing, run(missing), strict=True))
    return np.array([store.get_array(model_input) for model_input in inputs])


def _hash_key(key):
    return hashlib.blake2b(repr(tuple(key)).encode(), digest_size=16).hexdigest()
