"""A private copy of a causal transformers model: the same weights, faster kernels, and a deferred output layer."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from bothways.models.engine.head import Head, SlicedHead, postprocess_logits
from bothways.models.engine.kernels import LastMLPFilter, get_linear_weight, install_kernels
from bothways.models.engine.linear import can_pack, is_half_precision_on_cpu
from bothways.models.engine.memory import release_mapped_pages
from bothways.models.engine.precision import use_exact_inference, use_float64_attention


def copy_with_shared_weights(
    model: Any, device: torch.device | None = None, dtype: torch.dtype | None = None, *, convert_linears: bool = True
) -> Any:
    """Copy a model's modules and config, but share each weight that is already on `device` with `dtype`.

    Without `convert_linears`, the 16-bit matrices of the inner linear layers are converted to float32 in each call
    instead. Layers that are about to be quantized then never have a float32 copy.
    """
    new_dtype = dtype if dtype != model.dtype else None
    keeps_linears = new_dtype and not convert_linears
    kept_ids = {id(layer.weight) for layer in _iter_half_precision_linears(model)} if keeps_linears else set()
    memo: dict[int, Any] = {}
    for weight in model.parameters():
        if type(weight) is nn.Parameter and weight.is_floating_point():
            converted = weight.detach().to(device, None if id(weight) in kept_ids else new_dtype)
            if converted.data_ptr() != weight.data_ptr():
                release_mapped_pages(weight)
            memo[id(weight)] = nn.Parameter(converted, requires_grad=False)
        else:
            memo[id(weight)] = weight  # quantized
    for buffer in model.buffers():
        # Buffers are never downcast, because rotary frequencies need float32.
        upcast = new_dtype == torch.float32 and buffer.is_floating_point()
        memo[id(buffer)] = buffer.to(device, new_dtype if upcast else None)
    copied = copy.deepcopy(model, memo).eval()
    if getattr(copied.config.get_text_config(), "attn_logit_softcapping", None):
        copied.config._attn_implementation = "eager"  # sdpa ignores the softcap
    elif copied.config._attn_implementation != "eager":
        copied.config._attn_implementation = "sdpa" if copied._supports_sdpa else "eager"
    if kept_ids:
        install_kernels(copied, packed=False, skip=None)
    return copied


def _iter_half_precision_linears(model: Any) -> Iterator[Any]:
    output_layer = model.get_output_embeddings()
    for layer in model.modules():
        weight = get_linear_weight(layer)
        if weight is not None and is_half_precision_on_cpu(weight) and layer is not output_layer:
            yield layer


class Network:
    """Computes the states that `head` converts to log-probabilities. It is not thread-safe: its scorer has the lock."""

    def __init__(self, model: Any, *, optimized: bool, pack_layers: bool = True) -> None:
        """Unless `optimized`, the copy keeps the model's own layers and computes the logits of every token."""
        self.model = copy_with_shared_weights(model)
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.attention: str = self.model.config._attn_implementation
        self._head_inputs: list[Tensor] = []
        self._quantized = False
        # transformers renamed this argument, and older versions silently ignore the new name.
        self._cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        packed = optimized and can_pack(self.device, self.dtype)
        output_layer = self.model.get_output_embeddings()
        if optimized:
            install_kernels(self.model, packed=packed and pack_layers, skip=output_layer)
        self._last_mlp = LastMLPFilter(self.model) if optimized else None
        self.head = self._defer_head(output_layer, packed) if optimized and type(output_layer) is nn.Linear else Head()

    def compute_states(
        self,
        tokens: Tensor,
        *,
        cache: Any = None,
        attention: str | None = None,
        output_indices: Tensor | None = None,
        **inputs: Any,
    ) -> Tensor:
        """Return one row per token of `tokens`, which has shape (batch_size, length).

        If `output_indices` is given, the other rows are undefined.
        """
        if cache is not None:
            inputs[self._cache_argument] = cache
        with use_exact_inference(self.device), use_float64_attention(enabled=self._quantized):
            self.model.config._attn_implementation = attention or self.attention
            if self._last_mlp:
                self._last_mlp.output_indices = output_indices
            logits = self.model(input_ids=tokens, use_cache=cache is not None, return_dict=True, **inputs).logits
            states: Tensor = self._head_inputs.pop() if self._head_inputs else logits
        return states.flatten(0, -2)

    def quantize_layers(self) -> None:
        """Run the linear layers in int8, except the output layer, whose errors would add directly to the logits."""
        install_kernels(self.model, packed=True, skip=self.model.get_output_embeddings(), quantized=True)
        self._quantized = True

    def create_cache(self) -> DynamicCache:
        """Return an empty cache of the type that the model uses for generation."""
        return DynamicCache(config=self.model.config)

    def _defer_head(self, layer: nn.Linear, packed: bool) -> Head:
        """Make the output layer capture its input, if `postprocess_logits` reproduces what the model does after it."""
        ramp = torch.linspace(-64, 64, layer.out_features, device=self.device).to(self.dtype).view(1, 1, -1)

        def capture_input(input: Tensor) -> Tensor:
            self._head_inputs[:] = [input]
            return ramp.clone()

        layer.forward = capture_input  # type: ignore[method-assign]
        with use_exact_inference(self.device):
            tokens = torch.zeros(1, 2, dtype=torch.long, device=self.device)
            actual = self.model(input_ids=tokens, use_cache=False, return_dict=True).logits.float()
        self._head_inputs.clear()
        softcap = getattr(self.model.config.get_text_config(), "final_logit_softcapping", None)
        scale = 1.0 if softcap else float(actual.flatten()[-1]) / 64
        expected = postprocess_logits(ramp.float(), scale, softcap)
        if actual.shape == expected.shape and expected.allclose(actual, rtol=8 * torch.finfo(self.dtype).eps):
            return SlicedHead(layer, scale, softcap, packed=packed)
        del layer.forward
        return Head()
