"""Calibration subtracts one bias per label. The kinds differ in their inputs, and in how those are averaged.

A correction averages scores that are normalised over the labels. The posterior method averages the direct likelihoods
as they are, which gives the evidence P(Suffix = label).
"""

import re
from collections.abc import Sequence
from itertools import batched

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from bothways.config.config import Config
from bothways.config.dataset import Dataset
from bothways.data.records import Record
from bothways.errors import InputError
from bothways.inference.predictor import Predictor
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import FloatArray, SearchScorer, TokenIds
from bothways.training.examples import exclude_texts

MAX_UNLABELLED_TEXTS = 512  # that a correction or adaptation learns from
_MAX_EVIDENCE_TEXTS = 4096  # a few texts dominate a mean of likelihoods, so it needs more
_SYNTHETIC_TEXT_COUNT, _PRIOR_SAMPLE_COUNT = 20, 128
_GENERATED_TOKEN_COUNT = 24
_LINE, _SENTENCE = re.compile(r"\S.*(?=\n)"), re.compile(r"\S.*?(?:[.!?]|(?=\n))")
_MISSING_EVIDENCE = (
    '`method="posterior"` needs texts for its evidence: two or more that differ and that the model can read. Pass '
    'more; they need no labels. A causal model can also write its own, with `evidence="model"`.'
)


def get_max_text_count(config: Config) -> int:
    return _MAX_EVIDENCE_TEXTS if config.method == "posterior" else MAX_UNLABELLED_TEXTS


def sample_rows[Row](rows: Sequence[Row], seed: int, count: int = MAX_UNLABELLED_TEXTS) -> list[Row]:
    """Return up to `count` of `rows`, in their order."""
    return [rows[index] for index in sorted(np.random.default_rng(seed).permutation(len(rows))[:count].tolist())]


