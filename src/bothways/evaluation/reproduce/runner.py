"""Runs a grid of tasks. Runs that share tokens are scored together, and stored runs are not repeated."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

from bothways.config.dataset import Dataset
from bothways.config.task import Task
from bothways.data.records import Record
from bothways.data.status import OK, Failure, RowStatus
from bothways.evaluation.metrics import LabelledPredictions
from bothways.evaluation.prefetch import prefetch_scores
from bothways.evaluation.reproduce.public_sets import Benchmark
from bothways.evaluation.reproduce.store import RunStore, compute_run_key
from bothways.evaluation.reproduce.summary import RunResult
from bothways.inference.predictor import Predictor
from bothways.models.language_model import LanguageModel
from bothways.progress import ProgressCallback, ProgressDisplay, ignore_progress
from bothways.prompts.executor import PromptExecutor
from bothways.training.fit import build_zero_shot_predictor, train_predictor
from bothways.training.validation import predict_without_leakage


class PlannedRun(NamedTuple):
    benchmark: Benchmark
    setting: str
    method: str
    seed: int | None  # None if nothing is sampled
    task: Task


class _PreparedRun(NamedTuple):
    plan: PlannedRun
    predictor: Predictor  # not trained yet
    dataset: Dataset
    key: str


def execute_runs(
    lm: LanguageModel,
    runs: Iterable[PlannedRun],
    store: RunStore | None = None,
    advance: ProgressCallback = ignore_progress,
) -> Iterator[tuple[RunResult, LabelledPredictions]]:
    """Yield each run's result and predictions, in order. `advance` counts each row once per run."""
    store = store if lm.revision else None  # nothing identifies the weights of a model that was passed as an object
    executor = PromptExecutor(lm)
    for _, members in groupby((_prepare_run(executor, run) for run in runs), key=_get_sharing_key):
        group = list(members)
        benchmark = group[0].plan.benchmark
        predictions = {run.key: store.load_run(run.key, benchmark) if store else None for run in group}
        pending = {run.key: run for run in group if predictions[run.key] is None}
        advance(len(benchmark.records) * (len(group) - len(pending)))
        computed = dict(zip(pending, _predict_group(list(pending.values()), advance) if pending else (), strict=True))
        for (_, setting, method, seed, task), _, _, key in group:
            labelled = predictions[key] or computed[key]
            names = benchmark.name, setting, method, " | ".join(task.template), seed
            result = RunResult(*names, len(benchmark.records), labelled.accuracy, labelled.macro_f1)
            if store and key in computed:
                store.save_run(key, result, labelled)
            yield result, labelled


def _prepare_run(executor: PromptExecutor, run: PlannedRun) -> _PreparedRun:
    run.task.require_examples()
    config, dataset = run.task.to_config().replace(precision=None), run.task.to_dataset()  # no threshold is fitted
    predictor = build_zero_shot_predictor(executor, config, dataset)
    key = compute_run_key(executor.lm, run.task, predictor.prompts, run.benchmark)
    return _PreparedRun(run, predictor, dataset, key)


def _get_sharing_key(run: _PreparedRun) -> object:
    """Direct runs with the same shared prefix share each text's tokens, whatever their verbalizers and corrections."""
    if run.plan.task.tuning:
        return object()  # a tuned model shares nothing
    keys = [prompt.shared_prefix if prompt.direction == "direct" else prompt.key for prompt in run.predictor.prompts]
    return id(run.plan.benchmark), keys


def _predict_group(runs: Sequence[_PreparedRun], advance: ProgressCallback) -> list[LabelledPredictions]:
    benchmark, predictors = runs[0].plan.benchmark, [(run.predictor, run.dataset) for run in runs]
    row_count = len(benchmark.records) * len(runs)
    tuning_row_count = 0
    if is_tuned := bool(runs[0].plan.task.tuning):
        tuning_row_count = row_count // 2  # tuning counts as half of the progress
        progress = _rescale_progress(advance, tuning_row_count)
        predictors = [(train_predictor(predictor, dataset, progress), dataset) for predictor, dataset in predictors]
    with predictors[0][0].executor.cache_scores():
        prefetch_scores(predictors, benchmark.records, _rescale_progress(advance, row_count - tuning_row_count))
        outputs = (
            predict_without_leakage(
                predictor if is_tuned else train_predictor(predictor, dataset),
                benchmark.records,
                _check_not_empty,
                dataset=dataset,
            )
            for predictor, dataset in predictors
        )
        return [LabelledPredictions.from_predictions(benchmark.y_true, output) for output in outputs]


def _check_not_empty(record: Record) -> RowStatus:
    """The papers score every text, including one of only punctuation, which a classifier leaves unlabelled."""
    return OK if any(record.values()) else RowStatus(Failure.EMPTY)


def _rescale_progress(advance: ProgressCallback, row_count: int) -> ProgressDisplay:
    """Return a display that reports the whole of its operation to `advance` as `row_count` rows."""

    @contextmanager
    def open_display(total: int | None, description: str, unit: str) -> Iterator[ProgressCallback]:
        completed, denominator = 0, total or 1

        def advance_scaled(count: int) -> None:
            nonlocal completed
            advance(row_count * (completed + count) // denominator - row_count * completed // denominator)
            completed += count

        yield advance_scaled

    return open_display
