import io
import sys
from itertools import count, islice
from types import SimpleNamespace

import pytest

from bothways.errors import InputError
from bothways.io.reading import open_table
from tests.jobs.fakes import KeywordPredictor, create_table_job, iter_output_rows


@pytest.fixture
def pipe(monkeypatch):
    """A table on standard input, with that many rows, or endless."""

    def open_pipe(rows=None):
        lines = (f"{n},good {n}\n" if n else "id,text\n" for n in (range(rows + 1) if rows else count()))
        buffer = SimpleNamespace(read1=lambda size: "".join(islice(lines, 100)).encode(), fileno=io.BytesIO().fileno)
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=buffer))
        monkeypatch.setattr("bothways.io.source.monotonic", count(step=0.5).__next__)  # ends the prefetch
        return open_table("-", streaming=True)

    return open_pipe


def test_endless_pipe_streams_without_spooling(pipe, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: (tmp_path / "spool").open("w+b", buffering=0))
    table = pipe()
    rows = iter_output_rows(create_table_job(table), KeywordPredictor(batch_size=500))
    assert [row["id"] for row in islice(rows, 20_000)] == [str(n + 1) for n in range(20_000)]
    assert table.row_count is None
    assert (tmp_path / "spool").stat().st_size < 20_000
    with pytest.raises(RuntimeError, match="last time"):
        len(table)


def test_sampling_pipe_loses_no_row(pipe):
    job = create_table_job(pipe(3000))
    assert max(int(record["text"][5:]) for record in job.sample_records(0, 50)) > 2000
    rows = iter_output_rows(job, KeywordPredictor(batch_size=500))
    assert [row["id"] for row in rows] == [str(n + 1) for n in range(3000)]


def test_file_modified_between_passes_is_refused(tmp_path):
    (tmp_path / "f.csv").write_text("text\na\n")
    table = open_table(tmp_path / "f.csv")
    (tmp_path / "f.csv").write_text("text\nanother\n")
    with pytest.raises(InputError, match="changed while"):
        list(table.rows)
