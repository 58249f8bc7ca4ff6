"""The scoring engine on a CPU: its speed, its exactness and its memory."""

import sys
import time
from itertools import cycle, islice, product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.pytorch_utils import Conv1D

import bothways
from benchmarks import harness
from benchmarks.baselines import RandomWorkload, compute_max_error, score_padded
from benchmarks.harness import Table, time_call
from benchmarks.scoring_peers import Workload, time_peer
from bothways.config.settings import DIRECTIONS
from bothways.models.classifier_loading import load_model
from bothways.models.encoder_model import EncoderModel
from bothways.models.engine.linear import resolve_dtype
from bothways.models.protocols import EncoderInput

_SHOT_COUNT, _MAX_FEW_SHOT_LABELS = 16, 10
_MAX_REQUESTS = 512  # per workload
_PLAIN_PASS_COUNT = 16  # per workload
_GB = 1e9

_VOCABULARY_SIZE, _WIDTH, _LAYERS, _HEADS = 8192, 512, 4, 8
_CPU_TOKENS_PER_BATCH = 2048  # larger padded batches are slower on a CPU
_CAUSAL = {"hidden_size": _WIDTH, "intermediate_size": 3 * _WIDTH, "num_hidden_layers": _LAYERS}
_CAUSAL |= {"num_attention_heads": _HEADS, "num_key_value_heads": _HEADS // 2, "head_dim": _WIDTH // _HEADS}
_CAUSAL |= {"max_position_embeddings": 4096}
_BART_SIZES = {"layers": _LAYERS, "attention_heads": _HEADS, "ffn_dim": 3 * _WIDTH}
_FAMILIES = {
    "llama": _CAUSAL,
    "mistral": _CAUSAL | {"sliding_window": 256},
    "gemma3_text": _CAUSAL | {"sliding_window": 256, "layer_types": ["sliding_attention"] * 3 + ["full_attention"]},
    "gemma2": _CAUSAL | {"sliding_window": 256},
    "bloom": _CAUSAL,
    "lfm2": _CAUSAL | {"layer_types": ["conv", "conv", "full_attention", "conv"]},
    "qwen3_5_text": _CAUSAL
    | {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "linear_num_key_heads": 8, "linear_num_value_heads": 8},
    "mamba": _CAUSAL,
    "t5": {"d_model": _WIDTH, "d_ff": 3 * _WIDTH, "num_layers": _LAYERS, "num_heads": _HEADS}
    | {"decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"},
    "bart": {"d_model": _WIDTH, "max_position_embeddings": 4096}
    | {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in _BART_SIZES.items()},
}
_FAMILY_WORKLOADS = {
    "direct, 2 labels": RandomWorkload("direct", 48, 2),
    "channel, 2 labels": RandomWorkload("channel", 48, 2),
    "16-shot direct": RandomWorkload("direct", 8, 2, demonstration_length=480),
    "direct, 600 labels": RandomWorkload("direct", 1, 600, mean_text_length=12),
    "long texts": RandomWorkload("direct", 2, 2, mean_text_length=1500),
}


def run_peers(options):
    """All libraries score the same tokens in float32. The times run from strings to scores, without loading."""
    workloads = dict(_iter_workloads(options))
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32, use_safetensors=True).eval()
    lm = bothways.load(model)
    start_token = lm.encoder.decode(lm.encoder.start_ids)
    by_peer = [time_peer(name, options.model, start_token, list(workloads.values())) for name in options.peers]

    columns = {"workload": "{}", "rows": "{}", **{f"{name}, s": "{:.2f}" for name in [*options.peers, "bothways"]}}
    columns |= {
        "speed-up": "{:.2f}x",
        **{f"error against {name}": "{:.1e}" for name in [*options.peers, "plain passes"]},
    }
    table, errors = Table(f"{options.model}: speed-up over the faster peer, and largest errors in nats", columns), []
    for (name, workload), *timings in zip(workloads.items(), *by_peer, strict=True):
        lm.logprob(workload._replace(texts=["A warm-up"]).build_pairs())
        seconds, sums = time_call(lm.logprob, workload.build_pairs())
        peer_seconds, peer_sums = zip(*timings, strict=True)
        stride = max(1, len(sums) // _PLAIN_PASS_COUNT) | 1  # odd, so that the sample has both of two labels
        plain_sums = score_padded(model, lm.requests(workload.build_pairs())[::stride], tokens_per_batch=1)
        row_errors = [*np.abs(sums - peer_sums).max(axis=1), np.abs(sums[::stride] - plain_sums).max()]
        table.add_row(name, len(workload.texts), *peer_seconds, seconds, min(peer_seconds) / seconds, *row_errors)
        errors += row_errors
    table.add_summary("geometric mean", geometric_mean, ["speed-up"])
    harness.require_exact(errors)


def run_memory(options):
    """The limit is the float32 weights, the packed copy of their matrices, and 1 GB."""
    with torch.device("meta"):
        model = _build_model(AutoConfig.from_pretrained(options.model))
    matrices = [layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Linear | Conv1D)]
    limit = 4 * (model.num_parameters() + sum(matrix.numel() for matrix in matrices)) / _GB + 1
    dataset, peaks = harness.load_set(options.data, options.sets[0]), []
    columns = {"labels": "{}", "rows": "{:,}", "peak, GB": "{:.2f}", "limit, GB": "{:.2f}"}
    table = Table(f"{options.model}: peak resident memory of `classify`", columns)
    jobs = [(harness.generate_labels(600), min(options.rows, 8))]
    for labels, row_count in [*jobs, (dataset.labels, options.rows), (dataset.labels, 10 * options.rows)]:
        with TemporaryDirectory() as directory:
            texts = [row.text for row in islice(cycle(dataset.train), row_count)]
            files = harness.write_csv(Path(directory, "in.csv"), text=texts), "-o", Path(directory, "out.csv")
            settings = "--labels", ",".join(labels), "--model", options.model, "--device", "cpu"
            peaks.append(harness.measure_process(*harness.BOTHWAYS, "classify", *files, *settings).peak_bytes / _GB)
        table.add_row(len(labels), row_count, peaks[-1], limit)
    if max(peaks) > limit:
        sys.exit(f"A peak exceeds the limit of {limit:.2f} GB.")


