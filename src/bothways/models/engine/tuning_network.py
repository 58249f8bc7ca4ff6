"""Copies of a scorer and its network that tuning may modify and backpropagate through.

A copy shares every weight and packed linear layer with the original, which is never modified.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.head import SlicedHead
from bothways.models.engine.kernels import get_linear_weight
from bothways.models.engine.linear import TensorFunction, build_linear_backward, can_pack, is_half_precision_on_cpu
from bothways.models.engine.network import Network, copy_with_shared_weights
from bothways.models.engine.state_blocks import StateBlock
from bothways.models.protocols import Request
from bothways.models.trie import Path


class NetworkCopy(Network):
    """A network whose `model` and `head` may be modified."""

    def __init__(self, original: Network) -> None:
        vars(self).update(vars(original))
        self.model = copy_with_shared_weights(original.model)
        self.head = copy.copy(original.head)
        self._packed = can_pack(self.device, self.dtype)

    def make_head_differentiable(self) -> None:
        if isinstance(self.head, SlicedHead):
            # The gradients of a row's logits sum to 0, so the shift that SlicedHead removes has no effect here.
            weights = self.model.get_output_embeddings().weight.split(self.head.slice_size)
            self.head.linears = list(map(self._add_backward, self.head.linears, weights))

    def make_layers_differentiable(self) -> None:
        output_layer = self.model.get_output_embeddings()
        for layer in self.model.modules():
            if layer is not output_layer and (weight := get_linear_weight(layer)) is not None:
                layer.forward = self._add_backward(layer.forward, weight)
        self.model.forward = torch.inference_mode(False)(torch.enable_grad()(self.model.forward))

    def _add_backward(self, linear: TensorFunction, weight: Tensor) -> TensorFunction:
        """Autograd does not support packed weights, and would retain the float32 copy of a 16-bit weight."""
        if self._packed or is_half_precision_on_cpu(weight):
            return partial(_FrozenLinear.apply, linear, build_linear_backward(weight, packed=self._packed))
        return linear


class ScorerCopy(CausalScorer):
    """Runs the original's verified runners on a copy of its network, with separate prefix caches.

    It shares the original's lock, because the two networks share their hooks for the last MLP and the output layer.
    """

    network: NetworkCopy

    def __init__(self, original: CausalScorer) -> None:
        vars(self).update(vars(original))
        with self._lock:
            self.network = NetworkCopy(original.network)
        self._batch_runner = self._batch_runner.copy_for_tuning(self.network)
        self._trie_runner = self._trie_runner.copy_for_tuning(self.network) if self._trie_runner else None

    def compute_state_blocks(self, requests: Sequence[Request]) -> list[StateBlock]:
        """Return the states that predict the continuations' tokens."""
        with self._lock:
            return list(self._iter_state_blocks(list(map(Path.from_request, requests)), ()))


class _FrozenLinear(torch.autograd.Function):
    """A linear layer with a frozen weight. Its backward pass is one matmul, and needs no saved input."""

    @staticmethod
    def forward(context: Any, linear: TensorFunction, linear_backward: TensorFunction, inputs: Tensor) -> Tensor:
        context.linear_backward = linear_backward
        return linear(inputs).detach()  # autograd would forbid later in-place changes to a view

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.linear_backward(gradient)
