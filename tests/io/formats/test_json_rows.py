import json

import pandas as pd
import pytest

from bothways.errors import InputError
from bothways.io.reading import read_table

ROWS = [{"id": "007", "text": "good"}, {"id": "008", "text": "bad"}]


@pytest.mark.parametrize("name", ["f.json", "-"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        {"description": "May", "data": ROWS},
        {"id": ["007", "008"], "text": ["good", "bad"]},
        *(json.loads(pd.DataFrame(ROWS).to_json(orient=orient)) for orient in ("columns", "split")),
    ],
)
def test_document_shapes_give_same_rows(read, document, indent, name):
    assert read(json.dumps(document, indent=indent), name).rows == ROWS


def test_object_of_rows_keeps_keys(read):
    assert read('{"a": {"text": "good"}}', "f.json").rows == [{"key": "a", "text": "good"}]


def test_object_with_text_is_one_row(read):
    row = {"text": "good", "replies": ROWS}
    assert read(json.dumps(row, indent=1), "f.json").rows == [row]


def test_several_row_arrays_are_refused(read):
    with pytest.raises(InputError, match="'train', 'test'"):
        read(json.dumps({"train": ROWS, "test": ROWS}), "f.json")


@pytest.mark.parametrize("line", ['["so" he said]', "[1] is a list"])
def test_lines_starting_with_bracket_are_text(read, line):
    assert read(f"{line}\n{line}\n", "-").read_texts("text") == [line, line]


@pytest.mark.parametrize(
    "document",
    [
        {"ok": "yes", "result": {"page": 1, "hits": ROWS}},
        {"result": {"hits": ROWS}},
        {"schema": {"fields": [{"name": "id"}]}, "data": ROWS},
    ],
)
def test_finds_nested_row_array(read, document):
    assert read(json.dumps(document), "f.json").rows == ROWS


def test_object_without_row_array_is_refused_unless_column_is_expected(read):
    content = '{"status": "ok", "lines": ["good", "bad"]}'
    with pytest.raises(InputError, match=r"'status', 'lines'.*`column`"):
        read(content, "f.json")
    assert len(read(content, "f.json", expected_columns=["status"])) == 1


@pytest.mark.parametrize("orient", ["columns", "split"])
def test_pandas_index_is_kept(read, orient):
    table = read(pd.DataFrame(ROWS, index=["x", "y"]).to_json(orient=orient), "f.json")
    assert table.rows == [{"index": "x", **ROWS[0]}, {"index": "y", **ROWS[1]}]


def test_repeated_pandas_column_is_kept(read):
    assert read('{"columns": ["text", "text"], "data": [["a", "b"]]}', "f.json").rows == [{"text": "a", "text_2": "b"}]


def test_number_literals_are_unchanged(read, convert):
    line = '{"text": "a", "n": [2.50, {"m": -1E999}], "long": 0.12345678901234567890123, "price": 2.50, "p": 0.5}\n'
    table = read(line, "f.jsonl")
    assert convert(table, "out.jsonl").read_text() == line
    assert convert(table, "out.csv").read_text().endswith(",0.12345678901234567890123,2.50,0.5\n")
    for name in ("out.xlsx", "out.parquet"):
        [row] = read_table(convert(table, name)).rows
        assert (row["long"], row["price"]) == ("0.12345678901234567890123", 2.5)
