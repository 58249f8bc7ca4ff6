import math
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bothways
from bothways import InputError, LanguageModel
from bothways.bayes.pair import score_pair, swap_values
from tests import tiny

PAIRS = [("It was", " great."), ("New", " York City")]
SENTENCE = "the  film was\ngood, naïve ship"


def get_column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (("A dull film.", " It was terrible."), ("It was terrible.", " A dull film.")),
        (("a\n", "b c"), ("b c\n", "a")),
        ((" a", " b"), (" b", " a")),
        (("ship", "ping"), ("ping", "ship")),
    ],
)
def test_swap_leaves_white_space_in_place(pair, expected):
    assert swap_values(*pair) == expected
    assert swap_values(*expected) == pair


def test_gpt2_swapped_likelihood_is_channel_score(gpt2):
    swapped = score_pair(gpt2, "A dull film.", " It was terrible.").swapped_likelihood
    assert swapped.log_probability == pytest.approx(-22.05, abs=0.01)
    assert f"{math.exp(score_pair(gpt2, 'New', ' York City').swapped_likelihood.log_probability):.1e}" == "1.6e-04"


def test_rows_match_logprob(tiny_lm):
    rows = bothways.score(tiny_lm, [*PAIRS, "a ship"])
    likelihood = tiny_lm.logprob([*PAIRS, ("", "a ship")])
    prior, swapped = tiny_lm.logprob([("", "New"), ("York City", " New")])
    assert_allclose(get_column(rows, "log_probability"), likelihood, atol=1e-4)
    assert_allclose(get_column(rows, "surprisal"), -likelihood, atol=1e-4)
    actual = [rows[1][name] for name in ("log_prior", "log_joint", "log_swapped_likelihood")]
    assert_allclose(actual, [prior, prior + likelihood[1], swapped], atol=1e-4)


def test_tokens_in_bits_match_score(tiny_lm):
    rows, requests = bothways.score(tiny_lm, PAIRS, unit="token", bits=True), tiny_lm.requests(PAIRS)
    assert_allclose(get_column(rows, "surprisal"), -np.concatenate(tiny_lm.score(requests)) / np.log(2), atol=1e-4)
    assert "".join(get_column(rows, "token")) == " great. York City"
    assert [(row["row"], row["position"], row["token_id"]) for row in rows] == [
        (number, *token) for number, (_, ids) in enumerate(requests, 1) for token in enumerate(ids, 1)
    ]


def test_word_probabilities_sum_to_one_over_all_words(tiny_lm):
    """After "w" or "t" the model writes "w", "t", " w", " t" or the end. The words' own tokens would sum to more."""
    encoder = tiny_lm.encoder
    ids = [token for text in ("w", "t", " w", " t") for token in encoder.encode_continuation(text)] + [*encoder.end_ids]
    table = np.full((2, tiny_lm.vocabulary_size), -np.inf, np.float32)
    table[:, ids] = np.log([[0.01, 0.02, 0.2, 0.3, 0.47], [0.03, 0.01, 0.6, 0.3, 0.06]])

    class BigramScorer:
        def next_token_logprobs(self, contexts):
            yield np.arange(len(contexts)), table[[int(context[-1] in ids[1::2]) for context in contexts]]

    lm = LanguageModel(BigramScorer(), lambda: encoder, name="", context_length=9, vocabulary_size=table.shape[1])
    words = [f"{number:b}"[1:].translate(str.maketrans("01", "wt")) for number in range(2, 64)]
    rows = bothways.score(lm, [("t", f" {word}") for word in words], unit="word")
    probabilities = np.exp(get_column(rows, "log_probability"))
    assert probabilities[0] == pytest.approx(0.6 * 0.97 / 0.96)
    assert probabilities.sum() == pytest.approx(0.9 / 0.96, abs=1e-4)  # the rest is the end of the text


