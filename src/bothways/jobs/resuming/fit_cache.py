"""Caches a job's fitted state beside its journal.

A second fit would take time, and would differ in its last digits, so that the journal would no longer match it.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bothways.checkpoint.storage import hash_state, load_checkpoint, serialize_state
from bothways.errors import InputError
from bothways.inference.predictor import Predictor
from bothways.inference.state import FittedState
from bothways.jobs.resuming.replaying import add_replaying
from bothways.jobs.resuming.workspace import Workspace, compute_key, write_cache_file
from bothways.models.remote.address import is_url
from bothways.prompts.executor import PromptExecutor
from bothways.training.loader import LoadedModels, PredictorLoader


def fit_with_cache(
    workspace: Workspace, loader: PredictorLoader, fit: Callable[[LoadedModels | None], Predictor], variant: object
) -> tuple[Predictor, bool]:
    """Return the predictor, and whether an earlier run fitted it.

    Args:
        workspace: Where the state is cached.
        loader: The model, settings and examples.
        fit: Builds the predictor from `loader`, with the given models in place of the loader's.
        variant: A JSON value for whatever else `fit` depends on.
    """
    executor, models = loader.load_models()
    lm, config, dataset = executor.model, loader.config, loader.dataset
    # A server's scores vary, and so does all that is computed from them, including the scorers' weights.
    if lm.revision and not (is_url(lm.name) or dataset.examples or config.has_calibration):
        return fit(None), False
    saved_hash = loader.state and hash_state(loader.state)
    key = compute_key(
        lm.name, lm.revision, repr(loader.ensemble), config.model_dump(), vars(dataset), saved_hash, variant
    )
    directory, calls_directory = workspace.get_fit_directory(key), workspace.get_fit_directory(f"{key}-calls")
    with workspace.hold_lock():
        state = read_cached_state(directory)
        if state and state.model.matches_model(lm, strict=True):
            return loader.restore_predictor(state), True
        shutil.rmtree(directory, ignore_errors=True)
        # A revision is part of the key. Without one, only the fingerprint shows whether the weights have changed.
        replay = partial(add_replaying, directory=calls_directory)
        predictor = fit(LoadedModels(PromptExecutor(replay(lm)), models.wrap_models(replay)) if lm.revision else None)
        state = predictor.state if lm.revision else predictor.export_state()
        write_cached_state(state, directory)
        shutil.rmtree(calls_directory, ignore_errors=True)
        return loader.restore_predictor(state), False


def read_cached_state(directory: Path) -> FittedState | None:
    """Return None if the state is missing or incomplete."""
    try:
        return load_checkpoint(directory)
    except InputError:
        return None


def write_cached_state(state: FittedState, directory: Path) -> None:
    for name, content in serialize_state(state).items():
        write_cache_file(directory / name, content)