def estimate_evidence(log_likelihoods: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ln P(Suffix = v) for each label v, with equal prior weights on the texts, and its effective sample size.

    log_likelihoods[i, k] is ln P(Suffix = v_k | Prefix = x_i). The effective sample size is Kish's: 1 if one text has
    all of the posterior mass, and the number of texts if all have the same.
    """
    log_sums = logsumexp(log_likelihoods, axis=0)
    return log_sums - np.log(len(log_likelihoods)), np.exp(2 * log_sums - logsumexp(2 * log_likelihoods, axis=0))


def add_calibration(predictor: Predictor, dataset: Dataset) -> Predictor:
    """Return `predictor` with the bias of its correction or of the posterior method, if it has one."""
    config = predictor.config
    if not (config.correction or config.has_calibration):
        return predictor
    batches = map(predictor.score_records, predictor.iter_batches(build_calibration_inputs(predictor, dataset)))
    logits = np.array([row for scores in batches for row in scores.logits[scores.is_scored]])
    if config.method != "posterior":
        return predictor.replace(calibration_bias=_fit_correction_bias(predictor, logits))
    if len(logits) < 2:
        raise InputError(_MISSING_EVIDENCE)
    log_evidence, sample_sizes = estimate_evidence(logits)
    summary = predictor.state.summary._replace(
        evidence_source="model" if _samples_prior(config, dataset) else "texts",
        evidence_text_count=len(logits),
        effective_sample_sizes=tuple(sample_sizes.tolist()),
    )
    return predictor.replace(calibration_bias=log_evidence, summary=summary)


def build_calibration_inputs(predictor: Predictor, dataset: Dataset) -> list[Record]:
    """Return the records whose scores give the predictor's bias."""
    config, fields = predictor.config, predictor.config.fields
    if not config.has_calibration:
        return []
    if _samples_prior(config, dataset):
        lm = predictor.lm
        if not (lm.causal or config.evidence):
            raise InputError(_MISSING_EVIDENCE)
        lm.require_prior('`evidence="model"`')
        return _generate_records(lm, config, [lm.encoder.start_ids], _PRIOR_SAMPLE_COUNT, _SENTENCE)
    match config.correction:
        case "content-free":
            return [dict.fromkeys(fields, text) for text in config.content_free]
        case "template":
            return [dict.fromkeys(fields, "")]
        case "generated":
            lm = predictor.lm
            lm.require_prior('`correction="generated"`')
            priors = predictor.build_plain_scorer("channel").prompts[0].encode_priors()
            contexts = [request.context + request.continuation for request in priors]
            return _generate_records(lm, config, contexts, max(_SYNTHETIC_TEXT_COUNT, len(config.labels)), _LINE)
    # A demonstration would be scored with its own label in the prompt.
    demonstrations = [example.record for example in predictor.state.demonstrations]
    records = [example.record for example in exclude_texts(dataset.examples, demonstrations, fields)]
    if not records:
        setting = 'method="posterior"' if config.method == "posterior" else f'correction="{config.correction}"'
        raise InputError(
            f"`{setting}` needs texts that are not demonstrations, but all "
            f"{len(demonstrations):,} are. Add texts, which need no labels, or lower `shots`."
        )
    records = sample_rows(records, config.seed, get_max_text_count(config))
    return _sample_random_words(records, config.seed) if config.correction == "random-words" else records


def _samples_prior(config: Config, dataset: Dataset) -> bool:
    """Whether the model generates the evidence texts. It does by default for one text, whose posterior is always 1."""
    if config.method != "posterior" or config.evidence:
        return config.method == "posterior" and config.evidence == "model"
    return len({tuple(example.record.values()) for example in dataset.examples}) < 2


def _fit_correction_bias(predictor: Predictor, logits: FloatArray) -> FloatArray:
    """Return one bias per label, from the predictor's logits on the calibration inputs."""
    if not len(logits):
        return np.zeros(len(predictor.config.labels))
    log_probabilities = log_softmax(logits, axis=1)
    if predictor.config.correction == "batch":
        return np.asarray(log_probabilities.mean(axis=0))
    if predictor.config.correction == "match-prior":
        return _match_prior(log_probabilities, predictor.log_prior)
    return np.asarray(logsumexp(log_probabilities, axis=0) - np.log(len(log_probabilities)))


def _generate_records(
    lm: LanguageModel, config: Config, contexts: list[TokenIds], count: int, stop_pattern: re.Pattern[str]
) -> list[Record]:
    """Return `count` records whose cells the model writes, after each of `contexts` in turn."""
    fields, text_count = config.fields, count * len(config.fields)
    key = repr(("generated", contexts, text_count, stop_pattern, config.seed))
    if key not in lm.result_cache:  # sampling is slow, and the same for every method
        repeated = [contexts[index % len(contexts)] for index in range(text_count)]
        lm.result_cache[key] = _generate_texts(lm, repeated, stop_pattern, config.seed)
    return [dict(zip(fields, cells, strict=True)) for cells in batched(lm.result_cache[key], len(fields))]


def _generate_texts(lm: LanguageModel, contexts: list[TokenIds], stop_pattern: re.Pattern[str], seed: int) -> list[str]:
    """Sample a continuation of each context, without control tokens, through the first match of `stop_pattern`."""
    generator = np.random.default_rng(seed)
    sequences, texts, active = list(contexts), [""] * len(contexts), list(range(len(contexts)))
    control_ids = [token for token in lm.encoder.control_ids if token < lm.vocabulary_size]
    context_length = max(map(len, contexts))
    max_length = min(context_length + _GENERATED_TOKEN_COUNT, lm.context_length)
    decoder = lm.scorer.create_decoder(max_length) if isinstance(lm.scorer, SearchScorer) else None  # has a KV cache
    for _ in range(max_length - context_length):
        quantiles = generator.random(len(contexts))
        for indices, logprobs in (decoder or lm).next_token_logprobs([sequences[row] for row in active]):
            probabilities = np.exp(logprobs, dtype=np.float64)
            probabilities[:, control_ids] = 0
            for row, cumulative in zip(np.take(active, indices), probabilities.cumsum(axis=1), strict=True):
                sequences[row] += (int(np.searchsorted(cumulative, quantiles[row] * cumulative[-1])),)
                texts[row] = lm.encoder.decode(sequences[row][len(contexts[row]) :])
        if not (active := [row for row in active if not stop_pattern.search(texts[row])]):
            break
    return [(match[0] if (match := stop_pattern.search(text)) else text).strip() for text in texts]


def _sample_random_words(records: Sequence[Record], seed: int) -> list[Record]:
    """Return records of average length whose words are drawn from `records`."""
    generator = np.random.default_rng(seed)
    words = {field: [word for record in records for word in record[field].split()] or [""] for field in records[0]}

    def sample_cell(pool: list[str]) -> str:
        length = max(1, round(len(pool) / len(records)))
        return " ".join(pool[index] for index in generator.integers(len(pool), size=length))

    return [{field: sample_cell(pool) for field, pool in words.items()} for _ in range(_SYNTHETIC_TEXT_COUNT)]


def _match_prior(log_probabilities: FloatArray, log_prior: FloatArray) -> FloatArray:
    """Return the bias with which each label's mean probability equals its prior. The problem is convex."""
    from scipy.optimize import minimize  # slow to import

    prior = np.exp(log_prior)

    def compute_loss(bias: FloatArray) -> tuple[float, FloatArray]:
        logits = log_probabilities - bias + log_prior
        return logsumexp(logits, axis=1).mean() + prior @ bias, prior - softmax(logits, axis=1).mean(axis=0)

    return np.asarray(minimize(compute_loss, log_probabilities.mean(axis=0), jac=True, method="L-BFGS-B", tol=1e-12).x)
