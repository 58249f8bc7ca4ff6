"""Which model to load, a cache of the loaded ones, and the check that a model is the one that was fitted with."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bothways.errors import InputError
from bothways.models.classifier_loading import Model, load_model
from bothways.models.encoder_model import EncoderModel
from bothways.models.loading import DTYPES
from bothways.models.protocols import EncoderInput

_FINGERPRINT_PAIR = ("Rain is likely in the north, and", " the roads may be closed by 6 pm.")
# Mean absolute difference per token, in nats. 16-bit types and servers need the wider one.
_FLOAT32_TOLERANCE, _INEXACT_TOLERANCE = 0.01, 0.2


@dataclass(frozen=True)
class ModelSpec:
    """The arguments of `load` that determine a model's scores."""

    name: str  # a hub name, a directory or a server's URL
    revision: str | None = None  # a commit of a hub model
    dtype: str | None = None  # None where `load` did not choose it: a server, or a model that was passed as an object

    @classmethod
    def from_revision(cls, name: str, revision: str | None) -> "ModelSpec":
        """Parse a `LanguageModel.revision`. A directory's path is made absolute, so that the spec can be stored."""
        commit, _, dtype = (revision or "").partition("/")
        if Path(name).is_dir():
            return cls(str(Path(name).resolve()), None, dtype or None)
        return cls(name, commit, dtype) if dtype in DTYPES else cls(name)


@dataclass(frozen=True)
class ModelIdentity:
    """Identifies a model by its scores, because a directory can be copied or renamed and its files replaced."""

    spec: ModelSpec
    fingerprint: tuple[float, ...] = ()  # the model's outputs on a fixed sentence; empty if it was not computed

    def with_fingerprint(self, model: Model) -> "ModelIdentity":
        if self.fingerprint:
            return self
        if "fingerprint" not in model.result_cache:
            model.result_cache["fingerprint"] = _compute_fingerprint(model)
        return replace(self, fingerprint=model.result_cache["fingerprint"])

    def matches_model(self, model: Model, *, strict: bool = False) -> bool:
        """With `strict`, the tolerance is that of float32, whatever the dtypes are."""
        # A commit identifies the weights, so a deferred model need not be loaded.
        if not self.fingerprint or (self.spec.revision and self.spec == get_model_spec(model)):
            return True
        actual = _compute_fingerprint(model)
        is_exact = strict or self.spec.dtype == get_model_spec(model).dtype == "float32"
        tolerance = _FLOAT32_TOLERANCE if is_exact else _INEXACT_TOLERANCE
        return len(actual) == len(self.fingerprint) and bool(
            np.abs(np.subtract(actual, self.fingerprint)).mean() <= tolerance
        )

    def require_match(self, model: Model) -> None:
        if not self.matches_model(model):
            revision = f" (revision {self.spec.revision})" if self.spec.revision else ""
            raise InputError(
                f"The classifier was fitted with {self.spec.name}{revision}, and {model.name} gives other scores. "
                "Pass the original model as `model`, or fit again."
            )


class ModelCache:
    """The models that scorers name. Each is loaded once, and its weights on first use. It is thread-safe."""

    def __init__(self, device: str | None = None, dtype: Any = "float32") -> None:
        """`dtype` applies to a spec that has none."""
        self._load = lambda spec: load_model(
            spec.name, device=device, dtype=spec.dtype or dtype, revision=spec.revision, deferred=True
        )
        self._models: dict[ModelSpec, Model] = {}
        self._lock = threading.Lock()

    def get_or_load(self, spec: ModelSpec) -> Model:
        with self._lock:
            if spec not in self._models:
                self._models[spec] = self._load(spec)
            return self._models[spec]

    def wrap_models(self, wrap: Callable[[Model], Model]) -> "ModelCache":
        """Return a cache that holds `wrap(model)` for each of this one's models."""
        wrapped = ModelCache()
        wrapped._load = lambda spec: wrap(self.get_or_load(spec))
        return wrapped


def get_model_spec(model: Model) -> ModelSpec:
    return ModelSpec.from_revision(model.name, model.revision)


def _compute_fingerprint(model: Model) -> tuple[float, ...]:
    """Return ln P of each token of a fixed sentence, or an encoder's first outputs at a scale of about 1."""
    token_count = max(1, model.context_length // 4)
    if isinstance(model, EncoderModel):
        encoder, texts = model.encoder, (*_FINGERPRINT_PAIR, "".join(_FINGERPRINT_PAIR))
        sequences = (encoder.start_ids + encoder.encode_initial(text)[:token_count] for text in texts)
        outputs = model.run([EncoderInput(ids + encoder.closing_ids) for ids in sequences])
        scores = outputs[:, :8].ravel() * (outputs.shape[1] ** 0.5 if model.kind == "embedding" else 1)
    else:
        ((context, suffix),) = model.requests([_FINGERPRINT_PAIR])
        scores = model.score([(context[:token_count], suffix[:token_count])])[0]
    return tuple(round(score, 4) for score in scores.tolist())
