import pytest
from transformers import T5Config, T5ForConditionalGeneration

import bothways
from tests import tiny

TEXTS = [f"{words} {index}" for index in range(12) for words in ("ship card", "the film was")]
Y_TRUE = ["up", "down"] * 12
EXAMPLES = TEXTS[:10], Y_TRUE[:10]


@pytest.fixture(scope="module")
def t5():
    tokenizer = tiny.build_byte_tokenizer(pad_token="<|im_end|>")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "vocab_size": len(tokenizer)}
    tiny.torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0, eos_token_id=0)).eval()
    return bothways.load(model, tokenizer=tokenizer)


def test_fitted_run_matches_classifier_and_saved_forms(tiny_lm, tmp_path):
    settings = {"methods": "auto", "corrections": "none", "seeds": 1}
    comparison = bothways.compare(TEXTS[8:], Y_TRUE[8:], model=tiny_lm, examples=EXAMPLES, **settings)
    assert (comparison.winner.demonstrations, comparison.winner.shots) == ("fitted", 8)  # not the two that are scored
    texts = [TEXTS[8 + row] for row in comparison.reporting_rows]
    comparison.save(tmp_path / "task.toml")
    comparison.save(tmp_path / "directory")
    for classifier in (
        bothways.Classifier(model=tiny_lm).fit(TEXTS[:8], Y_TRUE[:8]),
        bothways.Classifier(model=tiny_lm, task=tmp_path / "task.toml"),
        bothways.Classifier.load(tmp_path / "directory", tiny_lm),
    ):
        assert classifier.classify(texts).confidence == pytest.approx(comparison.winner.test.confidence, abs=2e-3)


def test_examples_are_fitted_with_zero_shots(tiny_lm):
    settings = {"methods": "auto", "corrections": "none", "rows": 4, "shots": 0}
    comparison = bothways.compare(TEXTS[10:], Y_TRUE[10:], model=tiny_lm, examples=EXAMPLES, **settings)
    assert {run.demonstrations for run in comparison.runs} == {"zero-shot", "fitted"}
    assert (comparison.runs[-1].shots, comparison.runs[-1].task.shots) == (10, 0)


def test_encoder_decoder_gets_demonstrations_only_on_request(t5):
    def list_regimes(**settings):
        comparison = bothways.compare(TEXTS[10:], Y_TRUE[10:], model=t5, examples=EXAMPLES, rows=4, seeds=1, **settings)
        return {run.demonstrations for run in comparison.runs}, any("`shots`" in note for note in comparison.notes)

    assert list_regimes() == ({"zero-shot", "fitted"}, True)
    assert list_regimes(shots=2, methods="direct") == ({"zero-shot", "concat"}, False)
    for settings in ({"corrections": "generated"}, {"prior": "model"}):
        with pytest.raises(bothways.InputError, match="encoder-decoder"):
            list_regimes(**settings)


@pytest.mark.parametrize(
    ("last", "settings"), [("up", {"multi_label": True}), ("up|down", {}), (["up", "down"], {"labels": ["up", "down"]})]
)
def test_multi_label_input_is_rejected_before_model_loads(last, settings, tmp_path):
    with pytest.raises(bothways.InputError, match="one label per text"):
        bothways.compare(TEXTS, [*Y_TRUE[:-1], last], model=tmp_path, **settings)
