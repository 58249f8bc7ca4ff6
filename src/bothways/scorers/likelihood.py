"""Direct scores, ln P(Suffix = label | Prefix = text), and channel scores, ln P(Suffix = text | Prefix = label)."""

from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Literal

import numpy as np

from bothways.config.dataset import Example
from bothways.config.settings import Direction
from bothways.data.records import Record
from bothways.data.status import OK
from bothways.models.protocols import FloatArray, IntArray
from bothways.prompts.executor import PromptQuery, VerbalizerScores
from bothways.prompts.formats import PromptStyle
from bothways.prompts.prompt import Prompt
from bothways.scorers.prompt_scorer import PromptScorer, stack_hidden_states
from bothways.scorers.protocol import ScorerContext, ScorerOutput, ScorerSpec, Shortlist, TextBudget

_BUDGET_MARGIN = 4  # tokens; labels that are equally long alone can differ in length within a list
_MAX_CACHED_BIASES = 1024


class LikelihoodSpec(ScorerSpec):
    kind: Literal["likelihood"] = "likelihood"
    direction: Direction
    # Puts the logits on a scale that holds across prompts and texts, so that they can be added to those of other
    # scorers. An ensemble is averaged, a channel score is divided by the square root of the text's length, and a
    # direct score has that of a content-free input subtracted.
    normalized: bool = False
    reworded: bool = False
    demonstrations: tuple[Example, ...] | None = None  # None selects the classifier's

    def build(self, context: ScorerContext) -> "LikelihoodScorer":
        return LikelihoodScorer(self, context)


