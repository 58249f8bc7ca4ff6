"""Prints a command's messages to standard error."""

from bothways.cli.parameters import spell_parameters


def print_message(message: str, style: str = "") -> None:
    from bothways import terminal

    terminal.create_stderr_console().print(terminal.to_plain_text(spell_parameters(message), style), soft_wrap=True)
