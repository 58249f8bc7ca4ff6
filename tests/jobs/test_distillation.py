"""`distill=True`, with small limits. The teacher's probabilities are a function of the student's embedding."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest

from bothways import Classifier, classify_file
from bothways.data.status import check_content
from bothways.inference.predictor import Predictor
from bothways.jobs import throughput
from bothways.jobs.answering import QuestionPredictor
from bothways.jobs.cluster.packing import SerializedPredictor
from bothways.training import distillation
from bothways.training.loader import SharedModel
from tests.jobs.test_pipeline import Recorder

LABELS = ["ship", "film"]
WORDS = {"ship": ["ship", "card", "late"], "film": ["the", "film", "was"]}
ROW_COUNT, TEACHER_COUNT = 400, 40 + 90


def generate_texts(count, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS[LABELS[index % 2]], k=9)) + f" {index}" for index in range(count)]


def write_texts(texts, path="in.csv"):
    Path(path).write_text("id,text\n" + "".join(f"{index},{text}\n" for index, text in enumerate(texts)))


def read_rows(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def get_label(text):
    return "film" if text.split()[0] in WORDS["film"] else "ship"


class FakeTeacher:
    """Replaces the ensemble's predictions by `get_label`, and records the texts."""

    def __init__(self):
        self.texts, self.get_label, self.max_count = [], get_label, None

    def predict_batch(self, predictor, records):
        texts, labels = [record["text"] for record in records], predictor.config.labels
        if self.max_count is not None and len(self.texts) >= self.max_count:
            raise KeyboardInterrupt
        self.texts += filter(None, texts)
        rows = [
            [(0.9 if label == self.get_label(text) else 0.1) if text else np.nan for label in labels] for text in texts
        ]
        log_probabilities = np.log(rows).reshape(len(texts), len(labels))
        return predictor.state.decision_rule.select_labels(log_probabilities, list(map(check_content, records)))


@pytest.fixture(autouse=True)
def teacher(tmp_path, monkeypatch, tiny_ensemble):
    monkeypatch.chdir(tmp_path)
    for name, value in {"MIN_TEXT_COUNT": 200, "HELD_OUT_COUNT": 40, "MIN_TRAINING_COUNT": 90}.items():
        monkeypatch.setattr(distillation, name, value)
    fake, predict_batch = FakeTeacher(), Predictor.predict_batch
    monkeypatch.setattr(
        Predictor,
        "predict_batch",
        lambda self, records, *rest: (
            fake.predict_batch(self, records) if self.state.is_ensemble else predict_batch(self, records, *rest)
        ),
    )
    write_texts(generate_texts(ROW_COUNT))
    return fake


def run_job(classifier=None, **options):
    callback = Recorder()
    classify_file(classifier or Classifier(LABELS), "in.csv", "out.csv", distill=True, callback=callback, **options)
    return callback


@pytest.mark.parametrize("multi_label", [False, True])
def test_teacher_labels_a_sample_and_student_the_rest(teacher, multi_label):
    callback = run_job(Classifier(LABELS, multi_label=multi_label))
    rows = read_rows()
    assert sorted(row["text"] for row in rows if row["answered_by"] == "teacher") == sorted(teacher.texts)
    assert {row["probability"] for row in rows if row["answered_by"] == "teacher"} == {"0.9"}
    assert len(teacher.texts) == TEACHER_COUNT
    assert [row["answered_by"] for row in rows].count("student") == ROW_COUNT - TEACHER_COUNT
    assert np.mean([row["prediction"] == get_label(row["text"]) for row in rows]) > 0.97
    assert callback.has_message("learned from 90 texts")
    assert callback.has_message("of 40 other texts (95% interval: ")


def test_saved_student_needs_no_teacher(teacher, run_cli, tiny_ensemble):
    run_job(save="student")
    rows = [row for row in read_rows() if row["answered_by"] == "student"]
    document = json.loads(Path("student/classifier.json").read_text())
    assert (document["model"]["name"], document["scorers"]["embedding"]["model"]) == (
        tiny_ensemble.students[0].name,
        None,
    )
    probabilities = Classifier.load("student").predict_proba([row["text"] for row in rows])
    assert probabilities[:, 1] == pytest.approx([float(row["p_ship"]) for row in rows], abs=1e-4)
    assert run_cli("classify", "in.csv", "--classifier", "student", "-o", "again.csv")[0] == 0
    assert len(teacher.texts) == TEACHER_COUNT


def test_teacher_answers_the_kind_of_text_that_the_student_cannot_learn(teacher):
    texts = [*generate_texts(350), *(f"zzz qqq zzz qqq zzz qqq {index}" for index in range(150))]
    teacher.get_label = lambda text: random.Random(text).choice(LABELS) if "zzz" in text else get_label(text)
    write_texts(texts)
    callback = run_job()
    assert callback.has_message("that it is least sure of"), callback.messages
    rows = read_rows()
    assert np.mean([row["prediction"] == teacher.get_label(row["text"]) for row in rows]) > 0.87
    assert TEACHER_COUNT < len(teacher.texts) == [row["answered_by"] for row in rows].count("teacher") < 300


