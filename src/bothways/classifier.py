"""`bothways.Classifier` and `bothways.explain`."""

import os
import warnings
from collections.abc import Sequence, Sized
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, clone

from bothways.checkpoint.storage import check_directory, load_checkpoint, save_checkpoint
from bothways.checkpoint.survey import read_saved_survey
from bothways.config.dataset import Dataset
from bothways.config.task import Task
from bothways.data.classes import decode_class_indices, infer_classes
from bothways.data.labels import format_label
from bothways.data.records import Record, iter_records, to_records
from bothways.data.status import describe_incomplete_reading
from bothways.data.targets import match_targets, parse_targets, to_indicator_matrix
from bothways.errors import InputError
from bothways.estimator import Estimator
from bothways.evaluation.prevalence import PrevalenceEstimator, Share, describe_wide_interval
from bothways.explanation.attribution import iter_predictions, predict_with_attributions
from bothways.explanation.explainer import ExplanationQuery, explain_record
from bothways.explanation.explanation import Explanation
from bothways.inference.label_columns import compute_label_columns
from bothways.inference.predictions import Predictions, Provenance
from bothways.inference.predictor import Predictor
from bothways.inference.quantity import describe_quantity
from bothways.models.protocols import FloatArray
from bothways.models.remote.address import reject_url_from_file
from bothways.progress import show_interactive_progress
from bothways.training import ensemble, row_labels
from bothways.training.summary import Choices
from bothways.training.validation import add_validation, predict_without_leakage

