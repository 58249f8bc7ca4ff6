import pyarrow as pa
import pyarrow.parquet as pq

from bothways.io.reading import open_table
from bothways.io.row_sampling import sample_table
from bothways.io.table import Table
from bothways.io.writing import write_table


def test_sample_is_seeded_ordered_and_uniform():
    table = Table("f", ["number"], [{"number": number} for number in range(5000)])
    sample = sample_table(table, 100, seed=1)
    numbers = [row["number"] for row in sample.rows]
    assert (numbers, len(numbers)) == (sorted(set(numbers)), 100)
    assert numbers == sample.source_indices
    assert 30 < sum(number >= 2500 for number in numbers) < 70
    assert sample_table(table, 100, seed=1).rows == sample.rows != sample_table(table, 100, seed=2).rows
    assert sample_table(table, 9000, seed=1) is table


def test_sample_of_parquet_keeps_its_types(tmp_path):
    source = pa.table({"number": pa.array(range(20_000), pa.int32()), "tags": [["a", "b"]] * 20_000})
    pq.write_table(source, tmp_path / "in.parquet")
    sample = sample_table(open_table(str(tmp_path / "in.parquet")), 5, seed=0)
    write_table(tmp_path / "out.parquet", sample)
    assert pq.read_table(tmp_path / "out.parquet") == pq.read_table(tmp_path / "in.parquet").take(sample.source_indices)
