"""The executor's cache never changes a score, and never lets the model score a request twice."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.prompts.builder import PromptBuilder
from bothways.prompts.executor import PromptExecutor, PromptQuery
from tests.predictors import build_records, record_calls

LABELS = ["bad", "good", "very good"]
RECORDS = build_records(["the film", "a day in the city", "очень хорошо"])  # T5's tokenizer cannot read the last

selections = st.none() | st.sets(st.integers(0, 2), min_size=1).map(sorted).map(tuple)
query_lists = st.lists(st.tuples(st.integers(0, 3), st.sampled_from(RECORDS), selections), max_size=6)
cache_options = st.fixed_dictionaries({"persistent": st.booleans(), "token_scores": st.booleans()})


def build_prompts(lm):
    """The last prompt is another object with the same key as the first."""
    builder = PromptBuilder.create(lm, Config(LABELS))
    few_shot = PromptBuilder.create(lm, Config(LABELS), [Example({"text": "a ship"}, ("good",))])
    return [*builder.build("direct"), *builder.build("channel"), *few_shot.build("direct"), *builder.build("direct")]


def assert_matches_model(lm, query, actual, hidden_states, token_scores):
    """Compare with a direct call of the model for this query alone."""
    requests, status = query.prompt.encode(query.record, query.verbalizer_indices)
    assert actual.status == status
    if status.failure:
        assert np.isnan(actual.sums).all()
        return
    indices, (expected, states) = (
        list(query.verbalizer_indices or range(3)),
        lm.read(requests, query.prompt.shared_prefix),
    )
    assert_allclose(actual.sums[indices], [scores.sum() for scores in expected], atol=1e-3)
    skipped = query.prompt.common_token_count
    assert_allclose(actual.means[indices], [scores[skipped:].mean() for scores in expected], atol=1e-3)
    if hidden_states and query.prompt.direction == "direct":
        assert_allclose(actual.hidden_states, states[requests[0].context], atol=1e-3)
    if token_scores:
        actual_tokens = np.concatenate([actual.token_scores[index] for index in indices])
        assert_allclose(actual_tokens, np.concatenate(expected), atol=1e-3)


@pytest.mark.parametrize("model", ["tiny_lm", "tiny_t5"])
@given(
    contexts=st.lists(st.tuples(cache_options, st.lists(st.tuples(query_lists, st.booleans()), max_size=3)), max_size=3)
)
def test_cached_scores_match_uncached_scores(model, request, contexts):
    lm = request.getfixturevalue(model)
    executor, prompts = PromptExecutor(lm), build_prompts(lm)
    for options, runs in contexts:
        with executor.cache_scores(**options):
            for arguments, hidden_states in runs:
                queries = [PromptQuery(prompts[index], record, selection) for index, record, selection in arguments]
                for query, actual in zip(queries, executor.run(queries, hidden_states=hidden_states), strict=True):
                    assert_matches_model(lm, query, actual, hidden_states, options["token_scores"])


@given(runs=st.lists(query_lists, min_size=2, max_size=4))
def test_cache_scores_no_request_twice(tiny_lm, runs):
    executor, prompts = PromptExecutor(tiny_lm), build_prompts(tiny_lm)
    expected = set()
    with pytest.MonkeyPatch.context() as patch, executor.cache_scores():
        calls = record_calls(patch, tiny_lm)
        for arguments in runs:
            queries = [PromptQuery(prompts[index], record, selection) for index, record, selection in arguments]
            executor.run(queries)
            expected.update(*(prompt.encode(record, selection).requests for prompt, record, selection in queries))
    assert sorted(request for call in calls for request in call) == sorted(expected)


@pytest.mark.parametrize(("persistent", "expected_call_count"), [(False, 3), (True, 1)])
def test_only_persistent_cache_serves_other_threads_and_later_runs(
    tiny_lm, monkeypatch, persistent, expected_call_count
):
    executor, calls = PromptExecutor(tiny_lm), record_calls(monkeypatch, tiny_lm)
    queries = [PromptQuery(build_prompts(tiny_lm)[0], RECORDS[0])]
    with executor.cache_scores(persistent=persistent), ThreadPoolExecutor(1) as pool:
        executor.run(queries)
        pool.submit(executor.run, queries).result()
    executor.run(queries)
    assert len(calls) == expected_call_count
