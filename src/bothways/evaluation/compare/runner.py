"""Fits and evaluates every candidate of a comparison."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import filterfalse
from time import perf_counter
from typing import Any

import numpy as np

from bothways.config.settings import ENSEMBLE_NAME
from bothways.config.task import Task
from bothways.data.status import OK
from bothways.evaluation.compare.grid import FITTED, RANDOM_CORRECTIONS, ZERO_SHOT, Candidate
from bothways.evaluation.compare.plan import Plan
from bothways.evaluation.compare.results import MAJORITY, Comparison, Run
from bothways.evaluation.metrics import LabelledPredictions, compute_log_loss, encode_labels
from bothways.evaluation.prefetch import prefetch_scores
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.inference.quantity import describe_quantity
from bothways.inference.state import FittedState
from bothways.inference.tuned_model import require_tunable
from bothways.models.classifier_loading import Model, load_model, require_language_model
from bothways.models.encoder_model import EncoderModel
from bothways.models.language_model import LanguageModel
from bothways.models.spec import get_model_spec
from bothways.progress import ProgressDisplay, hide_progress
from bothways.prompts.executor import PromptExecutor
from bothways.training.calibration import sample_rows
from bothways.training.ensemble import select_ensemble
from bothways.training.fit import build_zero_shot_predictor, fit_classifier, train_predictor
from bothways.training.loader import PredictorLoader, SharedModel


def run_plan(plan: Plan, model: Any, progress: ProgressDisplay, *, device: Any = None, dtype: Any = None) -> Comparison:
    """With no model here or in the plan, each candidate gets the models that a classifier with its settings would."""
    allows_ensemble = model is None and plan.grid.allows_ensemble
    source = plan.grid.model_name if model is None else model
    lm = load_model(source, device=device, dtype=dtype or "float32", deferred=allows_ensemble)
    start_time, split, notes = perf_counter(), plan.split, list(plan.notes)
    if plan.uses_demonstrations and isinstance(lm, LanguageModel) and not plan.grid.allows_demonstrations(lm):
        notes.append(f"{lm.name} reads demonstrations again for each row, so none were tried. `shots` adds them.")
    loader = PredictorLoader(plan.grid.config, model=None if allows_ensemble else lm, device=device, dtype=dtype)
    states = dict(_evaluate_candidates(plan, lm, loader, progress))
    comparison = Comparison(
        model=" and ".join(
            dict.fromkeys(ENSEMBLE_NAME if state.is_ensemble else state.model.spec.name for state in states.values())
        ),
        labels=plan.grid.config.labels,
        runs=list(states),
        majority_run=_evaluate_majority_class(plan),
        default_run=next((run for run in states if _is_default(run.task)), None),
        picking_rows=[row.row_index for row in split.validation],
        reporting_rows=[row.row_index for row in split.test],
        seconds=perf_counter() - start_time,
        notes=notes,
        texts=[" | ".join(row.record.values()) for row in split.test],
    )
    state = states[comparison.winner]
    return replace(comparison, state=replace(state, model=state.model.with_fingerprint(lm)))


def _evaluate_candidates(
    plan: Plan, lm: Model, loader: PredictorLoader, progress: ProgressDisplay
) -> Iterator[tuple[Run, FittedState]]:
    """`loader` loads the ensemble if its `model` is None, and otherwise holds `lm`."""
    if plan.grid.tunings:
        require_tunable(require_language_model(lm))  # before any scoring
    if "generated" in plan.grid.corrections:
        require_language_model(lm).require_prior('`correction="generated"`')

    def uses_encoders(candidate: Candidate) -> bool:
        is_ensemble = loader.model is None and select_ensemble(candidate.config, candidate.dataset) is not None
        return is_ensemble or isinstance(lm, EncoderModel)

    prompted, fitted = _list_untuned_candidates(plan, lm)
    yield from _evaluate_with_encoders(plan, list(filter(uses_encoders, prompted + fitted)), loader, progress)
    prompted, fitted = (list(filterfalse(uses_encoders, candidates)) for candidates in (prompted, fitted))
    if prompted or fitted:
        yield from _evaluate_untuned(plan, PromptExecutor(lm), prompted, fitted, progress)
    if plan.grid.tunings:
        yield from _evaluate_tuned(plan, require_language_model(lm), progress)


def _list_untuned_candidates(plan: Plan, lm: Model) -> tuple[list[Candidate], list[Candidate]]:
    """Return the zero-shot and few-shot candidates, and those that are fitted to the examples."""
    grid = plan.grid
    if isinstance(lm, EncoderModel) and "auto" in grid.methods:  # it has no other method
        grid = replace(grid, methods=["auto"])
    examples = plan.examples if plan.uses_demonstrations and grid.allows_demonstrations(lm) else []
    # Corrections use no label and no test row.
    unlabelled = sample_rows([row.record for row in plan.split.validation], grid.config.seed)
    prompted = grid.iter_prompted_candidates(lm, examples, unlabelled)
    return list(prompted), list(grid.iter_fitted_candidates(lm, plan.fitting_examples))


def _evaluate_with_encoders(
    plan: Plan, candidates: list[Candidate], loader: PredictorLoader, progress: ProgressDisplay
) -> Iterator[tuple[Run, FittedState]]:
    """The models cache their outputs, so a candidate's time includes that of the first with the same template."""
    shared_seconds: dict[tuple[str, ...], float] = {}
    loader = replace(loader, shared_model=SharedModel())  # so the ensemble is freed before a language model is read
    for candidate in candidates:
        loader, start_time = replace(loader, config=candidate.config, dataset=candidate.dataset), perf_counter()
        with loader.load_models().executor.cache_scores(persistent=True):
            predictor = loader.load_predictor(progress)
            run = _evaluate_candidate(plan, candidate, predictor, progress)
        seconds, template = perf_counter() - start_time, candidate.config.template
        yield replace(run, seconds=seconds + shared_seconds.get(template, 0)), predictor.export_state()
        shared_seconds.setdefault(template, seconds)


