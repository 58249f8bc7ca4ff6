"""`Grouping`: assigns each row of a table to a group by one column. Dates are grouped by period."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from bothways.data.cells import normalize_text
from bothways.errors import InputError, quote_text
from bothways.io.cells import Row
from bothways.io.dates import DATE_ORDERS, Month, parse_months
from bothways.io.table import Table

MAX_GROUP_COUNT = 200
BLANK, NOT_A_DATE = "(blank)", "(not a date)"
MONTHS_PER_PERIOD = {"year": 12, "quarter": 3, "month": 1}
_MAX_MONTHLY_SPAN = 24  # months; a longer span is grouped by year
_MIN_DATE_FRACTION = 0.8  # of the cells that are not blank
_SUFFIXES = re.compile(r"(.+?)(?::(year|quarter|month|value))?(?::(dmy|mdy|ymd))?", re.DOTALL)
_NUMBER = re.compile(r"((?:^-)?\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Grouping:
    table: Table = field(repr=False)
    column: str
    names: tuple[str, ...]  # in natural order, with NOT_A_DATE and BLANK last
    period: str | None = None  # a key of MONTHS_PER_PERIOD, if the column has dates
    date_order: str = "dmy"
    start_months: Mapping[str, Month] = field(default_factory=dict)  # of the groups that are periods

    @property
    def description(self) -> str:
        """The words that follow "by", such as "region" or "month of date"."""
        is_implied = self.period is None or self.column.casefold() in ("date", self.period)
        return (self.period or self.column) if is_implied else f"{self.period} of {self.column}"

    def get_indices(self, rows: Iterable[Row]) -> list[int]:
        """Return the index in `names` of each row's group."""
        return [self._indices[self._get_name(cell)] for cell in _iter_cells(self.table, self.column, rows)]

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _get_name(self, cell: str) -> str:
        if not (cell and self.period):
            return cell or BLANK
        month = parse_months(cell).get(self.date_order)
        return format_period(month, self.period) if month else NOT_A_DATE


def build_grouping(table: Table, group_by: str) -> Grouping:
    """Read the whole column once, in constant memory. What was detected is added to the table's notes.

    Args:
        table: The table whose rows will be grouped.
        group_by: COLUMN, then optionally :year, :quarter, :month or :value, then optionally :dmy, :mdy or :ymd.
    """
    match = None if table.has_column(group_by) else _SUFFIXES.fullmatch(group_by)
    name, period, date_order = match.groups() if match else (group_by, None, None)
    scan = _ColumnScan(table, table.get_column(name))
    expects_dates = period != "value" and bool(period or date_order)
    for cell in _iter_cells(table, scan.column, table.rows):
        scan.add(cell, {} if period == "value" else parse_months(cell))
        if len(scan.values) > MAX_GROUP_COUNT and not (scan.date_count or expects_dates):
            break
    if expects_dates or scan.date_count > _MIN_DATE_FRACTION * scan.cell_count:
        return _group_dates(scan, period, date_order)
    if len(scan.values) > MAX_GROUP_COUNT:
        remedy = "Choose a column with fewer"
        if scan.date_count:
            remedy += f', or give `group_by="{scan.column}:year"` to group those of its cells that are dates'
        raise InputError(
            f"The column {quote_text(scan.column)} of {table.name} has more than {MAX_GROUP_COUNT} different values, "
            f"which is the limit of `group_by`. {remedy}."
        )
    return Grouping(table, scan.column, tuple(sorted(scan.values, key=_get_sort_key)))


