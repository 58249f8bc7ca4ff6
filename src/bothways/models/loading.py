"""`bothways.load`: builds a LanguageModel from a hub name, a directory, a transformers model or a URL."""

import os
from functools import partial
from typing import Any, NamedTuple

from bothways.errors import InputError, get_first_line
from bothways.models import pretrained
from bothways.models.language_model import LanguageModel
from bothways.models.libraries import hold_loading_lock, import_libraries, silence_transformers
from bothways.models.remote.address import is_url
from bothways.models.source import resolve_revision, resolve_source
from bothways.models.tokenization import TextEncoder
from bothways.models.trie import UNLIMITED

DTYPES = ("float32", "bfloat16", "float16", "int8")
_MAX_CPU_WORK_PER_CALL = 1.1e12  # parameters times tokens
_MIN_BFLOAT16_CAPABILITY = (8, 0)  # Ampere
_DEFAULT_CONTEXT_LENGTH = 2048  # for a config that states no limit
DEFAULT_ENCODER_CONTEXT_LENGTH = 512  # T5's relative positions set no limit, but it was trained on this length


class Checkpoint(NamedTuple):
    """A transformers model, with the device and tokenizer that were chosen for it."""

    model: Any
    device: Any  # None leaves the model on its current device
    revision: str | None  # the commit or digest of the files; None if the caller passed a loaded model
    tokenizer_source: Any  # a hub name, a directory or a loaded tokenizer
    tokenizer_revision: str | None


def load(
    model: Any, *, device: Any = None, dtype: Any = "float32", tokenizer: Any = None, revision: str | None = None
) -> LanguageModel:
    """Load a causal or encoder-decoder language model.

    Args:
        model: A hub name, a directory, a loaded transformers model, which is not modified, or the URL of a
            llama.cpp, vLLM or SGLang server.
        device: Defaults to a GPU if there is one. A loaded model stays on its device by default.
        dtype: "float32", "bfloat16", "float16" or "int8". The checkpoint's own dtype is ignored. "int8" falls back to
            float32 on a GPU, and on a processor where it is unavailable or no faster. `revision` of the result ends
            with the dtype that is used.
        tokenizer: A tokenizer, or its hub name or directory. Defaults to the model's own.
        revision: A branch, tag or commit on the hub.

    Returns:
        A `LanguageModel`.
    """
    if isinstance(model, LanguageModel):
        if device is not None or tokenizer is not None or revision is not None or dtype != "float32":
            raise InputError(
                f"{model.name} is loaded already. Give `device`, `dtype`, `tokenizer` and `revision` to the first load."
            )
        return model
    if is_url(model):
        from bothways.models.remote.loading import load_remote_model

        if device is not None or dtype != "float32":
            raise InputError("A server sets its own device and dtype. Omit `device` and `dtype`, and set them there.")
        return load_remote_model(model, tokenizer=tokenizer, revision=revision)
    dtype_name = parse_dtype(dtype)
    checkpoint = open_checkpoint(model, device=device, dtype=dtype_name, tokenizer=tokenizer, revision=revision)
    return wrap_checkpoint(checkpoint, dtype_name)


@hold_loading_lock()
def open_checkpoint(model: Any, *, device: Any, dtype: str, tokenizer: Any, revision: str | None) -> Checkpoint:
    """Read the model unless it is loaded already, and apply the defaults of `load`. `dtype` may also be "auto"."""
    source = resolve_source(model, revision) if isinstance(model, str | os.PathLike) else None
    import_libraries()
    if source or device is not None:
        device = resolve_device(device)
    if source:
        # The scorer converts one layer at a time. In float16, transformers keeps some layers in float32.
        model = pretrained.read_model(source, revision, "auto" if dtype in ("int8", "bfloat16") else dtype)
        revision = resolve_revision(source, revision)  # the tokenizer is read from the same commit
    elif not (hasattr(model, "config") and hasattr(model, "can_generate") and model.can_generate()):
        raise InputError(f"`model` must be a name, a directory or a language model, but is a {type(model).__name__}.")
    if model.config.is_encoder_decoder and model.main_input_name != "input_ids":
        raise InputError(f"This {model.config.model_type} model does not take text as input. Choose a language model.")
    tokenizer_origin = (model.name_or_path, revision) if tokenizer is None else (tokenizer, None)
    return Checkpoint(model, device, revision if source else None, *tokenizer_origin)


