"""Builds predictors for the tests of the classifier's core."""

from bothways.models.engine.network import Network
from bothways.models.spec import ModelCache
from bothways.prompts.executor import PromptExecutor
from bothways.scorers.protocol import ScorerContext
from bothways.training import reference_set
from bothways.training.fit import fit_classifier


def fit_predictor(lm, task, **options):
    return fit_classifier(PromptExecutor(lm), task.to_config(), task.to_dataset(), **options)


def build_records(texts):
    return [{"text": text} for text in texts]


def fix_reference_weights(monkeypatch, scorer_weight=0.05, verifier_weights=(5.0, 0.5, 0.2)):
    """Replace the weights from the reference set, on which a random model would give most scorers a weight of 0."""
    monkeypatch.setattr(
        reference_set, "fit_scorer_weights", lambda lm, chat, names: dict.fromkeys(names, scorer_weight)
    )
    monkeypatch.setattr(reference_set, "fit_verifier_weights", lambda lm, chat: verifier_weights)


def record_calls(monkeypatch, lm):
    """Return a list to which each call of `lm.score` or `lm.read` appends its list of requests."""
    calls = []
    for name in ("score", "read"):
        method = getattr(lm, name)
        monkeypatch.setattr(
            lm, name, lambda requests, *rest, call=method: calls.append(requests) or call(requests, *rest)
        )
    return calls


def build_context(lm, config):
    return ScorerContext(config, PromptExecutor(lm), ModelCache())


def record_token_ids(monkeypatch):
    """Return a list to which every token id that a causal network computes is appended."""
    token_ids, compute_states = [], Network.compute_states

    def record_and_compute(self, ids, **options):
        token_ids.extend(ids.flatten().tolist())
        return compute_states(self, ids, **options)

    monkeypatch.setattr(Network, "compute_states", record_and_compute)
    return token_ids
