"""Compares commands that use a server with the same commands on the local model."""

import csv
import json

import pytest
import torch

import bothways
from bothways.io import writing

KEY = "sk-not-to-be-seen"
TEXTS = [f"{words} {number}" for number in range(6) for words in ("ship card", "the film was")]


@pytest.fixture
def url(serve, tmp_path, monkeypatch):
    server = serve("sglang")
    server.key = KEY
    monkeypatch.setenv("BOTHWAYS_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{text},{'up' if 'ship' in text else 'down'}\n" for text in TEXTS)
    (tmp_path / "in.csv").write_text("text,label\n" + rows)
    return server.url


@pytest.mark.parametrize("options", [["--adapt"], ["--examples", "in.csv", "--shots", 0, "--multi-label"]])
def test_classifier_fitted_on_server_is_saved_explained_and_run_locally(
    run_cli, url, tiny_directory, tmp_path, options
):
    outputs = ["-o", "out.csv", "--save", "kept", "--report", "page.html", "--telling-words", 1]
    code, _, err = run_cli("classify", "in.csv", "--labels", "up,down", "-m", url, *options, *outputs)
    assert code == 0, err
    assert KEY not in err
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    served = [float(row["p_up"]) for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]

    assert "names the server" in run_cli("classify", "in.csv", "--classifier", "kept")[2]
    explanation = json.loads(run_cli("explain", TEXTS[0], "--classifier", "kept", "-m", url, "--json")[1])
    assert explanation["probabilities"]["up"] == pytest.approx(served[0], abs=1e-3)
    local = bothways.Classifier.load("kept", tiny_directory).predict_proba(TEXTS)
    assert local[:, 1] == pytest.approx(served, abs=1e-3)


def test_task_file_with_server_requires_explicit_model(url, tiny_lm, tmp_path):
    (tmp_path / "task.toml").write_text(bothways.Task(["up", "down"], model=url, method="direct").to_toml())
    with pytest.raises(bothways.InputError, match="names the server"):
        bothways.Classifier(task="task.toml").predict(TEXTS[:1])
    served, local = (
        bothways.Classifier(task="task.toml", model=model).predict_proba(TEXTS) for model in (url, tiny_lm)
    )
    assert served == pytest.approx(local, abs=1e-3)
    grid = {"methods": "direct", "corrections": "none", "templates": "It was {label}."}
    assert bothways.compare(TEXTS, ["up", "down"] * 6, task="task.toml", model=url, **grid).model == url


def test_server_in_task_object_can_be_fitted_but_not_loaded_implicitly(url, tiny_lm, tmp_path):
    task = bothways.Task(["up", "down"], model=url, method="direct", shots=0)
    served, local = (
        bothways.Classifier(model=model, task=task).fit(TEXTS[:2], task.labels) for model in (None, tiny_lm)
    )
    assert served.predict_proba(TEXTS[2:4]) == pytest.approx(local.predict_proba(TEXTS[2:4]), abs=1e-3)
    served.save(tmp_path / "saved")
    with pytest.raises(bothways.InputError, match="names the server"):
        bothways.Classifier.load(tmp_path / "saved")


def test_job_resumes_on_nondeterministic_server_with_revision(run_cli, serve, tmp_path, monkeypatch):
    server = serve()
    server.model.lm_head.register_forward_hook(lambda layer, inputs, logits: logits + 0.2 * torch.randn_like(logits))
    (tmp_path / "file").touch()  # the scores of the reference set cannot be cached below it, so they vary too
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "file"))
    texts = [part for text in TEXTS for part in ("--text", text)]
    command = ["classify", *texts, "--labels", "up,down"]
    command += ["-m", f"{server.url}#revision=a", "-o", tmp_path / "out.csv"]

    def interrupt(write_bytes, columns, rows, *options):
        next(rows)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_delimited", interrupt)
        assert run_cli(*command)[0] == 130
    code, _, err = run_cli(*command)
    assert (code, "Resuming an earlier run" in err) == (0, True)
