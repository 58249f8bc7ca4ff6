"""From a job's questions to their predictors, and from those to the function that predicts the job's rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bothways.checkpoint.storage import hash_state, save_checkpoint
from bothways.checkpoint.survey import save_survey
from bothways.config.settings import ENSEMBLE_NAME
from bothways.config.survey import prefix_errors
from bothways.inference.batching import CHECKPOINT_SECONDS
from bothways.inference.predictor import Predictor
from bothways.inference.state import FittedState
from bothways.jobs.answering import QuestionPredictor, iter_answers
from bothways.jobs.callback import JobCallback, PredictFunction
from bothways.jobs.cluster.driver import RayPredictor, WorkerOptions
from bothways.jobs.job import ClassificationJob
from bothways.jobs.questions import Question
from bothways.jobs.resuming.fit_cache import fit_with_cache
from bothways.jobs.resuming.workspace import Workspace, compute_key
from bothways.jobs.teacher_sample import TeacherSample, reuse_samples
from bothways.report.summary import SummarizedQuestion
from bothways.training.loader import LoadedModels, PredictorLoader, SharedModel
from bothways.training.unlabelled import add_input_texts
from bothways.training.validation import add_validation, list_unvalidated_examples


class FitContext(NamedTuple):
    callback: JobCallback
    workspace: Workspace | None  # caches the fits until the output is written
    workers: WorkerOptions | None


class FittedJob(NamedTuple):
    """Each sequence has one entry per question."""

    questions: Sequence[Question]
    predictors: Sequence[QuestionPredictor]
    states: Sequence[FittedState]  # by whose errors the shares are corrected
    teacher_samples: Sequence[TeacherSample] = ()  # empty without distillation

    def build_predict_function(self, workers: WorkerOptions | None) -> PredictFunction:
        predict = build_predict_function(self.predictors, workers)
        return reuse_samples(predict, self.teacher_samples) if self.teacher_samples else predict

    def compute_key(self) -> str:
        """Return a hash of all that the predictions depend on, besides the input."""
        return compute_key(
            *(
                (item.predictor.model.revision, hash_state(item.predictor.state), item.word_count, item.marks_source)
                for item in self.predictors
            )
        )

    def summarize(self) -> list[SummarizedQuestion]:
        return [
            SummarizedQuestion.from_state(question.name, state, question.loader.dataset, item.predictor.model_name)
            for question, item, state in zip(self.questions, self.predictors, self.states, strict=True)
        ]


def fit_job(
    job: ClassificationJob, questions: Sequence[Question], context: FitContext, *, adapt: bool, needs_validation: bool
) -> FittedJob:
    """Load the models, and fit what is not fitted yet. Every question is checked before the first model loads.

    Args:
        job: Supplies the unlabelled texts.
        questions: In the job's order.
        context: Where to report, cache and run.
        adapt: Whether a parameter asked for adaptation.
        needs_validation: Whether to score the examples that fitting does not, for the labels' shares. That can be slow.
    """
    loaders, predictors, temporary_models = [], [], SharedModel()
    for index, question in enumerate(questions):
        with prefix_errors(question.name):
            sample_records = partial(job.sample_records, index)
            loader = add_input_texts(question.loader, question.parameters, sample_records, adapt=adapt)
            require_examples(loader)
        if context.workers:  # their GPUs may be on other machines, or they may need the one that this process uses
            device = None if loader.device == "cuda" else loader.device
            loader = replace(loader, device=device, shared_model=temporary_models)
        loaders.append(loader)
    announce_models(loaders, context.callback)
    for (name, config, _), loader in zip(job.questions, loaders, strict=True):
        with prefix_errors(name):
            predictor = _fit_predictor(loader, context, needs_validation)
        context.callback.on_fit(predictor.state, name)
        predictors.append(QuestionPredictor(predictor, config.telling_words))
    return FittedJob(questions, predictors, [item.predictor.state for item in predictors])


def save_classifier(title: str | None, fitted: FittedJob, directory: str) -> None:
    entries = []
    for question, item in zip(fitted.questions, fitted.predictors, strict=True):
        state = item.predictor.export_state()
        entries.append(
            (question.name or "", question.columns, replace(state, classes=state.classes or question.classes))
        )
    if fitted.questions[0].name:
        save_survey(title, entries, directory)
    else:
        save_checkpoint(entries[0][2], directory)


def require_examples(loader: PredictorLoader) -> None:
    """Report missing examples, which needs no model."""
    if loader.state is None:
        loader.dataset.validate(loader.config)


def announce_models(loaders: Sequence[PredictorLoader], callback: JobCallback) -> None:
    names = (ENSEMBLE_NAME if loader.is_ensemble else str(loader.model_source) for loader in loaders)
    for name in dict.fromkeys(names):
        callback.on_model_load(name)


def _fit_predictor(loader: PredictorLoader, context: FitContext, needs_validation: bool) -> Predictor:
    callback, workspace, _ = context

    def fit(loaded: LoadedModels | None) -> Predictor:
        progress = callback.show_progress
        predictor = loader.build_predictor(progress, loaded) if loaded else loader.load_predictor(progress)
        if not (needs_validation and (count := len(list_unvalidated_examples(predictor, loader.dataset)))):
            return predictor
        callback.on_message(f"Classifying {count:,} of the examples too, to measure the errors for the labels' shares.")
        return add_validation(predictor, loader.dataset, progress)

    predictor, was_cached = (
        fit_with_cache(workspace, loader, fit, needs_validation) if workspace else (fit(None), False)
    )
    if was_cached:
        callback.on_message("Using the classifier that an earlier run fitted.")
    return predictor


def build_predict_function(
    question_predictors: Sequence[QuestionPredictor], workers: WorkerOptions | None
) -> PredictFunction:
    """With `workers`, the result holds no reference to a model."""
    if workers is None:
        return partial(iter_answers, question_predictors, target_seconds=CHECKPOINT_SECONDS)
    return RayPredictor(question_predictors, workers).iter_predictions
