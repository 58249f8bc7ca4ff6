import csv
import io
import json
import os
import re
import shlex
from collections import Counter

import pytest

import bothways
from tests.report.fakes import ParsedPage

_CONTROL_TEXT = "[/b]\x1b[2J\x9b\u202e"
_TEXTS = [f"{_CONTROL_TEXT} text {index} {'xyz'[index % 3] * index}" for index in range(14)]
_COMMANDS = {
    "audit": "audit {file}",
    "compare": "compare {file} --method channel --correction none",
    "evaluate": "evaluate {file} --method channel",
    "classify": "classify {file} --labels [b]a,$b$ --method channel",
    "invert": "invert ' y' --candidates {file} --column text",
    "reproduce": "reproduce demonstrations {file} --shots 1 --seeds 1 --settings gold,random-labels --keep {file}.runs",
}


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("text", "label"), *zip(_TEXTS, ["[b]a", "$b$"] * 7, strict=True)])
    return tmp_path / "in.csv"


def build_command(name, file):
    return [word.replace("{file}", str(file)) for word in shlex.split(_COMMANDS[name])]


@pytest.mark.parametrize("name", _COMMANDS)
def test_page_records_command_and_escapes_text(name, run_cli, file, tiny_directory, tmp_path):
    output = ["-o", str(tmp_path / "out.csv")] if name == "classify" else []
    arguments = [*build_command(name, file), *output, "-m", str(tiny_directory), "--report", str(tmp_path / "r.html")]
    code, out, err = run_cli(*arguments)
    assert code == 0, err
    page = ParsedPage((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert page.headline == "Labels of in.csv" if name == "classify" else page.headline.endswith(".")
    assert f"Command {shlex.join(['bothways', *arguments])} Model {tiny_directory}" in page.text
    assert f"Version bothways {bothways.__version__}" in page.text
    assert r"[/b]\u001b[2J" in page.text or r"[/b]\x1b[2J" in page.text
    assert not {"\x1b", "\x9b", "\u202e"} & set(out + err + page.text)


@pytest.mark.parametrize("name", _COMMANDS)
def test_invalid_report_path_fails_before_model_loads(name, run_cli, file, tmp_path):
    (tmp_path / "link.html").symlink_to(file)
    before = file.read_bytes()
    causes = {
        "link.html": "also an input",
        "no/r.html": "no directory",
        "r.csv": "End it in .html",
        ".": "is a directory",
    }
    for path, cause in causes.items():
        code, _, err = run_cli(*build_command(name, file), "-m", "/no/such/model", "--report", tmp_path / path)
        assert (code, cause in err) == (2, True), err
    assert file.read_bytes() == before


def test_error_message_escapes_file_name(run_cli, tmp_path):
    code, _, err = run_cli("invert", " y", "--report", tmp_path / "a\x1b[2J.csv" / "r.html")
    assert (code, "\x1b" in err) == (2, False)


def test_failed_write_keeps_old_page_and_printed_result(run_cli, file, tiny_directory, tmp_path, monkeypatch):
    def fail_with_full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.html").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_with_full_disk)
    code, out, err = run_cli(
        *build_command("invert", file), "-m", tiny_directory, "--json", "--report", tmp_path / "r.html"
    )
    assert (code, json.loads(out)["kind"], "No space left" in err) == (2, "exact", True)
    assert (tmp_path / "r.html").read_text() == "old"
    assert sorted(item.name for item in tmp_path.iterdir()) == ["in.csv", "r.html"]


def test_command_and_python_give_same_page(run_cli, file, tiny_directory, tiny_lm, tmp_path):
    out = run_cli(*build_command("classify", file), "-m", tiny_directory, "--report", tmp_path / "r.html")[1]
    bothways.Classifier(["[b]a", "$b$"], tiny_lm, "channel").classify(_TEXTS).save_report(tmp_path / "p.html")
    page, python_page = (ParsedPage((tmp_path / name).read_text(encoding="utf-8")) for name in ("r.html", "p.html"))
    for label, rows in Counter(row["prediction"] for row in csv.DictReader(io.StringIO(out))).items():
        for text in (page.text, python_page.text):
            assert re.search(rf"{re.escape(label)} {rows / 14:.1%} \d+% to \d+% {rows} ", text)
    assert page.charts == python_page.charts


def test_report_is_built_from_stored_runs(run_cli, file, tiny_directory, tmp_path):
    arguments = [*build_command("reproduce", file), "-m", tiny_directory, "--json"]
    first = run_cli(*arguments)[1]
    run_paths = list((tmp_path / "in.csv.runs").iterdir())
    written = [path.stat().st_mtime_ns for path in run_paths]
    for name in ("r.html", "again.html"):
        assert run_cli(*arguments, "--report", tmp_path / name)[1] == first
    assert written == [path.stat().st_mtime_ns for path in run_paths]
    page, again = (ParsedPage((tmp_path / name).read_text(encoding="utf-8")) for name in ("r.html", "again.html"))
    assert page.charts == again.charts
    means = {(item["setting"], item["method"]): item["mean"] for item in json.loads(first)["summary"]}
    cost = sum(means["gold", method] - means["random-labels", method] for method in ("direct", "channel")) / 2
    assert f"is {100 * abs(cost):.1f} points {'lower' if cost >= 0 else 'higher'} than" in page.headline
