"""`fit_classifier`: from settings and a dataset to a predictor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bothways.config.config import MODEL_SETTINGS, Config
from bothways.config.dataset import MISSING_VALIDATION_EXAMPLES, Dataset, Example
from bothways.errors import InputError
from bothways.inference.cascade import Stage
from bothways.inference.decision import build_decision_rule
from bothways.inference.language import detect_language
from bothways.inference.predictor import Predictor
from bothways.inference.state import FittedState
from bothways.inference.threshold import PrecisionThreshold
from bothways.inference.verifier import uses_verifier
from bothways.models.classifier_loading import Model
from bothways.models.encoder_model import EncoderModel
from bothways.models.language_model import LanguageModel
from bothways.models.spec import ModelCache, ModelIdentity, get_model_spec
from bothways.progress import ProgressDisplay, hide_progress
from bothways.prompts.builder import PromptBuilder
from bothways.prompts.demonstrations import select_demonstrations
from bothways.prompts.executor import PromptExecutor
from bothways.scorers.entailment import FIT_THRESHOLD, EntailmentSpec
from bothways.training import calibration, planning, reference_set, supervised
from bothways.training.ensemble import Ensemble
from bothways.training.prompt_tuning import tune_model
from bothways.training.validation import add_validation

# Nothing that is trained depends on these, so they can change after fitting.
ADJUSTABLE_SETTINGS = (
    *MODEL_SETTINGS,
    *("min_probability", "precision", "none_of_these", "overflow", "telling_words", "parents"),
)
_ENTAILMENT_VERIFIER_WEIGHTS = (-0.3 * FIT_THRESHOLD, 0.3)


def fit_classifier(
    executor: PromptExecutor,
    config: Config,
    dataset: Dataset = Dataset(),  # noqa: B008 (it is immutable)
    *,
    models: ModelCache | None = None,
    ensemble: Ensemble | None = None,
    progress: ProgressDisplay = hide_progress,
    on_tuning_step: Callable[[float], None] = lambda loss: None,
) -> Predictor:
    """Fit what `config` asks for. With an empty dataset, the result is a zero-shot predictor.

    With `ensemble`, `executor` runs its language model, and `models` loads the others.
    """
    dataset.validate(config)
    predictor = build_zero_shot_predictor(executor, config, dataset, models, ensemble)
    return train_predictor(predictor, dataset, progress, on_tuning_step)


def train_predictor(
    predictor: Predictor,
    dataset: Dataset,
    progress: ProgressDisplay = hide_progress,
    on_tuning_step: Callable[[float], None] = lambda loss: None,
) -> Predictor:
    """The second step of `fit_classifier`: add tuning, calibration, stacking and a threshold, as configured."""
    config = predictor.config
    if config.tuning:
        predictor = _add_tuning(predictor, dataset, progress, on_tuning_step)
    with predictor.executor.cache_scores(persistent=True):
        predictor = calibration.add_calibration(predictor, dataset)
        if supervised.uses_stacking(config, dataset):
            predictor = supervised.add_stacking(predictor, dataset, progress)
    return _add_threshold(predictor, dataset, progress)


def build_zero_shot_predictor(
    executor: PromptExecutor,
    config: Config,
    dataset: Dataset,
    models: ModelCache | None = None,
    ensemble: Ensemble | None = None,
) -> Predictor:
    """The first step of `fit_classifier`: select the demonstrations, the scorers and their weights."""
    models = models or ModelCache()
    if ensemble:
        state = _plan_ensemble(executor, config, dataset, ensemble, models)
    else:
        state = _plan_single_model(executor, config, dataset)
    state = replace(state, config=config.without_models(), uncertain_hashes=dataset.uncertain_hashes)
    predictor = Predictor(state, executor, models)  # an invalid prompt is reported before the reference set is scored
    if not state.stages[0].weights:
        fit_weights = partial(reference_set.fit_scorer_weights, executor.model, config.chat)
        stages = planning.assign_weights(state.stages, fit_weights)
        predictor = predictor.replace(stages=stages, scorers=planning.get_scorer_specs(config, stages))
    return _add_verifier(predictor)


def require_adjustable(state: FittedState, config: Config) -> None:
    """Raise InputError if `config` differs from the fitted one in a setting that training depends on."""
    for name, value in config:
        if name not in ADJUSTABLE_SETTINGS and value != getattr(state.config, name):
            raise InputError(
                f"The classifier was fitted with another value of `{name}`, so that cannot be changed. "
                "Leave it as it was, or fit again."
            )


def adjust_predictor(predictor: Predictor, config: Config, dataset: Dataset, progress: ProgressDisplay) -> Predictor:
    """Apply new values of ADJUSTABLE_SETTINGS without training. `dataset` may be empty, as it is after loading."""
    require_adjustable(predictor.state, config)
    config = config.without_models()
    if config == predictor.config:
        return predictor
    return _add_threshold(_add_verifier(predictor.replace(config=config, precision_threshold=None)), dataset, progress)


def _plan_ensemble(
    executor: PromptExecutor, config: Config, dataset: Dataset, ensemble: Ensemble, models: ModelCache
) -> FittedState:
    encoder = models.get_or_load(ensemble.entailment).encoder
    examples = dataset.examples if supervised.uses_stacking(config, dataset) else ()
    languages = [detect_language(example.record, encoder) for example in calibration.sample_rows(examples, config.seed)]
    stages = ensemble.plan_stages(config, languages, can_prompt=_can_prompt(executor.lm, config))
    if dataset.has_opaque_labels:
        stages = (_plan_feature_stage(stages[0].scorers, executor.model, config, dataset),)
    spec, default = get_model_spec(executor.model), ensemble.language_model
    # Computing the fingerprint would load the weights.
    identity = ModelIdentity(spec, default.fingerprint if spec.revision == default.spec.revision else ())
    return FittedState(config, identity, ensemble.get_scorer_specs(config, stages), stages)


def _plan_single_model(executor: PromptExecutor, config: Config, dataset: Dataset) -> FittedState:
    """The stages have no weights if those are to be fitted on the reference set."""
    model, demonstrations = executor.model, list[Example]()
    if supervised.uses_demonstrations(config, dataset):
        demonstrations = select_demonstrations(executor.lm, config, dataset.examples)
    stages = planning.plan_stages(model, config, has_demonstrations=bool(demonstrations))
    if dataset.has_opaque_labels and not config.tuning:
        names = stages[0].scorers if isinstance(model, EncoderModel) else (planning.DIRECT, planning.KEYWORDS)
        stages = [_plan_feature_stage(names, model, config, dataset)]
    specs = planning.get_scorer_specs(config, stages)
    return FittedState(config, ModelIdentity(get_model_spec(model)), specs, tuple(stages), tuple(demonstrations))


def _plan_feature_stage(names: tuple[str, ...], model: Model, config: Config, dataset: Dataset) -> Stage:
    """Return the only stage for opaque labels. Its scorers have no weight, and supply hidden states for the head."""
    can_fit_head = supervised.uses_stacking(config, dataset) and model.has_hidden_states and len(dataset.labelled) > 1
    if not (can_fit_head and supervised.cross_validates_demonstrations(config)) or config.multi_label:
        raise InputError(
            f"The examples' labels are the indices 0 to {len(config.labels) - 1}, which mean nothing to a language "
            "model, and these settings cannot learn from the examples alone. Pass the labels' names as `labels`, "
            "or as `words`."
        )
    return Stage(names, dict.fromkeys(names, 0.0))


def _can_prompt(lm: LanguageModel, config: Config) -> bool:
    try:
        PromptBuilder.create(lm, config).build("direct")
    except InputError:
        return False
    return True


def _add_tuning(
    predictor: Predictor, dataset: Dataset, progress: ProgressDisplay, on_step: Callable[[float], None]
) -> Predictor:
    with progress(predictor.config.steps, "Tuning", "steps") as advance:

        def finish_step(loss: float) -> None:
            advance(1)
            on_step(loss)

        result = tune_model(predictor.lm, predictor.config, dataset, predictor.state.demonstrations, finish_step)
    return predictor.replace(tuning=result)


def _add_verifier(predictor: Predictor) -> Predictor:
    config = predictor.config
    if predictor.state.verifier_weights or not uses_verifier(config):
        return predictor
    if any(isinstance(spec, EntailmentSpec) for spec in predictor.state.scorers.values()):
        return predictor.replace(verifier_weights=_ENTAILMENT_VERIFIER_WEIGHTS)
    if predictor.state.is_ensemble:
        raise InputError("The labels are indices, so `none_of_these` cannot tell whether one fits. Give them names.")
    return predictor.replace(verifier_weights=reference_set.fit_verifier_weights(predictor.model, config.chat))


def _add_threshold(predictor: Predictor, dataset: Dataset, progress: ProgressDisplay) -> Predictor:
    config = predictor.config
    if not config.precision:
        return predictor
    predictor = add_validation(predictor, dataset, progress)
    if (validation := predictor.state.validation) is None:
        raise InputError(MISSING_VALIDATION_EXAMPLES)
    probabilities, rule = np.exp(validation.log_probabilities), build_decision_rule(config)
    return predictor.replace(
        precision_threshold=PrecisionThreshold.fit(probabilities, validation.y_true, rule, config.precision)
    )
