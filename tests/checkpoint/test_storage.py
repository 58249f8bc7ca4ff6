"""A saved classifier gives the same predictions from Python and the command line, or is refused."""

import json
import shutil

import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from bothways import Classifier, InputError
from tests import tiny

TEXTS = [f"zq{number} {word}" for number, word in enumerate(["film", "food", "card", "ship"] * 3)]
NEW_TEXTS = ["the film was good", "a day in New York City"]


@pytest.fixture
def directory(tiny_t5, tmp_path):
    Classifier(["b", "a"], tiny_t5).fit(TEXTS, ["a", "b"] * 6).save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize(
    ("labels", "settings", "is_labelled", "shot_count"),
    [
        (["spam", "ham", "eggs"], {}, True, 0),
        ([12, 1, 3], {"prior": [1, 2, 3]}, False, 0),
        ([True, False], {"shots": 2}, True, 2),
        (["b", "a"], {"method": "channel", "shots": 3, "correction": "batch"}, True, 3),
        (["b", "a"], {"tuning": "prompt", "steps": 2}, True, 0),
        (["b", "a"], {"tuning": "head", "steps": 2, "shots": 2}, True, 2),
        (["b", "a"], {"multi_label": True}, True, 0),
    ],
)
def test_checkpoint_round_trips_through_command_line_and_stores_only_demonstration_texts(
    labels, settings, is_labelled, shot_count, tiny_lm, run_cli, tmp_path
):
    y_true, first, second = (labels * 6)[:12], tmp_path / "first", tmp_path / "second"
    fitted = Classifier(labels, tiny_lm, **settings).fit(TEXTS, y_true if is_labelled else None)
    fitted.save(first)
    expected = fitted.predict_proba(NEW_TEXTS)
    options = ["--text", NEW_TEXTS[0], "--text", NEW_TEXTS[1], "--json", "--classifier", first, "--save", second]
    exit_code, stdout, stderr = run_cli("classify", *options)
    assert exit_code == 0, stderr
    printed = [[json.loads(line)[f"p_{label}"] for label in fitted.classes_] for line in stdout.splitlines()]
    assert_allclose(printed, expected, rtol=1e-3)

    loaded = Classifier.load(second, tiny_lm)
    assert_allclose(loaded.predict_proba(NEW_TEXTS), expected, atol=1e-5)
    assert loaded.predict(NEW_TEXTS).tolist() == fitted.predict(NEW_TEXTS).tolist()
    assert (loaded.quantity, loaded.choices()) == (fitted.quantity, fitted.choices())
    content = b"".join(path.read_bytes() for path in first.iterdir())
    is_stored = [text.encode() in content for text in TEXTS]
    assert sum(is_stored) == max(shot_count, fitted.choices().demonstrations)
    # To score a demonstration, a correction is fitted again, which needs texts that the checkpoint does not store.
    weights = [not stored for stored in is_stored] if "correction" in settings else None
    assert loaded.score(TEXTS, y_true, weights) == fitted.score(TEXTS, y_true, weights)


@pytest.mark.parametrize("adapt", [False, True])
def test_command_line_fits_same_classifier_as_python(adapt, tiny_t5_directory, tiny_t5, run_cli, tmp_path):
    y_true, path = ["spam", "ham", "eggs"] * 4, tmp_path / "rows.csv"
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in zip(TEXTS, y_true, strict=True)))
    options = ["--save", tmp_path / "saved", *(["--adapt"] if adapt else ["--examples", path])]
    exit_code, _, stderr = run_cli("classify", path, "--labels", "spam,ham,eggs", "-m", tiny_t5_directory, *options)
    assert exit_code == 0, stderr
    fitted = Classifier(y_true[:3], tiny_t5).fit(TEXTS, None if adapt else y_true)
    loaded = Classifier.load(tmp_path / "saved")
    assert_allclose(loaded.predict_proba(NEW_TEXTS), fitted.predict_proba(NEW_TEXTS), atol=1e-3)
    assert loaded.predict(NEW_TEXTS).tolist() == fitted.predict(NEW_TEXTS).tolist()
    assert loaded.choices().accuracy == fitted.choices().accuracy


