"""A DeBERTa-v3 sequence classifier that computes only what its logits depend on.

transformers projects all 512 relative positions again in every call, and computes padding and the whole last layer.
Here the positions are projected once, the linear layers see no padding, and the last layer computes the first token.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from math import sqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bothways.models.engine.encoder_layer import EncoderLayer, LayerFormat
from bothways.models.engine.layout import (
    PaddedLayout,
    build_layouts,
    concatenate_to_tensor,
    copy_to_device,
    join_rows,
    split_rows,
)
from bothways.models.engine.linear import pad_rows
from bothways.models.protocols import EncoderInput


class _Group(NamedTuple):
    """Consecutive sequences whose attention is computed as one padded batch."""

    layout: PaddedLayout
    mask: Tensor | None  # additive, of shape (sequence_count, 1, key_count)
    buckets: Tensor  # by query and key, the index of their relative position within `used`
    used: slice  # the range of relative positions that occur


class DebertaClassifier:
    """Takes ownership of the modules of `model`, and converts their weights one layer at a time."""

    @staticmethod
    def supports_model(model: Any) -> bool:
        config = model.config
        return bool(
            type(model).__name__ == "DebertaV2ForSequenceClassification"
            and getattr(config, "share_att_key", False)
            and config.relative_attention
            and sorted(config.pos_att_type or ()) == ["c2p", "p2c"]
            and not (config.position_biased_input or config.type_vocab_size or getattr(config, "conv_kernel_size", 0))
            and model.deberta.embeddings.embed_proj is None
        )

    def __init__(self, model: Any, layer_format: LayerFormat) -> None:
        embeddings, encoder, self._format = model.deberta.embeddings, model.deberta.encoder, layer_format
        # The table has more parameters than the layers of DeBERTa Base, so it keeps the checkpoint's dtype.
        self._embedding_table = embeddings.word_embeddings.weight.detach().to(layer_format.device)
        layers, encoder.layer = encoder.layer, nn.ModuleList()
        self._embedding_norm, self._encoder, self._pooler, self._classifier = map(
            layer_format.convert_module, (embeddings.LayerNorm, encoder, model.pooler, model.classifier)
        )
        positions = self._encoder.get_rel_embedding()
        self._span = len(positions) // 2
        self._layers = [_Layer(layers.pop(0), positions, layer_format) for _ in range(len(layers))]

    def __call__(self, inputs: Sequence[EncoderInput]) -> Tensor:
        """Return each input's logits."""
        device = self._format.device
        tokens = concatenate_to_tensor(chain.from_iterable(inputs), device)
        lengths = [len(first) + len(second) for first, second in inputs]
        groups = list(map(self._build_group, build_layouts(lengths, device, allow_padding=not self._format.quantized)))

        states = pad_rows(self._embedding_norm(self._embedding_table[tokens].to(self._format.dtype)))
        *inner_layers, last_layer = self._layers
        for layer in inner_layers:
            contexts = zip(groups, layer.attend(states, groups), strict=True)
            context = join_rows([group.layout.unpad(context) for group, context in contexts])
            states = layer.transform(pad_rows(context), states)
        context = join_rows(last_layer.attend(states, [group._replace(buckets=group.buckets[:1]) for group in groups]))
        first_states = states[copy_to_device(list(accumulate(lengths[:-1], initial=0)), device), None]
        logits: Tensor = self._classifier(self._pooler(last_layer.transform(context, first_states)))
        return logits

    def _build_group(self, layout: PaddedLayout) -> _Group:
        # The buckets are computed on the host, so that reading their range does not wait for the device.
        distances = self._encoder.get_rel_pos(torch.empty(layout.shape[1], 1, device="cpu"))[0]
        buckets = (distances + self._span).clamp(0, 2 * self._span - 1)
        used = slice(int(buckets.min()), int(buckets.max()) + 1)
        mask = layout.build_additive_mask(self._format.dtype)[:, None] if layout.is_padded else None
        return _Group(layout, mask, copy_to_device(buckets - used.start, self._format.device), used)


class _Layer(EncoderLayer):
    def __init__(self, layer: Any, positions: Tensor, layer_format: LayerFormat) -> None:
        attention, output = layer.attention.self, layer.attention.output
        self._head_count = attention.num_attention_heads
        self._scale = 1 / sqrt(3 * attention.attention_head_size)
        self._position_queries, self._position_keys = (  # (head_count, head_size, position_count)
            nn.functional.linear(positions, linear.weight.to(positions), linear.bias.to(positions))
            .mul_(self._scale)
            .T.unflatten(0, (self._head_count, -1))
            .contiguous()
            for linear in (attention.query_proj, attention.key_proj)
        )
        projections = attention.query_proj, attention.key_proj, attention.value_proj, output.dense
        super().__init__(layer, projections, output.LayerNorm, layer_format)

    def attend(self, states: Tensor, groups: list[_Group]) -> list[Tensor]:
        """Return each group's padded attention output, for the first `len(group.buckets)` tokens of each sequence."""
        return list(
            map(self._attend_group, split_rows(self.project(states), [group.layout for group in groups]), groups)
        )

    def _attend_group(self, projected: Tensor, group: _Group) -> Tensor:
        layout, mask, buckets, used = group
        batch_shape = (self._head_count, layout.shape[0])
        projected = layout.pad(projected).unflatten(2, (3, self._head_count, -1))
        queries, keys, values = projected.permute(2, 3, 0, 1, 4).contiguous()
        queries = queries[:, :, : len(buckets)]
        to_positions = (queries.flatten(1, 2) @ self._position_keys[..., used]).unflatten(1, (batch_shape[1], -1))
        from_positions = (keys.flatten(1, 2) @ self._position_queries[..., used]).unflatten(1, (batch_shape[1], -1))
        bias = to_positions.gather(3, buckets.expand(*batch_shape, -1, -1))
        bias += from_positions.gather(3, buckets.T.expand(*batch_shape, -1, -1)).mT
        if mask is not None:
            bias += mask
        context = nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=self._scale)
        return context.permute(1, 2, 0, 3).flatten(2)
