"""Rejects tasks that generate text, before any other task of the run is scored."""

import traceback
from collections.abc import Sequence
from typing import Any

from bothways.errors import InputError, format_list


def build_generation_error(requests: Sequence[Any]) -> InputError:
    tasks = sorted({str(request.task_name) for request in requests})
    return InputError(
        f"These tasks generate text: {format_list(tasks)}. The bothways back end only scores it. "
        "Run them separately, with the hf back end."
    )


def reject_pending_generation() -> None:
    """Inspect the harness's stack frame, because it passes the back end only one type of request at a time.

    A task's output_type is unreliable: a task written in Python may leave it at generate_until and request scores.
    """
    for frame, _ in traceback.walk_stack(None):
        in_harness = (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("lm_eval.evaluator", "evaluate")
        if in_harness and (pending := frame.f_locals.get("requests", {}).get("generate_until")):
            raise build_generation_error(pending)