@hold_loading_lock()
def wrap_checkpoint(checkpoint: Checkpoint, dtype: Any) -> LanguageModel:
    """Build the scorer for a checkpoint. The result keeps no reference to `checkpoint.model`."""
    import torch

    from bothways.models.engine.causal import CausalScorer
    from bothways.models.engine.seq2seq import Seq2SeqScorer

    model, dtype_name = checkpoint.model, parse_dtype(dtype)
    causal = not model.config.is_encoder_decoder
    scorer_class = CausalScorer if causal else Seq2SeqScorer
    with silence_transformers():
        scorer = scorer_class(model, device=checkpoint.device, dtype=getattr(torch, dtype_name))
    context_length = scorer.architecture.context_length
    if context_length == UNLIMITED:
        context_length = _DEFAULT_CONTEXT_LENGTH if causal else DEFAULT_ENCODER_CONTEXT_LENGTH
    return LanguageModel(
        scorer,
        partial(build_encoder, checkpoint.tokenizer_source, checkpoint.tokenizer_revision, model.config, causal=causal),
        name=model.name_or_path or type(model).__name__,
        context_length=context_length,
        causal=causal,
        vocabulary_size=scorer.vocabulary_size,
        tokens_per_call=_choose_tokens_per_call(model, scorer.nodes_per_pass),
        revision=checkpoint.revision and f"{checkpoint.revision}/{parse_dtype(scorer.dtype)}",
    )


def parse_dtype(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"Unknown dtype {dtype!r}. Set `dtype` to one of: {', '.join(DTYPES)}.")
    return name


def resolve_dtype_name(device: Any, dtype: Any) -> str:
    """Return the dtype that a model on the resolved `device` uses: "int8" falls back to "float32" where unusable."""
    import torch

    from bothways.models.engine.linear import resolve_dtype

    activation_dtype, quantized = resolve_dtype(device, getattr(torch, parse_dtype(dtype)))
    return "int8" if quantized else parse_dtype(activation_dtype)


@hold_loading_lock()
def select_fast_dtype(device: str | None) -> str:
    """Return the fastest dtype that is safe for the default classifier's models on `device`.

    That is never float16, in which Flan-T5 overflows. So a GPU without bfloat16 instructions gets float32.
    """
    import_libraries()
    import torch

    resolved = resolve_device(device)
    if resolved.type == "cuda" and torch.cuda.get_device_capability(resolved) >= _MIN_BFLOAT16_CAPABILITY:
        return "bfloat16"
    return resolve_dtype_name(resolved, "int8")


def _choose_tokens_per_call(model: Any, nodes_per_pass: int) -> int:
    """Return the tokens of 2 to 32 passes. On a CPU the work is limited, since a killed job loses its current call."""
    active_parameters = model.num_parameters() / (3 if model.config.is_encoder_decoder else 1)
    max_tokens = _MAX_CPU_WORK_PER_CALL / active_parameters if nodes_per_pass <= 1024 else float("inf")
    return int(max(2 * nodes_per_pass, min(32 * nodes_per_pass, max_tokens)))


def resolve_device(name: Any) -> Any:
    import torch

    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
        return probe.device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"The device {name!r} cannot be used: {get_first_line(error)}") from error


@hold_loading_lock()
def build_encoder(source: Any, revision: str | None, config: Any, *, causal: bool) -> TextEncoder:
    return TextEncoder(pretrained.read_tokenizer(source, revision), config.get_text_config(), causal=causal)
