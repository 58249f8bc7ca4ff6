"""Predicts labelled examples without leaking their labels, for accuracy, precision thresholds and prevalence."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit

from bothways.config.dataset import Dataset, Example, encode_examples
from bothways.data.records import Record, get_record_key, hash_records
from bothways.data.status import OK, RecordCheck, check_content
from bothways.inference.predictions import Predictions
from bothways.inference.predictor import Predictor
from bothways.inference.state import OutOfFoldPredictions
from bothways.progress import ProgressDisplay
from bothways.training import calibration

_MAX_VALIDATED_EXAMPLES = 2000


def predict_without_leakage(
    predictor: Predictor,
    records: Sequence[Record],
    check_record: RecordCheck = check_content,
    *,
    dataset: Dataset,
) -> Predictions:
    """Predict `records`. One that was trained on, or is a demonstration, gets no help from its own label.

    `dataset` is the one that `predictor` was fitted to. If it is empty, a correction that needs texts keeps its bias.
    """
    state, fields = predictor.state, predictor.config.fields
    out_of_fold = state.out_of_fold if state.summary.example_count else None
    example_hashes = out_of_fold.text_hashes.tolist() if out_of_fold else []
    example_indices = {text_hash: index for index, text_hash in enumerate(example_hashes)}
    demonstration_keys = [get_record_key(example.record, fields) for example in state.demonstrations]
    trained: dict[int, int] = {}  # by row, its index in `out_of_fold`
    by_demonstration: dict[tuple[str, ...] | None, list[int]] = {None: []}
    for row, (record, text_hash) in enumerate(zip(records, hash_records(records, fields).tolist(), strict=True)):
        if text_hash in example_indices:
            trained[row] = example_indices[text_hash]
        else:
            key = get_record_key(record, fields)
            by_demonstration.setdefault(key if key in demonstration_keys else None, []).append(row)

    groups = []
    for left_out, rows in by_demonstration.items():
        remaining = (
            example for example, key in zip(state.demonstrations, demonstration_keys, strict=True) if key != left_out
        )
        unbiased = predictor if left_out is None else _replace_demonstrations(predictor, tuple(remaining), dataset)
        groups.append((rows, unbiased.predict([records[row] for row in rows], check_record)))
    if out_of_fold:
        log_probabilities = out_of_fold.log_probabilities[list(trained.values())]
        if predictor.config.none_of_these:  # the verifier is not trained on the examples
            log_odds = predictor.verifier.verify_top_label([records[row] for row in trained], log_probabilities)
            log_probabilities += log_expit(log_odds)[:, None]
        groups.append((list(trained), state.decision_rule.select_labels(log_probabilities, [OK] * len(trained))))
    return Predictions.interleave(groups)


def list_unvalidated_examples(predictor: Predictor, dataset: Dataset) -> list[Example]:
    """Return the examples that `add_validation` has to score. There are none if fitting cross-validated them."""
    if predictor.state.out_of_fold or predictor.state.tuning:
        return []
    labelled = dataset.labelled
    hashes = hash_records([example.record for example in labelled], predictor.config.fields).tolist()
    by_hash = dict(zip(hashes, labelled, strict=True))
    # The order of the hashes is unrelated to the texts, so the lowest are a random sample.
    sample = sorted(by_hash.keys() - set(dataset.uncertain_hashes))[:_MAX_VALIDATED_EXAMPLES]
    return [by_hash[text_hash] for text_hash in sample]


def add_validation(predictor: Predictor, dataset: Dataset, progress: ProgressDisplay) -> Predictor:
    """Return `predictor` with out-of-fold predictions of the examples in `dataset`, to which it was fitted.

    Each demonstration needs a prompt without itself, so this can take many times as long as prediction.
    """
    if predictor.state.out_of_fold or predictor.state.tuning or not dataset.labelled:
        return predictor
    config, examples = predictor.config, list_unvalidated_examples(predictor, dataset)
    records, batches = [example.record for example in examples], [np.empty((0, len(config.labels)))]
    with progress(len(records), "Validating", "texts") as advance:
        for batch in predictor.iter_batches(records):
            batches.append(predict_without_leakage(predictor, batch, dataset=dataset).log_probabilities)
            advance(len(batch))
    log_probabilities = np.concatenate(batches)
    y_true, hashes = encode_examples(examples, config)
    is_scored = ~np.isnan(log_probabilities).any(axis=1)
    return predictor.replace(
        out_of_fold=OutOfFoldPredictions(log_probabilities[is_scored], y_true[is_scored], hashes[is_scored])
    )


def _replace_demonstrations(predictor: Predictor, demonstrations: tuple[Example, ...], dataset: Dataset) -> Predictor:
    """A calibration bias depends on the demonstrations and their labels, so it is fitted again."""
    predictor = predictor.replace(demonstrations=demonstrations)
    if predictor.config.calibrates_on_texts and not dataset.examples:
        return predictor
    return calibration.add_calibration(predictor, dataset)
