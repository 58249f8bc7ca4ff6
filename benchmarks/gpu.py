"""The engine on a GPU. It needs no download, and no library beyond the dependencies of bothways."""

import csv
import sys
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from scipy.special import softmax

import bothways
from benchmarks import baselines, random_models
from benchmarks.baselines import RandomWorkload
from benchmarks.harness import TOLERANCE, Table, time_call, write_csv
from benchmarks.random_models import LABELS, MIN_VOCABULARY_SIZE
from bothways.inference.cascade import run_cascade
from bothways.models.engine.encoder import EncoderRunner
from bothways.models.protocols import EncoderInput
from bothways.models.spec import ModelIdentity, ModelSpec
from bothways.training import ensemble
from bothways.training.ensemble import DIRECT, EMBEDDING, ENTAILMENT, LARGE_ENTAILMENT

WORKLOADS = {
    "direct, 2 labels": RandomWorkload("direct", 512, 2),
    "channel, 2 labels": RandomWorkload("channel", 512, 2),
    "16-shot direct": RandomWorkload("direct", 64, 2, demonstration_length=400),
    "16-shot channel": RandomWorkload("channel", 64, 2, demonstration_length=400),
    "direct, 77 labels": RandomWorkload("direct", 24, 77, mean_text_length=12),
    "channel, 77 labels": RandomWorkload("channel", 24, 77, mean_text_length=12),
}
_MAX_ERROR_RATIO = 3  # in 16 bits, of the engine's error to that of transformers

_CASCADE_MODELS = {
    EMBEDDING: "MPNet Base",
    ENTAILMENT: "DeBERTa-v3 Base",
    DIRECT: "Flan-T5 Base",
    LARGE_ENTAILMENT: "DeBERTa-v3 Large",
}
_UNCERTAIN_FRACTIONS = {DIRECT: 0.4, LARGE_ENTAILMENT: 0.3}  # of the rows, which reach these stages
_WARM_UP_ROWS = 512
_MIN_MATCHING_FRACTION = 0.99  # rounding can move a row across a threshold


@dataclass(frozen=True)
class _RandomEnsemble(ensemble.Ensemble):
    """Random models are never confident, so their early-exit thresholds are set to quantiles."""

    thresholds: dict = field(default_factory=dict)  # by a stage's scorer

    def plan_stages(self, *arguments, **options):
        stages = super().plan_stages(*arguments, **options)
        return tuple(stage._replace(early_exit_threshold=self.thresholds.get(stage.scorers[0])) for stage in stages)


def run_scorers(options):
    """An error is the largest difference from plain float32 passes: in nats, logits or embedding coordinates."""
    _require_device(options.device)
    columns = {"model": "{}", "dtype": "{}", "workload": "{}", "plain, s": "{:.3f}", "bothways, s": "{:.3f}"}
    columns |= {"speed-up": "{:.1f}x", "plain error": "{:.1e}", "error": "{:.1e}"}
    table, mismatches = Table("Scorers against padded batches, on random weights", columns, device=options.device), []
    for name in random_models.SHAPES:
        model, float32_outputs = random_models.build_model(name, options), {}
        # The trained Flan-T5 overflows in float16.
        for dtype in ("float32", "bfloat16", "float16")[: 2 if model.config.is_encoder_decoder else 3]:
            functions = _build_scoring_functions(model, getattr(torch, dtype))
            for workload_name, workload in list(WORKLOADS.items())[: None if model.can_generate() else 1]:
                requests, warm_up = (
                    workload.build_requests(MIN_VOCABULARY_SIZE, options.rows, seed) for seed in (0, 1)
                )
                for function in functions:
                    function(warm_up)  # other tokens, so that no cache helps
                seconds, outputs = zip(*(time_call(function, requests) for function in functions), strict=True)
                expected = float32_outputs.setdefault(workload_name, outputs[0])
                plain_error, error = (np.abs(output - expected).max() for output in outputs)
                table.add_row(name, dtype, workload_name, *seconds, seconds[0] / seconds[1], plain_error, error)
                if not error <= max(TOLERANCE, _MAX_ERROR_RATIO * plain_error):
                    mismatches.append(f"{name} in {dtype} ({workload_name})")
    if mismatches:
        sys.exit(f"These differ from plain passes: {', '.join(mismatches)}.")


def run_classify(options):
    """Both times run from a CSV file to a CSV file, with the models loaded. The baseline detects no languages."""
    _require_device(options.device)
    columns = {"dtype": "{}", **{f"rows in {name}": "{:.0%}" for name in _UNCERTAIN_FRACTIONS}}
    columns |= {"plain, rows/s": "{:,.0f}", "bothways, rows/s": "{:,.0f}", "speed-up": "{:.2f}x"}
    columns |= {f"rows within {TOLERANCE}": "{:.1%}"}
    title = (
        f"classify_file on {options.rows:,} texts and {len(LABELS)} labels, with the default cascade on random weights"
    )
    table = Table(title, columns, device=options.device)
    with TemporaryDirectory() as name:
        directory = Path(name)
        models = {scorer: random_models.build_model(shape, options) for scorer, shape in _CASCADE_MODELS.items()}
        for scorer, model in models.items():
            random_models.save_model(model, directory / scorer)
        for dtype in ("float32", "bfloat16"):
            *values, matching_fraction = _compare_cascades(models, directory, dtype, options)
            table.add_row(dtype, *values, matching_fraction)
            if dtype == "float32" and matching_fraction < _MIN_MATCHING_FRACTION:
                sys.exit("classify_file and the plain cascade give different probabilities.")


