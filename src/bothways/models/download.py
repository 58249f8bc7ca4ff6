"""Downloads models before they are needed, so that a later run works offline."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from bothways.errors import InputError
from bothways.models.classifier_loading import load_model
from bothways.models.source import find_cached_commit, is_hub_model
from bothways.models.spec import ModelSpec

_WEIGHTS_FILE = "model.safetensors"


def download_missing_models(specs: Iterable[ModelSpec], device: str | None, dtype: Any) -> None:
    """Load and discard each hub model whose weights are not cached, which fetches exactly the files that it needs.

    A failure ends the downloads and raises nothing. It is reported if a row later needs that model.
    """
    with suppress(InputError):
        for spec in specs:
            if is_hub_model(spec.name) and not find_cached_commit(spec.name, spec.revision, _WEIGHTS_FILE):
                _ = load_model(spec.name, device=device, dtype=dtype, revision=spec.revision).encoder
