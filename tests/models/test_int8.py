from functools import cache, partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bothways
from bothways.errors import InputError
from bothways.models.classifier_loading import load_model
from bothways.models.engine import linear, quantization
from bothways.models.engine.encoder import EncoderRunner
from bothways.models.engine.training import Loss
from bothways.models.engine.tuned_scorers import PromptTunedScorer
from bothways.models.loading import select_fast_dtype
from bothways.models.protocols import Request
from bothways.models.spec import ModelIdentity, get_model_spec
from tests import tiny
from tests.models.test_encoder_runner import sample_inputs

pytestmark = pytest.mark.skipif(
    not linear.can_pack(torch.device("cpu"), torch.float32), reason="int8 needs an x86 processor"
)

LANGUAGE_MODELS = {
    "gpt2": lambda: tiny.build_causal_model("gpt2"),
    "llama": lambda: tiny.build_causal_model("llama", max_position_embeddings=256),
    "t5": lambda: tiny.build_encoder_decoder("t5", feed_forward_proj="gated-gelu"),
    "bart": lambda: tiny.build_encoder_decoder("bart"),
}
ENCODERS = {"deberta-v2": None, "bert": None, "mpnet": "mean", "electra": "mean"}  # the pooling of each family
check_int8 = linear.is_int8_usable.__wrapped__  # uncached


@pytest.fixture(autouse=True)
def skip_timing(monkeypatch):
    """The tests use int8 even on a processor where it is no faster."""
    monkeypatch.setattr(linear, "is_int8_usable", lambda: True)


@cache
def build_runner(name, dtype):
    """Return a function from inputs to a flat array of outputs, and inputs for it."""
    if name in ENCODERS:
        model = tiny.build_encoder(name, is_nli=not ENCODERS[name], initializer_range=0.15)
        runner = EncoderRunner(model, ENCODERS[name], None, dtype)
        return lambda inputs: runner.run(inputs).ravel(), sample_inputs(24, 55, is_pair=not ENCODERS[name])
    lm = bothways.load(LANGUAGE_MODELS[name](), dtype=dtype)
    assert lm.scorer.shares_prefixes == (name != "bart")
    pairs = sample_inputs(12, 25)
    requests = [Request(pair[0], other[1]) for index, pair in enumerate(pairs) for other in pairs[index : index + 3]]
    return lambda requests: np.concatenate(lm.score(requests)), requests


def compute_relative_error(actual, expected):
    return float((actual - expected).std() / expected.std())


@pytest.mark.parametrize("shape", [(3, 1), (50, 7), (40, 48), (300, 768)])
def test_quantized_linear_is_near_matmul(shape):
    torch.manual_seed(0)
    weight, bias = torch.randn(shape[::-1]).T, torch.randn(shape[0])
    inputs = torch.randn(2, 19, shape[1]) * torch.logspace(-3, 3, 19)[:, None]
    inputs[0, 0] = 0
    actual = linear.build_linear(weight, bias, packed=True, quantized=True)(inputs)
    assert torch.equal(actual[0, 0], bias)
    errors = (actual - bias - inputs @ weight.T) / inputs.norm(dim=-1, keepdim=True).clamp(min=1e-6)
    assert errors.std() < 0.015


def test_both_integer_kernels_give_same_result(monkeypatch):
    torch.manual_seed(0)
    weight, inputs, outputs = torch.randn(700, 384), torch.randn(40, 384), []
    for use_convolution in (True, False):
        monkeypatch.setattr(quantization, "is_convolution_faster", partial(bool, use_convolution))
        outputs.append(linear.build_linear(weight, None, packed=True, quantized=True)(inputs))
    assert_allclose(*outputs, rtol=1e-6)


@pytest.mark.parametrize("width", [384, 768, 3072])
def test_quantized_row_has_same_bits_in_every_batch(width):
    torch.manual_seed(0)
    multiply = linear.build_linear(torch.randn(64, width), torch.randn(64), packed=True, quantized=True)
    inputs = torch.randn(300, width)
    assert torch.equal(torch.cat([multiply(part) for part in inputs.split([1, 40, 259])]), multiply(inputs))


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_16_bit_checkpoint_gives_int8_scores_of_its_float32_copy(name):
    model, requests = LANGUAGE_MODELS[name]().bfloat16(), [Request((3, 4, 5), (6, 7)), Request((3, 4), (8, 9))]
    actual = bothways.load(model, dtype="int8")
    assert actual.scorer.shares_prefixes
    assert_allclose(actual.score(requests), bothways.load(model.float(), dtype="int8").score(requests), atol=1e-5)


def test_quantized_linear_tolerates_input_outlier():
    torch.manual_seed(0)
    weight, inputs = torch.randn(64, 256), torch.randn(16, 256)
    inputs[:, 5], weight[:, 5] = 100, 0  # without a rotation, the rounding step would be 100 / 127
    actual = linear.build_linear(weight, None, packed=True, quantized=True)(inputs)
    assert compute_relative_error(actual, inputs @ weight.T) < 0.1


def test_integer_product_does_not_saturate():
    assert quantization.is_integer_product_exact()


@pytest.mark.parametrize("name", [*LANGUAGE_MODELS, *ENCODERS])
def test_int8_is_near_float32(name):
    (run, inputs), (run_exact, _) = build_runner(name, torch.int8), build_runner(name, torch.float32)
    assert 1e-4 < compute_relative_error(run(inputs), run_exact(inputs)) < 0.06


