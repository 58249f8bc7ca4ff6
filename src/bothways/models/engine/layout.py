"""Converts between sequences, their concatenated rows, and padded batches."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor


class PaddedLayout:
    """Converts between concatenated sequences and a padded batch. If their lengths are equal, it returns views."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self._lengths, self._device = list(lengths), device
        self.shape, self.token_count = (len(lengths), max(lengths)), sum(lengths)
        self.is_padded = min(lengths) < max(lengths)
        self._is_token = np.arange(max(lengths)) < np.array(lengths)[:, None]

    @cached_property
    def mask(self) -> Tensor:
        """True for real tokens."""
        return copy_to_device(self._is_token, self._device)

    def build_additive_mask(self, dtype: torch.dtype) -> Tensor:
        return torch.zeros_like(self.mask, dtype=dtype).masked_fill_(~self.mask, -torch.inf)

    def pad(self, flat: Tensor) -> Tensor:
        rows = flat.index_select(0, self._pad_indices) if self.is_padded else flat[: self.token_count]
        return torch.unflatten(rows, 0, self.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._unpad_indices) if self.is_padded else padded.flatten(0, 1)

    def split_heads(self, flat: Tensor, head_count: int) -> Tensor:
        """Return a float32 attention input of shape (batch_size, head_count, length, head_dim)."""
        return torch.unflatten(self.pad(flat).float(), 2, (head_count, -1)).transpose(1, 2)

    def split_sequences(self, flat: Tensor) -> list[Tensor]:
        """Return copies, so that caching one sequence does not retain the whole batch."""
        return list(torch.ops.aten.split_with_sizes_copy(flat[: self.token_count], self._lengths))

    @cached_property
    def _pad_indices(self) -> Tensor:
        return copy_to_device(np.where(self._is_token.ravel(), self._is_token.cumsum() - 1, 0), self._device)

    @cached_property
    def _unpad_indices(self) -> Tensor:
        return copy_to_device(np.flatnonzero(self._is_token), self._device)


def build_layouts(lengths: Sequence[int], device: torch.device, *, allow_padding: bool) -> list[PaddedLayout]:
    """Return one layout for all sequences, or one per run of equal lengths.

    Padding changes the rounding errors of attention, which quantized layers would amplify.
    """
    groups = [lengths] if allow_padding else [list(group) for _, group in groupby(lengths)]
    return [PaddedLayout(group, device) for group in groups]


def split_rows(flat: Tensor, layouts: Sequence[PaddedLayout]) -> Sequence[Tensor]:
    """Return the rows of each of consecutive layouts."""
    counts = [layout.token_count for layout in layouts]
    return flat[: sum(counts)].split_with_sizes(counts)


def join_rows(parts: list[Tensor]) -> Tensor:
    """Concatenate, without copying a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def concatenate_to_tensor(sequences: Iterable[Iterable[int]], device: torch.device) -> Tensor:
    return copy_to_device(np.fromiter(chain.from_iterable(sequences), np.int64), device)


def copy_to_device(array: Any, device: torch.device) -> Tensor:
    """Unlike a plain copy to a CUDA device, this does not wait for the kernels that are already queued."""
    tensor = torch.as_tensor(array, device="cpu")
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
