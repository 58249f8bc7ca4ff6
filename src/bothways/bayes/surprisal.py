"""`bothways.score`: the log-probability and surprisal of many texts or pairs, by row, token or word."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from bothways.bayes.pair import encode_pair
from bothways.bayes.words import score_words
from bothways.config.settings import ScoreUnit
from bothways.data.cells import unwrap_value
from bothways.errors import InputError
from bothways.inference.batching import iter_batches
from bothways.models.language_model import LanguageModel
from bothways.models.loading import load
from bothways.models.protocols import Request
from bothways.models.tokenization import estimate_max_characters
from bothways.progress import ProgressCallback, show_interactive_progress

type Pair = tuple[str, str]  # (prefix, suffix)
type ScoreRow = dict[str, Any]

_UNIT_COLUMNS: dict[str, dict[str, type]] = {
    "row": {"token_count": int},
    "token": {"position": int, "token": str, "token_id": int},
    "word": {"position": int, "word": str, "token_count": int},
}


def score(lm: Any, texts: Iterable[Any], *, unit: ScoreUnit = "row", bits: bool = False) -> list[ScoreRow]:
    """Score sentences, or suffixes after their prefixes, as `bothways score FILE` does.

    Args:
        lm: A model, in any form that `bothways.load` takes.
        texts: Strings, or (prefix, suffix) pairs of strings. Spaces count, and none is added.
        unit: "row", "token" or "word". A word's probability includes that of the white space or end after it.
        bits: Whether logarithms are to base 2. By default they are natural, in nats.

    Returns:
        One dict per unit, with `prefix`, `suffix` and the columns in docs/scoring.md. `pandas.DataFrame` takes it.
    """
    if unit not in get_args(ScoreUnit):
        raise InputError(f"`unit` cannot be {unit!r}. Give {', '.join(get_args(ScoreUnit))}.")
    pairs = _to_pairs(texts)
    job = ScoringJob(load(lm), pairs, unit, bits)
    with show_interactive_progress(len(pairs), "Scoring", "rows") as advance:
        return [
            {"prefix": prefix, "suffix": suffix, **row}
            for (prefix, suffix), rows in zip(pairs, job.iter_rows(advance), strict=True)
            for row in rows
        ]


class _EncodedPair(NamedTuple):
    requests: dict[str, Request]  # as from `encode_pair`; empty if the pair cannot be scored
    note: str = ""


@dataclass(frozen=True)
class ScoringJob:
    lm: LanguageModel
    pairs: Sequence[Pair]
    unit: ScoreUnit
    bits: bool

    def __post_init__(self) -> None:
        if not any(prefix.strip() for prefix, _ in self.pairs) and self.pairs:
            self.lm.require_prior("A text with no prefix")

    @property
    def columns(self) -> dict[str, type]:
        """The name and type of each output column."""
        names = ["log_probability", "surprisal"]
        if self.unit == "row" and any(prefix for prefix, _ in self.pairs):
            names += [*["log_prior", "log_joint"] * self.lm.causal, "log_swapped_likelihood"]
        return {"row": int, **_UNIT_COLUMNS[self.unit], **dict.fromkeys(names, float), "note": str}

    def iter_rows(self, advance: ProgressCallback) -> Iterator[list[ScoreRow]]:
        """Yield the output rows of each pair. A pair that cannot be scored has one, with a note and no scores."""
        max_cost, columns, row_number = self.lm.tokens_per_call, self.columns, 0
        for batch in iter_batches(map(self._encode_pair, self.pairs), _count_tokens, max_cost // 16, max_cost):
            results = iter(self._score_batch([requests for requests, _ in batch if requests]))
            for requests, note in batch:
                row_number += 1
                yield [
                    self._build_row(columns, {"row": row_number, "position": position, "note": note, **cells})
                    for position, cells in (enumerate(next(results), 1) if requests else [(None, {})])
                ]
            advance(len(batch))

    def _encode_pair(self, pair: Pair) -> _EncodedPair:
        lm, (prefix, suffix) = self.lm, pair
        suffix = suffix.rstrip() if self.unit == "word" else suffix
        if not (suffix if lm.causal else suffix.strip()):
            return _EncodedPair({}, "the text is empty")
        if not (lm.causal or prefix.strip()):
            return _EncodedPair({}, "an encoder-decoder needs a prefix")
        too_long = _EncodedPair({}, f"it exceeds the model's context length of {lm.context_length:,} tokens")
        if max(len(prefix), len(suffix)) > estimate_max_characters(lm.context_length):
            return too_long
        if self.unit == "row" and prefix.strip() and suffix.strip():
            requests = encode_pair(lm, prefix, suffix)
        else:
            requests = {"likelihood": lm.requests([(prefix, suffix)])[0]}
        # A decoder also reads its start token, which takes one position.
        lengths = (
            len(context + ids) if lm.causal else max(len(context), len(ids) + 1) for context, ids in requests.values()
        )
        if max(lengths) > lm.context_length:
            return too_long
        context, ids = requests["likelihood"]
        if len(ids) == (0 if lm.causal else len(lm.encoder.start_ids)):
            return _EncodedPair({}, "the text has no tokens")
        has_unknown = lm.encoder.unknown_id in (*context[len(lm.encoder.start_ids) :], *ids)
        return _EncodedPair(requests, "the tokenizer lacks some of its characters" * has_unknown)

    def _score_batch(self, batch: list[dict[str, Request]]) -> list[list[ScoreRow]]:
        """Return the cells of each unit of each pair, with logarithms in nats."""
        requests = [request for by_name in batch for request in by_name.values()]
        if not requests:
            return []
        if self.unit == "word":
            names = ("word", "token_count", "log_probability")
            return [[dict(zip(names, word, strict=True)) for word in words] for words in score_words(self.lm, requests)]
        results = iter(self.lm.score(requests))
        if self.unit == "token":
            return [
                [
                    {"token": text, "token_id": token, "log_probability": value}
                    for token, text, value in zip(ids, self.lm.encoder.decode_tokens(ids), scores.tolist(), strict=True)
                ]
                for (_, ids), scores in zip(requests, results, strict=True)
            ]
        rows = []
        for by_name in batch:
            cells: ScoreRow = {f"log_{name}": float(next(results).sum()) for name in by_name}
            cells["log_probability"] = cells.pop("log_likelihood")
            cells["token_count"] = len(by_name["likelihood"].continuation)
            if "log_prior" in cells:
                cells["log_joint"] = cells["log_prior"] + cells["log_probability"]
            rows.append([cells])
        return rows

    def _build_row(self, columns: Iterable[str], cells: ScoreRow) -> ScoreRow:
        if "log_probability" in cells:
            cells["surprisal"] = -cells["log_probability"]
        divisor = math.log(2) if self.bits else 1
        return {name: value / divisor if isinstance(value := cells.get(name), float) else value for name in columns}


def _count_tokens(pair: _EncodedPair) -> int:
    return 1 + sum(len(context) + len(ids) for context, ids in pair.requests.values())


def _to_pairs(texts: Any) -> list[Pair]:
    if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise InputError(
            f"`texts` cannot be one {type(texts).__name__}. Pass a list or column of strings, or pairs such as "
            "zip(prefixes, suffixes)."
        )
    pairs = []
    for row in texts.to_pylist() if hasattr(texts, "to_pylist") else texts:
        is_pair = isinstance(row, Iterable) and not isinstance(row, str | bytes | Mapping)
        cells = ["" if cell is None else cell for cell in map(unwrap_value, row if is_pair else ("", row))]
        if len(cells) != 2 or not all(isinstance(cell, str) for cell in cells):
            raise InputError(f"Each of `texts` must be a string or a (prefix, suffix) pair, but one is {row!r:.80}.")
        pairs.append((cells[0], cells[1]))
    return pairs
