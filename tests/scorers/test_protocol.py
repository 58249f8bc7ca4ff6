"""The laws of `LabelScorer`, on every scorer in the registry."""

from itertools import product
from typing import get_args

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bothways import Classifier, Task
from bothways.checkpoint.storage import load_checkpoint, save_checkpoint
from bothways.config.config import Config
from bothways.config.dataset import Example
from bothways.inference.cascade import Stage
from bothways.models.classifier_loading import load_model
from bothways.models.spec import ModelSpec, get_model_spec
from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.keywords import KeywordSpec
from bothways.scorers.lexical import LexicalSpec
from bothways.scorers.likelihood import LikelihoodSpec
from bothways.scorers.registry import AnyScorerSpec
from tests import tiny
from tests.predictors import build_context, build_records, fit_predictor

LABELS = ["shipping", "card", "card arrival", "food", "film"]
TEXTS = ["the film was good", "my card is bad", "It was", "shipping took a day in New York City"]
RECORDS = build_records(TEXTS)
DEMONSTRATIONS = (Example({"text": "a ship"}, ("shipping",)), Example({"text": "a meal"}, ("food",)))
SPECS = {
    "direct": LikelihoodSpec(direction="direct"),
    "channel": LikelihoodSpec(direction="channel"),
    "normalized direct": LikelihoodSpec(direction="direct", normalized=True),
    "normalized channel": LikelihoodSpec(direction="channel", normalized=True),
    "reworded": LikelihoodSpec(direction="direct", normalized=True, reworded=True),
    "few-shot": LikelihoodSpec(direction="direct", normalized=True, demonstrations=DEMONSTRATIONS),
    "keywords": KeywordSpec(),
    "lexical": LexicalSpec(),
}
ENCODER_SPECS = {"tiny_nli_directory": EntailmentSpec(), "tiny_embedding_directory": EmbeddingSpec()}


@pytest.fixture(
    params=[*product(["tiny_lm", "tiny_chat_lm", "tiny_t5"], SPECS), *product(ENCODER_SPECS, [""])], ids=" ".join
)
def build_scorer(request):
    """An encoder is loaded again for each scorer, since it caches its outputs."""
    fixture_name, spec_name = request.param
    spec, source = SPECS.get(spec_name) or ENCODER_SPECS[fixture_name], request.getfixturevalue(fixture_name)
    return lambda labels=LABELS: spec.build(
        build_context(load_model(source, device=None, dtype="float32"), Config(labels))
    )


def compute_logits(scorer, records, shortlists):
    """Return the logits, with NaN for those off a shortlist, which are unspecified."""
    mask = [np.isin(range(len(LABELS)), shortlist or range(len(LABELS))) for shortlist in shortlists]
    logits = scorer.score(records, shortlists).logits
    assert np.isfinite(logits[np.array(mask)]).all()
    return np.where(mask, logits, np.nan)


def test_laws_cover_every_registered_scorer():
    union, _ = get_args(AnyScorerSpec.__value__)
    assert set(map(type, (SPECS | ENCODER_SPECS).values())) == set(get_args(union))


def test_logits_do_not_depend_on_other_rows_or_earlier_calls(build_scorer):
    shortlists, scorer = [None, (0, 2), (1, 3, 4), (0, 2)], build_scorer()
    together = compute_logits(scorer, RECORDS, shortlists)
    assert np.nanstd(together, axis=1).max() > 1e-2
    for record, shortlist, expected in zip(RECORDS, shortlists, together, strict=True):
        for instance in (scorer, build_scorer()):
            assert_allclose(compute_logits(instance, [record], [shortlist])[0], expected, atol=2e-3)


def test_logits_do_not_depend_on_label_order(build_scorer):
    expected = compute_logits(build_scorer(), RECORDS, [None, (0, 2), (1, 3, 4), None])
    actual = compute_logits(build_scorer(LABELS[::-1]), RECORDS, [None, (2, 4), (0, 1, 3), None])
    assert_allclose(actual[:, ::-1], expected, atol=2e-3)


def test_hidden_states_leave_logits_unchanged(build_scorer):
    plain, with_states = (build_scorer().score(RECORDS, [None] * 4, hidden_states=flag) for flag in (False, True))
    assert plain.hidden_states is None
    assert_allclose(with_states.logits, plain.logits, atol=2e-3)


def test_no_records_give_empty_output(build_scorer):
    output = build_scorer().score([], [])
    assert (output.logits.shape, list(output.statuses)) == ((0, len(LABELS)), [])


@pytest.mark.parametrize(("method", "prior"), [("direct", "uniform"), ("channel", "model")])
def test_scorer_with_separate_model_uses_it_and_survives_saving(method, prior, tiny_lm, tmp_path):
    main_lm = tiny.build_language_model(tiny.build_byte_tokenizer(), seed=1, max_position_embeddings=256)
    task = Task(LABELS, method=method, prior=prior)
    expected, original = fit_predictor(tiny_lm, task).predict(RECORDS), fit_predictor(main_lm, task)
    assert not np.allclose(original.predict(RECORDS).log_probabilities, expected.log_probabilities, atol=1e-2)
    spec = LikelihoodSpec(direction=method, model=get_model_spec(tiny_lm))
    predictor = original.replace(scorers={"separate": spec}, stages=(Stage(("separate",), {"separate": 1.0}),))
    assert_allclose(predictor.predict(RECORDS).log_probabilities, expected.log_probabilities, atol=1e-4)
    save_checkpoint(predictor.export_state(), tmp_path)
    assert load_checkpoint(tmp_path).scorers == {"separate": spec}
    actual = Classifier.load(tmp_path, main_lm).predict_log_proba(TEXTS)
    assert_allclose(actual, expected.reindex_labels(sorted(LABELS)).log_probabilities, atol=1e-4)


def test_scorer_spec_refuses_server():
    with pytest.raises(ValueError, match="server"):
        KeywordSpec(model=ModelSpec("http://localhost/v1"))
