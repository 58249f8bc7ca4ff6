import pytest

from bothways import Task
from bothways.checkpoint.storage import hash_state
from bothways.jobs.resuming.fit_cache import fit_with_cache
from bothways.jobs.resuming.workspace import Workspace
from bothways.models.engine.encoder import EncoderRunner
from bothways.progress import hide_progress
from bothways.training.loader import PredictorLoader
from tests import tiny

TASK = Task(["up", "down"], method="direct", shots=0).with_examples(["a ship", "a film", "a day"], ["up", "down", "up"])


def create_loader(lm, task):
    return PredictorLoader(task.to_config(), task.to_dataset(), model=lm)


@pytest.fixture
def fit(tmp_path):
    def fit(lm, task=TASK):
        """Return the hash of the fitted state, and whether it was cached."""
        loader = create_loader(lm, task)
        predictor, was_cached = fit_with_cache(
            Workspace(tmp_path / "out.csv"), loader, lambda loaded: loader.build_predictor(hide_progress, loaded), 0
        )
        return hash_state(predictor.state), was_cached

    return fit


@pytest.mark.parametrize(
    "settings",
    [
        {"adapt": True},
        {"correction": "batch"},
        {"tuning": "head", "steps": 1},
        {"method": "auto"},
        {"method": "posterior"},
    ],
)
def test_second_run_gets_identical_state(fit, tiny_lm, settings):
    fit(tiny_lm)
    state_hash, was_cached = fit(tiny_lm, TASK.replace(**settings))
    assert not was_cached
    assert fit(tiny_lm, TASK.replace(**settings)) == (state_hash, True)


def test_model_without_revision_is_identified_by_fingerprint(fit):
    first, second = (
        tiny.build_language_model(tiny.build_byte_tokenizer(), seed=seed, max_position_embeddings=256)
        for seed in (0, 1)
    )
    assert (first.name, first.revision) == (second.name, None)
    assert [fit(lm)[1] for lm in (first, first, second)] == [False, True, False]


@pytest.mark.parametrize("name", ["weights-*", "classifier.json"])
def test_damaged_cache_is_fitted_again(fit, tiny_lm, tmp_path, name):
    fit(tiny_lm)
    next(tmp_path.glob(f".*/fitted-*/{name}")).write_bytes(b"")
    assert [fit(tiny_lm)[1] for _ in range(2)] == [False, True]


@pytest.mark.parametrize("settings", [{"method": "auto"}, {"adapt": True}, {"correction": "batch"}])
def test_interrupted_fit_resumes_at_last_model_call(fit, tiny_lm, tmp_path, monkeypatch, settings):
    texts = [f"text {number} " * 20 for number in range(120)]
    task = TASK.replace(**settings).with_examples(texts, ["up", "down"] * 60)
    create_loader(tiny_lm, TASK.replace(method="auto")).load_predictor()  # caches the scores of the reference set
    monkeypatch.setattr(tiny_lm, "tokens_per_call", 1)
    calls, call_limit = [], None

    def count_calls(method):
        def call(*arguments):
            if len(calls) == call_limit:
                raise KeyboardInterrupt
            calls.append(method)
            return method(*arguments)

        return call

    for name in ("score", "score_with_states"):
        monkeypatch.setattr(tiny_lm.scorer, name, count_calls(getattr(tiny_lm.scorer, name)))
    expected_hash, call_count = hash_state(create_loader(tiny_lm, task).load_predictor().state), len(calls)
    calls.clear()
    call_limit = call_count - 4
    with pytest.raises(KeyboardInterrupt):
        fit(tiny_lm, task)
    max(tmp_path.glob(".*/fitted-*-calls/*"), key=lambda path: path.stat().st_mtime_ns).write_bytes(b"truncated")
    call_limit = None
    assert fit(tiny_lm, task)[0] == expected_hash
    assert call_count > 10
    assert len(calls) <= call_count + 1
    assert not list(tmp_path.glob(".*/fitted-*-calls"))


def test_interrupted_fit_of_the_ensemble_repeats_no_finished_call(fit, tiny_ensemble, monkeypatch):
    task = Task(["up", "down"]).with_examples([f"text {number} " * 9 for number in range(60)], ["up", "down"] * 30)
    run, calls, call_limit = EncoderRunner.run, [], None

    def count_calls(runner, inputs):
        if len(calls) == call_limit:
            raise KeyboardInterrupt
        calls.append(inputs)
        return run(runner, inputs)

    monkeypatch.setattr(EncoderRunner, "run", count_calls)
    expected_hash, call_count = hash_state(create_loader(None, task).load_predictor().state), len(calls)
    call_limit = 2 * call_count - 2
    with pytest.raises(KeyboardInterrupt):
        fit(None, task)
    call_limit = None
    assert [fit(None, task), fit(None, task)] == [(expected_hash, False), (expected_hash, True)]
    assert len(calls) == 2 * call_count > 8
