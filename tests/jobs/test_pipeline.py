"""`bothways.classify_file`, called from Python."""

import csv
from collections import Counter
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose

import bothways
from bothways import Classifier, InputError, classify_file
from bothways.jobs.callback import JobCallback
from tests import tiny

LABELS = ["up", "down"]
TEXTS = [f"{words} {number}" for number in range(12) for words in ("ship card", "the film was")]


class Recorder(JobCallback):
    def __init__(self, *, interrupts=False):
        self.messages, self.texts, self.interrupts = [], [], interrupts

    def on_message(self, message):
        self.messages.append(message)

    on_warning = on_message

    def on_batch(self, batch):
        self.texts += [record["text"] for record in batch.records[0]]
        if self.interrupts:
            raise KeyboardInterrupt

    def has_message(self, text):
        return any(text in message for message in self.messages)


def write_csv(path, texts):
    rows = "".join(f"{text},a title,{'up' if 'ship' in text else 'down'}\n" for text in texts)
    Path(path).write_text("text,title,label\n" + rows)


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_probabilities(path, label="up"):
    return [float(row[f"p_{label}"]) for row in read_csv(path)]


def interrupt_job(classifier, input_path="in.csv", **options):
    """Stop a job after its first batch, and return whether it resumed an earlier one."""
    callback = Recorder(interrupts=True)
    with pytest.raises(KeyboardInterrupt):
        classify_file(classifier, input_path, "out.csv", callback=callback, **options)
    return callback.has_message("Resuming an earlier run")


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("in.csv", TEXTS)


@pytest.fixture
def classifier(tiny_lm):
    return Classifier(LABELS, tiny_lm, "direct")


def test_output_equals_that_of_command_and_nothing_is_printed(run_cli, classifier, tiny_directory, capsys):
    write_csv("in.csv", [*TEXTS, "", "..."])
    result = classify_file(classifier, Path("in.csv"), Path("python.csv"), telling_words=1)
    assert capsys.readouterr() == ("", "")
    options = "--labels", "up,down", "--method", "direct", "--telling-words", 1, "-m", tiny_directory
    assert run_cli("classify", "in.csv", *options, "-o", "command.csv")[0] == 0
    for actual, expected in zip(read_csv("python.csv"), read_csv("command.csv"), strict=True):
        for name in ("probability", "p_up", "p_down"):
            assert float(actual.pop(name) or 0) == pytest.approx(float(expected.pop(name) or 0), abs=1e-5)
        assert actual == expected
    counts = Counter(row["prediction"] for row in read_csv("python.csv"))
    assert (result.row_count, result.label_counts) == (26, {label: counts[label] for label in LABELS})
    assert (result.status_counts, result.is_complete) == ({"empty": 1, "no_words": 1}, True)
    assert result.shares["up"].estimate == pytest.approx(counts["up"] / 24, abs=1e-6)


def test_interrupted_job_resumes_and_callback_sees_every_row(classifier, tiny_lm, monkeypatch):
    monkeypatch.setattr(tiny_lm, "tokens_per_call", 1)
    assert not interrupt_job(classifier)
    assert not Path("out.csv").exists()
    classify_file(classifier, "in.csv", "out.csv", callback=(callback := Recorder()))
    assert callback.has_message("which finished 1 of 24 rows")
    assert callback.texts == TEXTS
    assert_allclose(read_probabilities("out.csv"), classifier.predict_proba(TEXTS)[:, 1], atol=1e-4)
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize(
    ("parameters", "options"),
    [
        ({"template": "It was {label}."}, {}),
        ({"min_probability": 0.9}, {}),
        ({"dtype": "bfloat16"}, {}),
        ({}, {"column": "title"}),
        ({}, {"telling_words": 1}),
        ({}, {"adapt": True}),
        ({}, {"input_path": "reversed.csv"}),
        ({}, {"input_path": "shorter.csv"}),
    ],
)
def test_other_job_neither_uses_nor_destroys_progress(tiny_directory, parameters, options):
    write_csv("reversed.csv", TEXTS[::-1])
    write_csv("shorter.csv", TEXTS[:-1])
    original = Classifier(LABELS, tiny_directory, "direct")
    interrupt_job(original)
    assert not interrupt_job(Classifier(LABELS, tiny_directory, "direct", **parameters), **options)
    assert interrupt_job(original)


def test_progress_is_not_used_with_slightly_different_model_of_same_name():
    tokenizer = tiny.build_byte_tokenizer()
    model = tiny.build_causal_model("llama", vocab_size=len(tokenizer), max_position_embeddings=256)

    def load_classifier():
        return Classifier(LABELS, bothways.load(model, tokenizer=tokenizer), "direct")

    def score_sentence():
        lm = load_classifier().model
        return lm.score(lm.requests([("Rain is likely", " in the north today.")]))[0]

    assert [interrupt_job(load_classifier()) for _ in range(2)] == [False, True]
    original_scores = score_sentence()
    with torch.no_grad():
        while abs(score_sentence() - original_scores).mean() < 0.05:  # within the tolerance for a saved classifier
            model.lm_head.weight *= 1.01
    assert not interrupt_job(load_classifier())


