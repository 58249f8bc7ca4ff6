import pytest

import bothways
from tests.docs import commands, reference
from tests.docs.pages import ROOT, Page


@pytest.mark.parametrize("columns", ["40", "300"])
@pytest.mark.parametrize("file", reference.RENDERERS)
def test_generated_page_is_current(file, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    committed_text = (ROOT / file).read_text(encoding="utf-8")
    assert committed_text == reference.RENDERERS[file](), f"{file} is stale. Run: {reference.REGENERATE_COMMAND}"


@pytest.mark.parametrize("names", [names for names, _ in commands.iter_subcommands()], ids=" ".join)
def test_reference_lists_every_help_option(names, run_cli):
    _, help_text, _ = run_cli(*names[1:], "--help")
    help_options = " ".join(
        line.strip().partition("  ")[0] for line in help_text.splitlines() if line.startswith("  -")
    )
    section = reference.render_command_reference().partition(f"## `{' '.join(names)}`\n")[2].partition("\n## ")[0]
    assert commands.find_options(help_options) | commands.find_options(section) == commands.find_options(section) | {
        "--help"
    }


def test_tasks_page_describes_every_setting():
    assert set(bothways.Task.model_fields) <= set(Page(ROOT / "docs/tasks.md").list_inline_code())


@pytest.mark.parametrize(
    ("paragraph", "expected"),
    [
        (
            "Args:\n    X: Texts,\n        or: rows.\n    y: Labels.",
            "**Args:**\n\n- `X`: Texts,\n    or: rows.\n- `y`: Labels.",
        ),
        ("Returns:\n    See docs/tasks.md.", "**Returns:** See [tasks.md](tasks.md)."),
    ],
)
def test_docstring_section_renders_as_markdown(paragraph, expected):
    assert reference.render_paragraph(paragraph) == expected
