"""An NLI model's log-odds that a text entails a hypothesis about a label, such as "This example is sports."

A checkpoint's weights are valid only for the hypotheses and constants that it was fitted on.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bothways.config.template import Template
from bothways.data.records import Record, estimate_token_count
from bothways.data.status import RowStatus
from bothways.models.protocols import EncoderInput, FloatArray, TokenIds
from bothways.scorers.encoder_scorer import EncoderScorer
from bothways.scorers.label_roles import LabelRole, find_refinements, spell_out_degrees
from bothways.scorers.protocol import ScorerContext, ScorerOutput, ScorerSpec, Shortlist

_HYPOTHESIS_TOKEN_ESTIMATE = 10
# The log-odds above which a label beats a complement. They are negative, since NLI log-odds exceed 0 only for what a
# text states explicitly.
_BINARY_THRESHOLD = -6.0  # with two labels
_COMPLEMENT_LOGIT = -1.0  # with more
FIT_THRESHOLD = -3.0  # at these log-odds, a top label is as likely to fit its text as not
_MIN_LOG_ODDS = -9.0  # about the lowest that an NLI model gives


class EntailmentSpec(ScorerSpec):
    kind: Literal["entailment"] = "entailment"
    frame: tuple[str, str] = ("This example is ", ".")  # around a label, unless the settings give other words

    def build(self, context: ScorerContext) -> "EntailmentScorer":
        return EntailmentScorer(self, context)


class EntailmentScorer(EncoderScorer):
    """One pass per text and label. A label with several phrases gets the log-odds of the best."""

    model_kind = "entailment"

    def __init__(self, spec: EntailmentSpec, context: ScorerContext) -> None:
        super().__init__(spec, context)
        self._frame = spec.frame
        self._is_complement = np.array([role is LabelRole.COMPLEMENT for role in self._roles])
        self._refinements = {} if context.config.multi_label else find_refinements(context.config, self._roles)
        self._degrees = spell_out_degrees(context.config)

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        mask = np.zeros((len(records), len(self._roles)), dtype=bool)
        for row, shortlist in zip(mask, shortlists, strict=True):
            row[slice(None) if shortlist is None or len(row) == 2 else list(shortlist)] = True
        log_odds, statuses = self._compute_log_odds(records, mask & ~self._is_complement)
        logits = log_odds.copy()
        for label, refinements in self._refinements.items():  # a text that entails "credit card" also entails "card"
            upper_limit = -np.fmax.reduce(log_odds[:, refinements], axis=1)
            logits[:, label] = np.where(
                upper_limit < 0, np.minimum(log_odds[:, label], upper_limit), log_odds[:, label]
            )
        if len(self._roles) == 2:
            logits[:, self._is_complement] = 2 * _BINARY_THRESHOLD - log_odds[:, ::-1][:, self._is_complement]
        else:
            logits[:, self._is_complement] = _COMPLEMENT_LOGIT
        logits[[bool(status.failure) for status in statuses]] = np.nan
        return ScorerOutput(logits, statuses)

    def score_independently(self, records: Sequence[Record], mask: NDArray[np.bool_]) -> FloatArray:
        """A complement gets the highest log-odds of the other labels in `mask`, reflected about FIT_THRESHOLD."""
        log_odds = self._compute_log_odds(records, mask & ~self._is_complement)[0]
        best = np.fmax.reduce(log_odds, axis=1, keepdims=True, initial=_MIN_LOG_ODDS)
        return np.where(self._is_complement, 2 * FIT_THRESHOLD - best, log_odds)

    def decode_inputs(self, record: Record, label_index: int) -> list[tuple[str, str]]:
        """Return the premises and hypotheses of a label, as the model reads them. A complement has none."""
        decode = self.model.encoder.decode
        return [
            (decode(premise), decode(hypothesis))
            for premise, by_label in zip(self.encode_text(record).ids, self._hypotheses, strict=False)
            for hypothesis in by_label[label_index]
            if not self._is_complement[label_index]
        ]

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        pair_count = min(top_k or len(self._roles), len(self._roles)) * len(self._templates)
        return pair_count * (estimate_token_count(record) + _HYPOTHESIS_TOKEN_ESTIMATE)

    @cached_property
    def _hypotheses(self) -> list[list[list[TokenIds]]]:
        """By template, label and phrase."""
        encode, label_indices = self.model.encoder.encode_initial, range(len(self._roles))
        return [
            [list(map(encode, self._format_hypotheses(template, index))) for index in label_indices]
            for template in self._templates
        ]

    @cached_property
    def _separator(self) -> tuple[TokenIds, TokenIds]:
        return self.model.encoder.detect_pair_separator()

    def _compute_log_odds(
        self, records: Sequence[Record], mask: NDArray[np.bool_]
    ) -> tuple[FloatArray, list[RowStatus]]:
        """Return the log-odds of each label's own hypothesis, with NaN outside `mask`, and each record's status."""
        texts = self.encode_texts(records)
        entries = [
            ((template, row, label), model_input)
            for row, label in np.argwhere(mask).tolist()
            for template, premise in enumerate(texts[row].ids)
            for model_input in self._build_inputs(premise, template, label)
        ]
        log_odds = np.full((len(self._templates), *mask.shape), np.nan)
        if entries:
            indices, inputs = zip(*entries, strict=True)
            np.fmax.at(log_odds, tuple(np.transpose(indices)), self.model.score_entailment(inputs))
        return log_odds.mean(axis=0), [text.status for text in texts]

    def _count_label_tokens(self) -> int:
        longest = max(len(ids) for by_label in self._hypotheses for phrases in by_label for ids in phrases)
        return longest + sum(map(len, self._separator))

    def _build_inputs(self, premise: TokenIds, template_index: int, label_index: int) -> list[EncoderInput]:
        encoder, (first_end, second_start) = self.model.encoder, self._separator
        return [
            EncoderInput(encoder.start_ids + premise + first_end, second_start + hypothesis + encoder.closing_ids)
            for hypothesis in self._hypotheses[template_index][label_index]
        ]

    def _format_hypotheses(self, template: Template, label_index: int) -> list[str]:
        config = self._config
        label, question = config.labels[label_index], config.question
        description = f": {config.descriptions[label].rstrip('.')}" if label in config.descriptions else ""
        if label in config.verbalizers:
            return [verbalizer + description for verbalizer in config.verbalizers[label]]
        if template.label_side:
            frame = template.label_side
        elif description and not question:  # the label's name would only add noise to its description
            return [f"This text is about {config.descriptions[label].rstrip('.')}."]
        elif not question:
            frame = self._frame
        elif self._roles[label_index] is LabelRole.AFFIRMATIVE:
            return [question]
        else:
            frame = (f"{question} " if question.endswith("?") else f"The {question.rstrip('.:')} is ", ".")
        first, *others = config.get_words(label)
        return [(word + description).join(frame) for word in (self._degrees.get(label, first), *others)]
