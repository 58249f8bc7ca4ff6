import numpy as np

from bothways.evaluation.metrics import NO_PREDICTION
from tests.evaluation.samples import build_comparison, build_run


def build_run_from_mask(method, picking_accuracy, is_correct):
    return build_run(method, picking_accuracy, np.zeros(100, dtype=int), np.where(is_correct, 0, 1))


def test_validation_rows_select_winner_and_test_rows_give_verdicts():
    specifications = [
        ("one", 0.9, 70),
        ("one", 0.8, 100),
        ("one", 0.7, 10),
        ("close", 0.6, 64),  # p is 0.031 before the adjustment, and 0.0625 after it
        ("closer", 0.5, 69),
        ("stronger", 0.4, 95),
        ("majority class", 1.0, 40),
    ]
    *runs, majority = (build_run_from_mask(*names, np.arange(100) < count) for *names, count in specifications)
    comparison = build_comparison(runs, majority)
    assert comparison.winner is runs[0]
    assert [result.verdict for result in comparison.standings] == ["winner", "unclear", "unclear", "better"]
    assert comparison.standings[1].p_value == 2 * 2 / 2**6
    assert comparison.majority.verdict == "worse"
    assert (comparison.standings[0].mean_accuracy, comparison.standings[0].worst) == (0.6, runs[2])


def test_family_wise_error_rate_is_controlled():
    """All 30 runs are equally accurate, so any verdict but "unclear" is a false positive."""
    generator, false_positive_count = np.random.default_rng(0), 0
    for _ in range(150):
        runs = [
            build_run_from_mask(str(index % 10), generator.random(), generator.random(100) < 0.7) for index in range(30)
        ]
        comparison = build_comparison(runs, build_run_from_mask("majority class", 0, generator.random(100) < 0.7))
        verdicts = {result.verdict for result in [*comparison.standings, comparison.majority]}
        false_positive_count += verdicts != {"winner", "unclear"}
    assert false_positive_count <= 0.05 * 150


def test_confusions_name_labels_most_frequent_first():
    run = build_run("one", 1, np.array([0, 0, 1, 1]), np.array([0, NO_PREDICTION, 0, 0]))
    comparison = build_comparison([run], run)
    assert (comparison.truth, run.predictions) == (["a", "a", "b", "b"], ["a", None, "a", "a"])
    assert comparison.confusions == [("b", "a", 2), ("a", None, 1)]
