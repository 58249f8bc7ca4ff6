"""A model with 16 tokens, and its reference posterior from one unoptimized forward pass over every sequence."""

import itertools
from collections import defaultdict
from functools import cache

import numpy as np
import torch
from scipy.special import logsumexp
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

import bothways
from tests import tiny

MERGES = [("a", "b"), ("b", "c"), ("ab", "c"), (" ", "a"), (" ", "b"), (" ", "c"), (" ", "d"), (" a", "b")]
TOKENS = ["<s>", "a", "b", "c", "d", "e", " ", ".", *map("".join, MERGES)]


@cache
def build_network():
    return tiny.build_causal_model("llama", vocab_size=len(TOKENS), num_hidden_layers=1, initializer_range=0.35)


@cache
def load_model():
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(TOKENS)}, MERGES))
    backend.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<s>")
    return bothways.load(build_network(), tokenizer=tokenizer)


def get_ids(*tokens):
    return tuple(map(TOKENS.index, tokens))


class ReferencePosterior:
    """Each layout is equally probable a priori, and lists the allowed tokens at each position of the Prefix."""

    def __init__(self, layouts, suffix):
        self.prefixes, scores = [], []
        for allowed_tokens in layouts:
            self.prefixes += (prefixes := list(itertools.product(*allowed_tokens)))
            sequences = torch.tensor([[0, *prefix, *suffix] for prefix in prefixes])
            with torch.no_grad():
                logits = torch.cat(
                    [build_network()(batch[:, :-1], use_cache=False).logits for batch in sequences.split(2048)]
                )
            logprobs = logits.double().log_softmax(-1).gather(2, sequences[:, 1:, None])[..., 0].numpy()
            scores.append([part.sum(axis=1) for part in np.hsplit(logprobs, [len(allowed_tokens)])])
        self.log_prior, self.log_likelihood = np.hstack(scores)
        self.log_joint_sum = logsumexp(self.log_prior + self.log_likelihood)
        self.log_prior -= logsumexp(self.log_prior)
        self.log_evidence = logsumexp(self.log_prior + self.log_likelihood)
        self.posterior = np.exp(self.log_prior + self.log_likelihood - self.log_evidence)
        self.by_ids = defaultdict(float)
        for prefix, probability in zip(self.prefixes, self.posterior, strict=True):
            self.by_ids[prefix] += probability

    def get_text_probability(self, text):
        return sum(
            probability for prefix, probability in self.by_ids.items() if "".join(TOKENS[t] for t in prefix) == text
        )

    def compute_distances(self, marginals):
        """Return the total variation distance at each position."""
        columns = itertools.zip_longest(*self.prefixes, fillvalue=len(TOKENS))
        expected = [np.bincount(column, self.posterior, len(TOKENS))[: len(TOKENS)] for column in columns]
        actual = [[dict(marginal).get(token, 0) for token in TOKENS] for marginal in marginals]
        return np.abs(np.subtract(expected, actual)).sum(axis=1) / 2


SUFFIX, SUFFIX_IDS = " dec.", get_ids(" d", "e", "c", ".")
PATTERN = "e ___ d___."
PATTERN_TOKENS = [
    get_ids("e"),
    get_ids(" a", " b", " c", " d", " ab"),
    get_ids(" d"),
    get_ids("a", "b", "c", "d", "e", ".", "ab", "bc", "abc"),
    get_ids("."),
]


TEXT_TOKENS = [token for token, text in enumerate(TOKENS) if text not in ("<s>", " ")]
# With two tokens in one of its blanks and one in the other, a prefix can fit this in two ways: "a d d d".
VARIABLE_PATTERN = "___ d ___"


@cache
def compute_reference(length=None, pattern=None, max_length=None):
    if pattern == VARIABLE_PATTERN:
        extras = [[TEXT_TOKENS] * count for count in range(max_length)]
        layouts = [[TEXT_TOKENS, *a, get_ids(" d"), PATTERN_TOKENS[1], *b] for a in extras for b in extras]
    elif pattern:
        assert (pattern, max_length) == (PATTERN, None)
        layouts = [PATTERN_TOKENS]
    else:
        layouts = [[range(len(TOKENS))] * count for count in ([length] if length else range(1, max_length + 1))]
    return ReferencePosterior(layouts, SUFFIX_IDS)


def invert_suffix(**settings):
    return bothways.invert(load_model(), SUFFIX, **settings)
