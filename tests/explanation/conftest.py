import pytest


@pytest.fixture(autouse=True)
def use_fixed_scorer_weights(monkeypatch):
    """On the reference set, a random model's channel scorer would get no weight. Scoring that set is also slow."""
    module = "bothways.training.reference_set"
    monkeypatch.setattr(f"{module}.fit_scorer_weights", lambda lm, chat, names: dict.fromkeys(names, 0.05))
    monkeypatch.setattr(f"{module}.fit_verifier_weights", lambda lm, chat: (0.1, 0.5, 0.2))
