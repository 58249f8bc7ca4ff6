"""The requests that were scored for one record and two labels, decoded for display."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bothways.data.records import Record
from bothways.explanation.explanation import ScoredPrompt
from bothways.explanation.trace import Contrast, Trace
from bothways.inference.components import VERIFICATION
from bothways.inference.verifier import UNVERIFIED, EncoderVerifier, PromptVerifier
from bothways.prompts.prompt import Prompt
from bothways.scorers.entailment import EntailmentScorer
from bothways.scorers.likelihood import LikelihoodScorer
from bothways.scorers.prompt_scorer import PromptScorer
from bothways.scorers.protocol import LabelScorer, Shortlist


def list_scored_prompts(
    trace: Trace, contrast: Contrast, plain_scorers: Mapping[str, LabelScorer], plain_labels: list[int]
) -> list[ScoredPrompt]:
    """`plain_scorers` ran on `plain_labels` only for the explanation, to give each direction's own probabilities."""
    predictor, prompts = trace.predictor, list[ScoredPrompt]()

    def describe_scorer(name: str, scorer: LabelScorer, record: Record, labels: list[int]) -> Iterator[ScoredPrompt]:
        if isinstance(scorer, EntailmentScorer):
            for index in (index for index in contrast.label_indices if index in labels):
                for pair in scorer.decode_inputs(record, index):
                    yield ScoredPrompt(name, predictor.config.labels[index], *pair, counted=True)
        for label, prompt, verbalizers in _iter_queries(trace, scorer, labels, contrast):
            label_name = None if label is None else predictor.config.labels[label]
            for prefix, suffix in _decode_requests(prompt, record, verbalizers, is_causal=predictor.lm.causal):
                yield ScoredPrompt(name, label_name, prefix, suffix, counted=True)

    for index, stage in enumerate(predictor.state.stages):
        for name in stage.scorers:
            for chunk, route in zip(trace.chunks, trace.route, strict=True):
                if labels := np.flatnonzero(route[index]).tolist():
                    prompts += describe_scorer(name, predictor.scorers[name], chunk.record, labels)
    counted = {(prompt.prefix, prompt.suffix) for prompt in prompts}
    for name, scorer in plain_scorers.items():
        for chunk in trace.chunks:
            described = describe_scorer(name, scorer, chunk.record, plain_labels)
            prompts += [
                prompt._replace(counted=False) for prompt in described if (prompt.prefix, prompt.suffix) not in counted
            ]
    verified = [label for label in contrast.label_indices if trace.verification[label] != UNVERIFIED]
    for label in [trace.find_top_label()] if predictor.config.none_of_these else verified:
        verifier, requests = predictor.verifier, []
        if isinstance(verifier, PromptVerifier):
            requests = _decode_requests(verifier.get_prompt(label), trace.record, None, is_causal=predictor.lm.causal)
        elif isinstance(verifier, EncoderVerifier) and isinstance(
            entailment := verifier.get_scorer(trace.record), EntailmentScorer
        ):
            requests = entailment.decode_inputs(trace.record, label)
        prompts += [
            ScoredPrompt(VERIFICATION, predictor.config.labels[label], *request, counted=True) for request in requests
        ]
    return prompts


def to_shortlist(trace: Trace, label_indices: Sequence[int]) -> Shortlist:
    return None if len(label_indices) == len(trace.logits) else tuple(label_indices)


def _iter_queries(
    trace: Trace, scorer: LabelScorer, labels: list[int], contrast: Contrast
) -> Iterator[tuple[int | None, Prompt, list[int] | None]]:
    """Yield (label, prompt, verbalizer indices). The label is None where one request serves all labels."""
    if isinstance(scorer, LikelihoodScorer):
        prompts = scorer.get_prompts(to_shortlist(trace, labels))
        for prompt in prompts:
            label_indices = (
                prompt.label_indices if prompts is scorer.prompts else np.array(labels)[prompt.label_indices]
            )
            for label in (label for label in contrast.label_indices if label in labels):
                yield label, prompt, np.flatnonzero(label_indices == label).tolist()
    elif isinstance(scorer, PromptScorer):
        yield from ((None, prompt, None) for prompt in scorer.prompts)


def _decode_requests(
    prompt: Prompt, record: Record, verbalizers: list[int] | None, *, is_causal: bool
) -> list[tuple[str, str]]:
    encoder, requests = prompt.encoder, prompt.encode(record, verbalizers).requests
    prefixes = {context: encoder.decode(context) for context in {request.context for request in requests}}
    # Decoded alone, a Suffix may lose its leading space.
    anchor = encoder.encode_initial("a") if is_causal else ()
    anchor_text = encoder.decode(anchor)
    return [
        (prefixes[context], encoder.decode(anchor + suffix).removeprefix(anchor_text)) for context, suffix in requests
    ]
