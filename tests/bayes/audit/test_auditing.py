import csv
import re
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import linregress

import bothways
from bothways import InputError, LanguageModel, Task
from bothways.bayes.audit.status import AuditStatus, Exclusion
from tests import tiny

TEXTS = ["the film was good", "the food was bad", "shipping took a day", "New York City", "a card", "Write a text."]
LABELS = ["bad", "good", "okay"]
TEMPLATE = "It was {label} ."


class RecordingScorer:
    """Delegates to the scorer of `lm`, and records the requests of each call."""

    def __init__(self, lm):
        self.inner, self.calls = lm.scorer, []
        self.lm = wrap_scorer(self, lm)

    def score(self, requests, reuse=()):
        self.calls.append(requests)
        return self.inner.score(requests, reuse)

    def decode_sequences(self, label_count):
        """Return the text-first and label-first strings of a one-row audit, by verbalizer."""
        (requests,) = self.calls
        assert all(context[:1] == self.lm.encoder.start_ids for context, _ in requests)
        strings = [self.lm.encoder.decode((context + continuation)[1:]) for context, continuation in requests]
        return strings[-2 * label_count : -label_count], strings[-label_count:]


class JointTableScorer:
    """A model of two segments: table[i, j] is P(Prefix = segments[i], Suffix = segments[j])."""

    def __init__(self, lm, segments, table):
        self.lm, self.segments, self.table = wrap_scorer(self, lm), segments, table / table.sum()

    def score(self, requests, reuse=()):
        return [np.full(len(ids), self.compute_logprob(context, ids) / len(ids)) for context, ids in requests]

    def compute_logprob(self, context, continuation):
        prefix, suffix = (self.lm.encoder.decode(ids).strip() for ids in (context[1:], continuation))
        weights = self.table[self.segments.index(prefix)] if prefix else self.table.sum(axis=1)
        return np.log(weights[self.segments.index(suffix)] / weights.sum())


def wrap_scorer(scorer, lm):
    return LanguageModel(
        scorer, lambda: lm.encoder, name="test", context_length=lm.context_length, vocabulary_size=lm.vocabulary_size
    )


def audit_joint_table(lm, labels, gap=0.0, row_count=40, **settings):
    """`gap`, of shape (row_count, label_count), is added to the text-first log-probabilities of a symmetric table."""
    texts = [f"text {number}" for number in range(row_count)]
    scores = np.random.default_rng(0).normal(size=(row_count + len(labels),) * 2)
    scores = scores + scores.T
    scores[:row_count, row_count:] += gap
    table = JointTableScorer(lm, texts + [TEMPLATE.format(label=label) for label in labels], np.exp(scores))
    return bothways.audit(table.lm, texts, labels, template=TEMPLATE, **settings)


def audit_posterior_table(lm, labels, deviation=0.0, *, text_prior_scale=1.0, words=None, **settings):
    """Audit a table in which P(Suffix = x | Prefix = v) is P(Prefix = x | Suffix = v), times exp(`deviation`).

    P(Prefix = v) is far from P(Suffix = v). `text_prior_scale` is the standard deviation of ln P(Prefix = x).
    """
    rng, texts = np.random.default_rng(0), [f"text {number}" for number in range(40)]
    names = [word for label in labels for word in (words or {}).get(label, [label])]
    table = np.zeros((len(texts) + len(names),) * 2)
    direct = softmax(rng.normal(size=(40, len(names))) + np.arange(len(names)), axis=1)
    table[:40, 40:] = joint = direct * np.exp(text_prior_scale * rng.normal(size=(40, 1)))
    channel = softmax(np.log(joint) + deviation, axis=0)
    table[40:, :40] = (channel * 10.0 ** -np.arange(len(names))).T
    scorer = JointTableScorer(lm, texts + [TEMPLATE.format(label=name) for name in names], table)
    return bothways.audit(scorer.lm, texts, labels, template=TEMPLATE, words=words, **settings)


