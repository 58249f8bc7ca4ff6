"""Tuning within `compare` and `reproduce`."""

import csv
import io
import json

import pytest

import bothways
from bothways.training.prompt_tuning import tune_model
from tests.evaluation.samples import REVIEWS, TEXTS, Y_TRUE, build_counting_model, write_csv, write_sst2

SMALL_GRID = {"templates": "It was {label}.", "corrections": "none", "seeds": 1, "steps": 2}


@pytest.fixture
def training_texts(monkeypatch):
    """The set of texts of each tuning."""
    calls = []

    def record_call(lm, config, dataset, *arguments):
        calls.append({example.record["text"].lower() for example in dataset.examples})
        return tune_model(lm, config, dataset, *arguments)

    monkeypatch.setattr("bothways.training.fit.tune_model", record_call)
    return calls


@pytest.mark.parametrize("examples", [None, ([text.upper() for text in TEXTS], Y_TRUE)])
def test_compare_tunes_on_no_scored_row(examples, tiny_lm, training_texts):
    comparison = bothways.compare(
        TEXTS, Y_TRUE, model=tiny_lm, tunings=["prompt", "head"], examples=examples, rows=20, **SMALL_GRID
    )
    unscored = set(TEXTS) - {TEXTS[index] for index in comparison.picking_rows + comparison.reporting_rows}
    assert training_texts == [unscored] * 3
    tuned = {(run.demonstrations, run.method) for run in comparison.runs if run.task.tuning}
    assert tuned == {("prompt tuning", "channel"), ("prompt tuning", "direct"), ("head tuning", "direct")}
    assert ("concat" in {run.demonstrations for run in comparison.runs}) == bool(examples)


def test_compare_with_shots_tunes_on_demonstrations(tiny_lm):
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, tunings="head", methods="direct", shots=3, **SMALL_GRID)
    _, few_shot, tuned = comparison.runs
    assert tuned.task.examples == few_shot.task.examples
    assert (tuned.shots, tuned.task.shots) == (3, 0)


def test_tuned_winner_is_saved_with_weights(run_cli, tiny_directory, tmp_path):
    rows = [(f"{text} {label}", label) for text, label in zip(TEXTS, Y_TRUE, strict=True)]
    file, directory = write_csv(tmp_path / "easy.csv", rows), tmp_path / "winner"
    options = [
        "-m",
        tiny_directory,
        "--template",
        "{label}.",
        "--seeds",
        1,
        "--tuning",
        "head",
        "--learning-rate",
        0.05,
    ]
    exit_code, _, stderr = run_cli("compare", file, *options, "--save", tmp_path / "winner.toml")
    assert exit_code == 2
    assert "saved in a directory" in stderr
    exit_code, stdout, stderr = run_cli("compare", file, *options, "--steps", 30, "--save", directory, "--json")
    assert exit_code == 0, stderr
    result = json.loads(stdout)
    assert result["winner"]["demonstrations"] == "head tuning"
    exit_code, stdout, stderr = run_cli("classify", file, "--classifier", directory)
    assert exit_code == 0, stderr
    predictions = [row["prediction"] for row in csv.DictReader(io.StringIO(stdout))]
    expected = result["runs"][result["winner"]["picked_run"]]["predictions"]
    assert [predictions[index] for index in result["reporting_rows"]] == expected


def test_untunable_model_is_rejected_before_scoring(tiny_lm):
    lm = build_counting_model(tiny_lm)
    with pytest.raises(bothways.InputError, match="Tuning needs a causal model in this process"):
        bothways.compare(TEXTS, Y_TRUE, model=lm, tunings="head", **SMALL_GRID)
    assert not lm.scorer.request_counts


def test_reproduce_tunes_once_and_on_no_test_row(run_cli, tiny_directory, tmp_path, training_texts):
    data = write_sst2(tmp_path / "data", REVIEWS[:32], REVIEWS[28:])  # four rows are in both

    def run_reproduce(steps):
        options = ["--data", data, "--sets", "sst2", "-m", tiny_directory, "--keep", tmp_path / "runs", "--shots", 32]
        options += ["--settings", "prompt-tuning,head-tuning", "--seeds", 1, "--templates", 1, "--batch-size", 2]
        exit_code, stdout, stderr = run_cli("reproduce", "noisy-channel", *options, "--steps", steps)
        assert exit_code == 0, stderr
        return stdout

    first_output = run_reproduce(1)
    assert training_texts == [{text for text, _ in REVIEWS[:28]}] * 3
    assert "head-tuning" in first_output
    assert run_reproduce(1) == first_output
    assert len(training_texts) == 3
    run_reproduce(2)
    assert len(training_texts) == 6
