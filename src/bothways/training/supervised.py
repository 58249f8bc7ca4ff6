"""Scores a dataset with the zero-shot predictor, and fits a stacking layer to the result."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bothways.config.config import Config
from bothways.config.dataset import Dataset, Example, encode_examples
from bothways.config.settings import DIRECTIONS
from bothways.data.records import Record
from bothways.data.status import check_content
from bothways.errors import InputError
from bothways.inference.cascade import Stage, run_cascade
from bothways.inference.components import ScoreComponents
from bothways.inference.predictor import Predictor
from bothways.models.protocols import FloatArray
from bothways.progress import ProgressCallback, ProgressDisplay
from bothways.prompts.demonstrations import sample_demonstrations, select_demonstrations
from bothways.scorers.likelihood import LikelihoodSpec
from bothways.training.adaptation import fit_adaptation
from bothways.training.calibration import sample_rows
from bothways.training.examples import deduplicate_examples, exclude_texts
from bothways.training.planning import DEMONSTRATION_SUFFIX
from bothways.training.stacking import StackingTargets, fit_stacking

_MAX_DEMONSTRATIONS = 16
_DEMONSTRATION_SCORERS = {direction + DEMONSTRATION_SUFFIX: direction for direction in DIRECTIONS}
_DEMONSTRATION_STAGE = Stage(tuple(_DEMONSTRATION_SCORERS), dict.fromkeys(_DEMONSTRATION_SCORERS, 1.0), top_k=8)
_PREVALENCE_PRIOR_COUNT = 300  # the example count at which the examples' label ratios get half their weight


def uses_stacking(config: Config, dataset: Dataset) -> bool:
    """Whether the dataset may train a stacking layer, and does not only supply demonstrations or calibration inputs."""
    is_supervised = bool(dataset.labelled) and _learns_from_labels(config)
    return config.adapt or (is_supervised and not config.correction and config.draw != "all")


def cross_validates_demonstrations(config: Config) -> bool:
    """Whether, if stacking is used, cross-validation and not `shots` decides on demonstrations."""
    is_default = config.shots is None and config.draw != "all" and config.demonstrations == "concat"
    return is_default and _learns_from_labels(config)


def uses_demonstrations(config: Config, dataset: Dataset) -> bool:
    """Whether the zero-shot predictor's prompts show some of the examples."""
    is_cross_validated = uses_stacking(config, dataset) and cross_validates_demonstrations(config)
    return bool(dataset.labelled) and config.shots != 0 and not is_cross_validated


def add_stacking(predictor: Predictor, dataset: Dataset, progress: ProgressDisplay) -> Predictor:
    """Return `predictor` with a stacking layer: supervised if there are labelled examples, and else adapted."""
    labelled, unlabelled = _split_examples(predictor, dataset)
    if not (labelled or predictor.config.adapt):
        return predictor  # all examples are demonstrations
    with progress(len(labelled) + len(unlabelled), "Fitting", "texts") as advance:
        if not labelled:
            scores, _ = _score_examples(predictor, unlabelled, advance)
            stacking, summary = fit_adaptation(scores, predictor.log_prior, is_calibrated=predictor.state.is_ensemble)
            return predictor.replace(stacking=stacking, summary=summary)
        scores, labelled = _score_examples(predictor, labelled, advance)
        unlabelled_states = _score_examples(predictor, unlabelled, advance)[0].hidden_states if unlabelled else None
        specs, candidates = _score_with_demonstrations(predictor, labelled, scores)

    config, state = predictor.config, predictor.state
    y_true, hashes = encode_examples(labelled, config)
    targets = StackingTargets(
        y_true,
        hashes,
        config.multi_label,
        _estimate_log_prevalence(config, y_true),
        predictor.log_prior,
        state.is_ensemble,
    )
    result = fit_stacking(scores, targets, candidates, unlabelled_states)
    if candidates.keys() & result.stacking.multipliers.keys():
        predictor = predictor.replace(scorers={**state.scorers, **specs}, stages=(*state.stages, _DEMONSTRATION_STAGE))
    return predictor.replace(stacking=result.stacking, out_of_fold=result.out_of_fold, summary=result.summary)


def score_for_training(predictor: Predictor, records: Sequence[Record], advance: ProgressCallback) -> ScoreComponents:
    """Return the inputs of a stacking layer for one or more records."""
    batches = []
    for batch in predictor.iter_batches(records):
        scores = predictor.calibrate_scores(predictor.score_records(batch, hidden_states=predictor.has_hidden_states))
        batches.append(predictor.verify_each_label(batch, scores) if predictor.config.multi_label else scores)
        advance(len(batch))
    return ScoreComponents.concatenate(batches)


