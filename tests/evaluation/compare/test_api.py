from collections import Counter
from contextlib import contextmanager
from enum import Enum

import pandas as pd
import pyarrow as pa
import pytest
import sklearn.metrics

import bothways
from bothways.evaluation.compare.grid import Grid
from bothways.evaluation.compare.plan import Plan
from bothways.evaluation.compare.runner import run_plan
from tests.evaluation.samples import TEXTS, Y_TRUE, build_counting_model

CORRECTIONS = ["none", "content-free", "template", "random-words", "batch", "match-prior"]


@pytest.fixture(scope="module")
def full_grid(tiny_lm):
    lm = build_counting_model(tiny_lm)
    layouts = ["concat", "ensemble"]
    return lm, bothways.compare(
        TEXTS, Y_TRUE, model=lm, corrections=CORRECTIONS, shots=2, demonstrations=layouts, seeds=2
    )


def test_each_request_is_scored_once(full_grid):
    lm, comparison = full_grid
    assert len(comparison.runs) > 250
    assert set(lm.scorer.request_counts.values()) == {1}


def test_requests_shared_by_templates_are_scored_once(tiny_lm):
    lm = build_counting_model(tiny_lm)
    bothways.compare(TEXTS, Y_TRUE, model=lm, verbalizers={"good": "A fine one."})
    assert set(lm.scorer.request_counts.values()) == {1}


@pytest.mark.parametrize("padding", ["", " and the film was long." * 20], ids=["whole", "chunked"])
def test_prefetch_scores_all_but_fingerprint(padding, tiny_lm):
    lm, request_counts = build_counting_model(tiny_lm), {}

    @contextmanager
    def record_progress(total, description, unit):
        counts = []
        yield counts.append
        assert sum(counts) == total
        request_counts[unit] = lm.scorer.request_counts.total()

    grid = Grid.from_task(bothways.Task(["good", "bad", "so so"]), methods=["direct", "channel"])
    texts = [" ".join(f"{word}{index}" for word in (text + padding).split()) for index, text in enumerate(TEXTS[:8])]
    comparison = run_plan(Plan(grid, (texts, Y_TRUE[:8]), None, None, "y"), lm, record_progress)
    assert request_counts["tokens"] == lm.scorer.request_counts.total() - 1 > 0
    assert {run.shortened for run in comparison.runs} == {0}
    test_texts = [texts[index] for index in comparison.reporting_rows]
    for run in comparison.runs[::4]:
        expected = bothways.Classifier(model=tiny_lm, task=run.task).classify(test_texts)
        assert {status.chunk_count > 1 for status in expected.statuses} == {bool(padding)}
        assert run.test.confidence == pytest.approx(expected.confidence, abs=1e-3)


def test_truncated_test_rows_are_counted(tiny_lm):
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, rows=6, corrections="none", max_text_tokens=2)
    assert {run.shortened for run in comparison.runs} == {3}


@pytest.mark.parametrize(
    "y",
    [
        pa.array([0, 1, 1, 0, None]),
        pa.chunked_array([[0, 1], [1, 0, None]]),
        pd.Series([0, 1, 1, 0, None]),
        pd.DataFrame({"y": [0, 1, 1, 0, None]}),
        [*map(Enum("Label", {"NO": 0, "YES": 1}), [0, 1, 1, 0]), None],
        [[0], [1.0], [1], [0], []],
    ],
    ids=["arrow", "chunked arrow", "floats", "data frame", "enum", "lists"],
)
@pytest.mark.parametrize("labels", [None, [0, 1]])
def test_y_is_read_like_targets_of_fit(y, labels, tiny_lm):
    settings = {"methods": "direct", "corrections": "none", "templates": "{label}.", "words": ["bad", "good"]}
    comparison = bothways.compare(TEXTS[:5], y, labels=labels, model=tiny_lm, **settings)
    assert list(map(float, comparison.labels)) == [0, 1]
    assert list(map(float, comparison.truth)) == [[0, 1, 1, 0][index] for index in comparison.reporting_rows]


def test_each_run_matches_its_saved_task(full_grid, tmp_path):
    _, comparison = full_grid
    lm = build_counting_model(bothways.load(comparison.model))  # which gives no hidden states, as in the comparison
    texts = [TEXTS[index] for index in comparison.reporting_rows]
    for result in comparison.standings:
        run = result.runs[-1]
        (tmp_path / "task.toml").write_text(run.task.to_toml())
        classifier = bothways.Classifier(model=lm, task=tmp_path / "task.toml")
        assert classifier.predict(texts).tolist() == run.predictions
        assert run.accuracy == sklearn.metrics.accuracy_score(comparison.truth, run.predictions)
        true_scores = classifier.predict_log_proba(texts)[
            range(len(texts)), classifier.classes_.searchsorted(comparison.truth)
        ]
        assert run.log_loss == pytest.approx(-true_scores.mean(), abs=1e-3)


def test_tasks_hold_no_test_row_or_scored_label(full_grid):
    _, comparison = full_grid
    picking, reporting = (
        {TEXTS[index] for index in rows} for rows in (comparison.picking_rows, comparison.reporting_rows)
    )
    examples = [example for run in comparison.runs for example in run.task.examples]
    assert not picking & reporting
    assert {example["text"] for example in examples if "label" not in example} == picking
    demonstrations = {example["text"] for example in examples if "label" in example}
    assert demonstrations
    assert not demonstrations & (picking | reporting)