@pytest.mark.parametrize(("labels", "text_prior_scale"), [(LABELS[:2], 2), (LABELS, 2), (LABELS, 0)])
def test_derivation_holds_on_posterior_table_with_unequal_priors(tiny_lm, labels, text_prior_scale):
    audit = audit_posterior_table(tiny_lm, labels, text_prior_scale=text_prior_scale)
    assert_allclose(audit.interaction, 0, atol=1e-12)
    assert (audit.derivation, audit.changed_by_interaction.value, audit.largest_interactions()) == ("holds", 0, [])
    assert audit.conclusion.startswith("The derivation holds on these texts, to rounding")
    assert audit.label_dependent_gap.value > 1  # order matters, and the derivation does not depend on that
    # The reported true posterior weights the texts equally.
    assert (audit.evidence_gap.value < 1e-9) == (text_prior_scale == 0)
    assert text_prior_scale or audit.channel_differs_from_true_posterior.value == 0


def test_interaction_is_by_verbalizer(tiny_lm):
    audit = audit_posterior_table(tiny_lm, LABELS[:2], words={"bad": ["bad", "poor"], "good": ["good"]})
    assert_allclose(audit.interactions, np.zeros((40, 3)), atol=1e-12)


def test_derivation_fails_on_perturbed_table(tiny_lm):
    deviation = np.random.default_rng(1).normal(scale=2, size=(40, 2))
    audit = audit_posterior_table(tiny_lm, LABELS[:2], deviation, text_prior_scale=0)
    sizes = np.abs(np.diff(deviation - deviation.mean(axis=0))).ravel()
    assert audit.interaction.low < audit.interaction.value == pytest.approx(np.median(sizes))
    assert audit.largest_interactions(1)[0]["row"] == sizes.argmax() + 1
    assert (audit.derivation, audit.conclusion[:20]) == ("fails", "The derivation fails")
    is_different = np.not_equal(audit.decisions["channel"], audit.decisions["true_posterior"])
    assert audit.channel_differs_from_true_posterior.value == pytest.approx(is_different.mean())
    assert min(is_different.mean(), audit.changed_by_interaction.value) > 0.1


def test_zero_interaction_with_wrong_bias_is_not_called_sufficient(tiny_lm):
    audit = audit_joint_table(tiny_lm, LABELS, gap=np.array([0, 0, 3]))
    assert_allclose(audit.interaction, 0, atol=1e-12)
    assert (audit.derivation, "must also cancel the log evidence" in audit.conclusion) == ("holds up to bias", True)


def test_repeated_single_text_leaves_derivation_untested(tiny_lm):
    audit = bothways.audit(tiny_lm, ["a day"] * 3, LABELS)
    assert (audit.derivation, "true_posterior" in audit.decisions) == ("untested", False)
    assert np.isnan([*audit.interaction, *audit.interactions.ravel()]).all()
    assert "two different texts" in audit._repr_html_()


def test_true_posterior_interval_covers_resampling_of_evidence(tiny_lm):
    """One text has nearly all of the evidence for "bad", and without it that label would win half of the rows."""
    gap = np.zeros((40, 2))
    gap[1:, 0] = -12
    audit = audit_joint_table(tiny_lm, LABELS[:2], gap, truth=["good"] * 40)
    assert audit.evidence.effective_sample_sizes[0] < 1.1
    assert audit.accuracy["true_posterior"].low < 0.6 < 0.95 < audit.accuracy["true_posterior"].value


def test_skewed_accuracy_equals_accuracy_on_repeated_rows(tiny_lm):
    texts = [f"{first} {second}" for first in TEXTS for second in TEXTS[:2]]
    audit = bothways.audit(tiny_lm, texts, LABELS[:2], truth=["bad"] * 6 + ["good"] * 6)
    skewed = bothways.audit(tiny_lm, texts[:6] * 9 + texts[6:], LABELS[:2], truth=["bad"] * 54 + ["good"] * 6)
    for method, accuracy in skewed.accuracy.items():
        assert audit.skewed_accuracy[method]["bad"].value == pytest.approx(accuracy.value)
    assert audit.auc["direct"] == audit.auc["true_posterior"]