def _learns_from_labels(config: Config) -> bool:
    """The direct and channel methods only show examples, which they cannot do with several labels per text."""
    return config.method == "auto" or config.multi_label


def _split_examples(predictor: Predictor, dataset: Dataset) -> tuple[list[Example], list[Example]]:
    """Return the distinct examples that are not demonstrations: those to use with their labels, and those without."""
    config = predictor.config
    examples = deduplicate_examples(dataset.examples, config.fields)
    examples = exclude_texts(examples, (example.record for example in predictor.state.demonstrations), config.fields)
    labelled = [example for example in examples if example.labels is not None and _learns_from_labels(config)]
    unlabelled = [example for example in examples if not labelled or example.labels is None]
    return labelled, sample_rows(unlabelled, config.seed) if config.adapt else []


def _score_examples(
    predictor: Predictor, examples: Sequence[Example], advance: ProgressCallback
) -> tuple[ScoreComponents, list[Example]]:
    """Return the zero-shot scores of the examples that can be scored, and those examples."""
    usable = [example for example in examples if not check_content(example.record).failure]
    advance(len(examples) - len(usable))
    scores = score_for_training(predictor, [example.record for example in usable], advance) if usable else None
    if scores is None or not scores.is_scored.any():
        cause = "they have no words that the model's tokenizer knows" if examples else "all are demonstrations"
        raise InputError(f"There are no texts to learn from: {cause}. Pass other texts, or choose another `model`.")
    rows = np.flatnonzero(scores.is_scored)
    return scores.take(rows), [usable[row] for row in rows]


def _estimate_log_prevalence(config: Config, y_true: NDArray[np.bool_]) -> FloatArray:
    """Return the log prior that the examples' label counts suggest, shrunk towards uniform; 0 if `prior` is given."""
    counts = y_true.sum(axis=0)
    if config.multi_label or isinstance(config.prior, dict):
        return np.zeros(len(counts))
    mean_count = counts[counts > 0].mean()
    log_ratios = np.log(np.where(counts, counts, mean_count) / mean_count)
    return np.asarray(log_ratios * len(y_true) / (len(y_true) + _PREVALENCE_PRIOR_COUNT))


def _score_with_demonstrations(
    predictor: Predictor, examples: list[Example], scores: ScoreComponents
) -> tuple[dict[str, LikelihoodSpec], dict[str, FloatArray]]:
    """Return scorers with some of `examples` as demonstrations, and their components on all. Both may be empty."""
    if predictor.uses_encoders:
        return {}, {}
    config, lm = predictor.config, predictor.lm
    max_count = min(_MAX_DEMONSTRATIONS, len(examples) // 2)
    is_chunked = config.overflow == "pieces" or any(status.chunk_count > 1 for status in scores.statuses)
    # An encoder-decoder would read the demonstrations again for every row, at several times the cost.
    is_supported = cross_validates_demonstrations(config) and lm.causal and not (config.multi_label or is_chunked)
    if not is_supported or max_count < len(config.labels):
        return {}, {}

    def build_specs(pool: Sequence[Example], count: int) -> tuple[dict[str, LikelihoodSpec], list[Example]]:
        selected = select_demonstrations(lm, config, sample_demonstrations(config, pool, count))
        return {
            name: LikelihoodSpec(direction=direction, normalized=True, demonstrations=tuple(selected))
            for name, direction in _DEMONSTRATION_SCORERS.items()
        }, selected

    specs, demonstrations = build_specs(examples, max_count)
    is_demonstration = np.array([example in demonstrations for example in examples])
    # A demonstration is scored with other demonstrations, so that its label is not in its prompt.
    substitutes, _ = build_specs([examples[row] for row in np.flatnonzero(~is_demonstration)], len(demonstrations))
    components = {name: np.zeros_like(scores.logits) for name in specs}
    for mask, row_specs in ((~is_demonstration, specs), (is_demonstration, substitutes)):
        rows = np.flatnonzero(mask)
        scorers = {name: spec.build(predictor.context) for name, spec in row_specs.items()}
        records = [examples[row].record for row in rows]
        result = run_cascade([_DEMONSTRATION_STAGE], scorers, records, config.labels, base_logits=scores.logits[rows])
        for name, values in components.items():
            values[rows] = np.nan_to_num(result.components[name])
    return specs, components
