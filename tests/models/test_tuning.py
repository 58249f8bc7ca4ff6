"""Compares the tuned scorers and their gradients with unoptimized transformers passes and autograd."""

from itertools import count

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from bothways.errors import InputError
from bothways.models.engine import training
from bothways.models.engine.causal import CausalScorer
from bothways.models.engine.network import Network
from bothways.models.engine.tuned_scorers import HeadTunedScorer, PromptTunedScorer, TransformationTunedScorer
from bothways.models.protocols import Request
from tests import tiny

START, PROMPT_LENGTH, LABEL_TOKENS = (0,), 3, (5, 6, 7, 8)
BATCH = {
    Request((0, 11, 12), (5, 6, 7)): 0.4,
    Request((0, 11, 12), (5, 8)): 0.3,
    Request((0, 11, 13, 14, 15, 16, 17, 18, 19), (6,)): 0.2,
    Request((20, 21), (7, 7, 5, 8)): 0.1,  # as under a chat template that writes no start token
}
FAMILIES = {
    "gpt2": {},
    "llama": {},
    "gemma2": {"final_logit_softcapping": 2.0},  # scales its embeddings too
    "phi": {},  # its output layer has a bias
    "bloom": {"head_dim": ...},  # shares no prefixes
}
TUNED_SCORERS = {
    "prompt": lambda scorer, weights=None: PromptTunedScorer(scorer, weights, START, PROMPT_LENGTH, 0),
    "head": lambda scorer, weights=None: HeadTunedScorer(scorer, weights, LABEL_TOKENS),
    "transformation": lambda scorer, weights=None: TransformationTunedScorer(scorer, weights),
}


