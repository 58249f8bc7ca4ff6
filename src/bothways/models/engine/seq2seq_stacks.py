"""The interface to an encoder-decoder's two stacks, and an implementation that is correct for any such model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from bothways.models.engine.head import Head
from bothways.models.engine.kernels import install_kernels
from bothways.models.engine.layout import PaddedLayout, concatenate_to_tensor
from bothways.models.engine.linear import can_pack
from bothways.models.engine.network import copy_with_shared_weights
from bothways.models.engine.precision import use_float64_attention
from bothways.models.protocols import TokenIds
from bothways.models.trie import Trie


@dataclass(frozen=True)
class Branch:
    """Continuations of one context, merged into a trie whose node 0 is the decoder's start token."""

    context_index: int  # within the batch of contexts that were encoded together
    continuations: list[TokenIds]
    trie: Trie

    def __len__(self) -> int:
        return len(self.trie)


class Stacks(Protocol):
    head: Head
    max_branch_size: int  # in nodes; with 0, each branch is a single sequence

    def run_encoder(self, contexts: Sequence[TokenIds]) -> list[Tensor]:
        """Return the encoder's output for each context, with one row per token."""

    def build_memory(self, encoded: Sequence[Tensor], node_count: int) -> Any:
        """Prepare encoder outputs for calls to `run_decoder` with `node_count` nodes in total."""

    def run_decoder(self, memory: Any, branches: Sequence[Branch]) -> tuple[Tensor, Tensor]:
        """Return the decoder's final states and the inputs of `head`, each with one row per node of every branch."""


class PaddedStacks:
    """Runs the model's own forward pass on padded batches."""

    max_branch_size = 0

    def __init__(self, model: Any, *, kernels: bool, quantized: bool = False) -> None:
        self._model = copy_with_shared_weights(model)
        self.head, self._quantized = Head(), quantized
        if kernels and model.dtype != torch.float16:  # in float16, T5 keeps some layers in float32
            skip = self._model.get_output_embeddings() if quantized else None
            install_kernels(self._model, packed=can_pack(model.device, model.dtype), skip=skip, quantized=quantized)

    def run_encoder(self, contexts: Sequence[TokenIds]) -> list[Tensor]:
        layout, tokens = self._pad_tokens(contexts)
        with use_float64_attention(enabled=self._quantized):
            states = self._model.get_encoder()(input_ids=tokens, attention_mask=layout.mask.long()).last_hidden_state
        return layout.split_sequences(layout.unpad(states))

    def build_memory(self, encoded: Sequence[Tensor], node_count: int) -> Any:
        layout = PaddedLayout([len(states) for states in encoded], self._model.device)
        return layout.pad(torch.cat(list(encoded))), layout.mask.long()

    def run_decoder(self, memory: Any, branches: Sequence[Branch]) -> tuple[Tensor, Tensor]:
        states, mask = (tensor[[branch.context_index for branch in branches]] for tensor in memory)
        layout, tokens = self._pad_tokens([branch.trie.tokens for branch in branches])
        with use_float64_attention(enabled=self._quantized):
            output = self._model(
                encoder_outputs=BaseModelOutput(last_hidden_state=states),
                attention_mask=mask,
                decoder_input_ids=tokens,  # right padding needs no mask, because no real token attends to it
                use_cache=False,
                output_hidden_states=True,
            )
        return layout.unpad(output.decoder_hidden_states[-1]), layout.unpad(output.logits)

    def _pad_tokens(self, sequences: Sequence[Any]) -> tuple[PaddedLayout, Tensor]:
        layout = PaddedLayout([len(sequence) for sequence in sequences], self._model.device)
        return layout, layout.pad(concatenate_to_tensor(sequences, self._model.device))
