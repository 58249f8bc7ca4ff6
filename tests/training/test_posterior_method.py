"""method="posterior": P(Prefix = text | Suffix = label)."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

import bothways
from bothways import Classifier, InputError, LanguageModel, Task
from bothways.training.calibration import MAX_UNLABELLED_TEXTS
from tests import tiny

LABELS = ["bad", "good", "okay"]
TEXTS = ["the film was good", "the food was bad", "It was", "a ship", "New York City", "It took a day"]
TEMPLATE = "It was {label}."


def build_classifier(lm, **settings):
    return Classifier(LABELS, lm, "posterior", template=TEMPLATE, **settings)


def compute_text_posterior(lm, texts):
    """Return P(Prefix = text | Suffix = label), shape (text_count, label_count), under a uniform prior on `texts`."""
    pairs = [(text, " " + TEMPLATE.format(label=label)) for text in texts for label in LABELS]
    return softmax(lm.logprob(pairs).reshape(len(texts), -1), axis=0)


def normalize_rows(values):
    return values / values.sum(axis=1, keepdims=True)


def test_probabilities_are_posterior_over_fitted_texts(tiny_lm):
    classifier, posterior = build_classifier(tiny_lm).fit(TEXTS), compute_text_posterior(tiny_lm, TEXTS)
    assert_allclose(classifier.predict_proba(TEXTS), normalize_rows(posterior), atol=1e-4)
    sizes = classifier.choices().effective_sample_sizes
    assert_allclose([sizes[label] for label in LABELS], 1 / (posterior**2).sum(axis=0), rtol=1e-3)
    assert classifier.quantity.startswith("P(Prefix = text | Suffix = label), with the evidence from 6 texts")


def test_evidence_uses_more_texts_than_a_correction(tiny_lm):
    texts = [str(number) for number in range(MAX_UNLABELLED_TEXTS + 1)]
    lm = tiny.build_scripted_model(tiny_lm, lambda context, continuation: -1.0)
    assert_allclose(list(build_classifier(lm).fit(texts).choices().effective_sample_sizes.values()), len(texts))


def test_encoder_decoder_takes_evidence_from_texts_only(tiny_t5):
    direct = Classifier(LABELS, tiny_t5, "direct").predict_log_proba(TEXTS)
    shifts = Classifier(LABELS, tiny_t5, "posterior").fit(TEXTS).predict_log_proba(TEXTS) - direct
    assert_allclose(log_softmax(shifts, axis=1), log_softmax(shifts[[0] * len(TEXTS)], axis=1), atol=1e-3)
    with pytest.raises(InputError, match="needs texts"):
        Classifier(LABELS, tiny_t5, "posterior").predict(TEXTS)
    with pytest.raises(InputError, match="prior over prefixes"):
        Classifier(LABELS, tiny_t5, "posterior", evidence="model").fit(TEXTS)


def test_model_evidence_follows_prior_through_first_sentence_end(tiny_lm):
    """The prior writes "a." with probability 0.75 and "b." with 0.25, and would then continue."""
    encoder, likelihoods = tiny_lm.encoder, {"a.": [0.1, 0.4, 0.1], "b.": [0.5, 0.0001, 0.1]}
    (a,), (b,), (period,) = map(encoder.encode_initial, "ab.")

    class Scorer:
        def next_token_logprobs(self, contexts):
            block = np.full((len(contexts), tiny_lm.vocabulary_size), -np.inf, np.float32)
            for row, context in zip(block, contexts, strict=True):
                is_open = context[-1] in (a, b)
                row[[period] if is_open else [a, b]] = 0 if is_open else np.log([0.75, 0.25])
            yield np.arange(len(contexts)), block

        def score(self, requests, reuse=()):
            def score_text(context, continuation):
                by_label = dict(zip(LABELS, likelihoods.get(context[-2:], ()), strict=False))
                return np.log(by_label.get(continuation.split()[-1][:-1], 1))  # 1 for the model's fingerprint

            return tiny.build_scripted_model(tiny_lm, score_text).score(requests)

    lm = LanguageModel(Scorer(), lambda: encoder, name="table", context_length=64, vocabulary_size=10**6)
    table = np.array(list(likelihoods.values()))
    expected = normalize_rows(table / ([0.75, 0.25] @ table))
    one_text, explicit = (
        build_classifier(lm).fit(["b.", "b."]),
        build_classifier(lm, evidence="model").fit(["a.", "b."]),
    )
    for classifier in (build_classifier(lm), one_text, explicit):
        assert_allclose(classifier.predict_proba(["a.", "b."]), expected, atol=0.05)
        assert "128 sentences that the model wrote" in classifier.quantity


def test_saved_classifier_keeps_evidence(tiny_directory, tmp_path):
    classifier = build_classifier(str(tiny_directory)).fit(TEXTS)
    classifier.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    assert_allclose(loaded.predict_proba(["a card"]), classifier.predict_proba(["a card"]), atol=1e-5)
    assert loaded.choices() == classifier.choices()


def test_explanation_lists_direct_score_and_evidence(tiny_lm):
    explanation = build_classifier(tiny_lm).fit(TEXTS).explain(TEXTS[0], "bad", "good", leave_out=0)
    posterior = compute_text_posterior(tiny_lm, TEXTS)[0]
    assert_allclose(explanation.margin, np.log(posterior[0] / posterior[1]), atol=1e-3)
    assert_allclose(explanation.parts["direct"] + explanation.parts["offsets"], explanation.margin, atol=1e-6)


def test_command_takes_evidence_from_file(run_cli, tiny_lm, tiny_directory, tmp_path):
    (tmp_path / "in.csv").write_text("\n".join(["text", *TEXTS]))
    arguments = "--labels", ",".join(LABELS), "--template", TEMPLATE, "--model", tiny_directory, "--method", "posterior"
    code, stdout, stderr = run_cli("classify", tmp_path / "in.csv", *arguments, "-o", "-")
    assert code == 0, stderr
    probabilities = [[float(row[f"p_{label}"]) for label in LABELS] for row in csv.DictReader(io.StringIO(stdout))]
    assert_allclose(probabilities, normalize_rows(compute_text_posterior(tiny_lm, TEXTS)), atol=1e-3)
    assert "effective sample size" in stderr


def test_compare_runs_posterior_once_with_evidence_from_picking_rows(tiny_lm):
    texts = [f"{text} {number}" for text in TEXTS for number in range(2)]
    comparison = bothways.compare(texts, LABELS * 4, model=tiny_lm, methods="posterior", templates=TEMPLATE)
    (run,) = comparison.runs
    assert [example["text"] for example in run.task.examples] == [texts[row] for row in comparison.picking_rows]
    classifier = Classifier(task=run.task, model=tiny_lm)
    assert list(run.predictions) == classifier.predict([texts[row] for row in comparison.reporting_rows]).tolist()


@pytest.mark.parametrize(
    "settings", [{"correction": "batch"}, {"adapt": True}, {"tuning": "prompt"}, {"multi_label": True}]
)
def test_conflicting_setting_is_refused(settings):
    with pytest.raises(InputError, match='method="posterior"'):
        Task(LABELS, method="posterior", **settings)
