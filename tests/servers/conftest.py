"""These tests run the real llama-server, which `make test-servers` installs. None skips. `make test` omits them."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from tokenizers import Tokenizer, decoders
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import bothways
from bothways.models.remote import connection
from tests import tiny
from tests.servers.conversion import write_gguf
from tests.servers.llama_server import FLOAT32_OPTIONS, LlamaServer

INSTRUCTION_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


class ConvertedModel(NamedTuple):
    gguf_path: Path
    local: bothways.LanguageModel


def build_byte_fallback_tokenizer():
    """Like Llama 2's: SentencePiece, with one token per byte for the characters that it lacks."""
    settings = json.loads(tiny.build_sentencepiece_tokenizer().backend_tokenizer.to_str())
    vocabulary = settings["model"]["vocab"]
    del vocabulary["\n"]
    tokens = [*vocabulary, *(f"<0x{byte:02X}>" for byte in range(256))]
    settings["model"] |= {"byte_fallback": True, "vocab": {token: index for index, token in enumerate(tokens)}}
    backend = Tokenizer.from_str(json.dumps(settings))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    backend.decoder = decoders.Sequence(steps)
    special_tokens = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=INSTRUCTION_TEMPLATE, **special_tokens)


@pytest.fixture(scope="session")
def convert_model(tmp_path_factory):
    """convert_model(tokenizer) gives a random Llama, or else `model`, as a GGUF file and as a local model."""
    directory = tmp_path_factory.mktemp("gguf")

    def convert_model(tokenizer, model=None, seed=0):
        model = model or tiny.build_causal_model("llama", seed, vocab_size=len(tokenizer), max_position_embeddings=512)
        path = write_gguf(directory / f"{len(list(directory.iterdir()))}.gguf", model, tokenizer)
        return ConvertedModel(path, bothways.load(model, tokenizer=tokenizer))

    yield convert_model
    shutil.rmtree(directory)  # pytest would keep the files of three runs, at 540 MB each


@pytest.fixture(scope="session")
def base_model(convert_model):
    return convert_model(tiny.build_byte_tokenizer())


@pytest.fixture(scope="session")
def chat_model(convert_model):
    return convert_model(tiny.build_byte_tokenizer(chat_template=tiny.CHATML))


@pytest.fixture(scope="session")
def sentencepiece_model(convert_model):
    return convert_model(build_byte_fallback_tokenizer())


@pytest.fixture(scope="session")
def smollm(convert_model):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return convert_model(AutoTokenizer.from_pretrained(name), model)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server that has not been started. Backoff delays are short."""
    executable = shutil.which(os.environ.get("BOTHWAYS_TEST_LLAMA_SERVER", "llama-server"))
    assert executable, "llama-server was not found. Run: make test-servers"
    monkeypatch.setattr(connection, "INITIAL_BACKOFF_SECONDS", 0.001)
    for name in ("API_KEY", "SERVER_CONCURRENCY", "SERVER_TIMEOUT"):
        monkeypatch.delenv(f"BOTHWAYS_{name}", raising=False)
    server = LlamaServer(executable, tmp_path)
    yield server
    server.kill()


@pytest.fixture
def serve(server):
    """serve(model, *options) starts `server` in float32, and returns the result of bothways.load for it."""

    def serve(model, *options):
        return bothways.load(server.start("--model", model.gguf_path, *FLOAT32_OPTIONS, *options).url)

    return serve
