import pytest

from bothways.jobs.cluster.batching import MAX_ROW_COUNT, TARGET_SECONDS, WorkerBatcher


@pytest.mark.parametrize("seconds_per_text", [0.002, 0.1])
@pytest.mark.parametrize("in_flight_count", [1, 8])
def test_batch_duration_converges_despite_empty_rows(seconds_per_text, in_flight_count):
    rows = [[{"text": text}] for text in ["word " * 20] * 6000 + [""] * 20_000 + ["word " * 20] * 3000]
    batcher, batches, durations = WorkerBatcher(), [], []
    for batch in batcher.iter_batches(rows):
        batches.append(batch)
        durations.append(seconds_per_text * sum(bool(record["text"]) for (record,) in batch))
        if (index := len(batches) - in_flight_count) >= 0:
            batcher.record_duration(index, durations[index])
    assert [row for batch in batches for row in batch] == rows
    assert max(map(len, batches)) == MAX_ROW_COUNT
    assert max(durations) == pytest.approx(TARGET_SECONDS, rel=0.1)
