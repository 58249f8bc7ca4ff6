import re

import pytest
from typer.main import get_command

from bothways.cli.main import app

COMMANDS = ["classify", "explain", "evaluate", "compare", "tune", "audit", "score", "invert"]


@pytest.mark.parametrize("name", [*COMMANDS, "reproduce noisy-channel", "reproduce demonstrations"])
def test_help_lists_every_option_once(run_cli, name):
    command = get_command(app)
    for word in name.split():
        command = command.commands[word]
    declared = [parameter.opts[0] for parameter in command.params if parameter.param_type_name == "option"]
    code, out, _ = run_cli(*name.split(), "--help")
    assert code == 0
    assert sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", out, re.MULTILINE)) == sorted([*declared, "--help"])


def test_classify_help_starts_with_basic_options(run_cli):
    first_screen = "".join(run_cli("classify", "--help")[1].splitlines()[:30])
    assert all(name in first_screen for name in ("--labels A,B", "--output", "--column", "--examples", "--model"))
    assert "--correction" not in first_screen
