import json
import re
import shutil
import sys
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, InputError, Task
from bothways.evaluation.reproduce import ablations, noisy_channel
from bothways.evaluation.reproduce.public_sets import SETS, load_benchmark
from bothways.evaluation.reproduce.runner import execute_runs
from bothways.evaluation.reproduce.store import RunStore
from bothways.prompts.executor import PromptExecutor
from bothways.training.fit import fit_classifier
from tests import tiny
from tests.evaluation.samples import POLARITIES, REVIEWS, build_counting_model, write_csv, write_sst2


@pytest.fixture
def data(tmp_path):
    return write_sst2(tmp_path / "data")


@pytest.fixture
def run_reproduce(run_cli, tiny_directory, tmp_path):
    def run_reproduce(*arguments, model=tiny_directory):
        options = "--model", model, "--keep", tmp_path / "runs", "--shots", 2, "--seeds", 2, "--json"
        exit_code, stdout, stderr = run_cli("reproduce", *arguments, *options)
        assert exit_code == 0, stderr
        return json.loads(stdout)

    return run_reproduce


def list_file_versions(directory):
    """Writing a run replaces its file, which changes the inode."""
    return {(path.name, path.stat().st_ino) for path in directory.glob("*.json")}


@pytest.mark.parametrize("case_index", range(9))
def test_protocol_matches_losses_of_authors_code(shared_directory, gpt2, case_index):
    """On the shortest text of each case."""
    case = json.loads((shared_directory / "golden" / "min2022-gpt2.json").read_text())["cases"][case_index]
    row = min(range(len(case["texts"])), key=lambda index: len(case["texts"][index]))
    words, templates, max_tokens, _ = SETS[case["task"]]
    (template,) = (text for text in templates if [text.format(label=w) for w in words.values()] == case["verbalizers"])
    examples = [{"text": entry["text"], "label": list(words)[entry["label"]]} for entry in case["demonstrations"]]
    protocol = noisy_channel.get_protocol(case["setting"], max_tokens)
    task = Task(list(words), words=words, template=template, examples=examples, draw="all", **protocol)
    predictors = {
        name: fit_classifier(PromptExecutor(gpt2), task.to_config().replace(**settings), task.to_dataset())
        for name, settings in noisy_channel.METHODS.items()
    }
    for name in ("channel", "direct"):
        logits = predictors[name].score_records([{"text": case["texts"][row]}]).logits
        assert_allclose(-logits[0], case[name][row], rtol=0, atol=1e-3)
    corrected, expected = predictors["direct++"], np.ravel(case["direct_content_free"])
    assert_allclose(-corrected.score_records([{"text": "N/A"}]).logits[0], expected, rtol=0, atol=1e-3)
    assert np.ptp(corrected.state.calibration_bias + expected) <= 1e-3


def test_every_public_set_loads(shared_directory):
    assert [len(load_benchmark(name, shared_directory / "data", 5).y_true) for name in SETS] == [5] * 7


def test_grid_runs_match_classifier(run_reproduce, data, tiny_lm):
    output = run_reproduce("noisy-channel", "--data", data, "--sets", "sst2")
    assert [summary["runs"] for summary in output["summary"]] == [4] * 3 + [8] * 6
    grid = noisy_channel.plan_runs(load_benchmark("sst2", data, None), noisy_channel.SETTINGS, [13, 21], 2)
    texts, labels = zip(*REVIEWS[30:], strict=True)
    expected = [Classifier(task=run.task, model=tiny_lm).score(texts, labels) for run in grid]
    assert [run["accuracy"] for run in output["runs"]] == expected
    last = [run["accuracy"] for run in output["runs"] if (run["setting"], run["method"]) == ("ensemble", "channel")]
    assert (output["summary"][-1]["mean"], output["summary"][-1]["worst"]) == (pytest.approx(np.mean(last)), min(last))


def test_grid_scores_each_request_once_and_reports_all_rows(data, tiny_lm):
    lm, counts = build_counting_model(tiny_lm), []
    grid = list(noisy_channel.plan_runs(load_benchmark("sst2", data, None), ["zero-shot", "concat"], [1], 2))
    list(execute_runs(lm, grid, advance=counts.append))
    assert set(lm.scorer.request_counts.values()) == {1}
    assert sum(counts) == 10 * len(grid)


def test_protocol_scores_punctuation_and_truncates_long_text(tiny_lm, tmp_path):
    """By default a classifier would leave the first text unlabelled, and read the others in chunks."""
    texts = ["*", "q" * 300 + " good", "q" * 300 + " bad film"]
    data = write_sst2(tmp_path, test_rows=[(text, "negative") for text in texts])
    grid = noisy_channel.plan_runs(load_benchmark("sst2", data, None), ["zero-shot"], [], 2, template_count=1)
    for _, predictions in execute_runs(tiny_lm, grid):
        assert (predictions.y_pred >= 0).all()
        assert predictions.confidence[1] == pytest.approx(predictions.confidence[2], abs=1e-6)


