"""The default classifier's models, and the cascade that combines them. docs/measurements.md says what each adds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import log
from statistics import fmean

from bothways.config.config import Config
from bothways.config.dataset import Dataset
from bothways.inference.cascade import Stage
from bothways.inference.language import Language, has_other_script
from bothways.models.spec import ModelIdentity, ModelSpec
from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.label_roles import LabelRole, detect_label_roles
from bothways.scorers.likelihood import LikelihoodSpec
from bothways.scorers.protocol import ScorerSpec
from bothways.training import planning, supervised
from bothways.training.planning import DIRECT, EMBEDDING, ENTAILMENT

LARGE_ENTAILMENT = "large entailment"
MULTILINGUAL_EMBEDDING, MULTILINGUAL_ENTAILMENT = "multilingual embedding", "multilingual entailment"

_MIN_LABELS_TO_EMBED = 4  # with fewer, the embedding adds nothing to the label names
_MAX_LABELS_IN_PROMPT = 12  # with more, the language model is slow and adds nothing
_MAX_WEIGHTED_LABELS = 100  # the embedding's weight grows with the log of the number of labels, up to this many
_YES_NO_DIRECT_SCALE = 3.3  # a language model is trained on such questions, and an NLI model is not
_NAMED_MODEL_WEIGHT = 0.5  # about what the reference set gives a normalized direct score, whatever the model
_SHORT_LABEL_CHARACTERS = 8  # the direct scores of longer labels differ more, so their weight falls with the length
_SHORTLIST_SIZE, _MULTI_LABEL_SHORTLIST_SIZE, _LARGE_SHORTLIST_SIZE, _MULTILINGUAL_SHORTLIST_SIZE = 6, 12, 3, 5
# A row skips the later stages if its top label has a probability of BASE + SLOPE / label_count, or of MAX.
_EXIT_BASE, _EXIT_SLOPE, _EXIT_MAX = 0.55, 0.9, 0.85
_MAX_OTHER_LANGUAGE_FRACTION = 0.2  # of the training texts; with more, the head reads multilingual embeddings

# `python -m benchmarks accuracy --only weights` fits these.
_STAGE_WEIGHTS = {
    EMBEDDING: {EMBEDDING: 6.664},
    ENTAILMENT: {EMBEDDING: 4.415, ENTAILMENT: 0.19},
    DIRECT: {EMBEDDING: 3.021, ENTAILMENT: 0.169, DIRECT: 0.275},
    LARGE_ENTAILMENT: {EMBEDDING: 2.253, ENTAILMENT: 0.08, DIRECT: 0.297, LARGE_ENTAILMENT: 0.198},
    MULTILINGUAL_EMBEDDING: {MULTILINGUAL_EMBEDDING: 7.102},
    MULTILINGUAL_ENTAILMENT: {MULTILINGUAL_EMBEDDING: 5.348, MULTILINGUAL_ENTAILMENT: 0.215},
}


@dataclass(frozen=True)
class Ensemble:
    """The weights are fitted to these commits. A commit also identifies a model, which need not be loaded for that."""

    language_model: ModelIdentity  # the classifier's own model, which also gives an explanation its two directions
    embedding: ModelSpec
    entailment: ModelSpec
    large_entailment: ModelSpec
    multilingual_embedding: ModelSpec
    multilingual_entailment: ModelSpec
    students: tuple[ModelSpec, ...]  # the embedding models that `distill` tries on English texts, fastest first
    stage_weights: Mapping[str, Mapping[str, float]]  # by a stage's scorer, the weights of the scorers so far

    def list_main_models(self, config: Config) -> list[ModelSpec]:
        """Return the models for English texts or, if they cannot read the labels, the multilingual ones."""
        if has_non_latin_labels(config):
            return [self.multilingual_entailment, self.multilingual_embedding]
        language_models = [] if config.language_model else [self.language_model.spec]
        return [self.entailment, self.large_entailment, self.embedding, *language_models]

    def plan_stages(
        self, config: Config, training_languages: Sequence[Language], *, can_prompt: bool = True
    ) -> tuple[Stage, ...]:
        """Return the weighted stages, the cheapest first.

        Args:
            training_languages: Of the texts that a head will be fitted to. It reads the states of the first stage.
            can_prompt: Whether the default language model can read the labels, and tell them apart.
        """
        scales, stages = _compute_weight_scales(config), list[Stage]()
        for stage in _plan_unweighted_stages(config, training_languages, can_prompt and not config.language_model):
            names = [
                name for other in (*stages, stage) if other.accepts_language(stage.language) for name in other.scorers
            ]
            fitted = {DIRECT: self.stage_weights[DIRECT][DIRECT], **self.stage_weights[stage.scorers[0]]}
            weights = {name: round(fitted.get(name, 0) * scales.get(name, 1), 3) for name in names}
            # If no earlier scorer has a weight, all labels tie, and a shortlist would be alphabetical.
            is_ranked = any(weights[name] for name in names if name not in stage.scorers)
            top_k = stage.top_k if is_ranked and stage.top_k and stage.top_k < len(config.labels) else None
            stages.append(stage._replace(weights=weights, top_k=top_k))
        if config.language_model:  # it may be large, so it comes last; it runs for every task and language
            threshold = None if _is_yes_no_question(config) or config.multi_label else _compute_exit_threshold(config)
            top_k = _SHORTLIST_SIZE if len(config.labels) > _SHORTLIST_SIZE else None
            stages.append(Stage((DIRECT,), {DIRECT: _NAMED_MODEL_WEIGHT}, top_k, threshold))
        return tuple(stages)

    def get_scorer_specs(self, config: Config, stages: Sequence[Stage]) -> dict[str, ScorerSpec]:
        # The default language model is biased towards "no", and another one has unknown biases.
        is_normalized = _is_yes_no_question(config) or bool(config.language_model)
        specs = {
            EMBEDDING: EmbeddingSpec(model=self.embedding),
            ENTAILMENT: EntailmentSpec(model=self.entailment),
            DIRECT: LikelihoodSpec(direction="direct", normalized=is_normalized),
            LARGE_ENTAILMENT: EntailmentSpec(model=self.large_entailment),
            MULTILINGUAL_EMBEDDING: EmbeddingSpec(model=self.multilingual_embedding),
            # This model was trained on NLI alone, and so needs a hypothesis that is a natural sentence.
            MULTILINGUAL_ENTAILMENT: EntailmentSpec(
                model=self.multilingual_entailment, frame=("This text is about ", ".")
            ),
        }
        return {name: specs[name] for stage in stages for name in stage.scorers}


DEFAULT_ENSEMBLE = Ensemble(
    ModelIdentity(
        ModelSpec("google/flan-t5-base", "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2", "float32"),
        (-3.559, -7.9029, -2.3652, -0.4954, -1.4068, -4.5966, -6.7654, -1.9083, -0.898),
    ),
    ModelSpec("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130"),
    ModelSpec("MoritzLaurer/deberta-v3-base-zeroshot-v2.0", "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8"),
    ModelSpec("MoritzLaurer/deberta-v3-large-zeroshot-v2.0", "cf44676c28ba7312e5c5f8f8d2c22b3e0c9cdae2"),
    ModelSpec(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    ModelSpec("MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7", "b5113eb38ab63efdd7f280f8c144ea8b13f978ce"),
    (
        ModelSpec("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
        # Slower, but more accurate on sentiment.
        ModelSpec("intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52"),
    ),
    _STAGE_WEIGHTS,
)


def select_ensemble(config: Config, dataset: Dataset) -> Ensemble | None:
    """Return the default ensemble, unless `config` names a model or asks for something that needs a language model."""
    has_demonstrations = supervised.uses_demonstrations(config, dataset)
    needs_language_model = config.method != "auto" or config.prior == "model" or has_demonstrations
    return None if config.model or needs_language_model or planning.has_custom_prompt(config) else DEFAULT_ENSEMBLE


def has_non_latin_labels(config: Config) -> bool:
    """Whether the labels are in a script that the English models cannot read."""
    phrases = [phrase for label in config.labels for phrase in config.get_phrases(label)]
    return any(map(has_other_script, [*phrases, *config.descriptions.values(), config.question or ""]))


def _plan_unweighted_stages(
    config: Config, training_languages: Sequence[Language], can_prompt: bool
) -> Iterator[Stage]:
    label_count, has_head = len(config.labels), bool(training_languages)
    if has_non_latin_labels(config):
        yield Stage((MULTILINGUAL_EMBEDDING,), {})
        yield Stage((MULTILINGUAL_ENTAILMENT,), {}, _MULTILINGUAL_SHORTLIST_SIZE)
        return

    english_stage = partial(Stage, weights={}, language="english")
    has_multilingual_head = training_languages.count("other") > _MAX_OTHER_LANGUAGE_FRACTION * len(training_languages)
    can_prompt &= label_count <= _MAX_LABELS_IN_PROMPT
    head_reads_prompt = can_prompt and has_head and not has_multilingual_head
    if has_multilingual_head:
        yield Stage((MULTILINGUAL_EMBEDDING,), {})
    if label_count >= _MIN_LABELS_TO_EMBED or has_head:
        yield english_stage((EMBEDDING, DIRECT) if head_reads_prompt else (EMBEDDING,))
    yield english_stage((ENTAILMENT,), top_k=_MULTI_LABEL_SHORTLIST_SIZE if config.multi_label else _SHORTLIST_SIZE)
    if not config.multi_label:  # where several labels fit, none has a high probability, so no row would exit
        threshold = _compute_exit_threshold(config)
        # An instruction-tuned model almost never answers "neutral".
        if can_prompt and not head_reads_prompt and LabelRole.NEUTRAL not in detect_label_roles(config):
            direct_threshold = None if _is_yes_no_question(config) else threshold
            yield english_stage((DIRECT,), top_k=_SHORTLIST_SIZE, early_exit_threshold=direct_threshold)
        yield english_stage((LARGE_ENTAILMENT,), top_k=_LARGE_SHORTLIST_SIZE, early_exit_threshold=threshold)
    if not has_multilingual_head:
        yield Stage((MULTILINGUAL_EMBEDDING,), {}, language="other")
    yield Stage((MULTILINGUAL_ENTAILMENT,), {}, _MULTILINGUAL_SHORTLIST_SIZE, language="other")


def _compute_exit_threshold(config: Config) -> float:
    return round(min(_EXIT_BASE + _EXIT_SLOPE / len(config.labels), _EXIT_MAX), 2)


def _compute_weight_scales(config: Config) -> dict[str, float]:
    """Return, by scorer, the factor by which this task's weights differ from the fitted ones."""
    scales = dict.fromkeys([EMBEDDING, MULTILINGUAL_EMBEDDING], log(min(len(config.labels), _MAX_WEIGHTED_LABELS)))
    if _is_yes_no_question(config):  # the words "yes" and "no" have no topic
        return dict.fromkeys(scales, 0.0) | {DIRECT: _YES_NO_DIRECT_SCALE}
    mean_length = fmean(len(config.get_words(label)[0]) for label in config.labels)
    return scales | {DIRECT: min(1, _SHORT_LABEL_CHARACTERS / mean_length)}


def _is_yes_no_question(config: Config) -> bool:
    return LabelRole.AFFIRMATIVE in detect_label_roles(config)
