import copy
import os
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from numpy.testing import assert_allclose
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, LlamaForSequenceClassification

import bothways
from bothways import InputError
from bothways.models.classifier_loading import load_model
from tests import tiny
from tests.models.mock_hub import COMMIT, serve_hub

REQUEST = ((1, 2, 3), tuple(range(4, 24)))
VISION_CONFIG = {"hidden_size": 16, "intermediate_size": 16}
MULTIMODAL_CONFIGS = {
    "mistral3": {
        "text_config": tiny.BASE_CONFIG | {"model_type": "mistral"},
        "vision_config": VISION_CONFIG | {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2},
    },
    "qwen3_vl": {
        "text_config": tiny.BASE_CONFIG | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        "vision_config": VISION_CONFIG
        | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]},
    },
}


def take_snapshot(model):
    return (
        {name: (tensor.clone(), tensor.requires_grad) for name, tensor in model.state_dict(keep_vars=True).items()},
        [
            (type(module), module.training, sorted(vars(module)), len(module._forward_hooks))
            for module in model.modules()
        ],
        model.config.to_dict() | {"attention": model.config._attn_implementation},
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_load_does_not_modify_model_or_tokenizer(dtype):
    tokenizer = tiny.build_byte_tokenizer()
    model = tiny.build_causal_model("gpt2", vocab_size=len(tokenizer)).to(dtype).train()
    weights, *rest = take_snapshot(model)
    settings = tokenizer.backend_tokenizer.to_str(), tokenizer.backend_tokenizer.encode_special_tokens
    lm = bothways.load(model, tokenizer=tokenizer)
    lm.logprob([("It was", " <|endoftext|>")])
    assert_allclose(
        lm.score([REQUEST])[0], tiny.compute_reference_scores(copy.deepcopy(model).float().eval(), *REQUEST), atol=1e-4
    )
    weights_after, *rest_after = take_snapshot(model)
    torch.testing.assert_close(weights_after, weights, rtol=0, atol=0)
    assert rest_after == rest
    assert (tokenizer.backend_tokenizer.to_str(), tokenizer.backend_tokenizer.encode_special_tokens) == settings


def test_dtype_defaults_to_float32(tmp_path):
    tiny.build_causal_model("llama").to(torch.bfloat16).save_pretrained(tmp_path)
    expected = tiny.compute_reference_scores(
        AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), *REQUEST
    )
    assert_allclose(bothways.load(tmp_path).score([REQUEST])[0], expected, atol=1e-4)
    for dtype in ("bfloat16", torch.float16):
        reduced = bothways.load(tmp_path, dtype=dtype)
        assert reduced.scorer.shares_prefixes
        assert 1e-4 < np.abs(reduced.score([REQUEST])[0] - expected).max() < 0.2
        ((_, block),) = reduced.next_token_logprobs([REQUEST[0]])
        assert np.exp(block).sum() == pytest.approx(1, abs=1e-5)  # a 16-bit log-softmax would have a far larger error


def test_loaded_model_uses_its_own_tokenizer(tiny_directory, tiny_lm):
    lm = bothways.load(AutoModelForCausalLM.from_pretrained(tiny_directory))
    assert_allclose(lm.logprob([("It was", " great")]), tiny_lm.logprob([("It was", " great")]), atol=1e-4)
    assert bothways.load(lm) is lm
    with pytest.raises(InputError, match="loaded already"):
        bothways.load(lm, dtype="bfloat16")


@pytest.mark.parametrize("saved", [False, True])
def test_token_ids_need_no_tokenizer_but_text_does(saved, tmp_path):
    model = tiny.build_causal_model("gpt2")
    model.save_pretrained(tmp_path)
    lm = bothways.load(tmp_path if saved else model)
    assert_allclose(
        lm.score([(np.array([1, 2]), [3])])[0], tiny.compute_reference_scores(model, [1, 2], [3]), atol=1e-4
    )
    with pytest.raises(InputError, match="tokenizer="):
        lm.logprob([("a", "b")])


def test_revision_depends_on_weights_and_dtype(tiny_directory, tmp_path, gpt2):
    directory = shutil.copytree(tiny_directory, tmp_path / "model")
    first = bothways.load(directory).revision
    (directory / ".cache").mkdir()
    assert bothways.load(directory).revision == first != bothways.load(directory, dtype="bfloat16").revision
    tiny.build_causal_model("llama", seed=1).save_pretrained(directory)
    assert bothways.load(directory).revision != first
    assert gpt2.revision == "607a30d783dfa663caf39e06633721c8d4cfcd7e/float32"


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda directory: None, "has no config.json"),
        (lambda directory: directory.rmdir(), "no model directory"),
        (lambda directory: (directory / "config.json").write_text("{"), "could not be loaded"),
        (lambda directory: tiny.build_causal_model("llama").config.save_pretrained(directory), "could not be loaded"),
        (
            lambda directory: tiny.build_causal_model("llama", tie_word_embeddings=False).model.save_pretrained(
                directory
            ),
            "lm_head",
        ),
        (lambda directory: tiny.build_causal_model("bert").save_pretrained(directory), "is bidirectional"),
        (
            lambda directory: LlamaForSequenceClassification(tiny.build_causal_model("llama").config).save_pretrained(
                directory
            ),
            "classifier",
        ),
    ],
)
def test_load_rejects_non_language_models(prepare, message, tmp_path):
    prepare(tmp_path)
    with pytest.raises(InputError, match=message):
        bothways.load(tmp_path)