def test_examples_fit_copy_and_give_labels_shares_report_and_round(tiny_lm):
    write_csv("examples.csv", TEXTS[:20])
    classifier = Classifier(model=tiny_lm, method="direct", shots=0)
    parameters = dict(vars(classifier))
    outputs = {"report": Path("page.html"), "to_label": Path("round.csv"), "to_label_rows": 3, "save": Path("saved")}
    result = classify_file(classifier, "in.csv", "out.csv", examples=Path("examples.csv"), **outputs)
    assert not hasattr(classifier, "classes_")
    assert classifier.get_params(deep=False) == parameters
    expected = classifier.fit(TEXTS[:20], LABELS * 10)
    assert_allclose(read_probabilities("out.csv"), expected.predict_proba(TEXTS)[:, 1], atol=1e-3)
    assert_allclose(Classifier.load("saved").predict_proba(TEXTS), expected.predict_proba(TEXTS), atol=1e-3)
    assert result.shares["up"].estimate == pytest.approx(expected.shares(TEXTS)["up"].estimate)
    assert "A corrected share" in Path("page.html").read_text()
    assert "bothways.classify_file" in Path("page.html").read_text()
    assert len(selected := {row["text"] for row in read_csv(result.to_label_path)}) == 3
    assert selected < set(TEXTS[20:])


def test_fitted_classifier_is_used_as_fitted(classifier):
    classifier.set_params(shots=0).fit(TEXTS[:20], LABELS * 10)
    classify_file(classifier, "in.csv", "out.csv")
    assert_allclose(read_probabilities("out.csv"), classifier.predict_proba(TEXTS)[:, 1], atol=1e-4)
    for options, message in [({"examples": "in.csv"}, "Leave out `examples`"), ({"adapt": True}, "`adapt`")]:
        with pytest.raises(InputError, match=message):
            classify_file(classifier, "in.csv", "out.csv", **options)


def test_adaptation_uses_input_texts_and_leaves_classifier_unchanged(classifier, tiny_lm):
    zero_shot = classifier.predict_proba(TEXTS)
    classify_file(classifier, "in.csv", "out.csv", adapt=True)
    adapted = Classifier(LABELS, tiny_lm, "direct").fit(TEXTS).predict_proba(TEXTS)
    assert_allclose(read_probabilities("out.csv"), adapted[:, 1], atol=1e-3)
    assert_allclose(classifier.predict_proba(TEXTS), zero_shot)


@pytest.mark.parametrize("labels", [[10, 2], [2, 1.5, 1]])
def test_saved_classifier_keeps_numeric_classes(tiny_lm, labels):
    classify_file(Classifier(labels, tiny_lm, "direct"), "in.csv", "out.csv", save="saved")
    assert Classifier.load("saved").classes_.tolist() == sorted(labels)


def test_truncation_is_counted_and_warned_of(classifier):
    write_csv("in.csv", ["short", "long " * 400])
    assert classify_file(classifier, "in.csv", "out.csv").status_counts == {"chunked": 1}
    with pytest.warns(UserWarning, match='1 of 2 rows. To read all of each text, give `overflow="pieces"`') as caught:
        result = classify_file(classifier.set_params(overflow="shorten"), "in.csv", "out.csv")
    assert (result.status_counts, caught[0].filename) == ({"truncated": 1}, __file__)


@pytest.mark.parametrize("options", [{}, {"examples": "in.csv"}], ids=["predicting", "fitting"])
def test_os_error_of_model_keeps_its_cause(classifier, tiny_lm, monkeypatch, options):
    def fail(*arguments):
        raise OSError(5, "Input/output error", "model.safetensors")

    for name in ("score", "score_with_states"):
        monkeypatch.setattr(tiny_lm.scorer, name, fail)
    with pytest.raises(OSError, match=r"model\.safetensors"):
        classify_file(classifier.set_params(shots=0), "in.csv", "out.csv", **options)


@pytest.mark.parametrize(
    ("output_path", "options", "message"),
    [
        ("in.csv", {}, "Give `output_path` another name"),
        ("out.csv", {"report": "page.pdf"}, "`report` writes a .html file"),
        ("out.csv", {"to_label": "r.csv", "to_label_rows": 0}, "`to_label_rows` cannot be 0"),
        ("out.csv", {"column": "body"}, "no column 'body'"),
        ("out.csv", {"telling_words": 99}, "`telling_words` cannot be 99"),
        ("out.csv", {"workers": 0}, "`workers` cannot be 0"),
    ],
)
def test_invalid_argument_fails_before_model_loads(output_path, options, message):
    with pytest.raises(InputError, match=message):
        classify_file(Classifier(LABELS, "/no/such/model"), "in.csv", output_path, **options)
