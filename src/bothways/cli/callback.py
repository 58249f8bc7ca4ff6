"""Prints the events of a job on standard error."""

import sys

from bothways.cli.messages import print_message
from bothways.cli.options import print_loading_message
from bothways.inference.quantity import describe_quantity, describe_quantity_briefly
from bothways.inference.state import FittedState
from bothways.jobs.callback import JobCallback, prefix_message
from bothways.progress import show_progress
from bothways.report.pages.provenance import format_command
from bothways.report.shares import print_summary
from bothways.training.summary import Choices


class TerminalCallback(JobCallback):
    show_progress = staticmethod(show_progress)
    on_message = on_warning = staticmethod(print_message)
    on_model_load = staticmethod(print_loading_message)
    on_summary = staticmethod(print_summary)

    def __init__(self, *, verbose: bool = False) -> None:
        self.command, self._verbose = format_command(sys.argv[1:]), verbose

    def on_fit(self, state: FittedState, question_name: str | None) -> None:
        """Print what was learned, and what the probabilities are."""
        choices = Choices.from_state(state)
        for line in str(choices).splitlines() if self._verbose else choices.format_findings():
            print_message(prefix_message(question_name, line))
        if self._verbose or (not question_name and (state.config.method != "auto" or state.config.multi_label)):
            print_message(prefix_message(question_name, f"The probabilities are {describe_quantity(state)}."), "dim")
        elif not question_name:
            print_message(f"The probabilities are {describe_quantity_briefly(state)}. --verbose shows how.", "dim")