def test_moved_model_is_accepted_and_different_model_is_refused(
    directory, tiny_t5, tiny_t5_directory, tiny_lm, tmp_path
):
    moved = shutil.copytree(tiny_t5_directory, tmp_path / "moved")
    expected = Classifier.load(directory, tiny_t5).predict_proba(NEW_TEXTS)
    assert_allclose(Classifier.load(directory, moved).predict_proba(NEW_TEXTS), expected, atol=1e-5)
    retrained = tiny.build_encoder_decoder("t5", 1, vocab_size=tiny_t5.vocabulary_size, feed_forward_proj="gated-gelu")
    retrained.save_pretrained(moved)
    for model in (moved, tiny_lm):
        with pytest.raises(InputError, match="gives other scores"):
            Classifier.load(directory, model).predict(NEW_TEXTS)


def test_tuned_head_is_refused_with_different_model(tiny_lm, tmp_path):
    Classifier(["a", "b"], tiny_lm, tuning="head", steps=1).fit(TEXTS, ["a", "b"] * 6).save(tmp_path)
    assert "Infinity" not in (tmp_path / "classifier.json").read_text()
    other_lm = tiny.build_language_model(tiny.build_byte_tokenizer(), seed=1, max_position_embeddings=256)
    with pytest.raises(InputError, match="gives other scores"):
        Classifier.load(tmp_path, other_lm).predict(NEW_TEXTS)


@pytest.mark.parametrize(
    ("pattern", "edit", "message"),
    [
        ("*.json", None, "no classifier.json"),
        ("*.json", lambda content: content[:14], "damaged"),
        ("*.json", lambda content: b"[]", "damaged"),
        ("*.json", lambda content: content.replace(b'"version": 4', b'"version": 5'), "version 5.*Upgrade"),
        ("*.json", lambda content: content.replace(b'"labels": [', b'"labels": ["c",'), "damaged"),
        ("*.safetensors", None, "damaged"),
        ("*.safetensors", lambda content: content[:-1], "weights have changed"),
    ],
)
def test_damaged_or_newer_checkpoint_is_refused(pattern, edit, message, directory, tiny_t5):
    (path,) = directory.glob(pattern)
    if edit:
        path.write_bytes(edit(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        Classifier.load(directory, tiny_t5)


def test_save_replaces_checkpoint_and_keeps_other_files(directory, tiny_t5):
    (directory / "notes.txt").write_text("unrelated")
    Classifier(["x", "y"], tiny_t5).save(directory)
    assert sorted(path.suffix for path in directory.iterdir()) == [".json", ".safetensors", ".txt"]
    assert Classifier.load(directory).classes_.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("name", "value", "option"),
    [("labels", ["a", "c"], "a,c"), ("method", "direct", "direct"), ("question", "mood", "mood"), ("shots", 1, 1)],
)
def test_setting_that_training_depends_on_cannot_change(name, value, option, directory, tiny_t5, run_cli):
    with pytest.raises(InputError, match=f"another value of `{name}`"):
        Classifier.load(directory, tiny_t5).set_params(**{name: value}).predict(NEW_TEXTS)
    exit_code, _, stderr = run_cli("classify", "--text", "a", "--classifier", directory, f"--{name}", option)
    assert exit_code == 2
    assert f"another value of --{name}" in stderr


def test_min_probability_changes_without_refitting(directory, tiny_t5):
    loaded = Classifier.load(directory, tiny_t5)
    expected = loaded.predict_proba(NEW_TEXTS)
    assert loaded.set_params(min_probability=1.0).predict(NEW_TEXTS).tolist() == [None, None]
    assert_allclose(loaded.predict_proba(NEW_TEXTS), expected, atol=1e-5)


def test_loaded_classifier_refits_with_saved_model_and_settings(tiny_t5, tmp_path, monkeypatch):
    y_true, loaded_names = [3, 1] * 6, []
    original = Classifier([3, 1], tiny_t5, shots=2, question="mood").fit(TEXTS[:6], y_true[:6])
    original.save(tmp_path)
    expected = original.fit(TEXTS, y_true).predict_proba(NEW_TEXTS)
    monkeypatch.setattr("bothways.training.loader.load_model", lambda model, **_: loaded_names.append(model) or tiny_t5)
    loaded = Classifier.load(tmp_path)
    loaded.predict(NEW_TEXTS)
    for classifier in (clone(loaded), loaded):
        assert_allclose(classifier.fit(TEXTS, y_true).predict_proba(NEW_TEXTS), expected, atol=1e-4)
    assert loaded_names == [tiny_t5.name]
