"""Scores through llama.cpp's /completion, which reports the log-probabilities of generated tokens only.

So the server is made to generate each continuation. The reported values come from the raw logits, before the grammar,
the logit bias and the samplers apply.
"""

from contextlib import suppress
from functools import cache, partial
from itertools import batched, takewhile
from math import ceil
from typing import Any
from urllib.parse import urlencode

from bothways.models.protocols import FloatArray, Request, TokenIds
from bothways.models.remote.connection import Connection, RequestRejectedError
from bothways.models.remote.dialect import PROBE, ModelCard, Post, Scores, ScoringTask, ServerInfo, group_by_context
from bothways.models.remote.llama_cpp_tokenizer import LlamaCppTokenizer
from bothways.models.remote.responses import InvalidResponseError, are_scores_close, parse_logprobs
from bothways.models.trie import find_shared_prefix

_MINUS_INFINITY = -3e38  # a probability that underflows float32 is reported as the lowest float32
_FORCING_BIAS = 1e4
_TOKENS_PER_CALL = 2048
_MAX_GRAMMAR_TOKENS = 64  # per request, so that a slow server responds within the timeout
_TOP_COUNTS = (256, 4096)  # the values of n_probs to try before the whole vocabulary, which takes megabytes of JSON
_MAX_FORCED_SIBLINGS = 32  # for more, listing the whole vocabulary is faster than one forward pass each
_PROBE_TOKEN_COUNT = 16
# These override the launch options that could stop the generation, select another token or change a score.
_OPTIONS = {
    "cache_prompt": True,
    "n_cache_reuse": 0,  # shifted cache entries are approximate
    "n_probs": 1,
    "post_sampling_probs": False,
    "samplers": ["top_k"],
    "top_k": 1,
    "mirostat": 0,
    "ignore_eos": False,
    "response_fields": ["completion_probabilities"],  # the default response repeats the prompt
}


