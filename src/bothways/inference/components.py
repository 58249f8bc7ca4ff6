"""`ScoreComponents`: logits as a sum of named terms, so that training can reweight them and `explain` list them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bothways.data.status import RowStatus
from bothways.models.protocols import FloatArray, IntArray

# The components that come from no scorer. `explain` shows these names, and checkpoints store them.
BIAS, PRIOR, HEAD, RANKING, VERIFICATION = "offsets", "prior", "head", "ranking", "check"


@dataclass(frozen=True)
class ScoreComponents:
    components: dict[str, FloatArray]  # each (row_count, label_count); NaN for an unreadable row
    statuses: list[RowStatus]
    # By scorer, (row_count, label_count): between two labels with the same factor, the component differs by that
    # factor times the scorer's log-likelihood. It is 0 where the scorer did not run.
    factors: dict[str, FloatArray] = field(default_factory=dict)
    hidden_states: NDArray[np.float32] | None = None  # (row_count, state_count, width)
    route: NDArray[np.bool_] | None = None  # (row_count, stage_count, label_count): what the cascade scored

    @property
    def logits(self) -> FloatArray:
        return np.asarray(sum(self.components.values()))

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.logits).any(axis=1))

    def __len__(self) -> int:
        return len(self.statuses)

    def take(self, row_indices: Sequence[int] | IntArray) -> Self:
        rows = np.asarray(row_indices, dtype=np.int64)
        return type(self)(
            {name: component[rows] for name, component in self.components.items()},
            [self.statuses[row] for row in rows],
            {name: factor[rows] for name, factor in self.factors.items()},
            None if self.hidden_states is None else self.hidden_states[rows],
            None if self.route is None else self.route[rows],
        )

    def with_component(self, name: str, values: FloatArray) -> Self:
        """Add or replace a component. `values` may have one entry per label."""
        shape = next(iter(self.components.values())).shape
        return replace(self, components=self.components | {name: np.broadcast_to(values, shape)})

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """The result has no route."""
        states = None
        first_state = next((batch.hidden_states[0] for batch in batches if batch.hidden_states is not None), None)
        if first_state is not None:
            states = np.concatenate(
                [
                    np.full((len(batch), *first_state.shape), np.nan, np.float32)
                    if batch.hidden_states is None
                    else batch.hidden_states
                    for batch in batches
                ]
            )
        return cls(
            {name: np.concatenate([batch.components[name] for batch in batches]) for name in batches[0].components},
            [status for batch in batches for status in batch.statuses],
            {name: np.concatenate([batch.factors[name] for batch in batches]) for name in batches[0].factors},
            states,
        )
