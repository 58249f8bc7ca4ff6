import csv
import errno
import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bothways.errors import InputError
from bothways.io.atomic import write_atomically
from bothways.io.reading import read_table
from bothways.io.table import Table
from bothways.io.validation import check_output
from bothways.io.writing import write_stdout, write_table
from tests.io.tables import build_table

cells = st.text(st.sampled_from(list("a7 ,;|\t\"'\\\r\né😀\u2028")), max_size=8)


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "csv.gz", "parquet"])
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(cells, min_size=1, max_size=6))
def test_written_table_round_trips(tmp_path_factory, extension, texts):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{extension}"
    rows = [{"id": f"00{index}", "text": text, "note": ""} for index, text in enumerate(texts)]
    write_table(path, build_table(rows))
    assert read_table(path).rows == rows
    if extension in ("csv", "tsv"):
        with path.open(newline="", encoding="utf-8") as file:
            assert list(csv.DictReader(file, delimiter="," if extension == "csv" else "\t")) == rows


def test_json_values_keep_their_types(tmp_path):
    rows = [{"id": "007", "n": 7, "tags": ["é", None], "text": "cut \ud83d"}, {"id": None, "n": True}]
    write_table(tmp_path / "a.jsonl", build_table(rows))
    assert [json.loads(line) for line in (tmp_path / "a.jsonl").read_bytes().splitlines()] == rows
    write_table(tmp_path / "a.csv", build_table(rows))
    assert (tmp_path / "a.csv").read_text("utf-8") == 'id,n,tags,text\n007,7,"[""é"", null]",cut \\ud83d\n,true,,\n'


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_failed_write_keeps_previous_output(tmp_path, extension):
    def iter_rows():
        yield {"text": "new"}
        raise KeyboardInterrupt

    path = tmp_path / f"out.{extension}"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, Table("f", ["text"], [{"text": "new"}]), iter_rows())
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_replacement_keeps_symlink_and_permissions(tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.touch(0o600)
    link.symlink_to(private)
    write_table(link, build_table([{"text": "a"}]))
    assert private.read_text() == "text\na\n"
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("out.xls", "End it in .csv"),
        ("out.xlsx.gz", "End it in .csv"),
        ("out", "End it in .csv"),
        ("missing/out.csv", "no directory"),
        (".", "is a directory"),
        ("in.csv", "also an input"),
        ("link.csv", "also an input"),
        ("x" * 300 + ".csv", "too long"),
    ],
)
def test_check_output_refuses_invalid_path(tmp_path, output, cause):
    (tmp_path / "in.csv").touch()
    (tmp_path / "link.csv").symlink_to(tmp_path / "in.csv")
    with pytest.raises(InputError, match=cause):
        check_output(tmp_path / output, [None, tmp_path / "in.csv"])


def test_check_output_refuses_redirected_stdin(tmp_path, monkeypatch):
    (tmp_path / "in.csv").touch()
    with (tmp_path / "in.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        with pytest.raises(InputError, match="also an input"):
            check_output(tmp_path / "in.csv", ["-"])


def test_check_output_leaves_no_file(tmp_path):
    check_output(tmp_path / "out.CSV", ["-"])
    assert not list(tmp_path.iterdir())


def test_write_stdout_writes_json_lines(capsysbinary):
    assert write_stdout(["text", "p"], [{"text": "é", "p": None}], as_json=True)
    assert capsysbinary.readouterr().out == '{"text": "é", "p": null}\n'.encode()


def test_write_stdout_refuses_key_missing_from_header(capsysbinary):
    with pytest.raises(InputError, match=r"Row 2 has 'late'.*as_json"):
        write_stdout(["text"], [{"text": "a"}, {"text": "b", "late": 1}])


def test_write_stdout_is_utf8_and_ignores_broken_pipe():
    code = "from bothways.io.writing import *; assert not write_stdout(['t'], [{'t': chr(0x4e2d)}] * 10**6)"
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as process:
        assert process.stdout.read(6) == "t\n中\n".encode()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.xlsx", "out.parquet", None])
def test_os_error_from_row_producer_keeps_its_cause(tmp_path, name):
    table, error = build_table([{"text": "a"}]), BrokenPipeError("connection to the worker was lost")

    def produce_rows():
        yield from table.rows
        raise error

    with pytest.raises(BrokenPipeError) as raised:
        write_table(tmp_path / name, table, produce_rows()) if name else write_stdout(["text"], produce_rows())
    assert raised.value is error
    assert not list(tmp_path.glob("*out*"))


def test_write_atomically_reports_write_error_and_keeps_previous_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("previous")
    with (
        pytest.raises(InputError, match=r"Cannot write .*out.txt: No space left.*`save`"),
        write_atomically(path, parameter="save"),
    ):
        raise OSError(errno.ENOSPC, "")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")


@pytest.mark.parametrize(
    ("duration", "expected"),
    [
        (timedelta(hours=-2), "-PT2H"),
        (timedelta(days=1, minutes=5, seconds=10), "PT24H5M10S"),
        (timedelta(microseconds=1), "PT0.000001S"),
        (timedelta(0), "PT0S"),
    ],
)
def test_duration_is_written_in_iso_8601(convert, duration, expected):
    assert convert(build_table([{"d": duration}]), "out.csv", escape_formulas=False).read_text() == f"d\n{expected}\n"