@pytest.fixture(scope="module", params=FAMILIES)
def model_and_scorer(request):
    model = tiny.build_causal_model(request.param, **FAMILIES[request.param], attn_implementation="eager")
    if (bias := model.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    return model.requires_grad_(False), CausalScorer(model, nodes_per_pass=8)


@pytest.fixture(scope="module")
def llama():
    return CausalScorer(tiny.build_causal_model("llama"))


def compute_expected_scores(model, kind, weights, context, continuation):
    tokens = torch.tensor(context + continuation)
    embedded, output = model.get_input_embeddings()(tokens), model.get_output_embeddings()

    def change_output(_, inputs, logits):
        if kind == "transformation":
            return torch.nn.functional.linear(inputs[0] @ weights.T, output.weight, output.bias)
        if kind == "head":
            bias = None if output.bias is None else output.bias[list(LABEL_TOKENS)]
            return torch.nn.functional.linear(inputs[0], weights, bias)
        return logits

    if kind == "prompt":
        embedded = torch.cat([weights, embedded[context[:1] == START :]])
    with output.register_forward_hook(change_output):
        logprobs = model(inputs_embeds=embedded[None], use_cache=False).logits[0].log_softmax(dim=1)
    columns = [LABEL_TOKENS.index(token) if kind == "head" else token for token in continuation]
    return logprobs[-len(columns) - 1 : -1][range(len(columns)), columns]


def compute_expected_loss(model, kind, weights):
    return -sum(
        weight * compute_expected_scores(model, kind, weights, *request).mean() for request, weight in BATCH.items()
    )


def perturb_weights(scorer, kind):
    weights = TUNED_SCORERS[kind](scorer).weights.numpy()
    return weights + np.random.default_rng(0).normal(0, 0.1, weights.shape).astype(np.float32)


@pytest.mark.parametrize("kind", TUNED_SCORERS)
def test_tuned_scores_match_reference(model_and_scorer, kind):
    model, scorer = model_and_scorer
    weights = perturb_weights(scorer, kind)
    tuned = TUNED_SCORERS[kind](scorer, weights)
    expected = [compute_expected_scores(model, kind, torch.tensor(weights), *request) for request in BATCH]
    for reuse in [(), (0, 11), (0, 11)]:
        assert_allclose(np.concatenate(tuned.score(list(BATCH), reuse)), torch.cat(expected), atol=1e-4)
    [(_, distribution)] = tuned.next_token_logprobs([(0, 11, 12)])
    assert distribution[0, 5] == pytest.approx(expected[0][0].item(), abs=1e-4)
    assert np.exp(distribution).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("kind", TUNED_SCORERS)
def test_gradients_match_autograd(model_and_scorer, kind):
    model, scorer = model_and_scorer
    weights = torch.tensor(perturb_weights(scorer, kind), requires_grad=True)
    expected = compute_expected_loss(model, kind, weights)
    expected.backward()
    for micro_batch_tokens in (1000, 7):
        tuned = TUNED_SCORERS[kind](scorer, weights.detach().numpy())
        assert training.Loss(tuned, micro_batch_tokens).backward(BATCH) == pytest.approx(expected.item(), abs=1e-4)
        assert_allclose(tuned.weights.grad, weights.grad, atol=1e-4 * weights.grad.abs().max().item())


def test_oom_retry_gives_same_gradient(llama, monkeypatch):
    uninterrupted, retried, calls, states = (
        TUNED_SCORERS["prompt"](llama),
        TUNED_SCORERS["prompt"](llama),
        count(),
        Network.compute_states,
    )
    training.Loss(uninterrupted).backward(BATCH)

    def fail_second_call(*arguments, **inputs):
        if next(calls) == 1:
            raise torch.OutOfMemoryError
        return states(*arguments, **inputs)

    monkeypatch.setattr(Network, "compute_states", fail_second_call)
    monkeypatch.setattr("gc.collect", lambda: None)  # slow
    training.Loss(retried, micro_batch_tokens=16).backward(BATCH)
    assert_allclose(
        retried.weights.grad, uninterrupted.weights.grad, atol=1e-4 * uninterrupted.weights.grad.abs().max().item()
    )


def test_gradients_match_autograd_across_head_slices():
    model = tiny.build_causal_model("llama", vocab_size=4500).requires_grad_(False)
    tuned = TUNED_SCORERS["prompt"](CausalScorer(model))
    weights = tuned.weights.clone().requires_grad_()
    compute_expected_loss(model, "prompt", weights).backward()
    training.Loss(tuned).backward(BATCH)
    assert_allclose(tuned.weights.grad, weights.grad, atol=1e-4 * weights.grad.abs().max().item())


@pytest.mark.parametrize("kind", TUNED_SCORERS)
def test_training_lowers_loss_and_keeps_model_unchanged(kind):
    model = tiny.build_causal_model("llama").train()
    state = {name: value.clone() for name, value in model.state_dict().items()}
    scorer, reported = CausalScorer(model), []
    before = np.concatenate(scorer.score(list(BATCH), (0, 11)))
    with torch.inference_mode():  # as a calling program may have it
        losses = training.train_weights(TUNED_SCORERS[kind](scorer), [BATCH] * 10, 0.02, reported.append)
    assert losses[-1] < 0.9 * losses[0]
    assert reported == list(losses)
    assert np.array_equal(np.concatenate(scorer.score(list(BATCH), (0, 11))), before)
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert model.training
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_soft_prompt_is_computed_once(llama, monkeypatch):
    tuned, requests = TUNED_SCORERS["prompt"](llama), [Request((0, 11), (5, 6)), Request((0, 12), (5, 6))]
    tuned.score(requests, START)
    counts = tiny.record_row_counts(monkeypatch, Network, "compute_states")
    tuned.score(requests, START)
    assert counts == [1 + 4]  # its last token may be the one that predicts


def test_soft_prompts_have_separate_prefix_caches(llama):
    weights, requests = perturb_weights(llama, "prompt"), list(BATCH)
    expected = np.concatenate(TUNED_SCORERS["prompt"](llama, weights).score(requests))
    TUNED_SCORERS["prompt"](llama).score(requests, START)
    assert_allclose(np.concatenate(TUNED_SCORERS["prompt"](llama, weights).score(requests, START)), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["head", "transformation"])
def test_head_tuning_computes_states_once(llama, kind, monkeypatch):
    counts = tiny.record_row_counts(monkeypatch, Network, "compute_states")
    training.train_weights(TUNED_SCORERS[kind](llama), [BATCH] * 5, 0.01, lambda loss: None)
    assert len(counts) == 1


@pytest.mark.parametrize("kind", TUNED_SCORERS)
def test_half_precision_model_has_float32_tuned_weights(kind):
    tuned = TUNED_SCORERS[kind](CausalScorer(tiny.build_causal_model("llama"), dtype=torch.bfloat16))
    losses = training.train_weights(tuned, [BATCH] * 5, 0.02, lambda loss: None)
    assert tuned.weights.dtype == torch.float32
    assert losses[-1] < losses[0]


def test_wrong_weight_shape_and_divergence_raise_errors(llama):
    with pytest.raises(InputError, match=r"shape \(4, 4\).*\(32, 32\)"):
        TransformationTunedScorer(llama, np.eye(4, dtype=np.float32))
    with pytest.raises(InputError, match="`learning_rate` below"):
        training.train_weights(TransformationTunedScorer(llama, None), [BATCH] * 5, 3e37, lambda loss: None)


def test_soft_prompt_applies_to_every_scoring_method(llama):
    scorer, requests = TUNED_SCORERS["prompt"](llama), list(BATCH)
    expected = np.concatenate(scorer.score(requests))
    scores, states = scorer.score_with_states(requests)
    assert_allclose(np.concatenate(scores), expected, atol=1e-5)
    assert_allclose(np.concatenate(scorer.score_greedy(requests)[0]), expected, atol=1e-5)
    assert set(states) == {context for context, _ in requests}


def test_half_precision_tuning_saves_no_float32_weight_and_matches_gradient():
    model, saved, gradients = tiny.build_causal_model("gpt2"), [], []
    for dtype in (torch.float32, torch.bfloat16):
        scorer = TUNED_SCORERS["prompt"](CausalScorer(model, dtype=dtype))
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: saved.append(tensor.shape) or tensor, lambda tensor: tensor
        ):
            training.Loss(scorer).backward(BATCH)
        gradients.append(scorer.weights.grad.flatten())
    assert saved
    assert not {(32, 128), (128, 32)} & set(saved)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98
