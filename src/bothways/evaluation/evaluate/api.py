"""`bothways.evaluate`."""

import warnings
from collections.abc import Iterator
from typing import Any

from bothways.data.classes import decode_class_indices
from bothways.data.targets import parse_targets
from bothways.errors import InputError
from bothways.evaluation.evaluate.plan import UNKNOWN_EXAMPLES_WARNING, EvaluationPlan, resolve_loader
from bothways.evaluation.evaluate.result import Evaluation
from bothways.progress import show_interactive_progress


def evaluate(classifier: Any, X: Any, y: Any, *, rows: int | None = None) -> Evaluation:
    """Measure one classifier on labelled texts, as `bothways evaluate` does.

    A text that is also one of the classifier's examples is predicted with its own label held out. Mistakes in the
    arguments are reported before a model loads.

    Args:
        classifier: A `Classifier`, fitted or not. It is not modified. If it has no labels, they are those in `y`.
        X: The texts, in any form that `Classifier.predict` takes.
        y: Each text's true label, or with `multi_label` its list of labels. A row with a missing one is left out.
        rows: The size of a random sample of the rows to evaluate. The default is all of them.

    Returns:
        An object with `accuracy`, `macro_f1`, their intervals, `per_class`, `confusions`, `mistakes` and
        `save_report`. See docs/compare.md.
    """
    if not hasattr(classifier, "get_loader"):
        raise InputError(
            f"`classifier` cannot be a {type(classifier).__name__}. Pass Classifier(labels), or Classifier.load(path)."
        )
    y = list(y) if isinstance(y, Iterator) else y  # it may be read twice
    loader, notes = resolve_loader(classifier, y, "`y`")
    targets = parse_targets(y, multi_label=loader.config.multi_label, labels=loader.config.labels)
    if loader.state and (classes := loader.state.classes) and list(classifier.classes_) == list(range(len(classes))):
        targets = decode_class_indices(targets, classes, is_fitted=True) or targets
    plan = EvaluationPlan(loader, X, targets, "`y`", rows, classifier=classifier)
    plan.notes[:0] = notes
    if UNKNOWN_EXAMPLES_WARNING in plan.notes:
        warnings.warn(UNKNOWN_EXAMPLES_WARNING, stacklevel=2)
    return plan.run(show_interactive_progress)
