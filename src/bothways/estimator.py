"""The parameters and fitted state of `Classifier`, under scikit-learn's rules for changing, cloning and pickling."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone

from bothways.checkpoint.storage import deserialize_state, load_checkpoint, serialize_state
from bothways.config import settings
from bothways.config.config import MODEL_CONFLICT, Config
from bothways.config.dataset import Dataset, Example, has_opaque_labels
from bothways.config.task import Task, resolve_task
from bothways.data import classes as class_values
from bothways.data.labels import describe_likely_typo, format_label
from bothways.data.records import hash_records, to_records
from bothways.data.targets import Target, match_targets, parse_targets
from bothways.errors import InputError
from bothways.inference.state import FittedState
from bothways.models.remote.address import is_url
from bothways.progress import ProgressDisplay
from bothways.training.loader import PredictorLoader, SharedModel

type _Phrases = str | Sequence[str]
_MODEL_PARAMETERS = ("model", "device", "dtype", "task")


class Estimator(BaseEstimator):  # type: ignore[misc]
    _state: FittedState | None = None  # set by `fit` and `load`
    _dataset = Dataset()  # of the last `fit`; it is never pickled
    _predicts_indices = False  # `fit` got label-encoded targets, so predictions are encoded too

    def __init__(
        self,
        labels: Sequence[Any] | None = None,
        model: Any = None,
        method: settings.Method | None = None,
        *,
        question: str | None = None,
        template: _Phrases | None = None,
        words: Mapping[Any, _Phrases] | Sequence[_Phrases] | None = None,
        verbalizers: Mapping[Any, _Phrases] | Sequence[_Phrases] | None = None,
        descriptions: Mapping[Any, str] | Sequence[str] | None = None,
        chat: bool | None = None,
        prior: str | Mapping[Any, float] | Sequence[float] | None = None,
        correction: settings.Correction | None = None,
        evidence: settings.EvidenceSource | None = None,
        per_token: bool | None = None,
        min_probability: float | None = None,
        precision: float | None = None,
        ordinal: bool | None = None,
        parents: Mapping[Any, str] | Sequence[str] | None = None,
        multi_label: bool | None = None,
        none_of_these: bool | None = None,
        overflow: settings.Overflow | None = None,
        shots: int | None = None,
        draw: settings.SamplingStrategy | None = None,
        demonstrations: settings.DemonstrationLayout | None = None,
        seed: int | None = None,
        tuning: settings.Tuning | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        soft_tokens: int | None = None,
        task: Task | str | os.PathLike[str] | None = None,
        device: str | None = None,
        dtype: str | None = None,
        language_model: str | None = None,
    ) -> None:
        self.labels = labels
        self.model = model
        self.method = method
        self.question = question
        self.template = template
        self.words = words
        self.verbalizers = verbalizers
        self.descriptions = descriptions
        self.chat = chat
        self.prior = prior
        self.correction = correction
        self.evidence = evidence
        self.per_token = per_token
        self.min_probability = min_probability
        self.precision = precision
        self.ordinal = ordinal
        self.parents = parents
        self.multi_label = multi_label
        self.none_of_these = none_of_these
        self.overflow = overflow
        self.shots = shots
        self.draw = draw
        self.demonstrations = demonstrations
        self.seed = seed
        self.tuning = tuning
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.soft_tokens = soft_tokens
        self.task = task
        self.device = device
        self.dtype = dtype
        self.language_model = language_model

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted, as scikit-learn requires."""
        if self._infers_labels and self._state is None:
            raise AttributeError("There are no classes until `labels` is given, or fit is called with some.")
        classes = self._get_classes()
        return np.arange(len(classes)) if self._predicts_indices else np.array(classes)

    @property
    def _infers_labels(self) -> bool:
        return self.labels is None and self.task is None

    def get_loader(self, infer_labels: Callable[[bool], Sequence[str]] | None = None) -> PredictorLoader:
        """Return the resolved parameters, which `classify_file` and the commands also run from.

        Args:
            infer_labels: Returns the labels if the classifier has none. Its argument is `multi_label`.
        """
        if infer_labels and self._infers_labels and self._state is None:
            return self._bind_model(self._resolve_task(infer_labels(bool(self.multi_label))).to_config(), Dataset())
        with self._get_or_create("_lock", threading.RLock):
            if "_loader" not in vars(self):
                self._loader = self._create_loader()
            return self._loader

    def get_question_loader(self, source: Task | Path) -> PredictorLoader:
        """Return the loader of one question of the survey in `task`, given its task or its saved directory."""
        if isinstance(source, Task):
            task = resolve_task(source, **self._get_changes())
            return self._bind_model(task.to_config(), task.to_dataset())
        state = load_checkpoint(source)
        return self._bind_model(state.config.replace(**self._get_changes()), Dataset(), state)

    def _create_loader(self) -> PredictorLoader:
        state = self._state
        task = self._resolve_task(state.config.labels if state else None)
        if state is None:
            return self._bind_model(task.to_config(), task.to_dataset())
        if set(task.labels) == set(state.config.labels):
            task = task.replace(labels=state.config.labels)
        config = task.to_config().replace(adapt=state.config.adapt)
        return self._bind_model(config, self._dataset, state)

    def _bind_model(self, config: Config, dataset: Dataset, state: FittedState | None = None) -> PredictorLoader:
        shared_model = self._get_or_create("_shared_model", SharedModel)
        # No task file can name a server, so a URL in `config` is the caller's choice, as one in `model` is.
        model = config.model if self.model is None and is_url(config.model) else self.model
        return PredictorLoader(config, dataset, state, model, self.device, self.dtype, shared_model)

    def _get_changes(self) -> dict[str, Any]:
        """Return the parameters that override settings of the task."""
        parameters = self.get_params(deep=False)
        changes = {
            name: value for name, value in parameters.items() if value is not None and name not in _MODEL_PARAMETERS
        }
        if self.model is not None and self.language_model is not None:
            raise InputError(MODEL_CONFLICT)
        return changes if self.model is None else changes | {"model": None}

    def _resolve_task(self, inferred_labels: Sequence[Any] | None) -> Task:
        changes = self._get_changes()
        if self._infers_labels:
            changes["labels"] = inferred_labels
        return resolve_task(self.task, **changes)

    def _get_classes(self) -> list[Any]:
        names = self.get_loader().config.labels  # validates them
        if self.labels is not None:
            return class_values.sort_classes(list(self.labels))
        return list(self._state.classes if self._state and self._state.classes else sorted(names))

    def _fit_state(self, X: Any, y: Any, doubted: Sequence[bool] | None, progress: ProgressDisplay) -> FittedState:
        task, classes, targets = self._resolve_targets(y)
        decoded = class_values.decode_class_indices(targets, classes)
        dataset = _build_dataset(task, X, None if y is None else decoded or targets, doubted)
        dataset = replace(dataset, has_opaque_labels=self._infers_labels and has_opaque_labels(task))
        adapt = len(dataset.labelled) < len(dataset.examples) and not (
            task.correction or task.has_calibration or task.tuning or task.multi_label
        )
        loader = self._bind_model(task.to_config().replace(adapt=adapt), dataset)
        loader = loader.with_predictor(loader.load_predictor(progress).replace(classes=tuple(classes)))
        assert loader.state
        self._state, self._dataset, self._loader, self._predicts_indices = loader.state, dataset, loader, bool(decoded)
        return loader.state

    def _resolve_targets(self, y: Any) -> tuple[Task, list[Any], list[Target]]:
        """Return the task to fit, its sorted classes, and the parsed `y`."""
        if not self._infers_labels:
            task = self._resolve_task(None)
            targets = [] if y is None else parse_targets(y, multi_label=task.multi_label, labels=task.labels)
            return task, class_values.sort_classes(list(task.labels if self.labels is None else self.labels)), targets
        targets = [] if y is None else parse_targets(y, multi_label=bool(self.multi_label))
        classes = class_values.infer_classes(targets)
        task = self._resolve_task(classes)
        task.validate_inferred_labels()
        if warning := describe_likely_typo([format_label(name) for name in chain(*filter(None, targets))]):
            warnings.warn(warning, stacklevel=4)
        return task, classes, targets

    def _get_or_create(self, name: str, create: Callable[[], Any]) -> Any:
        """Create an attribute atomically on first use, since scikit-learn allows only parameters in `__init__`."""
        return vars(self).get(name) or self.__dict__.setdefault(name, create())

    def __setattr__(self, name: str, value: Any) -> None:
        """A changed parameter takes effect, whether it is assigned or passed to `set_params`. The fit is kept."""
        super().__setattr__(name, value)
        if not name.startswith("_"):
            self.__dict__.pop("_loader", None)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what `save` writes. It loads the model again, and checks that it is the same."""
        excluded = ("_loader", "_lock", "_shared_model", "_dataset")
        attributes = {name: value for name, value in super().__getstate__().items() if name not in excluded}
        if self._state and isinstance(self.task, str | os.PathLike):  # the file may be absent where it is unpickled
            with suppress(InputError):  # a parameter was changed, and `fit` has to read the file again
                attributes["task"] = Task.from_parts(self.get_loader().config, Dataset())
        return attributes | {"_state": self._state and serialize_state(self._state)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        files = attributes["_state"]
        super().__setstate__(attributes | {"_state": files and deserialize_state(files.__getitem__)})

    def __sklearn_clone__(self) -> Self:
        """The clone is unfitted, as scikit-learn requires, but shares the loaded model."""
        parameters = self.get_params(deep=False)
        model = parameters.pop("model")
        result = type(self)(model=model, **{name: clone(value, safe=False) for name, value in parameters.items()})
        result._shared_model = self._get_or_create("_shared_model", SharedModel)
        if hasattr(self, "_metadata_request"):
            result._metadata_request = clone(self._metadata_request, safe=False)
        return result

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _build_dataset(task: Task, X: Any, targets: Sequence[Target] | None, doubted: Sequence[bool] | None) -> Dataset:
    """Validate the arguments of `fit`, and drop the empty texts."""
    records = to_records(X, task.fields)
    if targets is not None and len(targets) != len(records):
        raise InputError(f"There are {len(records):,} example texts but {len(targets):,} labels.")
    if doubted is not None and len(doubted) != len(records):
        raise InputError(f"There are {len(records):,} texts, but `doubted` has {len(doubted):,} entries.")
    matched = match_targets(targets or [], task.labels, "the examples") or [None] * len(records)
    uncertain = list(compress(records, () if doubted is None else doubted))
    dataset = Dataset(
        tuple(Example(record, labels) for record, labels in zip(records, matched, strict=True) if any(record.values())),
        tuple(sorted(set(hash_records(uncertain, task.fields).tolist()))),
    )
    if not (dataset.labelled if task.multi_label else dataset.examples):
        raise InputError("There is nothing to fit. Pass texts that are not empty, and with `multi_label`, labels.")
    return dataset


# The TypeError for an unknown argument shows this name, and only the subclass is public.
Estimator.__init__.__qualname__ = "Classifier"
