"""A mock server on 127.0.0.1, which follows the source code of vLLM, SGLang or llama.cpp and runs a real model."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

DISCONNECT = object()
VLLM_BLOCK_SIZE = 16


class MockServer:
    """`faults` is a list of functions. Each maps the next POST's correct response to (status, body, headers)."""

    def __init__(self, kind, directory):
        self.kind, self.key, self.context_length = kind, None, 256
        self.model = AutoModelForCausalLM.from_pretrained(directory).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(directory)
        self.source, self.adapters, self.logits_shift = str(directory), [], None
        self.max_input_length = self.context_length - 6  # SGLang's max_req_input_len
        self.has_logprob_token_ids, self.default_temperature, self.processor_scale = True, 0.6, 1  # vLLM
        self.faults, self.requests, self.prefix_cache = [], [], set()
        self.computed_token_count = self.in_flight = self.max_in_flight = 0
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"mock_server": self}))
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def handle_request(self, path, body, headers):
        with self._lock:
            self.requests.append((path, body, headers))
            self.in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self.in_flight)
            fault = self.faults.pop(0) if body and self.faults else None
        try:
            if self.key and headers.get("Authorization") != f"Bearer {self.key}":
                return 401, {"error": "Unauthorized"}, {}
            with self._lock:
                status, response = self._route_request(path, body)
            return fault(response) if fault else (status, response, {})
        finally:
            with self._lock:
                self.in_flight -= 1

    def _route_request(self, path, body):
        match self.kind, path.partition("?")[0]:
            case "gateway", "/v1/models":
                return 200, {"object": "list", "data": [{"id": "served", "object": "model", "owned_by": "local"}]}
            case _, "/v1/models":
                root = self.source if self.kind in ("vllm", "local") else "served"
                cards = [{"id": "served", "root": root, "parent": None, "max_model_len": self.context_length}]
                cards += [{"id": name, "root": f"/{name}", "parent": "served"} for name in self.adapters]
                metadata = {"n_vocab": len(self.tokenizer), "n_params": 1, "size": 4}
                cards = [card | {"meta": metadata} for card in cards] if self.kind == "llamacpp" else cards
                return 200, {"object": "list", "data": [{"owned_by": self.kind, **card} for card in cards]}
            case "vllm" | "local", "/v1/completions":
                return self._handle_completions(body)
            case "gateway", "/generate" if not isinstance(body["logprob_start_len"], int):
                return 422, b"logprob_start_len: invalid type: sequence, expected i32"
            case "sglang" | "gateway", "/generate":
                return self._handle_generate(body)
            case ("sglang", "/model_info") | ("gateway", "/get_model_info"):
                return 200, {"model_path": self.source, "tokenizer_path": self.source, "weight_version": "default"}
            case "sglang", "/server_info":
                return 200, {"max_req_input_len": self.max_input_length}
            case "gateway", "/get_server_info":
                return 200, {"router_manager": True, "routers_count": 1, "workers_count": 1}
            case "sglang" | "gateway", "/v1/tokenize" if body.get("model") == "served":
                return 200, {"tokens": self._encode(body["prompt"], body)}
            case "llamacpp", "/props":
                settings = {"default_generation_settings": {"n_ctx": self.context_length}, "total_slots": 2}
                return 200, settings | {"bos_token": self.tokenizer.bos_token, "eos_token": self.tokenizer.eos_token}
            case "llamacpp", "/tokenize":
                ids = self.tokenizer.encode(body["content"], split_special_tokens=not body["parse_special"])
                pieces = [{"id": token, "piece": self.tokenizer.decode(token)} for token in ids]
                return 200, {"tokens": pieces if body.get("with_pieces") else ids}
            case "llamacpp", "/detokenize":
                return 200, {"content": self.tokenizer.decode(body["tokens"])}
            case "llamacpp", "/completion":
                return self._handle_llama_cpp_completion(body)
            case "ollama", "/v1/completions":
                return 400, {"error": {"message": "json: cannot unmarshal array into Go struct field"}}
            case "chat", "/v1/completions":
                content = [{"id": 5, "token": "a", "logprob": -1.0}]
                return 200, {"choices": [{"index": 0, "text": "a", "logprobs": {"content": content}}]}
        return 404, {"detail": "Not Found"}

    def _handle_completions(self, body):
        if body["model"] not in ("served", *self.adapters):
            return 404, {"error": {"message": f"The model `{body['model']}` does not exist."}}
        prompts = self._encode(body["prompt"], body) if isinstance(body["prompt"][0], str) else body["prompt"]
        if max(map(len, prompts)) >= self.context_length or len(prompts) > 1024:
            return 400, {"error": {"message": f"This model's maximum context length is {self.context_length} tokens."}}
        token_ids = body.get("logprob_token_ids", []) if self.has_logprob_token_ids else []
        if len(token_ids) > 128:
            return 400, {"error": {"message": "Requested logprob_token_ids is greater than max allowed: 128"}}
        assert body["logprobs"] is not None
        assert body["return_tokens_as_token_ids"]
        assert body["max_tokens"] == (0 if body.get("echo") else 1)
        format_token, choices = "token_id:{}".format, []
        for index, ids in enumerate(prompts):
            rows = self._compute_distributions(ids).clamp(min=-9999)
            if body.get("echo"):
                self.computed_token_count += len(ids)
                logprobs = {
                    "tokens": [format_token(token) for token in ids],
                    "token_logprobs": [None, *rows[range(len(ids) - 1), ids[1:]].tolist()],
                    "top_logprobs": [None, *({format_token(int(row.argmax())): float(row.max())} for row in rows[:-1])],
                }
            else:  # as with --logprobs-mode processed_logprobs
                self._count_uncached_tokens(ids, len(ids) - 1, VLLM_BLOCK_SIZE)
                row = (rows[-1] * self.processor_scale / body.get("temperature", self.default_temperature)).log_softmax(
                    0
                )
                listed = {format_token(token): float(row[token]) for token in (int(row.argmax()), *token_ids)}
                logprobs = {"top_logprobs": [listed]}
            choices.append({"index": index, "text": "", "logprobs": logprobs})
        self._cache_prefixes(prompts)
        return 200, {"object": "text_completion", "choices": choices}

    def _handle_llama_cpp_completion(self, body):
        ids, entries = body["prompt"], []
        grammar_ids = list(map(int, re.findall(r"\(<\[(\d+)", body.get("grammar", ""))))
        for token in grammar_ids or [body["logit_bias"][0][0]]:
            if "\ufffd" in self.tokenizer.decode(token):
                return 400, {"error": {"message": "Failed to parse input at pos 0"}}
            row = self._compute_distributions(ids)[-1]
            row = row.where(row > -103, torch.finfo(row.dtype).min)
            top_ids = row.argsort(descending=True)[: body["n_probs"]].tolist()
            top_logprobs = [{"id": top_id, "logprob": float(row[top_id])} for top_id in top_ids]
            entries.append({"id": token, "logprob": float(row[token]), "top_logprobs": top_logprobs})
            ids = [*ids, token]
        return 200, {"completion_probabilities": entries}

    def _handle_generate(self, body):
        if max(map(len, body["input_ids"])) >= self.max_input_length:
            return 400, {"error": {"message": "Input length exceeds the maximum allowed length."}}
        assert body["return_logprob"]
        assert body["sampling_params"]["max_new_tokens"] == 0
        results, last = [], self.model.config.vocab_size - 1
        starts = np.broadcast_to(body["logprob_start_len"], len(body["input_ids"])).tolist()
        for ids, start in zip(body["input_ids"], starts, strict=True):
            self._count_uncached_tokens(ids, start)
            scores = self._compute_distributions(ids)[range(start, len(ids) - 1), ids[start + 1 :]].tolist()
            echoed = [token if token < last else 0 for token in ids[start:]]
            entries = [[score, token, None] for score, token in zip([None, *scores], echoed, strict=True)]
            results.append({"text": "", "meta_info": {"input_token_logprobs": entries}})
        self._cache_prefixes(body["input_ids"])
        return 200, results

    def _count_uncached_tokens(self, ids, max_cached_length, block_size=1):
        lengths = range(0, max_cached_length + 1, block_size)
        self.computed_token_count += len(ids) - max(n for n in lengths if not n or tuple(ids[:n]) in self.prefix_cache)

    def _cache_prefixes(self, sequences):
        self.prefix_cache |= {tuple(ids[: n + 1]) for ids in sequences for n in range(len(ids))}

    def _encode(self, texts, body):
        return self.tokenizer(texts, add_special_tokens=body.get("add_special_tokens", True))["input_ids"]

    def _compute_distributions(self, ids):
        with torch.no_grad():
            logits = self.model(torch.tensor([ids]), use_cache=False).logits[0]
        return logits.log_softmax(dim=-1) if self.logits_shift is None else logits + self.logits_shift


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, response, headers = self.mock_server.handle_request(self.path, body, dict(self.headers))
        if response is DISCONNECT:
            return
        content = response if isinstance(response, bytes) else json.dumps(response).encode()
        with suppress(ConnectionError):  # the client has stopped waiting
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = respond

    def log_message(self, *arguments):
        pass
