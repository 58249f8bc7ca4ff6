from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bothways.errors import InputError
from bothways.io.table import LazyRows, Table
from bothways.jobs import deduplication
from tests.jobs.fakes import KeywordPredictor, create_job, create_table_job, iter_output_rows


def test_rows_keep_cells_and_gain_predictions():
    rows = [{"id": "007", "text": "bad"}, {"id": 2, "text": None}, {"text": "N/A"}]
    output = list(iter_output_rows(create_job(rows), KeywordPredictor()))
    assert list(output[0]) == ["id", "text", "prediction", "probability", "p_good", "p_bad", "note"]
    assert [list(row.values()) for row in output] == [
        ["007", "bad", "bad", 0.75, 0.25, 0.75, ""],
        [2, None, None, None, None, None, "not classified: the text is empty"],
        ["N/A", None, None, 0.5, 0.5, "left blank: no label reaches a probability of 0.505"],
    ]
    assert rows[0] == {"id": "007", "text": "bad"}


def test_batches_report_position_and_progress():
    progress = []
    batches = list(create_job("abc").iter_batches(KeywordPredictor(), advance=progress.append))
    assert ([batch.start_index for batch in batches], progress) == ([0, 2], [2, 1])


@pytest.mark.parametrize(
    ("input_columns", "suffix"),
    [(["note"], "_2"), (["Prediction"], "_2"), (["p_bad"], "_2"), (["note", "probability_2"], "_3")],
)
def test_added_columns_do_not_replace_input_columns(input_columns, suffix):
    row = {"text": "good", **dict.fromkeys(input_columns, "mine")}
    [output] = iter_output_rows(create_job([row]), KeywordPredictor())
    added = {"prediction": "good", "probability": 0.75, "p_good": 0.75, "p_bad": 0.25, "note": ""}
    assert output == row | {name + suffix: value for name, value in added.items()}


def test_extra_column_precedes_note_and_gets_own_suffix():
    job = create_job([{"text": "good", "Telling_words": "mine"}], telling_words=1)
    [row] = iter_output_rows(job, KeywordPredictor(extras=["telling_words"]))
    assert list(row)[2:] == ["prediction", "probability", "p_good", "p_bad", "telling_words_2", "note"]
    assert (row["Telling_words"], row["telling_words_2"]) == ("mine", "GOOD")


def test_unknown_column_fails_without_model():
    with pytest.raises(InputError, match="no column 'body'"):
        create_job(["a"], column="body")


@given(
    st.lists(st.sampled_from(["good", "bad", "good 2", "bad 2", "", "so-so"]), min_size=1),
    st.integers(1, 7),
    st.integers(1, 6),
)
def test_deduplication_changes_no_row(texts, batch_size, capacity):
    def classify(texts, predictor):
        return list(iter_output_rows(create_job(texts, telling_words=1), predictor))

    predictor = KeywordPredictor(batch_size=batch_size, extras=["telling_words"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deduplication, "MAX_CACHED_TEXTS", capacity)
        rows = classify(texts, predictor)
    assert rows == [classify([text], KeywordPredictor(extras=["telling_words"]))[0] for text in texts]
    if capacity == 6:
        assert sorted(predictor.scored_texts) == sorted(set(texts) - {""})


def test_deduplication_evicts_least_recently_used_text(monkeypatch):
    monkeypatch.setattr(deduplication, "MAX_CACHED_TEXTS", 2)
    predictor = KeywordPredictor()
    list(create_job("abacab").iter_batches(predictor))
    assert predictor.scored_texts == list("abcb")


def test_endless_duplicates_are_not_read_ahead():
    counter = count()
    job = create_table_job(Table("f", ["text"], LazyRows(lambda: ({"text": "good"} for _ in counter))))
    initial_count = next(counter)
    assert len(list(islice(iter_output_rows(job, KeywordPredictor(batch_size=10)), 25))) == 25
    assert next(counter) - initial_count - 1 == 30


def test_job_fails_if_predictions_end_early():
    with pytest.raises(RuntimeError, match="before the last row"):
        list(create_job("abc").iter_batches(lambda records: islice(KeywordPredictor()(records), 1)))