def test_nli_model_without_classifier_weights_is_rejected(tmp_path):
    model = tiny.build_encoder("bert", is_nli=True)
    del model.classifier
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"such as classifier\.bias.*Check its files\.$"):
        load_model(tmp_path, device="cpu", dtype="float32")


def test_load_rejects_pickled_weights(tmp_path):
    model = tiny.build_causal_model("llama")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        bothways.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"), [({"dtype": "int4"}, "Unknown dtype"), ({"device": "abacus"}, "'abacus' cannot be used")]
)
def test_load_rejects_invalid_options(options, message, tiny_directory):
    with pytest.raises(InputError, match=message):
        bothways.load(tiny_directory, **options)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (((), (1,)), "context is empty"),
        (((1,), (10**6,)), "not a token id"),
        (((-1,), (1,)), "not a token id"),
        (("It was", " great"), r"call lm\.logprob"),
        (((1,) * 257, (1,)), "257 tokens, but the model's context length is 256"),
    ],
)
def test_score_rejects_invalid_requests(request_, message, tiny_lm):
    with pytest.raises(InputError, match=message):
        tiny_lm.score([request_])


def test_read_accepts_reuse_as_list(tiny_lm):
    scores, states = tiny_lm.read([REQUEST], [1, 2])
    expected_scores, expected_states = tiny_lm.read([REQUEST], (1, 2))
    assert_allclose(scores[0], expected_scores[0], atol=1e-5)
    assert_allclose(states[REQUEST[0]], expected_states[REQUEST[0]], atol=1e-5)


def test_logprob_rejects_bare_pair(tiny_lm):
    with pytest.raises(InputError, match="pairs"):
        tiny_lm.logprob(("It", "is"))


def test_gpt2_scores_match_reference(gpt2):
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    text = "The kettle boils in two minutes, pours without a drip and looks lovely on the counter."
    requests = gpt2.requests([(text, " It was great."), ("It was great.", f" {text}"), (text * 25, f" {text}")])
    for scores, request in zip(gpt2.score(requests), requests, strict=True):
        assert scores.sum() == pytest.approx(tiny.compute_reference_scores(model, *request).sum(), abs=2e-3)


@pytest.mark.parametrize(
    ("name", "damage"), [("tokenizer.json", lambda _: "{}"), ("config.json", lambda text: text.replace(": 48", ": 40"))]
)
def test_load_reports_damaged_files(tiny_directory, tmp_path, name, damage):
    file = shutil.copytree(tiny_directory, tmp_path / "model") / name
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match="could not be loaded"):
        bothways.load(file.parent).logprob([("a", "b")])


@pytest.mark.parametrize("previous", [None, "0"])
def test_hub_model_without_safetensors_is_not_converted(previous, tmp_path, monkeypatch):
    model, snapshot = tiny.build_causal_model("llama"), tmp_path / "models--owner--pickled" / "snapshots" / COMMIT
    model.config.save_pretrained(snapshot)
    torch.save(model.state_dict(), snapshot / "pytorch_model.bin")
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(COMMIT)
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", previous or "")
    if previous is None:
        monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION")
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **__: pytest.fail("Converted."))
    with serve_hub(snapshot, "owner/pickled") as (address, _):
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        environment = dict(os.environ)
        with pytest.raises(InputError, match="has no safetensors weights"):
            bothways.load("owner/pickled")
    assert os.environ == environment


@pytest.mark.parametrize("family", MULTIMODAL_CONFIGS)
def test_multimodal_checkpoint_loads_by_name(family, tmp_path):
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(family, **MULTIMODAL_CONFIGS[family])).eval()
    model.save_pretrained(tmp_path)
    requests = [REQUEST, ((1, 2, 9), (8, 7))]
    for scores, request in zip(bothways.load(tmp_path).score(requests, (1, 2)), requests, strict=True):
        assert_allclose(scores, tiny.compute_reference_scores(model, *request), atol=1e-4)


def test_model_that_requires_image_is_rejected():
    def require_image(module, inputs):
        raise ValueError("You have to specify pixel_values")

    model = tiny.build_causal_model("llama")
    model.register_forward_pre_hook(require_image)
    with pytest.raises(InputError, match=r"cannot score text alone.*pixel_values"):
        bothways.load(model)
