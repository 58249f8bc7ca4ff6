import json
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bothways import InputError, Task
from bothways.evaluation.metrics import NO_PREDICTION, LabelledPredictions
from bothways.evaluation.reproduce.public_sets import Benchmark
from bothways.evaluation.reproduce.store import RunStore, compute_run_key
from bothways.evaluation.reproduce.summary import RunResult

BENCHMARK = Benchmark("set", Task(["a", "b"]), [{"text": "one"}, {"text": "two"}], np.array([1, 0]))
PREDICTIONS = LabelledPredictions(BENCHMARK.y_true, np.array([1, NO_PREDICTION]), np.array([2 / 3, np.nan]))
RESULT = RunResult("set", "gold", "direct", "", None, 2, 0.5, 0.5)
EXAMPLES = [{"label": "b", "text": "café"}, {"text": "two", "label": "a"}]


@pytest.fixture
def store(tmp_path):
    store = RunStore(tmp_path)
    store.save_run("key", RESULT, PREDICTIONS)
    return store


def compute_key(**settings):
    benchmark = Benchmark("set", Task(["a", "b"]), [{"text": "row"}], np.array([1]))
    return compute_run_key(
        SimpleNamespace(name="model", revision="commit/float32"), Task(["a", "b"], **settings), [], benchmark
    )


def test_run_round_trips_through_strict_json(store, tmp_path):
    assert_array_equal(store.load_run("key", BENCHMARK), PREDICTIONS)
    assert json.loads((tmp_path / "key.json").read_bytes())["answers"]["confidence"] == [2 / 3, None]
    assert [path.name for path in tmp_path.iterdir()] == ["key.json"]


@pytest.mark.parametrize("content", [b"", b'{"accur', b"[]", b"null", b"{}", b"\xff\xfe", b"[" * 10_000], ids=range(7))
def test_malformed_file_is_not_loaded(content, store, tmp_path):
    (tmp_path / "key.json").write_bytes(content)
    assert store.load_run("key", BENCHMARK) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("version", 2),
        ("accuracy", "high"),
        ("answers", None),
        ("truth", [0, 1]),
        ("predicted", [1]),
        ("predicted", [2, -1]),
        ("predicted", [-2, -1]),
        ("predicted", [10**30, -1]),
        ("predicted", [0.5, -1]),
        ("confidence", [None, None]),
        ("confidence", [7, None]),
        ("confidence", [float("nan"), None]),
    ],
)
def test_file_with_invalid_value_is_not_loaded(name, value, store, tmp_path):
    stored = json.loads((tmp_path / "key.json").read_bytes())
    (stored if name in stored else stored["answers"])[name] = value
    (tmp_path / "key.json").write_text(json.dumps(stored))
    assert store.load_run("key", BENCHMARK) is None


def test_unwritable_directory_is_reported(store, tmp_path):
    with pytest.raises(InputError, match="give `keep` another path"):
        RunStore(tmp_path / "key.json")
    (tmp_path / "other.json").mkdir()
    assert store.load_run("other", BENCHMARK) is None
    with pytest.raises(InputError, match="give `keep` another path"):
        store.save_run("other", RESULT, PREDICTIONS)


@pytest.mark.parametrize(
    ("expected", "overflow", "settings"),
    [
        ("ee0e63ef90bffe92", "shorten", {}),
        (
            "5223dd248d9dc0bd",
            "cut-left",
            {"examples": EXAMPLES, "doubted": [7], "precision": 0.9, "shots": 1, "words": ["x", "y"], "seed": 3},
        ),
        ("a076728871c3103c", "cut-left", {"examples": EXAMPLES, "tuning": "prompt", "steps": 2, "draw": "random"}),
        (
            "51fc078e24b19edb",
            "pieces",
            {"examples": EXAMPLES, "tuning": "head", "learning_rate": 0.5, "batch_size": 32, "prior": [1, 2]},
        ),
    ],
)
def test_key_matches_release_0_1_0(expected, overflow, settings):
    assert compute_key(overflow=overflow, **settings)[:16] == expected


def test_key_distinguishes_new_default_from_old():
    assert compute_key() != compute_key(overflow="shorten")
