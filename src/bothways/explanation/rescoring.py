"""Scores modified chunks along a given route, with only the labels that a margin depends on.

An entailment or channel scorer reads the text once per label. If two labels are on the same shortlists, the difference
of their logits does not depend on the scores of the other labels, so those need not be computed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bothways.data.records import Record
from bothways.explanation.channel import get_channel_scorers
from bothways.explanation.trace import Contrast
from bothways.inference.cascade import run_cascade
from bothways.inference.components import ScoreComponents
from bothways.inference.predictor import Predictor
from bothways.scorers.entailment import EntailmentScorer
from bothways.scorers.label_roles import detect_label_roles, find_refinements
from bothways.scorers.protocol import LabelScorer, ScorerOutput, Shortlist, TextBudget


class ChunkQuery(NamedTuple):
    chunk: Record
    route: NDArray[np.bool_]  # (stage_count, label_count)
    contrast: Contrast | None = None  # if it is set, only its margin is valid in the result


def rescore_chunks(predictor: Predictor, queries: Sequence[ChunkQuery]) -> ScoreComponents:
    """Return one row per query."""
    config, channel_names = predictor.config, get_channel_scorers(predictor).keys()
    required = defaultdict[tuple[str, ...], set[int]](set)
    for query in queries:
        required[tuple(query.chunk.values())].update(_list_required_labels(predictor, query))
    scorers = dict(predictor.scorers)
    for name, scorer in predictor.scorers.items():
        if isinstance(scorer, EntailmentScorer):
            scorers[name] = _RestrictedScorer(scorer, required, find_refinements(config, detect_label_roles(config)))
        elif name in channel_names:
            scorers[name] = _RestrictedScorer(scorer, required, {})
    return run_cascade(
        predictor.state.stages,
        scorers,
        [query.chunk for query in queries],
        config.labels,
        hidden_states=predictor.needs_hidden_states,
        route=np.array([query.route for query in queries]),
    )


def _is_pairwise(predictor: Predictor, contrast: Contrast) -> bool:
    """Whether the margin is a difference of two logits, with no term that is normalized over the labels."""
    stacking = predictor.state.stacking
    has_label_groups = stacking is not None and stacking.has_examples is not None
    return contrast.against is not None and not predictor.config.multi_label and not has_label_groups


def _list_required_labels(predictor: Predictor, query: ChunkQuery) -> Sequence[int]:
    _, route, contrast = query
    # If only one of the two labels is on a shortlist, its logit depends on the rest of the shortlist.
    if (
        contrast
        and _is_pairwise(predictor, contrast)
        and (route[:, contrast.label] == route[:, contrast.against]).all()
    ):
        return contrast.label_indices
    return range(route.shape[1])


@dataclass(frozen=True)
class _RestrictedScorer:
    """Gives the logit 0 to the labels that a record does not require."""

    scorer: LabelScorer
    required: Mapping[tuple[str, ...], set[int]]  # label indices, by a record's cells
    dependencies: Mapping[int, Sequence[int]]  # by label index: the other labels that its logit depends on

    def score(
        self, records: Sequence[Record], shortlists: Sequence[Shortlist], *, hidden_states: bool = False
    ) -> ScorerOutput:
        output = self.scorer.score(records, list(map(self._restrict_shortlist, records, shortlists)))
        is_readable = np.array([not status.failure for status in output.statuses])
        return output._replace(logits=np.where(np.isnan(output.logits) & is_readable[:, None], 0, output.logits))

    def estimate_tokens(self, record: Record, top_k: int | None) -> int:
        return self.scorer.estimate_tokens(record, top_k)

    def get_text_budget(self, top_k: int | None) -> TextBudget | None:
        return self.scorer.get_text_budget(top_k)

    def _restrict_shortlist(self, record: Record, shortlist: Shortlist) -> Shortlist:
        required = self.required[tuple(record.values())]
        required = required.union(*(self.dependencies.get(label, ()) for label in required))
        # A shortlist with neither label still tells whether the record is readable.
        return tuple(sorted(required if shortlist is None else required.intersection(shortlist))) or shortlist
