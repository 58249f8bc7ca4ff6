"""Several questions in one job."""

import csv
import json
import re
import shutil
from itertools import batched
from pathlib import Path

import pytest

from bothways import Classifier, InputError, classify_file
from bothways.models import spec
from bothways.models.engine.encoder import EncoderRunner
from bothways.training import loader
from tests.jobs.test_pipeline import Recorder

TEXTS = [f"{words} {number}" for number in range(12) for words in ("ship card", "the film was")]
TOPICS, MOODS = ["ship", "film", "card", "rain"], ["bad", "poor", "good", "great"]
SURVEY = f"""
version = 2
title = "Our survey"
column = "text"

[[questions]]
name = "topic"
labels = {TOPICS}

[[questions]]
name = "overall mood"
labels = {MOODS}
ordinal = true
"""

pytestmark = pytest.mark.usefixtures("tiny_ensemble")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("text,reply\n" + "".join(f"{text},it was {text[::-1]}\n" for text in TEXTS))
    Path("survey.toml").write_text(SURVEY)
    Path("labelled.csv").write_text(
        "text,topic\n" + "".join(f"{text} a,{'ship' if 'ship' in text else 'film'}\n" for text in TEXTS)
    )


def read_columns(path):
    rows = list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))
    return {name: [row[name] for row in rows] for name in rows[0]}


def assert_same_answers(columns, name, expected, labels):
    assert columns[name] == expected["prediction"]
    for label in labels:
        actual = list(map(float, columns[f"{name}_p_{label}"]))
        assert actual == pytest.approx(list(map(float, expected[f"p_{label}"])), abs=1e-4)


def classify_alone(labels, column="text", **options):
    classify_file(Classifier(labels), "in.csv", "alone.csv", column=column, **options)
    return read_columns("alone.csv")


@pytest.mark.parametrize("source", ["path", "classifier", "dict", "command"])
def test_each_question_matches_its_own_run(source, run_cli):
    if source == "command":
        assert run_cli("classify", "in.csv", "--task", "survey.toml", "-o", "out.csv")[0] == 0
    else:
        by_name = {"topic": Classifier(TOPICS), "overall mood": Classifier(MOODS, ordinal=True)}
        sources = {"path": "survey.toml", "classifier": Classifier(task="survey.toml"), "dict": by_name}
        classify_file(sources[source], "in.csv", "out.csv", column="text")
    columns = read_columns("out.csv")
    assert [name for name in columns if "_p_" not in name] == [
        *("text", "reply", "topic", "topic_probability", "topic_note"),
        *("overall mood", "overall mood_probability", "overall mood_expected_value", "overall mood_note"),
    ]
    assert_same_answers(columns, "topic", classify_alone(TOPICS), TOPICS)
    assert_same_answers(columns, "overall mood", classify_alone(MOODS), MOODS)


def test_models_load_once_and_texts_are_embedded_once(monkeypatch):
    loaded, inputs, run = [], [], EncoderRunner.run
    for module in (spec, loader):
        load = module.load_model
        monkeypatch.setattr(
            module, "load_model", lambda model, load=load, **options: loaded.append(model) or load(model, **options)
        )
    monkeypatch.setattr(EncoderRunner, "run", lambda self, batch: inputs.extend(batch) or run(self, batch))
    classify_file("survey.toml", "in.csv", "out.csv")
    embedded = [item for item in inputs if not item.second]
    assert len(loaded) == len(set(loaded)) > 2
    assert len(embedded) == len(set(embedded)) >= len(TEXTS)


def test_question_has_its_own_column_and_examples():
    Path("tasks").mkdir()
    Path("tasks/survey.toml").write_text(
        SURVEY.replace('"topic"', '"topic"\nexamples = "../labelled.csv"') + 'column = "reply"'
    )
    classify_file("tasks/survey.toml", "in.csv", "out.csv")
    columns = read_columns("out.csv")
    assert_same_answers(columns, "topic", classify_alone(TOPICS, examples="labelled.csv"), TOPICS)
    assert_same_answers(columns, "overall mood", classify_alone(MOODS, "reply"), MOODS)
    with pytest.raises(InputError, match="also an input"):
        classify_file("tasks/survey.toml", "in.csv", "labelled.csv")


