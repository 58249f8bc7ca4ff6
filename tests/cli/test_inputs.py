"""Every command reads its files in the same way."""

import json

import openpyxl
import pytest

from bothways.io.reading import read_table

TEXTS = {"The film was good.": "up", "The food was bad.": "down", "It was great.": "up", "It was terrible.": "down"}
COMMANDS = [
    ["classify", "FILE", "--labels", "up,down"],
    ["classify", "--text", "good", "--examples", "FILE"],
    ["audit", "FILE"],
    ["evaluate", "FILE"],
    ["score", "FILE"],
    ["invert", " ship", "--candidates", "FILE", "--prior", "uniform"],
]


def drop_variable_keys(value):
    """Leave out what differs between runs or by the file: times, notes, and the input's own columns."""
    if isinstance(value, dict):
        skipped = ("seconds", "notes", "text", "label", "column_1", "column_2", "Text", "Label", "title", "body")
        return {key: drop_variable_keys(item) for key, item in value.items() if key not in skipped}
    return list(map(drop_variable_keys, value)) if isinstance(value, list) else value


def run_json(run_cli, command, path):
    """Run `command` with `path` in place of FILE, and return its results."""
    code, out, err = run_cli(*(path if item == "FILE" else item for item in command), "--json")
    assert code == 0, err
    return drop_variable_keys(list(map(json.loads, out.splitlines() if command[0] in ("classify", "score") else [out])))


@pytest.mark.parametrize("command", COMMANDS)
def test_titled_workbook_and_headerless_file_match_clean_file(run_cli, tiny_directory, tmp_path, command):
    (tmp_path / "clean.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in TEXTS.items()))
    (tmp_path / "bare.csv").write_text("".join(f"{text};{label}\r\n" for text, label in TEXTS.items()), "utf-16")
    book = openpyxl.Workbook()
    for row in [["Reviews of May"], [], ["Text", "Label"], *TEXTS.items()]:
        book.active.append(row)
    book.save(tmp_path / "titled.xlsx")

    clean, bare, titled = (
        run_json(run_cli, [*command, "-m", tiny_directory], tmp_path / name)
        for name in ("clean.csv", "bare.csv", "titled.xlsx")
    )
    assert clean == bare == titled


@pytest.mark.parametrize("command", [*COMMANDS, ["compare", "FILE", "--method", "direct", "--correction", "none"]])
@pytest.mark.parametrize("options", [[], ["--column", "title", "--column", "body"]])
def test_title_and_body_match_their_joined_text(run_cli, tiny_directory, tmp_path, command, options):
    rows = [(f"Visit {index}", *pair) for index, pair in enumerate([*TEXTS.items()] * 5)]
    (tmp_path / "split.csv").write_text("title,body,label\n" + "".join(",".join(row) + "\n" for row in rows))
    (tmp_path / "joined.csv").write_text("text,label\n" + "".join('"{}\n{}",{}\n'.format(*row) for row in rows))
    arguments = [*command, "-m", tiny_directory]
    actual = run_json(run_cli, [*arguments, *options], tmp_path / "split.csv")
    assert actual == run_json(run_cli, arguments, tmp_path / "joined.csv")


def test_labelling_file_holds_joined_text_and_is_read_back(run_cli, tiny_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("id,a,b\n1,Good,It was great.\n2,Bad,It was terrible.\n3,,It was good.\n")
    command = ["classify", "in.csv", "--labels", "up,down", "--column", "a", "--column", "b", "-m", tiny_directory]
    assert run_cli(*command, "--to-label", "round.csv", "--to-label-rows", 2)[0] == 0
    first = read_table("round.csv")
    assert first.columns == ["label", "guess", "text", "chosen_by", "row", "id"]
    assert run_cli(*command, "--examples", "round.csv", "--label-column", "guess", "--to-label", "next.csv")[0] == 0
    texts = first.read_texts("text") + read_table("next.csv").read_texts("text")
    assert sorted(texts) == ["Bad\nIt was terrible.", "Good\nIt was great.", "It was good."]


def test_headerless_candidate_weights_are_not_dropped(run_cli, tmp_path):
    (tmp_path / "c.csv").write_text("New,0.9\nOld,0.1\n")
    code, _, err = run_cli("invert", " York", "--candidates", tmp_path / "c.csv", "-m", "/no/such/model")
    assert (code, "prefix,prior" in err) == (2, True)


@pytest.mark.parametrize("command", [*COMMANDS, ["compare", "FILE"], ["tune", "FILE", "-o", "tuned"]])
def test_selected_column_is_named_and_ambiguous_one_is_rejected(run_cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    def get_stderr(heading):
        rows = (f"{text} Said in row {n}.;seen {n};{label}\n" for n in range(9) for text, label in TEXTS.items())
        (tmp_path / "FILE").write_text(f"{heading};Comment;Category\n{''.join(rows)}")
        return run_cli(*command, "-m", "/no/such/model")[2]

    assert (
        get_stderr("text").count("The texts of FILE are taken from its column 'text'. For another, give --column.") == 1
    )
    assert "Cannot tell which column of FILE holds the texts" in get_stderr("What happened")


@pytest.mark.parametrize("command", [["classify", "--text", "a", "--examples"], ["compare"], ["audit"]])
def test_rare_label_similar_to_common_one_gets_warning(run_cli, tmp_path, command):
    def get_stderr(*labels):
        (tmp_path / "e.csv").write_text("text,kind\n" + "".join(f"row {n},{item}\n" for n, item in enumerate(labels)))
        return run_cli(*command, tmp_path / "e.csv", "--label-column", "kind", "-m", "/no/such/model")[2]

    assert "'biling', which is similar to 'billing'" in get_stderr("billing", "Billing", "biling", "other")
    assert "similar to" not in get_stderr("2 stars", "2 stars", "3 stars", *["relevant", "irrelevant"] * 3)


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize(("gap", "is_reported"), [([["", ""], []], True), ([], False)])
def test_empty_rows_are_reported_if_they_shift_others(run_cli, tmp_path, name, gap, is_reported):
    rows = [["id", "text"], ["1", "good"], *gap, ["2", "bad"], ["", ""]]
    (tmp_path / "in.csv").write_text("".join(";".join(row) + "\n" for row in rows))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    err = run_cli("classify", tmp_path / name, "--labels", "a,b", "-m", "/no/such/model")[2]
    assert ("empty row" in err, "Left out 2 empty row(s)" in err, "the first on line 3" in err) == (is_reported,) * 3


@pytest.mark.parametrize(("options", "expected"), [([], "'- too slow"), (["--no-escape-formulas"], "- too slow")])
def test_escape_option_applies_to_output_and_labelling_file(run_cli, tiny_directory, tmp_path, options, expected):
    outputs = ["-o", tmp_path / "out.csv", "--to-label", tmp_path / "round.csv"]
    code, _, err = run_cli(
        "classify", "--text", "- too slow", "--labels", "up,down", "-m", tiny_directory, *outputs, *options
    )
    assert code == 0, err
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith(expected)
    assert f",{expected}," in (tmp_path / "round.csv").read_text()
    assert err.count("give --no-escape-formulas") == (0 if options else 2)
