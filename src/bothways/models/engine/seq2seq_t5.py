"""A custom T5 forward pass, with no padding in its linear layers and a trie of continuations in its decoder."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bothways.models.engine.head import Head, SlicedHead
from bothways.models.engine.kernels import install_kernels
from bothways.models.engine.layout import PaddedLayout, build_layouts, concatenate_to_tensor, join_rows, split_rows
from bothways.models.engine.linear import ParallelLinears, TensorFunction, build_parallel_linears, pad_rows
from bothways.models.engine.memory import release_mapped_pages
from bothways.models.engine.network import copy_with_shared_weights
from bothways.models.engine.precision import use_float64_attention
from bothways.models.engine.seq2seq_cross_attention import CrossAttentionWeights, EncoderMemory, is_absorption_cheaper
from bothways.models.engine.seq2seq_stacks import Branch
from bothways.models.protocols import TokenIds


class _SelfAttention(NamedTuple):
    norm: TensorFunction
    qkv: ParallelLinears
    o: TensorFunction


class _CrossAttention(NamedTuple):
    norm: TensorFunction
    q: TensorFunction
    weights: CrossAttentionWeights
    o: TensorFunction


class _FeedForward(NamedTuple):
    norm: TensorFunction
    expand: ParallelLinears  # the gate, and in a gated layer also the values that it multiplies
    activation: TensorFunction
    down: TensorFunction

    def __call__(self, states: Tensor) -> Tensor:
        gate, *values = self.expand(self.norm(states))
        inner = self.activation(gate)
        return self.down(inner.mul_(values[0]) if values else inner)


class _Layer(NamedTuple):
    self_attention: _SelfAttention
    cross_attention: _CrossAttention | None
    feed_forward: _FeedForward


class _Stack(NamedTuple):
    layers: list[_Layer]
    final_norm: TensorFunction
    relative_bias: Tensor  # (head_count, 2 * max_distance + 1), by key position minus query position

    def build_attention_bias(self, positions: Tensor, mask: Tensor) -> Tensor:
        """Map positions (batch, length) and a mask (batch, queries, keys) to a bias (batch, heads, queries, keys)."""
        max_distance = self.relative_bias.shape[1] // 2
        distances = (positions[:, None, :] - positions[:, :, None]).clamp(-max_distance, max_distance)
        bias = self.relative_bias[:, distances + max_distance].transpose(0, 1)
        return torch.where(mask[:, None], bias, -torch.inf).contiguous()


class T5Stacks:
    """Keeps no reference to the model, so packed weights replace the loaded ones. The residual stream is float32."""

    max_branch_size = 96

    @staticmethod
    def supports_model(model: Any) -> bool:
        layers = [layer for layer in model.modules() if hasattr(layer, "in_features")]
        return model.config.model_type in ("t5", "mt5") and all(type(layer) is nn.Linear for layer in layers)

    def __init__(self, model: Any, *, packed: bool, quantized: bool) -> None:
        model, config = copy_with_shared_weights(model), model.config
        self._device, self._head_count = model.device, config.num_heads
        self._packed, self._quantized = packed, quantized
        install_kernels(model, packed=False, skip=None)  # for the activation functions
        self._embeddings = self._detach_weight(model.get_input_embeddings().weight)
        self._encoder, self._decoder = self._convert_stack(model.encoder), self._convert_stack(model.decoder)
        is_scaled = getattr(config, "scale_decoder_outputs", config.tie_word_embeddings and config.model_type == "t5")
        scale = config.d_model**-0.5 if is_scaled else 1.0
        self.head: Head = SlicedHead(model.lm_head, scale, None, packed=self._packed)
        self._head_dtype = model.lm_head.weight.dtype

    def run_encoder(self, contexts: Sequence[TokenIds]) -> list[Tensor]:
        lengths = [len(context) for context in contexts]
        positions = torch.arange(max(lengths), device=self._device)[None]
        biases = {
            layout: self._encoder.build_attention_bias(positions[:, : layout.shape[1]], layout.mask[:, None])
            for layout in build_layouts(lengths, self._device, allow_padding=not self._quantized)
        }
        states = self._embed_tokens(contexts)
        for layer in self._encoder.layers:
            states += self._run_self_attention(layer.self_attention, states, biases)
            states += layer.feed_forward(states)
        return PaddedLayout(lengths, self._device).split_sequences(self._encoder.final_norm(states))

    def build_memory(self, encoded: Sequence[Tensor], node_count: int) -> EncoderMemory:
        lengths, cross_attention = [len(states) for states in encoded], self._decoder.layers[0].cross_attention
        assert cross_attention
        # The order depends on the batch, and in int8 the two orders would give different scores.
        absorb = not self._quantized and is_absorption_cheaper(node_count, lengths, cross_attention.weights)
        return EncoderMemory(torch.cat(list(encoded)), PaddedLayout(lengths, self._device), absorb=absorb)

    def run_decoder(self, memory: EncoderMemory, branches: Sequence[Branch]) -> tuple[Tensor, Tensor]:
        layout = PaddedLayout([len(branch) for branch in branches], self._device)
        depths = layout.pad(concatenate_to_tensor([branch.trie.depths for branch in branches], self._device))
        subtree_ends = layout.pad(
            concatenate_to_tensor([branch.trie.subtree_ends for branch in branches], self._device)
        )
        nodes = torch.arange(depths.shape[1], device=self._device)
        is_ancestor = (nodes <= nodes[:, None]) & (nodes[:, None] < subtree_ends[:, None, :])
        bias = self._decoder.build_attention_bias(depths, is_ancestor | (nodes == 0))  # padding needs a key too
        context_indices = concatenate_to_tensor([[branch.context_index for branch in branches]], self._device)
        apply_attention = memory.build_attention(context_indices, layout)
        states = self._embed_tokens([branch.trie.tokens for branch in branches])
        with use_float64_attention(enabled=self._quantized):  # a trie's layout depends on the other continuations
            for self_attention, cross, feed_forward in self._decoder.layers:
                assert cross
                states += self._run_self_attention(self_attention, states, {layout: bias})
                states += cross.o(pad_rows(apply_attention(cross.weights, cross.q(cross.norm(states)))))
                states += feed_forward(states)
        states = self._decoder.final_norm(states)
        return states, states.to(self._head_dtype)

    def _run_self_attention(self, layer: _SelfAttention, states: Tensor, biases: dict[PaddedLayout, Tensor]) -> Tensor:
        """`biases` has the attention bias of each of the consecutive layouts of `states`."""
        projections, outputs = [split_rows(flat, list(biases)) for flat in layer.qkv(layer.norm(states))], []
        for (layout, bias), *qkv in zip(biases.items(), *projections, strict=True):
            queries, keys, values = (layout.split_heads(flat, self._head_count) for flat in qkv)
            output = nn.functional.scaled_dot_product_attention(queries, keys, values, bias, scale=1.0)
            outputs.append(layout.unpad(output.transpose(1, 2).flatten(2)))
        return layer.o(pad_rows(join_rows(outputs)))

    def _embed_tokens(self, sequences: Sequence[Any]) -> Tensor:
        return pad_rows(self._embeddings[concatenate_to_tensor(sequences, self._device)].float())

    def _convert_stack(self, stack: Any) -> _Stack:
        layers = []
        for block in stack.block:
            self_attention, *cross_attention, feed_forward = block.layer
            layers.append(
                _Layer(
                    self._convert_self_attention(self_attention),
                    self._convert_cross_attention(*cross_attention) if cross_attention else None,
                    self._convert_feed_forward(feed_forward),
                )
            )
        first_attention = stack.block[0].layer[0].SelfAttention
        max_distance = first_attention.relative_attention_max_distance
        bias = first_attention.compute_bias(max_distance + 1, 2 * max_distance + 1)[0, :, max_distance]
        return _Stack(layers, self._convert_norm(stack.final_layer_norm), bias.detach().float().clone())

    def _convert_self_attention(self, layer: Any) -> _SelfAttention:
        attention = layer.SelfAttention
        qkv = self._convert_linears(attention.q, attention.k, attention.v)
        return _SelfAttention(self._convert_norm(layer.layer_norm), qkv, self._convert_linear(attention.o))

    def _convert_cross_attention(self, layer: Any) -> _CrossAttention:
        attention = layer.EncDecAttention
        weights = (linear.weight for linear in (attention.k, attention.v))
        keys, values = (
            weight.unflatten(0, (self._head_count, -1))
            for weight in (weights if self._quantized else map(self._detach_weight, weights))
        )
        return _CrossAttention(
            self._convert_norm(layer.layer_norm),
            self._convert_linear(attention.q),
            CrossAttentionWeights(keys, values, packed=self._packed, quantized=self._quantized),
            self._convert_linear(attention.o),
        )

    def _convert_feed_forward(self, layer: Any) -> _FeedForward:
        dense = layer.DenseReluDense
        expand = self._convert_linears(*((dense.wi_0, dense.wi_1) if hasattr(dense, "wi_0") else (dense.wi,)))
        return _FeedForward(self._convert_norm(layer.layer_norm), expand, dense.act, self._convert_linear(dense.wo))

    def _convert_norm(self, layer: Any) -> TensorFunction:
        weight = self._detach_weight(layer.weight).float()
        return partial(nn.functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=layer.variance_epsilon)

    def _convert_linear(self, layer: nn.Linear) -> TensorFunction:
        linears = self._convert_linears(layer)
        return lambda inputs: linears(inputs)[0]

    def _convert_linears(self, *layers: nn.Linear) -> ParallelLinears:
        weights = [layer.weight for layer in layers]
        dtype = torch.float32 if self._quantized else weights[0].dtype
        linears = build_parallel_linears(weights, packed=self._packed, quantized=self._quantized)
        return lambda inputs: linears(inputs.to(dtype))

    def _detach_weight(self, weight: Tensor) -> Tensor:
        """Copy it if the other weights are packed: one view into a checkpoint would keep the whole file mapped."""
        if not self._packed:
            return weight.detach()
        copied = weight.detach().clone()
        release_mapped_pages(weight)
        return copied
