"""Measures a job's throughput, and reports how long its whole file takes."""

from time import monotonic
from typing import NamedTuple

from bothways.jobs.callback import JobCallback
from bothways.training import distillation

_HINT = " With `distill=True`, a small model learns from a sample and labels the rest faster."
_MIN_HINT_SECONDS = 600  # of the whole file
_MIN_OBSERVED_SECONDS = 45  # before that, loading the models distorts the throughput


class _Observation(NamedTuple):
    time: float
    row_count: int  # cumulative


class ThroughputMonitor:
    """Suggests distillation, once, if a job that `can_distill` is slow. `row_count` is None for a streaming pipe."""

    def __init__(self, callback: JobCallback, row_count: int | None, *, can_distill: bool) -> None:
        self._callback, self._row_count, self._can_distill, self._has_hinted = callback, row_count, can_distill, False
        self._observations = [_Observation(monotonic(), 0)]

    def add_batch(self, row_count: int) -> None:
        latest = _Observation(monotonic(), self._observations[-1].row_count + row_count)
        self._observations.append(latest)
        total = self._row_count
        if total and not self._has_hinted and latest.time - self._observations[0].time >= _MIN_OBSERVED_SECONDS:
            seconds = self._estimate_seconds(total) or 0
            if hint := self._get_hint(total, seconds):
                self._callback.on_message(f"The {total:,} rows take about {_format_duration(seconds)}.{hint}")
                self._has_hinted = True

    def report_estimate(self, file_row_count: int) -> float | None:
        """Report and return the seconds that a whole file would take, of which the job labelled a sample."""
        if seconds := self._estimate_seconds(file_row_count):
            hint = self._get_hint(file_row_count, seconds)
            self._callback.on_message(
                f"All {file_row_count:,} rows would take about {_format_duration(seconds)}.{hint}"
            )
        else:
            self._callback.on_message("The `sample` is too small to estimate the time for all rows.")
        return seconds

    def _estimate_seconds(self, row_count: int) -> float | None:
        """The first half of the batches is left out, since models load during them. None with fewer than two."""
        if (batch_count := len(self._observations) - 1) < 2:
            return None
        start, end = self._observations[batch_count // 2], self._observations[-1]
        return row_count * (end.time - start.time) / (end.row_count - start.row_count)

    def _get_hint(self, row_count: int, seconds: float) -> str:
        is_slow = seconds > _MIN_HINT_SECONDS and row_count >= distillation.MIN_TEXT_COUNT
        return _HINT if self._can_distill and is_slow else ""


def _format_duration(seconds: float) -> str:
    """Return a rounded duration, such as "40 minutes"."""
    unit, size = ("hours", 3600) if seconds >= 7200 else ("minutes", 60) if seconds >= 120 else ("seconds", 1)
    return f"{max(2, round(seconds / size)):,} {unit}"