type _LabelLists = Sequence[Sequence[Any]] | None


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A scikit-learn classifier of texts. It predicts from the label names alone, and `fit` learns from examples.

    It is safe to share between threads. In a terminal or notebook, `fit` and `predict` show a progress bar.

    Args:
        labels: Two or more label names. Without them, `fit` takes those in `y`.
        model: What `bothways.load` takes, or the name of an NLI or embedding model. None selects the default models.
        task: A `Task` or the path of a task file. One with several questions is for `classify_file`.
        device: Where to run the model, such as "cpu" or "cuda:1". The default is a GPU if there is one.
        dtype: "float32", "bfloat16", "float16" or "int8". A saved classifier keeps its own. Otherwise the default
            models use int8 on a CPU and bfloat16 on a GPU, and a named model uses float32.
        **settings: The other parameters are the settings of a task, described in docs/tasks.md. None keeps the
            value in `task`, or else the default. After `fit`, only `min_probability`, `precision`, `none_of_these`,
            `overflow` and `parents` can change without another `fit`.
    """

    def fit(self, X: Any, y: Any = None, doubted: Sequence[bool] | None = None) -> Self:
        """Learn from labelled examples, and adapt to unlabelled texts.

        Args:
            X: The texts: a list, an array, or a pandas, Polars or Arrow column or table.
            y: Each text's label, a list of labels with `multi_label`, or None for an unlabelled text. Integers that
                are not among `labels` are indices of the sorted labels, and predictions are then indices too.
            doubted: True for each example that was selected for being uncertain. Those are trained on, but not used
                to estimate accuracy.

        Returns:
            This classifier.
        """
        state = self._fit_state(X, y, None if doubted is None else list(doubted), show_interactive_progress)
        if state.precision_threshold and state.precision_threshold.threshold is None:
            warnings.warn(str(state.precision_threshold), stacklevel=2)
        return self

    def predict(self, X: Any, labels: _LabelLists = None) -> NDArray[Any]:
        """Predict each text's label.

        Args:
            X: The texts.
            labels: For each text, its own list of labels to choose from.

        Returns:
            One label per text, or with `multi_label` one list. It is None where `classify` gives the reason in a note.
        """
        classifier, label_lists = self._with_label_lists(labels)
        predictions, classes = classifier._classify_texts(X, label_lists), classifier.classes_
        by_name = dict(zip(classifier._get_class_names(), classes.tolist(), strict=True))
        values = [by_name[name] for name in predictions.label_names]
        rows = [
            list(compress(values, row)) if has_prediction else None
            for row, has_prediction in zip(predictions.selected, predictions.has_prediction, strict=True)
        ]
        if classifier.get_loader().config.multi_label:
            return np.fromiter(rows, dtype=object, count=len(rows))
        return np.array([row and row[0] for row in rows], object if None in rows else classes.dtype)

    def predict_proba(self, X: Any, labels: _LabelLists = None) -> FloatArray:
        """Return the probabilities that `quantity` describes. The arguments are those of `predict`.

        Returns:
            An array of shape (texts, labels), in the order of `classes_`. A text that cannot be scored gets NaN.
        """
        return self.classify(X, labels).probabilities

    def predict_log_proba(self, X: Any, labels: _LabelLists = None) -> FloatArray:
        """Return the natural logarithm of `predict_proba`."""
        return self.classify(X, labels).log_probabilities

    def classify(self, X: Any, labels: _LabelLists = None, *, telling_words: int | None = None) -> Predictions:
        """Return labels, probabilities and notes from one run.

        Args:
            X: The texts.
            labels: For each text, its own list of labels to choose from.
            telling_words: How many of each text's most telling words to add as `extras["telling_words"]`. The
                default is the task's setting.

        Returns:
            An object with `labels`, `probabilities` in the order of `classes_`, `notes`, `to_frame` and `save_report`.
        """
        if telling_words and labels is not None:
            raise InputError("`telling_words` needs one list of labels for all texts. Pass it to Classifier(labels).")
        classifier, label_lists = self._with_label_lists(labels)
        config = classifier.get_loader().config
        config = config if telling_words is None else config.replace(telling_words=telling_words)
        predictions = classifier._classify_texts(X, label_lists, config.telling_words)
        predictions = replace(predictions, extras={**compute_label_columns(predictions, config), **predictions.extras})
        return replace(predictions.reindex_labels(classifier._get_class_names()), join_order=config.labels)

    def explain(
        self, text: Any, label: Any = None, against: Any = None, *, leave_out: int | None = None
    ) -> Explanation:
        """Explain why one text gets one label and not another.

        Args:
            text: One text, or one row if the template names several columns.
            label: The label to explain. The default is the likeliest.
            against: The label to compare it with. The default is the runner-up.
            leave_out: The most words or sentences to leave out, one at a time.

        Returns:
            An object with the margin, its parts and each word's effect. See docs/explain.md.
        """
        query = ExplanationQuery(self.get_loader().config, text, label, against, leave_out)  # before any download
        return explain_record(self._get_predictor(), query)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on texts `X` with true labels `y`; with `multi_label`, that of the whole set of labels.

        A text that is also an example gets no help from its own label, except with `tuning`, which trains on every
        example. A text with no prediction counts as wrong.
        """
        config = self.get_loader().config
        records = to_records(X, config.fields)
        targets = parse_targets(y, multi_label=config.multi_label, labels=config.labels)
        if len(targets) != len(records):
            raise InputError(f"There are {len(records):,} texts but {len(targets):,} labels.")
        if sample_weight is not None and (shape := np.shape(sample_weight)) != (len(records),):
            raise InputError(f"There are {len(records):,} texts, but `sample_weight` has the shape {shape}.")
        if not records:
            raise InputError("`X` is empty, so there is no accuracy. Pass texts with their labels.")
        if None in targets and not config.multi_label:
            raise InputError(f"Entry {targets.index(None) + 1:,} of `y` has no label. Leave out the unlabelled texts.")
        if self._predicts_indices:
            targets = decode_class_indices(targets, self._get_classes(), is_fitted=True) or targets
        matched = [target or () for target in match_targets(targets, config.labels, "`y`")]
        predictions = predict_without_leakage(self._get_predictor(), records, dataset=self.get_loader().dataset)
        is_correct = (predictions.selected == to_indicator_matrix(matched, config.labels)).all(axis=1)
        return float(np.average(is_correct & predictions.has_prediction, weights=sample_weight))

    def shares(self, X: Any) -> dict[Any, Share]:
        """Estimate each label's prevalence in `X`, corrected for the errors on held-out examples.

        A text that is an example counts by its true label. It warns if the intervals are too wide to use.

        Args:
            X: The texts, as an iterable of any length.

        Returns:
            By label: `estimate`, the 95% interval `low` to `high`, the uncorrected `counted`, and `examples`.
        """
        loader = self.get_loader()
        predictor = add_validation(self._get_predictor(), loader.dataset, show_interactive_progress)
        if not (validation := predictor.state.validation) or not len(validation.y_true):
            raise InputError(
                "Shares are corrected by the errors on held-out examples, and there are none. "
                "Fit to labelled examples, not all of them `doubted`, and without `tuning`."
            )
        estimator = PrevalenceEstimator(predictor.state, loader.dataset)
        with show_interactive_progress(len(X) if isinstance(X, Sized) else None, "Classifying", "rows") as advance:
            for records in predictor.iter_batches(iter_records(X, loader.config.fields)):
                estimator.add(predictor.predict_batch(records).probabilities, records)
                advance(len(records))
        if not (shares := estimator.estimate().shares):
            raise InputError("There are no shares, since no text could be scored. Pass some that are not empty.")
        if warning := describe_wide_interval(shares):
            warnings.warn(warning, stacklevel=2)
        return {
            value: shares[name] for value, name in zip(self.classes_.tolist(), self._get_class_names(), strict=True)
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the settings and the fitted state as JSON and safetensors. The model is named, and not copied.

        Args:
            folder: The directory to write. It is created if necessary.
        """
        check_directory(folder)
        save_checkpoint(replace(self._get_predictor().export_state(), classes=tuple(self._get_classes())), folder)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], model: Any = None, *, device: str | None = None, dtype: str | None = None
    ) -> Self:
        """Open what `save`, `classify --save` or `tune` wrote.

        Args:
            folder: The saved directory.
            model: The model, if it has moved or is already loaded. It must give the same scores as the original.
            device: Where to run the model.
            dtype: The default is the saved one.

        Returns:
            The fitted classifier. One with several questions is for `classify_file`.
        """
        if read_saved_survey(folder):
            return cls(model=model, task=folder, device=device, dtype=dtype)
        state = load_checkpoint(folder)
        spec = state.model.spec
        if model is None:
            reject_url_from_file(spec.name, "The saved classifier")
        # The parameters name the model and its dtype too, so that a clone or a new fit does not use the defaults.
        config = state.config
        if not state.is_ensemble:
            config = config.replace(model=spec.name) if model is None else config
        elif model is None or isinstance(model, str | os.PathLike):  # as `model`, it would replace the whole ensemble
            name, model = os.fspath(model or spec.name), None
            if name != ensemble.DEFAULT_ENSEMBLE.language_model.spec.name:
                config = config.replace(language_model=name)
        dtype = dtype or (spec.dtype if model in (None, spec.name) else None)
        labels = state.classes
        if labels and state.config.ordinal:
            labels = tuple(sorted(labels, key=lambda label: state.config.labels.index(format_label(label))))
        classifier = cls(labels, model, task=Task.from_parts(config, Dataset()), device=device, dtype=dtype)
        classifier._state = state
        return classifier

    @property
    def quantity(self) -> str:
        """What `predict_proba` returns, with the random variables written out."""
        return describe_quantity(self._get_predictor().state)

    def choices(self) -> Choices:
        """Return the scorers and their weights, what fitting selected, and the estimated accuracy."""
        return Choices.from_state(self._get_predictor().state)

    def _get_predictor(self) -> Predictor:
        return self.get_loader().load_predictor(show_interactive_progress)

    def _get_class_names(self) -> list[str]:
        return [format_label(value) for value in self._get_classes()]

    def _with_label_lists(self, labels: _LabelLists) -> tuple[Self, list[list[Any]] | None]:
        """Return this classifier or, if it has no labels, a clone with all labels in the lists."""
        label_lists = None if labels is None else row_labels.validate_label_lists(labels)
        if label_lists is None or hasattr(self, "classes_"):
            return self, label_lists
        return clone(self).set_params(labels=infer_classes(list(map(tuple, label_lists)))), label_lists

    def _classify_texts(self, X: Any, label_lists: list[list[Any]] | None, telling_words: int = 0) -> Predictions:
        """The result's columns are in the order in which the labels were given."""
        loader = self.get_loader()
        config, records = loader.config, to_records(X, loader.config.fields)
        if label_lists is None:
            predictions, quantity = self._predict_records(records, telling_words), self.quantity
        else:
            candidates = row_labels.match_candidates(label_lists, config.labels, len(records))
            quantity = "those of each row's own list of labels"
            if loader.state or loader.dataset.examples:
                predictions = row_labels.restrict_predictions(
                    self._get_predictor(), self._predict_records(records), candidates
                )
            else:
                predictions = row_labels.predict_zero_shot(loader, records, candidates)
        for warning in describe_incomplete_reading(predictions.statuses):
            warnings.warn(warning, skip_file_prefixes=(os.path.dirname(__file__),))  # noqa: PTH120
        state = self._get_predictor().state if label_lists is None else None
        provenance = Provenance(loader.model_name, quantity, config, records, state)
        return replace(predictions, provenance=provenance, index=X.index if hasattr(X, "iloc") else None)

    def _predict_records(self, records: Sequence[Record], telling_words: int = 0) -> Predictions:
        predictor, batches = self._get_predictor(), []
        with show_interactive_progress(len(records), "Classifying", "rows") as advance:
            for batch in iter_predictions(predictor, records, telling_words):
                batches.append(batch)
                advance(len(batch))
        return Predictions.concatenate(batches or [predict_with_attributions(predictor, [], telling_words)])


def explain(
    lm: Any,
    text: Any,
    labels: Sequence[Any] | Task,
    *,
    label: Any = None,
    against: Any = None,
    leave_out: int | None = None,
    **settings: Any,
) -> Explanation:
    """Classify one text and explain the result: `Classifier(labels, lm, **settings).explain(text, label, against)`.

    Args:
        lm: The `model` of `Classifier`.
        text: One text.
        labels: A list of label names, or a `Task`.
        label: The label to explain. The default is the likeliest.
        against: The label to compare it with. The default is the runner-up.
        leave_out: The most words or sentences to leave out, one at a time.
        **settings: Further parameters of `Classifier`.

    Returns:
        The same as `Classifier.explain`.
    """
    source = {"task": labels} if isinstance(labels, Task) else {"labels": labels}
    return Classifier(model=lm, **source, **settings).explain(text, label, against, leave_out=leave_out)
