"""Trains a tuned scorer's weights by gradient descent, through the same forward passes as scoring."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from bothways.errors import InputError
from bothways.models.engine.memory import PassSize
from bothways.models.engine.precision import use_exact_gradients
from bothways.models.engine.tuned_scorers import PromptTunedScorer, TunedScorer
from bothways.models.protocols import FloatArray, Request
from bothways.models.trie import find_shared_prefix

type Batch = Mapping[Request, float]  # each request's weight in the loss; the weights sum to 1

_MAX_GRADIENT_NORM = 1.0


@torch.inference_mode(False)
def train_weights(
    scorer: TunedScorer, batches: Sequence[Batch], learning_rate: float, report: Callable[[float], None]
) -> FloatArray:
    """Update `scorer.weights` in place, with one Adam step per batch, and return the loss of each step.

    The learning rate decays linearly to 0, and `report` is called with each loss. A request's loss is the mean
    negative log-likelihood of its continuation's tokens.
    """
    loss, losses = Loss(scorer), np.empty(len(batches))
    optimizer = torch.optim.Adam([scorer.weights], learning_rate)
    for step, batch in enumerate(batches):
        losses[step] = loss.backward(batch)
        gradient_norm = torch.nn.utils.clip_grad_norm_(scorer.weights, _MAX_GRADIENT_NORM)
        if not (np.isfinite(losses[step]) and gradient_norm.isfinite()):
            raise InputError(
                f"The loss or its gradient is not finite at step {step + 1}. "
                f'Try a `learning_rate` below {learning_rate:g}, and `dtype="float32"`.'
            )
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / len(batches))
        optimizer.step()
        report(losses[step])
    return losses


class Loss:
    """Accumulates a batch's gradient over micro-batches of about `micro_batch_tokens` beyond their shared prefix."""

    def __init__(self, scorer: TunedScorer, micro_batch_tokens: int = 768) -> None:
        self._scorer, self._micro_batch_size = scorer, PassSize(micro_batch_tokens)
        scorer.weights.requires_grad_()
        # Unless a soft prompt is tuned, the weights come after the last layer, so the states can be cached.
        self._state_cache: dict[Request, Tensor] | None = {}
        if isinstance(scorer, PromptTunedScorer):
            self._state_cache = None
            scorer.network.make_layers_differentiable()
            scorer.network.make_head_differentiable()

    def backward(self, batch: Batch) -> float:
        """Return the loss, and store its gradient in `weights.grad`."""
        return self._micro_batch_size.run_with_retries(partial(self._accumulate_gradient, batch))

    def _accumulate_gradient(self, batch: Batch) -> float:
        total_loss, self._scorer.weights.grad = 0.0, None
        for requests in _iter_micro_batches(batch, self._micro_batch_size.current):
            targets = np.array([token for request in requests for token in request.continuation])
            token_weights = [
                batch[request] / len(request.continuation) for request in requests for _ in request.continuation
            ]
            with use_exact_gradients(self._scorer.network.device):
                states = torch.cat(self._get_or_compute_states(requests))
                logprobs = self._scorer.network.head.compute_logprobs(states, np.arange(len(targets)), targets)
                loss = -(logprobs * logprobs.new_tensor(token_weights)).sum()
                loss.backward()
            total_loss += loss.item()
        return total_loss

    def _get_or_compute_states(self, requests: list[Request]) -> list[Tensor]:
        cache = {} if self._state_cache is None else self._state_cache
        if missing := [request for request in requests if request not in cache]:
            blocks = self._scorer.compute_state_blocks(missing)
            order = np.argsort(np.concatenate([block.positions for block in blocks]))
            states = torch.cat([block.states[block.rows] for block in blocks])[order]
            cache.update(zip(missing, states.split([len(request.continuation) for request in missing]), strict=True))
        return [cache[request] for request in requests]


def _iter_micro_batches(batch: Batch, max_tokens: int) -> Iterator[list[Request]]:
    """Split a batch, so that activation memory depends on its longest request and not on its size."""
    requests = sorted(batch)
    prefix_length = len(find_shared_prefix([request.context for request in requests]))
    lengths = [len(context) + len(continuation) - prefix_length for context, continuation in requests]
    for _, group in groupby(zip(np.cumsum(lengths) // max_tokens, requests, strict=True), itemgetter(0)):
        yield [request for _, request in group]
