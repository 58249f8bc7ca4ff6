"""Faster replacements for a model's layers. They are numerically equivalent, unless they are quantized."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import FastGELUActivation, GELUTanh, NewGELUActivation
from transformers.pytorch_utils import Conv1D

from bothways.models.engine.linear import build_linear, is_half_precision_on_cpu

_GELU_SLOPE = 2 * sqrt(2 / pi)


def install_kernels(model: nn.Module, *, packed: bool, skip: nn.Module | None, quantized: bool = False) -> None:
    """Replace `forward` on the layers that have a faster kernel. The layers stay, as some models read their weights."""
    for layer in model.modules():
        if type(layer) in (NewGELUActivation, FastGELUActivation, GELUTanh):
            layer.forward = compute_tanh_gelu
            continue
        weight = get_linear_weight(layer)
        if layer is not skip and weight is not None and (packed or is_half_precision_on_cpu(weight)):
            layer.forward = build_linear(weight, layer.bias, packed=packed, quantized=quantized)  # type: ignore[arg-type]


def is_quantizable(model: Any) -> bool:
    """Return whether `use_float64_attention` makes the model's own forward pass give a row the same bits in any batch.

    Eager attention may use any operator. Convolutions and mixtures of experts, whose weights have more than two
    dimensions, are not covered either.
    """
    return model.config._attn_implementation == "sdpa" and all(weight.ndim <= 2 for weight in model.parameters())


def get_linear_weight(layer: nn.Module) -> Tensor | None:
    """Return the weight of a plain linear layer, with shape (out_features, in_features), or None for other layers."""
    if type(layer) is Conv1D:
        return layer.weight.T
    return layer.weight if type(layer) is nn.Linear else None


def compute_tanh_gelu(inputs: Tensor) -> Tensor:
    """(1 + tanh(u)) / 2 equals sigmoid(2u), and on a CPU torch's sigmoid is much faster than its tanh."""
    if not inputs.is_cpu or inputs.dtype != torch.float32 or inputs.requires_grad:
        return nn.functional.gelu(inputs, approximate="tanh")
    slopes = torch.addcmul(inputs.new_tensor(_GELU_SLOPE), inputs, inputs, value=0.044715 * _GELU_SLOPE)
    return slopes.mul_(inputs).sigmoid_().mul_(inputs)


class LastMLPFilter:
    """Restricts a model's last MLP to the output positions. No other position depends on its result."""

    def __init__(self, model: Any) -> None:
        self.output_indices: Tensor | None = None  # within a pass of one sequence; None selects all positions
        blocks = [block for block in model.get_decoder().modules() if isinstance(getattr(block, "mlp", 0), nn.Module)]
        if blocks and len(blocks) == getattr(model.config.get_text_config(), "num_hidden_layers", None):
            blocks[-1].mlp = _FilteredMLP(blocks[-1].mlp, lambda: self.output_indices)


class _FilteredMLP(nn.Module):
    def __init__(self, mlp: nn.Module, get_indices: Callable[[], Tensor | None]) -> None:
        super().__init__()
        self.wrapped, self._get_indices = mlp, get_indices

    def forward(self, *inputs: Any, **options: Any) -> Any:
        indices = self._get_indices()
        if indices is None or options or len(inputs) != 1 or inputs[0].shape[:-2] != (1,):
            return self.wrapped(*inputs, **options)
        outputs = self.wrapped(inputs[0].index_select(1, indices))
        states, *router_outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        states = torch.zeros_like(inputs[0], dtype=states.dtype).index_copy_(1, indices, states)
        return (states, *router_outputs) if isinstance(outputs, tuple) else states
