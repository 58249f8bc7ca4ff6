"""Scores through vLLM's /v1/completions, by one of two routes.

The echo route reads a prompt's own log-probabilities, for which vLLM bypasses its prefix cache. The next-token route
sends one prompt per inner node of the continuations' trie, and names the node's children in `logprob_token_ids`. It
uses the prefix cache, so a context is computed once for all of its labels.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

from bothways.models.protocols import FloatArray, Request, TokenIds
from bothways.models.remote.connection import Connection, RequestRejectedError
from bothways.models.remote.dialect import (
    DEFAULT_CONTEXT_LENGTH,
    MAX_BATCH_TOKENS,
    PROBE,
    ModelCard,
    Post,
    Scores,
    ScoringTask,
    ServerInfo,
    create_tasks,
    group_by_context,
)
from bothways.models.remote.responses import (
    InvalidResponseError,
    are_scores_close,
    convert_parse_errors,
    parse_logprobs,
)

_MINUS_INFINITY = -9999.0
_MIN_TOP_LOGPROB = -math.log(2**21)  # the argmax token has a probability of at least 1 / vocabulary_size
_ECHO_OPTIONS = {"echo": True, "max_tokens": 0}
# With --logprobs-mode processed_logprobs, next-token scores pass through sampling, whose defaults the model sets.
_NEXT_TOKEN_OPTIONS = {"max_tokens": 1, "temperature": 1.0, "top_p": 1.0, "top_k": -1, "min_p": 0.0}
_NEXT_TOKEN_OPTIONS |= {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_MAX_TOKEN_IDS = 128  # per request; vLLM 0.36 allows 256, and earlier releases 128
_MAX_PROMPTS = 128  # per request
_MAX_GROUP_SIZE = 256  # a context with more continuations is spread over concurrent tasks
_MAX_LABEL_TOKENS = 32  # a longer continuation takes too many prompts
_TOKENS_PER_NODE = 8  # the mean that a prompt recomputes, since only whole blocks of 16 tokens are cached

type _Node = tuple[TokenIds, TokenIds]  # a context, and a proper prefix of a continuation
type _Children = dict[_Node, set[int]]


class VllmDialect:
    def __init__(self, connection: Connection, card: ModelCard, base: ModelCard) -> None:
        """Raise RequestRejectedError if the server cannot score a prompt."""
        self._connection, self._model = connection, card.id
        # vLLM samples one token, even with max_tokens=0.
        context_length = (base.max_model_len or DEFAULT_CONTEXT_LENGTH) - 1
        self.info = ServerInfo(context_length, MAX_BATCH_TOKENS * connection.concurrency)
        echo_scores, self._has_next_token_route = self.score_probe(), False
        # Releases before 0.26 ignore logprob_token_ids, and a logits processor can change the scores.
        with suppress(RequestRejectedError), convert_parse_errors(connection):
            scores = self._score_next_tokens([PROBE], connection.request_json)[PROBE]
            self._has_next_token_route = are_scores_close(scores, echo_scores)

    def plan_stages(self, requests: list[Request], reuse: TokenIds) -> list[list[ScoringTask]]:
        label_groups: list[tuple[Request, ...]] = []
        echo_groups: list[tuple[Request, ...]] = []
        for group in group_by_context(requests):
            if self._has_next_token_route and _is_next_token_route_cheaper(group, reuse):
                label_groups += batched(group, _MAX_GROUP_SIZE)
            else:
                echo_groups += batched(group, 1)
        first_count = 1 if reuse else 0  # one context runs alone, so that the others find `reuse` in the cache
        return [
            create_tasks(self._score_next_tokens, label_groups[:first_count]),
            create_tasks(self._score_next_tokens, label_groups[first_count:])
            + create_tasks(self._score_echoed, echo_groups),
        ]

    def score_probe(self) -> FloatArray:
        return self._score_echoed([PROBE], self._connection.request_json)[PROBE]

    def tokenize_texts(self, texts: list[str]) -> list[TokenIds]:
        # /tokenize is outside /v1, which gateways often block.
        options = _ECHO_OPTIONS | {"add_special_tokens": False}
        return list(map(_parse_echoed_ids, self._request_logprobs(texts, options, self._connection.request_json)))

    def _score_echoed(self, requests: list[Request], post: Post) -> Scores:
        prompts, scores = [context + continuation for context, continuation in requests], {}
        results = self._request_logprobs(prompts, _ECHO_OPTIONS, post)
        for request, prompt, logprobs in zip(requests, prompts, results, strict=True):
            if _parse_echoed_ids(logprobs) != prompt or len(logprobs["token_logprobs"]) != len(prompt):
                raise InvalidResponseError("scores other tokens than were sent")
            # With --logprobs-mode raw_logits, all values can be negative, as GPT-2's are.
            if not _MIN_TOP_LOGPROB <= max(logprobs["top_logprobs"][-1].values()) <= 0:
                raise InvalidResponseError("contains logits in place of log-probabilities (see vLLM's --logprobs-mode)")
            scores[request] = parse_logprobs(logprobs["token_logprobs"][len(request.context) :], _MINUS_INFINITY)
        return scores

    def _score_next_tokens(self, requests: list[Request], post: Post) -> Scores:
        roots: _Children = defaultdict(set)
        descendants: _Children = defaultdict(set)
        for context, continuation in requests:
            for depth, token in enumerate(continuation):
                (descendants if depth else roots)[context, continuation[:depth]].add(token)
        values: dict[_Node, dict[str, Any]] = defaultdict(dict)
        # The contexts go first, so that the deeper nodes find them in the cache.
        for nodes, token_ids in (*_iter_node_batches(roots), *_iter_node_batches(descendants)):
            prompts = [context + prefix for context, prefix in nodes]
            results = self._request_logprobs(prompts, _NEXT_TOKEN_OPTIONS | {"logprob_token_ids": token_ids}, post)
            for node, logprobs in zip(nodes, results, strict=True):
                values[node] |= logprobs["top_logprobs"][0]
        scores = {}
        for context, tokens in requests:
            path = [values[context, tokens[:depth]][f"token_id:{token}"] for depth, token in enumerate(tokens)]
            scores[Request(context, tokens)] = parse_logprobs(path, _MINUS_INFINITY)
        return scores

    def _request_logprobs(self, prompts: list[Any], options: dict[str, Any], post: Post) -> list[Any]:
        body = {"model": self._model, "prompt": prompts, "logprobs": 1, "return_tokens_as_token_ids": True, **options}
        by_index = {choice["index"]: choice["logprobs"] for choice in post("/v1/completions", body)["choices"]}
        return [by_index[index] for index in range(len(prompts))]


def _is_next_token_route_cheaper(requests: list[Request], reuse: TokenIds) -> bool:
    """Compare the tokens that each route computes for requests that have one context."""
    context, continuations = requests[0].context, [request.continuation for request in requests]
    if max(map(len, continuations)) > _MAX_LABEL_TOKENS:
        return False
    descendant_count = len({tokens[:depth] for tokens in continuations for depth in range(1, len(tokens))})
    cached_length = len(reuse) if context[: len(reuse)] == reuse else 0
    echo_cost = sum(len(context) + len(tokens) for tokens in continuations)
    return len(context) - cached_length + _TOKENS_PER_NODE * descendant_count < echo_cost


def _iter_node_batches(children: _Children) -> Iterator[tuple[list[_Node], list[int]]]:
    """Yield the nodes and `logprob_token_ids` of each HTTP request. All of its prompts share that list."""
    nodes: list[_Node] = []
    token_ids: set[int] = set()
    for node, tokens in children.items():
        for chunk in batched(sorted(tokens), _MAX_TOKEN_IDS):
            if len(nodes) == _MAX_PROMPTS or len(token_ids.union(chunk)) > _MAX_TOKEN_IDS:
                yield nodes, sorted(token_ids)
                nodes, token_ids = [], set()
            nodes.append(node)
            token_ids.update(chunk)
    if nodes:
        yield nodes, sorted(token_ids)


def _parse_echoed_ids(logprobs: Any) -> TokenIds:
    return tuple(int(token.removeprefix("token_id:")) for token in logprobs["tokens"])
