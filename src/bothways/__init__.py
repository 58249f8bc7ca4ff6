"""Classify text with a language model in both directions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bothways.bayes.audit.auditing import audit as audit
    from bothways.bayes.invert.inversion import invert as invert
    from bothways.bayes.surprisal import score as score
    from bothways.classifier import Classifier as Classifier
    from bothways.classifier import explain as explain
    from bothways.config.task import Task as Task
    from bothways.errors import InputError as InputError
    from bothways.evaluation.compare.api import compare as compare
    from bothways.evaluation.evaluate.api import evaluate as evaluate
    from bothways.jobs.pipeline import classify_file as classify_file
    from bothways.models.language_model import LanguageModel as LanguageModel
    from bothways.models.loading import load as load

# Each name is imported on first use, which keeps `import bothways` instant.
_HOMES = {
    "Classifier": "classifier",
    "InputError": "errors",
    "LanguageModel": "models.language_model",
    "Task": "config.task",
    "audit": "bayes.audit.auditing",
    "classify_file": "jobs.pipeline",
    "compare": "evaluation.compare.api",
    "evaluate": "evaluation.evaluate.api",
    "explain": "classifier",
    "invert": "bayes.invert.inversion",
    "load": "models.loading",
    "score": "bayes.surprisal",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