def test_example_file_serves_the_questions_whose_columns_it_has():
    classify_file("survey.toml", "in.csv", "out.csv", examples="labelled.csv")
    assert_same_answers(read_columns("out.csv"), "topic", classify_alone(TOPICS, examples="labelled.csv"), TOPICS)
    assert_same_answers(read_columns("out.csv"), "overall mood", classify_alone(MOODS), MOODS)
    with pytest.raises(InputError, match="none is a question's"):
        classify_file("survey.toml", "in.csv", "out.csv", examples="in.csv")


def test_output_is_read_again_without_its_added_columns():
    Path("in.csv").write_text("id,story\n" + "".join(f"1,it was {text}\n" for text in TEXTS))
    Path("survey.toml").write_text(SURVEY.replace('column = "text"', "telling_words = 3"))
    classify_file("survey.toml", "in.csv", "out.csv")
    classify_file("survey.toml", "out.csv", "again.csv")
    columns = read_columns("again.csv")
    assert columns["topic_2"] == columns["topic"]
    assert "topic_probability_2" in columns


def test_saved_survey_gives_the_same_answers(run_cli):
    classify_file("survey.toml", "in.csv", "out.csv", examples="labelled.csv", save="saved")
    classify_file(Classifier.load("saved"), "in.csv", "python.csv")
    assert run_cli("classify", "in.csv", "--classifier", "saved", "-o", "command.csv", "--save", "saved")[0] == 0
    expected = read_columns("out.csv")
    for path in ("python.csv", "command.csv"):
        actual = read_columns(path)
        assert (list(actual), actual["overall mood"]) == (list(expected), expected["overall mood"])
        assert list(map(float, actual["topic_p_ship"])) == pytest.approx(
            list(map(float, expected["topic_p_ship"])), abs=1e-4
        )
    assert Classifier.load("saved/topic").predict(TEXTS).tolist() == expected["topic"]


@pytest.mark.parametrize("change", [{"version": 2}, {"questions": [{"name": "../other", "columns": []}]}])
def test_damaged_survey_is_refused(change):
    classify_file("survey.toml", "in.csv", "out.csv", save="saved")
    shutil.copytree("saved/topic", "other")
    path = Path("saved/classifier.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match="damaged, or need a later"):
        classify_file("saved", "in.csv", "out.csv")


def test_survey_resumes():
    with pytest.raises(KeyboardInterrupt):
        classify_file("survey.toml", "in.csv", "out.csv", callback=Recorder(interrupts=True))
    classify_file("survey.toml", "in.csv", "out.csv", callback=(callback := Recorder()))
    assert callback.has_message("Resuming an earlier run")
    assert_same_answers(read_columns("out.csv"), "overall mood", classify_alone(MOODS), MOODS)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ordinal = true", "ordnal = true", "question 'overall mood'.*no setting 'ordnal'"),
        ("ordinal = true", "min_probability = 70", "question 'overall mood'.*'min_probability' cannot be 70"),
        ("ordinal = true", "ordinal = true\nmulti_label = true", "question 'overall mood'.*'ordinal=True'"),
        ("ordinal = true", 'column = "absent"', "question 'overall mood'.*no column 'absent'"),
        ("ordinal = true", "column = 3", "question 'overall mood'.*'column' cannot be 3"),
        ("ordinal = true", 'examples = "absent.csv"', "question 'overall mood'.*absent.csv"),
        ("ordinal = true", "precision = 0.9", "question 'overall mood'.*--precision is measured"),
        ("ordinal = true", 'language_model = "http://127.0.0.1:1"', "question 'overall mood'.*server"),
        (f"labels = {MOODS}", "", "question 'overall mood'.*no labels"),
        ('name = "overall mood"', "", "Question 2 has no 'name'"),
        ('"overall mood"', '"../up"', "Question 2 cannot have the 'name'"),
        ('"overall mood"', '"Topic"', "Several questions have the 'name' 'topic'"),
        (SURVEY, '[questions]\nname = "a"', "double brackets"),
    ],
)
def test_mistake_is_named_before_a_model_loads(old, new, expected, run_cli, monkeypatch):
    monkeypatch.delattr(loader, "load_model")
    Path("survey.toml").write_text(SURVEY.replace(old, new))
    exit_code, _, stderr = run_cli("classify", "in.csv", "--task", "survey.toml", "-o", "out.csv")
    assert exit_code == 2
    assert re.search(expected, stderr), stderr


