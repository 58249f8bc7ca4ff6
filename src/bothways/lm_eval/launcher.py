"""The harness's own command line, with the bothways back end as its default."""

import logging
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence

from lm_eval.__main__ import HarnessCLI
from lm_eval.api.registry import model_registry
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.utils import setup_logging

from bothways.errors import InputError, quote_text
from bothways.lm_eval import tables
from bothways.lm_eval.backend import AUTO_DEVICE, BACKEND_NAME


def launch_harness(arguments: Sequence[str]) -> None:
    setup_logging(logging.WARNING)  # LMEVAL_LOG_LEVEL overrides this
    sys.modules["pytablewriter"] = tables
    command_line = HarnessCLI()
    original_argv, sys.argv = sys.argv, ["lm-eval", *arguments]  # the harness reads them nowhere else
    try:
        parsed = command_line.parse_args()
        if parsed.command == "run":
            _set_defaults(parsed)
            _validate_backend(parsed.model)
            _silence_git()
        command_line.execute(parsed)
    except InputError:
        raise
    except (ValueError, FileNotFoundError) as error:  # how the harness reports a mistake in its options or a task
        logging.getLogger("lm_eval").debug("The harness stopped here:", exc_info=True)
        raise InputError(f"{error}\nThis comes from the harness. LMEVAL_LOG_LEVEL=DEBUG shows where.") from error
    finally:
        sys.argv = original_argv


def _set_defaults(parsed: Namespace) -> None:
    """Replace the defaults hf and cuda:0. Options override a --config file, so set only what it omits."""
    config_values = EvaluatorConfig.load_yaml_config(parsed.config) if parsed.config else {}
    parsed.model = parsed.model or config_values.get("model", BACKEND_NAME)
    if parsed.model == BACKEND_NAME:
        parsed.device = parsed.device or config_values.get("device", AUTO_DEVICE)


def _validate_backend(name: str) -> None:
    """Fail early. The harness would check the name only after it has indexed its tasks."""
    import lm_eval.models  # noqa: F401  (registers their names)

    if name not in model_registry:
        raise InputError(
            f"Here --model names a back end, such as {BACKEND_NAME} or hf, and none is called {quote_text(name)}. "
            f"If that is the model, give --model_args pretrained={name} instead."
        )


def _silence_git() -> None:
    """The harness records the working directory's commit, and lets git print "fatal: ..." outside a repository."""
    from lm_eval import evaluator

    def get_commit_hash() -> str | None:
        process = subprocess.run(["git", "describe", "--always"], capture_output=True, text=True, check=False)
        return process.stdout.strip() or None

    if shutil.which("git"):
        evaluator.get_git_commit_hash = get_commit_hash