def test_model_evidence_matches_classifier(tiny_lm):
    logprobs = np.full(tiny_lm.vocabulary_size, -np.inf, np.float32)
    logprobs[[tiny_lm.encoder.encode_initial(text)[0] for text in "a!."]] = -np.log(3)  # so that samples are short
    spy = RecordingScorer(tiny_lm)
    spy.next_token_logprobs = lambda contexts: [(np.arange(len(contexts)), np.tile(logprobs, (len(contexts), 1)))]
    audit = bothways.audit(spy.lm, TEXTS, LABELS, evidence="model")
    classifier = bothways.Classifier(LABELS, spy.lm, "posterior")
    assert audit.decisions["true_posterior"] == classifier.classify(TEXTS).labels
    assert audit.to_dict()["evidence"]["effective_sample_size"] == pytest.approx(
        classifier.choices().effective_sample_sizes
    )


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bart"])
def test_encoder_decoder_has_interaction_of_classifier_scores_and_no_gap(model, request):
    lm = request.getfixturevalue(model)
    audit = bothways.audit(lm, [*TEXTS, ""], LABELS[:2], truth=[*LABELS[:2] * 3, None])
    direct, channel = (bothways.Classifier(LABELS[:2], lm, method).classify(TEXTS) for method in ("direct", "channel"))
    differences = np.diff(channel.log_probabilities - direct.log_probabilities).ravel()
    assert audit.interaction.value == pytest.approx(np.median(np.abs(differences - differences.mean())), abs=2e-3)
    assert list(audit.auc) == list(audit.decisions) == ["direct", "channel", "true_posterior"]
    assert np.isnan([*audit.mean_gap, *audit.gap.ravel()]).all()
    assert (audit.row_count, audit.most_different(), "joint" in audit.conclusion) == (6, [], False)


@pytest.mark.parametrize("labels", [LABELS[:2], LABELS])
def test_symmetric_joint_table_has_zero_gap(tiny_lm, labels):
    audit = audit_joint_table(tiny_lm, labels)
    assert_allclose(audit.gap, 0, atol=1e-12)
    assert_allclose([audit.mean_gap, audit.median_abs_gap, audit.label_dependent_gap], 0, atol=1e-12)
    assert_allclose([audit.correlation, audit.slope], 1)
    assert audit.differs_from_direct["posterior"].value == 0
    assert audit.differs_from_direct["channel"].value > 0  # its prior is uniform
    assert audit.most_different() == []
    assert "are one joint distribution" in audit.conclusion


def test_label_independent_gap_changes_no_decision(tiny_lm):
    gap = np.linspace(1, 3, 40)[:, None]
    audit = audit_joint_table(tiny_lm, LABELS, gap)
    assert_allclose([audit.mean_gap.value, audit.median_abs_gap.value], 2)
    assert_allclose(audit.label_dependent_gap, 0, atol=1e-12)
    assert audit.decisions["posterior"] == audit.decisions["direct"]
    assert "not one joint" in audit.conclusion
    assert "same for every label" in audit.conclusion


@pytest.mark.parametrize(("labels", "size"), [(LABELS[:2], 30), (LABELS, 20)])
def test_most_different_returns_perturbed_rows(tiny_lm, labels, size):
    gap = np.zeros((40, len(labels)))
    gap[7, 1], gap[20, 0] = 30, 15
    audit = audit_joint_table(tiny_lm, labels, gap)
    assert_allclose(audit.gap, gap, atol=1e-9)
    first, second = audit.most_different()
    assert (first["row"], first["text"], first["direct"], second["row"]) == (8, "text 7", "good", 21)
    assert first["label_dependent_gap"] == pytest.approx(size)
    assert "on some rows, by up to 30.00 nats" in audit.conclusion


