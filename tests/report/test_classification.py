import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from bothways.report.classification import print_rows
from tests.jobs.fakes import KeywordPredictor

MANY_LABELS = [f"a_rather_long_label_number_{number:03}" for number in range(600)]


def render_rows(texts, labels):
    """Return the lines of the table, at 80 columns."""
    records, console = [{"text": text} for text in texts], Console(file=io.StringIO(), width=80)
    print_rows(records, next(KeywordPredictor(labels, len(texts)).iter_predictions(records)), console)
    return console.file.getvalue().splitlines()


def collapse_spaces(lines):
    return [" ".join(line.split()) for line in lines if "──" not in line]


def test_few_labels_each_have_column():
    table = render_rows(["[/b] bad\n\x1b[2J", ""], ["good", "bad"])
    assert collapse_spaces(table) == [
        "row text prediction p_good p_bad",
        r"1 [/b] bad \x1b[2J bad 0.250 0.750",
        "2 -",
        "Row 2: not classified: the text is empty",
    ]


def test_many_labels_show_runner_up():
    labels = ["red", "blue", "green", "black", "white", "brown"]
    table = render_rows(["blue and green"], labels)
    assert collapse_spaces(table) == ["row text prediction probability next best", "1 blue and green blue 0.300 green"]


@pytest.mark.parametrize("labels", [["negative", "positive"], ["[/x]", "中文", "c"], MANY_LABELS])
def test_each_row_takes_one_line(labels):
    table = render_rows([f"{labels[1]} {filler * 30}" for filler in ["word ", "中文"]] * 50, labels)
    assert len(table) == 2 + 100
    assert all("…" in line and cell_len(line) <= 80 for line in table[2:])
