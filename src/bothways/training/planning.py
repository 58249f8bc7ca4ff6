"""Chooses the scorers and the stages of a classifier that has one model."""

from collections.abc import Callable, Sequence

from bothways.config.config import Config
from bothways.config.settings import DIRECTIONS
from bothways.config.template import Template
from bothways.inference.cascade import Stage
from bothways.models.classifier_loading import Model
from bothways.models.encoder_model import EncoderModel
from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.keywords import KeywordSpec
from bothways.scorers.lexical import LexicalSpec
from bothways.scorers.likelihood import LikelihoodSpec
from bothways.scorers.protocol import ScorerSpec

# `explain` and `choices` show these names.
DIRECT, REWORDED, CHANNEL, KEYWORDS, LEXICAL = "direct", "reworded", "channel", "keywords", "spelling"
ENTAILMENT, EMBEDDING = "entailment", "embedding"  # also the values of EncoderModel.kind
DEMONSTRATION_SUFFIX = " with demonstrations"  # of a scorer that cross-validation added

AUTO_SCORERS: dict[str, ScorerSpec] = {
    DIRECT: LikelihoodSpec(direction="direct", normalized=True),
    REWORDED: LikelihoodSpec(direction="direct", normalized=True, reworded=True),
    CHANNEL: LikelihoodSpec(direction="channel", normalized=True),
    KEYWORDS: KeywordSpec(),
    LEXICAL: LexicalSpec(),
    ENTAILMENT: EntailmentSpec(),
    EMBEDDING: EmbeddingSpec(),
}

_EARLY_EXIT_THRESHOLD, _CHANNEL_EXIT_THRESHOLD = 0.85, 0.65
_MAX_LABEL_LIST_TOKENS = 120  # past it, retrieving a shortlist is cheaper than scoring all labels
_LEXICAL_RETRIEVAL_WEIGHT = 6.0
_ENTAILMENT_WEIGHT = 0.33  # an NLI model is overconfident about a label
_MIN_WEIGHT = 0.03  # a scorer with a lower weight is not worth its time


def get_scorer_specs(config: Config, stages: Sequence[Stage]) -> dict[str, ScorerSpec]:
    if config.method != "auto":
        return {name: LikelihoodSpec(direction=name) for name in DIRECTIONS if name in stages[0].scorers}
    return {name: AUTO_SCORERS[name] for stage in stages for name in stage.scorers}


def has_custom_prompt(config: Config) -> bool:
    """Whether the user wrote what the model reads for a label, or how it reads several columns."""
    has_label_side = any(Template.parse(text).label_side for text in config.template)
    return has_label_side or bool(config.verbalizers) or len(config.fields) > 1


def list_model_scorers(lm: Model) -> list[str]:
    """A server would read the whole text again for each keyword, and a causal model gains nothing from rewording."""
    if isinstance(lm, EncoderModel):
        return [lm.kind]
    return [DIRECT, CHANNEL, *[KEYWORDS] * lm.has_hidden_states, *[REWORDED] * (not lm.causal)]


def plan_stages(lm: Model, config: Config, *, has_demonstrations: bool) -> list[Stage]:
    """Return the stages of `config.method`. Those of "auto" have no weights yet, and the cheapest come first."""
    if config.method != "auto":
        name = CHANNEL if config.method == "channel" else DIRECT  # "posterior" is direct with a calibration bias
        return [Stage((name,), {name: 1.0})]
    if isinstance(lm, EncoderModel):  # the scale of similarities depends on the model, and that of log-odds does not
        return [Stage((lm.kind,), {ENTAILMENT: _ENTAILMENT_WEIGHT} if lm.kind == ENTAILMENT else {})]
    # A user who writes the prompt, or asks for demonstrations, gets that prompt in both directions.
    available = [DIRECT, CHANNEL] if has_demonstrations or has_custom_prompt(config) else list_model_scorers(lm)

    def plan_stage(names: Sequence[str], top_k: int | None = None, threshold: float | None = None) -> Stage:
        # A correction fits one bias per label, so every row must go through the same stages.
        return Stage(
            tuple(name for name in names if name in available), {}, top_k, None if config.correction else threshold
        )

    label_words = " ".join(config.get_words(label)[0] for label in config.labels)
    list_length = len(lm.encoder.encode_initial(label_words)) + len(config.labels)
    retrieves = lm.has_hidden_states and list_length > _MAX_LABEL_LIST_TOKENS
    retrieval = [Stage((KEYWORDS, LEXICAL), {})] if retrieves else []
    if lm.causal:
        first = plan_stage([DIRECT], 24) if retrieves else plan_stage([DIRECT, KEYWORDS])
        return [*retrieval, first, plan_stage([CHANNEL], 10, _EARLY_EXIT_THRESHOLD)]
    first = plan_stage([DIRECT], 12 if retrieves else None)
    second = plan_stage(
        [REWORDED] if retrieves else [REWORDED, KEYWORDS], 6 if retrieves else None, _EARLY_EXIT_THRESHOLD
    )
    return [*retrieval, first, second, plan_stage([CHANNEL], 3, _CHANNEL_EXIT_THRESHOLD)]


def assign_weights(stages: Sequence[Stage], fit_weights: Callable[[list[str]], dict[str, float]]) -> tuple[Stage, ...]:
    """Return `stages` with the weights that `fit_weights` gives each set of scorers, without the negligible ones.

    The lexical scorer only retrieves a shortlist. Its weight in later stages is 0, so that a label's word that merely
    occurs in a text does not decide among the shortlisted labels.
    """
    weighted: list[Stage] = []
    used: list[str] = []
    for stage in stages:
        weights = fit_weights([name for name in (*used, *stage.scorers) if name != LEXICAL])
        weights[LEXICAL] = 0.0 if weighted else _LEXICAL_RETRIEVAL_WEIGHT
        names = tuple(name for name in stage.scorers if not weighted or name == DIRECT or weights[name] >= _MIN_WEIGHT)
        used += names
        if names:
            weighted.append(stage._replace(scorers=names, weights={name: weights[name] for name in used}))
    return tuple(weighted)
