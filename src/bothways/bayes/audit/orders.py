"""Scores a text and a verbalizer in both orders. A causal model's prompts differ in nothing else."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bothways.bayes.audit.status import AuditStatus, Exclusion
from bothways.config.config import Config
from bothways.config.settings import DIRECTIONS
from bothways.data.records import Record
from bothways.errors import InputError
from bothways.inference.batching import iter_batches
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import FloatArray, Request, TokenIds
from bothways.progress import ProgressCallback
from bothways.prompts.builder import PromptBuilder
from bothways.prompts.formats import PromptFormat
from bothways.prompts.prompt import EncodedPrompt, Prompt

# Any other setting would add a third segment to the prompts, or change the scores.
_WORDING_SETTINGS = ("labels", "question", "template", "words", "verbalizers", "descriptions")
_TOKEN_SETTINGS = ("end_token", "max_text_tokens", "max_prompt_tokens")
_MIN_BATCH_TOKENS_PER_VERBALIZER_TOKEN = 32


class Factors(NamedTuple):
    """The four log-probabilities of a text x and a verbalizer v. They are NaN in an excluded row.

    An encoder-decoder has no priors, so those two are NaN throughout.
    """

    text_prior: FloatArray  # ln P(Prefix = x), shape (row_count, 1)
    direct: FloatArray  # ln P(Suffix = v | Prefix = x), shape (row_count, verbalizer_count), as are the next two
    label_prior: FloatArray  # ln P(Prefix = v)
    channel: FloatArray  # ln P(Suffix = x | Prefix = v)
    statuses: list[AuditStatus]


def build_audit_config(config: Config) -> Config:
    """Return `config` without a chat template, demonstrations, a prior or a correction."""
    if len(config.template) > 1:
        raise InputError(f"An audit takes one template, but there are {len(config.template)}. Give one `template`.")
    return Config(**{name: getattr(config, name) for name in (*_WORDING_SETTINGS, *_TOKEN_SETTINGS)}, chat=False)


class OrderScorer:
    """Holds the classifier's direct prompt (text first) and channel prompt (label first), of the same segments."""

    def __init__(self, lm: LanguageModel, config: Config) -> None:
        self._lm, self.config = lm, build_audit_config(config)
        self._direct, self._channel = _build_prompts(lm, self.config)
        self._terminator: TokenIds = ()
        if lm.causal and self._direct.format.needs_terminator and not config.end_token:
            # A classifier ends such a verbalizer with a line break, which terminates one order and joins the other.
            # The orders have the same characters only if both segments end in a line break.
            self.config = _delimit_with_newline(self.config, self._direct.format)
            self._direct, self._channel = _build_prompts(lm, self.config)
            self._terminator = lm.encoder.encode_continuation("\n")[:1]
        self.label_indices, self.verbalizers = self._direct.label_indices, self._direct.format.verbalizers

    def format_examples(self) -> tuple[str, str]:
        """Return the text-first and label-first strings of the first verbalizer, with the fields in braces.

        An arrow separates an encoder's input from its decoder's.
        """

        def format_example(prompt: Prompt) -> str:
            prompt_format = prompt.format
            placeholders = {field: f"{{{field}}}" for field in prompt_format.template.fields}
            sides = "".join(prompt_format.format_text_side(placeholders)), prompt_format.verbalizers[0]
            delimiter = prompt_format.delimiter if self._lm.causal else " -> "
            exchange = delimiter.join(sides if prompt.direction == "direct" else sides[::-1])
            return prompt_format.instruction + prompt_format.exchange_prefix + exchange + "\n" * len(self._terminator)

        return format_example(self._direct), format_example(self._channel)

    def score_records(self, records: Sequence[Record], advance: ProgressCallback) -> Factors:
        """Make one model call per batch, which gives all four factors and evaluates each distinct prefix once."""
        verbalizer_count, priors = len(self.label_indices), self._channel.encode_priors() if self._lm.causal else []
        sums, statuses = np.full((len(records), 1 + 3 * verbalizer_count), np.nan), list[AuditStatus]()
        scored_sums = sums if priors else sums[:, 1 + verbalizer_count :]  # a view
        # Small batches show progress, but every call evaluates the verbalizers again.
        cost = max(self._lm.tokens_per_call // 4, _MIN_BATCH_TOKENS_PER_VERBALIZER_TOKEN * _count_tokens(priors))
        for batch in iter_batches(map(self._build_requests, records), lambda row: _count_tokens(row[0]), cost, cost):
            if indices := [index for index, (requests, _) in enumerate(batch, len(statuses)) if requests]:
                results = self._lm.score(priors + [request for requests, _ in batch for request in requests])
                scores = np.array([token_scores.sum() for token_scores in results])
                scored_sums[indices, : len(priors)] = scores[: len(priors)]
                scored_sums[indices, len(priors) :] = scores[len(priors) :].reshape(len(indices), -1)
            statuses += [status for _, status in batch]
            advance(len(batch))
        for index in np.flatnonzero(~np.isfinite(scored_sums).all(axis=1)).tolist():
            sums[index], statuses[index] = np.nan, AuditStatus(statuses[index].exclusion or Exclusion.NOT_FINITE)
        label_prior, text_prior, direct, channel = np.split(sums, np.cumsum([verbalizer_count, 1, verbalizer_count]), 1)
        return Factors(text_prior, direct, label_prior, channel, statuses)

    def _build_requests(self, record: Record) -> tuple[list[Request], AuditStatus]:
        """Return the requests for the text's prior if it has one, then the direct and the channel likelihoods."""
        if not any(record.values()):
            return [], AuditStatus(Exclusion.EMPTY)
        prompts, length = self._encode_orders(record), 0
        if self._is_too_long(prompts):
            # A text's tokens depend on whether it begins the sequence, so it is truncated by characters.
            lengths = range(1, max(map(len, record.values())))
            length = bisect_left(lengths, True, key=lambda count: self._is_too_long(self._encode_orders(record, count)))
            if not length:
                return [], AuditStatus(Exclusion.NO_TOKEN_BUDGET)
            prompts = self._encode_orders(record, length)
        direct, channel = (prompt.requests for prompt in prompts)
        if not (direct and channel):
            return [], AuditStatus(Exclusion.UNREADABLE)
        start = self._direct.shared_prefix
        text_ids = channel[0].continuation + self._terminator  # the same after every verbalizer
        terminated = [Request(context, text_ids) for context, _ in channel]
        status = AuditStatus(None, length, prompts[0].status.has_unknown_characters)
        prior = [Request(start, direct[0].context[len(start) :])] if self._lm.causal else []
        return [*prior, *direct, *terminated], status

    def _encode_orders(self, record: Record, max_length: int | None = None) -> list[EncodedPrompt]:
        if max_length is not None:
            record = {field: cell[:max_length].rstrip() for field, cell in record.items()}
        return [self._direct.encode(record), self._channel.encode(record)]

    def _is_too_long(self, prompts: list[EncodedPrompt]) -> bool:
        """Return whether either order truncates the text, or leaves no token for the terminator."""
        return any(
            status.is_truncated or (self._lm.causal and len(context) + len(continuation) >= self._direct.context_length)
            for requests, status in prompts
            for context, continuation in requests
        )


def _count_tokens(requests: Sequence[Request]) -> int:
    return sum(len(request.continuation) for request in requests)


def _build_prompts(lm: LanguageModel, config: Config) -> list[Prompt]:
    builder = PromptBuilder.create(lm, config)
    return [builder.build(direction)[0] for direction in DIRECTIONS]


def _delimit_with_newline(config: Config, prompt_format: PromptFormat) -> Config:
    if "\n" in prompt_format.delimiter:
        return config
    template = prompt_format.template
    first, *rest = (literal.replace("{", "{{").replace("}", "}}") for literal in template.literals)
    text_side = first + "".join(f"{{{field}}}{literal}" for field, literal in zip(template.fields, rest, strict=True))
    verbalizers: dict[str, list[str]] = {}
    for label_index, verbalizer in zip(prompt_format.label_indices, prompt_format.verbalizers, strict=True):
        verbalizers.setdefault(config.labels[label_index], []).append(verbalizer)
    return config.replace(template=text_side + "\n{label}", verbalizers=verbalizers, descriptions={})
