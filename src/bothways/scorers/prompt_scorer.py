"""The base class of the scorers that run prompts on a language model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bothways.data.records import Record
from bothways.prompts.executor import PromptExecutor, VerbalizerScores
from bothways.prompts.prompt import Prompt
from bothways.scorers.protocol import TextBudget


class PromptScorer:
    """Exposes the prompts, so that callers can display them or fill the executor's cache in a better order."""

    def __init__(self, executor: PromptExecutor, prompts: list[Prompt], calibration_inputs: list[Record]) -> None:
        self.executor = executor
        self.prompts = prompts
        self.calibration_inputs = calibration_inputs  # content-free records, whose scores are subtracted

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        return sum(prompt.estimate_tokens(record, top_k) for prompt in self.prompts)

    def get_text_budget(self, top_k: int | None) -> TextBudget:
        return TextBudget(self.executor.lm.encoder, min(prompt.max_text_tokens for prompt in self.prompts))


def stack_hidden_states(results: Sequence[VerbalizerScores]) -> NDArray[np.float32] | None:
    """Return shape (record_count, state_count, width), with NaN for an unreadable record; None if all are."""
    states = [result.hidden_states for result in results]
    first = next((state for state in states if state is not None), None)
    return None if first is None else np.stack([first * np.nan if state is None else state for state in states])
