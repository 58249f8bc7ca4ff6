"""`bothways lm-eval`."""

from typing import Annotated

import typer

# Click's context settings. From the first unknown argument on, all go to the harness, even --help.
PASS_THROUGH_SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def lm_eval(
    arguments: Annotated[list[str], typer.Argument(help="Those of the lm-eval command.")],
) -> None:
    """Run lm-evaluation-harness tasks on this engine.

    Takes the arguments of lm-eval, where --model now defaults to bothways. For them, see: bothways lm-eval run --help

    Needs the lm-eval extra. Runs log-likelihood, multiple-choice and perplexity tasks, but none that generate text.

    \b
    bothways lm-eval --model_args pretrained=openai-community/gpt2 --tasks arc_easy
    """
    from bothways.lm_eval.launcher import launch_harness

    launch_harness(arguments)
