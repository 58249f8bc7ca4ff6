import pytest

from bothways.inference.batching import CHECKPOINT_SECONDS, iter_batches


@pytest.mark.parametrize("seconds_per_row", [0.001, 0.1, 10])
def test_batches_meet_target_seconds_also_after_free_rows(seconds_per_row):
    rows = ["new"] * 3000 + [""] * 5000 + ["new"] * 3000
    durations, consumed = [], []
    options = {"target_seconds": CHECKPOINT_SECONDS, "is_free": lambda row: not row, "clock": lambda: sum(durations)}
    for batch in iter_batches(rows, lambda row: 10, first_cost=10, max_cost=5000, **options):
        durations.append(seconds_per_row * sum(map(bool, batch)))
        consumed += batch
    assert consumed == rows
    expected = max(seconds_per_row, min(CHECKPOINT_SECONDS, 500 * seconds_per_row))
    assert max(durations) == pytest.approx(expected, rel=0.05)
