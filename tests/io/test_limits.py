import cProfile
import gzip
import pstats
import subprocess
import sys

import pytest

from bothways.config.config import Config
from bothways.errors import InputError
from bothways.io.columns import select_text_columns
from bothways.jobs.columns import AddedColumns
from tests.io.tables import serialize_workbook

TABLE = {"A1": "id", "B1": "text", "A2": 1, "B2": "good", "A3": 2, "B3": "bad"}
STRAY_CELL = {"CQ1048576": "x"}
READ_WITH_MEMORY_LIMIT = """
import resource, sys
from bothways.config.config import Config
from bothways.errors import InputError
from bothways.io.reading import read_table
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
try:
    print(len(read_table(sys.argv[1])), "rows")
except InputError as error:
    print(error)
"""


def compress_long_line(start):
    """Return a gzip file in which 2 GB follow `start` on one line."""
    return gzip.compress(start) + gzip.compress(b"a" * 10**7) * 200


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(
    ("name", "build_content", "expected"),
    [
        ("f.jsonl.gz", lambda: compress_long_line('{"text": "é'.encode()), "longer than the limit"),
        ("f.json.gz", lambda: compress_long_line('[{"text": "é'.encode()), "longer than the limit"),
        ("f.csv.gz", lambda: compress_long_line("text\né".encode()), "longer than the limit"),
        ("f.xlsx", lambda: serialize_workbook(data=TABLE | STRAY_CELL), "extends to the cell CQ1048576"),
        ("f.xlsx", lambda: serialize_workbook(data=TABLE, notes={"A1": "x"} | STRAY_CELL), "2 rows"),
    ],
)
def test_oversized_input_is_handled_within_memory_limit(tmp_path, name, build_content, expected):
    (tmp_path / name).write_bytes(build_content())
    assert expected in subprocess.check_output(
        [sys.executable, "-c", READ_WITH_MEMORY_LIMIT, tmp_path / name], text=True
    )


def test_deeply_nested_json_is_refused(read):
    with pytest.raises(InputError, match="cannot be read as JSON"):
        read("[" * 1_000_000, "f.json")


def test_too_many_columns_are_refused(read):
    with pytest.raises(InputError, match="limit is 100,000"):
        read("a," * 100_001)


@pytest.mark.parametrize("name", ["", "prediction"])
def test_call_count_is_linear_in_column_count(read, name):
    def count_calls(column_count):
        with cProfile.Profile() as profile:
            table = read("text" + f",{name}" * column_count + "\ngood" + ",1" * column_count)
            assert (len(table.columns), select_text_columns(table)) == (column_count + 1, ("text",))
            AddedColumns(table.columns, Config(["a", "b"]))
        return pstats.Stats(profile).total_calls

    assert count_calls(8000) < 10 * count_calls(1000)
