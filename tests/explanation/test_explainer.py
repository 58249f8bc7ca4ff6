import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, logsumexp

import bothways
from bothways import Classifier, InputError, Task
from bothways.explanation.channel import OFF_SHORTLIST
from bothways.explanation.explainer import ExplanationQuery, explain_record
from bothways.explanation.trace import trace_records
from bothways.inference.cascade import Stage
from bothways.inference.chunking import MAX_TEXT_CHARACTERS
from bothways.report.explanation import print_explanation
from bothways.report.highlighting import rank_omissions
from tests import tiny

LABELS = ["bad", "good", "okay"]
TEXT = "The food was bad, é 漢字 שלום 👍🏽!"
ASCII_TEXT = "the food was good"
EMOJI_TEXT = "the food 😡😡 was good👍🏽, ☕ bad"
LONG_TEXT = " ".join(f"The ship took {day_count} days." for day_count in range(14))
EXAMPLES = ["the food", "the card", "the ship", "a day", "a film", "a city"], ["bad", "good", "okay"] * 2
PAIR_TEMPLATE = "Q: {a} A: {b} It was {label}."
WORDS = {"bad": ["bad", "terrible"], "good": ["good", "great", "positive"]}


@pytest.fixture(scope="module")
def models(tiny_lm, tiny_chat_lm):
    tokenizer = tiny.build_sentencepiece_tokenizer(pad_token="<s>")
    t5 = tiny.build_encoder_decoder("t5", vocab_size=len(tokenizer), num_layers=1)
    return {
        "base": tiny_lm,
        "chat": tiny_chat_lm,
        "sentencepiece": tiny.build_language_model(tokenizer, max_position_embeddings=256),
        "t5": bothways.load(t5, tokenizer=tokenizer),
    }


def make_case(model="base", text=TEXT, examples=None, **settings):
    return model, text, examples, settings


def remove_whitespace(parts):
    return "".join("".join(parts).split())


def build_cascade(lm, weights, **second_stage):
    """Return a predictor with a direct stage, then a channel stage."""
    stages = Stage(("direct",), {"direct": weights["direct"]}), Stage(("channel",), weights, **second_stage)
    return Classifier(LABELS, lm).get_loader().load_predictor().replace(stages=stages)


def explain_with(predictor, text, **options):
    return explain_record(predictor, ExplanationQuery(predictor.config, text, **options))


def assert_parts_sum_to_margin(explanation, expected_margin):
    assert_allclose([explanation.margin, sum(explanation.parts.values())], expected_margin, atol=2e-3, rtol=1e-5)
    assert_allclose(sum(word.contribution for word in explanation.words), explanation.parts["words"], atol=1e-9)
    assert explanation.parts["words"] != 0
    assert all(explanation.texts[word.column][word.start : word.end] == word.text for word in explanation.words)


def get_effects(explanation):
    return [omission.effect for omission in explanation.omissions]


CASES = {
    "channel": make_case(method="channel"),
    "auto": make_case(prior=[1, 2, 3]),
    "chat": make_case("chat"),
    "unknown characters": make_case("sentencepiece", "the food 漢字 was é good", method="channel"),
    "unknown emoji": make_case("sentencepiece", EMOJI_TEXT),
    "encoder-decoder": make_case("t5", "the food took a day"),
    "encoder-decoder, unknown emoji": make_case("t5", EMOJI_TEXT),
    "templates": make_case(template=["It was {label}.", "Review: {text}! It is {label}"], correction="content-free"),
    "mixtures": make_case(method="channel", words=WORDS, prior="model"),
    "per token": make_case(words=WORDS, per_token=True),
    "per token, start token": make_case("t5", ASCII_TEXT, method="channel", words=WORDS, per_token=True),
    "end token": make_case(method="channel", template="Review: {text}. So {label}", end_token=True),
    "pair": make_case(text=(ASCII_TEXT, TEXT), method="channel", template=PAIR_TEMPLATE),
    "pair, empty cell": make_case(text=("", ASCII_TEXT), method="channel", template="{a} {b} It was {label}."),
    "truncated pair": make_case(text=(LONG_TEXT,) * 2, method="channel", template=PAIR_TEMPLATE, max_text_tokens=21),
    "truncated": make_case(text=LONG_TEXT, max_text_tokens=20),
    "chunks": make_case(text=LONG_TEXT, overflow="pieces", max_text_tokens=60),
    "chunks by default": make_case(text=f"{LONG_TEXT} {TEXT} {LONG_TEXT}"),
    "pair in chunks": make_case(
        text=("a day", LONG_TEXT), method="channel", template=PAIR_TEMPLATE, overflow="pieces", max_text_tokens=90
    ),
    "demonstrations": make_case(examples=EXAMPLES, method="channel", shots=2),
    "ensemble": make_case(examples=EXAMPLES, method="channel", shots=2, demonstrations="ensemble"),
    "averaged ensemble": make_case(examples=EXAMPLES, draw="all", demonstrations="ensemble"),
    "fitted": make_case(examples=EXAMPLES),
    "adapted": make_case(examples=EXAMPLES[:1]),
    "prompt tuning": make_case(examples=EXAMPLES, tuning="prompt", steps=1, soft_tokens=2),
    "multi-label": make_case(multi_label=True),
    "multi-label, fitted": make_case(examples=EXAMPLES, multi_label=True),
    "none of these": make_case(none_of_these=True),
}