def run_dtypes(options):
    dataset, float32_results = harness.load_set(options.data, options.sets[0], options.rows), {}
    columns = {"dtype": "{}", "method": "{}", "seconds": "{:.1f}", "speed-up": "{:.2f}x"}
    columns |= {"mean error of ln P(label)": "{:.3f}", "largest error": "{:.3f}", "changed predictions": "{:.1%}"}
    table = Table(f"{options.model}: reduced precision on {len(dataset.texts)} rows of {dataset.name}", columns)
    for dtype in ("float32", "bfloat16", "float16", "int8"):
        lm = bothways.load(options.model, dtype=dtype, device="cpu")
        for method in DIRECTIONS:
            classifier = bothways.Classifier(dataset.labels, lm, method)
            classifier.predict(["A warm-up"])
            seconds, scores = time_call(classifier.predict_log_proba, dataset.texts)
            float32_seconds, expected = float32_results.setdefault(method, (seconds, scores))
            errors, changed = np.abs(scores - expected), np.mean(scores.argmax(axis=1) != expected.argmax(axis=1))
            table.add_row(dtype, method, seconds, float32_seconds / seconds, errors.mean(), errors.max(), changed)


def run_int8(options):
    """A score is a token's log-probability, the log-odds of entailment, or the cosine of a text and a label."""
    if not resolve_dtype(torch.device("cpu"), torch.int8)[1]:
        sys.exit("int8 falls back to float32 on this processor.")
    dataset = harness.load_set(options.data, options.sets[0], options.rows)
    columns = {"model": "{}", "workload": "{}", "float32, CPU s": "{:.2f}", "int8, CPU s": "{:.2f}"}
    columns |= {"speed-up": "{:.2f}x", "sd of scores": "{:.3f}", "RMS error": "{:.3f}", "largest error": "{:.3f}"}
    table = Table(f"int8 against float32 on {len(dataset.texts)} rows of {dataset.name}", columns)
    for name in options.int8_models:
        models = [load_model(name, device="cpu", dtype=dtype) for dtype in ("float32", "int8")]
        for workload_name, workload in _iter_int8_workloads(models[0], dataset):
            seconds, scores = [], []
            for model in models:
                _compute_scores(model, workload._replace(texts=["A warm-up"]))
                start = time.process_time()
                scores.append(_compute_scores(model, workload))
                seconds.append(time.process_time() - start)
            errors = np.abs(scores[1] - scores[0])
            statistics = scores[0].std(), np.sqrt(np.mean(errors**2)), errors.max()
            table.add_row(name, workload_name, *seconds, seconds[0] / seconds[1], *statistics)


