"""The layout of a workbook's second sheet. The writer adds it, and the reader recognizes and skips it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

SUMMARY_SHEET = "Summary"


class SummaryRow(NamedTuple):
    """The field names are the sheet's header."""

    question: str
    group: str
    statistic: str  # "share", "parent share" or "mean"
    label: str
    estimate: float
    low_95: float
    high_95: float
    uncorrected: float
    rows: int  # of the group, that the statistic is based on
    basis: str


type SummarySource = Callable[[], Iterable[SummaryRow]]  # called after the table's last row has been written