@pytest.mark.filterwarnings("ignore:1 of 1 texts")
@pytest.mark.parametrize("name", CASES)
def test_parts_sum_to_margin_of_classify(name, models):
    model, text, examples, settings = CASES[name]
    classifier = Classifier(model=models[model], task=Task(LABELS, **settings))
    predictions = (classifier.fit(*examples) if examples else classifier).classify([text])
    probabilities, is_multi_label = predictions.probabilities[0], settings.get("multi_label")
    scores = dict(zip(LABELS, logit(probabilities) if is_multi_label else np.log(probabilities), strict=True))
    scores[None] = np.log(1 - probabilities.sum()) if settings.get("none_of_these") else 0
    for against in [None, "okay", "none"] if is_multi_label or settings.get("none_of_these") else [None]:
        explanation = classifier.explain(text, against=against, leave_out=2)
        assert_parts_sum_to_margin(explanation, scores[explanation.label] - scores[explanation.against])
        assert explanation.prediction == predictions.labels[0]
        assert set(explanation.directions) == {"direct", "channel"}
        assert np.isfinite(get_effects(explanation)).all()
    if not settings.get("template") and model != "t5":  # its decoder scores a start token
        assert abs(explanation.parts["template"]) < 1e-9  # every token belongs to a word
    if not name.startswith("truncated"):
        assert remove_whitespace(word.text for word in explanation.words) == remove_whitespace(text)
    assert (predictions.statuses[0].chunk_count > 1) == ("chunks" in name)


@pytest.mark.parametrize("text", [TEXT, "naïve\ncafé <|endoftext|> ไทย", "the food " * 16 + "漢字" * 6])
def test_word_evidence_is_increment_of_log_likelihood_ratio(text, tiny_chat_lm):
    task = Task(["bad", "good"], method="channel", template="It was {label}.", words=WORDS, chat=False)
    explanation = bothways.explain(tiny_chat_lm, text, task)
    suffixes = [" " + text[: word.end] for word in explanation.words]

    def score_suffixes(label):
        scores = [tiny_chat_lm.logprob((f"It was {word}.", suffix) for suffix in suffixes) for word in WORDS[label]]
        return logsumexp(scores, axis=0) - np.log(len(scores))

    expected = np.diff(score_suffixes(explanation.label) - score_suffixes(explanation.against), prepend=0)
    assert_allclose([word.evidence for word in explanation.words], expected, atol=2e-3)
    assert_allclose([word.contribution for word in explanation.words], expected, atol=2e-3)
    assert (explanation.omissions, round(explanation.words_share, 6)) == ([], 1)
    assert all(" " not in word.text for word in explanation.words)


def test_words_that_share_a_token_are_merged():
    tokenizer = tiny.build_sentencepiece_tokenizer()
    tokenizer.backend_tokenizer.model.fuse_unk = True
    lm = tiny.build_language_model(tokenizer)
    explanation = bothways.explain(lm, "the food 漢字語 was good", LABELS, method="channel")
    assert [word.text for word in explanation.words] == ["the", "food", "漢字語", "was", "good"]
    assert "does not know some characters, and reads them all alike: 漢 字 語" in explanation.notes[-1]


def test_unknown_emoji_keeps_its_spelling_and_gets_the_evidence_of_its_name(models, tiny_t5):
    for lm in (models["sentencepiece"], tiny_t5):
        classifier = Classifier(LABELS, lm, "channel")
        explanation = classifier.explain("the food 😡 was good👍🏽 a day", leave_out=9)
        spelled_out = classifier.explain("the food (enraged face) was good (thumbs up) a day")
        expected_words = ["the", "food", "😡", "was", "good", "👍🏽", "a", "day"]
        assert [word.text for word in explanation.words] == expected_words
        assert [omission.text for omission in explanation.omissions] == expected_words
        expected = np.add.reduceat([word.evidence for word in spelled_out.words], [0, 1, 2, 6, 7, 8, 12, 13])
        assert_allclose([word.evidence for word in explanation.words], expected, atol=1e-4)
        assert explanation.notes == []