@pytest.mark.parametrize("name", [*LANGUAGE_MODELS, *ENCODERS])
def test_int8_result_is_independent_of_batch(name):
    (run, inputs), (run_uncached, _) = build_runner(name, torch.int8), build_runner.__wrapped__(name, torch.int8)
    assert_allclose(np.concatenate([run_uncached([item]) for item in inputs]), run(inputs), atol=1e-5)


def test_int8_result_is_independent_of_shared_prefix():
    run, requests = build_runner("llama", torch.int8)
    requests = [Request((5, 6, 7) * 40 + context, continuation) for context, continuation in requests]
    lm = bothways.load(LANGUAGE_MODELS["llama"](), dtype="int8")
    actual = np.concatenate(lm.score(requests, reuse=(5, 6, 7) * 40))
    assert_allclose(actual, np.concatenate([run([request]) for request in requests]), atol=1e-5)


@pytest.mark.parametrize("family", ["bloom", "mixtral"])
def test_batch_dependent_architecture_stays_in_float32(family, tmp_path):
    model, requests = tiny.build_causal_model(family), [Request((3, 4, 5), (6, 7))]
    model.save_pretrained(tmp_path)
    lm = bothways.load(tmp_path, dtype="int8")
    assert_allclose(lm.score(requests), bothways.load(model).score(requests), atol=1e-5)
    assert get_model_spec(lm).dtype == "float32"


@pytest.mark.parametrize("fault", ["saturates", "is missing", "is slow"])
def test_faulty_kernel_falls_back_to_float32(fault, monkeypatch):
    name = "qconv_pointwise" if quantization.is_convolution_faster() else "qlinear_pointwise"
    operator = getattr(torch.ops.onednn, name)

    def run_faulty_kernel(*arguments):
        if fault == "is missing":
            raise RuntimeError("could not create a primitive")
        return operator(*arguments).clamp_(max=2**15 if fault == "saturates" else torch.inf)

    timings = iter([2.0, 1.0] * 8 if fault == "is slow" else [1.0, 2.0] * 16)  # int8 first
    monkeypatch.setattr(linear.timeit, "timeit", lambda *_, **__: next(timings))
    if fault != "is slow":
        assert check_int8()
    monkeypatch.setattr(torch.ops.onednn, name, run_faulty_kernel)
    monkeypatch.setattr(linear, "is_int8_usable", check_int8)
    (run, inputs), (run_exact, _) = build_runner.__wrapped__("t5", torch.int8), build_runner("t5", torch.float32)
    assert_allclose(run(inputs), run_exact(inputs), atol=1e-5)


def test_prompt_tuning_gradient_in_int8_is_near_float32():
    gradients = []
    for dtype in ("int8", "float32"):
        scorer = PromptTunedScorer(bothways.load(LANGUAGE_MODELS["llama"](), dtype=dtype).scorer, None, (0,), 4, 0)
        Loss(scorer).backward({Request((0, 4, 5), (6, 7)): 1.0})
        gradients.append(scorer.weights.grad)
    assert 0 < compute_relative_error(*gradients) < 0.15


def test_speed_check_uses_one_thread_and_restores_count(monkeypatch):
    counts, original_count = set(), torch.get_num_threads()
    monkeypatch.setattr(linear.timeit, "timeit", lambda *_, **__: counts.add(torch.get_num_threads()) or 1.0)
    torch.set_num_threads(2)
    try:
        assert check_int8()
        assert (counts, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(original_count)


def test_int8_falls_back_to_float32_on_gpu():
    assert linear.resolve_dtype(torch.device("cuda"), torch.int8) == (torch.float32, False)


@pytest.mark.parametrize("pooling", [None, "mean"])
def test_fingerprint_accepts_int8_and_rejects_other_weights(pooling, tmp_path):
    family = "mpnet" if pooling else "deberta-v2"
    directory, other = (tiny.save_encoder(tmp_path / str(seed), family, pooling=pooling, seed=seed) for seed in (0, 1))
    model = load_model(directory, device="cpu", dtype="int8")
    identity = ModelIdentity(get_model_spec(model)).with_fingerprint(model)
    assert identity.spec.dtype == "int8"
    identity.require_match(load_model(directory, device="cpu", dtype="float32"))
    with pytest.raises(InputError, match="other scores"):
        identity.require_match(load_model(other, device="cpu", dtype="int8"))


@pytest.mark.parametrize("is_usable", [True, False])
def test_recorded_and_fast_dtype_follow_fallback(
    is_usable, monkeypatch, tiny_directory, tiny_t5_directory, tiny_nli_directory
):
    monkeypatch.setattr(linear, "is_int8_usable", lambda: is_usable)
    models = [
        load_model(directory, device="cpu", dtype="int8", deferred=deferred)
        for directory in (tiny_directory, tiny_t5_directory, tiny_nli_directory)
        for deferred in (False, True)
    ]
    dtypes = {select_fast_dtype("cpu"), *(get_model_spec(model).dtype for model in models)}
    assert dtypes == {"int8" if is_usable else "float32"}


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "float32"), ((8, 0), "bfloat16")])
def test_fast_dtype_on_gpu_is_never_float16(capability, expected, monkeypatch):
    monkeypatch.setattr("bothways.models.loading.resolve_device", torch.device)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert select_fast_dtype("cuda") == expected


def test_saved_classifier_keeps_int8(tiny_directory, tmp_path):
    classifier = bothways.Classifier(["bad", "good"], str(tiny_directory), "direct", dtype="int8", device="cpu")
    classifier.save(tmp_path)
    loaded, texts = bothways.Classifier.load(tmp_path, device="cpu"), ["the film was great", "a bad day"]
    assert loaded.dtype == "int8"
    assert_allclose(loaded.predict_proba(texts), classifier.predict_proba(texts), atol=1e-6)
