"""Task files, files for labelling and kept `reproduce` runs that a release wrote open with nothing lost."""

import csv
import json
import shutil
import tomllib

import pytest

from bothways import Classifier, Task
from tests.compatibility.answers import TINY_MODEL, VERSION_1, VERSION_4, assert_close, collect_answers, flatten_json

TASK_PATHS = sorted((VERSION_1 / "tasks").glob("*.toml"))
VERSION_2_TASK_PATHS = [VERSION_4 / "tasks" / name for name in ("ensemble.toml", "posterior.toml")]


def parse_settings(toml_text):
    return {name: value for name, value in tomllib.loads(toml_text).items() if name != "version"}


def get_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("*.json")}


@pytest.mark.parametrize("path", [*TASK_PATHS, *VERSION_2_TASK_PATHS], ids=lambda path: path.stem)
def test_task_file_keeps_every_setting(path):
    assert parse_settings(Task.read(path).to_toml()).items() >= parse_settings(path.read_text()).items()


@pytest.mark.parametrize("path", TASK_PATHS, ids=lambda path: path.stem)
def test_classify_command_accepts_task_file(path, run_cli):
    exit_code, stdout, stderr = run_cli("classify", "--text", "It is late.", "--task", path, "-m", TINY_MODEL, "--json")
    assert exit_code == 0, stderr
    assert 0 < json.loads(stdout)["p_delivery"] < 1


def test_task_file_with_direct_method_gives_stored_answers():
    fixture = json.loads((VERSION_1 / "tasks" / "wording.json").read_bytes())
    classifier = Classifier(model=str(TINY_MODEL), task=VERSION_1 / "tasks" / "wording.toml")
    assert_close(collect_answers(classifier, fixture["texts"], ()), fixture["answers"])


@pytest.mark.filterwarnings("ignore::UserWarning")  # so few examples give wide intervals
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_labelling_file_keeps_texts_labels_and_chosen_by(suffix, run_cli, tmp_path):
    directory = VERSION_1 / "labelling"
    rows = [json.loads(line) for line in (directory / "round.jsonl").read_bytes().splitlines()]
    (tmp_path / "input.csv").write_bytes((directory / "input.csv").read_bytes() + b"99,A new text\r\n")
    exit_code, _, stderr = run_cli(
        *("classify", tmp_path / "input.csv", "--examples", directory / f"round.{suffix}", "--model", TINY_MODEL),
        *("--to-label", tmp_path / "next.csv", "--save", tmp_path / "classifier"),
    )
    assert exit_code == 0, stderr

    # A text is offered again unless it equals an example's, so this shows that every text was read back unchanged.
    next_rows = csv.DictReader((tmp_path / "next.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row["text"] for row in next_rows] == ["A new text"]

    labelled_rows = [row for row in rows if row["label"]]
    shares = Classifier.load(tmp_path / "classifier", str(TINY_MODEL)).shares([row["text"] for row in labelled_rows])
    labels = [row["label"] for row in labelled_rows]
    chance_labels = [row["label"] for row in labelled_rows if row["chosen_by"] == "chance"]
    assert {label: (share.estimate, share.examples) for label, share in shares.items()} == {
        label: (pytest.approx(labels.count(label) / len(labels)), chance_labels.count(label)) for label in labels
    }


# A report also needs each row's stored answer.
@pytest.mark.parametrize(("name", "options"), [("noisy_channel", ["--report", "out.html"]), ("demonstrations", [])])
def test_reproduce_reuses_kept_runs(name, options, run_cli, tmp_path, monkeypatch):
    directory = shutil.copytree(VERSION_1 / "reproduce", tmp_path / "reproduce")
    monkeypatch.chdir(directory)
    fixture = json.loads((directory / f"{name}.json").read_bytes())
    modification_times = get_modification_times(directory / "runs")
    exit_code, stdout, stderr = run_cli(*fixture["arguments"], *options)
    assert exit_code == 0, stderr
    assert flatten_json(json.loads(stdout)).items() >= flatten_json(fixture["output"]).items()
    assert get_modification_times(directory / "runs") == modification_times  # a recomputed run would be written