@pytest.mark.parametrize(("factor", "phrase"), [(1.5, "move closely together"), (-1, "against each other")])
def test_scaled_margins_give_slope_and_conclusion(tiny_lm, factor, phrase):
    scores = audit_joint_table(tiny_lm, LABELS).label_first
    audit = audit_joint_table(tiny_lm, LABELS, (factor - 1) * scores)
    assert phrase in audit.conclusion
    assert audit.slope.value == pytest.approx(1 / factor)


def test_noisy_margins_give_partial_correlation(tiny_lm):
    audit = audit_joint_table(tiny_lm, LABELS, np.random.default_rng(1).normal(scale=1.5, size=(40, 3)))
    assert "only in part" in audit.conclusion
    text_first, label_first = (
        (scores - scores.mean(axis=0) - scores.mean(axis=1, keepdims=True)).ravel()
        for scores in (audit.text_first, audit.label_first)
    )
    regression = linregress(text_first, label_first)
    assert (audit.slope.value, audit.correlation.value) == pytest.approx((regression.slope, regression.rvalue))


@pytest.mark.parametrize("winner", ["direct", "channel"])
def test_conclusion_names_more_accurate_method_only_with_enough_rows(tiny_lm, winner):
    gap = np.random.default_rng(1).normal(scale=5, size=(40, 3))
    y_true = audit_joint_table(tiny_lm, LABELS, gap).decisions[winner]
    audit = audit_joint_table(tiny_lm, LABELS, gap, truth=y_true)
    assert audit.accuracy[winner].value == 1
    assert f"{winner.capitalize()} is more accurate" in audit.conclusion
    small_audit = audit_joint_table(tiny_lm, LABELS, gap, truth=y_true[:10] + [None] * 30)
    assert small_audit.labelled_row_count == 10
    assert "It takes 30 labelled rows" in small_audit.conclusion


def test_insignificant_gain_is_not_reported_as_more_accurate(tiny_lm):
    gap = np.zeros((40, 2))
    baseline = audit_joint_table(tiny_lm, LABELS[:2], gap).decisions
    agreeing = [row for row in range(40) if baseline["direct"][row] == baseline["channel"][row]]
    for row in agreeing[:5]:
        gap[row, LABELS.index(baseline["channel"][row])] = -30
    y_true = [label if row in agreeing else None for row, label in enumerate(baseline["channel"])]
    audit = audit_joint_table(tiny_lm, LABELS[:2], gap, truth=y_true)
    assert audit.channel_gain.low > 0
    assert audit.channel_gain_p_value == pytest.approx(2 / 2**5)
    assert "do not show that either" in audit.conclusion


def test_scores_match_unoptimized_forward_passes():
    tokenizer = tiny.build_byte_tokenizer()
    model = tiny.build_causal_model("llama", vocab_size=len(tokenizer))
    words = {"bad": ["bad", "terrible"], "good": ["good"], "okay": ["okay", "fine", "so so"]}

    def score_joint(first, second):
        ids = tokenizer.encode(first) + tokenizer.encode(" " + second)
        return tiny.compute_reference_scores(model, [tokenizer.bos_token_id], ids).sum()

    audit = bothways.audit(bothways.load(model, tokenizer=tokenizer), TEXTS, LABELS, template=TEMPLATE, words=words)
    phrases = [[TEMPLATE.format(label=word) for word in words[label]] for label in LABELS]
    text_first = [[logsumexp([score_joint(x, v) for v in group]) for group in phrases] for x in TEXTS]
    label_first = [[logsumexp([score_joint(v, x) for v in group]) for group in phrases] for x in TEXTS]
    assert_allclose(audit.text_first, text_first, atol=2e-3)
    assert_allclose(audit.label_first, label_first, atol=2e-3)


