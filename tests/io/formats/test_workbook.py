import io
from datetime import UTC, date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from bothways.errors import InputError
from bothways.io.options import ReadOptions
from bothways.io.reading import read_table
from bothways.io.summary_sheet import SummaryRow
from bothways.io.table import Table
from bothways.io.writing import check_capacity, write_table
from tests.io.tables import build_table, serialize_workbook

TABLE = [["id", "text"], ["007", "good"], [8, "N/A"]]
ROWS = [{"id": "007", "text": "good"}, {"id": 8, "text": "N/A"}]


def build_column(values):
    return Table("f", ["id", "text"], [{"id": index, "text": value} for index, value in enumerate(values)])


@pytest.mark.parametrize("name", ["f.xlsx", "-"])
@pytest.mark.parametrize(
    "rows",
    [
        TABLE,
        [["Reviews of May"], [], *TABLE],
        [[], [], *([None, None, *row] for row in TABLE)],
        [*TABLE[:2], [], TABLE[2], [None, " "]],
    ],
)
def test_equivalent_layouts_give_same_rows(read, rows, name):
    assert read(serialize_workbook(data=rows), name).rows == ROWS


def test_selects_sheet(read):
    assert (
        read(serialize_workbook(about=[["Made in May"], ["by Sales"]], hidden=TABLE[:2], data=TABLE), "f.xlsx").rows
        == ROWS
    )
    two = serialize_workbook(April=TABLE[:2], May=TABLE)
    with pytest.raises(InputError, match=r"'April', with 'id', 'text'; 'May'.*`sheet`"):
        read(two, "f.xlsx")
    assert read(two, "f.xlsx", sheet="may").rows == ROWS
    with pytest.raises(InputError, match=r"no sheet 'June'.*'April', 'May'"):
        read(two, "f.xlsx", sheet="June")


def test_values_keep_their_types(read, convert):
    values = ["007", "2024-03-01", 7, 0.25, True, date(2024, 3, 1), datetime(2024, 3, 1, 9, 30), time(9, 30)]
    values += [timedelta(hours=30), "#N/A", " two\nlines ", None]
    table = read(serialize_workbook(data=[["id", "text"], *enumerate(values)]), "f.xlsx")
    for actual in (table, read_table(convert(table, "out.xlsx"))):
        assert [(type(row["text"]), row["text"]) for row in actual.rows] == [(type(value), value) for value in values]
    lines = convert(table, "out.csv").read_text().splitlines()
    assert lines[3:8] == ["2,7", "3,0.25", "4,true", "5,2024-03-01", "6,2024-03-01 09:30:00"]


def test_text_never_becomes_a_formula_a_link_or_markup(convert):
    texts = ["=1+1", "{=A1}", "+1", "@SUM(A1)", "https://example.com", "<r><t>a</t></r>", "<r></is><f>A1</f><is></r>"]
    table = build_column(texts)
    table.columns[0] = "=A2"
    cells = [cell for row in openpyxl.load_workbook(convert(table, "out.xlsx")).active for cell in row if cell.value]
    assert [cell.value for cell in cells] == ["=A2", "text", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_values_excel_would_alter_are_preserved(convert):
    unchanged = [0.1 + 0.2, 1e-300, "a\x1b\0b\r\n", "_x0041_"]
    as_text = [2**62 + 1, date(1850, 1, 1), datetime(2024, 3, 1, tzinfo=UTC), float("inf")]
    actual = [row["text"] for row in read_table(convert(build_column(unchanged + as_text), "out.xlsx")).rows]
    assert actual == unchanged + [str(value) for value in as_text]


def test_check_capacity_refuses_excel_limits():
    check_capacity("out.xlsx", build_column(["a" * 32_767]), 5)
    with pytest.raises(InputError, match=r"Row 2 .* 32,768 characters in 'text'"):
        check_capacity("out.xlsx", build_column(["a", "😀" * 16_384]), 5)
    with pytest.raises(InputError, match="1,048,577 rows"):
        check_capacity("out.xlsx", Table("f", ["text"], [], row_count=1_048_576), 5)


def test_legend_sheet_is_not_selected_over_longer_data(read):
    data = [["id", "Gripe"], *([number, f"It broke on day {number}"] for number in range(5))]
    with pytest.raises(InputError, match=r"'data'.*'legend'.*`sheet`"):
        read(serialize_workbook(data=data, legend=[["Name", "Description"], ["Gripe", "What went wrong"]]), "f.xlsx")


@pytest.mark.parametrize("rows", [[["id", "text"], [1, '="a"&"b"']], [["id", "text"], ["=1+1", "good"]]])
def test_formula_without_saved_value_is_refused(read, rows):
    with pytest.raises(InputError, match=r"formula in cell [AB]2 .* no saved value"):
        read(serialize_workbook(data=rows), "f.xlsx")
    assert read(serialize_workbook(data=TABLE, other=rows), "f.xlsx", sheet="data").rows == ROWS


def test_formula_gives_saved_value(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "text"])
        sheet.write_formula(1, 0, "=1+1", None, 2)
        sheet.write_formula(1, 1, '="a"', None, "a")
    assert read(file.getvalue(), "f.xlsx").rows == [{"id": 2, "text": "a"}]


