"""Scores through SGLang's /generate, on a server or behind its gateway."""

from contextlib import suppress
from itertools import batched, groupby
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
from bothways.models.remote.responses import InvalidResponseError, parse_logprobs

_RESERVED_TOKENS = 6  # the least by which max_req_input_len is below the context length


class SglangDialect:
    def __init__(self, connection: Connection, card: ModelCard, base: ModelCard) -> None:
        """Raise RequestRejectedError if the server is not SGLang."""
        self._connection, self._card, self._is_gateway = connection, card, base.owned_by != "sglang"
        model_info = self._request_info("model_info")
        input_limit = (base.max_model_len or DEFAULT_CONTEXT_LENGTH) - _RESERVED_TOKENS
        with suppress(RequestRejectedError):  # a proxy may block it, since it shows the launch command
            input_limit = self._request_info("server_info").get("max_req_input_len") or input_limit
        self.info = ServerInfo(
            context_length=input_limit - 1,  # some releases refuse an input of exactly that length
            tokens_per_call=MAX_BATCH_TOKENS * connection.concurrency,
            weights_path=model_info.get("model_path"),
            weights_version=model_info.get("weight_version"),
            tokenizer_name=model_info.get("tokenizer_path"),
        )

    def plan_stages(self, requests: list[Request], reuse: TokenIds) -> list[list[ScoringTask]]:
        """Order requests so that the prefix cache has `reuse`, and then each context, before other requests need it."""
        groups = group_by_context(requests)
        first_requests = [group[0] for group in groups]
        other_requests = [request for group in groups for request in group[1:]]
        stages = [first_requests[:1], first_requests[1:]] if reuse else [first_requests]
        return [self._create_tasks(stage) for stage in (*stages, other_requests)]

    def score_probe(self) -> FloatArray:
        return self._score_batch([PROBE], self._connection.request_json)[PROBE]

    def tokenize_texts(self, texts: list[str]) -> list[TokenIds]:
        body = {"model": self._card.parent or self._card.id, "prompt": texts, "add_special_tokens": False}
        return [tuple(ids) for ids in self._connection.request_json("/v1/tokenize", body)["tokens"]]

    def _request_info(self, name: str) -> dict[str, Any]:
        with suppress(RequestRejectedError):
            return dict(self._connection.request_json(f"/{name}"))
        return dict(self._connection.request_json(f"/get_{name}"))  # the only spelling in gateway 0.3

    def _create_tasks(self, requests: list[Request]) -> list[ScoringTask]:
        def get_batch_key(request: Request) -> int:
            return len(request.context) if self._is_gateway else 0  # the gateway takes one logprob_start_len per batch

        groups = groupby(sorted(requests, key=get_batch_key), get_batch_key)
        return [task for _, group in groups for task in create_tasks(self._score_batch, batched(group, 1))]

    def _score_batch(self, requests: list[Request], post: Post) -> Scores:
        # The first entry has no score. The tokens before it come from the prefix cache.
        starts = [len(context) - 1 for context, _ in requests]
        body = {
            "input_ids": [context + continuation for context, continuation in requests],
            "return_logprob": True,
            "logprob_start_len": starts[0] if self._is_gateway else starts,
            "sampling_params": {"max_new_tokens": 0},
            **({"lora_path": self._card.id} if self._card.parent else {}),
            **({"model": self._card.id} if self._is_gateway else {}),
        }
        scores = {}
        for request, result in zip(requests, post("/generate", body), strict=True):
            entries = result["meta_info"]["input_token_logprobs"][1:]
            # The vocabulary's last token is echoed as 0.
            if len(entries) != len(request.continuation) or any(
                entry[1] not in (token, 0) for entry, token in zip(entries, request.continuation, strict=True)
            ):
                raise InvalidResponseError("scores other tokens than were sent")
            scores[request] = parse_logprobs([entry[0] for entry in entries])
        return scores
