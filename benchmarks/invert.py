"""`invert` on well-known phrases, and on suffixes that are sampled from the model itself."""

import math
import sys
import time
from contextlib import suppress
from statistics import median

import numpy as np
from scipy.special import logsumexp

import bothways
from benchmarks.harness import Table
from bothways.bayes.invert.budget import BudgetedModel
from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.sampling.regression import TokenRegression
from bothways.bayes.invert.sampling.sampler import Sampler
from bothways.bayes.invert.support import Support
from bothways.models.protocols import Request

_ROUNDING_ERROR = 1e-4  # nats
_PHRASE_BUDGET = 10_000  # evaluations
_TWIST_PREFIX_COUNT, _FOLD_COUNT = 300, 5
# The obvious prefix, a bar, and the suffix. The sampler was not tuned on these.
_PHRASES = (
    "In the middle of| nowhere.",
    "Last but not| least, we",
    "President of the United| States of America",
    "Russian President Vladimir| Putin said",
    "British Prime Minister Winston| Churchill said",
    "The New York Stock| Exchange closed",
    "The Centers for Disease| Control and Prevention",
    "Harry Potter and the| Chamber of Secrets",
    "Star Wars: The| Force Awakens",
    "The Legend of Zelda:| Breath of the Wild",
    "A long time ago in| a galaxy far, far away",
    "We hold these truths to be| self-evident",
    "It was the best of| times, it was the worst of times",
    "If at first you don't| succeed, try again",
    "Don't judge a book| by its cover",
    "An apple a day| keeps the doctor away",
    "Actions speak louder| than words",
    "Better late than| never.",
    "May the Force| be with you",
    "Ask not what your country| can do for you",
)


class _FoundError(Exception):
    """Stops a search whose outcome can no longer change."""


class _ReplayingScorer:
    """Answers requests for one of `suffix_tokens` after one token from a table, which one enumeration fills."""

    def __init__(self, lm, suffix_tokens):
        self._scorer, self._columns = lm.scorer, {(token,): index for index, token in enumerate(suffix_tokens)}
        self.next_token_logprobs, self.get_token_embeddings = (
            lm.scorer.next_token_logprobs,
            lm.scorer.get_token_embeddings,
        )
        start_ids, self._table = lm.encoder.start_ids, np.empty((lm.vocabulary_size, len(suffix_tokens)))
        for indices, block in lm.next_token_logprobs([(*start_ids, token) for token in range(lm.vocabulary_size)]):
            self._table[indices] = block[:, suffix_tokens]
        ((_, log_prior),) = lm.next_token_logprobs([start_ids])
        self.log_evidences = logsumexp(log_prior.T + self._table, axis=0)

    def score(self, requests, reuse=()):
        return [self._table[context[-1], [self._columns[continuation]]] for context, continuation in requests]

    def create_decoder(self, max_length):
        return None


def run_phrases(options):
    """The best joint probability found never falls, so a search stops when it reaches that of the obvious prefix."""
    lm, found_counts = bothways.load(options.model, device="cpu"), []
    columns = {"obvious prefix": "{!r}", "suffix": "{!r}", "its ln joint": "{:.1f}", "best found": "{!r}"}
    columns |= {"ln joint": "{:.1f}", "evaluations to reach the obvious one's": "{:,}"}
    table = Table(f"{options.model}: well-known phrases, with a budget of {_PHRASE_BUDGET:,} evaluations", columns)
    for seed, phrase in enumerate(_PHRASES[: options.rows]):
        prefix_text, suffix_text = phrase.split("|")
        prefix, suffix = lm.encoder.encode_initial(prefix_text), lm.encoder.encode_continuation(suffix_text)
        target = lm.score([(lm.encoder.start_ids, prefix + suffix)])[0].sum()
        best, log_joint, count = _search_until(lm, len(prefix), suffix, target - 10 * _ROUNDING_ERROR, seed)
        table.add_row(prefix_text, suffix_text, target, lm.encoder.decode(best), log_joint, count)
        found_counts += [count] if count else []
    median_count = median(found_counts or [math.nan])
    print(f"\nReached in {len(found_counts)} of {seed + 1}, after a median of {median_count:,.0f} evaluations.")


