"""Names the quantity that a classifier's probabilities are, with the random variables written out."""

from bothways.inference.state import FittedState
from bothways.scorers.embedding import EmbeddingSpec
from bothways.scorers.entailment import EntailmentSpec
from bothways.scorers.likelihood import LikelihoodSpec

FORMULAS = {
    "direct": "P(Suffix = label | Prefix = text)",
    "channel": "P(Suffix = text | Prefix = label)",
    "posterior": "P(Prefix = text | Suffix = label)",
}
_NONE_OF_THESE_FACTOR = ", times an estimate that any label fits"


def describe_quantity(state: FittedState) -> str:
    if state.config.multi_label:
        return "estimates that each label fits, whatever the others do, from its rank among them and a check of its own"
    return _describe_single_label(state) + _NONE_OF_THESE_FACTOR * state.config.none_of_these


def describe_quantity_briefly(state: FittedState) -> str:
    """The short form of `describe_quantity` for method="auto" with one label per text. It has no formula."""
    direct_name = "the label after the text"
    language_model_scores = direct_name + " and the text after the label" * _uses_channel(state)
    scores = _list_encoder_scores(state, direct_name) or language_model_scores
    return f"auto's blend of scores for {scores}{_NONE_OF_THESE_FACTOR * state.config.none_of_these}"


def _list_encoder_scores(state: FittedState, direct_name: str) -> str:
    """Return the kinds of score of a classifier that has an NLI or embedding model, and "" for any other."""
    names = {EntailmentSpec: "entailment", EmbeddingSpec: "embedding similarity", LikelihoodSpec: direct_name}
    used = [name for kind, name in names.items() if any(isinstance(spec, kind) for spec in state.scorers.values())]
    return "" if used == [direct_name] else " and ".join(filter(None, [", ".join(used[:-1]), *used[-1:]]))


def _uses_channel(state: FittedState) -> bool:
    return any(isinstance(spec, LikelihoodSpec) and spec.direction == "channel" for spec in state.scorers.values())


def _describe_single_label(state: FittedState) -> str:
    config, shot_count = state.config, len(state.demonstrations)
    has_dict_prior = isinstance(config.prior, dict)
    prior = (
        "the given prior" if has_dict_prior else "the model's prior" if config.prior == "model" else "a uniform prior"
    )
    has_prompt_ensemble = config.demonstrations == "ensemble" and shot_count > 1
    pooling = "as a geometric mean" if config.method == "auto" else "multiplied"
    source = "sentences that the model wrote" if state.summary.evidence_source == "model" else "texts"
    conditions = {
        f"with the evidence from {state.summary.evidence_text_count:,} {source}": state.summary.evidence_source,
        f"after {shot_count} demonstration(s)": shot_count and not has_prompt_ensemble,
        f"after {config.tuning} tuning": config.tuning,
    }
    has_likelihood = any(isinstance(spec, LikelihoodSpec) for spec in state.scorers.values())
    modifications = {
        "as a geometric mean per token": config.per_token and has_likelihood,
        f"{pooling} over {shot_count} one-demonstration prompts": has_prompt_ensemble,
        f"as a geometric mean over {len(config.template)} templates": len(config.template) > 1,
        f"with the {config.correction} correction": config.correction not in (None, "none"),
        "fitted to the examples" if state.summary.example_count else "adapted to unlabelled texts": state.stacking,
    }
    # Only the unmodified channel likelihood gives a true posterior.
    if config.method == "channel" and not any(modifications.values()) and config.overflow != "pieces":
        posterior = f"P(Prefix = label | Suffix = text, Prefix is one of the labels), under {prior}"
        return ", ".join([posterior, *filter(conditions.get, conditions)])
    formulas = FORMULAS["direct"] + f" and {FORMULAS['channel']}" * _uses_channel(state)
    score = f"a weighted product of views of {formulas}" if config.method == "auto" else FORMULAS[config.method]
    if encoder_scores := _list_encoder_scores(state, FORMULAS["direct"]):
        score = f"a weighted product of scores for {encoder_scores}"
    is_weighted = has_dict_prior or (config.prior == "model" and config.method in ("auto", "channel"))
    clauses = {**conditions, **modifications, f"times {prior}": is_weighted}
    return ", ".join([score, *filter(clauses.get, clauses), "normalised over the labels"])
