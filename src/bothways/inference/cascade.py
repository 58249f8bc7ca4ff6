"""Runs scorers in stages. A later stage scores only the uncertain rows, and only their top labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bothways.data.records import Record
from bothways.data.status import OK
from bothways.inference.components import ScoreComponents
from bothways.inference.language import Language
from bothways.models.protocols import FloatArray, IntArray
from bothways.scorers.protocol import LabelScorer, Shortlist


class Stage(NamedTuple):
    scorers: tuple[str, ...]
    weights: Mapping[str, float]  # of these scorers, and new weights for those of earlier stages
    top_k: int | None = None
    early_exit_threshold: float | None = None  # a row whose top label has this probability skips the stage
    language: Language | None = None  # of the rows that the stage scores; None selects all rows

    def accepts_language(self, language: Language | None) -> bool:
        return self.language is None or language is None or self.language == language


def run_cascade(
    stages: Sequence[Stage],
    scorers: Mapping[str, LabelScorer],
    records: Sequence[Record],
    labels: Sequence[str],
    *,
    hidden_states: bool = False,
    base_logits: FloatArray | float = 0.0,
    route: NDArray[np.bool_] | None = None,
    languages: Sequence[Language | None] = (),
) -> ScoreComponents:
    """Return one weighted component per scorer.

    Args:
        hidden_states: Also return the hidden states of the first stage, with NaN for the rows that it skips.
        base_logits: The logits of earlier stages, on top of which `stages` select rows and labels.
        route: Score exactly these rows, stages and labels, as returned by an earlier call.
        languages: By record. Without them, no stage skips a row for its language.
    """
    shape = (len(records), len(labels))
    names = [name for stage in stages for name in stage.scorers]
    components, factors = ({name: np.zeros(shape) for name in names} for _ in range(2))
    logits: dict[str, FloatArray] = {}
    scales = {name: np.ones(len(records)) for name in names}
    statuses, states = [OK] * len(records), []
    taken_route = np.zeros((len(records), len(stages), len(labels)), dtype=bool)
    for index, stage in enumerate(stages):
        total = np.asarray(sum(components.values(), base_logits))
        is_active = ~np.isnan(total).any(axis=1)
        if route is None:
            if languages:
                is_active &= [stage.accepts_language(language) for language in languages]
            if stage.early_exit_threshold is not None:
                is_active &= softmax(np.nan_to_num(total), axis=1).max(axis=1) < stage.early_exit_threshold
            # A label can be reweighted only if every earlier scorer of this stage's weights has scored it.
            is_candidate = ~np.isnan(sum((logits[name] for name in stage.weights if name in logits), np.zeros(shape)))
        else:
            is_candidate = route[:, index]
        logits |= {name: np.full(shape, np.nan) for name in stage.scorers}
        if not len(rows := np.flatnonzero(is_active & is_candidate.any(axis=1))):
            continue
        selected = _select_top_k(np.where(is_candidate, total, -np.inf)[rows], labels, stage.top_k) & is_candidate[rows]
        taken_route[rows, index] = selected
        shortlists: list[Shortlist] = [None if row.all() else tuple(np.flatnonzero(row).tolist()) for row in selected]
        active_records = [records[row] for row in rows.tolist()]
        for name in stage.scorers:
            output = scorers[name].score(active_records, shortlists, hidden_states=hidden_states and not index)
            logits[name][rows], scales[name][rows] = np.where(selected, output.logits, np.nan), output.scales
            states += [] if output.hidden_states is None else [_scatter_rows(output.hidden_states, rows, len(records))]
            for row, status in zip(rows, output.statuses, strict=True):
                statuses[row] = status if status.failure or statuses[row] == OK else statuses[row]
        if not index and all(statuses[row].failure for row in rows):
            states = []  # a scorer returns no states if every row is unreadable, so the state count would be too low
        for name, weight in stage.weights.items():
            components[name][rows] = _replace_selected(selected, weight * logits[name][rows], components[name][rows])
            factors[name][rows] = np.where(selected, weight * scales[name][rows, None], factors[name][rows])
    return ScoreComponents(
        components, statuses, factors, np.concatenate(states, axis=1) if states else None, taken_route
    )


def _scatter_rows(values: NDArray[np.float32], rows: IntArray, row_count: int) -> NDArray[np.float32]:
    scattered = np.full((row_count, *values.shape[1:]), np.nan, np.float32)
    scattered[rows] = values
    return scattered


def _select_top_k(logits: FloatArray, labels: Sequence[str], top_k: int | None) -> NDArray[np.bool_]:
    """A tie goes to the label that sorts first, so the order of `labels` has no effect."""
    if top_k is None or top_k >= len(labels):
        return np.ones(logits.shape, dtype=bool)
    order = np.argsort(labels, kind="stable")
    selected = np.zeros(logits.shape, dtype=bool)
    np.put_along_axis(selected, order[np.argsort(-logits[:, order], axis=1, kind="stable")[:, :top_k]], True, axis=1)
    return selected


def _replace_selected(selected: NDArray[np.bool_], new: FloatArray, old: FloatArray) -> FloatArray:
    """Return `old` with the selected entries taken from `new`, shifted so that their mean does not change."""
    shift = np.where(selected, old - new, 0).sum(axis=1, keepdims=True) / selected.sum(axis=1, keepdims=True)
    return np.where(selected, new + np.where(selected.all(axis=1, keepdims=True), 0, shift), old)
