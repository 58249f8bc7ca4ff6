import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bothways import Classifier, Task
from tests import tiny

TEXTS = [f"{word} {'1 2 3 4' if index % 2 else 'x y z w'}" for index, word in enumerate("abcdefghijklmnop")]
Y_TRUE = [12, 3] * 8


@pytest.fixture
def loaded_names(tiny_t5, tiny_lm, monkeypatch):
    """A list of the model names that were loaded. "t5" and "llama" are models."""
    names, models = [], {"t5": tiny_t5, "llama": tiny_lm}
    monkeypatch.setattr("bothways.training.loader.load_model", lambda model, **_: names.append(model) or models[model])
    return names


@pytest.mark.parametrize("container", [list, np.array, lambda cells: pd.Series(cells, index=range(50, 34, -1))])
def test_meta_estimators_accept_every_container_and_load_model_once(container, loaded_names):
    classifier, texts, y_true = Classifier([12, 3], "t5"), container(TEXTS), container(Y_TRUE)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: [row.strip() for row in rows]), classifier)
    assert cross_val_score(pipeline, texts, y_true, cv=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(classifier, {"method": ["auto", "channel"]}, cv=2, error_score="raise").fit(texts, y_true)
    assert search.best_params_ == {"method": "auto"}
    for inner, method in ((classifier, "sigmoid"), (FrozenEstimator(search.best_estimator_), "isotonic")):
        assert CalibratedClassifierCV(inner, cv=2, method=method).fit(texts, y_true).score(texts, y_true) > 0.9
    assert loaded_names == ["t5"]


def test_integer_targets_may_have_missing_values(tiny_t5):
    fitted = Classifier([12, 3], tiny_t5).fit(TEXTS[:4], pd.Series([12, 3, None, 3]))
    assert (fitted.choices().examples, fitted.predict(TEXTS[:2]).dtype.kind) == (3, "i")


def test_cross_validation_scores_no_example_twice(loaded_names, tiny_t5, monkeypatch):
    classifier = Classifier([12, 3], "t5").fit(TEXTS, Y_TRUE)
    requests = tiny.record_requests(monkeypatch, tiny_t5)
    assert min(cross_val_score(classifier, TEXTS, Y_TRUE, cv=4, error_score="raise")) > 0.5
    assert not requests


def test_clones_keep_separate_models(loaded_names):
    first = Classifier([12, 3], "t5", "direct")
    second = clone(first).set_params(model="llama")
    for classifier in (first, second) * 2:
        classifier.predict(TEXTS[:1])
    assert loaded_names == ["t5", "llama"]


def test_pickle_keeps_fitted_state_and_names_model(loaded_names, tiny_t5, monkeypatch):
    fitted = Classifier(model="t5").fit(TEXTS, Y_TRUE)
    stored = pickle.dumps(fitted)
    monkeypatch.setattr("bothways.training.loader.fit_classifier", None)
    assert_allclose(pickle.loads(stored).predict_proba(["a new text"]), fitted.predict_proba(["a new text"]), atol=1e-5)
    assert loaded_names == ["t5", "t5"]
    with pytest.raises(TypeError, match="name or directory"):
        pickle.dumps(Classifier([12, 3], tiny_t5))


def test_clone_keeps_metadata_requests(tiny_t5):
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = Classifier([12, 3], tiny_t5).set_score_request(sample_weight=True)
        assert clone(classifier).get_metadata_routing().score.requests["sample_weight"] is True


def test_hub_model_is_loaded_once_although_fit_pins_its_commit(flan_t5, monkeypatch):
    revisions = []
    monkeypatch.setattr(
        "bothways.training.loader.load_model", lambda revision, **_: revisions.append(revision) or flan_t5
    )
    classifier = Classifier([12, 3], flan_t5.name, "direct")
    for estimator in (clone(classifier), classifier):
        estimator.fit(TEXTS[:2], Y_TRUE[:2]).predict(TEXTS[2:3])
    assert classifier.get_loader().load_arguments.revision == flan_t5.revision.partition("/")[0]
    assert revisions == [None]


def test_fitted_pickle_does_not_need_task_file(loaded_names, tmp_path):
    (path := tmp_path / "task.toml").write_text(Task(["3", "12"], method="direct").to_toml())
    fitted = Classifier(model="llama", task=path).fit(TEXTS[:2], ["12", "3"])
    stored = pickle.dumps(fitted)
    path.unlink()
    assert_allclose(pickle.loads(stored).predict_proba(["a new text"]), fitted.predict_proba(["a new text"]), atol=1e-4)
    assert fitted.task == path
