"""Prediction where each record has its own list of candidate labels."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, groupby
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bothways.config.config import PER_LABEL_SETTINGS, Config
from bothways.data.labels import match_labels
from bothways.data.records import Record
from bothways.errors import InputError
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.prompts.executor import PromptQuery
from bothways.scorers.prompt_scorer import PromptScorer
from bothways.training.fit import fit_classifier
from bothways.training.loader import PredictorLoader

_BATCH_SIZE = 256

type Candidates = tuple[int, ...]  # ascending label indices


def validate_label_lists(label_lists: Any) -> list[list[Any]]:
    rows = [] if isinstance(label_lists, str) else list(label_lists)
    for number, row in enumerate(rows or [label_lists], start=1):
        if isinstance(row, str) or not hasattr(row, "__len__") or len(row) < 2:
            raise InputError(
                f"`labels` takes one list of at least two labels per text, but entry {number:,} is {row!r:.60}. "
                "Labels that all texts share go to Classifier(labels)."
            )
    return [list(row) for row in rows]


def match_candidates(label_lists: list[list[Any]], labels: Sequence[str], record_count: int) -> list[Candidates]:
    if len(label_lists) != record_count:
        raise InputError(f"There are {record_count:,} texts but {len(label_lists):,} lists of labels.")
    matched = iter(match_labels((label for row in label_lists for label in row), labels, "the rows' lists"))
    columns = {label: index for index, label in enumerate(labels)}
    return [tuple(sorted({columns[next(matched)] for _ in row})) for row in label_lists]


def restrict_predictions(predictor: Predictor, predictions: Predictions, candidates: list[Candidates]) -> Predictions:
    """For a fitted predictor, which scores all labels: renormalize each row over its candidates."""
    full = predictions.log_probabilities
    restricted = np.full(full.shape, -np.inf)
    for row, columns in enumerate(candidates):
        restricted[row, columns] = full[row, columns]
    if not predictor.config.multi_label:
        restricted += logsumexp(full, axis=1, keepdims=True) - logsumexp(restricted, axis=1, keepdims=True)
    restricted[np.isnan(full).any(axis=1)] = np.nan
    return predictor.state.decision_rule.select_labels(restricted, predictions.statuses)


def predict_zero_shot(loader: PredictorLoader, records: Sequence[Record], candidates: list[Candidates]) -> Predictions:
    """Build one zero-shot predictor for each distinct list, so that a prompt shows only its row's candidates."""
    config, (executor, models), groups = loader.config, loader.load_models(), []
    for rows in batched(sorted(range(len(records)), key=candidates.__getitem__), _BATCH_SIZE):
        with executor.cache_scores() as cache:
            predictors = [
                (
                    list(group),
                    fit_classifier(executor, _select_labels(config, columns), models=models, ensemble=loader.ensemble),
                )
                for columns, group in groupby(rows, key=candidates.__getitem__)
            ]
            # A model call for one row is slow, so the first stages of all predictors run together.
            queries = (
                _iter_first_queries(predictor, [records[row] for row in group]) for group, predictor in predictors
            )
            executor.run(list(chain.from_iterable(queries)))
            for group, predictor in predictors:
                groups.append((group, predictor.predict(records[row] for row in group).reindex_labels(config.labels)))
            # A later call with the same lists does not score their calibration inputs again.
            executor.persist_scores(cache, [dict.fromkeys(config.fields, text) for text in config.content_free])
    return Predictions.interleave(groups)


def _iter_first_queries(predictor: Predictor, records: Sequence[Record]) -> Iterator[PromptQuery]:
    chunks = [chunk for record in records if any(record.values()) for chunk in predictor.split_record(record).chunks]
    for name in predictor.state.stages[0].scorers:
        if isinstance(scorer := predictor.scorers[name], PromptScorer):
            inputs = [*chunks, *scorer.calibration_inputs]
            yield from (PromptQuery(prompt, record) for prompt in scorer.prompts for record in inputs)


def _select_labels(config: Config, label_indices: Candidates) -> Config:
    labels = [config.labels[index] for index in label_indices]
    tables = {name: table for name in PER_LABEL_SETTINGS if isinstance(table := getattr(config, name), dict)}
    narrowed = {name: {label: table[label] for label in labels if label in table} for name, table in tables.items()}
    return config.replace(labels=labels, **narrowed)
