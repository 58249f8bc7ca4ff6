"""Accuracy on labelled sets. All sections share one cache of scores, so no request reaches the model twice."""

import sys
import warnings
from itertools import product
from statistics import fmean
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks import accuracy_peers, weights
from benchmarks.harness import Table, load_sets
from benchmarks.score_cache import get_cached_models
from bothways import Classifier
from bothways.config.settings import ENSEMBLE_NAME
from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions, encode_labels

_TARGET_PRECISION = 0.9
_MAX_MULTI_LABEL_EXAMPLES = 100
_SHARE_TRIAL_COUNT = 10
_SCORE, _PERCENT = "{:.1f}", "{:.0%}"


def run_zero_shot(options):
    columns = dict.fromkeys([*options.variants, *[options.nli_model] * bool(options.peers)], _SCORE)
    has_auto = "auto" in options.variants
    table = _create_table(
        "Macro-F1 from label names", options, columns | ({"ECE of auto": "{:.3f}"} if has_auto else {})
    )
    for dataset in load_sets(options):
        results = {variant: _predict_variant(options, dataset, variant) for variant in options.variants}
        if options.peers:
            results[options.nli_model] = accuracy_peers.predict_with_nli(options, dataset)
        scores = [_compute_macro_f1(dataset, probabilities) for probabilities in results.values()]
        table.add_row(
            dataset.name, *scores, *([_evaluate(dataset, results["auto"]).calibration_error] if has_auto else [])
        )
    table.add_summary()


def run_dtype(options):
    columns = {"rows": "{}", "changed": "{:.1%}", "float32": _SCORE, "--dtype": _SCORE}
    table = _create_table("Predictions and macro-F1 from label names, against float32", options, columns)
    exact_options = SimpleNamespace(**vars(options) | {"dtype": "float32"})
    for dataset in load_sets(options):
        results = [_predict_variant(item, dataset, "auto") for item in (exact_options, options)]
        changed = float(np.mean(results[0].argmax(axis=1) != results[1].argmax(axis=1)))
        table.add_row(
            dataset.name, len(dataset.texts), changed, *(_compute_macro_f1(dataset, item) for item in results)
        )
    table.add_summary()


def run_few_shot(options):
    names = ["bothways", *[options.embedding_model] * bool(options.peers)]
    columns = {f"{name}, {count}": _SCORE for count, name in product(options.examples, names)}
    table = _create_table(f"Macro-F1 by examples per label, draws: {options.draws}", options, columns)
    for dataset in load_sets(options):
        scores = []
        for count in options.examples:
            draws = list(_iter_draws(options, dataset, count))
            results = [
                [_create_classifier(options, dataset.labels).fit(*draw).predict_proba(dataset.texts) for draw in draws]
            ]
            if options.peers:
                results.append([accuracy_peers.predict_with_embeddings(options, dataset, *draw) for draw in draws])
            scores += [fmean(_compute_macro_f1(dataset, result) for result in by_draw) for by_draw in results]
        table.add_row(dataset.name, *scores)
    table.add_summary()


def run_multi_label(options):
    columns = {"classifier": "{}", "micro-F1": _SCORE, "micro-F1 at 0.25": _SCORE, "labels per text": "{:.2f}"}
    table = _create_table("Several labels per text", options, columns)
    for dataset in load_sets(options, multi_label=True):
        y_true = np.array([[label in cell.split("|") for label in dataset.labels] for cell in dataset.y_true])
        classifier = _create_classifier(options, dataset.labels, multi_label=True)
        examples = dataset.train[: min(options.examples[-1] * len(dataset.labels), _MAX_MULTI_LABEL_EXAMPLES)]

        results = {"zero-shot": classifier.predict_proba(dataset.texts)}
        results[f"{len(examples)} examples"] = classifier.fit(*zip(*examples, strict=True)).predict_proba(dataset.texts)
        if options.peers:
            results[options.nli_model] = accuracy_peers.predict_with_nli(options, dataset)
        for name, probabilities in results.items():
            scores = [100 * f1_score(y_true, probabilities >= threshold, average="micro") for threshold in (0.5, 0.25)]
            table.add_row(dataset.name, name, *scores, (probabilities >= 0.5).sum(axis=1).mean())


def run_none_of_these(options):
    columns = {"abstains if no label fits": _PERCENT, "abstains if one fits": _PERCENT, "ROC AUC": "{:.2f}"}
    table = _create_table("none_of_these=True, with every third label removed", options, columns)
    for dataset in load_sets(options):
        labels = [label for index, label in enumerate(dataset.labels) if index % 3 != 1]
        has_label = np.isin(dataset.y_true, labels)
        if len(labels) > 1 and 0 < has_label.mean() < 1:
            predictions = _create_classifier(options, labels, none_of_these=True).classify(dataset.texts)
            abstains = ~predictions.has_prediction
            auc = roc_auc_score(has_label, np.nansum(predictions.probabilities, axis=1))
            table.add_row(dataset.name, abstains[~has_label].mean(), abstains[has_label].mean(), auc)
    table.add_summary()


