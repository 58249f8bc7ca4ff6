"""Reads models and tokenizers from a directory or the hub, without log output, pickles or remote code.

Files in the hub's cache are used without revalidation. The hub is contacted only for missing files.
"""

import copy
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from bothways.errors import InputError, get_first_line
from bothways.models.libraries import disable_conversion, hold_loading_lock, silence_hub, silence_transformers
from bothways.models.source import expand_user, find_cached_commit, is_hub_model, require_on_hub


@hold_loading_lock()
def read_model(source: str, revision: str | None, dtype: Any, auto_class: Any = None) -> Any:
    """Return the model at `source`, which must have safetensors weights for all of its parameters.

    Without `auto_class`, it must be a language model.
    """
    with _translate_load_errors(source):
        load = partial(_load_model, dtype=dtype, auto_class=auto_class)
        model, loading_info = _read_cache_first(load, source, revision)
    if missing_keys := [
        key for key in loading_info["missing_keys"] if not (auto_class and _is_unused_pooler_weight(key, model))
    ]:
        subject = "its architecture" if auto_class else "a language model"
        remedy = "Check its files" if auto_class else "Choose a causal language model, such as openai-community/gpt2"
        raise InputError(
            f"{source!r} lacks weights that {subject} needs, such as {min(missing_keys)}, so its scores would be "
            f"random. {remedy}."
        )
    return model


@hold_loading_lock()
def read_model_config(source: str, revision: str | None) -> Any:
    """Return the config of the model at `source`, without downloading its weights."""
    from transformers import AutoConfig

    with _translate_load_errors(source):
        return _read_cache_first(AutoConfig.from_pretrained, source, revision)


@hold_loading_lock()
def read_json(source: str, revision: str | None, file_name: str) -> Any:
    """Return the content of a JSON file of the model at `source`, or None if it has no such file."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    with _translate_load_errors(source), silence_hub():
        path: Any = Path(source, file_name)
        if not Path(source).is_dir() and (path := try_to_load_from_cache(source, file_name, revision=revision)) is None:
            require_on_hub(source, revision)
            with suppress(errors.RemoteEntryNotFoundError):
                path = hf_hub_download(source, file_name, revision=revision)
        return json.loads(Path(path).read_bytes()) if isinstance(path, str | Path) and Path(path).is_file() else None


@hold_loading_lock()
def read_tokenizer(source: Any, revision: str | None = None) -> Any:
    """Return a tokenizer that the caller may modify. A `source` that is a loaded tokenizer is copied."""
    if not isinstance(source, str | os.PathLike):
        return copy.deepcopy(source)
    try:
        return _read_cache_first(_load_tokenizer, expand_user(source), revision)
    except OSError as error:
        raise InputError(
            "The model's tokenizer could not be loaded. Save one in the model's directory, "
            f"or pass it as bothways.load(model, tokenizer=...). ({error})"
        ) from error


@hold_loading_lock()
def read_text_config(source: str) -> Any:
    """Return the text model's config that is stored with the tokenizer at `source`, or None."""
    from transformers import AutoConfig

    with suppress(OSError, ValueError):  # if there is one, read_tokenizer has downloaded it
        return _read_pretrained(AutoConfig.from_pretrained, expand_user(source), None).get_text_config()
    return None


def _is_unused_pooler_weight(weight_name: str, model: Any) -> bool:
    """A sentence embedding is pooled from the token states, without the model's own pooler."""
    return weight_name.startswith("pooler.") and model.base_model is model


@contextmanager
def _translate_load_errors(source: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        if "file named model.safetensors" in str(error):
            raise InputError(
                f"The model {source!r} could not be loaded: it has no safetensors weights, and pickled weights are "
                "never read. Choose another model, or load this one with transformers and pass the object."
            ) from error
        remedy = "Check its files." if Path(source).is_dir() else "Check its files on the hub."
        raise InputError(f"The model {source!r} could not be loaded. {remedy} ({get_first_line(error)})") from error


def _read_cache_first(load: Callable[..., Any], source: str, revision: str | None) -> Any:
    """`load` takes the arguments of `from_pretrained`, and raises OSError if a file is missing."""
    try:
        return _read_pretrained(load, source, revision)
    except OSError:
        if not is_hub_model(source):
            raise
    require_on_hub(source, revision)
    return _read_pretrained(load, source, revision, download=True)


def _read_pretrained(load: Callable[..., Any], source: str, revision: str | None, *, download: bool = False) -> Any:
    with silence_transformers(), disable_conversion():
        return load(source, revision=revision, local_files_only=not download, trust_remote_code=False)


def _load_model(source: str, *, dtype: Any, auto_class: Any, **options: Any) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(source, **options)
    if not auto_class and any(name.endswith("Classification") for name in config.architectures or ()):
        raise InputError(
            f"{source!r} was trained as a classifier, so it gives no probability to a text. "
            "Choose a language model, such as google/flan-t5-base."
        )
    if not options["local_files_only"]:
        # Download the tokenizer before the weights, so that an interrupted download never looks complete.
        with suppress(OSError):
            _load_tokenizer(source, **options)
    auto_class = auto_class or _choose_auto_class(config)
    return auto_class.from_pretrained(source, dtype=dtype, use_safetensors=True, output_loading_info=True, **options)


def _choose_auto_class(config: Any) -> Any:
    """Prefer the text-only class, which skips the weights of other modalities."""
    import transformers

    text_class: Any = transformers.AutoModelForCausalLM
    text_configs = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.is_encoder_decoder:
        text_class = transformers.AutoModelForSeq2SeqLM
        text_configs = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    if type(config) not in text_configs and type(config) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
        return transformers.AutoModelForMultimodalLM
    return text_class


def _load_tokenizer(source: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
    except Exception as error:  # tokenizers raises a bare Exception for a damaged file
        raise OSError(get_first_line(error)) from error
    # Without a vocabulary file, transformers builds a tokenizer that has little more than the special tokens.
    file_names = ["tokenizer.json", *tokenizer.vocab_files_names.values()]
    is_missing = is_hub_model(source) and not any(
        find_cached_commit(source, options["revision"], name) for name in file_names
    )
    if len(tokenizer) <= len(tokenizer.all_special_ids) or (is_missing and tokenizer.is_fast):
        raise OSError(f"{source!r} has no tokenizer files.")
    return tokenizer
