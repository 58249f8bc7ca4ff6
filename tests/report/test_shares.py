import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from bothways.config.config import Config
from bothways.report.shares import print_summary
from bothways.report.summary import QuestionSummarizer, SummarizedQuestion, Summary
from tests.jobs.fakes import KeywordPredictor
from tests.report.fakes import CONTROL_TEXT, SPECIAL_TEXTS, make_labels, make_summary, make_survey


def render_lines(summary):
    """Return the lines at 80 columns, with single spaces."""
    print_summary(summary, console := Console(file=io.StringIO(), width=80, markup=False))
    lines = console.file.getvalue().splitlines()
    assert max(map(cell_len, lines)) <= 80
    return [" ".join(line.split()) for line in lines if "──" not in line]


def test_uncorrected_shares_are_of_rows_with_a_prediction():
    records = [{"text": text} for text in ["bad", "bad " * 100, "", "neither"]]
    summarizer = QuestionSummarizer(SummarizedQuestion(None, Config(["good", "bad"]), "a model", ""))
    summarizer.add(records, next(KeywordPredictor(batch_size=4).iter_predictions(records)))
    assert render_lines(Summary("", [summarizer.summarize()]))[:5] == [
        "Uncorrected shares of the 2 rows with a prediction:",
        "label predicted share 95% interval",
        "bad 2 100.0% 34.2% to 100.0%",
        "good 0 0.0% 0.0% to 65.8%",
        "(no prediction) 2",
    ]


def test_many_labels_are_truncated_but_every_row_is_counted():
    lines = render_lines(make_summary(Config(make_labels(600)), range(20)))
    assert ("(589 other labels) 9" in lines, len(lines) < 20) == (True, True)


def test_ordinal_labels_keep_their_order_and_have_a_mean_by_group():
    lines = render_lines(make_summary(Config(["low", "high"], ordinal=True), [0, 1, 1, 1], ["x", "x", "y", ""]))
    assert [line.split()[0] for line in lines[2:4]] == ["low", "high"]
    assert lines[4].startswith("Mean: 1.75 (95% interval 1.30 to 1.95)")
    assert lines[6:9] == [
        "By place, with 95% intervals:",
        "rows mean low high",
        "x 2 1.50 (1.1 to 1.9) 50% (9-91) 50% (9-91)",
    ]
    assert lines[10].startswith("(blank) 1 2.00")


def test_few_groups_are_columns():
    lines = render_lines(make_summary(Config(list("abcdefgh")), range(8), ["x", "y"] * 4))
    assert {"x y", "rows 4 4", "h 0% (0-49) 25% (5-70)"} <= set(lines)


@pytest.mark.parametrize(
    ("groups", "omission"),
    [([*SPECIAL_TEXTS, CONTROL_TEXT, ""] * 2, "column(s)."), (list(map(str, range(62))), "and 2 line(s).")],
)
def test_large_tables_fit_the_width_and_say_what_is_omitted(groups, omission):
    text = " ".join(render_lines(make_survey(groups)))
    assert (omission in text, "\x1b" in text, "parent predicted share" in text) == (True, False, True)
