from dataclasses import replace

import numpy as np
import pytest

from bothways import Classifier
from bothways.config.config import Config
from bothways.data.status import OK, Abstention, Failure, RowStatus
from bothways.inference.predictions import Predictions, Provenance
from bothways.report.pages.classification import build_summary_page
from bothways.viewable import build_page
from tests.report.fakes import ParsedPage, make_summary, make_survey

BINARY = Config(["a", "b"])
SCALE = Config(["low", "medium", "high"], ordinal=True, question="how hot is it?")


def make_predictions(probabilities, statuses, *, multi_label=False):
    probabilities, config = np.array(probabilities, dtype=float).reshape(-1, 2), BINARY.replace(multi_label=multi_label)
    provenance = Provenance("a model", "", config, [{"text": f"t{index}"} for index in range(len(statuses))])
    return Predictions(("a", "b"), np.log(probabilities), probabilities > 0.5, statuses, provenance=provenance)


def parse_page(predictions):
    return ParsedPage(build_page(predictions).render_document())


def parse_summary(summary):
    return ParsedPage(build_summary_page(summary).render_document())


def test_multi_label_row_counts_for_each_label():
    page = parse_page(make_predictions([[0.9, 0.9], [0.52, 0.1], [0.1, 0.1], [0.9, 0.1]], [OK] * 4, multi_label=True))
    assert "a 75.0% 30% to 95% 3 b 25.0% 5% to 70% 1" in page.text
    assert "counts for each. 1 row got none" in page.text
    assert "1 row is a close call" in page.text
    assert "Repeated texts stand once. row 2t1" in page.text


def test_rows_without_a_prediction_are_counted_by_reason():
    statuses = [RowStatus(abstention=Abstention.NO_LABEL_FITS), RowStatus(Failure.EMPTY), OK, OK]
    page = parse_page(make_predictions([[0.3, 0.01], [np.nan] * 2, [0.01, 0.99], [0.01, 0.97]], statuses))
    assert "The commonest answer is “b”, with 100% of the texts." in page.text
    assert "Shares of 2 rows. Left out: 2 with no prediction." in page.text
    assert "1 row was not classified: the text is empty." in page.text
    assert "1 row was left blank: none of these labels fits." in page.text


def test_answer_without_any_label():
    assert "There were no rows to classify." in parse_page(make_predictions([], [])).text
    failed = replace(make_predictions([np.nan] * 2, [RowStatus(Failure.EMPTY)]), provenance=None)
    assert "No row was given a label." in parse_page(failed).text


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((20, 30), "No answer clearly leads: “b” has 60% of the texts, and “a” has 40%."),
        ((400, 600), "The commonest answer is “b”, with 60% of the texts, ahead of “a” with 40%."),
    ],
)
def test_answer_ranks_labels_only_if_their_intervals_are_disjoint(counts, expected):
    assert expected in parse_summary(make_summary(BINARY, np.repeat([0, 1], counts))).text


def test_sections_are_in_reading_order_with_method_last():
    page = parse_summary(make_summary(SCALE, [2, 2, 2, 0] * 10, ["x", "y"] * 20))
    phrases = ["How hot is it?", "The mean is 2.50 on a scale from 1 (low) to 3 (high)", "low 25.0%", "medium 0.0%"]
    phrases += ["high 75.0%", "By place", "Typical texts", "How far to trust it", "Method", "a quantity"]
    offsets = [page.text.index(phrase) for phrase in phrases]
    assert (page.headline, offsets) == ("A title", sorted(offsets))


def test_page_says_whether_shares_are_corrected():
    guesses, examples = [0] * 40 + [1] * 60, [(0, 0)] * 400 + [(0, 1)] * 100 + [(1, 1)] * 500
    counted, corrected = (parse_summary(make_summary(BINARY, guesses, None, items)).text for items in (None, examples))
    assert ("Uncorrected count" in counted, "has not been measured" in counted, "a 40.0%" in counted) == (True,) * 3
    assert ("Uncorrected count" in corrected, "a 50.0%" in corrected) == (False, True)
    assert "right on 90% (88% to 92%) of 1,000 labelled examples" in corrected
    assert "weakest on “a”, where it found 400 of 500" in corrected


@pytest.mark.parametrize(
    ("config", "guesses", "expected"),
    [
        (BINARY, [0] * 18 + [1] * 20 + [0] * 2, "“a”, which ranges from 10% for “y” to 90% for “x”."),
        (SCALE, [0] * 20 + [1, 2] * 10, "The mean ranges from 1.00 for “x” to 2.50 for “y”."),
        (BINARY, [0, 1] * 19 + [0, 0], "The differences between the groups could be due to chance."),
        (BINARY, [0] * 5 + [1] * 5, "too few rows to tell"),
    ],
)
def test_sentence_compares_groups(config, guesses, expected):
    groups = sorted(["x", "y"] * (len(guesses) // 2))
    assert expected in parse_summary(make_summary(config, guesses, groups)).text


def test_parents_precede_their_children_overall_and_by_group():
    config = Config(["cat", "oak", "dog", "other"], parents={"cat": "animal", "dog": "animal", "oak": "tree"})
    text = parse_summary(make_summary(config, [0, 1, 1, 1, 1, 2, 2, 2, 2, 3], ["x"] * 10)).text
    phrases = ["animal 50.0%", "dog 40.0%", "cat 10.0%", "tree 40.0%", "oak 40.0%", "other 10.0%", "animal tree other"]
    offsets = [text.index(phrase) for phrase in [*phrases, "oak dog cat other"]]
    assert (offsets, text.count("other 10.0%")) == (sorted(offsets), 1)


def test_periods_are_charted_over_time():
    dates = [f"2024-{month:02}-01" for month in (1, 2, 3, 9)] * 10
    page = parse_summary(make_summary(SCALE, [0, 1, 2, 2] * 10, [*dates[:-1], ""]))
    assert sum(b"2024-01" in chart for chart in page.charts) == 2  # for a phone and for a wide screen
    assert "(blank) 1 row" in page.text


def test_several_questions_are_each_summarized_first():
    text = parse_summary(make_survey(["x", "y"] * 10)).text
    assert "20 rows, a random sample of 9,999 · 3 questions · by place" in text
    assert (text.count("The mean is"), text.count("How far to trust it"), text.count("Only a random")) == (2, 3, 3)


def test_page_of_predictions_keeps_ordinal_order_and_corrected_shares(tiny_lm):
    texts = [f"text {index}" for index in range(12)]
    classifier = Classifier(SCALE.labels, tiny_lm, shots=0, question=SCALE.question, ordinal=True)
    classifier.fit(texts, ["low", "medium", "high", "high"] * 3)
    text = parse_page(classifier.classify(texts)).text
    assert "How hot is it? The mean is 2.25 on a scale from 1 (low) to 3 (high)" in text
    assert text.index("low 25.0%") < text.index("medium 25.0%") < text.index("high 50.0%")
