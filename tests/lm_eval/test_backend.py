"""Compares the bothways back end with the harness's `hf` back end."""

from functools import cache

import numpy as np
import pytest
import torch
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.api.model import CachingLM, hash_args
from lm_eval.models.huggingface import HFLM

import bothways
from bothways.lm_eval import BothwaysLM
from tests import tiny

SCORING_TASKS = ["few_shot", "fixed_shots", "over_long", "continuation", "no_context", "rolling"]
_MODELS = {
    # Its positions end at the context length, and its tokenizer adds no start token.
    "gpt2": (tiny.build_causal_model, tiny.build_byte_tokenizer, {"chat_template": tiny.CHATML}),
    "llama": (
        tiny.build_causal_model,
        tiny.build_sentencepiece_tokenizer,
        {"chat_template": "{{ bos_token }}" + tiny.CHATML},
    ),
    "t5": (tiny.build_encoder_decoder, tiny.build_t5_tokenizer, {}),
    "bart": (tiny.build_encoder_decoder, tiny.build_bart_tokenizer, {}),
}


@pytest.fixture(scope="module")
def save_model(tmp_path_factory):
    @cache
    def save_model(family):
        make_model, make_tokenizer, settings = _MODELS[family]
        tokenizer, path = make_tokenizer(**settings), tmp_path_factory.mktemp(family)
        tokenizer.model_max_length = 48  # T5's config states no context length
        sizes = {} if family == "t5" else {"max_position_embeddings": 96}
        make_model(family, vocab_size=len(tokenizer), **sizes).save_pretrained(path)
        tokenizer.save_pretrained(path)
        return str(path)

    return save_model


@pytest.fixture
def backend(save_model):
    return BothwaysLM(save_model("gpt2"))


def load_backends(source, **settings):
    return BothwaysLM(source, **settings), HFLM(source, device="cpu", batch_size=8, **settings)


def build_requests(*pairs):
    return [Instance("loglikelihood", {}, pair, 0, ("test_task", 0, 1)) for pair in pairs]


def assert_same_results(backends, paths, **options):
    results, hf_results = (simple_evaluate(model=lm, tasks=paths, bootstrap_iters=0, **options) for lm in backends)
    assert len(hf_results["samples"]) == len(paths)
    for task, samples in hf_results["samples"].items():
        for actual, expected in zip(results["samples"][task], samples, strict=True):
            assert actual["arguments"] == expected["arguments"]
            np.testing.assert_allclose(actual["resps"], expected["resps"], rtol=1e-6, atol=1e-4, err_msg=task)
        metrics = {name: value for name, value in hf_results["results"][task].items() if isinstance(value, float)}
        assert len(metrics) >= 2
        assert {name: results["results"][task][name] for name in metrics} == pytest.approx(metrics, rel=1e-4)
    return results, hf_results


@pytest.mark.parametrize("family", _MODELS)
def test_scores_metrics_and_model_info_match_hf(save_model, tasks, family, caplog):
    results, hf_results = assert_same_results(
        load_backends(save_model(family)), [tasks[name] for name in SCORING_TASKS]
    )
    assert results["config"] == hf_results["config"]
    assert results["max_length"] == hf_results["max_length"] == (48 if family == "t5" else 96)
    assert "requests were truncated from the left" in caplog.text


@pytest.mark.parametrize(("family", "multiturn"), [("gpt2", True), ("gpt2", False), ("llama", True)])
def test_chat_template_results_match_hf(save_model, tasks, family, multiturn):
    options = {"apply_chat_template": True, "fewshot_as_multiturn": multiturn, "system_instruction": "Classify."}
    results, _ = assert_same_results(
        load_backends(save_model(family)), [tasks["few_shot"], tasks["continuation"]], **options
    )
    assert results["samples"]["few_shot"][0]["arguments"][0][0].count("<|im_start|>user") == (3 if multiturn else 1)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"add_bos_token": False}),
        ("gpt2", {"add_bos_token": True}),
        ("gpt2", {"prefix_token_id": 7, "max_length": 20}),
    ],
)
def test_settings_match_hf(save_model, tasks, family, settings):
    assert_same_results(
        load_backends(save_model(family), **settings), [tasks[name] for name in ("few_shot", "no_context", "rolling")]
    )


