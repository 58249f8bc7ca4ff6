import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bothways.io.escaping import escape_formula, unescape_formula
from bothways.io.reading import read_table
from bothways.io.writing import write_stdout, write_table
from tests.io.tables import build_table, get_texts

FORMULAS = ["=2*3", "- late again", "+44 20 7946", "@support", "\t=A1", " =A1", "'=already quoted"]
SAFE_TEXTS = ["-1", "+0.5", "-1,5", "-2e-05", "'tis fine", "a=b"]
ROWS = [{"=name": "", "text": text, "prediction": "a", "probability": "0.5"} for text in FORMULAS + SAFE_TEXTS]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=+-@\t\r 1.a", max_size=5))
def test_unescape_inverts_escape(text):
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_formulas_are_escaped_counted_and_restored(tmp_path, name, separator):
    [note] = write_table(tmp_path / name, build_table(ROWS))
    with (tmp_path / name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header[0] == "'=name"
    assert [row[1] for row in rows] == ["'" + text for text in FORMULAS] + SAFE_TEXTS
    assert f"Escaped {len(FORMULAS) + 1} cell(s)" in note
    assert read_table(tmp_path / name).rows == ROWS


@pytest.mark.parametrize(("name", "escape_formulas"), [("out.csv", False), ("out.jsonl", True), ("out.parquet", True)])
def test_unescaped_output_reads_back_unchanged(tmp_path, name, escape_formulas):
    assert write_table(tmp_path / name, build_table(ROWS), escape_formulas=escape_formulas) == []
    assert read_table(tmp_path / name).rows == ROWS


def test_stdout_is_not_escaped(capsys):
    write_stdout(["text"], [{"text": "=2*3"}])
    assert capsys.readouterr().out == "text\n=2*3\n"


def test_file_from_another_program_is_not_unescaped(read):
    assert get_texts(read("id,text\n1,'=2*3\n")) == ["'=2*3"]


def test_space_prefixed_labelling_file_is_not_unescaped(read):
    assert get_texts(read("label,text,chosen_by\na, =2*3,doubt\nb,'=4,chance\n")) == [" =2*3", "'=4"]
