"""T5's cross-attention, in whichever of two multiplication orders is cheaper.

The usual order projects each encoder state s to a key: q . (K s). If the decoder has far fewer tokens than the
encoder, it is cheaper to absorb the projection into the query: (K^T q) . s. The same holds for the values.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from bothways.models.engine.layout import PaddedLayout
from bothways.models.engine.linear import ParallelLinears, build_parallel_linears

_PER_HEAD_MATMUL_COST = 2  # of an operation in one small matmul per head, relative to a prepacked matmul


class CrossAttentionWeights:
    """One layer's key and value weights, each of shape (head_count, head_dim, hidden_size)."""

    def __init__(self, keys: Tensor, values: Tensor, *, packed: bool, quantized: bool) -> None:
        self.keys, self.values, self._packed = keys, values, packed
        if quantized:  # the weights are never absorbed, so only their shapes are kept
            self.project = build_parallel_linears(self._flatten_weights(), packed=packed, quantized=True)
            self.keys, self.values = keys.to("meta", torch.float32), values.to("meta", torch.float32)

    @cached_property
    def project(self) -> ParallelLinears:
        """The key and value projections. They are packed on first use, because many tasks never need them."""
        return build_parallel_linears(self._flatten_weights(), packed=self._packed, quantized=False)

    def _flatten_weights(self) -> list[Tensor]:
        return [self.keys.flatten(0, 1), self.values.flatten(0, 1)]


# Maps queries to attention outputs, both of shape (node_count, head_count * head_dim).
type AttentionFunction = Callable[[CrossAttentionWeights, Tensor], Tensor]


class EncoderMemory:
    """The concatenated encoder outputs of a batch of contexts, and their keys and values once projected."""

    def __init__(self, states: Tensor, layout: PaddedLayout, *, absorb: bool) -> None:
        self._states, self._layout, self._absorb = states, layout, absorb
        self._projected: dict[CrossAttentionWeights, list[Tensor]] = {}

    def build_attention(self, context_indices: Tensor, branches: PaddedLayout) -> AttentionFunction:
        """Return the cross-attention in which branch i attends to context `context_indices[i]`."""
        build = self._build_absorbed_attention if self._absorb else self._build_projected_attention
        return build(context_indices, branches, self._layout.mask[context_indices])

    def _build_projected_attention(self, indices: Tensor, branches: PaddedLayout, mask: Tensor) -> AttentionFunction:
        def apply_attention(weights: CrossAttentionWeights, queries: Tensor) -> Tensor:
            head_count = len(weights.keys)
            if weights not in self._projected:
                states = self._states.to(weights.keys.dtype)
                self._projected[weights] = [
                    self._layout.split_heads(projected, head_count) for projected in weights.project(states)
                ]
            keys, values = (projected[indices] for projected in self._projected[weights])
            queries = branches.split_heads(queries, head_count)
            output = nn.functional.scaled_dot_product_attention(queries, keys, values, mask[:, None, None], scale=1.0)
            return branches.unpad(output.transpose(1, 2).flatten(2))

        return apply_attention

    def _build_absorbed_attention(self, indices: Tensor, branches: PaddedLayout, mask: Tensor) -> AttentionFunction:
        states = self._layout.pad(self._states)[indices]
        bias = torch.where(mask, 0.0, -torch.inf)[:, None].to(states.dtype)

        def apply_attention(weights: CrossAttentionWeights, queries: Tensor) -> Tensor:
            head_count, head_dim, hidden_size = weights.keys.shape
            queries = queries[: branches.token_count].float().view(-1, head_count, head_dim).transpose(0, 1)
            absorbed = branches.pad((queries @ weights.keys.float()).transpose(0, 1)).flatten(1, 2)
            output = torch.baddbmm(bias, absorbed, states.mT).softmax(dim=-1) @ states
            output = branches.unpad(output.view(len(states), -1, head_count, hidden_size)).transpose(0, 1)
            return (output @ weights.values.float().mT).transpose(0, 1).flatten(1)

        return apply_attention


def is_absorption_cheaper(node_count: int, context_lengths: list[int], weights: CrossAttentionWeights) -> bool:
    """Compare the two orders for `node_count` decoder nodes. The costs are in units of 4 * hidden_size operations."""
    head_count, head_dim = weights.keys.shape[:2]
    absorbed_cost = _PER_HEAD_MATMUL_COST * node_count * head_count * (head_dim + max(context_lengths))
    return absorbed_cost < sum(context_lengths) * head_count * head_dim
