"""The scorer for a server. It runs a dialect's tasks, several at a time, and checks that the model stays the same."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from bothways.errors import InputError
from bothways.models.protocols import FloatArray, Request, TokenIds
from bothways.models.remote.connection import Connection
from bothways.models.remote.dialect import Dialect, Scores, ScoringTask
from bothways.models.remote.responses import convert_parse_errors

_MAX_DRIFT = 0.5  # nats per token; a 16-bit server's scores vary slightly with the rest of the batch


class ServerScorer:
    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        """Probe the server, and raise RequestRejectedError if it cannot score a prompt."""
        self._connection, self._dialect = connection, dialect
        self.initial_probe_scores = self.score_probe()

    def score_probe(self) -> FloatArray:
        with convert_parse_errors(self._connection):
            return self._dialect.score_probe()

    def score(self, requests: Sequence[Request], reuse: TokenIds = ()) -> list[FloatArray]:
        # NumPy's integers are not JSON values.
        requests = [Request(*(tuple(map(int, tokens)) for tokens in request)) for request in requests]
        distinct_requests = sorted({request for request in requests if request.continuation})
        max_length = max((len(context) + len(continuation) for context, continuation in distinct_requests), default=0)
        if max_length > (context_length := self._dialect.info.context_length):
            raise InputError(
                f"A sequence has {max_length:,} tokens, but the server's context length is {context_length:,}. "
                "Shorten it, or start the server with a longer context."
            )
        scores = self._run_stages(self._dialect.plan_stages(distinct_requests, reuse)) if distinct_requests else {}
        return [scores[request].copy() if request.continuation else np.empty(0) for request in requests]

    def _run_stages(self, stages: list[list[ScoringTask]]) -> Scores:
        scores: Scores = {}
        cancelled = threading.Event()

        def post(path: str, body: Any) -> Any:
            if cancelled.is_set():  # a task makes many requests, and must not outlive an error or Ctrl-C
                raise CancelledError
            return self._connection.request_json(path, body, cancelled)

        # Unlike ThreadPoolExecutor, this pool does not block Ctrl-C while its threads wait for the server.
        with ThreadPool(self._connection.concurrency) as pool, convert_parse_errors(self._connection):
            try:
                for tasks in stages:
                    for task_scores in pool.imap_unordered(lambda task: task(post), tasks):
                        scores |= task_scores
            finally:
                cancelled.set()
        # Retries let a job outlast a server restart, after which the weights may differ.
        if np.abs(self.score_probe() - self.initial_probe_scores).mean() > _MAX_DRIFT:
            raise InputError(
                f"The server at {self._connection.root} gives different scores than when this run began, so its model "
                "has changed. Restore the earlier model, or start again."
            )
        return scores