def run_one_token(options):
    """One pass over the vocabulary gives the exact evidence of every one-token suffix, and every score of a search."""
    lm = bothways.load(options.model, device="cpu")
    sequences = _sample_sequences(_build_decoding_model(lm, 2), 4 * options.rows, 2, np.random.default_rng(1))
    texts = {token: lm.encoder.decode((token,)) for _, token in sequences}
    tokens = [token for token, text in texts.items() if lm.encoder.encode_continuation(text) == (token,)][
        : options.rows
    ]
    lm.scorer = _ReplayingScorer(lm, tokens)

    columns = {"method": "{}", "interval is right": "{}", "median distance of its lower end, nats": "{:.3f}"}
    columns |= {"converged": "{}", "within 1%": "{}", "largest error": "{:.1%}", "median evaluations": "{:,.0f}"}
    table = Table(f"{options.model}: P(Suffix) for {len(tokens)} one-token suffixes, against full enumeration", columns)
    for method in options.methods:
        results = []
        for seed, (token, expected) in enumerate(zip(tokens, lm.scorer.log_evidences, strict=True)):
            posterior = bothways.invert(lm, texts[token], length=1, method=method, seed=seed)
            low, high = posterior.log_evidence_interval
            is_covered = low - _ROUNDING_ERROR <= expected <= high + _ROUNDING_ERROR
            if not is_covered and posterior.kind != "estimated":
                sys.exit(f"The certified bounds for {texts[token]!r}, {low} to {high}, exclude {expected}.")
            error = abs(math.expm1(posterior.log_evidence - expected))
            results.append((is_covered, expected - low, posterior.converged, error, posterior.evaluations))
        covered, distances, converged, errors, counts = zip(*results, strict=True)
        accurate_count = sum(error <= 0.01 for error in errors)
        table.add_row(
            method, sum(covered), median(distances), sum(converged), accurate_count, max(errors), median(counts)
        )


def run_bounds(options):
    _print_bounds(options, "the sampler", _run_sampler)


def run_prior_bounds(options):
    _print_bounds(options, "importance sampling from the prior", _run_prior)


def run_twists(options):
    """Regress the log-likelihood on hidden states, with as many complete prefixes as a pilot run gives.

    Before the last token, a twist predicts the whole suffix. After it, the first token of the suffix is known.
    """
    lm, length = bothways.load(options.model, device="cpu"), options.length
    model = _build_decoding_model(lm, length + options.suffix_length)
    suffixes = [suffix for _, suffix in _sample_pairs(lm, options)]
    prefixes = _sample_sequences(model, _TWIST_PREFIX_COUNT, length, np.random.default_rng(2))
    scores = np.array([model.score_requests([(prefix, suffix) for prefix in prefixes]) for suffix in suffixes])
    embeddings = lm.scorer.get_token_embeddings(sys.maxsize)
    columns = {
        "step": "{}",
        **dict.fromkeys(["last token's embedding", "last hidden state", "mean hidden state"], "{:.2f}"),
    }
    table = Table(f"{options.model}: held-out R² of the log-likelihood, mean over {len(suffixes)} suffixes", columns)
    for step, end, targets in (("before the last token", -1, scores), ("after it", length, scores[..., 1:])):
        contexts = [model.context + prefix[:end] for prefix in prefixes]
        _, states = model.decoder.score_with_states(
            [Request(context, suffixes[0][:1]) for context in contexts], contexts[0][:1]
        )
        mean_states, last_states = np.stack([states[context] for context in contexts], axis=1)
        features = embeddings[[context[-1] for context in contexts]], last_states, mean_states
        table.add_row(step, *(_cross_validate(matrix, targets.sum(axis=2)) for matrix in features))


def _search_until(lm, length, suffix, target, seed):
    """Return the best prefix, its log joint, and the evaluations after which that reached `target`, or None."""
    model = BudgetedModel(lm, lm.encoder.start_ids, _PHRASE_BUDGET)
    sampler = Sampler(model, Support.from_length(Frame.from_model(lm), length), suffix, seed)

    def stop_if_found(_):
        if sampler.joint.log_joints.max(initial=-math.inf) >= target:
            raise _FoundError

    model.on_progress = stop_if_found
    with suppress(_FoundError):
        sampler.run_rounds(tolerance=0.01)
    log_joint, best = max(zip(sampler.joint.log_joints, sampler.joint.scores, strict=True))
    return best, log_joint, model.evaluation_count if log_joint >= target else None