def _evaluate_untuned(
    plan: Plan, executor: PromptExecutor, prompted: list[Candidate], fitted: list[Candidate], progress: ProgressDisplay
) -> list[tuple[Run, FittedState]]:
    """These candidates share one cache, so no prompt is scored twice on a row."""
    records, results = [row.record for row in plan.split.scored], []
    with executor.cache_scores() as cache:
        entries = [
            (candidate, predictor, 0.0) for candidate, predictor in _build_prompted_predictors(prompted, executor)
        ]
        for candidate in fitted:
            start_time = perf_counter()
            predictor = fit_classifier(executor, candidate.config, candidate.dataset, progress=progress)
            entries.append((candidate, predictor, perf_counter() - start_time))
        cache.seconds.clear()  # the time for the examples belongs to the fitted candidates alone
        prefetch_scores([(predictor, candidate.dataset) for candidate, predictor, _ in entries], records, progress)
        with progress(len(entries), "Measuring", "runs") as advance:
            for candidate, prefetched, fitting_seconds in entries:
                # Subtracting the other prompts' time also counts the prompts that `predict` builds for shortlists.
                other_keys = cache.seconds.keys() - {prompt.key for prompt in prefetched.prompts}
                other_seconds = sum(cache.seconds[key] for key in other_keys)
                predictor = prefetched if candidate.regime == FITTED else train_predictor(prefetched, candidate.dataset)
                run = _evaluate_candidate(plan, candidate, predictor)
                seconds = max(0.0, sum(cache.seconds.values()) - other_seconds) + fitting_seconds
                results.append((replace(run, seconds=seconds), predictor.state))
                advance(1)
    return results


def _build_prompted_predictors(
    candidates: list[Candidate], executor: PromptExecutor
) -> list[tuple[Candidate, Predictor]]:
    """Return uncalibrated predictors. Of the candidates that give equal predictions, only the first is kept."""
    distinct: dict[Hashable, tuple[Candidate, Predictor]] = {}
    for candidate in candidates:
        config = candidate.config
        predictor = build_zero_shot_predictor(executor, config, candidate.dataset)
        prompt_keys = frozenset(prompt.key for prompt in predictor.prompts)
        seed = config.seed if config.correction in RANDOM_CORRECTIONS else None
        key = config.method, config.correction, candidate.regime, prompt_keys, seed
        distinct.setdefault(key, (candidate, predictor))
    return list(distinct.values())


