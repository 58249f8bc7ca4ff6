"""GPT-2's results against values from independent implementations. The tests check a part of each."""

import json
import math
import sys
from importlib.resources import files

import numpy as np

import bothways
from benchmarks.harness import GPT2, Table, load_set
from bothways.config.settings import DEFAULT_MODEL
from bothways.evaluation.reproduce import noisy_channel
from bothways.evaluation.reproduce.public_sets import SETS
from bothways.training import reference_set

_ONE_ROW = 0.0017  # of 872, which rounding on another processor could change, plus half of the last digit
# (value, tolerance) on the 872 test rows of SST-2.
_AUDIT = {
    "median absolute gap": (3.76, 0.006),
    "mean gap": (3.34, 0.006),
    "label-dependent gap": (1.15, 0.006),
    "correlation": (0.438, 0.001),
    "posterior differs from direct": (0.345, _ONE_ROW),
    "channel differs from direct": (0.319, _ONE_ROW),
    "direct accuracy": (0.659, _ONE_ROW),
    "channel accuracy": (0.664, _ONE_ROW),
    "posterior accuracy": (0.677, _ONE_ROW),
}
# By full enumeration, for a Prefix of one token.
_SUFFIX, _LOG_EVIDENCE = " York City", -10.1251
_POSTERIOR = {"New": 0.97407, " New": 0.01083, "A": 0.00318}
_LOSS_TOLERANCE = 1e-3
_PACKAGED_MODELS = (DEFAULT_MODEL, "google/flan-t5-base", "google/flan-t5-small", GPT2)


def run_audit(options):
    estimates = _audit_sst2(bothways.load(options.model or GPT2), options.data)
    _check_values("The audit of SST-2", ((name, estimates[name].value, *_AUDIT[name]) for name in _AUDIT))


def run_posterior(options):
    posterior = bothways.invert(options.model or GPT2, _SUFFIX)
    checks = [(repr(text), posterior.probability(text), value, 0.004 * value) for text, value in _POSTERIOR.items()]
    evidence_check = "ln P(Suffix)", posterior.log_evidence, _LOG_EVIDENCE, 0.002
    _check_values(f"The posterior for Suffix = {_SUFFIX!r}", [evidence_check, *checks])


def run_losses(options):
    if options.golden is None:
        sys.exit("The section losses needs --golden. Give it, or select other sections with --only.")
    lm = bothways.load(options.model or GPT2)
    checks = (
        (f"{case['task']}, {case['setting']}", _compute_loss_error(lm, case, options.rows), 0, _LOSS_TOLERANCE)
        for case in json.loads(options.golden.read_text())["cases"]
    )
    _check_values("The largest error of a loss, against Min et al. 2022", checks)


def run_packaged_scores(options):
    """Run it after a change to a scorer, to its prompt or to the reference set. Other models' entries are kept."""
    packaged_path = files("bothways.training") / "reference_scores.json"
    entries = json.loads(packaged_path.read_text()) if options.model else {}
    for name in options.model.split(",") if options.model else _PACKAGED_MODELS:
        lm = bothways.load(name)
        if lm.revision is None:
            sys.exit(f"{name} has no hub revision to identify its scores by. Give --model a hub name.")
        for subject in ("scorers", "verifier"):
            key = reference_set.get_scores_key(lm, True, subject).removesuffix("/float32")
            entries[key] = reference_set.compute_reference_scores(lm, True, subject)
    lines = (f"{json.dumps(key)}: {json.dumps(scores, separators=(',', ':'))}" for key, scores in entries.items())
    (path := options.output or packaged_path).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {len(entries)} entries to {path}.")


def _audit_sst2(lm, directory):
    """Return the audit's estimates, by their names in _AUDIT."""
    dataset, words = load_set(directory, "sst2"), {"negative": "terrible", "positive": "great"}
    audit = bothways.audit(
        lm, dataset.texts, list(words), template="It was {label} .", words=words, truth=dataset.y_true
    )
    return {
        "median absolute gap": audit.median_abs_gap,
        "mean gap": audit.mean_gap,
        "label-dependent gap": audit.label_dependent_gap,
        "correlation": audit.correlation,
        **{f"{method} differs from direct": estimate for method, estimate in audit.differs_from_direct.items()},
        **{f"{method} accuracy": estimate for method, estimate in audit.accuracy.items()},
    }


def _compute_loss_error(lm, case, row_count):
    """Return the largest difference from the losses of one case in --golden."""
    public_set = SETS[case["task"]]
    labels, words = list(public_set.words), public_set.words.values()
    (template,) = (
        template
        for template in public_set.templates
        if [template.format(label=word) for word in words] == case["verbalizers"]
    )
    examples = [{"text": example["text"], "label": labels[example["label"]]} for example in case["demonstrations"]]
    settings = noisy_channel.get_protocol(case["setting"], public_set.max_tokens)
    task = bothways.Task(labels, words=public_set.words, template=template, examples=examples, draw="all", **settings)
    predictors = {
        name: bothways.Classifier(model=lm, task=task.replace(**method)).get_loader().load_predictor()
        for name, method in noisy_channel.METHODS.items()
    }
    records = [{"text": text} for text in case["texts"][:row_count]]
    errors = [predictors[name].score_records(records).logits + case[name][:row_count] for name in ("channel", "direct")]
    calibrated = predictors["direct++"]
    errors.append(calibrated.score_records([{"text": "N/A"}]).logits + case["direct_content_free"])
    errors.append(np.ptp(calibrated.state.calibration_bias + case["direct_content_free"]))
    return float(np.abs(np.concatenate(errors, axis=None)).max())


def _check_values(title, checks):
    columns = {"quantity": "{}", **dict.fromkeys(["actual", "expected", "tolerance"], "{:.6g}"), "result": "{}"}
    table, failure_count = Table(title, columns), 0
    for name, actual, expected, tolerance in checks:
        is_close = math.isclose(actual, expected, abs_tol=tolerance)
        table.add_row(name, actual, expected, tolerance, "ok" if is_close else "FAILED")
        failure_count += not is_close
    if failure_count:
        sys.exit(f"{failure_count} values are outside their tolerance.")
