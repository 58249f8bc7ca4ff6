"""A program that follows the manual of release 0.1.0 keeps working: its examples run, and the names it shows exist."""

import inspect
import json
import re
from functools import cache
from operator import attrgetter

import pytest

import bothways
from bothways import Classifier
from bothways.models.classifier_loading import load_model
from tests.compatibility.answers import TINY_MODEL, VERSION_1
from tests.docs import commands
from tests.docs.pages import ROOT, Page
from tests.docs.test_examples import causal_directory, chat_directory, isolate_harness, run_page  # noqa: F401 (fixtures)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a random model's answers trigger them

NAMES = json.loads((VERSION_1 / "manual" / "names.json").read_bytes())  # from the two pages of reference
LABELS, TEXTS = ["bad", "good"], ["Dull and long.", "A joy.", "It broke.", "Sturdy.", "Too late.", "Well made."]
Y_TRUE = LABELS * 3
RUN_NAMES = """method correction demonstrations shots template seed picking_accuracy accuracy interval macro_f1 log_loss
    calibration_error seconds"""


@pytest.fixture(scope="module")
def lm():
    return bothways.load(TINY_MODEL)


@pytest.fixture
def run_json_command(run_cli):
    def run_json_command(*arguments):
        exit_code, stdout, stderr = run_cli(*arguments, "--model", TINY_MODEL, "--json")
        assert exit_code == 0, stderr
        return json.loads(stdout)

    return run_json_command


def assert_attributes(instance, names):
    assert [name for name in names.split() if not hasattr(instance, name)] == []


def assert_keys(mapping, names):
    assert [name for name in names.split() if name not in mapping] == []


def test_examples_run(run_page, monkeypatch):  # noqa: F811
    load_model_once = cache(load_model)  # most examples use the same six models
    monkeypatch.setattr("bothways.models.spec.load_model", load_model_once)
    monkeypatch.setattr("bothways.training.loader.load_model", load_model_once)
    run_page(Page(VERSION_1 / "manual" / "examples.md"))


@pytest.mark.parametrize("command", NAMES["options"])
def test_command_keeps_options(command):
    assert_keys(commands.get_known_options(command.split()), NAMES["options"][command])


@pytest.mark.parametrize("name", NAMES["signatures"])
def test_public_name_keeps_parameters(name):
    member = attrgetter(name)(bothways)
    if signature := NAMES["signatures"][name]:
        positional, keywords = (re.findall(r"(?:^|, )(\w+)", part) for part in signature[1:].partition(", *")[::2])
        actual = [parameter for parameter in inspect.signature(member).parameters if parameter != "self"]
        assert actual[: len(positional)] == positional
        assert set(keywords) <= set(actual)


def test_classifier_results_keep_names(lm):
    classifier = Classifier(LABELS, lm, precision=0.5).fit(TEXTS, Y_TRUE)
    predictions = classifier.classify(TEXTS[:1])
    assert_attributes(predictions, "labels probabilities notes extras save_report")
    assert list(predictions.to_frame()) == ["prediction", "probability", "p_bad", "p_good", "note"]
    assert_attributes(classifier.choices(), "stages cutoff")  # `collect_answers` reads the others


def test_explanation_keeps_names(lm, run_json_command):
    explanation = Classifier(LABELS, lm).explain(TEXTS[0], leave_out=2)
    printed = run_json_command("explain", TEXTS[0], "--labels", "bad,good", "--leave-out", 2)
    names = """texts prediction probabilities label against margin parts words_share directions words omissions left_out
        prompts notes multi_label model quantity"""
    assert_attributes(explanation, f"{names} to_dict save_report")
    assert_keys(printed, names)
    for name, item_names in {
        "words": "column start end text evidence contribution",
        "omissions": "column start end text effect probability",
        "prompts": "view label prefix suffix counted",
    }.items():
        assert_attributes(getattr(explanation, name)[0], item_names)
        assert_keys(printed[name][0], item_names)
    assert_keys(printed["directions"], "direct channel")
    assert printed["left_out"] in ("words", "sentences")
    assert_keys(explanation.to_frame(), "column start end text evidence contribution left_out effect probability")


