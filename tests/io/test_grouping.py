import tracemalloc
from datetime import date, datetime
from itertools import count

import pytest

from bothways.errors import InputError
from bothways.io.grouping import MAX_GROUP_COUNT, build_grouping
from bothways.io.table import LazyRows, Table
from tests.io.tables import build_table


def group_cells(cells, group_by="when"):
    """Return each cell's group, all the groups' names, and the table's notes."""
    table = build_table([{"when": cell} for cell in cells])
    grouping = build_grouping(table, group_by)
    return [grouping.names[index] for index in grouping.get_indices(table.rows)], grouping.names, " ".join(table.notes)


def test_values_are_in_natural_order_with_blank_last():
    groups, names, notes = group_cells(["wave 10", None, " wave 2 ", "Alpha", "\u200b", "wave 2", -3, 10, 9.5])
    assert groups == ["wave 10", "(blank)", "wave 2", "Alpha", "(blank)", "wave 2", "-3", "10", "9.5"]
    assert (names, notes) == (("-3", "9.5", "10", "Alpha", "wave 2", "wave 10", "(blank)"), "")


@pytest.mark.parametrize(
    ("cells", "group_by", "expected"),
    [
        ([date(2023, 1, 31), datetime(2024, 12, 31, 23, 59)], "when", ["2023-01", "2024-12"]),
        ([date(2023, 1, 31), "2025-01-01"], "when", ["2023", "2025"]),
        (["2023-01-31", "2025-01-01"], "When:month", ["2023-01", "2025-01"]),
        (["2024-03-31", "1 April 2024"], "when:quarter", ["2024-Q1", "2024-Q2"]),
        (["2024-03-31", "2024-04-01"], "when:value", ["2024-03-31", "2024-04-01"]),
        (["03/04/2024", "13/04/2024"], "when", ["2024-04", "2024-04"]),
        (["03/04/2024", "03/13/2024"], "when", ["2024-03", "2024-03"]),
        (["03/04/2024", "2024-05-06"], "when:mdy", ["2024-03", "2024-05"]),
        (["03/04/2024", "2024-05-06"], "when:month:dmy", ["2024-04", "2024-05"]),
        (["24/05/06"], "when:month:ymd", ["2024-05"]),
        (["03/04/2024"], "when:year", ["2024"]),
        (["2024-01-01", "soon", "", "later"], "when:year", ["2024", "(not a date)", "(blank)", "(not a date)"]),
        (["2024-01-01"] * 5 + ["n/a"], "when", ["2024-01"] * 5 + ["(not a date)"]),
        (["2024-01-01", "soon", "later"], "when", ["2024-01-01", "soon", "later"]),
        ([2023, 2024], "when", ["2023", "2024"]),
    ],
)
def test_dates_are_grouped_by_period(cells, group_by, expected):
    groups, names, _ = group_cells(cells, group_by)
    assert (groups, sorted(names)) == (expected, sorted(set(expected)))


def test_last_row_decides_day_and_month_order():
    groups, _, notes = group_cells(["03/04/2024"] * 1000 + ["03/13/2024"])
    assert (set(groups), "were read as month/day/year" in notes) == ({"2024-03"}, True)


def test_ambiguous_dates_of_several_years_are_grouped_by_year():
    groups, _, notes = group_cells(["11/12/2023", "03/04/2024"])
    assert (groups, '`group_by="when:month:dmy"`' in notes) == (["2023", "2024"], True)


@pytest.mark.parametrize(
    ("cells", "group_by", "message"),
    [
        (["03/04/2024", "05/06/2024"], "when", "whether '03/04/2024' .* day first.*when:month:dmy.*when:month:mdy"),
        (["03/04/2020", "05/06/2024"], "when:quarter", "when:quarter:dmy"),
        (["13/04/2024", "04/13/2024"], "when", "'04/13/2024' is not day/month/year and '13/04/2024' is not month"),
        (["13/04/2024"], "when:mdy", "'13/04/2024' is not month/day/year"),
        (["north"], "when:month", "has no dates"),
        (["north"], "where", "no column 'where'"),
        (["north"], "when:week", "no column 'when:week'"),
        ([date(2000 + index // 12, index % 12 + 1, 1) for index in range(240)], "when:month", "240 groups.*when:year"),
    ],
)
def test_invalid_grouping_is_refused(cells, group_by, message):
    with pytest.raises(InputError, match=message):
        group_cells(cells, group_by)


def test_column_name_with_colon_takes_precedence():
    table = build_table([{"at": "2024-01-01", "at:month": "first"}])
    assert build_grouping(table, "at:month").names == ("first",)


def test_too_many_values_are_refused_without_reading_further():
    assert len(group_cells(range(MAX_GROUP_COUNT))[1]) == MAX_GROUP_COUNT
    endless = Table("f.csv", ["id"], LazyRows(lambda: ({"id": index} for index in count())))
    with pytest.raises(InputError, match="more than 200 different values"):
        build_grouping(endless, "id")


def test_memory_does_not_grow_with_distinct_timestamps():
    def measure_peak(row_count):
        rows = LazyRows(lambda: ({"at": f"2024-01-01 10:00:00.{index}"} for index in range(row_count)))
        tracemalloc.start()
        build_grouping(Table("f.csv", ["at"], rows), "at")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak(500) * 1.5 > measure_peak(5000)