class _ColumnScan:
    def __init__(self, table: Table, column: str) -> None:
        self.table, self.column = table, column
        self.values: set[str] = set()  # at most MAX_GROUP_COUNT + 1
        self.cell_count = self.date_count = 0  # blank cells are not counted
        self.has_blank = False
        self.months: dict[str, set[Month]] = {order: set() for order in DATE_ORDERS}
        self.first_invalid: dict[str, str] = {}  # by order, a date that is valid only in another
        self.first_ambiguous: str | None = None  # a date whose month depends on whether the day comes first
        self.is_order_dependent = False

    def add(self, cell: str, months: Mapping[str, Month]) -> None:
        if len(self.values) <= MAX_GROUP_COUNT:
            self.values.add(cell or BLANK)
        self.has_blank |= not cell
        self.cell_count += bool(cell)
        if not months:
            return
        self.date_count += 1
        for order in DATE_ORDERS:
            if order in months:
                self.months[order].add(months[order])
            else:
                self.first_invalid.setdefault(order, cell)
        if months.get("dmy") != months.get("mdy"):
            self.first_ambiguous = self.first_ambiguous or cell
        self.is_order_dependent |= len({months.get(order) for order in DATE_ORDERS}) > 1


def _group_dates(scan: _ColumnScan, period: str | None, date_order: str | None) -> Grouping:
    table, column = scan.table, scan.column
    subject = f"column {quote_text(column)} of {table.name}"
    if not scan.date_count:
        raise InputError(f'The {subject} has no dates, such as 2024-12-31. For its values, give `group_by="{column}"`.')
    # A two-digit year is taken to come last unless the caller says otherwise, since "25/05/19" is valid both ways.
    candidates = [date_order] if date_order else ["dmy", "mdy"]
    orders = [order for order in candidates if order not in scan.first_invalid]
    if not orders:
        conflicts = (f"{quote_text(scan.first_invalid[order])} is not {DATE_ORDERS[order]}" for order in candidates)
        raise InputError(
            f"In the {subject}, {' and '.join(conflicts)}. Write all its dates in one order, such as 2024-12-31."
        )
    order, months = orders[0], scan.months[orders[0]]
    is_ambiguous = len(orders) > 1 and scan.first_ambiguous is not None
    if is_ambiguous and period != "year":
        ambiguity = f"Cannot tell whether {quote_text(scan.first_ambiguous or '')} in the {subject} has the day first."
        remedy = " or ".join(f'`group_by="{column}:{period or "month"}:{other}"`' for other in orders)
        if period or len({month.year for month in months}) == 1:
            raise InputError(f"{ambiguity} Give {remedy}.")
        table.add_note(f"{ambiguity} Its dates are grouped by year. For months, give {remedy}.")
        period = "year"
    elif period is None:
        first, last = min(months), max(months)
        span = 12 * (last.year - first.year) + last.month - first.month + 1
        period, other = ("month", "year") if span <= _MAX_MONTHLY_SPAN else ("year", "month")
        table.add_note(f'The {subject} is grouped by {period}. For {other}s, give `group_by="{column}:{other}"`.')
    if scan.is_order_dependent and not (is_ambiguous or date_order):
        table.add_note(f"The dates in the {subject} were read as {DATE_ORDERS[order]}.")

    length = MONTHS_PER_PERIOD[period]
    starts = sorted({Month(year, month - (month - 1) % length) for year, month in months})
    start_months = {format_period(month, period): month for month in starts}
    names = [*start_months, *[NOT_A_DATE] * (scan.date_count < scan.cell_count), *[BLANK] * scan.has_blank]
    if len(names) > MAX_GROUP_COUNT:
        remedy = "Choose another column" if period == "year" else f'Give `group_by="{column}:year"`'
        raise InputError(
            f"By {period}, the {subject} gives {len(names):,} groups, and the limit is {MAX_GROUP_COUNT}. {remedy}."
        )
    return Grouping(table, column, tuple(names), period, order, start_months)


def _iter_cells(table: Table, column: str, rows: Iterable[Row]) -> Iterator[str]:
    return (normalize_text(table.get_text(row, column)) for row in rows)


def format_period(month: Month, period: str) -> str:
    suffixes = {"year": "", "quarter": f"-Q{(month.month + 2) // 3}", "month": f"-{month.month:02}"}
    return f"{month.year:04}{suffixes[period]}"


def _get_sort_key(name: str) -> tuple[bool, list[float | str], str]:
    """Compare the numbers within names by value, so that "wave 2" precedes "wave 10"."""
    parts = _NUMBER.split(name.casefold())
    return name == BLANK, [float(part) if index % 2 else part for index, part in enumerate(parts)], name
