"""What every label scorer implements, and what it is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, field_validator

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.data.records import Record
from bothways.data.status import RowStatus
from bothways.models.protocols import FloatArray
from bothways.models.remote import address
from bothways.models.spec import ModelCache, ModelSpec
from bothways.models.tokenization import TextEncoder
from bothways.prompts.builder import PromptBuilder
from bothways.prompts.executor import PromptExecutor

type Shortlist = tuple[int, ...] | None  # ascending label indices; None selects all labels


class ScorerOutput(NamedTuple):
    logits: FloatArray  # (record_count, label_count); NaN for an unreadable record, and unused off a shortlist
    statuses: Sequence[RowStatus]
    scales: FloatArray | float = 1.0  # by record: the factor from a log-likelihood to the logit
    hidden_states: NDArray[np.float32] | None = None  # (record_count, state_count, width)


class TextBudget(NamedTuple):
    """A longer text has to be split into chunks."""

    encoder: TextEncoder
    max_tokens: int


class LabelScorer(Protocol):
    """Scores records against the labels. A record's logits must not depend on the other records."""

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        """Score each record against its shortlist. With `hidden_states`, also return features, if there are any."""

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        """Estimate the cost of `record` with a shortlist of `top_k` labels. It determines the batch size."""

    def get_text_budget(self, top_k: int | None) -> TextBudget | None:
        """Return the size of the longest text that is read whole with any shortlist, or None if there is no limit."""


@dataclass(frozen=True)
class ScorerContext:
    """The parts of a classifier that its scorers are built from."""

    config: Config
    executor: PromptExecutor  # on the classifier's own model
    models: ModelCache  # for a scorer that has its own model
    demonstrations: tuple[Example, ...] = ()
    transliterates_prompts: bool = True

    def get_executor(self, model: ModelSpec | None) -> PromptExecutor:
        return self.executor if model is None else PromptExecutor(self.models.get_or_load(model))

    def create_builder(self, executor: PromptExecutor, demonstrations: Sequence[Example] = ()) -> PromptBuilder:
        create = PromptBuilder.create if self.transliterates_prompts else PromptBuilder
        return create(executor.lm, self.config, tuple(demonstrations))


class ScorerSpec(BaseModel):
    """The parameters of one scorer. Checkpoints store a spec as it is, so its field names must not change."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: ModelSpec | None = None  # None selects the classifier's own model

    def build(self, context: ScorerContext) -> LabelScorer:
        raise NotImplementedError

    @field_validator("model")
    @classmethod
    def _refuse_server(cls, model: ModelSpec | None) -> ModelSpec | None:
        address.reject_url_from_file(model and model.name, "A scorer")
        return model
