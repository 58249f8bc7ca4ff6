import io
import sys

import pytest

from bothways.io.options import ReadOptions
from bothways.io.reading import read_table
from bothways.io.writing import check_capacity, write_table


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Read `content` as a file called `name`, or as standard input."""

    def read_content(content, name="f.csv", **options):
        data = content.encode() if isinstance(content, str) else content
        if name == "-":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        else:
            (name := tmp_path / name).write_bytes(data)
        return read_table(name, ReadOptions(**options))

    return read_content


@pytest.fixture
def convert(tmp_path):
    """Write a table to a file called `name`, and return its path."""

    def convert_table(table, name, **options):
        check_capacity(name, table, 0)
        write_table(tmp_path / name, table, **options)
        return tmp_path / name

    return convert_table
