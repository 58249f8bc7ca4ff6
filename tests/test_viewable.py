import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bothways
from tests.report import fakes
from tests.report.fakes import ParsedPage

TEXTS = ["Fine.", "", "Not at all good."]


def test_predictions_frame_has_the_columns_of_classify(tiny_lm):
    classifier = bothways.Classifier(["good", "bad"], tiny_lm, "channel")
    predictions = classifier.classify(TEXTS)
    frame = predictions.to_frame()
    assert list(frame) == ["prediction", "probability", "p_bad", "p_good", "note"]
    assert_allclose(frame[["p_bad", "p_good"]], classifier.predict_proba(TEXTS), atol=1e-4)
    assert frame.prediction.isna().tolist() == [False, True, False]
    assert "row 1Not at all good." in ParsedPage(classifier.classify(TEXTS[2:])._repr_html_()).text


def test_audit_frame_has_one_row_per_text(tiny_lm):
    audit = bothways.audit(tiny_lm, TEXTS, ["bad", "good"])
    frame = audit.to_frame()
    assert frame.text.tolist() == TEXTS
    assert_allclose(frame.gap_good, frame.text_first_good - frame.label_first_good)
    assert frame.label_dependent_gap.idxmax() + 1 == audit.most_different()[0]["row"]
    assert "2 rows" in ParsedPage(audit._repr_html_()).headline


def test_comparison_frame_has_one_row_per_run():
    comparison = fakes.make_comparison(50, 2)
    frame = comparison.to_frame()
    assert frame.accuracy.tolist() == [run.accuracy for run in comparison.runs]
    assert frame[frame.winner].method.tolist() == [comparison.winner.method]
    assert not any(isinstance(cell, list | tuple | np.ndarray) for cell in frame.iloc[0])


def test_posterior_frame_obeys_bayes_rule(tiny_lm):
    posterior = bothways.invert(tiny_lm, " y", candidates=["a", "b", "cd"])
    frame = posterior.to_frame()
    assert list(zip(frame.prefix, frame.probability, strict=True)) == posterior.top(3)
    assert_allclose(np.log(frame.probability), frame.log_prior + frame.log_likelihood - posterior.log_evidence)


def test_posterior_headline_reports_non_convergence(tiny_lm):
    page = ParsedPage(bothways.invert(tiny_lm, " y", length=3, evaluations=1500, tolerance=1e-9)._repr_html_())
    assert page.headline.endswith("but the search did not converge.")
    assert "The likeliest tokens at each position" in page.text


def test_errors_name_the_remedy(tmp_path, monkeypatch):
    predictions = fakes.make_predictions(2, 2)
    with pytest.raises(bothways.InputError, match=r"`save_report` writes a \.html file"):
        predictions.save_report(tmp_path / "page.pdf")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pandas"):
        predictions.to_frame()
