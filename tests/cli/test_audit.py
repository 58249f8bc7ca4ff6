import json

import pytest

import bothways
from tests.report.fakes import ParsedPage

TEXTS = ["the film was good", "the food was bad", "", "[bold]\x1b[31m " + "a long day " * 200]
Y_TRUE = ["Positive ", "negative", "negative", "positive"]


@pytest.fixture
def run_audit(run_cli, tmp_path, tiny_directory):
    def run_audit(*options, header="text,label", row_count=4, model=tiny_directory):
        cells = [[text, *[label] * header.count(",")] for text, label in zip(TEXTS, Y_TRUE, strict=True)]
        path = tmp_path / "reviews.csv"
        path.write_text("\n".join([header, *map(",".join, cells[:row_count])]) + "\n")
        return run_cli("audit", path, *options, *(["--model", model] if model else []))

    return run_audit


def test_json_matches_library_result(run_audit, tiny_lm):
    wording = ["--template", "It was {label} .", "--words", "negative=terrible,bad", "--verbalizer", "positive=Wow!"]
    code, out, _ = run_audit("--labels", "negative,positive", *wording, "--json")
    result = json.loads(out)
    expected = bothways.audit(
        tiny_lm,
        TEXTS,
        ["negative", "positive"],
        template="It was {label} .",
        words={"negative": ["terrible", "bad"]},
        verbalizers={"positive": "Wow!"},
        truth=Y_TRUE,
    )
    assert (code, result["version"], result["rows"], result["labelled_rows"]) == (0, 1, 3, 3)
    assert result["mean_gap"] == pytest.approx(expected.mean_gap._asdict(), abs=2e-3)
    assert result["interaction"] == pytest.approx(expected.interaction._asdict(), abs=2e-3)
    assert result["accuracy"]["channel"] == expected.accuracy["channel"]._asdict()
    assert result["by_row"][2]["text_first"] == {"negative": None, "positive": None}


@pytest.mark.parametrize("row_count", [1, 4])
def test_output_fits_80_columns_and_escapes_text(run_audit, row_count):
    code, out, _ = run_audit("--labels", "negative,positive," + "a very long label " * 4, row_count=row_count)
    assert code == 0
    assert max(map(len, out.splitlines())) <= 80
    assert "nan" not in out
    assert "\x1b" not in out
    notes = ["[bold]\\x1b[31m", "1 row(s) left out: the text is empty", "1 row(s) shortened"]
    for phrase in [
        "accuracy",
        "Conclusion",
        *(notes if row_count == 4 else ["undefined", "Intervals need at least 3 rows"]),
    ]:
        assert phrase in out


def test_labels_default_to_those_in_file(run_audit):
    assert json.loads(run_audit("--json")[1])["labels"] == ["Positive", "negative"]


def test_mismatched_labels_omit_accuracy_with_note(run_audit):
    code, out, err = run_audit("--labels", "terrible,great")
    assert code == 0
    for output in (" ".join(out.split()), err):
        assert "There is no accuracy" in output
        assert "--words" in output
    assert "gap, mean" in out


def test_ambiguous_label_column_warns_and_continues(run_audit):
    options, header = ["--labels", "negative,positive", "--json"], "text,sentiment,category"
    code, out, err = run_audit(*options, header=header)
    assert (code, json.loads(out)["accuracy"]) == (0, {})
    assert "--label-column" in err
    assert json.loads(run_audit(*options, "--label-column", "category", header=header)[1])["labelled_rows"] == 3


def test_task_file_sets_model_and_columns(run_audit, tmp_path, tiny_directory):
    task = bothways.Task(["negative", "positive"], model=str(tiny_directory), template="{a} / {b}\nSo {label}.")
    (tmp_path / "task.toml").write_text(task.to_toml())
    result = json.loads(run_audit("--task", tmp_path / "task.toml", "--json", header="a,b,label", model=None)[1])
    assert result["strings"]["label_first"] == "So negative.\n{a} / {b}"
    assert result["by_row"][1]["text"] == "the food was bad | negative"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no labels"),
        (["--labels", "a,b", "--label-column", "gold"], "no column 'gold'"),
        (["--labels", "a,b", "--column", "body"], "no column 'body'"),
        (["--labels", "a,b", "--template", "A {label}.", "--template", "B {label}."], "one template"),
    ],
)
def test_invalid_options_exit_2_before_model_loads(run_audit, tmp_path, options, message):
    code, out, err = run_audit(*options, header="text", model=tmp_path / "absent")
    assert (code, out) == (2, "")
    assert message in err


def test_output_leads_with_interaction_and_names_both_posteriors(run_audit, tmp_path):
    out = run_audit("--report", tmp_path / "audit.html")[1]
    page = (tmp_path / "audit.html").read_text()
    for output in (" ".join(out.split()), page.lower()):
        assert output.index("interaction, median size") < output.index("gap, mean")
        assert "true posterior" in output
        assert "label-first posterior" in output
    assert not any("Bayes" in chart for chart in map(str, ParsedPage(page).charts))


def test_encoder_decoder_output_has_no_order_gap(run_audit, tmp_path, tiny_t5_directory):
    code, out, _ = run_audit("--report", tmp_path / "audit.html", model=tiny_t5_directory)
    for output in (out, (tmp_path / "audit.html").read_text()):
        assert (code, "interaction, median size" in output, "gap, mean" in output) == (0, True, False)
    assert "1 row(s) shortened" in out