def test_seeds_vary_only_for_random_runs(full_grid):
    for result in full_grid[1].standings:
        is_random = result.picked.shots or result.picked.correction == "random-words"
        seeds = {None: 1} if result.picked.demonstrations == "fitted" else {0: 3, 1: 3} if is_random else {None: 3}
        assert Counter(run.seed for run in result.runs) == seeds


def test_baselines_match_default_classifier_and_majority_class(full_grid, tiny_lm):
    _, comparison = full_grid
    texts = [TEXTS[index] for index in comparison.reporting_rows]
    expected = bothways.Classifier(comparison.labels, build_counting_model(tiny_lm)).predict(texts).tolist()
    assert comparison.default.picked.predictions == expected
    assert set(comparison.majority.picked.predictions) == {"good"}
    assert all(run.seconds > 0 for run in comparison.runs)


def test_generated_correction_matches_its_task(tiny_lm):
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, corrections="generated", templates="{label}!", seeds=2)
    texts = [TEXTS[index] for index in comparison.reporting_rows]
    last = comparison.runs[-1]
    assert (last.correction, last.seed) == ("generated", 1)
    assert bothways.Classifier(model=tiny_lm, task=last.task).predict(texts).tolist() == last.predictions


def test_scored_examples_are_never_demonstrations(tiny_lm):
    examples = [text.upper() for text in TEXTS] + ["a fine day", "a bad day"], [*Y_TRUE, "GOOD", " bad"]
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, examples=examples, corrections="none")
    assert {example["text"] for run in comparison.runs for example in run.task.examples} == {"a fine day", "a bad day"}
    assert "Left out 32 example(s)" in comparison.notes[-1]


def test_templates_share_as_many_demonstrations_as_fit(tiny_lm):
    examples = [f"{text}, and the film was good" for text in TEXTS], Y_TRUE
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, examples=examples, corrections="none", rows=8, seeds=1)
    few_shot = [run for run in comparison.runs if run.demonstrations == "concat"]
    assert 1 < few_shot[0].shots < 16
    assert all(run.task.examples == few_shot[0].task.examples for run in few_shot)


def test_chat_model_runs_with_and_without_chat_template(tiny_chat_lm):
    def list_chat_settings(**settings):
        comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_chat_lm, rows=4, corrections="none", **settings)
        return [run.task.chat for run in comparison.runs if run.method == "direct"]

    assert list_chat_settings() == [True, False, False, False]
    assert list_chat_settings(chat=True) == [True] * 3
    assert list_chat_settings(chat=False) == [False] * 3


def test_templates_with_equal_prompts_are_one_run(tiny_lm):
    verbalizers = ["A poor one.", "A fine one.", "A fair one."]
    templates = ["It was {label}.", "All in all {label}."]
    settings = {"methods": "channel", "corrections": "none", "templates": templates, "verbalizers": verbalizers}
    assert len(bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, **settings).runs) == 1


def test_templates_can_read_different_columns(tiny_lm):
    frame = pd.DataFrame({"title": ["", *TEXTS[1:]], "body": TEXTS[::-1], "answer": Y_TRUE})
    templates = ["{title} It was {label}.", "{title} {body} It was {label}."]
    comparison = bothways.compare(frame, frame["answer"], model=tiny_lm, templates=templates, shots=2, seeds=1)
    assert {run.task.fields for run in comparison.runs} == {("title",), ("title", "body")}


def test_save_does_not_overwrite_input_task(tiny_lm, tmp_path):
    task_path = tmp_path / "task_path.toml"
    task_path.write_text('labels = ["bad", "good", "so so"]')
    comparison = bothways.compare(TEXTS, Y_TRUE, model=tiny_lm, task=task_path, rows=4)
    with pytest.raises(bothways.InputError, match="also an input"):
        comparison.save(task_path)
    comparison.save(tmp_path / "winner.toml")
    assert bothways.Task.read(tmp_path / "winner.toml") == comparison.task


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [([0, 1] * 3, {}, "indices 0 to 1"), (["low", "medium", "high"] * 2, {"ordinal": True}, "order of the labels")],
)
def test_inferred_labels_without_meaning_are_refused(y, settings, message, tmp_path):
    with pytest.raises(bothways.InputError, match=message):
        bothways.compare(TEXTS[:6], y, model=tmp_path, **settings)


def test_tiny_dataset_with_singleton_class_and_numeric_labels(tiny_lm):
    comparison = bothways.compare([*TEXTS[:5], None], [0, 0, 1, 1, 2, 0], labels=[0, 1, 2], model=tiny_lm)
    assert (len(comparison.picking_rows), len(comparison.reporting_rows)) == (2, 3)
    assert list(comparison.per_class) == ["0", "1", "2"]
    assert comparison.majority.verdict == "unclear"
    assert any("labels are numbers" in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": ["Good", "bad"]}, "Unknown labels in `y`: 'so so'"),
        ({"methods": "both"}, "`method` cannot be 'both'"),
        ({"method": "direct"}, "methods="),
        ({"templates": "no braces"}, "needs a name in braces"),
        ({"seeds": 0}, "number of seeds"),
        ({"rows": "all"}, "None for all"),
        ({"rows": 2}, "at least 4 rows"),
        ({"shots": 30}, "besides 30 for demonstrations"),
        ({"examples": (TEXTS, Y_TRUE)}, "0 are not among the scored rows"),
        ({"examples": (["x"], ["fine"])}, "Unknown labels in the examples: 'fine'"),
        ({"examples": TEXTS}, "as a pair"),
    ],
)
def test_invalid_argument_is_reported_before_model_loads(settings, message, tmp_path):
    with pytest.raises(bothways.InputError, match=message):
        bothways.compare(TEXTS, Y_TRUE, model=tmp_path, **settings)