class LlamaCppDialect:
    def __init__(self, connection: Connection, card: ModelCard) -> None:
        """Raise RequestRejectedError if the server cannot score a token."""
        self._connection, self._model = connection, card.id
        # A server in router mode loads the model for this request, and lists its metadata only afterwards.
        properties = connection.request_json(f"/props?{urlencode({'model': card.id})}")
        metadata = {entry["id"]: entry for entry in connection.request_json("/v1/models")["data"]}[card.id]["meta"]
        self.info = ServerInfo(
            context_length=properties["default_generation_settings"]["n_ctx"] - 1,
            tokens_per_call=_TOKENS_PER_CALL,
            weights_path=properties.get("model_path"),
            weights_version=(metadata["n_params"], metadata["size"]),
        )
        self.tokenizer = LlamaCppTokenizer(connection, card.id, properties, metadata["n_vocab"])
        self._slot_count = min(properties["total_slots"], connection.concurrency)
        self._decode_token = cache(lambda token: self.tokenizer.decode([token]))
        (self._filler_token, *_), sample_tokens = self.tokenize_texts(["a", "It was good"])
        self._probe_tokens = list(self._list_probe_logprobs(_PROBE_TOKEN_COUNT))[:_PROBE_TOKEN_COUNT]
        self._has_grammar_route = False
        # Older builds have no token ids in grammars, and speculative decoding reports no scores after the first token.
        post, sample = connection.request_json, Request(PROBE.context, sample_tokens)
        expected = self._score_requests([sample], post)[sample]
        with suppress(RequestRejectedError):
            self._has_grammar_route = are_scores_close(parse_logprobs(self._force_sequence(*sample, post)), expected)

    def plan_stages(self, requests: list[Request], reuse: TokenIds) -> list[list[ScoringTask]]:
        """Give each slot a range of the sorted requests, so that each prompt extends a prefix of the previous one."""
        context_tokens = sum(map(len, {request.context for request in requests}))
        generated_tokens = sum(len(request.continuation) - 1 for request in requests)
        max_length = max(len(context) + len(continuation) for context, continuation in requests)
        task_count = min(
            self._slot_count,
            self.info.context_length // max_length,  # by default, the slots share one KV cache of that size
            generated_tokens // context_tokens,  # slots speed up generation, but each computes its contexts again
        )
        batches = batched(requests, ceil(len(requests) / max(task_count, 1)))
        return [[partial(self._score_requests, list(batch)) for batch in batches]]

    def score_probe(self) -> FloatArray:
        """Score the tokens that were likeliest on connecting, in one pass. An unlisted one gets its upper bound."""
        logprobs = self._list_probe_logprobs(_TOP_COUNTS[0])
        return parse_logprobs([logprobs.get(token, min(logprobs.values())) for token in self._probe_tokens])

    def tokenize_texts(self, texts: list[str]) -> list[TokenIds]:
        return [tuple(self.tokenizer.encode(text, add_special_tokens=False)) for text in texts]

    def _list_probe_logprobs(self, top_count: int) -> dict[int, Any]:
        post = self._connection.request_json
        return self._force_token(PROBE.continuation, self._filler_token, post, n_probs=top_count, cache_prompt=False)

    def _score_requests(self, requests: list[Request], post: Post) -> Scores:
        """Walk each context's trie of continuations depth first, which is the order that the prompt cache follows."""
        values: dict[Request, list[Any]] = {request: [] for request in requests}
        stack = [(0, group) for group in reversed(group_by_context(requests))]  # (depth, the requests below a node)
        while stack:
            depth, group = stack.pop()
            if not (group := [request for request in group if len(request.continuation) > depth]):
                continue
            prompt = group[0].context + group[0].continuation[:depth]
            shared_tokens = find_shared_prefix([request.continuation[depth:] for request in group])
            if self._has_grammar_route and (logprobs := self._force_sequence(prompt, shared_tokens, post)):
                branches = [(group, logprobs)]
            else:
                children: dict[int, list[Request]] = {}
                for request in group:
                    children.setdefault(request.continuation[depth], []).append(request)
                by_token = self._score_next_tokens(prompt, list(children), post)
                branches = [(child, [by_token[token]]) for token, child in children.items()]
            for child, logprobs in reversed(branches):
                for request in child:
                    values[request] += logprobs
                stack.append((depth + len(logprobs), child))
        return {request: parse_logprobs(logprobs, _MINUS_INFINITY) for request, logprobs in values.items()}

    def _force_sequence(self, prompt: TokenIds, tokens: TokenIds, post: Post) -> list[Any]:
        """Score as many leading `tokens` as a grammar can force in one request, which may be none."""
        tokens = tuple(takewhile(self._is_plain_text, tokens[:_MAX_GRAMMAR_TOKENS]))
        if len(tokens) < 2:
            return []
        # The server process aborts if a grammar leaves no valid token, as for an end-of-generation token, which no
        # endpoint lists. So each position also allows the filler token, which the bias makes the last choice.
        grammar = "root ::= " + " ".join(f"(<[{token}]> | <[{self._filler_token}]>)" for token in tokens)
        bias = [[self._filler_token, -_FORCING_BIAS]]
        entries = self._generate_tokens(prompt, post, n_predict=len(tokens), grammar=grammar, logit_bias=bias)
        # A token from speculative decoding has a placeholder score, and no top_logprobs.
        matches = takewhile(
            lambda pair: pair[0]["id"] == pair[1] and pair[0]["top_logprobs"], zip(entries, tokens, strict=False)
        )
        return [entry["logprob"] for entry, _ in matches]

    def _score_next_tokens(self, prompt: TokenIds, tokens: list[int], post: Post) -> dict[int, Any]:
        """Score alternative next tokens. Each request forces one, and lists the likeliest tokens to find the others."""
        logprobs: dict[int, Any] = {}
        top_counts = iter(_TOP_COUNTS)
        while missing := [token for token in tokens if token not in logprobs]:
            forcible = list(filter(self._is_whole_characters, missing))
            needs_list = len(forcible) < len(missing) or len(missing) > _MAX_FORCED_SIBLINGS
            top_count = len(self.tokenizer) if needs_list else 1
            if needs_list or len(missing) > 1:
                top_count = next(top_counts, top_count)
            logprobs |= self._force_token(prompt, (*forcible, self._filler_token)[0], post, n_probs=top_count)
            if top_count == len(self.tokenizer) and not logprobs.keys() >= set(tokens):
                raise InvalidResponseError("lists only a part of the vocabulary")
        return logprobs

    def _force_token(self, prompt: TokenIds, token: int, post: Post, **options: Any) -> dict[int, Any]:
        """Return the scores of the `n_probs` likeliest next tokens, in descending order, and then that of `token`."""
        (entry,) = self._generate_tokens(prompt, post, n_predict=1, logit_bias=[[token, _FORCING_BIAS]], **options)
        if entry["id"] != token:
            raise InvalidResponseError("has another token than the forced one (see llama-server's --grammar)")
        if not entry["top_logprobs"]:
            raise InvalidResponseError("has a placeholder in place of a score")
        return {item["id"]: item["logprob"] for item in (*entry["top_logprobs"], entry)}

    def _generate_tokens(self, prompt: TokenIds, post: Post, **options: Any) -> Any:
        body = {"model": self._model, "prompt": prompt, **_OPTIONS, **options}
        return post("/completion", body)["completion_probabilities"]

    def _is_whole_characters(self, token: int) -> bool:
        """A token with part of a UTF-8 character cannot be forced: it gets no score, or makes the server fail."""
        return "\ufffd" not in self._decode_token(token)

    def _is_plain_text(self, token: int) -> bool:
        return token not in self.tokenizer.all_special_ids and self._is_whole_characters(token)