def test_survey_is_refused_where_one_task_is_needed():
    with pytest.raises(InputError, match="one task is needed"):
        Classifier(task="survey.toml").predict(TEXTS)
    with pytest.raises(InputError, match="Leave out `labels`"):
        classify_file(Classifier(TOPICS, task="survey.toml"), "in.csv", "out.csv")


def test_sample_labels_seeded_random_rows():
    result = classify_file("survey.toml", "in.csv", "out.csv", sample=9, callback=(callback := Recorder()))
    sample = read_columns("out.csv")
    assert (result.row_count, sample["text"]) == (9, [text for text in TEXTS if text in sample["text"]])
    assert sample["text"] != TEXTS[:9]
    assert callback.has_message("All 24 rows would take about") == (result.estimated_seconds is not None)
    assert callback.has_message("too small to estimate") == (result.estimated_seconds is None)
    assert classify_alone(TOPICS, sample=9)["prediction"] == sample["topic"]
    assert classify_alone(TOPICS, sample=99)["text"] == TEXTS
    with pytest.raises(InputError, match="`sample` cannot be 0"):
        classify_alone(TOPICS, sample=0)


def test_sample_estimates_the_time_from_its_later_batches(monkeypatch):
    times = iter([0, 500, 502, 506])  # the models load in the first batch
    monkeypatch.setattr("bothways.jobs.throughput.monotonic", lambda: next(times))
    monkeypatch.setattr("bothways.inference.batching.iter_batches", lambda rows, *_, **__: map(list, batched(rows, 3)))
    result = classify_file(Classifier(TOPICS), "in.csv", "out.csv", column="text", sample=9, to_label="round.csv")
    assert result.estimated_seconds == len(TEXTS)
    selected = read_columns("round.csv")
    assert [TEXTS[int(number) - 1] for number in selected["row"]] == selected["text"]


def test_column_option_and_text_option_override_a_shared_column(run_cli):
    Path("survey.toml").write_text(SURVEY.replace('"text"', '"absent"'))
    classify_file("survey.toml", "in.csv", "out.csv", column="reply", save="saved")
    assert_same_answers(read_columns("out.csv"), "topic", classify_alone(TOPICS, "reply"), TOPICS)
    assert json.loads(run_cli("classify", "--text", "a", "--classifier", "saved", "--json")[1])["topic"] in TOPICS


def test_predictions_as_examples_are_never_silent():
    classify_file("survey.toml", "in.csv", "out.csv")
    classify_file("survey.toml", "in.csv", "again.csv", examples="out.csv", callback=(callback := Recorder()))
    assert callback.has_message("'overall mood' of out.csv was written by classify")
    classify_file("survey.toml", "labelled.csv", "out.csv")
    with pytest.raises(InputError, match="are in 'topic', 'topic_2'"):
        classify_file("survey.toml", "in.csv", "again.csv", examples="out.csv")


def test_dict_takes_labels_from_examples_and_only_classifiers():
    classify_file({"topic": Classifier()}, "in.csv", "out.csv", column="text", examples="labelled.csv")
    assert set(read_columns("out.csv")["topic"]) <= {"ship", "film"}
    with pytest.raises(InputError, match="question 'topic': It cannot be a list"):
        classify_file({"topic": TOPICS}, "in.csv", "out.csv")
