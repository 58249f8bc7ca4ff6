"""`Predictor`: a fitted state bound to a loaded model."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_softmax

from bothways.config.settings import ENSEMBLE_NAME, Direction
from bothways.data.records import Record
from bothways.data.status import RecordCheck, check_content
from bothways.errors import InputError
from bothways.inference import batching, chunking
from bothways.inference.cascade import Stage, run_cascade
from bothways.inference.components import BIAS, PRIOR, RANKING, VERIFICATION, ScoreComponents
from bothways.inference.language import Language, detect_language
from bothways.inference.predictions import Predictions
from bothways.inference.state import FittedState
from bothways.inference.tuned_model import build_tuned_model
from bothways.inference.verifier import EncoderVerifier, PromptVerifier, Verifier, compute_ranking
from bothways.models.language_model import LanguageModel
from bothways.models.protocols import FloatArray
from bothways.models.spec import ModelCache
from bothways.prompts.executor import PromptExecutor
from bothways.prompts.prompt import Prompt
from bothways.scorers.encoder_scorer import EncoderScorer
from bothways.scorers.likelihood import LikelihoodScorer, LikelihoodSpec, logsumexp_by_label
from bothways.scorers.prompt_scorer import PromptScorer
from bothways.scorers.protocol import ScorerContext, TextBudget

MIN_BATCH_ROWS = 8  # the verbalizers of a channel prompt are computed once per batch
_MAX_BATCH_SCORES = 250_000  # rows x labels


class Predictor:
    """Immutable, and safe to share between threads."""

    def __init__(self, state: FittedState, executor: PromptExecutor, models: ModelCache | None = None) -> None:
        """`executor` runs the classifier's own model, and `models` loads those that scorers name themselves."""
        self.state, self.config, self.model = state, state.config, executor.model
        self._base_executor, self._models = executor, models or ModelCache()
        self.context = ScorerContext(
            state.config, executor, self._models, state.demonstrations, state.transliterates_prompts
        )
        if state.tuning:
            tuned = build_tuned_model(self.context.create_builder(executor, state.demonstrations), state.tuning.weights)
            self.context = replace(self.context, executor=PromptExecutor(tuned))
        if state.stacking and state.stacking.head and not self.has_hidden_states:
            raise InputError(f"This classifier has a head on hidden states, which {self.model.name} does not return.")
        if state.config.prior == "model":
            executor.lm.require_prior('`prior="model"`')
        self.executor = self.context.executor
        self._text_budgets: dict[Language | None, list[TextBudget]] = {}
        self.scorers = {name: spec.build(self.context) for name, spec in state.scorers.items()}

    def predict_batch(self, records: Sequence[Record], check_record: RecordCheck = check_content) -> Predictions:
        """Return one prediction per record that passes `check_record`. Records do not affect each other."""
        statuses = [check_record(record) for record in records]
        rows = [index for index, status in enumerate(statuses) if not status.failure]
        texts = [records[index] for index in rows]
        rule = self.state.decision_rule

        with self.executor.cache_scores():  # the verifier repeats queries of the cascade
            scores = self.score_records(texts, hidden_states=self.needs_hidden_states)  # chunk, cascade, pool
            scores = self.calibrate_scores(scores)
            if self.config.multi_label:
                scores = self.verify_each_label(texts, scores)
            scores = self.apply_stacking_and_prior(scores)
            log_probabilities = np.full((len(records), len(self.config.labels)), np.nan)
            log_probabilities[rows] = rule.normalize(scores.logits)
            if self.config.none_of_these:
                log_probabilities[rows] += log_expit(self.verifier.verify_top_label(texts, scores.logits))[:, None]

        for index, status in zip(rows, scores.statuses, strict=True):
            statuses[index] = status
        return rule.select_labels(log_probabilities, statuses)

    def predict(self, records: Iterable[Record], check_record: RecordCheck = check_content) -> Predictions:
        """Like `predict_batch`, for any number of records."""
        return Predictions.concatenate(
            [self.predict_batch(batch, check_record) for batch in list(self.iter_batches(records)) or [[]]]
        )

    # The steps of `predict_batch`, which training and explanations also call.

    def score_records(self, records: Sequence[Record], *, hidden_states: bool = False) -> ScoreComponents:
        chunked = [self.split_record(record) for record in records]
        scores = self.score_chunks(
            [chunk for record in chunked for chunk in record.chunks], hidden_states=hidden_states
        )
        return chunking.pool_records(scores, chunked, self.config)

    def split_record(self, record: Record) -> chunking.ChunkedRecord:
        def split(part: Record) -> chunking.ChunkedRecord:
            return chunking.split_record(part, self._get_text_budgets(self.detect_language(part)), self.config)

        chunked = split(record)
        if len(chunked.chunks) == 1 or not self.state.is_ensemble:
            return chunked
        # A chunk can be in another language than the start of its text, and then has another token budget.
        return chunked._replace(chunks=[part for chunk in chunked.chunks for part in split(chunk).chunks])

    def detect_language(self, record: Record) -> Language | None:
        """Return None if all rows go through the same stages."""
        if not any(stage.language for stage in self.state.stages):
            return None
        return detect_language(record, self._get_encoder_scorer("english").model.encoder)

    def score_chunks(
        self, chunks: Sequence[Record], *, hidden_states: bool = False, route: NDArray[np.bool_] | None = None
    ) -> ScoreComponents:
        stages, labels = self.state.stages, self.config.labels
        languages = list(map(self.detect_language, chunks)) if route is None else []
        return run_cascade(
            stages, self.scorers, chunks, labels, hidden_states=hidden_states, route=route, languages=languages
        )

    def calibrate_scores(self, scores: ScoreComponents) -> ScoreComponents:
        bias = self.state.calibration_bias
        return scores if bias is None else scores.with_component(BIAS, -bias)

    def verify_each_label(
        self, records: Sequence[Record], scores: ScoreComponents, verification: FloatArray | None = None
    ) -> ScoreComponents:
        """Turn logits over the labels into each label's own log-odds. A given `verification` is not computed again."""
        ranking = compute_ranking(scores.logits + self.log_prior)
        if verification is None:
            verification = self.verifier.verify_ranked_labels(records, ranking)
        components = {RANKING: ranking, VERIFICATION: np.broadcast_to(verification, ranking.shape)}
        return ScoreComponents(components, scores.statuses, hidden_states=scores.hidden_states)

    def apply_stacking_and_prior(self, scores: ScoreComponents) -> ScoreComponents:
        scores = self.state.stacking.apply(scores) if self.state.stacking else scores
        # A multi-label ranking already includes the prior.
        return scores if self.config.multi_label else scores.with_component(PRIOR, self.log_prior)

    @cached_property
    def log_prior(self) -> FloatArray:
        """ln P(Label). A direct score already includes the model's prior, so prior="model" adds nothing to it."""
        prior, labels = self.config.prior, self.config.labels
        log_weights = np.zeros(len(labels))
        if isinstance(prior, dict):
            log_weights = np.log([prior[label] for label in labels])
        elif prior == "model":
            priors = [
                logsumexp_by_label(scorer.executor.score_log_priors(prompt), prompt.label_indices)
                for scorer in self.scorers.values()
                if isinstance(scorer, LikelihoodScorer) and scorer.direction == "channel"
                for prompt in scorer.prompts
            ]
            log_weights = np.mean(priors or [log_weights], axis=0)
        return np.asarray(log_softmax(log_weights))

    @cached_property
    def verifier(self) -> Verifier:
        if not self.uses_encoders:
            return PromptVerifier(self.context, self.state.verifier_weights)
        return EncoderVerifier(self.config, self.state.verifier_weights, self.find_encoder_scorer)

    def find_encoder_scorer(self, record: Record) -> EncoderScorer:
        return self._get_encoder_scorer(self.detect_language(record))

    @property
    def lm(self) -> LanguageModel:
        return self._base_executor.lm

    @property
    def model_name(self) -> str:
        return ENSEMBLE_NAME if self.state.is_ensemble else self.model.name

    @property
    def uses_encoders(self) -> bool:
        return any(isinstance(scorer, EncoderScorer) for scorer in self.scorers.values())

    @property
    def has_hidden_states(self) -> bool:
        return self.state.is_ensemble or self.model.has_hidden_states

    @property
    def needs_hidden_states(self) -> bool:
        return bool(self.state.stacking and self.state.stacking.head)

    @property
    def prompts(self) -> list[Prompt]:
        return [
            prompt for scorer in self.scorers.values() if isinstance(scorer, PromptScorer) for prompt in scorer.prompts
        ]

    def has_directions(self, record: Record) -> bool:
        """Whether the classifier has a language model that is meant for the record's language."""
        return self.detect_language(record) == "english" if self.uses_encoders else True

    def build_plain_scorer(self, direction: Direction) -> LikelihoodScorer:
        """Return the scorer that `method=direction` would use with this classifier's prompt settings."""
        return LikelihoodSpec(direction=direction).build(self.context)

    # Batching.

    def estimate_tokens(self, record: Record) -> int:
        """Estimate how many tokens the models read for a record that goes through every English stage."""
        stages = self._list_stages("english")
        return sum(
            self.scorers[name].estimate_tokens(record, stage.top_k) for stage in stages for name in stage.scorers
        )

    def iter_batches(
        self, records: Iterable[Record], *, cost_factor: int = 1, target_seconds: float | None = None
    ) -> Iterator[list[Record]]:
        """Yield consecutive batches. Without `target_seconds` they are the same in every run, and so are the scores.

        `cost_factor` is how many times the caller scores each record.
        """
        is_timed = target_seconds is not None
        prefix_count = 1 if is_timed else len({prompt.shared_prefix for prompt in self.prompts}) or 1
        max_cost = self.model.tokens_per_call * prefix_count
        min_row_cost = 1 + max_cost * len(self.config.labels) // _MAX_BATCH_SCORES
        return batching.iter_batches(
            records,
            lambda record: max(self.estimate_tokens(record), min_row_cost),
            max_cost // (4 if is_timed else 8) // cost_factor,
            max_cost,
            min_row_count=1 if is_timed else MIN_BATCH_ROWS,
            target_seconds=target_seconds,
            is_free=lambda record: not any(record.values()),
        )

    # Copies.

    def replace(self, **changes: Any) -> "Predictor":
        """Return a predictor for the state with these fields changed. It reuses the scorers where that is possible."""
        state = replace(self.state, **changes)
        if changes.keys() & {"config", "demonstrations", "tuning", "transliterates_prompts"}:
            return Predictor(state, self._base_executor, self._models)
        result = copy(self)
        result.state, result._text_budgets = state, {}
        result.scorers = {
            name: self.scorers[name] if self.state.scorers.get(name) == spec else spec.build(self.context)
            for name, spec in state.scorers.items()
        }
        for name in ("log_prior", "verifier"):
            vars(result).pop(name, None)
        return result

    def export_state(self) -> FittedState:
        """Return the state with the model's fingerprint, so that it can be stored or sent to another process."""
        return replace(self.state, model=self.state.model.with_fingerprint(self.model))

    def _list_stages(self, language: Language | None) -> list[Stage]:
        return [stage for stage in self.state.stages if stage.accepts_language(language)]

    def _get_text_budgets(self, language: Language | None) -> list[TextBudget]:
        if language not in self._text_budgets:
            stages = self._list_stages(language)
            budgets = (self.scorers[name].get_text_budget(stage.top_k) for stage in stages for name in stage.scorers)
            self._text_budgets[language] = chunking.merge_budgets(budgets) if chunking.uses_chunks(self.config) else []
        return self._text_budgets[language]

    def _get_encoder_scorer(self, language: Language | None) -> EncoderScorer:
        """Return the language's first entailment scorer, or else its embedding scorer."""
        stages = self._list_stages(language)
        scorers = [self.scorers[name] for stage in stages for name in stage.scorers]
        encoders = (scorer for scorer in scorers if isinstance(scorer, EncoderScorer))
        return min(encoders, key=lambda scorer: scorer.model_kind != "entailment")
