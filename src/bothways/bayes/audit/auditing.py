"""`bothways.audit`: tests the usual Bayes derivation of the channel method."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from bothways.bayes.audit.analysis import UNLABELLED, Analysis
from bothways.bayes.audit.derivation import Evidence
from bothways.bayes.audit.orders import OrderScorer, build_audit_config
from bothways.bayes.audit.result import Audit
from bothways.config.config import Config
from bothways.config.settings import EvidenceSource
from bothways.config.task import Task
from bothways.data.labels import find_labels, format_label
from bothways.data.records import Record, to_records
from bothways.errors import InputError, format_list
from bothways.models.language_model import LanguageModel
from bothways.models.loading import load
from bothways.models.protocols import IntArray
from bothways.progress import ProgressCallback, show_interactive_progress
from bothways.prompts.executor import PromptExecutor
from bothways.training.fit import fit_classifier

type _Phrases = str | Sequence[str]


def audit(
    lm: Any,
    texts: Any,
    labels: Sequence[Any] | Task,
    *,
    template: str | None = None,
    question: str | None = None,
    words: Mapping[Any, _Phrases] | Sequence[_Phrases] | None = None,
    verbalizers: Mapping[Any, _Phrases] | Sequence[_Phrases] | None = None,
    truth: Iterable[Any] | None = None,
    evidence: EvidenceSource | None = None,
    seed: int | None = None,
    progress: ProgressCallback | None = None,
) -> Audit:
    """Score each text x with each label's verbalizer v in both orders, and test the channel method's derivation.

    The derivation takes the channel score for the true posterior, P(Prefix = x | Suffix = v). That needs the
    interaction to be 0: the following difference, centred over the labels and over the rows.

        ln P(Suffix = x | Prefix = v) - ln P(Suffix = v | Prefix = x)

    Args:
        lm: A model, in any form that `bothways.load` takes.
        texts: The rows, in any form that `Classifier.predict` takes.
        labels: A list of label names, or a `Task`, whose settings the next four arguments override.
        template: The sentence for the label, such as "It was {label} ."
        question: What the labels answer, such as "sentiment".
        words: By label, the words that fill {label}.
        verbalizers: By label, whole phrases that replace the template's label side.
        truth: The true label of each text, for accuracy.
        evidence: The prefixes that P(Suffix = v) averages over: "texts" (the default), or "model" for its own samples.
        seed: The seed of the bootstrap and of those samples.
        progress: Called with the number of newly completed rows. It replaces the progress bar.

    Returns:
        An `Audit`, with each row's scores, and statistics with 95% confidence intervals. See docs/bayes.md.
    """
    arguments = {"template": template, "question": question, "words": words, "verbalizers": verbalizers, "seed": seed}
    settings = {name: value for name, value in (arguments | {"evidence": evidence}).items() if value is not None}
    config = labels.to_config().replace(**settings) if isinstance(labels, Task) else Config(labels, **settings)
    records = validate_records(texts, config)
    y_true, accuracy_note = encode_true_labels(truth, config.labels, len(records))

    lm = load(lm)
    scorer = OrderScorer(lm, config)
    model_evidence = _sample_evidence(lm, scorer.config, config.seed) if config.evidence == "model" else None
    with nullcontext(progress) if progress else show_interactive_progress(len(records), "Auditing", "rows") as advance:
        factors = scorer.score_records(records, advance)
    if all(status.exclusion for status in factors.statuses):
        note = factors.statuses[0].format_note()
        raise InputError(f"No text could be scored. The first was {note}. Check the texts and the model.")
    analysis = Analysis(factors, scorer.label_indices, config, records, model_evidence)
    return Audit(
        model=lm.name,
        labels=config.labels,
        verbalizers=scorer.verbalizers,
        example_strings=scorer.format_examples(),
        texts=[" | ".join(record.values()) if any(record.values()) else "" for record in records],
        statuses=factors.statuses,
        direct_scores=factors.direct,
        channel_scores=factors.channel,
        decisions=analysis.list_decisions(),
        accuracy_note=accuracy_note,
        **analysis.measure_derivation(),
        **analysis.measure_order_gap(),
        **analysis.measure_accuracy(y_true),
    )


def validate_records(texts: Any, config: Config) -> list[Record]:
    """Return the records to audit, after every check that needs no model."""
    records = to_records(texts, build_audit_config(config).fields)
    if not any(cell for record in records for cell in record.values()):
        cause = f"every one of the {len(records):,} given is empty" if records else "none was given"
        raise InputError(f"There are no texts to audit: {cause}. Give at least one.")
    return records


def encode_true_labels(truth: Iterable[Any] | None, labels: Sequence[str], row_count: int) -> tuple[IntArray, str]:
    """Return each row's index in `labels`, and a note on unknown labels. They are no error, as the test needs none."""
    if truth is None:
        return np.full(row_count, UNLABELLED), ""
    names = [format_label(value) for value in ([truth] if isinstance(truth, str) else truth)]
    if len(names) != row_count:
        raise InputError(f"There are {row_count:,} texts but {len(names):,} labels in `truth`. Give one for each text.")
    indices = {label: index for index, label in enumerate(labels)}
    y_true = np.array([indices[label] if label else UNLABELLED for label in find_labels(names, labels)])
    unknown = [name for name, index in zip(names, y_true, strict=True) if name and index == UNLABELLED]
    if not unknown:
        return y_true, "" if any(names) else "There is no accuracy, because every row's label is empty."
    listed = format_list(sorted(set(unknown)))
    if (y_true != UNLABELLED).any():
        return y_true, f"Accuracy leaves out {len(unknown):,} row(s) labelled {listed}, which the task does not list."
    return y_true, (
        f"There is no accuracy, because the rows are labelled {listed} and the task's labels are "
        f"{format_list(labels)}. To get it, give the labels of the rows as `labels`, and the word that the model "
        "should read for each as `words`."
    )


def _sample_evidence(lm: LanguageModel, config: Config, seed: int) -> Evidence:
    """Return the evidence that the posterior method takes from the model's own prefixes."""
    state = fit_classifier(PromptExecutor(lm), config.replace(method="posterior", evidence="model", seed=seed)).state
    assert state.calibration_bias is not None
    sample_sizes = np.array(state.summary.effective_sample_sizes)
    return Evidence("model", state.summary.evidence_text_count, state.calibration_bias, sample_sizes)
