"""The language-model head, evaluated only at scored positions and one slice of the vocabulary at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bothways.models.engine.linear import build_linear, pad_rows
from bothways.models.protocols import IntArray


class Head:
    """Converts states to float32 log-probabilities. In this base class, the states are the model's logits."""

    def compute_distributions(self, states: Tensor) -> Tensor:
        """Return log-probabilities of shape (len(states), vocabulary_size)."""
        return states.float().log_softmax(dim=1)

    def compute_logprobs(self, states: Tensor, rows: IntArray, tokens: IntArray) -> Tensor:
        """Return a tensor whose entry i is the log-probability of tokens[i] after states[rows[i]]."""
        return self.compute_distributions(states)[rows, tokens]

    def score_tokens(
        self, states: Tensor, rows: IntArray, tokens: IntArray, *, check_argmax: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return `compute_logprobs` as an array, and whether each token is the argmax (False unless checked)."""
        if not check_argmax:
            return self.compute_logprobs(states, rows, tokens).cpu().numpy(), np.zeros(len(tokens), dtype=bool)
        logprobs, is_argmax = self._compute_logprobs_and_argmax(states, rows, tokens)
        return logprobs.cpu().numpy(), is_argmax.cpu().numpy()

    def _compute_logprobs_and_argmax(self, states: Tensor, rows: IntArray, tokens: IntArray) -> tuple[Tensor, Tensor]:
        distributions = self.compute_distributions(states)
        logprobs = distributions[rows, tokens]
        return logprobs, logprobs >= distributions.amax(dim=1)[rows]


class SlicedHead(Head):
    """The states are the output layer's inputs, so the full logits of a pass are never materialized."""

    def __init__(self, layer: nn.Linear, scale: float, softcap: float | None, *, packed: bool) -> None:
        slice_size = 2048 if layer.weight.device.type == "cpu" else 8192  # on a CPU, a slice fits in the cache
        weights: Iterable[Tensor] = layer.weight.split(slice_size)
        biases = [None] * -(-layer.out_features // slice_size) if layer.bias is None else layer.bias.split(slice_size)
        if not softcap and (packed or layer.weight.dtype != torch.float32):
            # Softmax is invariant to a common shift, which in GPT-2 is large and costs every logit precision.
            # Removing it needs a copy of the weight: packing makes one anyway, and 16 bits need the precision.
            shift = layer.weight.mean(dim=0)
            weights = (weight - shift for weight in weights)
        self.linears = [build_linear(*pair, packed=packed) for pair in zip(weights, biases, strict=True)]
        self.slice_size, self.scale, self.softcap = slice_size, scale, softcap

    def compute_distributions(self, states: Tensor) -> Tensor:
        return torch.cat(list(self.iter_logit_slices(states)), dim=1).log_softmax(dim=1)

    def compute_logprobs(self, states: Tensor, rows: IntArray, tokens: IntArray) -> Tensor:
        return _gather_logprobs(self.iter_logit_slices(states), rows, tokens, states.device)[0]

    def iter_logit_slices(self, states: Tensor) -> Iterator[Tensor]:
        """Yield the float32 logits of consecutive slices of the vocabulary."""
        padded_states = pad_rows(states)  # once for all slices
        for linear in self.linears:
            yield postprocess_logits(linear(padded_states)[: len(states)].float(), self.scale, self.softcap)

    def _compute_logprobs_and_argmax(self, states: Tensor, rows: IntArray, tokens: IntArray) -> tuple[Tensor, Tensor]:
        maxima = []

        def record_maxima() -> Iterator[Tensor]:
            for logits in self.iter_logit_slices(states):
                maxima.append(logits.amax(dim=1))
                yield logits

        logprobs, logits = _gather_logprobs(record_maxima(), rows, tokens, states.device)
        return logprobs, logits >= torch.stack(maxima).amax(dim=0)[rows]


def postprocess_logits(logits: Tensor, scale: float, softcap: float | None) -> Tensor:
    """Apply what some models do after the output layer: Cohere and Granite scale, and Gemma 2 soft-caps."""
    if scale != 1:
        logits = logits * scale
    return softcap * (logits / softcap).tanh() if softcap else logits


def _gather_logprobs(
    logit_slices: Iterable[Tensor], rows: IntArray, tokens: IntArray, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the log-probability and the logit of each token in its row, with one slice in memory at a time."""
    order = np.argsort(tokens)
    tokens = tokens[order]
    row_index, token_index, inverse_order = (
        torch.as_tensor(array, device=device) for array in (rows[order], tokens, np.argsort(order))
    )
    gathered, slice_normalizers = [], []
    offset = 0
    for logits in logit_slices:
        in_slice = slice(*np.searchsorted(tokens, [offset, offset + logits.shape[1]]))
        gathered.append(logits[row_index[in_slice], token_index[in_slice] - offset])
        # The logsumexp, through the fused log_softmax, which is faster than torch.logsumexp.
        slice_normalizers.append(logits[:, 0] - logits.log_softmax(dim=1)[:, 0])
        offset += logits.shape[1]
    token_logits, normalizers = torch.cat(gathered), torch.stack(slice_normalizers).logsumexp(dim=0)
    return (token_logits - normalizers[row_index]).clamp_(max=0)[inverse_order], token_logits[inverse_order]