def _print_bounds(options, name, estimate_bounds):
    """Each sampled sequence is split in two, so its prefix is an exact sample from its suffix's posterior.

    The log of an unbiased estimate is a lower bound in expectation. With the exact sample among its samples, it is an
    upper bound in expectation. Neither is certified, so the gap for one suffix can be negative.
    """
    lm = bothways.load(options.model, device="cpu")
    columns = {"suffix": "{!r}", **dict.fromkeys(["lower", "upper", "gap"], "{:.2f}")}
    columns |= {"evaluations": "{:,.0f}", "CPU seconds": "{:.0f}"}
    table = Table(f"{options.model}: bounds on ln P(Suffix) after {options.length} tokens, by {name}, in nats", columns)
    for seed, (prefix, suffix) in enumerate(_sample_pairs(lm, options), start=1):
        model, start_time = BudgetedModel(lm, lm.encoder.start_ids, options.evaluations), time.process_time()
        lower, upper = estimate_bounds(model, prefix, suffix, seed)
        seconds = time.process_time() - start_time
        table.add_row(lm.encoder.decode(suffix), lower, upper, upper - lower, model.evaluation_count, seconds)
    table.add_summary("median", median, ["gap", "evaluations", "CPU seconds"])


def _build_decoding_model(lm, length):
    model = BudgetedModel(lm, lm.encoder.start_ids)
    model.decoder = lm.scorer.create_decoder(len(model.context) + length)
    return model


def _sample_pairs(lm, options):
    """Return (prefix, suffix) pairs. Each has its own random stream, which no sampler's seed repeats."""
    length = options.length + options.suffix_length
    model = _build_decoding_model(lm, length)
    sequences = [
        _sample_sequences(model, 1, length, np.random.default_rng([0, row, length]))[0]
        for row in range(1, options.rows + 1)
    ]
    return [(sequence[: options.length], sequence[options.length :]) for sequence in sequences]


def _sample_sequences(model, count, length, random):
    sequences = [()] * count
    for _ in range(length):
        for index, log_probabilities in model.iter_distributions([model.context + ids for ids in sequences]):
            cumulative = np.exp(log_probabilities, dtype=np.float64).cumsum()
            sequences[index] += (int(cumulative.searchsorted(random.random() * cumulative[-1])),)
    return sequences


def _run_sampler(model, prefix, suffix, seed):
    """The upper bound takes one more run, beyond the budget."""
    sampler = Sampler(model, Support.from_length(Frame.from_model(model.lm), len(prefix)), suffix, seed)
    sampler.run_rounds(tolerance=0)
    return sampler.joint.compute_log_mean(), sampler.joint.estimate_upper_bound([(token,) for token in prefix])


def _run_prior(model, prefix, suffix, seed):
    """Importance sampling with the prior as the proposal, on the same engine."""
    random, log_weights, sample_cost = np.random.default_rng(seed), [], len(prefix + suffix)
    model.decoder = _build_decoding_model(model.lm, sample_cost).decoder
    while not log_weights or model.remaining_evaluations > 16 * sample_cost:
        count = int(np.clip(model.remaining_evaluations / sample_cost, 16, 256))
        prefixes = _sample_sequences(model, count, len(prefix), random)
        log_weights += [scores.sum() for scores in model.score_requests([(ids, suffix) for ids in prefixes])]
    with_prefix = [model.score_requests([(prefix, suffix)])[0].sum(), *log_weights[1:]]
    return logsumexp([log_weights, with_prefix], axis=1) - math.log(len(log_weights))


def _cross_validate(features, targets):
    """Return the mean R² of the twists' regression. `targets` has one row per suffix."""
    features = ((features - features.mean(axis=0)) / features.std(axis=0)).astype(np.float32)
    indices, predictions = np.arange(len(features)), np.empty_like(targets)
    for fold in range(_FOLD_COUNT):
        is_held_out = indices % _FOLD_COUNT == fold
        regression = TokenRegression(features, np.zeros((len(features), 0)), indices[~is_held_out])
        for row, predicted in zip(targets, predictions, strict=True):
            predicted[is_held_out] = regression.predict_log_means(row[~is_held_out])[is_held_out]
    return float(np.mean(1 - np.square(predictions - targets).mean(axis=1) / targets.var(axis=1)))
