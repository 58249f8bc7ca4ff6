"""The arguments of `bothways.invert`, validated before a model is loaded."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from bothways.bayes.invert.support import BLANK
from bothways.errors import InputError
from bothways.models.tokenization import move_spaces

Method = Literal["auto", "enumerate", "sample"]
type Prior = Literal["model", "uniform"] | Mapping[str, float] | Iterable[float]

MAX_FREE_TOKENS = 32
DEFAULT_CHAT_MAX_LENGTH = 8


@dataclass
class Query:
    """After validation, exactly one of `length`, `pattern` and `candidates` is set, or else only `max_length`."""

    suffix: str
    length: int | None = None
    pattern: str | None = None
    candidates: Iterable[str] | None = None
    prior: Prior = "model"
    method: Method = "auto"
    tolerance: float = 0.01
    evaluations: int | None = None
    seconds: float | None = None
    seed: int = 0
    max_length: int | None = None
    chat: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.suffix, str) or not self.suffix:
            raise InputError(f"The suffix is {self.suffix!r:.80}. Give the text that follows, such as ' York City'.")
        support_names = ["length", "candidates", "max_length" if self.pattern is None else "pattern"]
        if len(names := [f"`{name}`" for name in support_names if getattr(self, name) is not None]) > 1:
            raise InputError(f"{' and '.join(names)} each set the support of the Prefix. Give only one.")
        if not names:
            self.length, self.max_length = (None, DEFAULT_CHAT_MAX_LENGTH) if self.chat else (1, None)
        self._validate_lengths()
        self._validate_search_settings()
        self.candidate_weights: dict[str, float] = {}  # the unnormalized prior, unless it is the model's
        if self.candidates is not None:
            self._normalize_candidates(self.candidates)
        elif not self.has_model_prior:
            raise InputError("`prior` applies only to `candidates`. Give those, or leave out `prior`.")
        elif self.pattern is not None:
            self._normalize_pattern(self.pattern)

    @property
    def has_model_prior(self) -> bool:
        return isinstance(self.prior, str) and self.prior == "model"

    def _validate_lengths(self) -> None:
        for name, value in (("length", self.length), ("max_length", self.max_length)):
            if value is not None and not (_is_number(value, Integral) and 1 <= value <= MAX_FREE_TOKENS):
                raise InputError(
                    f"`{name}` is {value!r}. Give a number of tokens from 1 to {MAX_FREE_TOKENS}; "
                    "for longer prefixes, give `pattern` or `candidates`."
                )

    def _validate_search_settings(self) -> None:
        if not isinstance(self.chat, bool):
            raise InputError(f"`chat` is {self.chat!r:.80}. Give True or False.")
        if self.method not in get_args(Method):
            raise InputError(f"`method` is {self.method!r}. Choose one of: {', '.join(get_args(Method))}.")
        if not (_is_number(self.tolerance, Real) and 0 <= self.tolerance < 1):
            raise InputError(f"`tolerance` is {self.tolerance!r}. Give a fraction below 1, such as 0.01 for 1%.")
        if self.evaluations is not None:
            require_integer("evaluations", self.evaluations, minimum=1)
        if self.seconds is not None and not (_is_number(self.seconds, Real) and 0 < self.seconds < math.inf):
            raise InputError(f"`seconds` is {self.seconds!r}. Give a number above 0, such as 60.")
        require_integer("seed", self.seed)

    def _normalize_pattern(self, pattern: str) -> None:
        blank_count = len(BLANK.findall(pattern)) if isinstance(pattern, str) else 0
        if not 1 <= blank_count <= MAX_FREE_TOKENS:
            raise InputError(
                f"`pattern` is {pattern!r:.80}, which has {blank_count} blanks. "
                f"Give it from 1 to {MAX_FREE_TOKENS}, each of three underscores, as in 'It was ___ .'"
            )
        if blank_count * (self.max_length or 1) > MAX_FREE_TOKENS:
            raise InputError(
                f"With `max_length={self.max_length}`, the {blank_count} blanks of `pattern` can exceed "
                f"{MAX_FREE_TOKENS} tokens. Give at most {MAX_FREE_TOKENS // blank_count}, or fewer blanks."
            )
        self.pattern, self.suffix = self._move_spaces(pattern)

    def _move_spaces(self, prefix: str) -> tuple[str, str]:
        """Move the trailing spaces of `prefix` to the suffix. In a chat, markup lies between, so drop them."""
        return (prefix.rstrip(" "), self.suffix) if self.chat else move_spaces(prefix, self.suffix)

    def _normalize_candidates(self, candidates: Iterable[str]) -> None:
        if isinstance(candidates, str) or not isinstance(candidates, Iterable):
            raise InputError(f"`candidates` is {candidates!r:.80}. Give a list of strings, such as ['New', 'Old'].")
        texts = list(candidates)
        if not texts:
            raise InputError("There are no candidates. Give at least one.")
        for text in texts:
            if not isinstance(text, str) or not text.strip(" "):
                raise InputError(f"{text!r:.80} cannot be a candidate. Each must be a string with some text in it.")
        if self.method == "sample" or self.evaluations or self.seconds:
            unused = "method" if self.method == "sample" else "evaluations" if self.evaluations else "seconds"
            raise InputError(f"A list of candidates is always summed exactly. Leave out `{unused}`.")
        weights = self._parse_prior(texts)
        by_suffix = {self._move_spaces(text)[1]: text for text in texts}
        if len(by_suffix) > 1:
            first, second, *_ = by_suffix.values()
            raise InputError(
                f"The candidates {first!r:.80} and {second!r:.80} end in different numbers of spaces, which belong to "
                "the suffix. Remove them, and begin the suffix with a space."
            )
        (self.suffix,) = by_suffix
        self.candidate_weights = {text.rstrip(" "): weight for text, weight in zip(texts, weights, strict=True)}
        self.candidates = list(self.candidate_weights)

    def _parse_prior(self, texts: list[str]) -> list[float]:
        if isinstance(self.prior, str) or not isinstance(self.prior, Iterable):
            if self.prior not in ("model", "uniform"):
                raise InputError(f"`prior` is {self.prior!r}. Give model, uniform, or a number per candidate.")
            return [1.0] * len(texts)
        self.prior = weights = self._align_prior(self.prior, texts)
        if len(weights) != len(texts):
            raise InputError(f"There are {len(texts):,} candidates but {len(weights):,} priors. Give one for each.")
        for text, weight in zip(texts, weights, strict=True):
            if not (_is_number(weight, Real) and 0 <= weight < math.inf):
                raise InputError(f"The prior of {text!r:.80} is {weight!r:.80}. Give a number, 0 or more.")
        if not any(weights):
            raise InputError("Every prior is 0. Give at least one candidate a prior above 0.")
        text, count = Counter(text.rstrip(" ") for text in texts).most_common(1)[0]
        if count > 1:
            raise InputError(f"The candidate {text!r:.80} is given a prior {count} times. List it once.")
        return [float(weight) for weight in weights]

    def _align_prior(self, prior: Any, texts: list[str]) -> list[Any]:
        """Align a dict, or a pandas Series with a string index, by key. Align anything else by position."""
        keys = list(prior.keys()) if hasattr(prior, "keys") else [None]
        if isinstance(prior, Mapping) or all(isinstance(key, str) for key in keys):
            if unmatched := set(keys) ^ set(texts):
                raise InputError(
                    f"{min(unmatched, key=str)!r:.80} is not in both `prior` and `candidates`. Name each in both."
                )
            return [prior[text] for text in texts]
        if isinstance(prior, set | frozenset) or isinstance(self.candidates, set | frozenset):
            raise InputError("A set has no order to pair `prior` with `candidates`. Give two lists, or a dict prior.")
        return list(prior)


def require_integer(name: str, value: Any, minimum: int = 0) -> None:
    if not (_is_number(value, Integral) and value >= minimum):
        raise InputError(f"`{name}` is {value!r}. Give an integer, {minimum} or more.")


def _is_number(value: object, number_type: type) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)