def _require_device(device):
    if device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit(f"--device is {device}, but torch finds no CUDA GPU.")


def _convert_model(model, dtype):
    """Convert a copy's weights, but not its buffers, which hold the rotary frequencies."""
    converted = deepcopy(model)
    for weight in converted.parameters():
        weight.data = weight.data.to(dtype)
    return converted


def _build_scoring_functions(model, dtype):
    """Return the baseline and the engine, as functions from requests to a host array."""
    converted = _convert_model(model, dtype)
    if model.can_generate():
        lm = bothways.load(model, dtype=dtype)
        return partial(baselines.score_padded, converted), lambda requests: np.array([*map(np.sum, lm.score(requests))])
    runner = EncoderRunner(model, "mean" if baselines.is_embedding_model(model) else None, None, dtype)

    def join_tokens(requests):  # MPNet gives token 1, its padding, no position
        return [tuple(max(token, 2) for token in context + continuation) for context, continuation in requests]

    return (
        lambda requests: baselines.encode_padded(converted, join_tokens(requests)),
        lambda requests: runner.run(list(map(EncoderInput, join_tokens(requests)))),
    )


def _build_random_ensemble(directory):
    """All texts count as English, so the multilingual models are never loaded."""
    return _RandomEnsemble(
        **vars(ensemble.DEFAULT_ENSEMBLE)
        | {
            "language_model": ModelIdentity(ModelSpec(str(directory / DIRECT))),
            "embedding": ModelSpec(str(directory / EMBEDDING)),
            "entailment": ModelSpec(str(directory / ENTAILMENT)),
            "large_entailment": ModelSpec(str(directory / LARGE_ENTAILMENT)),
        }
    )


def _compare_cascades(models, directory, dtype, options):
    """Return the cells of one row of `run_classify`'s table."""
    random_ensemble = _build_random_ensemble(directory)
    warm_up_texts = random_models.generate_texts(min(_WARM_UP_ROWS, options.rows), seed=1)
    warm_up_path = write_csv(directory / "warm-up.csv", text=warm_up_texts)
    input_path = write_csv(directory / "input.csv", text=random_models.generate_texts(options.rows, seed=0))

    def build_classifier():
        return bothways.Classifier(list(LABELS), device=options.device, dtype=dtype)

    with patch.object(ensemble, "DEFAULT_ENSEMBLE", random_ensemble):
        predictor = build_classifier().get_loader().load_predictor()
        scorers = {
            name: baselines.PaddedScorer(
                _convert_model(model, getattr(torch, dtype)), directory / name, LABELS, predictor.prompts[0]
            )
            for name, model in models.items()
        }
        stages = [stage for stage in predictor.state.stages if stage.accepts_language("english")]
        for index, stage in enumerate(stages):
            if fraction := _UNCERTAIN_FRACTIONS.get(stage.scorers[0]):
                logits = run_cascade(stages[:index], scorers, [{"text": text} for text in warm_up_texts], LABELS).logits
                threshold = float(np.quantile(softmax(logits, axis=1).max(axis=1), fraction))
                stages[index] = stage._replace(early_exit_threshold=threshold)
                random_ensemble.thresholds[stage.scorers[0]] = threshold

        functions = partial(_classify_padded, stages, scorers), partial(bothways.classify_file, build_classifier())
        output_paths = [directory / f"{name}-{dtype}.csv" for name in ("plain", "bothways")]
        seconds, results = [], []
        for function, output_path in zip(functions, output_paths, strict=True):
            function(warm_up_path, output_path.with_suffix(".tsv"))
            elapsed, result = time_call(function, input_path, output_path)
            seconds, results = [*seconds, elapsed], [*results, result]
    expected, actual = (
        np.array(_read_columns(path, [f"p_{label}" for label in LABELS]), float) for path in output_paths
    )
    fractions = results[0].any(axis=2).mean(axis=0)[-len(_UNCERTAIN_FRACTIONS) :]
    matching_fraction = np.mean(np.abs(actual - expected).max(axis=1) <= TOLERANCE)
    return *fractions, *(options.rows / value for value in seconds), seconds[0] / seconds[1], matching_fraction


def _classify_padded(stages, scorers, input_path, output_path):
    """Each stage reads the whole file's rows at once. Return which rows, stages and labels were scored."""
    texts = [text for (text,) in _read_columns(input_path, ["text"])]
    scores = run_cascade(stages, scorers, [{"text": text} for text in texts], LABELS)
    columns = zip((f"p_{label}" for label in LABELS), softmax(scores.logits, axis=1).T.tolist(), strict=True)
    write_csv(output_path, text=texts, prediction=np.take(LABELS, scores.logits.argmax(axis=1)), **dict(columns))
    return scores.route


def _read_columns(path, names):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [[row[name] for name in names] for row in csv.DictReader(file)]
