from pathlib import Path
from types import SimpleNamespace

import pytest

from bothways import Classifier, InputError
from bothways.models import download
from bothways.models.spec import ModelSpec
from bothways.training import loader

COMMIT = "a" * 40


def test_only_uncached_hub_models_are_loaded_until_one_fails(tmp_path, monkeypatch):
    for name, file_name in {"cached": "model.safetensors", "partial": "config.json"}.items():
        (directory := Path(tmp_path, f"models--owner--{name}", "snapshots", COMMIT)).mkdir(parents=True)
        (directory / file_name).touch()
    loaded_names = []

    def load_model(name, **options):
        loaded_names.append(name)
        if name == "owner/unreachable":
            raise InputError("The hub cannot be reached.")
        return SimpleNamespace(encoder=None)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(download, "load_model", load_model)
    names = [str(tmp_path), *(f"owner/{name}" for name in ("cached", "partial", "missing", "unreachable", "last"))]
    download.download_missing_models([ModelSpec(name, COMMIT) for name in names], "cpu", "float32")
    assert loaded_names == ["owner/partial", "owner/missing", "owner/unreachable"]


@pytest.mark.parametrize(
    ("labels", "replaces_language_model", "expected_roles"),
    [
        (["bad", "good"], False, "entailment large_entailment embedding language_model"),
        (["bad", "good"], True, "entailment large_entailment embedding"),
        (["плохо", "хорошо"], False, "multilingual_entailment multilingual_embedding"),
    ],
)
def test_first_use_downloads_all_models_of_the_language(
    labels, replaces_language_model, expected_roles, tiny_ensemble, tiny_directory, monkeypatch
):
    downloaded = []
    monkeypatch.setattr(loader, "download_missing_models", lambda specs, *_: downloaded.extend(specs))
    Classifier(labels, language_model=str(tiny_directory) if replaces_language_model else None).predict(labels[:1])
    specs = vars(tiny_ensemble) | {"language_model": tiny_ensemble.language_model.spec}
    assert downloaded == [specs[role] for role in expected_roles.split()]
