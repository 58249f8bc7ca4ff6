from hypothesis import given
from hypothesis import strategies as st

from bothways.evaluation.active_learning import MarginSampler


@given(texts=st.lists(st.integers(0, 30), max_size=80), capacity=st.integers(0, 8))
def test_margin_sampler_matches_selection_from_all_rows(texts, capacity):
    labels, margins = {text: min(text % 5, 2) for text in texts}, {text: text * 7 % 11 for text in texts}
    sampler = MarginSampler(capacity)
    for row, text in enumerate(texts):
        sampler.add(row, text, labels[text], margins[text])
    by_margin = sorted(dict.fromkeys(texts), key=margins.get)
    ranks = {text: [other for other in by_margin if labels[other] == labels[text]].index(text) for text in by_margin}
    expected = sorted(by_margin, key=ranks.get)[:capacity]
    assert sampler.select() == [texts.index(text) for text in by_margin if text in expected]