def test_worker_refers_rows_to_the_teacher(teacher):
    run_job(save="student")
    predictors = (item.get_loader().load_predictor() for item in (Classifier.load("student"), Classifier(LABELS)))
    packed = SerializedPredictor.pack(QuestionPredictor(next(predictors), 0, next(predictors), marks_source=True))
    answers = packed.unpack("cpu", SharedModel()).predict([{"text": "ship card late"}, {"text": "the 東京東京"}])
    assert answers.extras["answered_by"] == ["student", "teacher"]


def test_teacher_is_kept_if_the_student_cannot_learn(teacher):
    teacher.get_label = lambda text: random.Random(text).choice(LABELS)
    assert run_job().has_message("No student is used, since the teacher would have to answer")
    assert [(row["prediction"], row["answered_by"]) for row in read_rows()] == [
        (teacher.get_label(text), "teacher") for text in generate_texts(ROW_COUNT)
    ]
    assert sorted(teacher.texts) == sorted(generate_texts(ROW_COUNT))  # none twice


@pytest.mark.parametrize(
    ("texts", "settings", "reason"),
    [
        (generate_texts(150) * 3, {}, "fewer than 200 distinct"),
        (generate_texts(ROW_COUNT), {"none_of_these": True}, "`none_of_these`"),
    ],
)
def test_teacher_is_kept_without_training(texts, settings, reason):
    write_texts(texts)
    assert run_job(Classifier(LABELS, **settings)).has_message(reason)
    assert {row["answered_by"] for row in read_rows()} == {"teacher"}


def test_teacher_answers_rare_foreign_texts_and_nobody_empty_ones():
    foreign = [f"the 東京東京東京 {index}" for index in range(12)]
    write_texts([*generate_texts(ROW_COUNT), *foreign, ""])
    run_job()
    assert [row["answered_by"] for row in read_rows()[ROW_COUNT:]] == ["teacher"] * len(foreign) + [""]


def test_student_is_multilingual_for_foreign_texts(tiny_ensemble):
    write_texts([f"{text} 東京東京東京" for text in generate_texts(ROW_COUNT)])
    run_job(save="student")
    document = json.loads(Path("student/classifier.json").read_text())
    assert document["model"]["name"] == tiny_ensemble.multilingual_embedding.name


def test_interrupted_job_asks_the_teacher_nothing_twice(teacher):
    teacher.max_count = 70
    with pytest.raises(KeyboardInterrupt):
        run_job()
    teacher.max_count = None
    with pytest.raises(KeyboardInterrupt):
        classify_file(Classifier(LABELS), "in.csv", "out.csv", distill=True, callback=Recorder(interrupts=True))
    assert run_job().has_message("Resuming an earlier run")
    assert len(teacher.texts) == len(set(teacher.texts)) == TEACHER_COUNT
    assert sorted(row["text"] for row in read_rows() if row["answered_by"] == "teacher") == sorted(teacher.texts)
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


def test_student_learns_from_examples_and_corrects_shares_by_them():
    texts = [*generate_texts(60, seed=1), *(f"zzz qqq zzz qqq zzz {index}" for index in range(30))]
    labels = [*map(get_label, texts[:60]), *["film"] * 30]  # the teacher would say "ship"
    Path("examples.csv").write_text("text,label\n" + "".join(map("{},{}\n".format, texts, labels)))
    run_job(examples="examples.csv", save="student")
    student = Classifier.load("student")
    assert student.predict(["zzz qqq zzz qqq zzz 77"]).tolist() == ["film"]
    assert student.shares(generate_texts(100))["ship"].examples == 30


def test_each_question_has_its_own_student():
    run_job({"first": Classifier(LABELS), "second": Classifier(LABELS[::-1], seed=1)}, save="students")
    rows = read_rows()
    assert [row["first_answered_by"] for row in rows] != [row["second_answered_by"] for row in rows]
    assert np.mean([row["first"] == row["second"] == get_label(row["text"]) for row in rows]) > 0.95
    classify_file("students", "in.csv", "again.csv")
    assert np.mean([row["second"] == get_label(row["text"]) for row in read_rows("again.csv")]) > 0.95


@pytest.mark.parametrize(("seconds_per_batch", "hint_count"), [(0.001, 0), (1000, 1)])
def test_slow_job_suggests_distillation_once(seconds_per_batch, hint_count, monkeypatch):
    ticks = iter(range(10_000))
    monkeypatch.setattr(throughput, "monotonic", lambda: next(ticks) * seconds_per_batch)
    classify_file(Classifier(LABELS), "in.csv", "out.csv", callback=(callback := Recorder()))
    assert sum("`distill=True`" in message for message in callback.messages) == hint_count


def test_file_too_small_to_distil_gets_no_hint(monkeypatch):
    monkeypatch.setattr(throughput, "monotonic", iter(range(0, 100_000, 1000)).__next__)
    monitor = throughput.ThroughputMonitor(callback := Recorder(), None, can_distill=True)
    for _ in range(4):
        monitor.add_batch(10)
    for row_count in (distillation.MIN_TEXT_COUNT - 1, distillation.MIN_TEXT_COUNT):
        assert monitor.report_estimate(row_count) == 100 * row_count
    assert ["`distill=True`" in message for message in callback.messages] == [False, True]


def test_sparse_column_is_distilled(monkeypatch):
    monkeypatch.setattr(distillation, "get_pool_size", lambda label_count: 300)
    write_texts([cell for text in generate_texts(ROW_COUNT) for cell in (text, "", "")])
    assert run_job().has_message("learned from 90 texts")
