import json
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from bothways.training import reference_set
from tests import tiny


@pytest.mark.parametrize("subject", ["scorers", "verifier"])
def test_packaged_scores_match_current_prompts(subject, flan_t5, monkeypatch):
    """After a change to a scorer, a prompt or the reference set, regenerate reference_scores.json."""
    packaged = json.loads(files("bothways.training").joinpath("reference_scores.json").read_bytes())
    expected = packaged[reference_set.get_scores_key(flan_t5, True, subject).rpartition("/")[0]]
    tasks = reference_set.load_reference_tasks()
    assert [np.shape(scores)[1:] for scores in expected] == [(len(task.y_true), len(task.labels)) for task in tasks]
    # One text of each task is enough to show any change of wording.
    reduced = [task._replace(records=[task.records[index % 4]]) for index, task in enumerate(tasks)]
    monkeypatch.setattr(reference_set, "load_reference_tasks", lambda: reduced)
    actual = reference_set.compute_reference_scores(flan_t5, True, subject)
    for index, (actual_scores, expected_scores) in enumerate(zip(actual, expected, strict=True)):
        assert_allclose(np.array(actual_scores)[:, 0], np.array(expected_scores)[:, index % 4], atol=0.025)


def test_model_with_packaged_scores_is_not_run(flan_t5, monkeypatch):
    monkeypatch.setattr(flan_t5, "result_cache", {})
    requests = tiny.record_requests(monkeypatch, flan_t5)
    assert sum(reference_set.fit_scorer_weights(flan_t5, True, ["direct", "channel"]).values()) > 0.05
    assert sum(reference_set.fit_verifier_weights(flan_t5, True)[1:]) > 0
    assert not requests


@pytest.fixture
def fit_weights(tiny_lm, tmp_path, monkeypatch):
    """fit_weights(revision) returns the weights of a new model object, and how often it scored the reference set."""
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    scored_models = []

    def compute_scores(lm, chat, subject):
        """The direct scorer ranks the true label first, and the channel scorer ranks it last."""
        scored_models.append(lm)
        tasks = reference_set.load_reference_tasks()
        return [[(lift * np.eye(len(labels))[y_true]).tolist() for lift in (3, -3)] for labels, _, y_true in tasks]

    def fit_weights(revision):
        lm = bothways.LanguageModel(
            None, lambda: tiny_lm.encoder, name="", context_length=9, vocabulary_size=9, revision=revision
        )
        weights = reference_set.fit_scorer_weights(lm, True, ["direct", "channel"])
        reference_set.fit_scorer_weights(lm, True, ["direct"])
        return weights, scored_models.count(lm)

    monkeypatch.setattr(reference_set, "compute_reference_scores", compute_scores)
    return fit_weights


def test_reference_set_is_scored_once_per_revision_and_misleading_scorer_gets_no_weight(fit_weights):
    weights, run_count = fit_weights("one/float32")
    assert (run_count, weights["channel"]) == (1, 0)
    assert weights["direct"] > 0.5
    assert fit_weights("one/float32") == (weights, 0)
    assert [fit_weights(revision)[1] for revision in ("two/float32", None, None)] == [1, 1, 1]


@pytest.mark.parametrize("content", [b"", b"[[[[1.0, 2", b"{}", b"null", b"[[[[1.0, 2.0]]]]", b"\xff\xfe\x00"])
def test_corrupt_disk_cache_is_recomputed(content, fit_weights, tmp_path):
    expected = fit_weights("one/float32")
    (path,) = tmp_path.glob("bothways/*")
    path.write_bytes(content)
    assert fit_weights("one/float32") == expected
    assert fit_weights("one/float32")[1] == 0


def test_unwritable_disk_cache_only_costs_time(fit_weights, tmp_path):
    (tmp_path / "bothways").touch()
    assert fit_weights("one/float32") == fit_weights("one/float32")
