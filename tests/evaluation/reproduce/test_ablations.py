import numpy as np
import pytest

from bothways import Classifier, InputError, Task
from bothways.data.status import OK
from bothways.evaluation.reproduce import ablations
from bothways.evaluation.reproduce.public_sets import Benchmark, load_benchmark
from bothways.evaluation.reproduce.runner import execute_runs
from tests.evaluation.samples import POLARITIES, REVIEWS, write_sst2

DEMONSTRATIONS = [{"text": f"text {index}", "label": "abc"[index % 3]} for index in range(16)]


def apply_ablation(setting):
    return ablations.apply_ablation(Task(list("abc")), DEMONSTRATIONS, setting, seed=5)


def get_column(examples, name):
    return [example[name] for example in examples]


def count_unchanged(task):
    return sum(example == original for example, original in zip(task.examples, DEMONSTRATIONS, strict=True))


def build_custom_benchmark(**settings):
    texts, labels = zip(*REVIEWS[:8], strict=True)
    return ablations.build_custom_benchmark("file", Task(POLARITIES, **settings), texts, labels, 2, None)


@pytest.mark.parametrize(
    ("setting", "correct_count"), [("gold", 16), ("75%-correct", 12), ("25%-correct", 4), ("0%-correct", 0)]
)
def test_label_noise_keeps_exact_fraction_correct(setting, correct_count):
    task = apply_ablation(setting)
    assert get_column(task.examples, "text") == get_column(DEMONSTRATIONS, "text")
    assert count_unchanged(task) == correct_count


def test_other_ablations_differ_from_random_labels_in_one_factor():
    base, other_texts, random_words, texts_only, labels_only = map(apply_ablation, ablations.SETTINGS[-5:])
    assert 0 < count_unchanged(base) < 12
    assert get_column(other_texts.examples, "label") == get_column(base.examples, "label")
    assert len({*get_column(other_texts.examples, "text")} - {*get_column(DEMONSTRATIONS, "text")}) == 16
    assert len({*random_words.words.values()} - {("a",), ("b",), ("c",)}) == 3
    assert random_words.replace(words={}) == base
    assert (texts_only, labels_only) == (base.replace(show="texts"), base.replace(show="labels"))


def test_blank_other_texts_remove_no_demonstration(tmp_path):
    benchmark = load_benchmark("sst2", write_sst2(tmp_path), None)
    run = next(ablations.plan_runs(benchmark, ["other-texts"], [1], 8, ["", " ", "", "a boat"]))
    assert get_column(run.task.examples, "text") == ["a boat"] * 8
    with pytest.raises(InputError, match="`other_texts` is empty"):
        next(ablations.plan_runs(benchmark, ["other-texts"], [1], 8, ["", " "]))


def test_long_demonstrations_are_truncated_instead_of_text(tiny_lm):
    task = Task(POLARITIES).with_examples([f"{index} {'~' * 50}" for index in range(16)], POLARITIES * 8)
    benchmark = Benchmark("long", task, [{"text": "q" * 100}], np.array([0]))
    for run in ablations.plan_runs(benchmark, ablations.SETTINGS, [1], 16):
        assert Classifier(task=run.task, model=tiny_lm).classify(benchmark.records).statuses == [OK]


def test_precision_of_custom_task_causes_no_abstention(tiny_lm):
    runs = ablations.plan_runs(build_custom_benchmark(precision=0.99), ["zero-shot", "gold"], [1], 2)
    assert [bool((predictions.y_pred >= 0).all()) for _, predictions in execute_runs(tiny_lm, runs)] == [True] * 4


def test_multi_label_task_is_rejected():
    with pytest.raises(InputError, match="one label per text"):
        build_custom_benchmark(multi_label=True)
