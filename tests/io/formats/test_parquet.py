import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bothways.io.reading import open_table
from bothways.io.table import Table
from bothways.io.writing import write_table

TYPED = pa.table(
    {
        "text": ["007", None],
        "small": pa.array([1, None], pa.int8()),
        "price": [Decimal("1.10"), None],
        "at": pa.array([1_000_000_001, None], pa.timestamp("ns", "UTC")),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "tags": [[{"n": 1}], []],
        "score": [float("inf"), 0.5],
    }
)


@pytest.fixture
def typed(tmp_path):
    pq.write_table(pa.concat_tables([TYPED] * 1500), tmp_path / "in.parquet", row_group_size=700)
    return open_table(tmp_path / "in.parquet")


def test_parquet_to_parquet_changes_no_type_or_value(typed, tmp_path, monkeypatch):
    monkeypatch.setattr("bothways.io.formats.parquet._ROW_GROUP_BYTES", 1)
    rows = (row | {"p": index / 2, "note": None} for index, row in enumerate(typed.rows))
    write_table(tmp_path / "out.parquet", typed, rows, {"p": float, "note": str})
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.drop_columns(["p", "note"]).equals(pq.read_table(tmp_path / "in.parquet"))
    assert (written["p"].to_pylist(), written["note"].type) == ([index / 2 for index in range(3000)], pa.string())


def test_parquet_values_convert_to_json(typed, convert):
    first = json.loads(convert(typed, "out.jsonl").read_text().splitlines()[0])
    assert list(first.values()) == ["007", 1, "1.10", "1970-01-01 00:00:01.000000001+00:00", "a", [{"n": 1}], None]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["007", ""], pa.string(), None),
        ([None, 2**62 + 1], pa.int64(), None),
        ([1, 0.5], pa.float64(), None),
        ([True, None], pa.bool_(), None),
        ([date(2024, 3, 1), datetime(2024, 3, 1, 9)], pa.timestamp("us"), [datetime(2024, 3, 1, h) for h in (0, 9)]),
        ([7, "007"], pa.string(), ["7", "007"]),
        ([0.5, 2**62 + 1], pa.string(), ["0.5", str(2**62 + 1)]),
        ([{"a": 1}, []], pa.string(), ['{"a": 1}', "[]"]),
    ],
)
def test_inferred_type_holds_every_value(convert, cells, kind, expected):
    written = pq.read_table(convert(Table("f", ["c"], [{"c": cell} for cell in cells]), "out.parquet"))["c"]
    assert (written.type, written.to_pylist()) == (kind, expected or cells)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([{"t": 1_000_000_001}], pa.struct([("t", pa.time64("ns"))])), {"t": "00:00:01.000000001"}),
        (pa.array([[1_000_000_001, None]], pa.list_(pa.duration("ns"))), ["PT1.000000001S", None]),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.time64("ns"))), [["k", "00:00:00.000000001"]]),
        (pa.array([[2_932_897]], pa.list_(pa.date32())), ["10000-01-01"]),
    ],
)
def test_nested_time_that_python_lacks_becomes_text(tmp_path, convert, array, expected):
    pq.write_table(pa.table({"c": array}), tmp_path / "in.parquet")
    assert json.loads(convert(open_table(tmp_path / "in.parquet"), "out.jsonl").read_text()) == {"c": expected}