def test_decisions_match_classifier(tiny_chat_lm):
    texts = [f"{first} {second}" for first in TEXTS for second in TEXTS[:4]]
    wording = {"template": TEMPLATE, "words": [["bad", "film", "food"], "good", ["text", "label"]]}
    audit = bothways.audit(tiny_chat_lm, texts, LABELS, **wording)
    direct, channel, posterior = (
        bothways.Classifier(LABELS, tiny_chat_lm, method, prior=prior, chat=False, **wording).classify(texts)
        for method, prior in [("direct", None), ("channel", None), ("channel", "model")]
    )
    true_posterior = bothways.Classifier(LABELS, tiny_chat_lm, "posterior", chat=False, **wording).fit(texts)
    expected = {"direct": direct.labels, "channel": channel.labels, "posterior": posterior.labels}
    assert audit.decisions == expected | {"true_posterior": true_posterior.classify(texts).labels}
    assert_allclose(softmax(audit.text_first, axis=1), direct.probabilities, atol=2e-3)
    assert_allclose(softmax(audit.label_first, axis=1), posterior.probabilities, atol=2e-3)


@pytest.mark.parametrize(
    ("template", "text_first", "label_first"),
    [
        (TEMPLATE, "a day It was card .", "It was card . a day"),
        ("It was {label}", "a day\nIt was card\n", "It was card\na day\n"),
        ("{{A}}: {text} is {label}", "{A}: a day\nis card\n", "is card\n{A}: a day\n"),
        ("Text: {text}\nLabel: {label}", "Text: a day\nLabel: card\n", "Label: card\nText: a day\n"),
        ("{text}\n\n{label}", "a day\n\ncard\n", "card\n\na day\n"),
        ("{label}.\n{text}", "a day\ncard.", "card.\na day"),
    ],
)
@pytest.mark.parametrize("tokenizer", [tiny.build_byte_tokenizer, tiny.build_sentencepiece_tokenizer])
def test_both_orders_have_same_segments(tokenizer, template, text_first, label_first):
    spy = RecordingScorer(tiny.build_language_model(tokenizer()))
    audit = bothways.audit(spy.lm, ["a day"], ["card", "card arrival"], template=template)
    first, second = spy.decode_sequences(2)
    assert (first[0], second[0]) == (text_first, label_first)
    assert sorted(first[1]) == sorted(second[1])
    assert [string.replace("{text}", "a day") for string in audit.example_strings] == [text_first, label_first]


@pytest.mark.parametrize(
    ("columns", "row", "text"),
    [
        ("{a} {b} {c}", ("", "", "day"), "day"),
        ("{a} {b} {c}", ("one", "", "day"), "one day"),
        ("{a} {b}", ("one", ""), "one"),
        ("{a}: {b}", ("", "day"), ": day"),
    ],
)
def test_empty_cell_is_formatted_equally_in_both_orders(tiny_lm, columns, row, text):
    spy = RecordingScorer(tiny_lm)
    bothways.audit(spy.lm, [row], ["bad", "good"], template=f"{columns} {TEMPLATE}")
    assert [strings[0] for strings in spy.decode_sequences(2)] == [f"{text} It was bad .", f"It was bad . {text}"]


