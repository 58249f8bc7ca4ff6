"""How `classify` reads its examples, and which mistakes in them it reports."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from bothways import Classifier
from bothways.cli.callback import TerminalCallback
from bothways.io.columns import select_label_column
from bothways.io.reading import read_table


def write_examples(name, labels, **columns):
    rows = [{"text": f"the film was {index}", "label": label, **columns} for index, label in enumerate(labels)]
    Path(name).write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_examples("in.jsonl", ["up", "down"] * 6)


@pytest.fixture
def classify(run_cli, tiny_directory):
    return lambda *options: run_cli("classify", "in.jsonl", "-m", tiny_directory, *options)


@pytest.mark.parametrize("options", [[], ["--report", "page.html"], ["--save", "saved"]])
def test_demonstrations_are_validated_only_for_report_or_save(classify, options):
    code, _, err = classify("--method", "direct", "--examples", "in.jsonl", "--shots", 1, *options)
    assert (code, "Shares of the 12" in err, "Classifying 12 of the examples too" in err) == (
        0,
        bool(options),
        bool(options),
    )


def test_shares_with_wide_intervals_are_not_shown(classify):
    Path("few.jsonl").write_text('{"text": "a ship", "label": "up"}\n{"text": "a card", "label": "down"}')
    code, _, err = classify("--examples", "few.jsonl", "--shots", 0, "--report", "page.html")
    assert (code, "cannot correct the labels' shares" in err, "Shares of" in err) == (0, True, False)
    assert "A corrected share" not in Path("page.html").read_text()


def test_tuning_shows_progress(classify, monkeypatch):
    steps = []

    @contextmanager
    def show_progress(self, total, description, unit, completed=0):
        yield steps.append if description == "Tuning" else lambda count: None

    monkeypatch.setattr(TerminalCallback, "show_progress", show_progress)
    Path("task.toml").write_text('labels = ["up", "down"]\ntuning = "head"\nsteps = 3')
    assert (classify("--task", "task.toml", "--examples", "in.jsonl")[0], steps) == (0, [1, 1, 1])


@pytest.mark.parametrize(
    "cells", [[["up", "down"], ["up"], [], None], ["['up', 'down']", "['up']", "[]", ""], ["up|down", "up", "|", ""]]
)
def test_list_cells_are_read_as_several_labels(classify, tiny_lm, cells):
    write_examples("lists.jsonl", cells)
    code, out, err = classify("--examples", "lists.jsonl", "--multi-label", "--method", "direct", "--json")
    assert code == 0, err
    texts = [f"the film was {index}" for index in range(12)]
    expected = Classifier(model=tiny_lm, method="direct", multi_label=True)
    expected.fit(texts[:4], [["up", "down"], ["up"], [], None])
    actual = [[row["p_down"], row["p_up"]] for row in map(json.loads, out.splitlines())]
    assert actual == pytest.approx(expected.predict_proba(texts), abs=1e-3)


def test_inferred_class_indices_are_not_scored_by_name(classify):
    write_examples("indices.jsonl", [0, 1] * 4)
    assert classify("--examples", "indices.jsonl", "--save", "saved")[0] == 0
    assert set(Classifier.load("saved").choices().stages[0]["weights"].values()) == {0}


@pytest.mark.parametrize(
    ("labels", "columns", "options", "message"),
    [
        (["up", "down", "up|down"], {}, [], "--multi-label"),
        ([["up"], ["up", "down"]], {}, [], "--multi-label"),
        ([[1, 0], [0, 1], [1, 1]], {}, ["--multi-label"], "multi-hot vectors"),
        (["[1, 0]", "[0, 1]"], {}, ["--multi-label", "--labels", "up,down"], "multi-hot vectors"),
        (["up", "down"], {}, ["--column", "label"], "holds the true labels"),
        ([0, 1, 0, 1], {}, ["--shots", 2], "mean nothing to a language model"),
        (["up", "down", "up, down"], {}, ["--multi-label"], "Join a text's labels with |"),
        (["billing", "biling", "other"], {"guess": "billing", "chosen_by": "chance"}, [], "similar to 'billing'"),
    ],
)
def test_invalid_label_cells_are_rejected(classify, labels, columns, options, message):
    write_examples("ex.jsonl", labels, **columns)
    code, _, err = classify("--examples", "ex.jsonl", *options)
    assert (code, message in err) == (2, True)


def test_label_with_separator_is_accepted_if_named(classify):
    write_examples("ex.jsonl", ["up", "up|down"])
    assert classify("--examples", "ex.jsonl", "--labels", "up,up|down", "--method", "direct")[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--classifier", "task.toml"], "Give it with --task"),
        (["--task", "saved"], "Give it with --classifier"),
        (["--model", "saved"], "Give it with --classifier"),
        (["--labels", "a,b", "--save", "out.csv"], "give --output"),
    ],
)
def test_path_given_to_wrong_option_names_right_option(run_cli, options, message):
    Path("task.toml").touch()
    Path("saved").mkdir()
    Path("saved/classifier.json").touch()
    code, _, err = run_cli("classify", "in.jsonl", *options)
    assert (code, message in err) == (2, True)


def test_missing_column_error_does_not_blame_layout(classify):
    Path("ex.csv").write_text("text,label\nA fine film,up\nA dull film,down\n")
    err = classify("--examples", "ex.csv", "--label-column", "kind")[2]
    assert ("has no column 'kind'" in err, "UTF-8" in err) == (True, False)


def test_unused_option_and_unlabelled_rows_are_reported(classify):
    err = classify("--labels", "up,down", "--method", "direct", "--label-column", "label")[2]
    assert "--label-column has no effect without --examples" in err
    write_examples("ex.jsonl", ["up", "down", None])
    assert "1 of the 3 rows of ex.jsonl have no label" in classify("--examples", "ex.jsonl", "--method", "direct")[2]


def test_corrected_output_is_used_once_label_column_is_named(classify):
    def write_corrected_output(*labels):
        rows = (f"it went wrong in way {n};seen;web;{label};0.5;0.5;0.5\n" for n, label in enumerate(labels))
        heading = "What happened;Comment;Category;prediction;probability;p_billing;p_delivery\n"
        Path("out.csv").write_text(heading + "".join(rows))

    write_corrected_output("billing", "delivery", "other")
    options = "--examples", "out.csv", "--column", "What happened", "--method", "direct"  # in.jsonl has no such column
    code, _, err = classify(*options)
    assert (code, "'Category', 'prediction'. Name it with --label-column" in err) == (2, True)
    code, out, _ = classify(*options, "--label-column", "prediction")
    assert (code, "p_billing,p_delivery,p_other" in out) == (0, True)
    write_corrected_output("billing", "delivery", "biling")
    code, _, err = classify(*options, "--label-column", "prediction")
    assert (code, "similar to 'billing'" in err) == (2, True)


def test_round_made_from_output_has_unambiguous_label_column(run_cli, classify, tiny_directory):
    classify("--labels", "up,down", "--method", "direct", "-o", "out.csv")
    run_cli(
        "classify", "out.csv", "--labels", "up,down", "--method", "direct", "-m", tiny_directory, "--to-label", "r.csv"
    )
    assert select_label_column(read_table("r.csv")) == "label"


def test_rows_that_are_examples_count_by_true_label(classify):
    write_examples("in.jsonl", ["up"] * 7 + ["down"] * 6 + ["other"])
    for options in (["--examples", "in.jsonl", "--shots", 0, "--save", "saved"], ["--classifier", "saved"]):
        assert re.search(r"other \d+ 7.1% 7.1% to 7.1%", " ".join(classify(*options)[2].split()))
