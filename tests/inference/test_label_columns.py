import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from bothways import Classifier, InputError, Task
from bothways.config.config import Config
from bothways.data.status import OK, Failure, RowStatus
from bothways.inference.decision import build_decision_rule
from bothways.inference.label_columns import compute_label_columns


def compute_columns(config, probabilities):
    statuses = [RowStatus(Failure.EMPTY) if np.isnan(row[0]) else OK for row in probabilities]
    return compute_label_columns(build_decision_rule(config).select_labels(np.log(probabilities), statuses), config)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["low", "medium", "high"], (1, 2, 3)),
        (["5 stars", "3 stars", "1 star"], (5, 3, 1)),
        (["-1", "0", "2.5"], (-1, 0, 2.5)),
        (["0-9", "10-19", "20-99"], (1, 2, 3)),
        (["1,000", "2,000", "30,000"], (1, 2, 3)),
        (["5 minutes", "1 hour", "2 days"], (1, 2, 3)),
        (["none", "2", "3"], (1, 2, 3)),
    ],
)
def test_label_values_are_numbers_or_positions(labels, expected):
    assert Config(labels, ordinal=True).label_values == expected


def test_expected_value_is_conditional_on_a_label_fitting():
    probabilities = [[0.5, 0.25, 0.25], [0.4, 0.2, 0.2], [np.nan] * 3]
    columns = compute_columns(Config(["0", "4", "8"], ordinal=True), probabilities)
    assert_allclose(columns["expected_value"], [3, 3, np.nan])


def test_parent_is_the_predicted_labels_with_the_sum_of_its_children():
    config = Config(list("abcd"), parents={"a": "x", "c": "x", "b": "y"}, min_probability=0.3)
    rows = [[0.4, 0.1, 0.3, 0.2], [0.3, 0.35, 0.3, 0.05], [0.1, 0.1, 0.1, 0.7], [0.25] * 4, [np.nan] * 4]
    columns = compute_columns(config, rows)
    assert columns["parent"] == ["x", "y", "d", None, None]
    assert_allclose(columns["parent_probability"], [0.7, 0.35, 0.7, np.nan, np.nan])


def test_every_interface_adds_the_columns(tiny_directory, run_cli, tmp_path):
    (tmp_path / "task.toml").write_text('ordinal = true\n[labels]\nlow = ["z", "b"]\na = []')
    assert Task.read(tmp_path / "task.toml") == Task(list("zba"), ordinal=True, parents=["low", "low", "a"])
    frame = Classifier(model=tiny_directory, task=tmp_path / "task.toml").classify(["text"]).to_frame()
    options = "--labels", "z,b,a", "--ordinal", "--parent", "low=z,b", "--json"
    row = json.loads(run_cli("classify", "--text", "text", "--model", tiny_directory, *options)[1])
    assert row["expected_value"] == pytest.approx(row["p_z"] + 2 * row["p_b"] + 3 * row["p_a"], abs=1e-4)
    assert {"text": "text", **frame.iloc[0]} == pytest.approx(row, abs=1e-4)


def test_unknown_child_is_refused():
    with pytest.raises(InputError, match="Unknown labels in `parents`: 'c'"):
        Config(["a", "b"], parents={"c": "x"})


def test_order_is_never_taken_from_the_alphabet(tiny_directory, tmp_path, run_cli):
    texts, labels = ["a", "b", "c"], ["low", "medium", "high"]
    with pytest.raises(InputError, match="needs the order"):
        Classifier(model=tiny_directory, ordinal=True).fit(texts, labels)
    (tmp_path / "examples.csv").write_text("text,label\na,low\nb,medium\nc,high\n")
    assert (
        "needs the order" in run_cli("classify", "--text", "a", "--examples", tmp_path / "examples.csv", "--ordinal")[2]
    )
    Classifier(labels, tiny_directory, "direct", ordinal=True).save(tmp_path / "saved")
    assert clone(Classifier.load(tmp_path / "saved")).get_loader().config.labels == tuple(labels)
