"""Runs NLI and sentence-embedding models on batches of similar length."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bothways.errors import InputError
from bothways.models.engine.bert import BertEmbedder, pool_states
from bothways.models.engine.deberta import DebertaClassifier
from bothways.models.engine.encoder_layer import LayerFormat
from bothways.models.engine.kernels import install_kernels
from bothways.models.engine.layout import PaddedLayout
from bothways.models.engine.linear import can_pack, resolve_dtype
from bothways.models.engine.memory import PassSize, guard_model_allocation, release_free_memory
from bothways.models.engine.network import copy_with_shared_weights
from bothways.models.engine.precision import use_exact_inference, use_float64_attention
from bothways.models.protocols import EncoderInput, Pooling

type _ForwardPass = Callable[[Sequence[EncoderInput]], Tensor]
type _PassBuilder = Callable[[Any, LayerFormat], _ForwardPass]

_PROBES = (EncoderInput((1, 5, 6, 7, 2), (8, 9, 2)), EncoderInput((1, 4, 2), (3, 2)))
_VERIFIED_LAYER_COUNT = 2  # an inner layer and a last one
_MIN_PADDED_FILL = 0.8  # the fraction of real tokens in a batch whose padding is computed
# Padding changes the rounding errors of attention, which quantized layers would amplify. So short inputs get float64
# attention, and longer ones, for which that is slow, get batches of one length.
_MAX_FLOAT64_LENGTH = 64


class EncoderRunner:
    """Runs one call at a time. With `pooling` it returns sentence embeddings, and without it a classifier's logits."""

    @guard_model_allocation()
    def __init__(self, model: Any, pooling: Pooling | None, device: torch.device | None, dtype: torch.dtype) -> None:
        self._device = device or model.device
        self._dtype, self._quantized = resolve_dtype(self._device, dtype)
        self._pass_size = PassSize(1024 if self._device.type == "cpu" else 32_768)
        self._lock = threading.Lock()
        build_unpadded = _find_unpadded_pass(model, pooling)
        if build_unpadded and self._verify_unpadded_pass(build_unpadded, model, pooling):
            self.skips_padding, self._forward = True, self._build_unpadded(build_unpadded, model)
        else:
            self.skips_padding, self._forward = False, self._build_padded(model, pooling)

    def run(self, inputs: Sequence[EncoderInput]) -> NDArray[np.float32]:
        """Return one row per input. There must be at least one."""
        with self._lock:
            outputs = self._pass_size.run_with_retries(partial(self._run_batches, inputs))
        if self._device.type == "cpu":
            release_free_memory()
        if not np.isfinite(outputs).all():
            raise InputError(f'The model\'s arithmetic overflowed in {self._dtype}. Try `dtype="float32"`.')
        return outputs

    def _run_batches(self, inputs: Sequence[EncoderInput]) -> NDArray[np.float32]:
        lengths = [len(first) + len(second) for first, second in inputs]
        batches = list(self._iter_batches(lengths))
        with use_exact_inference(self._device):
            outputs = torch.cat([self._forward([inputs[index] for index in batch]) for batch in batches])
            rows: NDArray[np.float32] = outputs.float().cpu().numpy()[np.argsort(np.concatenate(batches))]
        return rows

    def _iter_batches(self, lengths: list[int]) -> Iterator[list[int]]:
        min_fill = 0 if self.skips_padding or self._device.type != "cpu" else _MIN_PADDED_FILL
        limits_padding = self._quantized and not self.skips_padding
        batch, token_count = list[int](), 0
        for index in np.argsort(lengths, kind="stable").tolist():
            padded_count = (len(batch) + 1) * lengths[index]
            is_wasteful = token_count > 128 and token_count + lengths[index] < min_fill * padded_count
            is_padded = token_count + lengths[index] < padded_count
            is_inexact = limits_padding and is_padded and lengths[index] > _MAX_FLOAT64_LENGTH
            if batch and (padded_count > self._pass_size.current or is_wasteful or is_inexact):
                yield batch
                batch, token_count = [], 0
            batch.append(index)
            token_count += lengths[index]
        yield batch

    def _build_unpadded(self, build: _PassBuilder, model: Any) -> _ForwardPass:
        layer_format = LayerFormat.for_model(model, self._device, self._dtype, quantized=self._quantized)
        with use_exact_inference(self._device):
            return build(copy_with_shared_weights(model), layer_format)

    def _build_padded(self, model: Any, pooling: Pooling | None) -> _ForwardPass:
        model = copy_with_shared_weights(model, self._device, self._dtype, convert_linears=not self._quantized)
        install_kernels(model, packed=can_pack(self._device, self._dtype), skip=None, quantized=self._quantized)
        return partial(_run_padded, model, pooling, quantized=self._quantized)

    def _verify_unpadded_pass(self, build: _PassBuilder, model: Any, pooling: Pooling | None) -> bool:
        """Return whether the custom forward pass matches the model's own on its first layers."""
        truncated = copy_with_shared_weights(model)
        del truncated.base_model.encoder.layer[_VERIFIED_LAYER_COUNT:]
        embeddings = truncated.get_input_embeddings()
        embeddings.weight.data = embeddings.weight.data[:16]  # converting the whole table would double the memory
        truncated = copy_with_shared_weights(truncated, self._device, torch.float32)
        probes = [EncoderInput(first) for first, _ in _PROBES] if pooling else _PROBES
        plain_format = LayerFormat(self._device, torch.float32, packed=False, quantized=False, is_uncopied=False)
        with use_exact_inference(self._device):
            expected = _run_padded(truncated, pooling, probes)
            return torch.allclose(build(truncated, plain_format)(probes), expected, atol=1e-4)


def _find_unpadded_pass(model: Any, pooling: Pooling | None) -> _PassBuilder | None:
    if pooling:
        return partial(BertEmbedder, pooling=pooling) if BertEmbedder.supports_model(model) else None
    return DebertaClassifier if DebertaClassifier.supports_model(model) else None


def _run_padded(
    model: Any, pooling: Pooling | None, inputs: Sequence[EncoderInput], *, quantized: bool = False
) -> Tensor:
    """Run the model's own forward pass."""
    layout = PaddedLayout([len(first) + len(second) for first, second in inputs], model.device)

    def pad(values: list[int], padding: int) -> Tensor:
        return layout.pad(torch.tensor(values, device=model.device)).masked_fill(~layout.mask, padding)

    arguments = {"attention_mask": layout.mask.long()}
    arguments["input_ids"] = pad(
        [token for pair in inputs for part in pair for token in part], model.config.pad_token_id or 0
    )
    if getattr(model.config, "type_vocab_size", 0) > 1:
        arguments["token_type_ids"] = pad([index for pair in inputs for index in (0, 1) for _ in pair[index]], 0)
    with use_float64_attention(enabled=quantized and layout.shape[1] <= _MAX_FLOAT64_LENGTH):
        output = model(**arguments, return_dict=True)
    return pool_states(output.last_hidden_state, layout, pooling) if pooling else torch.as_tensor(output.logits)
