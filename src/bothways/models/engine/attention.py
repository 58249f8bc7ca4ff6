"""Block-sparse attention over a trie, whose cost follows the number of keys that each node attends to."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from bothways.models.engine.linear import is_half_precision_on_cpu

TILED_ATTENTION = "bothways_tiled"


class TileKeys(NamedTuple):
    indices: Tensor  # (tile_count, key_count): the index in the KV cache of each column of the mask
    shared: range  # further indices, to which every node attends; only on a CPU and without gradients


def compute_tiled_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    *,
    tile_keys: Mapping[int, TileKeys],
    scaling: float | None = None,
    update_cache: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Attend from (1, heads, nodes, head_dim) to (1, key heads, keys, head_dim); return (1, nodes, heads, head_dim).

    `attention_mask` has shape (tile_count, 1, tile_size, key_count). The model selects it by layer type, so
    `tile_keys` is keyed by the mask's `data_ptr()`. If the model has no cache of its own, `update_cache` stores the
    new keys and values, and returns all.
    """
    if update_cache:
        key, value = update_cache(key, value)
    head_count, node_count = query.shape[1:3]
    tile_count, tile_size, key_count = attention_mask[:, 0].shape
    key_head_count = key.shape[1]
    group_size = head_count // key_head_count
    indices, shared = tile_keys[attention_mask.data_ptr()]
    dtype = torch.float32 if is_half_precision_on_cpu(query) else query.dtype

    def gather_tiles(states: Tensor) -> Tensor:
        if tile_count > 1 or key_count < states.shape[2]:
            states = states[0].index_select(1, indices.flatten())
            states = states.view(key_head_count, tile_count, key_count, -1).transpose(0, 1)
        return states.to(dtype)

    # Query heads that share a key head become extra rows of one query, which avoids repeating the keys.
    queries = nn.functional.pad(query[0], (0, 0, 0, tile_count * tile_size - node_count))
    queries = queries.reshape(key_head_count, group_size, tile_count, tile_size, -1)
    queries = queries.permute(2, 0, 1, 3, 4).flatten(2, 3).to(dtype)
    mask = (attention_mask if group_size == 1 else attention_mask.repeat(1, 1, group_size, 1)).to(dtype)
    tile_kv = gather_tiles(key), gather_tiles(value)
    if shared:
        shared_kv = [states[:, :, shared.start : shared.stop].to(dtype) for states in (key, value)]
        output = _attend_with_shared_prefix(queries, tile_kv, mask, shared_kv, scaling)
    else:
        output = nn.functional.scaled_dot_product_attention(queries, *tile_kv, mask, scale=scaling)
    output = output.unflatten(2, (group_size, tile_size)).permute(0, 3, 1, 2, 4)
    output = output.reshape(1, tile_count * tile_size, head_count, -1)
    return output[:, :node_count].to(query.dtype).contiguous(), None


def to_additive_mask(is_attended: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a boolean mask of (batch_size, nodes, keys) to the 4D form that every attention implementation takes."""
    is_masked = ~is_attended[:, None]
    return torch.zeros_like(is_masked, dtype=dtype).masked_fill_(is_masked, torch.finfo(dtype).min)


def _attend_with_shared_prefix(
    queries: Tensor, tile_kv: tuple[Tensor, Tensor], mask: Tensor, shared_kv: list[Tensor], scale: float | None
) -> Tensor:
    """Attend to the shared prefix from all tiles at once, without a copy or a mask, and merge the two softmaxes."""
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu  # unlike the public one, returns logsumexp
    tile_output, tile_logsumexp = attend(queries, *tile_kv, attn_mask=mask, scale=scale)
    results = attend(queries.transpose(0, 1).flatten(1, 2)[None], *shared_kv, scale=scale)
    shared_output, shared_logsumexp = (result[0].unflatten(1, (len(queries), -1)).transpose(0, 1) for result in results)
    return torch.lerp(tile_output, shared_output, (shared_logsumexp - tile_logsumexp).sigmoid_()[..., None])


AttentionInterface.register(TILED_ATTENTION, compute_tiled_attention)
