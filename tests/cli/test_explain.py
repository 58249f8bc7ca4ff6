import csv
import io
import json
import sys

import pytest
from numpy.testing import assert_allclose

from tests.report.fakes import ParsedPage

HOSTILE_TEXT = "[bold]the food\x1b[2J\x9b \u202eb <b>"
CONTROL_CONTROL_TEXT = {"\x1b", "\x9b", "\u202e"}


@pytest.fixture
def options(tiny_directory):
    return "--labels", "bad,good", "--model", tiny_directory, "--method", "direct"


def test_text_is_escaped_in_terminal_and_page(run_cli, options, tmp_path):
    code, out, _ = run_cli("explain", HOSTILE_TEXT, *options, "--report", tmp_path / "why.html")
    page = ParsedPage((tmp_path / "why.html").read_text())
    assert (code, CONTROL_CONTROL_TEXT & set(out + page.text)) == (0, set())
    for displayed_text in (out, page.text):
        assert "[bold]the food" in displayed_text
        assert "no part of the margin" in " ".join(displayed_text.split())
    assert " leads " in page.headline


def test_saved_classifier_explains_standard_input_as_json(run_cli, options, tmp_path, monkeypatch):
    (tmp_path / "examples.csv").write_text("text,label\nthe food,bad\na film,good\n")
    examples = "--examples", tmp_path / "examples.csv"
    row = json.loads(
        run_cli("classify", "--text", "a day", *options, *examples, "--save", tmp_path / "saved", "--json")[1]
    )
    fresh = json.loads(run_cli("explain", "a day", *options, *examples, "--for", "good", "--json")[1])
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a day\r\n")))
    saved = json.loads(run_cli("explain", "-", "--classifier", tmp_path / "saved", "--against", "bad", "--json")[1])
    for explanation in (fresh, saved):
        assert (explanation["label"], explanation["against"], explanation["texts"]) == (
            "good",
            "bad",
            {"text": "a day"},
        )
        assert_allclose(explanation["probabilities"]["good"], row["p_good"], rtol=1e-3)
        assert "the food" in explanation["prompts"][0]["prefix"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "day"], "Put quotes around"),
        (["a", "--template", "{x} {y} {label}"], "a text for each of 'x', 'y'"),
        (["a", "--for", "fine"], "Unknown labels"),
        (["a", "--report", "why.pdf"], ".html"),
    ],
)
def test_invalid_input_fails_before_model_loads(arguments, message, run_cli):
    code, _, err = run_cli("explain", *arguments, "--labels", "bad,good", "--model", "no/such-model")
    assert (code, message in err) == (2, True)


def test_resumed_job_keeps_telling_words(run_cli, options, tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("id,text\n1,the food took a day\n2,\n3,a film about New York\n")
    command = "classify", tmp_path / "in.csv", *options, "--telling-words", 2
    expected = list(csv.DictReader(io.StringIO(run_cli(*command)[1])))

    def exit_after_rows(output, table, rows, added_columns, **options):
        list(rows)
        sys.exit(1)

    with monkeypatch.context() as patch:
        patch.setattr("bothways.jobs.output.write_table", exit_after_rows)
        run_cli(*command, "-o", tmp_path / "out.csv")
    assert "Resuming an earlier run" in run_cli(*command, "-o", tmp_path / "out.csv")[2]
    assert list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))) == expected
    assert [bool(row["telling_words"]) for row in expected] == [True, False, True]


def test_terminal_shows_telling_words_and_escapes_json(run_cli, options, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = run_cli("classify", "--text", HOSTILE_TEXT + " 漢", *options, "--json", "--telling-words", 1)[1]
    assert (CONTROL_CONTROL_TEXT & set(out), json.loads(out)["text"], "漢" in out) == (
        set(),
        HOSTILE_TEXT + " 漢",
        True,
    )
    displayed_text = run_cli("classify", "--text", HOSTILE_TEXT + " 漢", *options, "--telling-words", 1)[1]
    header, row = [line for line in displayed_text.splitlines() if line.strip(" ─")]
    assert ("prediction" in header, "telling words" in header) == (True, True)
    assert json.loads(out)["telling_words"] in row.partition(json.loads(out)["prediction"])[2].split()
