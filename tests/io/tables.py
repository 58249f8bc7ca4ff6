"""Builds and inspects the tables of these tests."""

import csv
import io

import openpyxl

from bothways.io.columns import select_label_column, select_text_columns
from bothways.io.table import Table


def build_table(rows):
    return Table("f.csv", list(rows[0]), rows)


def get_texts(table, column=None):
    return table.read_joined_texts(select_text_columns(table, column))


def get_labels(table):
    return table.read_texts(select_label_column(table))


def serialize_grid(grid, name, rng):
    if name == "f.xlsx":
        return serialize_workbook(data=grid)
    file = io.StringIO()
    csv.writer(file, delimiter="\t" if name == "f.tsv" else rng.choice(",;\t|")).writerows(grid)
    return file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def get_cells(table):
    return [[table.get_text(row, column) for column in table.columns] for row in table.rows]


def serialize_workbook(**sheets):
    """Return an .xlsx file. A sheet is a list of rows, or a dictionary of cells by reference."""
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for name, content in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        if isinstance(content, dict):
            for reference, value in content.items():
                sheet[reference] = value
        else:
            for row in content:
                sheet.append(row)
    workbook.save(file)
    return file.getvalue()
