import csv
import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bothways
from bothways import InputError
from bothways.models.remote.address import Address
from tests import tiny

PAIRS = [("It was", " great."), ("It was", " terrible."), ("", "Größe"), ("Review: ", "the food"), ("It was", "")]


def test_server_scores_match_local_model(server, tiny_lm):
    lm = bothways.load(f"{server.url}/v1/")
    assert (lm.name, lm.vocabulary_size) == (server.url, tiny_lm.vocabulary_size)
    assert_allclose(lm.logprob(PAIRS * 2), tiny_lm.logprob(PAIRS * 2), atol=1e-3)
    requests = [(list(np.arange(5, 9)), [lm.vocabulary_size - 1, 0, 7]), ((3,) * (lm.context_length - 1), (4,))]
    assert_allclose(np.concatenate(lm.score(requests)), np.concatenate(tiny_lm.score(requests)), atol=1e-4)
    assert lm.score([]) == []
    with pytest.raises(InputError, match=f"context length is {lm.context_length}"):
        lm.score([((3,) * lm.context_length, (4,))])


def test_classify_output_matches_local_model(server, run_cli, tiny_directory, tmp_path):
    (tmp_path / "in.csv").write_text('text\nIt was great.\n""\nthe food was bad\n')
    outputs = []
    for model in (server.url, tiny_directory):
        # With a server, auto has no keyword scorer, so only direct and channel can match.
        code, out, err = run_cli(
            "classify", tmp_path / "in.csv", "--labels", "good,bad", "-m", model, "--method", "channel"
        )
        assert code == 0, err
        outputs.append(list(csv.DictReader(io.StringIO(out))))
    for actual, expected in zip(*outputs, strict=True):
        assert (actual["prediction"], actual["note"]) == (expected["prediction"], expected["note"])
        assert float(actual["p_good"] or 0) == pytest.approx(float(expected["p_good"] or 0), abs=1e-3)


@pytest.mark.parametrize("kind", ["ollama", "chat", "no completions"])
def test_server_without_prompt_scores_is_rejected(serve, kind):
    with pytest.raises(InputError, match="llama-server, vLLM and SGLang give it"):
        bothways.load(serve(kind).url)


@pytest.mark.parametrize("shift", [30, -100])
def test_raw_logits_are_rejected(serve, shift):
    server = serve()
    server.logits_shift = shift
    with pytest.raises(InputError, match="logits in place of"):
        bothways.load(server.url)


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_tokenizer_can_be_set_in_url(serve, kind, tiny_directory, tiny_lm):
    server = serve(kind)
    server.source = "/on/the/server"
    with pytest.raises(InputError, match=r"/on/the/server.*#tokenizer="):
        bothways.load(server.url)
    lm = bothways.load(server.url, tokenizer=tiny_directory)
    assert lm.name == f"{server.url}#tokenizer={tiny_directory}"
    for same in (bothways.load(lm.name), bothways.load(server.url, tokenizer=tiny.build_byte_tokenizer())):
        assert same.revision == lm.revision
        assert same.requests(PAIRS) == tiny_lm.requests(PAIRS)


def test_mismatched_tokenizer_is_rejected(server):
    with pytest.raises(InputError, match="is not the server's"):
        bothways.load(server.url, tokenizer=tiny.build_sentencepiece_tokenizer())


def test_server_with_several_models_requires_model_name(server):
    server.adapters = ["tuned"]
    with pytest.raises(InputError, match=r"several models: it serves 'served', 'tuned'.*#model="):
        bothways.load(server.url)
    with pytest.raises(InputError, match="no model 'other'"):
        bothways.load(f"{server.url}#model=other")
    lm = bothways.load(f"{server.url}#model=tuned")
    lm.logprob(PAIRS)
    assert server.requests[-1][1]["lora_path" if server.kind == "sglang" else "model"] == "tuned"
    assert lm.context_length == bothways.load(f"{server.url}#model=served").context_length


def test_revision_depends_on_weights(server):
    first = bothways.load(server.url).revision
    assert first is not None
    assert bothways.load(server.url).revision == first
    with torch.no_grad():
        server.model.lm_head.weight *= 1.05
    assert bothways.load(server.url).revision != first


def test_nondeterministic_server_has_no_revision_unless_given(serve):
    server = serve()
    server.model.lm_head.register_forward_hook(lambda layer, inputs, logits: logits + 0.05 * torch.randn_like(logits))
    assert bothways.load(server.url).revision is None
    first, again, other = (bothways.load(f"{server.url}#revision={name}") for name in ("a", "a", "b"))
    assert None is not first.revision == again.revision != other.revision
    assert np.isfinite(first.logprob(PAIRS)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["invert", " York", "--length", "3"], "next-token distributions"),
        (["classify", "--text", "a", "--labels", "a,b", "--correction", "generated"], "next-token distributions"),
        (["score", "--prefix", "a", "--suffix", "b", "--dtype", "bfloat16"], "its own device and dtype"),
    ],
)
def test_local_only_features_raise_error(serve, run_cli, arguments, message):
    code, _, err = run_cli(*arguments, "--model", serve().url)
    assert code == 2
    assert message in err


@pytest.mark.parametrize("url", ["127.0.0.1:1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://[::1"])
def test_invalid_url_is_rejected(url):
    with pytest.raises(InputError, match="http://HOST:PORT"):
        bothways.load(url)


def test_address_round_trips_through_string():
    address = Address("https://host/path", model="a@b", tokenizer="my models/x&y#1")
    assert Address.parse(str(address)) == address
    assert Address.parse("HTTPS://Host/path/v1/completions").root == address.root
    with pytest.raises(InputError, match="tokenizer=NAME"):
        Address.parse("http://host#tokeniser=x")