@pytest.mark.parametrize(
    ("settings", "y_true", "parts"),
    [
        ({"method": "channel", "prior": [1, 2], "correction": "content-free"}, None, "words template prior offsets"),
        ({"chat": False}, Y_TRUE, "offsets head"),
        ({"method": "direct"}, None, "direct"),
        ({"multi_label": True}, None, "ranking check"),
    ],
)
def test_explanation_keeps_names_of_parts(settings, y_true, parts, lm):
    classifier = Classifier(LABELS, lm, **settings)
    assert_keys((classifier.fit(TEXTS, y_true) if y_true else classifier).explain("Fine.", leave_out=0).parts, parts)


def test_comparison_keeps_names(lm):
    comparison = bothways.compare(TEXTS, Y_TRUE, model=lm, methods=["direct"], corrections=["none"], chat=False)
    assert_attributes(comparison, "winner runs standings majority default per_class confusions task notes")
    assert_attributes(comparison, "picking_rows reporting_rows truth save save_report")
    assert_attributes(comparison.winner, f"{RUN_NAMES} predictions task")
    assert_attributes(comparison.standings[0], "picked runs mean_accuracy worst p_value verdict")
    assert comparison.standings[0].verdict == "winner"
    assert comparison.to_dict()["version"] == 1
    assert_keys(comparison.to_dict()["runs"][0], RUN_NAMES)
    assert_keys(comparison.to_frame(), f"{RUN_NAMES.replace('interval', '')} accuracy_low accuracy_high winner")


def test_audit_keeps_names(lm):
    audit = bothways.audit(lm, TEXTS, LABELS, truth=Y_TRUE)
    names = """mean_gap median_abs_gap label_dependent_gap correlation slope differs_from_direct accuracy accuracy_note
        channel_gain channel_gain_p_value"""
    assert_attributes(audit, f"{names} conclusion gap text_first label_first most_different save_report")
    assert_attributes(audit.mean_gap, "value low high")
    assert_keys(audit.to_dict(), names)
    assert_keys(audit.differs_from_direct, "posterior channel")
    assert_keys(audit.accuracy, "direct channel posterior")
    columns = "text direct channel posterior label_dependent_gap text_first_bad label_first_bad gap_bad note"
    assert_keys(audit.to_frame(), columns)


def test_score_command_keeps_keys(run_json_command):
    printed = run_json_command("score", "--prefix", "New", "--suffix", " York")
    for quantity in ("prior", "likelihood", "joint", "swapped_likelihood"):
        assert_keys(printed[quantity], "name log_probability probability tokens")


def test_posterior_keeps_names(lm, run_json_command):
    posterior = bothways.invert(lm, " York")
    printed = run_json_command("invert", " York", "--prefix", "N", "--samples", 1)
    names = "kind converged log_evidence log_evidence_interval evaluations runs effective_sample_size"
    assert_attributes(posterior, f"{names} top rows probability row marginals samples save_report")
    assert_keys(printed, f"{names} top named marginals samples")
    row_names = "probability interval log_prior log_likelihood log_swapped_likelihood spellings"
    assert_attributes(posterior.row("N"), f"{row_names} note")
    assert_keys(printed["top"][0], row_names)
    assert_keys(printed["named"][0], f"{row_names} note")
    assert len(posterior.rows(2)) == len(posterior.samples(2, seed=0)) == len(posterior.marginals(2)[0]) == 2
    assert_keys(posterior.to_frame(), "prefix probability log_prior log_likelihood")


def test_file_for_labelling_keeps_columns(run_cli, tmp_path):
    options = ["--labels", "bad,good", "--model", TINY_MODEL, "--to-label", tmp_path / "round.csv"]
    exit_code, _, stderr = run_cli("classify", ROOT / "examples" / "tickets.csv", *options)
    assert exit_code == 0, stderr
    assert (tmp_path / "round.csv").read_text("utf-8-sig").startswith("label,guess,text,chosen_by,row,id\n")