def test_arguments_reach_chat_template(save_model):
    tokenizer = tiny.build_byte_tokenizer(chat_template="{{ enable_thinking }} {{ effort }}")
    lm = BothwaysLM(
        save_model("gpt2"), tokenizer=tokenizer, enable_thinking=False, chat_template_args={"effort": "low"}
    )
    assert lm.apply_chat_template([{"role": "user", "content": "a"}]) == "False low"


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_greedy_requires_every_token_to_be_argmax(save_model, family):
    backend, hf_backend = load_backends(save_model(family))
    context = backend.tok_encode("the film was")
    with torch.no_grad():
        generated = hf_backend.model.generate(torch.tensor([context]), max_new_tokens=3, eos_token_id=-1)[
            0, -3:
        ].tolist()
    continuations = [generated, generated[:1], [*generated[:2], generated[2] ^ 1], [generated[0] ^ 1, *generated[1:]]]
    # No text tokenizes to these ids, so the tokenizer is replaced by a lookup.
    ids_by_text = {"context": context}
    for index, continuation in enumerate(continuations):
        ids_by_text |= {f" {index}": continuation, f"context {index}": context + continuation}
    requests = build_requests(*(("context", f" {index}") for index in range(len(continuations))))
    for lm in (backend, hf_backend):
        lm.tok_encode = lambda text, **_: ids_by_text[text]
        assert [greedy for _, greedy in lm.loglikelihood(requests)] == [True, True, False, False]


def test_chunking_keeps_results_and_caches_each_chunk(backend, monkeypatch, tmp_path):
    requests = build_requests(
        *((f"Review {number}:", continuation) for number in (3, 1, 2) for continuation in (" good", " bad", " good"))
    )
    expected = backend.loglikelihood(requests)
    cached = CachingLM(backend, str(tmp_path / "cache.db"))
    cache_sizes, score = [], bothways.LanguageModel.score_greedy
    monkeypatch.setattr(
        bothways.LanguageModel, "score_greedy", lambda *call: cache_sizes.append(len(cached.dbdict)) or score(*call)
    )
    monkeypatch.setattr("bothways.lm_eval.chunks.MAX_CHUNK_CHARACTERS", 45)
    np.testing.assert_allclose(backend.loglikelihood(requests), expected, atol=1e-4)
    assert cache_sizes == [0, 2, 4]
    assert cached.dbdict[hash_args("loglikelihood", requests[1].args)] == pytest.approx(expected[1], abs=1e-4)
    cached.dbdict.close()


def test_context_is_tokenized_once_for_all_choices(backend, monkeypatch):
    encoded_texts, encode = [], backend.tokenizer.encode
    monkeypatch.setattr(backend.tokenizer, "encode", lambda text: encoded_texts.append(text) or encode(text))
    backend.loglikelihood(
        build_requests(
            *((context, continuation) for continuation in (" a", " b", " c") for context in ("It was", "Text:"))
        )
    )
    assert len(encoded_texts) == 8


def test_loaded_model_and_tokenizer_are_not_modified():
    tokenizer = tiny.build_byte_tokenizer(model_max_length=50)
    model = tiny.build_causal_model("gpt2", vocab_size=len(tokenizer)).train()
    lm = BothwaysLM(model, tokenizer=tokenizer)
    [(score, _)] = lm.loglikelihood(build_requests(("It was", " great.")))
    assert (model.training, tokenizer.model_max_length, tokenizer.pad_token) == (True, 50, None)
    expected = tiny.compute_reference_scores(model.eval(), tokenizer.encode("It was"), tokenizer.encode(" great."))
    assert score == pytest.approx(expected.sum(), abs=1e-4)
    assert lm.get_model_info()["model_num_parameters"] == model.num_parameters()