def _evaluate_tuned(plan: Plan, lm: LanguageModel, progress: ProgressDisplay) -> Iterator[tuple[Run, FittedState]]:
    candidates = list(plan.grid.iter_tuned_candidates(lm, plan.examples))
    with progress(sum(candidate.config.steps for candidate in candidates), "Tuning", "steps") as advance:
        for candidate in candidates:
            start_time = perf_counter()
            predictor = fit_classifier(
                PromptExecutor(lm), candidate.config, candidate.dataset, on_tuning_step=lambda loss: advance(1)
            )
            run = _evaluate_candidate(plan, candidate, predictor)
            yield replace(run, seconds=perf_counter() - start_time), predictor.state


def _evaluate_candidate(
    plan: Plan, candidate: Candidate, predictor: Predictor, progress: ProgressDisplay = hide_progress
) -> Run:
    """Return the candidate's run, with `seconds` left at 0."""
    config, lm, fields = candidate.config, predictor.model, candidate.config.fields
    records, batches = ({field: row.record[field] for field in fields} for row in plan.split.scored), []
    with progress(len(plan.split.scored), "Comparing", "rows") as advance:
        for batch in predictor.iter_batches(records):
            batches.append(predictor.predict_batch(batch))
            advance(len(batch))
    task = Task.from_parts(config, candidate.dataset)
    if not predictor.state.is_ensemble:
        task = task.without_models().model_copy(update={"model": get_model_spec(lm).name})
    chat_mode = "" if not lm.encoder.has_chat_template else " (chat)" if config.chat else " (no chat)"
    return Run(
        method=config.method,
        correction=config.correction,
        demonstrations=candidate.regime,
        shots=len(candidate.dataset.labelled),
        template=(" + ".join(config.template) or "the default wording") + chat_mode,
        seed=candidate.seed,
        quantity=describe_quantity(predictor.state),
        task=task,
        **_compute_metrics(plan, Predictions.concatenate(batches)),
    )


def _evaluate_majority_class(plan: Plan) -> Run:
    labels, row_count = plan.grid.config.labels, len(plan.split.scored)
    y_true = encode_labels([row.label for row in plan.split.validation], labels)
    counts = np.bincount(y_true, minlength=len(labels)) + 1  # smoothed, so that no label has an infinite loss
    majority = min(range(len(labels)), key=lambda index: (-counts[index], labels[index]))
    log_probabilities = np.tile(np.log(counts / counts.sum()), (row_count, 1))
    selected = np.tile(np.arange(len(labels)) == majority, (row_count, 1))
    return Run(
        method=MAJORITY,
        correction=None,
        demonstrations=ZERO_SHOT,
        shots=0,
        template=None,
        seed=None,
        quantity="P(Label), from the picking rows with one added to each count",
        task=None,
        **_compute_metrics(plan, Predictions(labels, log_probabilities, selected, [OK] * row_count)),
    )


def _compute_metrics(plan: Plan, predictions: Predictions) -> dict[str, Any]:
    """Return the fields of a Run that depend on its `predictions` for `plan.split.scored`."""
    labels, boundary = predictions.label_names, len(plan.split.validation)
    y_true = encode_labels([row.label for row in plan.split.scored], labels)
    scored = LabelledPredictions.from_predictions(y_true, predictions)
    test = LabelledPredictions(y_true[boundary:], scored.y_pred[boundary:], scored.confidence[boundary:])
    return {
        "picking_accuracy": float(scored.is_correct[:boundary].mean()),
        "picking_log_loss": compute_log_loss(y_true[:boundary], predictions.log_probabilities[:boundary]),
        "accuracy": test.accuracy,
        "interval": test.accuracy_interval,
        "macro_f1": test.macro_f1,
        "log_loss": compute_log_loss(test.y_true, predictions.log_probabilities[boundary:]),
        "calibration_error": test.calibration_error,
        "seconds": 0.0,
        "shortened": sum(status.is_truncated for status in predictions.statuses[boundary:]),
        "labels": labels,
        "test": test,
    }


def _is_default(task: Task | None) -> bool:
    return task is not None and task.correction is None and not task.template and not task.examples and task.chat
