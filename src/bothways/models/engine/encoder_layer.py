"""The part of a BERT-style encoder layer that is computed per token, and so needs no padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bothways.models.engine.linear import TensorFunction, build_fused_linear, build_uncopied_linear, can_pack

MAX_COPIED_PARAMETERS = 200_000_000  # a larger model, such as DeBERTa Large or mDeBERTa, gets no packed copy


class LayerFormat(NamedTuple):
    """The device, dtype and linear kernel of a model's layers."""

    device: torch.device
    dtype: torch.dtype
    packed: bool
    quantized: bool
    is_uncopied: bool  # whether each call converts the checkpoint's weights again

    @classmethod
    def for_model(cls, model: Any, device: torch.device, dtype: torch.dtype, *, quantized: bool) -> "LayerFormat":
        packed = can_pack(device, dtype)
        is_large = model.num_parameters() > MAX_COPIED_PARAMETERS and model.device.type == "cpu"
        return cls(device, dtype, packed, quantized, is_large and packed and dtype == torch.float32 and not quantized)

    def convert_linears(self, *layers: nn.Linear) -> TensorFunction:
        """Return one function that concatenates the outputs of `layers`."""
        weights = [layer.weight for layer in layers]
        bias = torch.cat([layer.bias for layer in layers]).to(self.device, self.dtype)
        if self.is_uncopied:
            return build_uncopied_linear(weights, bias)
        return build_fused_linear(weights, bias, self.device, self.dtype, packed=self.packed, quantized=self.quantized)

    def convert_module(self, module: nn.Module) -> Any:
        return module.to(self.device, self.dtype)


class EncoderLayer:
    """A layer that normalizes after each residual connection. Its owner computes the attention."""

    def __init__(
        self, layer: Any, projections: Sequence[nn.Linear], norm: nn.Module, layer_format: LayerFormat
    ) -> None:
        """`projections` are the attention's query, key, value and output layers, and `norm` follows them."""
        self.project = layer_format.convert_linears(*projections[:3])
        self._attention_output = layer_format.convert_linears(projections[3])
        self._expand = layer_format.convert_linears(layer.intermediate.dense)
        self._output = layer_format.convert_linears(layer.output.dense)
        self._attention_norm, self._output_norm = map(layer_format.convert_module, (norm, layer.output.LayerNorm))
        self._activate = layer.intermediate.intermediate_act_fn

    def transform(self, context: Tensor, states: Tensor) -> Tensor:
        """Return the layer's output, given its input `states` and the result of attention on `project(states)`."""
        states = self._attention_norm(self._attention_output(context).add_(states))
        output: Tensor = self._output_norm(self._output(self._activate(self._expand(states))).add_(states))
        return output
