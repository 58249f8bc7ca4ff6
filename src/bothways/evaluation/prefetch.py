"""Fills the score cache for many predictors at once, in the order that shares the most tokens."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from bothways.config.dataset import Dataset
from bothways.data.records import Record
from bothways.data.status import check_content
from bothways.inference.batching import iter_batches
from bothways.inference.cascade import Stage
from bothways.inference.predictor import MIN_BATCH_ROWS, Predictor
from bothways.progress import ProgressDisplay
from bothways.prompts.executor import PromptQuery
from bothways.prompts.prompt import Prompt
from bothways.scorers.prompt_scorer import PromptScorer
from bothways.training.calibration import build_calibration_inputs

type _Cells = tuple[tuple[str, str], ...]  # a hashable record


class _Row(NamedTuple):
    """The queries of one record on prompts that have the same direction and shared prefix."""

    queries: list[PromptQuery]
    token_count: int  # an estimate


def prefetch_scores(
    predictors: Sequence[tuple[Predictor, Dataset]],
    records: Sequence[Record],
    progress: ProgressDisplay,
) -> None:
    """Score `records` and the calibration inputs in every stage that all rows and labels go through.

    The predictors must share one executor, and the call must be within its `cache_scores`. The rows and labels of a
    later stage depend on the scores, so they are left to `predict`.

    Args:
        predictors: Each with the dataset that its calibration inputs come from. It need not be calibrated yet.
    """
    executor = predictors[0][0].executor
    max_cost = executor.model.tokens_per_call
    batches = [
        batch
        for rows in _group_by_prefix(predictors, records)
        for batch in iter_batches(
            rows, lambda row: row.token_count, max_cost // 8, max_cost, min_row_count=MIN_BATCH_ROWS
        )
    ]
    keys_with_states = {
        prompt.key
        for predictor, _ in predictors
        if predictor.needs_hidden_states
        for scorer in _get_prompt_scorers(predictor, predictor.state.stages[:1])
        for prompt in scorer.prompts
    }
    with progress(sum(row.token_count for batch in batches for row in batch), "Comparing", "tokens") as advance:
        for batch in batches:
            queries = [query for row in batch for query in row.queries]
            keys = (prompt.key for prompt in {query.prompt for query in queries})
            executor.run(queries, hidden_states=not keys_with_states.isdisjoint(keys))
            advance(sum(row.token_count for row in batch))


def _group_by_prefix(
    predictors: Sequence[tuple[Predictor, Dataset]], records: Sequence[Record]
) -> Iterator[list[_Row]]:
    """Yield the rows of one shared prefix at a time, because the model caches only a few prefixes.

    The directions share nothing after the prefix, and are kept apart so that each is timed separately.
    """
    records = [record for record in records if not check_content(record).failure]
    prompts: dict[Hashable, Prompt] = {}
    groups: dict[Hashable, dict[_Cells, dict[Prompt, None]]] = {}
    for predictor, dataset in predictors:
        fields, label_count = predictor.config.fields, len(predictor.config.labels)
        inputs = [*build_calibration_inputs(predictor, dataset), *records]
        chunks = [
            tuple(chunk.items())
            for record in inputs
            for chunk in predictor.split_record({field: record[field] for field in fields}).chunks
        ]
        for scorer in _get_prompt_scorers(predictor, _get_unconditional_stages(predictor.state.stages, label_count)):
            scorer_inputs = [tuple(record.items()) for record in scorer.calibration_inputs]
            for prompt in (prompts.setdefault(prompt.key, prompt) for prompt in scorer.prompts):
                group = groups.setdefault((prompt.direction, prompt.shared_prefix), {})
                for cells in (*scorer_inputs, *chunks):
                    group.setdefault(cells, {})[prompt] = None
    for group in groups.values():
        yield [_build_row(dict(cells), list(row_prompts)) for cells, row_prompts in group.items()]


def _build_row(record: Record, prompts: Sequence[Prompt]) -> _Row:
    queries = [PromptQuery(prompt, record) for prompt in prompts]
    return _Row(queries, sum(prompt.estimate_tokens(record) for prompt in prompts))


def _get_unconditional_stages(stages: Sequence[Stage], label_count: int) -> list[Stage]:
    def is_unconditional(stage: Stage) -> bool:
        return stage.early_exit_threshold is None and (stage.top_k or label_count) >= label_count

    return list(takewhile(is_unconditional, stages))


def _get_prompt_scorers(predictor: Predictor, stages: Sequence[Stage]) -> list[PromptScorer]:
    scorers = (predictor.scorers[name] for stage in stages for name in stage.scorers)
    return [scorer for scorer in scorers if isinstance(scorer, PromptScorer) and scorer.executor is predictor.executor]
