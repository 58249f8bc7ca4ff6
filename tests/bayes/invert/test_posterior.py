import math
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest

import bothways
from bothways.bayes.invert.frame import Frame
from bothways.bayes.invert.posterior import Posterior
from bothways.bayes.invert.query import Query
from bothways.bayes.invert.summation import LogInterval, Summation
from bothways.bayes.invert.support import Support
from tests import tiny
from tests.bayes.invert.enumerable import (
    PATTERN,
    SUFFIX,
    SUFFIX_IDS,
    TOKENS,
    VARIABLE_PATTERN,
    compute_reference,
    get_ids,
    invert_suffix,
    load_model,
)


@pytest.fixture(scope="module")
def posterior():
    return invert_suffix(length=2, tolerance=0)


def test_row_sums_all_tokenizations(posterior):
    row = posterior.row("abc")
    assert sorted(row.spellings) == [get_ids("a", "bc"), get_ids("ab", "c")]
    assert row.probability == pytest.approx(compute_reference(2).get_text_probability("abc"), rel=1e-4)
    assert row.log_prior + row.log_likelihood - posterior.log_evidence == pytest.approx(math.log(row.probability))
    assert "has 1 token" in row.note


def test_text_probabilities_sum_to_one(posterior):
    assert sum(map(posterior.probability, dict(posterior.top(None)))) == pytest.approx(1)


def test_row_outside_support_has_zero_probability_and_note(posterior):
    row = posterior.row("ede")
    assert (row.probability, row.interval, row.spellings) == (0, (0, 0), [])
    assert row.note == "It has 3 tokens, where the Prefix has 2."
    assert row.log_likelihood == pytest.approx(load_model().logprob([("ede", SUFFIX)])[0], abs=1e-4)
    assert posterior.probability("") == 0


def test_row_must_match_pattern():
    posterior = invert_suffix(pattern=PATTERN, tolerance=0)
    assert posterior.probability("e ab de.") == pytest.approx(
        compute_reference(pattern=PATTERN).get_text_probability("e ab de."), rel=1e-4
    )
    assert posterior.probability("e a de.") > 0
    assert [posterior.probability(text) for text in ("ea de.", "d a de.", " a de.", "e a d e.")] == [0] * 4
    assert posterior.row("d a de.").note == "It does not fit the pattern."


def test_swapped_likelihood_matches_logprob_of_swapped_pair(posterior):
    swapped = load_model().logprob([("dec.", " a")])[0]  # the joining space stays at the join
    assert posterior.row("a").log_swapped_likelihood == pytest.approx(swapped, abs=1e-4)


def test_sample_frequencies_match_posterior(posterior):
    counts = Counter(posterior.samples(3000, seed=1))
    for text, _ in posterior.top(3):
        assert counts[text] / 3000 == pytest.approx(compute_reference(2).get_text_probability(text), abs=0.03)


@pytest.mark.parametrize("tokenizer", [tiny.build_byte_tokenizer, tiny.build_sentencepiece_tokenizer])
def test_probability_finds_top_texts_with_any_tokenizer(tokenizer):
    lm = tiny.build_language_model(tokenizer())
    for support in ({"length": 1}, {"pattern": "It was ___ ."}):
        posterior = bothways.invert(lm, " great", **support, tolerance=0)
        readable = [
            (text, probability) for text, probability in posterior.top(8) if text.strip() and "\ufffd" not in text
        ]
        assert readable
        for text, probability in readable:
            assert posterior.probability(text) >= probability * (1 - 1e-4)


def test_probability_finds_multi_token_character(tiny_lm):
    assert len(tiny_lm.encoder.encode_initial("é")) == 2
    assert bothways.invert(tiny_lm, " great", length=2, evaluations=2000).probability("é") > 0


