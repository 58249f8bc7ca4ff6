import csv
import io
import json

import pytest

from tests.predictors import fix_reference_weights
from tests.report.fakes import ParsedPage

ROWS = [
    (f"text {index} {'xyz'[index % 3] * index}", ["up", "down"][index % 2], f"{index % 3 + 1} stars", topics)
    for index, topics in enumerate(["a", "a|b", "|", ""] * 3)
]
SURVEY = """
version = 2
title = "Visits"
[[questions]]
name = "mood"
labels = ["up", "down"]
[[questions]]
name = "rating"
labels = ["1 stars", "2 stars", "3 stars"]
ordinal = true
[[questions]]
name = "topics"
labels = ["a", "b"]
multi_label = true
[[questions]]
name = "language"
labels = ["English", "other"]
"""


@pytest.fixture(autouse=True)
def write_files(tmp_path, monkeypatch):
    fix_reference_weights(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("text,mood,rating,topics\n" + "".join(",".join(row) + "\n" for row in ROWS))
    (tmp_path / "plain.csv").write_text("text,label\n" + "".join(",".join(row[:2]) + "\n" for row in ROWS))
    (tmp_path / "survey.toml").write_text(SURVEY)


@pytest.fixture
def run_command(run_cli, tiny_directory):
    def run_command(*arguments):
        code, out, err = run_cli(*arguments, "-m", tiny_directory)
        assert code == 0, err
        return out, err

    return run_command


@pytest.mark.parametrize("options", [[], ["--min-probability", "0.51"], ["--correction", "batch"], ["--adapt"]])
def test_predictions_match_classify(run_command, options):
    arguments = ["plain.csv", "--labels", "up,down", *options]
    result = json.loads(run_command("evaluate", *arguments, "--json")[0])
    rows = list(csv.DictReader(io.StringIO(run_command("classify", *arguments)[0])))
    assert result["predictions"] == [row["prediction"] or None for row in rows]
    assert result["accuracy"] == sum(row["prediction"] == row["label"] for row in rows) / 12
    assert result["macro_f1_interval"][0] <= result["macro_f1"] <= result["macro_f1_interval"][1]


def test_terminal_output_has_every_section_and_labels_come_from_file(run_command):
    out, err = run_command("evaluate", "plain.csv")
    assert "The labels are those in plain.csv: 'down', 'up'." in err
    for expected in ("of 12 rows right", "macro-F1", "by label", "commonest mistakes", "calibration error", "surest"):
        assert expected in out


def test_saved_classifier_matches_its_examples(run_command):
    run_command("classify", "--text", "good", "--examples", "plain.csv", "--save", "saved")
    fitted, saved = (
        json.loads(run_command("evaluate", "plain.csv", *options, "--json")[0])
        for options in (["--examples", "plain.csv"], ["--classifier", "saved"])
    )
    assert (fitted["predictions"], fitted["log_loss"]) == (saved["predictions"], pytest.approx(saved["log_loss"]))
    assert "Found 12 row(s) among the classifier's examples" in saved["notes"][-1]


@pytest.mark.parametrize("is_saved", [False, True])
def test_each_question_is_measured_against_its_column(run_command, tmp_path, is_saved):
    run_command("classify", "in.csv", "--task", "survey.toml", "--save", "saved", "-o", "out.csv")
    options = ["--classifier", "saved"] if is_saved else ["--task", "survey.toml"]
    out, err = run_command("evaluate", "in.csv", *options, "--json", "--report", "page.html")
    questions = json.loads(out)["questions"]
    assert "no column of that name: 'language'" in err
    assert {name: result["rows"] for name, result in questions.items()} == {"mood": 12, "rating": 12, "topics": 9}
    assert questions["topics"]["truth"] == ["a", "a|b", ""] * 3
    assert [name for name, result in questions.items() if "mean_absolute_error" in result] == ["rating"]
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert questions["rating"]["predictions"] == [row["rating_2"] for row in rows]
    assert ParsedPage((tmp_path / "page.html").read_text()).headline.startswith("On 3 questions")


def test_column_that_classify_wrote_gets_note(run_command):
    run_command("classify", "plain.csv", "--task", "survey.toml", "-o", "out.csv")
    out, err = run_command("evaluate", "out.csv", "--task", "survey.toml")
    assert "mood: The column 'mood' was written by classify" in err
    assert "mood: It got 100.0% of 12 rows right." in out


def test_label_column_applies_to_examples_only_if_they_have_it(run_command, tmp_path):
    (tmp_path / "both.csv").write_text("text,mood,label\n" + "".join(f"{row[0]},{row[1]},other\n" for row in ROWS))
    arguments = ["evaluate", "in.csv", "--label-column", "mood", "--method", "direct", "--json", "--examples"]
    results = [json.loads(run_command(*arguments, path)[0]) for path in ("plain.csv", "both.csv")]
    assert results[0]["labels"] == ["down", "up"]
    assert results[0]["predictions"] == results[1]["predictions"]


@pytest.mark.parametrize("options", [["--label-column", "mood"], ["--task", "two.toml"]])
def test_examples_from_pipe_match_file(run_command, options, tmp_path, monkeypatch):
    (tmp_path / "two.toml").write_text(SURVEY.partition('[[questions]]\nname = "topics"')[0])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "in.csv").read_bytes())))
    arguments = ["evaluate", "in.csv", *options, "--method", "direct", "--shots", 1, "--json", "--examples"]
    assert run_command(*arguments, "-")[0] == run_command(*arguments, "in.csv")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plain.csv --labels up,sideways", "Unknown labels in plain.csv: 'down'"),
        ("plain.csv --column label", "holds the true labels"),
        ("plain.csv --ordinal", "Name them in that order with --labels"),
        ("indices.csv", "mean nothing to a language model"),
        ("plain.csv --rows 0", "--rows cannot be '0'"),
        ("plain.csv --precision 0.9", "Fit with labelled --examples"),
        ("plain.csv --report plain.csv", "plain.csv"),
        ("plain.csv --task survey.toml", "none is a question's"),
        ("in.csv --task survey.toml --examples in.csv --label-column gold", "Leave out --label-column"),
        ("in.csv --label-column kind", "no column 'kind'"),
        ("in.csv --label-column topics", "looks like a list of labels. Pass --multi-label"),
        ("in.csv --task other.toml", "In the question 'rating': Unknown labels in in.csv: '3 stars'"),
    ],
)
def test_mistake_is_reported_before_model_loads(run_cli, tmp_path, arguments, message):
    (tmp_path / "indices.csv").write_text("text,label\nA dull film,0\nA fine film,1\n")
    (tmp_path / "other.toml").write_text(SURVEY.replace("3 stars", "4 stars"))
    code, out, err = run_cli("evaluate", *arguments.split(), "-m", "/no/such/model")
    assert (code, out, message in err.splitlines()[-1]) == (2, "", True), err
