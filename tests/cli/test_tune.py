import json

import numpy as np
import pytest

from bothways import Classifier
from bothways.errors import InputError
from tests import tiny
from tests.evaluation.samples import TEXTS, Y_TRUE, write_csv


@pytest.fixture
def file(tmp_path):
    return write_csv(tmp_path / "labelled.csv", [*zip(TEXTS, Y_TRUE, strict=True), ("the end", "")])


@pytest.mark.parametrize("tuning", ["prompt", "head"])
def test_saved_directory_matches_classifier_fitted_in_python(tuning, run_cli, file, tiny_directory, tiny_lm):
    directory = file.parent / "tuned"
    exit_code, stdout, stderr = run_cli(
        "tune", file, "-o", directory, "-m", tiny_directory, "--tuning", tuning, "--steps", 3, "--json"
    )
    assert exit_code == 0, stderr
    result = json.loads(stdout)
    assert (result["examples"], len(result["losses"])) == ({"bad": 8, "good": 16, "so so": 8}, 3)
    assert f"Step 3: loss {result['losses'][2]:.3f}" in stderr
    assert "Left out 1 row(s)" in stderr
    expected = Classifier(model=tiny_lm, tuning=tuning, steps=3).fit(TEXTS, Y_TRUE).predict_proba(TEXTS)
    np.testing.assert_allclose(Classifier.load(directory).predict_proba(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("tuning", ["prompt", "head", "transformation"])
def test_tuned_weights_reject_other_model_of_same_shape(tuning, run_cli, file, tiny_directory, tmp_path):
    assert (
        run_cli("tune", file, "-o", tmp_path / "tuned", "-m", tiny_directory, "--tuning", tuning, "--steps", 1)[0] == 0
    )
    other = tiny.build_language_model(tiny.build_byte_tokenizer(), seed=1, max_position_embeddings=256)
    with pytest.raises(InputError, match="gives other scores"):
        Classifier.load(tmp_path / "tuned", model=other).predict(TEXTS)


def test_default_is_channel_prompt_tuning(run_cli, file, tiny_directory, tmp_path):
    (tmp_path / "task.toml").write_text('labels = ["bad", "good", "so so", "odd"]\ndraw = "all"')
    options = "--steps", 2, "--task", tmp_path / "task.toml"
    exit_code, stdout, stderr = run_cli("tune", file, "-o", tmp_path / "tuned", "-m", tiny_directory, *options)
    assert exit_code == 0, stderr
    assert stdout.startswith("Channel prompt tuning")
    assert "No example has the label 'odd'" in stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "labelled.csv"], "is a file"),
        (["-o", "out", "--tuning", "head", "--method", "channel"], "its method is direct"),
        (["-o", "out", "--steps", "0"], "steps cannot be 0"),
        (["-o", "out", "--labels", "good,bad"], "Unknown labels"),
        (["-o", "out", "--column", "label"], "holds the true labels"),
        (["-o", "out", "--shots", "99"], "--shots 99 exceeds"),
    ],
)
def test_invalid_option_is_reported_before_model_loads(options, message, run_cli, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exit_code, stdout, stderr = run_cli("tune", file.name, "--model", tmp_path, *options)
    assert (exit_code, stdout) == (2, "")
    assert message in stderr
    assert list(tmp_path.iterdir()) == [file]