@pytest.mark.parametrize("ending", [" .", ""])
@pytest.mark.parametrize(
    ("limit", "max_length"), [({}, 256), ({"max_text_tokens": 9}, None), ({"max_prompt_tokens": 40}, 40)]
)
def test_long_row_is_truncated_equally_in_both_orders(tiny_lm, ending, limit, max_length):
    spy = RecordingScorer(tiny_lm)
    task = Task(["good", "terribly bad"], template="{title}: {body}\nIt was {label}" + ending, **limit)
    body = "the é ship was " * 500
    audit = bothways.audit(spy.lm, [{"title": "film", "body": body}], task)
    terminator = "" if ending else "\n"
    text = spy.decode_sequences(2)[0][0].split("\n")[0]
    assert text.startswith("film: the")
    verbalizers = [f"It was {label}{ending}" for label in task.labels]
    assert spy.decode_sequences(2) == (
        [f"{text}\n{verbalizer}{terminator}" for verbalizer in verbalizers],
        [f"{verbalizer}\n{text}{terminator}" for verbalizer in verbalizers],
    )
    length = audit.statuses[0].truncated_length
    assert text == f"film: {body[:length].rstrip()}"
    assert audit.to_dict()["by_row"][0]["note"] == f"shortened to its first {length} characters"
    if max_length is None:  # the limit counts the tokens of the cells, and the next character must exceed it
        encode = tiny_lm.encoder.encode_continuation
        token_count, longer_token_count = (
            len(encode("film") + encode(f" {body[:end]}".rstrip())) for end in (length, length + 1)
        )
        assert token_count <= limit["max_text_tokens"] < longer_token_count
    else:
        assert max_length - 4 <= max(len(context + ids) for context, ids in spy.calls[0]) <= max_length


def test_batching_reports_progress_and_preserves_scores(tiny_lm):
    single, batched, counts = RecordingScorer(tiny_lm), RecordingScorer(tiny_lm), []
    batched.lm.tokens_per_call = 200
    audits = [bothways.audit(spy.lm, [*TEXTS * 10, ""], LABELS, progress=counts.append) for spy in (single, batched)]
    assert len(single.calls) == 1 < len(batched.calls)
    assert counts[0] == sum(counts[1:]) == 61
    assert_allclose(audits[0].gap, audits[1].gap, atol=2e-3)


def test_many_verbalizers_enlarge_batch(tiny_lm):
    spy = RecordingScorer(tiny.build_scripted_model(tiny_lm, lambda context, continuation: -1.0))
    spy.lm.tokens_per_call = 200
    bothways.audit(spy.lm, TEXTS * 2, [f"label {number}" for number in range(40)], template=TEMPLATE)
    assert len(spy.calls) == 1


def test_task_settings_other_than_wording_are_ignored(tiny_chat_lm):
    examples = [{"text": "a film", "label": "good"}]
    task = Task(LABELS, template=TEMPLATE, examples=examples, prior=[9, 1, 1], per_token=True, correction="batch")
    baseline = bothways.audit(tiny_chat_lm, TEXTS, LABELS, template=TEMPLATE)
    assert bothways.audit(tiny_chat_lm, TEXTS, task).to_dict() == baseline.to_dict()


def test_empty_rows_keep_their_index_and_are_excluded_from_statistics(tiny_lm):
    y_true = LABELS * 2
    clean = bothways.audit(tiny_lm, TEXTS, LABELS, truth=y_true)
    with_blanks = bothways.audit(tiny_lm, ["", *TEXTS, None, " "], LABELS, truth=["bad", *y_true, "bad", ""])
    assert (with_blanks.row_count, with_blanks.labelled_row_count, with_blanks.statuses[0].exclusion) == (
        6,
        6,
        Exclusion.EMPTY,
    )
    assert with_blanks.decisions["direct"] == [None, *clean.decisions["direct"], None, None]
    assert (with_blanks.mean_gap, with_blanks.slope, with_blanks.accuracy) == (
        clean.mean_gap,
        clean.slope,
        clean.accuracy,
    )
    assert [row["row"] - 1 for row in with_blanks.most_different(9)] == [row["row"] for row in clean.most_different(9)]