def test_interrupted_grid_resumes(data, tiny_lm, tmp_path):
    grid = list(noisy_channel.plan_runs(load_benchmark("sst2", data, None), ["concat"], [1], 2))
    store = RunStore(tmp_path / "runs")
    list(islice(execute_runs(tiny_lm, grid, store), 5))
    next(store.directory.iterdir()).write_text('{"accur')
    before = list_file_versions(store.directory)
    resumed = [result for result, _ in execute_runs(tiny_lm, grid, store)]
    after = list_file_versions(store.directory)
    assert (len(before & after), len(after)) == (4, len(grid))
    assert resumed == [result for result, _ in execute_runs(tiny_lm, grid)]


def test_runs_are_not_reused_for_other_model_rows_or_options(run_reproduce, data, tiny_directory, tmp_path):
    model = shutil.copytree(tiny_directory, tmp_path / "model")

    def count_new_runs(*options):
        before = list_file_versions(tmp_path / "runs")
        run_reproduce("demonstrations", "--data", data, "--sets", "sst2", "--settings", "gold", *options, model=model)
        return len(list_file_versions(tmp_path / "runs") - before)

    assert [count_new_runs(*options) for options in [(), (), ("--rows", 5), ("--dtype", "bfloat16")]] == [4, 0, 4, 4]
    write_csv(data / "sst2/test.csv", [(text, "negative") for text, _ in REVIEWS[30:]])
    assert count_new_runs() == 4
    write_csv(data / "sst2/train.csv", [(text.upper(), label) for text, label in REVIEWS[:30]])
    assert count_new_runs() == 4
    tiny.build_causal_model("llama", seed=1, vocab_size=512, max_position_embeddings=256).save_pretrained(model)
    assert count_new_runs() == 4


def test_set_loads_through_datasets_library(tmp_path, monkeypatch):
    """The library reads a local directory with the layout of the hub's copy: sorted, with integer labels."""
    import datasets

    for split, rows in (("train", REVIEWS[:20]), ("test", REVIEWS[20:])):
        encoded = sorted(((text, POLARITIES.index(label)) for text, label in rows), key=lambda row: row[1])
        write_csv(tmp_path / SETS["mr"].source.name / f"{split}.csv", encoded)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    benchmark = load_benchmark("mr", None, 10)
    rows = zip(benchmark.records, benchmark.y_true, strict=True)
    assert {(record["text"], POLARITIES[label]) for record, label in rows} < set(REVIEWS[20:])
    assert set(benchmark.y_true) == {0, 1}
    assert {tuple(example.values()) for example in benchmark.task.examples} == set(REVIEWS[:20])


def test_missing_extra_names_install_command(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    exit_code, _, stderr = run_cli("reproduce", "noisy-channel")
    assert exit_code == 2
    assert "pip install 'datasets>=" in stderr


@pytest.mark.parametrize("rare", [0, 1, 8])
def test_rare_fixes_count_of_first_label(rare, data):
    run = next(noisy_channel.plan_runs(load_benchmark("sst2", data, None), ["concat"], [13], 8, rare=rare))
    assert Counter(example["label"] for example in run.task.examples) == Counter(negative=rare, positive=8 - rare)


@pytest.mark.parametrize(("shots", "rare", "message"), [(4, 5, "`rare=5` exceeds"), (20, 0, "too few training rows")])
def test_impossible_sample_is_rejected(shots, rare, message, data):
    with pytest.raises(InputError, match=message):
        load_benchmark("sst2", data, None).sample_examples(shots, 13, rare)


def test_ablations_run_on_custom_file_of_pairs(run_reproduce, tmp_path):
    rows = [(text, "so", label) for text, label in REVIEWS]
    file = write_csv(tmp_path / "pairs.csv", rows, ("premise", "claim", "Label"))
    summaries = run_reproduce("demonstrations", file, "--template", "{premise} {claim}? {label}.")["summary"]
    assert [(summary["setting"], summary["method"]) for summary in summaries] == [
        (setting, method) for setting in ablations.SETTINGS for method in ("direct", "channel")
    ]
    assert {summary["rows"] for summary in summaries} == {30}  # ten are held out as examples


def test_table_matches_json(run_cli, data, tiny_directory, tmp_path):
    options = "--data", data, "--sets", "sst2", "--settings", "zero-shot", "-m", tiny_directory, "--keep", tmp_path
    summaries = json.loads(run_cli("reproduce", "noisy-channel", *options, "--json")[1])["summary"]
    numbers = re.findall(r"\d+\.\d", run_cli("reproduce", "noisy-channel", *options)[1].splitlines()[-1])
    assert numbers == [f"{100 * summary[name]:.1f}" for summary in summaries for name in ("mean", "worst")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sets", "imdb"], "Choose among: sst2"),
        (["--sets", "trec"], "trec/train.csv"),
        (["--settings", "few-shot"], "Choose among: zero-shot"),
        (["--sets", "sst2", "--shots", "31"], "--shots 31 exceeds the 30 labelled examples"),
    ],
)
@pytest.mark.parametrize("paper", ["noisy-channel", "demonstrations"])
def test_invalid_option_is_reported_before_model_loads(run_cli, data, paper, arguments, message):
    exit_code, _, stderr = run_cli("reproduce", paper, "--data", data, "-m", "/no/such/model", *arguments)
    assert exit_code == 2
    assert message in stderr
