"""Fits the weights of the default ensemble's stages on train rows, and validates them by leaving each task out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks.harness import UNSEEN_SETS, Table, load_sets
from benchmarks.score_cache import get_cached_models
from bothways.config.config import Config
from bothways.evaluation.metrics import LabelledPredictions, encode_labels
from bothways.inference.cascade import run_cascade
from bothways.training.loader import PredictorLoader

_SEEN_SET_WEIGHT = 0.5  # of a set that the models may have been trained on
_L2_PENALTY = 2e-3  # on the weights of standardized scores


class MemoizedScorer:
    def __init__(self, scorer):
        self._scorer, self._rows = scorer, {}

    def score(self, records, shortlists, *, hidden_states):
        keys = [(record["text"], shortlist) for record, shortlist in zip(records, shortlists, strict=True)]
        missing = [key for key in dict.fromkeys(keys) if key not in self._rows]
        output = self._scorer.score([{"text": text} for text, _ in missing], [shortlist for _, shortlist in missing])
        self._rows.update(zip(missing, zip(output.logits, output.statuses, strict=True), strict=True))
        logits, statuses = zip(*(self._rows[key] for key in keys), strict=True)
        return output._replace(logits=np.array(logits), statuses=statuses, scales=1.0)


class TrainingTask(NamedTuple):
    name: str
    config: Config
    records: list
    languages: list
    y_true: np.ndarray
    scorers: dict

    def take_as_multilingual(self, row_count):
        return self._replace(
            records=self.records[:row_count], languages=["other"] * row_count, y_true=self.y_true[:row_count]
        )

    def run_stages(self, ensemble, last_name=None, route=None):
        """Run the cascade as far as the stage of the scorer `last_name`. Return None if it has no such stage."""
        stages = ensemble.plan_stages(self.config, [])
        names = [stage.scorers[0] for stage in stages]
        if last_name and last_name not in names:
            return None
        stages = stages[: names.index(last_name) + 1] if last_name else stages
        return run_cascade(
            stages, self.scorers, self.records, self.config.labels, route=route, languages=self.languages
        )


def load_tasks(options):
    """Return the default ensemble, and a task for the first --rows train rows of each set."""
    tasks = []
    for dataset in load_sets(options):
        config, rows = Config(dataset.labels), dataset.train[: options.rows]
        loader = PredictorLoader(config, dtype=options.dtype, shared_model=get_cached_models(options.cache))
        predictor, records = loader.load_predictor(), [{"text": row.text} for row in rows]
        scorers = {name: MemoizedScorer(scorer) for name, scorer in predictor.scorers.items()}
        y_true = encode_labels([row.label for row in rows], dataset.labels)
        tasks.append(
            TrainingTask(dataset.name, config, records, list(map(predictor.detect_language, records)), y_true, scorers)
        )
    return loader.ensemble, tasks


def fit_ensemble(ensemble, tasks):
    """Fit the stages in order, each on the rows that reach it. A stage that no row reaches keeps its weights."""
    for name, weights in ensemble.stage_weights.items():
        if terms := list(filter(None, (_linearize_stage(ensemble, name, task) for task in tasks))):
            fitted = dict(zip(weights, _minimize_loss(terms).round(3).tolist(), strict=True))
            ensemble = _replace_weights(ensemble, name, fitted)
    return ensemble


def report_weights(ensemble, tasks):
    columns = {"set": "{}", "macro-F1": "{:.1f}", "ECE": "{:.3f}"} | dict.fromkeys(ensemble.stage_weights, "{:.0%}")
    table = Table("Train rows, with weights fitted to the other sets, and the rows that reach each scorer", columns)
    # Few sets are in other languages, so the multilingual stages also get some rows of every set.
    training_tasks = [*tasks, *(task.take_as_multilingual(len(task.records) // 4 + 1) for task in tasks)]
    fitted = fit_ensemble(ensemble, training_tasks)
    for task in tasks:
        scores = task.run_stages(fit_ensemble(fitted, [other for other in training_tasks if other.name != task.name]))
        probabilities = np.exp(log_softmax(np.nan_to_num(scores.logits), axis=1))
        result = LabelledPredictions(task.y_true, probabilities.argmax(axis=1), probabilities.max(axis=1))
        reached = (scores.factors.get(name, np.zeros((1, 1))).any(axis=1).mean() for name in ensemble.stage_weights)
        table.add_row(task.name, 100 * result.macro_f1, result.calibration_error, *reached)
    table.add_summary()
    print(f"\nFitted to all sets: {fitted.stage_weights}")


def _replace_weights(ensemble, name, weights):
    return replace(ensemble, stage_weights={**ensemble.stage_weights, name: weights})


def _linearize_stage(ensemble, name, task):
    """With the route fixed, the logits are `offset + weights @ slopes`. Return those, the labels and row weights."""
    scores, scorer_names = task.run_stages(ensemble, name), list(ensemble.stage_weights[name])
    if scores is None or not (rows := scores.route[:, -1].any(axis=1) & scores.is_scored).any():
        return None
    offset, *unit_logits = (
        task.run_stages(
            _replace_weights(ensemble, name, dict(zip(scorer_names, weights, strict=True))), name, scores.route
        ).logits[rows]
        for weights in np.eye(len(scorer_names) + 1)[:, 1:]
    )
    row_weights = np.bincount(task.y_true)[task.y_true] ** -0.5  # between accuracy and macro-F1
    row_weights *= (1 if task.name in UNSEEN_SETS else _SEEN_SET_WEIGHT) / row_weights.sum()
    slopes = np.array(unit_logits) - offset
    return offset, slopes - slopes.mean(axis=2, keepdims=True), task.y_true[rows], row_weights[rows]


def _minimize_loss(terms):
    scale = np.mean([slopes.std(axis=(1, 2)) for _, slopes, _, _ in terms], axis=0) + 1e-6
    total_weight = sum(row_weights.sum() for *_, row_weights in terms)

    def compute_loss(standardized):
        loss, gradient = _L2_PENALTY * standardized @ standardized, 2 * _L2_PENALTY * standardized
        for offset, slopes, y_true, row_weights in terms:
            log_probabilities = log_softmax(offset + np.tensordot(standardized / scale, slopes, 1), axis=1)
            is_true = y_true[:, None] == np.arange(offset.shape[1])
            loss -= row_weights @ log_probabilities[is_true] / total_weight
            errors = row_weights[:, None] * (np.exp(log_probabilities) - is_true)
            gradient = gradient + np.tensordot(slopes, errors, 2) / scale / total_weight
        return loss, gradient

    return minimize(compute_loss, np.zeros(len(scale)), jac=True, bounds=[(0, None)] * len(scale)).x / scale