def test_unknown_characters_are_reported_in_status():
    lm = tiny.build_language_model(tiny.build_sentencepiece_tokenizer())
    statuses = bothways.audit(lm, ["a day", "東京都庁舎", "a long day in 東京都 was good"], LABELS).statuses
    assert statuses == [AuditStatus(), AuditStatus(Exclusion.UNREADABLE), AuditStatus(has_unknown_characters=True)]
    with pytest.raises(InputError, match="tokenizer does not know"):
        bothways.audit(lm, ["東京都庁舎"], LABELS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row_count", [1, 2, 3])
def test_intervals_need_three_rows(tiny_lm, row_count):
    audit = bothways.audit(tiny_lm, TEXTS[:row_count], LABELS, truth=LABELS[:row_count])
    for estimate in (audit.mean_gap, audit.differs_from_direct["channel"], audit.accuracy["direct"]):
        assert np.isfinite(estimate).tolist() == [True, row_count == 3, row_count == 3]
    assert np.isnan(audit.correlation.value) == (row_count == 1)
    assert f"With only {row_count} row" in audit.conclusion
    assert "nan" not in audit.conclusion


def test_seed_changes_only_intervals(tiny_lm):
    first, repeat, other = (bothways.audit(tiny_lm, TEXTS, LABELS, seed=seed).mean_gap for seed in (0, 0, 1))
    assert first == repeat != other
    assert first.value == other.value


@pytest.mark.parametrize(
    ("labels", "y_true", "labelled", "note"),
    [
        (["very bad", "good"], [" Very  Bad", "GOOD", "good"], 3, "^$"),
        ([0, 1], [0, 1, 1], 3, "^$"),
        (["a", "A b", "ab"], ["ab", "A b", "AB"], 2, "leaves out 1 row.*'AB'"),
        (["bad", "good"], ["bad", "neutral", ""], 1, "leaves out 1 row.*'neutral'"),
        (["bad", "good"], ["neg", "pos", "pos"], 0, "no accuracy.*'neg', 'pos'.*`words`"),
        (["bad", "good"], ["", None, " "], 0, "every row's label is empty"),
    ],
)
def test_accuracy_uses_only_rows_with_known_labels(tiny_lm, labels, y_true, labelled, note):
    audit = bothways.audit(tiny_lm, TEXTS[:3], labels, truth=y_true)
    assert (audit.row_count, audit.labelled_row_count, bool(audit.accuracy)) == (3, labelled, labelled > 0)
    assert re.search(note, audit.accuracy_note)


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        ([], {}, "no texts"),
        (["", " "], {}, "is empty"),
        ("a text", {}, "Put it in a list"),
        (TEXTS, {"truth": ["bad"]}, "6 texts but 1 labels"),
        (TEXTS, {"template": ["A {label}.", "B {label}."]}, "one template"),
    ],
)
def test_invalid_arguments_raise_before_model_loads(tmp_path, texts, settings, message):
    with pytest.raises(InputError, match=message):
        bothways.audit(tmp_path / "absent", texts, LABELS, **settings)


def test_gpt2_statistics_match_reference_on_first_sst2_rows(shared_directory, gpt2):
    """The expected values are from one unoptimized transformers forward pass per string."""
    with (shared_directory / "data/sst2/test.csv").open(encoding="utf-8", newline="") as file:
        texts, y_true = zip(*((row["text"], row["label"]) for row in islice(csv.DictReader(file), 12)), strict=True)
    words = {"negative": "terrible", "positive": "great"}
    audit = bothways.audit(gpt2, texts, list(words), template=TEMPLATE, words=words, truth=y_true)
    estimates = [audit.median_abs_gap, audit.mean_gap, audit.label_dependent_gap, audit.correlation]
    estimates += [audit.differs_from_direct[method] for method in ("posterior", "channel")]
    estimates += [audit.accuracy[method] for method in ("direct", "channel", "posterior")]
    expected = [3.5677, 4.0780, 1.2334, 0.3444, 3 / 12, 1 / 12, 6 / 12, 7 / 12, 7 / 12]
    assert_allclose([estimate.value for estimate in estimates], expected, rtol=0, atol=2e-3)