def run_families(options):
    if unknown := set(options.families or ()) - _FAMILIES.keys():
        sys.exit(f"--families has {', '.join(unknown)}. Choose from: {', '.join(_FAMILIES)}.")
    columns = {"family": "{}", **dict.fromkeys(_FAMILY_WORKLOADS, "{:.1f}x"), "largest error, nats": "{:.0e}"}
    table, errors = Table("Speed-up over padded batches, on small models with random weights", columns), []
    for family in options.families or _FAMILIES:
        torch.manual_seed(0)
        model = _build_model(AutoConfig.for_model(family, vocab_size=_VOCABULARY_SIZE, **_FAMILIES[family]))
        lm, ratios = bothways.load(model), []
        for workload in _FAMILY_WORKLOADS.values():
            requests = workload.build_requests(_VOCABULARY_SIZE, options.rows)
            warm_up = workload.build_requests(_VOCABULARY_SIZE, 1, seed=1)[:1]  # other tokens, so that no cache helps
            score_padded(model, warm_up)
            lm.score(warm_up)
            baseline_seconds, expected = time_call(score_padded, model, requests, _CPU_TOKENS_PER_BATCH)
            seconds, scores = time_call(lm.score, requests)
            errors.append(compute_max_error(scores, expected))
            ratios.append(baseline_seconds / seconds)
        table.add_row(family, *ratios, np.max(errors[-len(ratios) :]))
    harness.require_exact(errors)


def _build_model(config):
    return (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config).eval()


def _iter_int8_workloads(model, dataset):
    workload = Workload("direct", "", dataset.texts, [f"It was {label} ." for label in dataset.labels])
    if isinstance(model, EncoderModel):
        yield model.kind, workload
        return
    for direction in DIRECTIONS:
        yield direction, workload._replace(direction=direction)
    if model.causal:
        demonstrations = " ".join(f"{row.text} It was {row.label} ." for row in dataset.train[:_SHOT_COUNT])
        yield f"{_SHOT_COUNT}-shot direct", workload._replace(demonstrations=demonstrations)


def _compute_scores(model, workload):
    if not isinstance(model, EncoderModel):
        return np.concatenate(model.score(model.requests(workload.build_pairs())))
    encoder = model.encoder
    texts, verbalizers = (
        [encoder.encode_initial(text) + encoder.closing_ids for text in group]
        for group in (workload.texts, workload.verbalizers)
    )
    if model.kind == "entailment":
        pairs = product(texts, verbalizers)
        return model.score_entailment([EncoderInput(encoder.start_ids + text, label) for text, label in pairs])
    embeddings = model.run([EncoderInput(encoder.start_ids + ids) for ids in texts + verbalizers])
    return embeddings[: len(texts)] @ embeddings[len(texts) :].T


def _iter_workloads(options):
    """Yield (name, workload) for each set and direction: zero-shot, and few-shot if the set has few labels."""
    for dataset in harness.load_sets(options):
        verbalizers = {label: f"It was {label} ." for label in dataset.labels}
        shot_counts = (0, _SHOT_COUNT) if len(verbalizers) <= _MAX_FEW_SHOT_LABELS else (0,)
        for shot_count, direction in product(shot_counts, DIRECTIONS):
            examples = [(row.text, verbalizers[row.label]) for row in dataset.train[:shot_count]]
            demonstrations = " ".join(" ".join(pair if direction == "direct" else pair[::-1]) for pair in examples)
            # A peer may read the demonstrations again for each request, so those workloads get fewer rows.
            row_count = max(1, min(options.rows, _MAX_REQUESTS // len(verbalizers)) // (4 if shot_count else 1))
            workload = Workload(direction, demonstrations, dataset.texts[:row_count], list(verbalizers.values()))
            yield f"{dataset.name}, {len(verbalizers)} labels, {shot_count}-shot {direction}", workload
