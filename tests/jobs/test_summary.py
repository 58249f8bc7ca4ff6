"""The summary of `classify_file`: in its result, the workbook, the terminal and the page."""

import csv
import io
from collections import Counter
from pathlib import Path

import openpyxl
import pytest

from bothways import Classifier, InputError, classify_file
from bothways.io.reading import read_table
from bothways.io.summary_sheet import SummaryRow
from bothways.jobs.callback import JobCallback
from tests import tiny
from tests.report.fakes import ParsedPage

LABELS = ["up", "down"]
# Every fifth date is blank, and the first text has no prediction.
ROWS = [
    {"text": f"{word} {index}" * bool(index), "day": f"{13 + index % 9}/0{1 + index % 3}/2024" * (index % 5 != 4)}
    for index, word in enumerate(["up", "up", "down", "up"] * 10)
]
GROUPS = [f"2024-0{row['day'][4]}" if row["day"] else "(blank)" for row in ROWS]


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_summary_sheet(path):
    return [SummaryRow(*row) for row in openpyxl.load_workbook(path)["Summary"].iter_rows(2, values_only=True)]


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("in.csv", ROWS)


@pytest.fixture
def create_classifier(tiny_lm):
    """Its model gives a text the label that occurs in it."""

    def score_label(context, suffix):
        return -0.1 if suffix.strip(" .\n") in context else -5.0

    lm = tiny.build_scripted_model(tiny_lm, score_label)
    return lambda **settings: Classifier(LABELS, lm, "direct", template="{text} {label}", shots=0, **settings)


def test_result_and_sheet_equal_counts_of_output_rows(create_classifier):
    result = classify_file(create_classifier(), "in.csv", "out.xlsx", group_by="day")
    predictions = [row["prediction"] for row in read_table("out.xlsx").rows]
    counts = Counter(zip(GROUPS, predictions, strict=True))
    assert (list(result.groups), set(predictions)) == (["2024-01", "2024-02", "2024-03", "(blank)"], {*LABELS, None})
    sheet = {(row.group, row.label): row for row in read_summary_sheet("out.xlsx")}
    for name, group in result.groups.items():
        assert group.row_count == counts[name, "up"] + counts[name, "down"] == sheet[name, "up"].rows
        assert group.shares["up"].estimate == pytest.approx(counts[name, "up"] / group.row_count, abs=1e-6)
        assert sheet[name, "up"][4:8] == group.shares["up"][:4]
    assert sheet["(all rows)", "down"][4:8] == result.shares["down"][:4]
    assert not result.questions["prediction"].is_corrected


def test_examples_correct_the_groups(create_classifier):
    examples = [("up", "up")] * 30 + [("down", "up")] * 10 + [("down", "down")] * 40
    rows = [{"text": f"{word} example {index}", "label": label} for index, (word, label) in enumerate(examples)]
    write_csv("examples.csv", rows)
    result = classify_file(create_classifier(), "in.csv", "out.xlsx", examples="examples.csv", group_by="day:year")
    share = result.groups["2024"].shares["up"]
    assert share.estimate == pytest.approx(share.counted * 41 / 31, abs=0.01)
    assert {row.basis for row in read_summary_sheet("out.xlsx")} == {"corrected for the classifier's errors"}


def test_resumed_job_has_same_summary(create_classifier, monkeypatch):
    class Interrupter(JobCallback):
        def on_batch(self, batch):
            raise KeyboardInterrupt

    classifier = create_classifier(ordinal=True)
    monkeypatch.setattr(classifier.model, "tokens_per_call", 1)
    with pytest.raises(KeyboardInterrupt):
        classify_file(classifier, "in.csv", "resumed.xlsx", group_by="day", callback=Interrupter())
    results = [classify_file(classifier, "in.csv", path, group_by="day") for path in ("resumed.xlsx", "out.xlsx")]
    assert (results[0], read_summary_sheet("resumed.xlsx")) == (results[1], read_summary_sheet("out.xlsx"))


@pytest.mark.parametrize(
    ("settings", "options", "has_sheet"),
    [
        ({}, {}, False),
        ({"ordinal": True}, {}, True),
        ({"parents": {"up": "any"}}, {}, True),
        ({}, {"sample": 99}, True),
    ],
)
def test_only_plain_job_has_no_summary_sheet(create_classifier, settings, options, has_sheet):
    classify_file(create_classifier(**settings), "in.csv", "out.xlsx", **options)
    assert openpyxl.load_workbook("out.xlsx").sheetnames[1:] == ["Summary"] * has_sheet


def test_workbook_with_summary_opens_as_input_and_as_examples(create_classifier):
    write_csv("in.csv", [{"Gripe": f"{row['text']} it is", "label": "up", "day": row["day"]} for row in ROWS[1:]])
    first = classify_file(create_classifier(), "in.csv", "out.xlsx", group_by="day")
    second = classify_file(create_classifier(), "out.xlsx", "again.csv", examples="out.xlsx", label_column="prediction")
    assert second.label_counts == first.label_counts


def test_several_questions_are_summarized_by_name(create_classifier):
    questions = {"mood": create_classifier(), "level": create_classifier(ordinal=True)}
    result = classify_file(questions, "in.csv", "out.xlsx", sample=30, report="page.html")
    mood, level = (result.questions[name].overall for name in questions)
    assert (mood.mean, level.mean.estimate) == (None, pytest.approx(1 + level.shares["down"].estimate))
    assert {(row.question, row.basis) for row in read_summary_sheet("out.xlsx")} == {
        (name, "uncorrected count, in a random sample of 30 of 40 rows") for name in questions
    }
    page = ParsedPage(Path("page.html").read_text())
    assert (page.headline, page.text.count("How far to trust it")) == ("Labels of in.csv", 2)
    with pytest.raises(AttributeError, match="'mood', 'level'"):
        _ = result.shares


def test_sample_leaves_some_groups_empty(create_classifier):
    result = classify_file(create_classifier(), "in.csv", "out.xlsx", sample=2, group_by="day", report="page.html")
    counted = [name for name, group in result.groups.items() if group.row_count]
    assert 0 < len(counted) < len(result.groups) == 4
    assert {row.group for row in read_summary_sheet("out.xlsx")} == {"(all rows)", *counted}


@pytest.mark.parametrize(
    ("group_by", "message"), [("id", "more than 200"), ("city", "no column"), ("day", "day first")]
)
def test_invalid_group_by_fails_before_model_loads(group_by, message):
    write_csv("in.csv", [{"text": "a", "id": index, "day": "03/04/2024"} for index in range(201)])
    with pytest.raises(InputError, match=message):
        classify_file(Classifier(LABELS, "/no/such/model"), "in.csv", "out.csv", group_by=group_by)


def test_command_groups_a_pipe(run_cli, tiny_directory, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path("in.csv").read_bytes())))
    options = "--labels", "up,down", "--method", "direct", "-m", tiny_directory, "--group-by", "day"
    code, out, err = run_cli("classify", "-", *options)
    assert (code, len(out.splitlines())) == (0, 1 + len(ROWS))
    assert "For years, give --group-by day:year." in err
    assert "By month of day, with 95% intervals:" in err
