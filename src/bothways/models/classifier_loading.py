"""Loads a model that a classifier can use: a language model, an NLI model or a sentence-embedding model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from bothways.errors import InputError
from bothways.models import loading, pretrained
from bothways.models.encoder_model import EncoderModel
from bothways.models.language_model import LanguageModel
from bothways.models.libraries import hold_loading_lock, import_libraries, silence_transformers
from bothways.models.protocols import FloatArray, HiddenStates, HiddenStateScorer, Pooling, Request, TokenIds
from bothways.models.remote.address import is_url
from bothways.models.source import resolve_revision, resolve_source
from bothways.models.trie import UNLIMITED

type Model = LanguageModel | EncoderModel

_CPU_TOKENS_PER_CALL, _GPU_TOKENS_PER_CALL = 8192, 262_144
_POOLING_MODES: dict[str, Pooling] = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}


def load_model(model: Any, *, device: Any, dtype: Any, revision: str | None = None, deferred: bool = False) -> Model:
    """Like `bothways.load`, but `model` may also name an NLI or sentence-embedding model.

    With `deferred`, the weights of any but a causal model are downloaded and read when they are first used.
    """
    if isinstance(model, EncoderModel):
        return model
    if not isinstance(model, str | os.PathLike) or is_url(model):
        return loading.load(model, device=device, dtype=dtype, revision=revision)
    dtype = loading.parse_dtype(dtype)
    with hold_loading_lock():
        source = resolve_source(model, revision)
        import_libraries()
        config = pretrained.read_model_config(source, revision)
        entailment_index, pooling = _find_entailment_index(config), _read_pooling(source, revision, config)
        is_language_model = entailment_index is None and not pooling
        if is_language_model and not (deferred and config.is_encoder_decoder):
            return loading.load(model, device=device, dtype=dtype, revision=revision)
        commit, device = resolve_revision(source, revision), loading.resolve_device(device)
        dtype = loading.resolve_dtype_name(device, dtype)
        make_encoder = partial(loading.build_encoder, source, commit, config, causal=False)
        settings: dict[str, Any] = {
            "name": source,
            "revision": f"{commit}/{dtype}",
            "context_length": _read_context_length(source, commit, config, pooling),
            "tokens_per_call": _CPU_TOKENS_PER_CALL if device.type == "cpu" else _GPU_TOKENS_PER_CALL,
        }
        if is_language_model:
            lm = _Deferred(partial(loading.load, source, device=device, dtype=dtype, revision=commit))
            scorer = _DeferredScorer(lm)
            return LanguageModel(scorer, make_encoder, causal=False, vocabulary_size=config.vocab_size, **settings)
        runner = _Deferred(partial(_load_runner, source, commit, pooling, device, dtype))
        if not deferred:
            runner.get()
        return EncoderModel(
            lambda inputs: runner.get().run(inputs), make_encoder, entailment_index=entailment_index, **settings
        )


def require_language_model(model: Model) -> LanguageModel:
    if isinstance(model, EncoderModel):
        raise InputError(
            f"{model.name} is an {'NLI' if model.kind == 'entailment' else 'embedding'} model, which gives no "
            'probability to a text. It takes `method="auto"`, with no demonstrations, `tuning` or `prior="model"`. '
            "For those, choose a language model, such as google/flan-t5-base."
        )
    return model


class _Deferred[Value]:
    """A value that is loaded on first use, once for all threads."""

    def __init__(self, load: Callable[[], Value]) -> None:
        self._load = load
        self._values: list[Value] = []

    def get(self) -> Value:
        if not self._values:
            with hold_loading_lock():
                self._values = self._values or [self._load()]
        return self._values[0]


class _DeferredScorer:
    def __init__(self, lm: _Deferred[LanguageModel]) -> None:
        self._lm = lm

    def score(self, requests: Sequence[Request], reuse: TokenIds = ()) -> list[FloatArray]:
        return self._lm.get().scorer.score(requests, reuse)

    def score_with_states(
        self, requests: Sequence[Request], reuse: TokenIds = ()
    ) -> tuple[list[FloatArray], HiddenStates]:
        return cast(HiddenStateScorer, self._lm.get().scorer).score_with_states(requests, reuse)


def _load_runner(source: str, revision: str, pooling: Pooling | None, device: Any, dtype: str) -> Any:
    import torch
    from transformers import AutoModel, AutoModelForSequenceClassification

    from bothways.models.engine.encoder import EncoderRunner

    # The runner converts the checkpoint's dtype layer by layer, which needs less memory.
    model = pretrained.read_model(
        source, revision, "auto", AutoModel if pooling else AutoModelForSequenceClassification
    )
    with silence_transformers():
        return EncoderRunner(model, pooling, device, getattr(torch, dtype))


def _find_entailment_index(config: Any) -> int | None:
    if not any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
        return None
    return next((int(index) for index, name in config.id2label.items() if name.lower().startswith("entail")), None)


def _read_context_length(source: str, revision: str, config: Any, pooling: Pooling | None) -> int:
    # RoBERTa and MPNet state two positions more than they can use, and longer inputs than the default are slow.
    length = min(getattr(config, "max_position_embeddings", UNLIMITED), loading.DEFAULT_ENCODER_CONTEXT_LENGTH)
    limits = (pretrained.read_json(source, revision, "sentence_bert_config.json") if pooling else None) or {}
    return int(min(length, limits.get("max_seq_length") or length))


def _read_pooling(source: str, revision: str | None, config: Any) -> Pooling | None:
    """Return the pooling of a sentence-transformers model, or None for any other model."""
    names = config.architectures or ()
    may_embed = any(name.endswith(("Model", "ForMaskedLM")) and "LMHead" not in name for name in names)
    if config.is_encoder_decoder or not may_embed:  # looking for modules.json can need the hub
        return None
    if (modules := pretrained.read_json(source, revision, "modules.json")) is None:
        return None
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    settings = "Pooling" in paths and pretrained.read_json(source, revision, f"{paths['Pooling']}/config.json")
    modes = [
        value if name == "pooling_mode" else name.removeprefix("pooling_mode_")
        for name, value in (settings or {}).items()
        if name.startswith("pooling_mode") and value
    ]
    is_plain = paths.keys() <= {"Transformer", "Pooling", "Normalize"}
    if not (is_plain and len(modes) == 1 and str(modes[0]) in _POOLING_MODES):
        raise InputError(
            f"{source!r} has the modules {', '.join(paths)} and the pooling modes {modes}. Choose an embedding model "
            "with mean or CLS pooling and no further layers, such as sentence-transformers/all-mpnet-base-v2."
        )
    return _POOLING_MODES[modes[0]]