class LikelihoodScorer(PromptScorer):
    """Averages over templates, adds up the members of an ensemble, and combines a label's verbalizers."""

    def __init__(self, spec: LikelihoodSpec, context: ScorerContext) -> None:
        config, executor = context.config, context.get_executor(spec.model)
        demonstrations = context.demonstrations if spec.demonstrations is None else spec.demonstrations
        self.direction: Direction = spec.direction
        self._spec, self._config, self._style = spec, config, PromptStyle(reworded=spec.reworded)
        self._builder = context.create_builder(executor, demonstrations)
        is_calibrated = spec.normalized and spec.direction == "direct" and not config.correction
        calibration_inputs: list[Record] = [dict.fromkeys(config.fields, config.content_free[0])] * is_calibrated
        super().__init__(executor, self._builder.build(spec.direction, self._style), calibration_inputs)
        self.divisor = len(self.prompts) if spec.normalized else max(1, len(config.template))
        # An instruction-tuned encoder-decoder is trained to pick from a list, so less of its bias is harmful.
        self._bias_weight = 1.0 if executor.lm.causal else 0.5
        self._biases: dict[Shortlist, FloatArray] = {}
        # An encoder reads the list of labels again for each record, so its prompt lists only the shortlist.
        self._lists_shortlist = spec.direction == "direct" and not executor.lm.causal and not demonstrations

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        hidden_states = hidden_states and self.direction == "direct"  # a channel Prefix does not contain the text
        prompts = {shortlist: self.get_prompts(shortlist) for shortlist in dict.fromkeys(shortlists)}
        # The calibration input is scored in the same call, once for each distinct list of labels.
        biases = self._biases if len(self._biases) <= _MAX_CACHED_BIASES else {}
        bias_keys = [shortlist if self._lists_shortlist else None for shortlist in shortlists]
        new_keys = [key for key in dict.fromkeys(bias_keys) if self.calibration_inputs and key not in biases]
        rows = [*zip(records, shortlists, strict=True), *((self.calibration_inputs[0], key) for key in new_keys)]
        queries = [
            PromptQuery(prompt, record, self._select_verbalizers(prompt, shortlist))
            for record, shortlist in rows
            for prompt in prompts.get(shortlist, self.prompts)
        ]
        results = list(batched(self.executor.run(queries, hidden_states=hidden_states), len(self.prompts)))

        logits = np.full((len(rows), len(self._config.labels)), np.nan)
        for row, (_, shortlist), row_results in zip(logits, rows, results, strict=True):
            combined = self._combine_prompts(prompts.get(shortlist, self.prompts), row_results)
            columns = slice(None) if shortlist is None else list(shortlist)
            row[columns] = combined if self._lists_shortlist else combined[columns]
        logits, new_biases, results = logits[: len(records)], logits[len(records) :], results[: len(records)]
        if self.calibration_inputs and records:
            self._biases = biases = biases | dict(zip(new_keys, np.nan_to_num(new_biases), strict=True))
            logits -= self._bias_weight * np.array([biases[key] for key in bias_keys])

        first_results = [row_results[0] for row_results in results]
        scales = np.array([self._compute_scale(result) for result in first_results])
        statuses = [
            next((scores.status for scores in row_results if scores.status != OK), OK) for row_results in results
        ]
        states = stack_hidden_states(first_results) if hidden_states else None
        return ScorerOutput(logits * scales[:, None], statuses, scales, states)

    def get_prompts(self, shortlist: Shortlist) -> list[Prompt]:
        """Return the prompts that `score` runs for a record with this shortlist."""
        if shortlist and self._lists_shortlist:
            return self._builder.select_labels(shortlist).build(self.direction, self._style)
        return self.prompts

    def get_text_budget(self, top_k: int | None) -> TextBudget:
        budget = super().get_text_budget(top_k)
        if not (self._lists_shortlist and top_k and top_k < len(self._config.labels)):
            return budget
        # A shortlist is listed in the prompt even where the whole list of labels is left out as too long.
        longest_shortlist = tuple(sorted(np.argsort(self._label_lengths)[-top_k:].tolist()))
        limits = [budget.max_tokens, *(prompt.max_text_tokens for prompt in self.get_prompts(longest_shortlist))]
        return budget._replace(max_tokens=min(limits) - _BUDGET_MARGIN)

    def compute_log_weights(self, prompt: Prompt) -> FloatArray:
        """Return ln of each verbalizer's weight. Alternative Suffixes add up; alternative Prefixes form a mixture."""
        weights = np.zeros(len(prompt.label_indices))
        if prompt.direction == "direct":
            return weights
        if self._config.prior == "model":
            weights = self.executor.score_log_priors(prompt)
        return np.asarray(weights - logsumexp_by_label(weights, prompt.label_indices)[prompt.label_indices])

    @cached_property
    def _label_lengths(self) -> list[int]:
        config, encoder = self._builder.config, self.executor.lm.encoder
        entries = (f"{config.get_phrases(label)[0]} {config.descriptions.get(label, '')}" for label in config.labels)
        return [len(encoder.encode_initial(entry)) for entry in entries]

    def _select_verbalizers(self, prompt: Prompt, shortlist: Shortlist) -> tuple[int, ...] | None:
        return None if shortlist is None or self._lists_shortlist else prompt.get_verbalizer_indices(shortlist)

    def _combine_prompts(self, prompts: Sequence[Prompt], results: Sequence[VerbalizerScores]) -> FloatArray:
        logits = (
            logsumexp_by_label(
                (result.means if self._config.per_token else result.sums) + self.compute_log_weights(prompt),
                prompt.label_indices,
            )
            for prompt, result in zip(prompts, results, strict=True)
        )
        return np.asarray(sum(logits) / self.divisor)

    def _compute_scale(self, result: VerbalizerScores) -> float:
        if not self._spec.normalized or self.direction == "direct":
            return 1.0
        return float(result.suffix_length ** (0.5 if self._config.per_token else -0.5))


def logsumexp_by_label(log_values: FloatArray, label_indices: IntArray) -> FloatArray:
    """Reduce the last axis from verbalizers to labels."""
    if len(label_indices) == label_indices[-1] + 1:
        return log_values
    starts = np.flatnonzero(np.diff(label_indices, prepend=-1))
    with np.errstate(invalid="ignore"):  # an unscored label stays NaN
        return np.asarray(np.logaddexp.reduceat(log_values, starts, axis=-1))
