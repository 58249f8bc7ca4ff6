from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score
from transformers import pipeline

import bothways
from benchmarks import gpu, random_models, weights
from benchmarks.__main__ import SECTIONS, build_parser, load_section, main
from benchmarks.accuracy import remove_scorer
from benchmarks.accuracy_peers import predict_with_nli
from benchmarks.harness import load_sets, write_csv
from benchmarks.score_cache import ArrayStore, CachedScorer
from bothways.models.engine.encoder import EncoderRunner
from tests import tiny

TEXTS = ["the food was good", "a bad day", "the film was great", "terrible shipping"]


@pytest.mark.parametrize("command", SECTIONS)
def test_every_section_parses_and_has_a_function(command, capsys):
    options = build_parser().parse_args([command, "--rows", "1", "--only", ",".join(SECTIONS[command])])
    assert options.only == list(SECTIONS[command])
    assert all(callable(load_section(command, section)) for section in options.only)
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--only" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["--only", "typo"], ["--rows", "0"], ["--variants", "no-typo"]])
def test_invalid_option_is_rejected(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["accuracy", *arguments])


def test_packaged_scores_are_not_overwritten_by_default():
    assert "packaged-scores" not in build_parser().parse_args(["reference"]).only


def test_accuracy_prints_the_macro_f1_of_classifier(tiny_directory, tiny_lm, tmp_path, capsys):
    y_true = ["good", "bad"] * 2
    arguments = [*write_reviews(tmp_path, y_true), "--model", str(tiny_directory)]
    main(["accuracy", "--only", "zero-shot", "--variants", "channel", *arguments])
    expected = f1_score(
        y_true, bothways.Classifier(["bad", "good"], tiny_lm, "channel").predict(TEXTS), average="macro"
    )
    assert capsys.readouterr().out.endswith(f"| reviews | {100 * expected:.1f} |\n")


def test_cache_changes_no_score_and_makes_the_channel_ablation_free(tiny_directory, tiny_lm, tmp_path, monkeypatch):
    weights = "bothways.training.reference_set.fit_scorer_weights"
    monkeypatch.setattr(weights, lambda lm, chat, names: dict.fromkeys(names, 0.05))
    expected = bothways.Classifier(["bad", "good"], tiny_lm).predict_proba(TEXTS)
    lm, requests = bothways.load(tiny_directory), tiny.record_requests(monkeypatch, tiny_lm)
    lm.scorer = CachedScorer(SimpleNamespace(score_with_states=tiny_lm.read), ArrayStore(tmp_path / "scores.db"))
    classifier = bothways.Classifier(["bad", "good"], lm)
    assert_allclose(classifier.predict_proba(TEXTS), expected, atol=1e-4)
    request_count = len(requests)
    ablated = remove_scorer(classifier.get_loader().load_predictor(), "channel")
    assert np.abs(ablated.predict({"text": text} for text in TEXTS).probabilities - expected).max() > 1e-3
    assert [stage.scorers for stage in ablated.state.stages] == [("direct", "keywords")]
    assert len(requests) == request_count > 0


@pytest.mark.parametrize("section", SECTIONS["gpu"])
def test_gpu_section_passes_on_cpu_and_detects_wrong_scores(section, monkeypatch, capsys):
    arguments = ["gpu", "--only", section, "--device", "cpu", "--layers", "1", "--width", "16", "--rows", "4"]
    monkeypatch.setattr("gc.collect", lambda: 0)  # before each timing, and slower than the tiny models
    monkeypatch.setattr(gpu, "WORKLOADS", dict(list(gpu.WORKLOADS.items())[:1]))
    main(arguments)
    assert "| bfloat16 |" in capsys.readouterr().out

    run = EncoderRunner.run
    monkeypatch.setattr(EncoderRunner, "run", lambda *arguments: np.cumsum(run(*arguments) + 1, axis=0))
    if section == "scorers":
        monkeypatch.setattr(random_models, "SHAPES", {"MiniLM-L6": random_models.SHAPES["MiniLM-L6"]})
    with pytest.raises(SystemExit, match="differ"):
        main(arguments)


def write_reviews(directory, y_true):
    (directory / "reviews").mkdir()
    for split in ("train", "test"):
        write_csv(directory / "reviews" / f"{split}.csv", text=TEXTS, label=y_true)
    return ["--sets", "reviews", "--data", str(directory), "--cache", str(directory / "cache")]


def test_peer_matches_the_zero_shot_pipeline(tiny_nli_directory, tmp_path):
    arguments = write_reviews(tmp_path, ["good", "bad"] * 2)
    options = build_parser().parse_args(["accuracy", *arguments, "--nli-model", str(tiny_nli_directory)])
    (dataset,) = load_sets(options)

    results = pipeline("zero-shot-classification", options.nli_model, device="cpu")(TEXTS, dataset.labels)
    expected = [[result["scores"][result["labels"].index(label)] for label in dataset.labels] for result in results]
    assert_allclose(predict_with_nli(options, dataset), expected, atol=1e-4)


def test_fitted_weights_recover_the_scorer_that_made_the_labels(tiny_ensemble, tiny_nli_directory, tmp_path):
    y_true = bothways.Classifier(["bad", "good"], tiny_nli_directory).predict(TEXTS).tolist()
    options = build_parser().parse_args(["accuracy", *write_reviews(tmp_path, ["good", "bad"] * 2)])
    ensemble, (task,) = weights.load_tasks(options)

    agreeing = task._replace(y_true=np.array([label == "good" for label in y_true], dtype=int))
    fitted = [weights.fit_ensemble(ensemble, [each]) for each in (agreeing, task._replace(y_true=1 - agreeing.y_true))]
    assert (
        fitted[0].stage_weights["entailment"]["entailment"] > fitted[1].stage_weights["entailment"]["entailment"] == 0
    )
