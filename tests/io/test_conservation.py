"""Every row and cell of an input reaches the output, in order and unchanged."""

import io
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bothways.io.names import is_unambiguous_name
from bothways.io.reading import read_table
from bothways.io.writing import write_table
from tests.io.tables import get_cells, serialize_grid

HEADERS = [["id", "text", "label"], ["Name", "Subject", "Source"], ["Timestamp", "How was your stay?", "Room"]]
# Values that resemble a header, a separator, a quote, a formula, a number or a missing value.
CELLS = [
    "text", "Comment", "Email", "id", "Product question", "How was it?", "It broke on the first day.", "good, cheap",
    "a;b|c", "tab\tstop", '"Dry" it is not', "two\nlines", "- too slow", "'=1", "007", "12", "1.10", "N/A", "null",
    "Déjà reçu", " padded ", "",
]  # fmt: skip
OUTPUT_NAMES = ["out.csv", "out.tsv.gz", "out.json", "out.jsonl", "out.xlsx", "out.parquet"]


def generate_rows(rng):
    return [[f"A-{number}", *rng.choices(CELLS, k=2)] for number in range(rng.randint(2, 8))]


def check_output_cells(table, path):
    """Write `table` as `classify` does, and check that it reads back the same."""
    added = {"prediction": "a", "probability": 0.5}
    write_table(path, table, (row | added for row in table.rows), {"prediction": str, "probability": float})
    output = read_table(path)
    assert output.columns == [*table.columns, *added]
    assert [cells[:-2] for cells in get_cells(output)] == get_cells(table)


@pytest.mark.parametrize("name", ["f.csv", "f.tsv", "f.txt", "f.xlsx", "-"])
def test_grid_with_header_loses_only_title_and_blank_rows(read, tmp_path, name):
    for seed in range(60):
        rng = random.Random(seed)
        header, rows = rng.choice(HEADERS), generate_rows(rng)
        title, body = rng.choice([[], [["Reviews"]], [["Export of May"], []]]), list(rows)
        blank_count = rng.randrange(3)
        for _ in range(blank_count):
            body.insert(rng.randrange(len(body)), rng.choice([[], ["", "", ""]]))
        table = read(serialize_grid([*title, header, *body], name, rng), name, header=rng.choice([None, True]))
        assert (table.columns, get_cells(table)) == (header, rows), seed
        assert sum(map(int, re.findall(r"Left out (\d+)", " ".join(table.notes)))) == len(title) + blank_count, seed
        check_output_cells(table, tmp_path / rng.choice(OUTPUT_NAMES))


@pytest.mark.parametrize("name", ["f.csv", "f.tsv", "f.xlsx"])
def test_grid_without_header_keeps_first_row(read, name):
    for seed in range(60):
        rng = random.Random(seed)
        rows = generate_rows(rng)
        rows[-1][1:] = "x", "y"  # a column with no name and no value is omitted
        table = read(serialize_grid(rows, name, rng), name, header=rng.choice([None, False]))
        if table.has_header is None:  # the table is refused until an option settles it
            assert any(map(is_unambiguous_name, rows.pop(0))), seed
        assert get_cells(table) == rows, seed


@pytest.mark.parametrize("name", ["f.json", "f.jsonl", "f.parquet"])
def test_records_are_unchanged(read, tmp_path, name):
    for seed in range(30):
        rng = random.Random(seed)
        header, rows = rng.choice(HEADERS), generate_rows(rng)
        records = [dict(zip(header, cells, strict=True)) for cells in rows]
        pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
        content = {"f.json": json.dumps(records), "f.jsonl": "\n".join(map(json.dumps, records))}
        table = read(content.get(name, file.getvalue()), name)
        assert table.rows == records, seed
        check_output_cells(table, tmp_path / rng.choice(OUTPUT_NAMES))


@pytest.mark.parametrize("file_format", [None, "lines"])
def test_plain_lines_are_unchanged(read, tmp_path, file_format):
    texts = [cell for cell in CELLS if not re.search(r"[\n\t;]", cell)]
    for seed in range(100):
        rng = random.Random(seed)
        lines = [*rng.choices(texts, k=rng.randrange(8)), "the last line"]
        table = read("\n".join(lines), "f.txt", format=file_format)
        assert table.read_texts("text") == lines, seed
        check_output_cells(table, tmp_path / rng.choice(OUTPUT_NAMES))