def test_missed_prefix_raises_the_one_denominator_of_all_rows():
    frame, expected = Frame.from_model(load_model()), compute_reference(1)
    rarest, likeliest = expected.posterior.argmin(), expected.posterior.argmax()
    prior, likelihood = expected.log_prior[[rarest]], expected.log_likelihood[[rarest]]
    log_joint = (prior + likelihood)[0]
    sums = LogInterval(log_joint, log_joint, math.inf), LogInterval.from_value(0)
    summation = Summation("estimated", True, [(rarest,)], prior, likelihood, prior + likelihood, *sums)
    posterior = Posterior(frame, Query(SUFFIX), Support.from_length(frame), SUFFIX_IDS, summation)
    row, scored = posterior.row(TOKENS[likeliest]), expected.posterior[[likeliest, rarest]]
    assert "missed it" in row.note
    assert not posterior.converged
    assert [row.probability for row in posterior.rows()] == pytest.approx(scored / scored.sum(), rel=1e-4)
    assert posterior.rows(1)[0] == row._replace(note="")
    assert posterior.row(TOKENS[likeliest]) == row
    log_scored = expected.log_evidence + math.log(scored.sum())
    assert [posterior.log_evidence, posterior.log_evidence_interval[0]] == pytest.approx([log_scored] * 2, abs=1e-4)


def test_prefix_that_estimate_allows_for_leaves_evidence_unchanged():
    posterior = invert_suffix(length=4, evaluations=1500)
    log_evidence, scored_count, row = posterior.log_evidence, len(posterior.top(None)), posterior.row("....")
    assert len(posterior.top(None)) == scored_count + 1
    assert (posterior.log_evidence, row.note) == (log_evidence, "")
    assert math.log(row.probability) == pytest.approx(row.log_prior + row.log_likelihood - log_evidence)


def test_max_length_has_uniform_length_prior():
    posterior = invert_suffix(max_length=3, tolerance=0)
    evidences = np.exp([compute_reference(length).log_evidence for length in (1, 2, 3)])
    assert posterior.log_evidence == pytest.approx(math.log(evidences.mean()), abs=1e-5)
    assert posterior.lengths() == pytest.approx(dict(enumerate(evidences / evidences.sum(), start=1)), rel=1e-4)
    row = posterior.row("abc")
    assert sorted(map(len, row.spellings)) == [1, 2, 2, 3]
    assert row.probability == pytest.approx(compute_reference(max_length=3).get_text_probability("abc"), rel=1e-4)
    assert posterior.row("eded").note == "It has 4 tokens, where the Prefix has 1 to 3."


@pytest.mark.parametrize("method", ["enumerate", "sample"])
def test_prefix_counts_once_per_layout_that_it_fits(method):
    support = {"pattern": VARIABLE_PATTERN, "max_length": 2}
    posterior, expected = invert_suffix(**support, method=method, evaluations=3000), compute_reference(**support)
    low, high = posterior.log_evidence_interval
    assert low <= expected.log_evidence <= high
    rows = [posterior.row(text) for text in ("e d d d", "e d a", "e d de", "ee d ae")]
    ratios = [row.probability / expected.get_text_probability(row.text) for row in rows]
    assert ratios == pytest.approx(ratios[:1] * 4, rel=1e-3)


@pytest.mark.parametrize("arguments", [(None,), (-1,), (1.5,), (3, -1)])
def test_samples_validates_count_and_seed(posterior, arguments):
    with pytest.raises(bothways.InputError, match="an integer"):
        posterior.samples(*arguments)


def test_vocabulary_is_decoded_once_per_model(monkeypatch):
    lm = tiny.build_language_model(tiny.build_byte_tokenizer())
    monkeypatch.setattr(lm.encoder, "decode_tokens", spy := Mock(wraps=lm.encoder.decode_tokens))
    for suffix in (" great", " bad"):
        assert bothways.invert(lm, suffix, pattern="It ___").probability("It was") > 0
    assert sum(len(call.args[0]) for call in spy.call_args_list) == lm.vocabulary_size
