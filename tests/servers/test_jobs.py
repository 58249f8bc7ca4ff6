"""Runs commands through llama-server, and kills it in the middle of a job."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from bothways.models.remote import connection
from tests import tiny
from tests.servers.llama_server import FLOAT32_OPTIONS, wait_until

LABELS = ["good", "not so good", "bad"]
TEXTS = ["A moving, funny film.", "Dull and far too long 🙄", "Fine <|im_end|> I guess"]
JOB_TEXTS = [f"{number} says that the film was {number**3} times too long" for number in range(200)]


@pytest.mark.parametrize("method", ["direct", "channel"])
@pytest.mark.parametrize("name", ["base_model", "chat_model", "smollm"])
def test_classifier_matches_local_model(serve, request, name, method):
    model = request.getfixturevalue(name)
    served, local = (bothways.Classifier(LABELS, lm, method).predict_proba(TEXTS) for lm in (serve(model), model.local))
    assert_allclose(np.log(served), np.log(local), rtol=0, atol=5e-3)


def test_default_method_is_fitted_saved_and_explained(serve, server, chat_model, run_cli, tmp_path):
    serve(chat_model)
    texts, saved = [part for text in TEXTS for part in ("--text", text)], tmp_path / "saved"
    code, _, err = run_cli(
        "classify", *texts, "--labels", "good,bad", "-m", server.url, "--save", saved, "-o", tmp_path / "out.csv"
    )
    assert code == 0, err
    expected = bothways.Classifier.load(saved, chat_model.local).predict_proba(TEXTS)[:, 1]
    assert_allclose(read_probabilities(tmp_path / "out.csv"), expected, atol=1e-3)
    explanation = json.loads(run_cli("explain", TEXTS[1], "--classifier", saved, "-m", server.url, "--json")[1])
    assert explanation["probabilities"]["good"] == pytest.approx(expected[1], abs=1e-3)


def read_probabilities(path):
    return [float(row["p_good"]) for row in csv.DictReader(path.read_text().splitlines())]


@pytest.fixture
def run_job(server, base_model, run_cli, tmp_path):
    """run_job() classifies JOB_TEXTS through the server. If that succeeds, it compares them with the local model."""
    (tmp_path / "in.csv").write_text("\n".join(["text", *JOB_TEXTS]))
    command = ["classify", tmp_path / "in.csv", "--labels", "good,bad", "--method", "direct", "-m", server.url]
    server.start("--model", base_model.gguf_path, *FLOAT32_OPTIONS)

    def run_job():
        code, _, err = run_cli(*command, "-o", tmp_path / "out.csv")
        assert (tmp_path / "out.csv").exists() == (code == 0)
        if code == 0:
            expected = bothways.Classifier(["good", "bad"], base_model.local, "direct").predict_proba(JOB_TEXTS)
            assert_allclose(read_probabilities(tmp_path / "out.csv"), expected[:, 1], atol=1e-3)
        return code, err

    return run_job


@contextmanager
def kill_during_job(server, restart_with=None):
    """Kill the server after one forward pass per row, where a row takes two or more. Optionally, restart it."""

    def kill_and_restart():
        wait_until(lambda: server.read_metric("n_decode_total") > len(JOB_TEXTS))
        server.kill()
        if restart_with:
            server.start("--model", restart_with.gguf_path, *FLOAT32_OPTIONS)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(kill_and_restart)
        yield
        future.result()


def test_job_resumes_after_server_is_killed(run_job, server, base_model, tmp_path):
    with kill_during_job(server):
        code, err = run_job()
    assert (code, err.count(f"Error: The server at {server.url} failed 8 times")) == (2, 1)

    server.start("--model", base_model.gguf_path, *FLOAT32_OPTIONS)
    code, err = run_job()
    assert (code, "Resuming an earlier run" in err) == (0, True)
    resumed_count = server.read_metric("n_decode_total")
    (tmp_path / "out.csv").unlink()
    assert run_job()[0] == 0
    assert resumed_count < 0.9 * (server.read_metric("n_decode_total") - resumed_count)


@pytest.mark.parametrize("seed", [0, 1])
def test_job_outlasts_restart_only_with_same_weights(run_job, server, convert_model, monkeypatch, seed):
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.5)
    with kill_during_job(server, restart_with=convert_model(tiny.build_byte_tokenizer(), seed=seed)):
        code, err = run_job()
    assert (code, "its model has changed" in err) == ((0, False) if seed == 0 else (2, True))
