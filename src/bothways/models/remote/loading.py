"""Builds a LanguageModel from a URL: discovers the served model, and verifies that the server scores prompts."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bothways.errors import InputError, format_list, quote_text
from bothways.models.language_model import LanguageModel
from bothways.models.remote.address import Address
from bothways.models.remote.connection import MAX_ATTEMPTS, Connection, RequestRejectedError
from bothways.models.remote.dialect import Dialect, ModelCard
from bothways.models.remote.llama_cpp import LlamaCppDialect
from bothways.models.remote.responses import convert_parse_errors
from bothways.models.remote.scorer import ServerScorer
from bothways.models.remote.sglang import SglangDialect
from bothways.models.remote.tokenizer import hash_tokenizer, load_first_tokenizer, verify_tokenizer
from bothways.models.remote.vllm import VllmDialect
from bothways.models.tokenization import TextEncoder

_SUPPORTED_SERVERS = (
    "bothways needs a language model's score for any given token. llama.cpp's llama-server, vLLM and SGLang give it; "
    "Ollama, transformers serve and chat APIs do not."
)


def load_remote_model(url: str, *, tokenizer: Any = None, revision: str | None = None) -> LanguageModel:
    """`tokenizer` and `revision` override the settings of the same names in the URL's fragment."""
    address = Address.parse(url)
    address = replace(address, revision=revision or address.revision)
    if isinstance(tokenizer, str | os.PathLike):
        address, tokenizer = replace(address, tokenizer=os.fspath(tokenizer)), None
    connection = Connection(address.root)
    try:
        with convert_parse_errors(connection, "lists no model"):
            card, base = _select_model(
                address, [ModelCard(**entry) for entry in connection.request_json("/v1/models")["data"]]
            )
        with convert_parse_errors(connection):
            dialect = _create_dialect(connection, card, base)
        scorer = ServerScorer(connection, dialect)
    except RequestRejectedError as error:
        raise InputError(f"{error} {_SUPPORTED_SERVERS}") from None

    tokenizer, config = _load_tokenizer(
        connection, dialect, base, address.tokenizer if tokenizer is None else tokenizer
    )
    encoder, info = TextEncoder(tokenizer, config), dialect.info

    weights_id = address.revision or _compute_fingerprint(scorer)
    identity = card.id, card.root, info.weights_path, info.weights_version, info.context_length, weights_id
    digest = hashlib.sha256(repr((identity, hash_tokenizer(tokenizer, encoder.start_ids))).encode()).hexdigest()
    connection.max_attempts = MAX_ATTEMPTS
    return LanguageModel(
        scorer,
        lambda: encoder,
        name=str(address),
        context_length=info.context_length,
        vocabulary_size=min(len(tokenizer), getattr(config, "vocab_size", len(tokenizer))),
        tokens_per_call=info.tokens_per_call,
        revision=f"{digest[:40]}/server" if weights_id else None,
    )


def _select_model(address: Address, cards: list[ModelCard]) -> tuple[ModelCard, ModelCard]:
    """Return the model to query and its base model, which reports the context length and tokenizer."""
    by_name = {card.id: card for card in cards}
    is_single_model = len({card.root or card.id for card in cards}) <= 1
    name = address.model or (cards[0].id if is_single_model else None)
    if name is None or name not in by_name:
        cause = f"has no model {quote_text(name)}" if name else "has several models"
        raise InputError(
            f"The server at {address.root} {cause}: it serves {format_list(list(by_name))}. "
            f"Add one to the URL, as in '{address.root}#model=NAME'."
        )
    card = by_name[name]
    return card, by_name.get(card.parent or name, card)


def _create_dialect(connection: Connection, card: ModelCard, base: ModelCard) -> Dialect:
    match base.owned_by:
        case "llamacpp":
            return LlamaCppDialect(connection, card)
        case "sglang":
            return SglangDialect(connection, card, base)
        case "local":  # SGLang's gateway, but other servers use this owner too
            with suppress(RequestRejectedError):
                return SglangDialect(connection, card, base)
    return VllmDialect(connection, card, base)


def _load_tokenizer(connection: Connection, dialect: Dialect, base: ModelCard, source: Any) -> tuple[Any, Any]:
    """Return the tokenizer at `source`, or by default the server's, and the model config stored with it, if any."""
    if source is None and isinstance(dialect, LlamaCppDialect):
        return dialect.tokenizer, None
    reported_names = dict.fromkeys(filter(None, [dialect.info.tokenizer_name, base.root, base.id]))
    tokenizer, config = load_first_tokenizer(list(reported_names) if source is None else [source])
    with convert_parse_errors(connection, "does not say how it tokenizes a text"):
        verify_tokenizer(tokenizer, dialect.tokenize_texts)
    return tokenizer, config


def _compute_fingerprint(scorer: ServerScorer) -> str | None:
    """Identify the weights by the probe's scores, since servers report only a name. None if the scores vary."""
    first, second = (np.round(scores, 2).tolist() for scores in (scorer.initial_probe_scores, scorer.score_probe()))
    return repr(first) if first == second else None
