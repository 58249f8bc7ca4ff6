"""Sentence embeddings from BERT, RoBERTa or MPNet, with no padding in the linear layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bothways.models.engine.encoder_layer import EncoderLayer, LayerFormat
from bothways.models.engine.layout import PaddedLayout, build_layouts, concatenate_to_tensor, join_rows, split_rows
from bothways.models.engine.linear import pad_rows
from bothways.models.protocols import EncoderInput, Pooling


class BertEmbedder:
    """Takes ownership of the modules of `model`, and converts their weights one layer at a time."""

    @staticmethod
    def supports_model(model: Any) -> bool:
        is_known = type(model).__name__ in ("BertModel", "RobertaModel", "XLMRobertaModel", "MPNetModel")
        return is_known and not getattr(model.config, "is_decoder", False)

    def __init__(self, model: Any, layer_format: LayerFormat, pooling: Pooling) -> None:
        self._format, self._pooling, self._head_count = layer_format, pooling, model.config.num_attention_heads
        layers, model.encoder.layer = model.encoder.layer, nn.ModuleList()
        self._embeddings, self._encoder = map(layer_format.convert_module, (model.embeddings, model.encoder))
        self._layers = [self._convert_layer(layers.pop(0)) for _ in range(len(layers))]

    def __call__(self, inputs: Sequence[EncoderInput]) -> Tensor:
        """Return each input's embedding. An input has no second text."""
        device, lengths = self._format.device, [len(tokens) for tokens, _ in inputs]
        batch = PaddedLayout(lengths, device)
        layouts = build_layouts(lengths, device, allow_padding=not self._format.quantized)
        biases = list(map(self._build_attention_bias, layouts))

        tokens = batch.pad(concatenate_to_tensor([tokens for tokens, _ in inputs], device))
        states = pad_rows(batch.unpad(self._embeddings(input_ids=tokens)))  # once for all linear layers
        for layer in self._layers:
            contexts = map(self._attend, split_rows(layer.project(states), layouts), layouts, biases)
            states = layer.transform(pad_rows(join_rows(list(contexts))), states)
        return pool_states(batch.pad(states), batch, self._pooling)

    def _convert_layer(self, layer: Any) -> EncoderLayer:
        if mpnet := getattr(layer.attention, "attn", None):
            return EncoderLayer(layer, (mpnet.q, mpnet.k, mpnet.v, mpnet.o), layer.attention.LayerNorm, self._format)
        attention, output = layer.attention.self, layer.attention.output
        projections = attention.query, attention.key, attention.value, output.dense
        return EncoderLayer(layer, projections, output.LayerNorm, self._format)

    def _build_attention_bias(self, layout: PaddedLayout) -> Tensor | None:
        """Return the additive padding mask, plus MPNet's bias by relative position."""
        bias = layout.build_additive_mask(self._format.dtype)[:, None, None] if layout.is_padded else None
        if not hasattr(self._encoder, "compute_position_bias"):
            return bias
        position_bias: Tensor = self._encoder.compute_position_bias(layout.mask[:1])  # it reads only the shape
        return position_bias if bias is None else position_bias + bias

    def _attend(self, projected: Tensor, layout: PaddedLayout, bias: Tensor | None) -> Tensor:
        queries, keys, values = layout.pad(projected).unflatten(2, (3, self._head_count, -1)).permute(2, 0, 3, 1, 4)
        context = nn.functional.scaled_dot_product_attention(queries, keys, values, bias)
        return layout.unpad(context.transpose(1, 2).flatten(2))


def pool_states(padded_states: Tensor, layout: PaddedLayout, pooling: Pooling) -> Tensor:
    """Return one float32 embedding of length 1 per sequence."""
    states = padded_states.float()
    pooled = states[:, 0] if pooling == "cls" else torch.einsum("blw,bl->bw", states, layout.mask.float())
    return nn.functional.normalize(pooled)
