"""What the scorer needs from each kind of server, and the batching that several kinds share."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel

from bothways.models.protocols import FloatArray, Request, TokenIds

DEFAULT_CONTEXT_LENGTH = 2048  # for a server that reports none
MAX_BATCH_TOKENS = 4096
_MAX_BATCH_GROUPS = 32
# Ids that are in every vocabulary. Their scores are the model's fingerprint.
PROBE = Request((11,), tuple(11 + 37 * step % 89 for step in range(1, 17)))

type Post = Callable[[str, Any], Any]  # (path, body) -> response, both as JSON values
type Scores = dict[Request, FloatArray]
type ScoringTask = Callable[[Post], Scores]


class ModelCard(BaseModel):
    """An entry of /v1/models."""

    id: str
    owned_by: str | None = None
    root: str | None = None  # the source of the weights
    parent: str | None = None  # an adapter's base model
    max_model_len: int | None = None


class ServerInfo(NamedTuple):
    context_length: int  # the maximum length of a request's context and continuation together
    tokens_per_call: int
    weights_path: str | None = None
    weights_version: Any = None
    tokenizer_name: str | None = None


class Dialect(Protocol):
    info: ServerInfo

    def plan_stages(self, requests: list[Request], reuse: TokenIds) -> list[list[ScoringTask]]:
        """Divide sorted, distinct requests into tasks. A stage's tasks run concurrently, after the previous stage's."""

    def score_probe(self) -> FloatArray:
        """Return a few scores that depend on the weights, and not on the server's prefix cache."""

    def tokenize_texts(self, texts: list[str]) -> list[TokenIds]: ...


def group_by_context(requests: Iterable[Request]) -> list[list[Request]]:
    """Group consecutive requests that have the same context."""
    return [list(group) for _, group in groupby(requests, lambda request: request.context)]


def create_tasks(
    score_batch: Callable[[list[Request], Post], Scores], groups: Iterable[Sequence[Request]]
) -> list[ScoringTask]:
    """Return one task per batch of consecutive groups. The server computes a group's context once."""
    batches: list[list[Request]] = []
    group_count = token_count = 0
    for group in groups:
        if not batches or group_count == _MAX_BATCH_GROUPS or token_count >= MAX_BATCH_TOKENS:
            batches.append([])
            group_count = token_count = 0
        batches[-1] += group
        group_count += 1
        token_count += len(group[0].context) + sum(len(request.continuation) for request in group)
    return [partial(score_batch, batch) for batch in batches]