def run_weights(options):
    weights.report_weights(*weights.load_tasks(options))


def run_precision(options):
    count = options.examples[-1]
    columns = {"draw": "{}", "threshold": "{:.3f}", "precision": _PERCENT, "coverage": _PERCENT}
    table = _create_table(f"precision={_TARGET_PRECISION}, {count} examples per label", options, columns)
    for dataset in load_sets(options):
        for index, draw in enumerate(_iter_draws(options, dataset, count), start=1):
            with warnings.catch_warnings(action="ignore"):  # the table shows an unreachable target as a dash
                classifier = _create_classifier(options, dataset.labels, precision=_TARGET_PRECISION).fit(*draw)
            predictions = classifier.classify(dataset.texts)
            is_correct = (np.array(predictions.labels) == dataset.y_true)[predictions.has_prediction]
            precision, coverage = is_correct.mean() if len(is_correct) else None, predictions.has_prediction.mean()
            table.add_row(dataset.name, index, classifier.choices().cutoff.threshold, precision, coverage)


def run_shares(options):
    count = options.examples[-1]
    columns = dict.fromkeys(["error", "error of counting", "interval width", "intervals that are right"], "{:.1%}")
    title = f"Label prevalence in {_SHARE_TRIAL_COUNT} skewed resamples, {count} examples per label"
    table = _create_table(title, options, columns)
    for dataset in load_sets(options):
        random, results = np.random.default_rng(0), []
        y_true = np.array(dataset.y_true)[:, None] == np.array(dataset.labels)
        for draw in _iter_draws(options, dataset, count):
            classifier = _create_classifier(options, dataset.labels).fit(*draw)
            for _ in range(_SHARE_TRIAL_COUNT):
                weights = y_true @ (random.dirichlet(np.ones(len(dataset.labels))) / y_true.sum(axis=0).clip(1))
                rows = random.choice(len(weights), len(weights), p=weights / weights.sum())
                with warnings.catch_warnings(action="ignore"):  # the table shows the intervals' width
                    shares = classifier.shares([dataset.texts[row] for row in rows])
                estimate, low, high, counted, _ = np.array(list(shares.values())).T
                true = y_true[rows].mean(axis=0)
                is_covered = (low - 1e-4 <= true) & (true <= high + 1e-4)
                results.append([abs(estimate - true), abs(counted - true), high - low, is_covered])
        table.add_row(dataset.name, *np.mean(results, axis=(0, 2)))
    table.add_summary()


def remove_scorer(predictor, name):
    """Return the predictor without this scorer, and without its multilingual counterpart. No weight is refitted."""
    removed, stages = {name, f"multilingual {name}"}, []
    for stage in predictor.state.stages:
        if names := tuple(scorer for scorer in stage.scorers if scorer not in removed):
            kept = {scorer: weight for scorer, weight in stage.weights.items() if scorer not in removed}
            is_first = not any(earlier.language == stage.language for earlier in stages)
            stages.append(stage._replace(scorers=names, weights=kept, top_k=None if is_first else stage.top_k))
    return predictor.replace(stages=tuple(stages))


def _create_table(title, options, columns):
    return Table(
        f"{title}: {options.model or ENSEMBLE_NAME}, {options.dtype}, up to {options.rows} rows per set",
        {"set": "{}"} | columns,
    )


def _create_classifier(options, labels, **settings):
    classifier = Classifier(labels, options.model, dtype=options.dtype, **settings)
    with patch("bothways.estimator.SharedModel", lambda: get_cached_models(options.cache)):
        classifier.get_loader()  # it keeps these models from now on
    return classifier


def _iter_draws(options, dataset, per_label):
    for draw in range(options.draws):
        texts, labels = dataset.get_examples(per_label, draw)
        if len(set(labels)) < len(dataset.labels):
            sys.exit(f"{dataset.name} has too few train rows for --draws {options.draws} of --examples {per_label}.")
        yield texts, labels


def _predict_variant(options, dataset, variant):
    classifier = _create_classifier(options, dataset.labels)
    if variant.startswith("no-"):
        predictor = remove_scorer(
            classifier.get_loader().load_predictor(), variant.removeprefix("no-").replace("-", " ")
        )
        return predictor.predict({"text": text} for text in dataset.texts).probabilities
    classifier = classifier.fit(dataset.texts) if variant == "adapt" else classifier.set_params(method=variant)
    return classifier.predict_proba(dataset.texts)


def _evaluate(dataset, probabilities):
    """A row of NaN has no prediction, and counts as incorrect."""
    confidence = probabilities.max(axis=1)
    y_pred = np.where(np.isnan(confidence), NO_PREDICTION, probabilities.argmax(axis=1))
    return LabelledPredictions(encode_labels(dataset.y_true, dataset.labels), y_pred, confidence)


def _compute_macro_f1(dataset, probabilities):
    return 100 * _evaluate(dataset, probabilities).macro_f1