@pytest.mark.filterwarnings("ignore:1 of 1 texts")
@pytest.mark.parametrize("method", ["auto", "channel"])
def test_text_past_the_limit_is_explained_by_its_start_and_end(method, tiny_lm, capsys):
    half = MAX_TEXT_CHARACTERS // 2
    # The text repeats, so a chunk of its end also occurs in its middle. Each word is one token.
    text = "terrible shipping positive negative Category. " * (3 * half // 46)
    classifier = Classifier(["bad", "good"], tiny_lm, method)
    log_probabilities = classifier.predict_log_proba([text])[0]
    explanation = classifier.explain(text, leave_out=3)
    assert_parts_sum_to_margin(explanation, np.ptp(log_probabilities))
    assert abs(explanation.parts["template"]) < 1e-9
    text = explanation.texts["text"]
    assert remove_whitespace(word.text for word in explanation.words) == remove_whitespace([text[:half], text[-half:]])
    assert all(word.evidence for word in explanation.words)
    assert {omission.end <= half for omission in explanation.omissions} == {True, False}
    assert not any(omission.start < half < omission.end for omission in explanation.omissions)
    assert "shortened to its start and end" in explanation.notes[0]

    print_explanation(explanation)
    output = " ".join(capsys.readouterr().out.split())
    assert output.count("[not read:") == 2  # once in each highlighting
    assert output.count("Category") < 2.2 * text.count("Category") * MAX_TEXT_CHARACTERS / len(text)


def test_truncated_pair_lists_the_words_that_were_read(tiny_lm):
    task = Task(LABELS, method="channel", template=PAIR_TEMPLATE, max_text_tokens=7)
    explanation = bothways.explain(tiny_lm, ("the food was bad and the film was good", "the card took a day"), task)
    cells = {column: " ".join(word.text for word in explanation.words if word.column == column) for column in "ab"}
    assert cells == {"a": "the food was bad", "b": "the card took"}
    assert explanation.prompts[0].suffix == " Q: {a} A: {b}".format(**cells)


@pytest.mark.parametrize("model", ["base", "t5"])
def test_directions_match_single_methods_even_after_early_exit(model, models):
    predictor = build_cascade(models[model], {"direct": 1.0, "channel": 1.0}, early_exit_threshold=0.0)
    explanation = explain_with(predictor, ASCII_TEXT)
    assert list(explanation.directions) == ["direct", "channel"]
    for method, probabilities in explanation.directions.items():
        expected = Classifier(LABELS, predictor.lm, method).predict_proba([ASCII_TEXT])[0]
        assert_allclose(list(probabilities.values()), expected, atol=1e-3)
    assert all(word.evidence and not word.contribution for word in explanation.words)
    assert {(prompt.view, prompt.counted) for prompt in explanation.prompts} == {("direct", True), ("channel", False)}
    assert [omission.text for omission in explanation.omissions] == ASCII_TEXT.split()


def test_label_off_the_shortlist_gives_a_remainder_component(tiny_lm):
    predictor = build_cascade(tiny_lm, {"direct": 1.0, "channel": 1.0}, top_k=2)
    unlisted = LABELS[predictor.score_records([{"text": ASCII_TEXT}]).factors["channel"][0].argmin()]
    explanation = explain_with(predictor, ASCII_TEXT, against=unlisted)
    assert explanation.parts["words"] == 0
    assert abs(explanation.parts["channel" + OFF_SHORTLIST]) > 0.01
    assert_allclose(sum(explanation.parts.values()), explanation.margin)


@pytest.mark.parametrize("settings", [{}, {"none_of_these": True}, {"multi_label": True}])
def test_occlusion_matches_prediction_for_text_without_the_word(settings, tiny_lm):
    classifier = Classifier(LABELS, tiny_lm, "direct", **settings)
    explanation = classifier.explain("the food, (was) good!")
    variants = ["food, (was) good!", "the, (was) good!", "the food, () good!", "the food, (was)!"]
    expected = classifier.predict_proba([*variants, "the food, (was) good"])[:, LABELS.index(explanation.label)]
    assert_allclose([omission.probability for omission in explanation.omissions], expected, rtol=2e-3)
    if settings.get("multi_label"):
        assert_allclose(expit(explanation.margin - np.array(get_effects(explanation))), expected, rtol=2e-3)


def test_occlusion_keeps_the_route_of_the_whole_text(tiny_lm):
    def explain_at(threshold):
        predictor = build_cascade(tiny_lm, {"direct": 0.1, "channel": 9}, early_exit_threshold=threshold)
        return explain_with(predictor, TEXT, leave_out=20)

    early_exit = explain_at(0.0)
    confidence = early_exit.probabilities[early_exit.label]
    probabilities = [omission.probability for omission in early_exit.omissions]
    assert min(probabilities) < confidence - 1e-3 < confidence + 1e-3 < max(probabilities)  # on both sides of it
    assert_allclose(get_effects(explain_at(confidence - 1e-4)), get_effects(early_exit), atol=2e-3)
    assert_allclose(get_effects(explain_at(confidence + 1e-4)), get_effects(explain_at(None)), atol=2e-2)


def test_long_text_is_occluded_by_sentences_without_its_truncated_end(tiny_lm):
    task = Task(LABELS, method="direct", max_text_tokens=100)
    explanation = bothways.explain(tiny_lm, LONG_TEXT, task, leave_out=4)
    assert (explanation.left_out, len(explanation.omissions)) == ("sentences", 4)
    read_text = " ".join(omission.text for omission in explanation.omissions)
    assert LONG_TEXT.startswith(read_text)
    assert len(read_text) < len(LONG_TEXT)
    for text in (LONG_TEXT + " and more", read_text):
        effects = get_effects(bothways.explain(tiny_lm, text, task, leave_out=4))
        assert_allclose(effects, get_effects(explanation), atol=2e-3)


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_nli_directory"])
def test_probability_count_keeps_all_effects_and_the_probabilities_of_the_largest(model, request):
    predictor = Classifier(list("abcde"), request.getfixturevalue(model)).get_loader().load_predictor()
    query = ExplanationQuery(predictor.config, "the food took a day in New York", leave_out=20)
    expected, actual = explain_record(predictor, query), explain_record(predictor, query, probability_count=3)
    assert_allclose(get_effects(actual), get_effects(expected), atol=1e-4, equal_nan=False)
    expected_probabilities = {omission.start: omission.probability for omission in expected.omissions}
    for omission in rank_omissions(actual)[:3]:
        assert omission.probability == pytest.approx(expected_probabilities[omission.start], abs=1e-4)


def test_encoder_gives_a_long_cell_the_budget_that_a_short_cell_leaves(tiny_nli_directory):
    task = Task(LABELS, template=PAIR_TEMPLATE, max_text_tokens=9)
    explanation = bothways.explain(tiny_nli_directory, ("a day", "the food took a day " * 9), task, leave_out=0)
    cells = {column: " ".join(word.text for word in explanation.words if word.column == column) for column in "ab"}
    assert cells == {"a": "a day", "b": "the food took a day the food"}
    assert explanation.prompts[0].prefix.endswith(cells["b"])


def test_truncated_text_is_not_tokenized_once_per_word(tiny_nli_directory, monkeypatch):
    classifier = Classifier(model=tiny_nli_directory, task=Task(LABELS, max_text_tokens=50))
    (trace,) = trace_records(classifier.get_loader().load_predictor(), [{"text": "the food took a day " * 100}])
    encoder, texts = trace.predictor.model.encoder, []
    encode = encoder.encode_initial
    monkeypatch.setattr(encoder, "encode_initial", lambda text: texts.append(text) or encode(text))
    assert len(trace.words) == 50
    assert len(texts) < 30


def test_listed_prompts_reproduce_the_margin(tiny_lm):
    explanation = bothways.explain(tiny_lm, TEXT, LABELS, method="channel", label="okay", against="BAD")
    prompts = [prompt for prompt in explanation.prompts if prompt.counted]
    assert [prompt.label for prompt in prompts] == ["okay", "bad"]
    scores = tiny_lm.logprob((prompt.prefix.removeprefix("<|endoftext|>"), prompt.suffix) for prompt in prompts)
    assert_allclose(scores[0] - scores[1], explanation.margin, atol=2e-3)


def test_to_frame_has_one_row_per_word(tiny_lm):
    explanation = bothways.explain(tiny_lm, "the food, alas", LABELS, method="direct")
    frame = explanation.to_frame()
    assert frame.text.tolist() == ["the", "food", ",", "alas"]
    assert frame.effect.dropna().tolist() == get_effects(explanation)
    assert frame.left_out.isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ", {}, "empty"),
        ("...", {}, "only punctuation"),
        (["a", "b"], {}, "One text is explained at a time"),
        ("a", {"label": "fine"}, "Unknown labels"),
        ("a", {"against": "none"}, "Unknown labels"),
        ("a", {"label": "bad", "against": "bad"}, "`label` and `against` are both 'bad'"),
        ("a", {"leave_out": -1}, "`leave_out` cannot be -1"),
        ("a" * 200_001, {"overflow": "pieces"}, "200,000"),
    ],
    ids=range(8),
)
def test_invalid_arguments_are_rejected_before_loading_a_model(text, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        bothways.explain(tmp_path / "missing-model", text, LABELS, **options)


def test_unreadable_text_is_rejected(models):
    with pytest.raises(InputError, match="does not know most"):
        bothways.explain(models["sentencepiece"], "漢 字 漢字語", LABELS, method="channel")