def test_csv_number_becomes_number_only_if_it_reads_back_unchanged(read, convert):
    numbers, texts = [0, -12, 0.25, 123456789012345], ["007", "1.10", "+1", "-0", "1e5", "0.00001", "1234567890123456"]
    table = read("id,text\n" + "".join(f"1,{cell}\n" for cell in [*numbers, *texts]))
    assert [row["text"] for row in read_table(convert(table, "out.xlsx")).rows] == [*numbers, *texts]


def test_numeric_prediction_is_number(tmp_path):
    write_table(tmp_path / "out.xlsx", build_table([{"text": "5"}]), [{"text": "5", "stars": "5"}], {"stars": str})
    assert read_table(tmp_path / "out.xlsx").rows == [{"text": "5", "stars": 5}]


def test_summary_sheet_follows_rows_with_numbers_as_numbers_and_text_as_text(convert):
    rows = [
        SummaryRow("=1+1", "2024", "share", "<r>a</r>", 0.25, 0.125, 0.5, 0.3, 8, "https://example.com"),
        SummaryRow("q", "g" * 40_000, "mean", "5", 3.5, 3.0, 4.0, 3.25, 8, "@basis"),
    ]
    workbook = openpyxl.load_workbook(convert(build_table(ROWS), "out.xlsx", get_summary=lambda: rows))
    assert (workbook.sheetnames[1:], workbook.active.title) == (["Summary"], workbook.sheetnames[0])
    header, *cells = workbook["Summary"]
    assert tuple(cell.value for cell in header) == SummaryRow._fields
    assert [tuple(cell.value for cell in row) for row in cells] == [rows[0], rows[1]._replace(group="g" * 32_767)]
    assert {"".join(cell.data_type for cell in row) for row in cells} == {"ssssnnnnns"}
    assert [row[4].number_format for row in cells] == ["0.0%", "0.00"]


@pytest.mark.parametrize("expected_columns", [[], ["label"]])
def test_own_summary_sheet_is_read_only_on_request(convert, expected_columns):
    rows = [{"Gripe": "It broke on the first day", "label": "bad"}]
    summary = [SummaryRow("q", "(all rows)", "share", "bad", 1.0, 0.2, 1.0, 1.0, 1, "an uncorrected count")] * 3
    path = convert(build_table(rows), "out.xlsx", get_summary=lambda: summary)
    table = read_table(path, ReadOptions(expected_columns=expected_columns))
    assert (table.rows, table.notes) == (rows, [])
    assert len(read_table(path, ReadOptions(sheet="Summary")).rows) == 3


def test_other_sheet_named_summary_is_a_candidate(read):
    assert read(serialize_workbook(about=[["Made in May"], ["by Sales"]], Summary=TABLE), "f.xlsx").rows == ROWS