@pytest.mark.parametrize("model", ["tiny_lm", "sentencepiece", "tiny_t5", "tiny_bart"])
def test_words_match_sum_over_boundary_tokens(model, request):
    if model == "sentencepiece":
        lm = tiny.build_language_model(tiny.build_sentencepiece_tokenizer())
    else:
        lm = request.getfixturevalue(model)
    prefix, text = ("", SENTENCE) if lm.causal else ("a card", "good shipping")
    texts, control_ids = lm.encoder.decode_tokens(range(lm.vocabulary_size)), lm.encoder.control_ids
    boundary_ids = {token for token, piece in enumerate(texts) if piece[:1].isspace()}
    boundary_ids |= control_ids - {lm.encoder.unknown_id}

    def score_with_boundary(context, ids):
        return logsumexp([scores.sum() for scores in lm.score([(context, (*ids, token)) for token in boundary_ids])])

    requests = lm.requests([(prefix, text[: match.end()]) for match in re.finditer(r"\S+", text)])
    expected = np.diff([score_with_boundary(*request) for request in requests])
    rows = bothways.score(lm, [(prefix, text + " ")], unit="word")
    assert_allclose(get_column(rows, "log_probability")[1:], expected, atol=1e-3)
    assert [len(word) for word in get_column(rows, "word")[:3]] == [len(word) for word in text.split()[:3]]


def test_word_score_does_not_depend_on_where_prefix_ends(tiny_lm):
    whole = bothways.score(tiny_lm, [SENTENCE], unit="word")
    assert get_column(whole, "word") == SENTENCE.split()
    split = bothways.score(tiny_lm, [(SENTENCE[:9], SENTENCE[9:])], unit="word")
    assert_allclose(get_column(split, "surprisal"), get_column(whole, "surprisal")[2:], atol=1e-4)


@pytest.mark.parametrize("unit", ["row", "token", "word"])
def test_unscorable_row_gets_note_and_others_keep_scores(tiny_lm, unit):
    rows = bothways.score(tiny_lm, pd.Series([None, "a " * 300, "a", ""]), unit=unit)
    assert get_column(rows, "row") == [1, 2, 3, 4]
    assert [row["surprisal"] is None for row in rows] == [True, True, False, True]
    assert ["empty" in rows[0]["note"], "256 tokens" in rows[1]["note"], rows[2]["note"]] == [True, True, ""]
    assert rows[2]["surprisal"] == pytest.approx(bothways.score(tiny_lm, ["a"], unit=unit)[0]["surprisal"])


def test_encoder_decoder_scores_pairs_but_has_no_prior(tiny_t5):
    first, second = bothways.score(tiny_t5, [("a card", "good 東"), "good"])
    expected = tiny_t5.logprob([("a card", "good 東"), ("good 東", "a card")])
    assert_allclose([first["log_probability"], first["log_swapped_likelihood"]], expected, atol=1e-4)
    assert "log_prior" not in first
    assert ["lacks" in first["note"], "needs a prefix" in second["note"]] == [True, True]
    with pytest.raises(InputError, match="is an encoder-decoder"):
        bothways.score(tiny_t5, ["good"])


@pytest.mark.parametrize(
    ("texts", "settings"),
    [("a text", {}), (pd.DataFrame({"text": ["a"]}), {}), ([("a", "b", "c")], {}), ([1], {}), (["a"], {"unit": "x"})],
)
def test_invalid_arguments_raise_before_model_loads(tmp_path, texts, settings):
    with pytest.raises(InputError, match=r"`texts`|`unit`"):
        bothways.score(tmp_path / "absent", texts, **settings)


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bart"])
def test_encoder_decoder_scores_words_of_a_batch_as_alone_with_one_request_each(model, request, monkeypatch):
    lm, pairs = request.getfixturevalue(model), [("a card", "good shipping"), ("a card", "good day"), ("a", "the ship")]
    expected = [row for pair in pairs for row in bothways.score(lm, [pair], unit="word")]
    requests = tiny.record_requests(monkeypatch, lm)
    actual = bothways.score(lm, pairs, unit="word")
    assert_allclose(get_column(actual, "surprisal"), get_column(expected, "surprisal"), atol=1e-4)
    assert len(requests) == len(pairs)
