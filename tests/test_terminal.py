import json

import numpy as np
from rich.console import Console

from bothways import terminal

UNSAFE_TEXT = "[/bold] :smile: \x1b[2J\x9b\r\u202e\ud83d é"
ESCAPED_TEXT = r"[/bold] :smile: \x1b[2J\x9b\r\u202e\ud83d é"


def test_to_plain_text_is_literal_on_any_console(capsys):
    Console().print(terminal.to_plain_text(UNSAFE_TEXT))
    assert capsys.readouterr().out == ESCAPED_TEXT + "\n"


def test_consoles_parse_no_markup(capsys):
    terminal.create_stdout_console().print("[/a] :smile:")
    terminal.create_stderr_console().print("[red]b")
    assert capsys.readouterr() == ("[/a] :smile:\n", "[red]b\n")


def test_table_escapes_headings_and_right_aligns_numbers(capsys):
    table = terminal.create_table(UNSAFE_TEXT, "count", numeric_columns=("count",))
    table.add_row("a", "7")
    terminal.create_stdout_console().print(table)
    heading, _, row = capsys.readouterr().out.splitlines()
    assert heading.startswith(ESCAPED_TEXT)
    assert row.index("7") == heading.index("count") + 4


def test_print_json_is_strict_and_accepts_numpy(capsys):
    terminal.print_json({"a": np.array([[0.5, np.nan]]), np.int64(1): (np.float32(-np.inf), np.bool_(True)), "t": "é"})
    assert json.loads(capsys.readouterr().out) == {"a": [[0.5, None]], "1": [None, True], "t": "é"}
