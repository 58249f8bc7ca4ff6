from itertools import compress

import numpy as np
import pytest

from bothways import Classifier, InputError
from bothways.config.config import Config
from bothways.config.dataset import Dataset, Example
from bothways.data.status import OK
from bothways.evaluation.prevalence import PredictionCounter, PrevalenceEstimator
from bothways.inference.decision import build_decision_rule
from bothways.inference.state import OutOfFoldPredictions
from bothways.significance import compute_wilson_interval
from tests import tiny
from tests.predictors import build_records
from tests.simulation import SimulatedClassifier, build_validated_state


def estimate_prevalence(config, validation, log_probabilities, records=(), examples=()):
    """Return one row per field of Share, with one column per label."""
    estimator = PrevalenceEstimator(build_validated_state(config, validation), Dataset(examples))
    estimator.add(np.exp(log_probabilities), records)
    return np.array(list(estimator.estimate().shares.values())).T


@pytest.mark.parametrize(
    ("label_count", "strength", "rows_per_label", "multi_label", "max_width"),
    [
        (2, 1.8, 100, False, 0.2),
        (4, 2.5, 2, False, 0.7),
        (4, 2.5, [20, 20, 20, 0], False, 0.5),
        (12, 3.0, 8, False, 0.2),
        (5, 2.5, 20, True, 0.25),
    ],
)
def test_intervals_cover_prevalence_under_label_shift(label_count, strength, rows_per_label, multi_label, max_width):
    generator, is_covered, widths = np.random.default_rng(0), [], []
    for _ in range(max(6, 100 // label_count)):
        model = SimulatedClassifier(generator, label_count, strength, multi_label)
        rows, validation = model.sample_shifted(2000), model.sample_balanced(rows_per_label)
        estimate, low, high, _, _ = estimate_prevalence(model.config, validation, rows.log_probabilities)
        prevalence = rows.y_true.mean(axis=0)
        is_covered += list((low <= prevalence + 1e-4) & (prevalence - 1e-4 <= high))
        widths += list(high - low)
        if not multi_label:  # only exclusive labels form a distribution
            assert estimate.sum() == pytest.approx(1, abs=1e-4)
    assert np.mean(is_covered) >= 0.88
    assert np.mean(widths) < max_width


@pytest.mark.parametrize("multi_label", [False, True])
def test_estimate_inverts_known_confusion(multi_label):
    """A fifth of the rows of a are predicted as b, and none of b as a. So 40% predicted as a means 50% a."""
    confident, y_true = np.log([[0.9, 0.1], [0.1, 0.9]]), np.eye(2, dtype=bool)[np.repeat([0, 1], 5000)]
    validation = OutOfFoldPredictions(confident[np.repeat([0, 1], [4000, 6000])], y_true, np.arange(10_000))
    rows = np.vstack([confident[np.repeat([0, 1], [400, 600])], np.full((300, 2), np.nan)])
    estimate, _, _, counted, _ = estimate_prevalence(Config(["a", "b"], multi_label=multi_label), validation, rows)
    np.testing.assert_allclose([estimate, counted], [[0.5, 0.5], [0.4, 0.6]], atol=1e-3)


def test_uninformative_classifier_gets_wide_intervals():
    model = SimulatedClassifier(np.random.default_rng(0), 2, 0.0)
    validation, rows = model.sample_balanced(30), model.sample_shifted(2000)
    _, low, high, _, _ = estimate_prevalence(model.config, validation, rows.log_probabilities)
    assert (high - low).min() > 0.8


@pytest.mark.filterwarnings("ignore:The examples cannot correct")
def test_shares_count_abstentions_and_keep_class_types(tiny_lm):
    texts, y_true = [f"{word} {index}" for index in range(6) for word in ("ship card", "the film was")], [10, 9] * 6
    classifier = Classifier(model=tiny_lm, method="direct", shots=0).fit(texts, y_true)
    shares = classifier.shares(iter([*texts, ""]))
    assert list(shares) == [9, 10]
    assert classifier.set_params(min_probability=1.0).shares(texts) == shares
    with pytest.raises(InputError, match="there are none"):
        Classifier(["a", "b"], tiny_lm, "direct").shares(texts)


def test_shares_warn_of_uninformative_intervals(tiny_lm):
    constant_lm = tiny.build_scripted_model(tiny_lm, lambda context, suffix: -1.0)
    texts = [f"row {index}" for index in range(20)]
    classifier = Classifier(model=constant_lm, method="direct", shots=0).fit(texts, ["a", "b"] * 10)
    with pytest.warns(UserWarning, match="cannot correct the labels' shares"):
        classifier.shares([f"other {text}" for text in texts])
    assert classifier.shares(texts[1:6])["a"][:3] == (0.4, 0.4, 0.4)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("unknown_count", [0, 1, 5, 40])
def test_known_labels_bound_intervals_without_losing_coverage(multi_label, unknown_count):
    generator, is_covered, row_count = np.random.default_rng(0), [], 60
    records = build_records(map(str, range(row_count)))
    for _ in range(15):
        model = SimulatedClassifier(generator, 4, 2.5, multi_label)
        rows, validation = model.sample_shifted(row_count), model.sample_balanced(10)
        labels = (tuple(compress(model.config.labels, row)) for row in rows.y_true)
        examples = tuple(map(Example, records, labels))[unknown_count:]
        _, low, high, _, _ = estimate_prevalence(model.config, validation, rows.log_probabilities, records, examples)
        lower_bound, prevalence = rows.y_true[unknown_count:].sum(axis=0) / row_count, rows.y_true.mean(axis=0)
        assert (lower_bound - 1e-5 <= low).all()
        assert (high <= lower_bound + unknown_count / row_count + 1e-5).all()
        is_covered += list((low <= prevalence + 1e-5) & (prevalence - 1e-5 <= high))
    assert np.mean(is_covered) >= 0.92


def create_two_level_scale(generator, strength):
    """Four ordinal labels under two parents."""
    parents = dict(zip(["l000", "l001", "l002", "l003"], ["low", "low", "high", "high"], strict=True))
    return SimulatedClassifier(generator, 4, strength, ordinal=True, parents=parents)


def check_coverage(prevalence, y_true):
    """Return the fraction of intervals that hold the truth: of the labels, of the parents, and of the mean."""
    shares = y_true.mean(axis=0)
    truths = shares, [shares[:2].sum(), shares[2:].sum()], [shares @ [1, 2, 3, 4]]
    estimates = prevalence.shares.values(), prevalence.parent_shares.values(), [prevalence.mean]
    return [
        np.mean([item.low - 1e-5 <= truth <= item.high + 1e-5 for item, truth in zip(*pair, strict=True)])
        for pair in zip(estimates, truths, strict=True)
    ]


def count_true_labels(config, y_true):
    counter, log_probabilities = PredictionCounter(config), np.where(y_true, 0, -np.inf)
    counter.add(build_decision_rule(config).select_labels(log_probabilities, [OK] * len(y_true)))
    return counter.estimate()


@pytest.mark.parametrize(("group_size", "max_mean_width"), [(4, 2.0), (25, 1.1), (500, 0.6)])
def test_group_intervals_cover_shares_parents_and_mean(group_size, max_mean_width):
    generator, coverages, widths = np.random.default_rng(0), [], []
    for _ in range(20):
        model = create_two_level_scale(generator, 2.2)
        estimator = PrevalenceEstimator(build_validated_state(model.config, model.sample_balanced(40)), Dataset(), 2)
        for index in range(2):
            rows = model.sample_shifted(group_size)
            estimator.add(np.exp(rows.log_probabilities), (), [index] * group_size)
            coverages.append(check_coverage(prevalence := estimator.estimate(index), rows.y_true))
            widths.append(prevalence.mean.high - prevalence.mean.low)
    assert np.mean(coverages, axis=0).min() >= 0.92
    assert np.mean(widths) < max_mean_width


def test_group_estimate_equals_estimate_of_its_rows_alone():
    generator = np.random.default_rng(0)
    model = create_two_level_scale(generator, 2.2)
    state = build_validated_state(model.config, model.sample_balanced(20))
    probabilities, groups = np.exp(model.sample_shifted(200).log_probabilities), generator.integers(2, size=200)
    grouped = PrevalenceEstimator(state, Dataset(), 3)
    for batch in np.split(np.arange(200), [1, 70]):
        grouped.add(probabilities[batch], (), groups[batch].tolist())
    for index, rows in [(0, groups == 0), (1, groups == 1), (2, groups == 2), (None, groups >= 0)]:
        alone = PrevalenceEstimator(state, Dataset())
        alone.add(probabilities[rows])
        assert grouped.estimate(index) == alone.estimate()


@pytest.mark.parametrize("known_count", [0, 40, 60])
def test_intervals_of_sample_cover_whole_file(known_count):
    generator, coverages, records = np.random.default_rng(0), [], build_records(map(str, range(60)))
    for _ in range(40):
        model = create_two_level_scale(generator, 3.5)
        rows, state = model.sample_shifted(5000), build_validated_state(model.config, model.sample_balanced(30))
        labels = (tuple(compress(model.config.labels, row)) for row in rows.y_true[:known_count])
        estimator = PrevalenceEstimator(state, Dataset(tuple(map(Example, records, labels))), is_sample=True)
        estimator.add(np.exp(rows.log_probabilities[:60]), records)
        coverages.append(check_coverage(estimator.estimate(), rows.y_true))
    assert np.mean(coverages, axis=0).min() >= 0.9


@pytest.mark.parametrize("row_count", [5, 30, 300])
def test_counted_intervals_cover_population_of_perfect_classifier(row_count):
    model, coverages = create_two_level_scale(np.random.default_rng(0), 1.0), []
    for _ in range(300):
        y_true = model.sample_shifted(3000).y_true
        coverages.append(check_coverage(count_true_labels(model.config, y_true[:row_count]), y_true))
    assert (np.mean(coverages, axis=0) >= 0.93).all()
    assert np.mean(coverages) < 0.99


def test_counted_prevalence_matches_direct_computation():
    config = Config(["10 top", "4 fair", "0 none"], ordinal=True, parents={"10 top": "some", "4 fair": "some"})
    prevalence = count_true_labels(config, np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [5000, 2000, 3000])])
    assert list(prevalence.parent_shares) == ["some", "0 none"]
    assert prevalence.shares["4 fair"] == pytest.approx((0.2, *compute_wilson_interval(2000, 10_000), 0.2, 0), abs=1e-6)
    assert prevalence.parent_shares["some"][:3] == pytest.approx(
        (0.7, *compute_wilson_interval(7000, 10_000)), abs=1e-6
    )
    error = 1.96 * np.repeat([10, 4, 0], [5000, 2000, 3000]).std() / 100
    assert prevalence.mean == pytest.approx((5.8, 5.8 - error, 5.8 + error, 5.8), abs=1e-3)
