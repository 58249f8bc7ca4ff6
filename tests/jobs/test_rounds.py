import csv
import pickle

import pytest

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.data.records import hash_records
from bothways.errors import InputError
from bothways.io.reading import read_table
from bothways.io.table import Table
from bothways.io.writing import write_table
from bothways.jobs.callback import JobCallback
from bothways.jobs.examples import ExampleFiles, read_example_tables
from bothways.jobs.rounds import LabellingRound, check_round_path
from tests.jobs.fakes import LABELS, KeywordPredictor, create_job

UNCERTAIN_TEXTS = [f"=good; “très” bad, it\u2019s naïve to pay £\n{number}" for number in range(6)]
TEXTS = [*(f"{LABELS[number % 2]} {number}" for number in range(200)), *UNCERTAIN_TEXTS, *UNCERTAIN_TEXTS, ""]
OTHER_CELLS = {"Label": "old", "label_2": "old", "text": "a title", "guess": "?", "chosen_by": "Ann", "What, then?": 7}


def run_round(texts=TEXTS, excluded_records=(), labels=LABELS, seed=0):
    job = create_job([{"body": text, **OTHER_CELLS} for text in texts], labels, "body", seed=seed)
    labelling_round = LabellingRound(job, 10, hash_records(excluded_records, ["text"]).tolist())
    for batch in job.iter_batches(KeywordPredictor(labels, batch_size=7)):
        labelling_round.add_batch(batch)
    return labelling_round


def write_round(path, *arguments, **settings):
    return run_round(*arguments, **settings).write_file(str(path), print)


def fill_labels(path, row_count=10):
    table = read_table(path)
    rows = [row | {"label": "BAD"} for row in table.rows[:row_count]] + table.rows[row_count:]
    write_table(path, Table("f", table.columns, rows))
    return rows


def read_examples(*paths, label_column="Label"):
    tables = read_example_tables(list(map(str, paths)), ["body", label_column], JobCallback())
    return ExampleFiles(tables, "body", label_column, JobCallback()).build_dataset(Config(LABELS))


@pytest.mark.parametrize("name", ["r.csv", "r.tsv.gz", "r.json", "r.jsonl", "r.xlsx", "r.parquet"])
def test_round_is_read_back_despite_conflicting_input_columns(tmp_path, name):
    path = tmp_path / name
    assert write_round(path) == path
    with pytest.raises(InputError, match=r"'label' of .* is empty"):
        read_examples(path)
    rows = fill_labels(path, 7)
    assert [row["chosen_by"] for row in rows] == ["doubt", "chance"] * 5
    assert [row["text"] for row in rows[:6:2]] == UNCERTAIN_TEXTS[:3]  # the other label supplies the remaining two
    assert (rows[0]["input_Label"], rows[0]["input_chosen_by"]) == ("old", "Ann")
    dataset, skipped_records = read_examples(path)
    assert dataset.examples == tuple(Example({"text": TEXTS[int(row["row"]) - 1]}, ("bad",)) for row in rows[:7])
    assert (len(dataset.uncertain_hashes), len(skipped_records)) == (4, 3)


def test_round_is_read_back_after_spreadsheet_saves_it(tmp_path):
    fill_labels(path := write_round(tmp_path / "r.csv"))
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    with (saved := tmp_path / "saved.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows([list(rows[0]), *(row.values() for row in rows), [""] * len(rows[0])])
    assert read_examples(saved) == read_examples(path)


def test_guesses_are_labels_if_label_column_names_them(tmp_path):
    assert len(read_examples(write_round(tmp_path / "r.csv"), label_column="guess")[0].examples) == 10


def test_second_round_selects_new_rows_and_later_file_corrects_earlier(tmp_path):
    texts = [*TEXTS[:11], "good " + "long " * 8000]
    fill_labels(first := write_round(tmp_path / "r1.xlsx", texts[-9:]), 6)
    dataset, skipped_records = read_examples(first)
    second = write_round(tmp_path / "r2.csv", texts, [*(record for record, _ in dataset.examples), *skipped_records])
    assert len(fill_labels(second)) == 3
    (third := tmp_path / "own.csv").write_text("body,Label\nGood 0,good\n")
    examples = read_examples(first, second, third)[0].examples
    assert (len(examples), examples[-1]) == (9, Example({"text": "Good 0"}, ("good",)))
    assert write_round(tmp_path / "r3.csv", texts, [{"text": text} for text in texts]) is None
    assert not (tmp_path / "r3.csv").exists()


def test_random_rows_are_unbiased_sample(tmp_path):
    texts = [f"good {'and bad' * (number < 20)} {number}" for number in range(40)]
    rows = [row for seed in range(40) for row in read_table(write_round(tmp_path / "r.jsonl", texts, seed=seed)).rows]
    is_uncertain = ["bad" in row["text"] for row in rows if row["chosen_by"] == "chance"]
    assert sum(is_uncertain) / len(is_uncertain) == pytest.approx(0.5, abs=0.1)


def test_round_memory_is_linear_in_label_count():
    def measure_size(label_count):
        labels = [f"<{number}>" for number in range(label_count)]
        return len(pickle.dumps(run_round(labels, labels=labels)))

    assert measure_size(400) < 2.5 * measure_size(200)


def test_existing_round_is_never_overwritten(tmp_path):
    (path := tmp_path / "round1.csv").write_text("corrections")
    with pytest.raises(InputError, match=r"such as .*round2\.csv"):
        check_round_path(str(path), [])
    assert write_round(path) == tmp_path / "round2.csv"  # as if it had appeared during the job
    assert path.read_text() == "corrections"


def test_write_error_names_to_label(tmp_path):
    with pytest.raises(InputError, match="give `to_label` another path"):
        write_round(tmp_path / "missing" / "round1.csv")
