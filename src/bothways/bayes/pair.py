"""The prior, the likelihood, the joint and the value-swapped likelihood of one pair, token by token."""

from typing import NamedTuple

from bothways.models.language_model import LanguageModel
from bothways.models.protocols import Request
from bothways.models.tokenization import move_spaces


class TokenScore(NamedTuple):
    id: int
    text: str
    log_probability: float  # conditional on the start token and all the tokens before it


class Quantity(NamedTuple):
    """P(`event` | `condition`), where each maps random variables to their values."""

    event: dict[str, str]
    condition: dict[str, str]
    tokens: list[TokenScore]

    @property
    def log_probability(self) -> float:
        return sum((token.log_probability for token in self.tokens), 0.0)


class PairScores(NamedTuple):
    prior: Quantity | None  # None for an encoder-decoder, as is `joint`
    likelihood: Quantity
    joint: Quantity | None
    swapped_likelihood: Quantity  # of `swap_values`; it is not the posterior


def swap_values(prefix: str, suffix: str) -> tuple[str, str]:
    """Exchange two texts, and leave the white space around them in place: ("New", " York") gives ("York", " New")."""
    first, second = prefix.strip(), suffix.strip()
    if not (first and second):
        return suffix, prefix
    return prefix.replace(first, second, 1), suffix.replace(second, first, 1)


def encode_pair(lm: LanguageModel, prefix: str, suffix: str) -> dict[str, Request]:
    """Return the requests for "likelihood", "swapped_likelihood" and, with a causal model, "prior"."""
    prefix, suffix = move_spaces(prefix, suffix)
    pairs = {"likelihood": (prefix, suffix), "swapped_likelihood": swap_values(prefix, suffix)}
    pairs |= {"prior": ("", prefix)} if lm.causal else {}
    return dict(zip(pairs, lm.requests(pairs.values()), strict=True))


def score_pair(lm: LanguageModel, prefix: str, suffix: str) -> PairScores:
    """Return each quantity as `lm.logprob` computes it. Trailing spaces of `prefix` move to `suffix`."""
    prefix, suffix = move_spaces(prefix, suffix)
    requests = encode_pair(lm, prefix, suffix)
    tokens = {
        name: [TokenScore(*token) for token in zip(ids, lm.encoder.decode_tokens(ids), scores.tolist(), strict=True)]
        for (name, (_, ids)), scores in zip(requests.items(), lm.score(requests.values()), strict=True)
    }
    swapped_prefix, swapped_suffix = swap_values(prefix, suffix)
    likelihood = Quantity({"Suffix": suffix}, {"Prefix": prefix}, tokens["likelihood"])
    swapped = Quantity({"Suffix": swapped_suffix}, {"Prefix": swapped_prefix}, tokens["swapped_likelihood"])
    if not lm.causal:
        return PairScores(None, likelihood, None, swapped)
    joint = Quantity({"Prefix": prefix, "Suffix": suffix}, {}, tokens["prior"] + likelihood.tokens)
    return PairScores(Quantity({"Prefix": prefix}, {}, tokens["prior"]), likelihood, joint, swapped)
