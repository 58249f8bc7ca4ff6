import numpy as np
import pytest
import torch

from bothways.models.engine.encoder import EncoderRunner
from bothways.models.protocols import EncoderInput
from tests import tiny


def sample_inputs(count, max_length, *, is_pair=True):
    random = np.random.default_rng(0)

    def sample_tokens():
        return tuple(random.integers(3, 64, random.integers(1, max_length)).tolist())

    return [EncoderInput((2, *sample_tokens(), 2), (*sample_tokens(), 2) * is_pair) for _ in range(count)]


def run_unbatched(model, inputs):
    """The reference: one unpadded pass of the unmodified model per input."""
    for first, second in inputs:
        types = {"token_type_ids": torch.tensor([[0] * len(first) + [1] * len(second)])}
        with torch.no_grad():
            output = model(torch.tensor([first + second]), **(types if model.config.model_type == "bert" else {}))
        yield output


@pytest.mark.parametrize(
    ("family", "settings", "skips_padding"),
    [
        ("deberta-v2", {}, True),  # the inputs are longer than the range of exact position buckets
        ("deberta-v2", {"position_buckets": -1, "max_relative_positions": 8}, True),
        ("deberta-v2", {"share_att_key": False}, False),
        ("bert", {}, False),
        ("roberta", {"type_vocab_size": 1}, False),
    ],
)
def test_logits_match_unbatched_passes(family, settings, skips_padding, device):
    model, inputs = tiny.build_encoder(family, is_nli=True, **settings), sample_inputs(40, 55)
    runner = EncoderRunner(model, None, torch.device(device), torch.float32)

    expected = [output.logits[0] for output in run_unbatched(model, inputs)]  # afterwards, so `model` must be intact
    assert runner.skips_padding == skips_padding
    np.testing.assert_allclose(runner.run(inputs), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("family", "pooling"),
    [("bert", "cls"), ("bert", "mean"), ("mpnet", "mean"), ("xlm-roberta", "mean"), ("electra", "mean")],
)
def test_embeddings_match_unbatched_passes(family, pooling, device):
    model, inputs = tiny.build_encoder(family, is_nli=False), sample_inputs(40, 55, is_pair=False)

    states = [output.last_hidden_state[0] for output in run_unbatched(model, inputs)]
    expected = [state[0] if pooling == "cls" else state.mean(dim=0) for state in states]
    runner = EncoderRunner(model, pooling, torch.device(device), torch.float32)
    assert runner.skips_padding == (family != "electra")
    np.testing.assert_allclose(runner.run(inputs), [vector / vector.norm() for vector in expected], atol=1e-4)


def test_uncopied_deberta_weights_give_same_logits(monkeypatch):
    model, inputs = tiny.build_encoder("deberta-v2", is_nli=True).half(), sample_inputs(8, 20)
    expected = EncoderRunner(model, None, None, torch.float32).run(inputs)

    monkeypatch.setattr("bothways.models.engine.encoder_layer.MAX_COPIED_PARAMETERS", 0)
    np.testing.assert_allclose(EncoderRunner(model, None, None, torch.float32).run(inputs), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_deberta_in_16_bits_stays_near_float32(dtype, device):
    model, inputs = tiny.build_encoder("deberta-v2", is_nli=True, initializer_range=0.1), sample_inputs(8, 20)

    exact, rounded = (EncoderRunner(model, None, torch.device(device), t).run(inputs) for t in (torch.float32, dtype))
    assert 0 < np.abs(rounded - exact).max() < 0.1 * np.ptp(exact)