@pytest.mark.parametrize("names", [["writing"], ["few_shot", "writing"], ["rolling", "writing"]])
def test_generation_is_rejected_before_scoring(backend, tasks, monkeypatch, names):
    monkeypatch.setattr(bothways.LanguageModel, "score_greedy", lambda *_: pytest.fail("A request was scored."))
    with pytest.raises(bothways.InputError, match="generate text: 'writing'"):
        simple_evaluate(model=backend, tasks=[tasks[name] for name in names])


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (("", ""), "'test_task' has an empty text"),
        (("It was", ""), "0 to score"),
        (("It was grea", "t"), "0 to score"),  # one token covers the join
        (("\n", "great"), "0 tokens of context"),
        (("It was", " great" * 97), "97 to score.*at most 96"),
    ],
)
def test_invalid_request_raises_input_error(backend, pair, message):
    with pytest.raises(bothways.InputError, match=message):
        backend.loglikelihood(build_requests(pair))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "No model is named"),
        ({"pretrained": "any", "trust_remote_code": True}, "does not take 'trust_remote_code'.*max_batch_size\\.$"),
        ({"pretrained": "any", "max_length": 0}, "`max_length` cannot be 0"),
        ({"pretrained": "any", "dtype": "int4"}, "`dtype` cannot be 'int4'"),
        ({"pretrained": "http://127.0.0.1:1"}, "local-completions"),
    ],
)
def test_invalid_arguments_are_rejected_before_loading(arguments, message):
    with pytest.raises(bothways.InputError, match=message):
        BothwaysLM(**arguments)


def test_dtype_defaults_to_float32(tmp_path):
    tokenizer = tiny.build_byte_tokenizer()
    tiny.build_causal_model("llama", vocab_size=len(tokenizer)).bfloat16().save_pretrained(tmp_path)
    exact, reduced = (BothwaysLM(tmp_path, tokenizer=tokenizer, **dtype) for dtype in ({}, {"dtype": "auto"}))
    assert [lm.get_model_info()["model_dtype"] for lm in (exact, reduced)] == [torch.float32, torch.bfloat16]
    scores = [lm.loglikelihood(build_requests(("It was", " great.")))[0][0] for lm in (exact, reduced)]
    assert 0 < abs(scores[0] - scores[1]) < 0.5


def test_model_info_records_float32_where_int8_falls_back(save_model, monkeypatch):
    monkeypatch.setattr("bothways.models.engine.linear.is_int8_usable", lambda: False)
    assert BothwaysLM(save_model("gpt2"), dtype="int8").get_model_info()["model_dtype"] == torch.float32


def test_untied_output_layer_stays_untied(tmp_path):
    """As in Flan-T5. hf ties it to the embeddings, so here the reference is an ordinary pass."""
    tokenizer = tiny.build_t5_tokenizer()
    model = tiny.build_encoder_decoder("t5", vocab_size=len(tokenizer))
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.save_pretrained(tmp_path)
    lm, pair = BothwaysLM(tmp_path, tokenizer=tokenizer), ("It was", " great.")
    [(score, _)] = lm.loglikelihood(build_requests(pair))
    context, continuation = tokenizer.encode(pair[0]), tokenizer.encode(pair[1], add_special_tokens=False)
    assert score == pytest.approx(tiny.compute_reference_scores(model, context, continuation).sum(), abs=1e-4)
    assert lm.get_model_info()["model_num_parameters"] == model.num_parameters()


def test_pickled_weights_are_rejected(tmp_path):
    model = tiny.build_causal_model("gpt2")
    model.config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(bothways.InputError, match="safetensors"):
        BothwaysLM(tmp_path)
