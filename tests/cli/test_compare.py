import csv
import io
import json

import pytest

from bothways import terminal
from tests.evaluation.samples import TEXTS, Y_TRUE, write_csv


@pytest.fixture
def file(tmp_path):
    return write_csv(tmp_path / "labelled.csv", zip(TEXTS, [*Y_TRUE[:-1], " SO  so"], strict=True))


@pytest.fixture
def pairs(tmp_path):
    rows = zip(TEXTS, TEXTS[::-1], Y_TRUE, strict=True)
    return write_csv(tmp_path / "pairs.csv", rows, ["Premise", "Hypothesis", "label"])


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("file", []),
        ("file", ["--method", "channel", "--correction", "batch"]),
        ("file", ["--method", "direct", "--correction", "random-words", "--shots", "3", "--seed", "4"]),
        ("pairs", ["--shots", "2", "--demonstrations", "concat,ensemble", "--seeds", "1"]),
    ],
)
def test_saved_winner_gives_measured_predictions(source, options, run_cli, tiny_directory, tmp_path, request):
    source, task = request.getfixturevalue(source), tmp_path / "winner.toml"
    exit_code, stdout, stderr = run_cli(
        "compare", source, "--model", tiny_directory, "--save", task, "--json", *options
    )
    assert exit_code == 0, stderr
    result = json.loads(stdout)
    assert result["labels"] == ["bad", "good", "so so"]
    exit_code, stdout, stderr = run_cli("classify", source, "--task", task)
    assert exit_code == 0, stderr
    predictions = [row["prediction"] for row in csv.DictReader(io.StringIO(stdout))]
    measured = result["runs"][result["winner"]["picked_run"]]["predictions"]
    assert [predictions[index] for index in result["reporting_rows"]] == measured
    if "batch" in options:  # a directory holds the calibration bias, and a task file the texts that it is fitted to
        assert run_cli("compare", source, "--model", tiny_directory, "--save", tmp_path / "winner", *options)[0] == 0
        stdout = run_cli("classify", source, "--classifier", tmp_path / "winner")[1]
        assert [row["prediction"] for row in csv.DictReader(io.StringIO(stdout))] == predictions
    error_count = sum(confusion["rows"] for confusion in result["winner"]["confusions"])
    assert result["winner"]["accuracy"] == pytest.approx(1 - error_count / len(measured))


def test_output_starts_with_conclusion_and_fits_80_columns(run_cli, tiny_directory, tmp_path, monkeypatch):
    console = terminal.create_stdout_console()
    console.width = 80
    monkeypatch.setattr("bothways.report.formatting.create_stdout_console", lambda: console)
    labels = [label.replace("bad", "[red]\x1b[2J") for label in Y_TRUE]
    file = write_csv(tmp_path / "odd.csv", zip(TEXTS, labels, strict=True))
    options = ["--shots", "2", "--seeds", "2", "--all-runs", "--encoding", "utf-8"]
    exit_code, stdout, stderr = run_cli("compare", file, "--model", tiny_directory, *options)
    assert exit_code == 0, stderr
    assert stdout.startswith("No clear winner.")
    assert "\x1b" not in stdout
    assert "…" not in stdout
    for expected in ("[red]\\x1b[2J", "channel + content-free", "majority class", "concat, 2 shots", "Every run"):
        assert expected in stdout


def test_sampling_is_reported_with_option_name(run_cli, file, tiny_directory):
    _, stdout, stderr = run_cli("compare", file, "--model", tiny_directory, "--rows", "10", "--json")
    assert "a sample of 10 of the 32 rows. --rows changes that." in stderr
    assert json.loads(stdout)["notes"][-1] in stderr
    assert len(json.loads(stdout)["reporting_rows"]) == 5


@pytest.mark.parametrize(
    "command",
    [
        ["compare", "--method", "direct", "--correction", "none", "--rows", 4],
        ["reproduce", "demonstrations", "--settings", "zero-shot", "--keep", "runs", "--rows", 4],
    ],
)
def test_class_indices_need_words_or_labels(command, run_cli, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_csv(tmp_path / "indices.csv", zip(TEXTS, [0, 1] * 16, strict=True))
    command = *command, file, "--model", tiny_directory
    exit_code, _, stderr = run_cli(*command)
    assert (exit_code, "--words" in stderr) == (2, True)
    assert run_cli(*command, "--words", "0=bad", "--words", "1=good")[0] == 0
    assert run_cli(*command, "--labels", "0,1")[0] == 0


def test_task_file_adds_its_template_and_examples(run_cli, file, tiny_directory, tmp_path):
    task = tmp_path / "task.toml"
    task.write_text(
        'labels = ["Bad", "Good", "So so"]\ntemplate = "A {label} one."\nexamples = [{text = "Yes", label = "good"}]'
    )
    _, stdout, _ = run_cli("compare", file, "--model", tiny_directory, "--task", task, "--json")
    runs = json.loads(stdout)["runs"][:-1]
    assert runs[0]["template"] == "A {label} one."
    assert (len({entry["template"] for entry in runs}), {entry["shots"] for entry in runs}) == (4, {0, 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--labels", "good,bad"], "Unknown labels in labelled.csv"),
        (["--save", "labelled.csv"], "End it in .toml"),
        (["--task", "task.toml", "--save", "./task.toml"], "also an input"),
        (["--save", "nowhere/task.toml"], "there is no directory"),
        (["--rows", "many"], "--rows cannot be 'many'"),
        (["--correction", "none,centred"], "correction cannot be 'centred'"),
        (["--column", "label"], "holds the true labels"),
        (["--template", "{title} {label}"], "no column 'title'"),
    ],
)
def test_invalid_option_is_reported_before_model_loads(options, message, run_cli, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.toml").write_text('labels = ["bad", "good", "so so"]')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    exit_code, stdout, stderr = run_cli("compare", file.name, "--model", tmp_path, *options)
    assert (exit_code, stdout) == (2, "")
    assert message in stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
