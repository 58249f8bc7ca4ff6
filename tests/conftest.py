import os
from dataclasses import replace
from pathlib import Path

# A hub timeout above 2,147,483 seconds overflows `poll`, and downloads then fail at random. It is capped before the
# imports, because huggingface_hub binds it as a default argument.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 10), 86_400))

import pytest
import torch
from hypothesis import HealthCheck, settings

import bothways
from bothways.models.spec import ModelIdentity, ModelSpec
from bothways.training import ensemble
from tests import tiny

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolate_assets_cache(tmp_path_factory):
    """Keep the cached scores of the tests' models out of the user's cache, in subprocesses too."""
    directory = str(tmp_path_factory.mktemp("assets"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ASSETS_CACHE", directory)
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", directory)
        yield


@pytest.fixture(scope="session")
def shared_directory():
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the labelled sets and reference scores in ../shared")
    return directory


@pytest.fixture(scope="session")
def device():
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def gpt2():
    return bothways.load("openai-community/gpt2")


@pytest.fixture(scope="session")
def flan_t5():
    return bothways.load("google/flan-t5-small")


@pytest.fixture(scope="session")
def tiny_t5_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny_t5")
    tokenizer = tiny.build_t5_tokenizer()
    tiny.build_encoder_decoder("t5", vocab_size=len(tokenizer), feed_forward_proj="gated-gelu").save_pretrained(
        directory
    )
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_t5(tiny_t5_directory):
    return bothways.load(tiny_t5_directory)


@pytest.fixture(scope="session")
def tiny_bart():
    tokenizer = tiny.build_bart_tokenizer()
    return bothways.load(tiny.build_encoder_decoder("bart", vocab_size=len(tokenizer)), tokenizer=tokenizer)


@pytest.fixture(scope="session")
def tiny_directory(tmp_path_factory):
    """A random Llama with a context length of 256 and a byte-level tokenizer, saved for --model."""
    directory = tmp_path_factory.mktemp("tiny")
    tokenizer = tiny.build_byte_tokenizer()
    tiny.build_causal_model("llama", vocab_size=len(tokenizer), max_position_embeddings=256).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_lm(tiny_directory):
    return bothways.load(tiny_directory)


@pytest.fixture(scope="session")
def tiny_chat_lm():
    return tiny.build_language_model(tiny.build_byte_tokenizer(chat_template=tiny.CHATML), max_position_embeddings=512)


@pytest.fixture(scope="session")
def tiny_nli_directory(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("tiny_nli"), "deberta-v2")


@pytest.fixture(scope="session")
def tiny_embedding_directory(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("tiny_embedding"), "bert", pooling="mean_tokens")


@pytest.fixture(scope="session")
def tiny_ensemble_models(tmp_path_factory, tiny_t5_directory, tiny_nli_directory, tiny_embedding_directory):
    """The default ensemble with random models. Only the multilingual ones can read letters outside ASCII."""

    def save_encoder(family, **settings):
        return ModelSpec(str(tiny.save_encoder(tmp_path_factory.mktemp(family), family, seed=1, **settings)))

    return replace(
        ensemble.DEFAULT_ENSEMBLE,
        language_model=ModelIdentity(ModelSpec(str(tiny_t5_directory))),
        embedding=ModelSpec(str(tiny_embedding_directory)),
        students=(ModelSpec(str(tiny_embedding_directory)), save_encoder("bert", pooling="mean_tokens")),
        entailment=ModelSpec(str(tiny_nli_directory)),
        large_entailment=save_encoder("deberta-v2"),
        multilingual_embedding=save_encoder("bert", pooling="mean_tokens", tokenizer=tiny.build_bart_tokenizer()),
        multilingual_entailment=save_encoder("deberta-v2", tokenizer=tiny.build_bart_tokenizer()),
    )


@pytest.fixture
def tiny_ensemble(monkeypatch, tiny_ensemble_models):
    """Make the tiny ensemble the default. Its tokenizer knows few words, so only the script selects a language."""
    monkeypatch.setattr(ensemble, "DEFAULT_ENSEMBLE", tiny_ensemble_models)
    monkeypatch.setattr("bothways.inference.language.MIN_ENGLISH_FRACTION", 0)
    return tiny_ensemble_models


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run the command line in this process: run_cli("classify", ...) returns (exit code, stdout, stderr)."""
    from bothways.cli.main import main

    def run_cli(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["bothways", *map(str, arguments)])
        with pytest.raises(SystemExit) as system_exit:
            main()
        return system_exit.value.code, *capsys.readouterr()

    return run_cli
