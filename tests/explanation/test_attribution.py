import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, InputError, Task
from bothways.explanation import attribution
from bothways.explanation.explainer import ExplanationQuery, explain_record
from bothways.explanation.occlusion import OcclusionRequest, run_occlusion
from bothways.explanation.trace import Contrast, trace_records
from bothways.inference.chunking import MAX_TEXT_CHARACTERS
from bothways.models.encoder_model import EncoderModel
from tests import tiny

LABELS = ["bad", "good", "okay"]
TEXTS = ["the food took a day", "", "a film about New York"]
LONGER_TEXT = "the food took a day and the ship was in New York with a good film about the card"
MANY_LABELS = ["card", "credit card", "food", "film", "ship", "day", "city", "other"]


@pytest.fixture
def encoder_inputs(monkeypatch):
    """The inputs that NLI and embedding models are asked for, whether or not they are cached."""
    inputs, run = [], EncoderModel.run
    monkeypatch.setattr(EncoderModel, "run", lambda self, batch: inputs.extend(batch) or run(self, batch))
    return inputs


def get_telling_words(classifier, texts, word_count):
    cells = classifier.classify(texts, telling_words=word_count).extras["telling_words"]
    return [cell.split(", ") if cell else [] for cell in cells]


def rank_explained_words(classifier, text):
    """Return the distinct words that favour the label, strongest first."""
    explanation = classifier.explain(text)
    pairs = [(omission.effect, omission.text) for omission in explanation.omissions]
    pairs = pairs or [(word.contribution, word.text) for word in explanation.words]
    return list(dict.fromkeys(word for value, word in sorted(pairs, reverse=True) if value > 0.01 and word != "."))


@pytest.mark.parametrize("method", ["direct", "channel"])
def test_attributions_match_explain_ranking(method, tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, method)
    expected = [rank_explained_words(classifier, text)[:2] if text else [] for text in TEXTS]
    assert get_telling_words(classifier, TEXTS, 2) == expected
    assert [bool(words) for words in expected] == [True, False, True]


@pytest.mark.parametrize("method", ["direct", "channel"])
def test_unknown_emoji_are_listed_as_the_user_wrote_them(method, tiny_t5):
    classifier, texts = Classifier(LABELS, tiny_t5, method), ["😡 food 👍🏽 ☕", "🎉 a 🐌", "day 💔 🙂"]
    expected = [rank_explained_words(classifier, text) for text in texts]
    assert get_telling_words(classifier, texts, 4) == expected
    assert not all(word.isascii() for words in expected for word in words)


