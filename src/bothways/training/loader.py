"""`PredictorLoader`: a classifier's resolved settings, and the predictor that is built from them on first use."""

import os
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from bothways.config.config import Config
from bothways.config.dataset import Dataset
from bothways.config.settings import ENSEMBLE_NAME
from bothways.inference.predictor import Predictor
from bothways.inference.state import FittedState
from bothways.models.classifier_loading import load_model
from bothways.models.download import download_missing_models
from bothways.models.loading import select_fast_dtype
from bothways.models.remote import address
from bothways.models.spec import ModelCache, ModelSpec, get_model_spec
from bothways.progress import ProgressDisplay, hide_progress
from bothways.prompts.executor import PromptExecutor
from bothways.training.ensemble import Ensemble, select_ensemble
from bothways.training.fit import adjust_predictor, fit_classifier, require_adjustable


class LoadArguments(NamedTuple):
    """The arguments of `load_model`."""

    model: Any
    device: str | None
    dtype: Any
    revision: str | None = None


class LoadedModels(NamedTuple):
    executor: PromptExecutor  # on the classifier's own model
    cache: ModelCache  # of the models that scorers name


class SharedModel:
    """The models of a classifier and its clones: the most recently used one, and those that a predictor still uses."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._executors: WeakValueDictionary[LoadArguments, PromptExecutor] = WeakValueDictionary()
        self._latest: PromptExecutor | None = None
        self._scorer_models: dict[tuple[str | None, Any], ModelCache] = {}  # by device and dtype

    def get_or_load(self, arguments: LoadArguments, *, deferred: bool) -> LoadedModels:
        with self._lock:
            self._latest = self._executors.get(arguments)  # before loading, so that an unused model is freed first
            if self._latest is None:
                # An ensemble's device and dtype apply only to the models that it loads itself.
                is_external = address.is_url(arguments.model) or not isinstance(arguments.model, str | os.PathLike)
                options = arguments._replace(device=None, dtype="float32") if deferred and is_external else arguments
                model = load_model(**options._asdict(), deferred=deferred)
                self._latest = self._executors[arguments] = PromptExecutor(model)
                spec = get_model_spec(model)
                if isinstance(arguments.model, str) and spec.dtype:  # after `fit`, it is requested by its spec
                    self._executors[arguments._replace(model=spec.name, revision=spec.revision)] = self._latest
            settings = arguments.device, arguments.dtype
            return LoadedModels(self._latest, self._scorer_models.setdefault(settings, ModelCache(*settings)))


@dataclass(frozen=True, eq=False)
class PredictorLoader:
    """Creating one loads no model, and reports the mistakes that can be found without a model."""

    config: Config
    dataset: Dataset = field(default_factory=Dataset)
    state: FittedState | None = None  # if set, nothing is trained, and `dataset` only serves validation
    model: Any = None  # overrides the model of `state` or `config`
    device: str | None = None
    dtype: Any = None  # None selects the dtype of `state`, or else a fast one for the ensemble, or else float32
    shared_model: SharedModel = field(default_factory=SharedModel)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    _predictors: list[Predictor] = field(default_factory=list, init=False)  # holds one after the first use

    def __post_init__(self) -> None:
        if self.state:
            require_adjustable(self.state, self.config)
            if self._named_model is None:
                address.reject_url_from_file(self.state.model.spec.name, "The saved classifier")

    @cached_property
    def ensemble(self) -> Ensemble | None:
        """The ensemble that fitting would use."""
        return select_ensemble(self.config, self.dataset) if self.model is None and self.state is None else None

    @property
    def is_ensemble(self) -> bool:
        return self.state.is_ensemble if self.state else self.ensemble is not None

    @property
    def _named_model(self) -> Any:
        return self.config.language_model if self.model is None else self.model

    @property
    def _pinned_spec(self) -> ModelSpec | None:
        """The classifier's own model as its state or its ensemble has it, unless another is named."""
        spec = self.state.model.spec if self.state else self.ensemble.language_model.spec if self.ensemble else None
        return spec if spec and self._named_model in (None, spec.name) else None

    @property
    def model_source(self) -> Any:
        """The classifier's own model, in a form that `load_model` takes."""
        if spec := self._pinned_spec:
            return spec.name
        return self.config.model_name if self.model is None else self.model

    @cached_property
    def load_arguments(self) -> LoadArguments:
        """A fitted classifier's own model is loaded at the same commit, and by default in the same dtype."""
        spec = self._pinned_spec
        dtype = self.dtype or (self.state.model.spec.dtype if self.state and (spec or self.is_ensemble) else None)
        dtype = dtype or (select_fast_dtype(self.device) if self.is_ensemble else "float32")
        return LoadArguments(self.model_source, self.device, dtype, spec.revision if spec else None)

    @property
    def model_name(self) -> str:
        """For messages and reports."""
        return ENSEMBLE_NAME if self.is_ensemble else self.load_models().executor.model.name

    def load_models(self) -> LoadedModels:
        """The weights of an ensemble's models are read only when a row needs them."""
        return self.shared_model.get_or_load(self.load_arguments, deferred=self.is_ensemble)

    def load_predictor(self, progress: ProgressDisplay = hide_progress) -> Predictor:
        """Return the predictor of `state`, or else one that is fitted to `dataset`. It is built only once."""
        with self._lock:
            if not self._predictors:
                self._predictors.append(self.build_predictor(progress))
            return self._predictors[0]

    def with_predictor(self, predictor: Predictor) -> Self:
        """Return a loader of this predictor, whose state can be stored."""
        state = predictor.export_state()
        loader = replace(self, state=state)
        loader._predictors.append(predictor.replace(model=state.model))
        return loader

    def restore_predictor(self, state: FittedState) -> Predictor:
        """Bind `state`, which was fitted with this loader's model, to that model."""
        return Predictor(state, *self.load_models())

    def build_predictor(self, progress: ProgressDisplay, loaded: LoadedModels | None = None) -> Predictor:
        """The uncached form of `load_predictor`. `loaded` replaces the result of `load_models`."""
        if self.state is None:
            self.dataset.validate(self.config)  # before any download
        executor, models = loaded or self.load_models()
        if self.ensemble:
            download_missing_models(self.ensemble.list_main_models(self.config), self.device, self.load_arguments.dtype)
        if self.state is None:
            predictor = fit_classifier(
                executor, self.config, self.dataset, models=models, ensemble=self.ensemble, progress=progress
            )
        else:
            saved = self.state.model
            if address.is_url(saved.spec.name):  # the dtype is the encoders', so it must not narrow the tolerance
                saved = replace(saved, spec=ModelSpec(saved.spec.name))
            saved.require_match(executor.model)
            predictor = adjust_predictor(Predictor(self.state, executor, models), self.config, self.dataset, progress)
        return predictor.replace(model=replace(predictor.state.model, spec=_get_loaded_spec(predictor)))


def _get_loaded_spec(predictor: Predictor) -> ModelSpec:
    """Return the spec of the predictor's model. If that has no dtype, as with a server, it gets the encoders'."""
    spec = get_model_spec(predictor.model)
    encoder_spec = next(filter(None, (scorer.model for scorer in predictor.state.scorers.values())), None)
    if spec.dtype or encoder_spec is None:
        return spec
    return replace(spec, dtype=get_model_spec(predictor.context.models.get_or_load(encoder_spec)).dtype)
