import re

import pytest

from tests import tiny
from tests.predictors import fix_reference_weights


@pytest.fixture
def literal_lm(gpt2, monkeypatch):
    """A model for which each of the labels card, film, food, ship and tax fits the texts that contain it."""

    def score_pair(context, suffix):
        if question := re.search(r'(.*)Does the label "(\w+)"', context, re.DOTALL):
            return -1.0 if (question[2] in question[1]) == (suffix.strip().lower() == "yes") else -9.0
        return -1.0 if any(label in suffix for label in re.findall("card|film|food|ship|tax", context)) else -4.0

    fix_reference_weights(monkeypatch, 0.5, (0.0, 1.0, 0.0))
    return tiny.build_scripted_model(gpt2, score_pair)