@pytest.mark.filterwarnings("ignore:1 of 1 texts")
@pytest.mark.parametrize("length", [2000, MAX_TEXT_CHARACTERS + 9000])
def test_attributions_of_chunked_text_match_explain_ranking(length, tiny_lm):
    random = np.random.default_rng(0)
    text = " ".join(random.choice(["terrible", "shipping", "positive", "negative", "Category"], length // 9))
    classifier = Classifier(["bad", "good"], tiny_lm, "channel")
    assert get_telling_words(classifier, [text], 2) == [rank_explained_words(classifier, text)[:2]] != [[]]


def test_occluded_word_count_does_not_grow_with_the_text(tiny_lm, monkeypatch):
    span_counts = []

    def record_occlusion(requests, **options):
        span_counts.extend(len(request.spans) for request in requests)
        return run_occlusion(requests, **options)

    monkeypatch.setattr(attribution, "run_occlusion", record_occlusion)
    texts = ["the food took a day " * repeat_count for repeat_count in (20, 120)]  # the second has several chunks
    get_telling_words(Classifier(LABELS, tiny_lm, "direct"), texts, 3)
    assert span_counts == [8, 8]


def test_cell_has_no_formula_or_control_character(tiny_lm):
    texts = [f"=cmd|{index} +1 -{index} @SUM(A1) \x1b[2J \u202ex 5" for index in range(6)]
    rows = get_telling_words(Classifier(LABELS, tiny_lm, "channel"), texts, 20)
    assert all("".join(words).isalnum() for words in rows)
    assert any("5" in words for words in rows)


def test_saved_classifier_gives_the_same_column(tiny_lm, tmp_path):
    task = Task(LABELS, method="direct", multi_label=True, min_probability=1e-9, telling_words=2)
    classifier = Classifier(model=tiny_lm, task=task)
    classifier.save(tmp_path / "saved")
    extras = classifier.classify(TEXTS).extras
    assert Classifier.load(tmp_path / "saved", tiny_lm).classify(TEXTS).extras == extras
    assert any(extras["telling_words"])


def test_negative_word_count_is_rejected_before_loading_a_model(tmp_path):
    with pytest.raises(InputError, match=r"telling_words.*-1"):
        Classifier(LABELS, tmp_path / "missing-model").classify(TEXTS, telling_words=-1)


@pytest.mark.parametrize(
    ("settings", "contrast_rank", "is_pruned"),
    [
        ({}, 1, True),
        ({}, 11, False),  # this label is off the channel shortlist, so the margin depends on the whole shortlist
        ({"method": "channel"}, 1, True),
        ({"method": "channel"}, 11, True),
        ({"overflow": "pieces", "max_text_tokens": 8}, 1, True),
        ({"overflow": "pieces", "max_text_tokens": 8}, 11, False),
    ],
)
def test_margins_only_gives_the_same_margins_from_fewer_requests(
    settings, contrast_rank, is_pruned, tiny_lm, monkeypatch
):
    predictor = Classifier(model=tiny_lm, task=Task(list("abcdefghijkl"), **settings)).get_loader().load_predictor()
    (trace,) = trace_records(predictor, [{"text": "the food took a day. The ship was in New York"}])
    ranking = np.argsort(-trace.logits).tolist()
    occlusion = [OcclusionRequest(trace, Contrast(ranking[0], ranking[contrast_rank]), trace.words)]
    requests = tiny.record_requests(monkeypatch, tiny_lm)
    (expected,), full_count = run_occlusion(occlusion), len(requests)
    (actual,) = run_occlusion(occlusion, margins_only=True)
    assert_allclose(actual.margin_loss, expected.margin_loss, atol=1e-4)
    assert np.sign(len(requests) - 2 * full_count) == (-1 if is_pruned else 0)


def build_sharp_predictor(labels, **settings):
    """Return the tiny ensemble with no early exit, and with weights that give its random models visible effects."""
    predictor = Classifier(task=Task(labels, **settings)).get_loader().load_predictor()
    stages = [
        stage._replace(
            weights={name: 100 * weight for name, weight in stage.weights.items()},
            early_exit_threshold=stage.early_exit_threshold and 2,
        )
        for stage in predictor.state.stages
    ]
    return predictor.replace(stages=tuple(stages))


@pytest.mark.usefixtures("tiny_ensemble")
@pytest.mark.parametrize("settings", [{}, {"none_of_these": True}, {"overflow": "pieces", "max_text_tokens": 8}])
def test_margins_only_gives_the_same_margins_in_the_ensemble(settings, encoder_inputs):
    (trace,) = trace_records(build_sharp_predictor(MANY_LABELS, **settings), [{"text": LONGER_TEXT}])
    ranking, input_counts = np.argsort(-trace.logits).tolist(), []
    # These ranks are on all shortlists, on some, and on none.
    for contrast in (Contrast(ranking[first], ranking[second]) for first, second in [(0, 1), (0, 4), (3, 4), (6, 7)]):
        occlusion = [OcclusionRequest(trace, contrast, trace.words[1:3])]
        encoder_inputs.clear()
        (expected,), full_count = run_occlusion(occlusion), len(encoder_inputs)
        (actual,) = run_occlusion(occlusion, margins_only=True)
        assert_allclose(actual.margin_loss, expected.margin_loss, atol=1e-3, equal_nan=False)
        input_counts.append((len(encoder_inputs) - full_count, full_count))
    assert any(count < 0.7 * full_count for count, full_count in input_counts)


def test_margins_only_keeps_the_labels_that_refine_a_compared_label(tiny_nli_directory, monkeypatch):
    # Every hypothesis is entailed, so "credit card" limits the logit of "card".
    score = EncoderModel.score_entailment
    monkeypatch.setattr(EncoderModel, "score_entailment", lambda self, inputs: 5 + score(self, inputs))
    predictor = Classifier(MANY_LABELS, tiny_nli_directory).get_loader().load_predictor()
    (trace,) = trace_records(predictor, [{"text": TEXTS[0]}])
    occlusion = [OcclusionRequest(trace, Contrast(0, 2), trace.words)]
    (expected,), (actual,) = run_occlusion(occlusion), run_occlusion(occlusion, margins_only=True)
    assert_allclose(actual.margin_loss, expected.margin_loss, atol=1e-6, equal_nan=False)


@pytest.mark.usefixtures("tiny_ensemble")
@pytest.mark.parametrize("settings", [{}, {"multi_label": True, "min_probability": 1e-9}])
def test_ensemble_lists_words_in_the_order_of_their_exact_effects(settings):
    predictor, texts = build_sharp_predictor(MANY_LABELS, **settings), [LONGER_TEXT, *TEXTS]
    cells = attribution.predict_with_attributions(predictor, [{"text": text} for text in texts], 2).extras
    for text, cell in zip(texts, cells["telling_words"], strict=True):
        if cell:
            omissions = explain_record(predictor, ExplanationQuery(predictor.config, text)).omissions
            effects = {omission.text: omission.effect for omission in reversed(omissions)}
            listed_effects = [effects[word] for word in cell.split(", ")]
            assert listed_effects == sorted(listed_effects, reverse=True)
            assert min(listed_effects) >= 0.01
            assert attribution.predict_with_attributions(predictor, [{"text": text}], 2).extras == {
                "telling_words": [cell]
            }
    assert any(cells["telling_words"])


@pytest.mark.usefixtures("tiny_ensemble")
def test_ensemble_runs_no_language_model_only_to_rank_candidates(monkeypatch):
    classifier = Classifier([*LABELS, "neutral"])  # this label removes the direct stage
    requests = tiny.record_requests(monkeypatch, classifier.get_loader().load_predictor().lm)
    classifier.classify([LONGER_TEXT], telling_words=2)
    assert requests == []


@pytest.mark.usefixtures("tiny_ensemble")
def test_stage_for_uncertain_rows_scores_only_as_many_variants_as_words_are_listed(monkeypatch):
    predictor, texts = build_sharp_predictor(LABELS), set()
    scorer = predictor.scorers["large entailment"]
    score = scorer.score

    def record_texts(records, shortlists, **options):
        texts.update(record["text"] for record in records)
        return score(records, shortlists, **options)

    monkeypatch.setattr(scorer, "score", record_texts)
    attribution.predict_with_attributions(predictor, [{"text": LONGER_TEXT}], 2)
    assert len(texts - {LONGER_TEXT}) == 2


def test_embedding_model_with_a_head_finds_the_word_that_separates_its_examples(tiny_embedding_directory, monkeypatch):
    random = np.random.default_rng(0)
    token_vectors = random.normal(size=(1000, 32)).astype(np.float32)

    def embed_bags_of_tokens(self, inputs):
        sums = np.array([token_vectors[list(first)].sum(axis=0) for first, _ in inputs])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    monkeypatch.setattr(EncoderModel, "run", embed_bags_of_tokens)
    fillers = ["the", "a", "day", "took", "was", "in", "about", "and", "ship"]
    keywords = {"first": "food", "second": "film"}
    labels = list(keywords) * 44
    texts = [" ".join(random.permutation([*random.choice(fillers, 6), keywords[label]])) for label in labels]
    classifier = Classifier(list(keywords), tiny_embedding_directory).fit(texts[8:], labels[8:])

    assert get_telling_words(classifier, texts[:8], 1) == [[keywords[label]] for label in labels[:8]]
    explanation = classifier.explain(texts[0])
    assert max(explanation.parts, key=explanation.parts.get) == "head"
    assert max(explanation.omissions, key=lambda omission: omission.effect).text == "food"
    assert_allclose(explanation.margin, np.ptp(classifier.predict_log_proba(texts[:1])), atol=1e-4)
