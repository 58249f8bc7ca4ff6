"""Writes the generated pages of the manual: python -m tests.docs.reference."""

import inspect
import re
import textwrap

import typer

import bothways
from bothways.cli.options import Section
from tests.docs.commands import iter_subcommands
from tests.docs.pages import ROOT

REGENERATE_COMMAND = "python -m tests.docs.reference"
_NOTICE = f"<!-- Do not edit this page. It is written by: {REGENERATE_COMMAND} -->"
# These have no underscore, because other packages of bothways call them.
_INTERNAL_MEMBERS = (
    "get_loader",
    "get_question_loader",
    "label_values",
    "has_calibration",
    "calibrates_on_texts",
    "validate_inferred_labels",
)


def render_command_reference():
    """The entries of --help before they are wrapped, so that the terminal's width plays no part."""
    parts = ["# Command line", _NOTICE, "This is what `--help` prints for each command."]
    first_command_by_section = {}
    for names, command in iter_subcommands():
        parts.append(f"## `{' '.join(names)}`")
        parts += map(_format_help_paragraph, inspect.cleandoc(command.help).split("\n\n"))
        if children := getattr(command, "commands", None):
            rows = [(_format_link(*names, name), child.help.partition("\n")[0]) for name, child in children.items()]
            parts.append(_format_table(("Command", "What it does"), rows))
        for title, rows in _group_parameters(command):
            if (first := first_command_by_section.setdefault((title, rows), names)) == names:
                parts.append(_format_table((title, "Meaning"), rows))
            else:
                parts.append(f"**{title}:** {', '.join(name for name, _ in rows)}, as for {_format_link(*first)}.")
    return "\n\n".join(parts) + "\n"


def _group_parameters(command):
    """Versions of typer differ in how they write an argument, and in the brackets around choices."""
    rows = {title: [] for title in ("Arguments", *Section)}
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            rows["Arguments"].append((f"`{parameter.metavar or parameter.name.upper()}`", parameter.help))
        else:
            name, help_text = parameter.get_help_record(typer.Context(command))
            rows[parameter.rich_help_panel or Section.MAIN].append((f"`{re.sub(r'[][<>]', '', name)}`", help_text))
    return [(title, tuple(entries)) for title, entries in rows.items() if entries]


def _format_link(*names):
    return f"[`{' '.join(names[1:])}`](#{'-'.join(names)})"


def _format_table(header, rows):
    lines = [header, ("---", "---"), *((name.replace("|", r"\|"), _escape_markdown(text)) for name, text in rows)]
    return "\n".join(f"| {name} | {text} |" for name, text in lines)


def _format_help_paragraph(paragraph):
    line = " ".join(paragraph.replace("\b", "").split())
    return f"`{line}`" if line.startswith("bothways ") else _escape_markdown(line)


def _escape_markdown(text):
    return re.sub(r"([|*<\\]|_(?=_))", r"\\\1", " ".join(text.split()))


def render_python_reference():
    parts = ["# Python API", _NOTICE, "The signatures and docstrings of the names that `import bothways` gives."]
    for name in sorted(bothways.__all__, key=str.lower):
        public = getattr(bothways, name)
        parts += [f"## `{name}`", *_render_docstring(f"bothways.{name}", public)]
        for member_name, member in _get_members(public).items():
            function = _unwrap_descriptor(member)
            if member_name[0] != "_" and member_name not in _INTERNAL_MEMBERS and _is_documented_function(function):
                is_property = isinstance(member, property)
                parts.append(f"### `{name}.{member_name}`")
                parts += _render_docstring(None if is_property else member_name, function)
    return "\n\n".join(parts) + "\n"


def _get_members(public):
    """Return a class's own members, followed by those that it inherits."""
    members = {}
    for base in public.__mro__ if inspect.isclass(public) else ():
        members |= {name: member for name, member in vars(base).items() if name not in members}
    return members


def _unwrap_descriptor(member):
    match member:
        case property():
            return member.fget
        case classmethod() | staticmethod():
            return member.__func__
    return member


def _is_documented_function(function):
    return inspect.isfunction(function) and function.__module__.startswith("bothways.") and function.__doc__


def _render_docstring(name, public):
    # Nobody calls these two: the first comes from `load`, and the second is raised.
    if name and public not in (bothways.LanguageModel, bothways.InputError):
        yield _format_code_block(
            textwrap.fill(name + _format_signature(public), 110, subsequent_indent="    ", break_on_hyphens=False)
        )
    yield from map(render_paragraph, inspect.getdoc(public).split("\n\n"))


def render_paragraph(paragraph):
    """Return Markdown for a docstring's paragraph: indented code, a Google-style section, or prose."""
    if paragraph.startswith(" "):
        return _format_code_block(textwrap.dedent(paragraph))
    paragraph = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", paragraph)
    if not (section := re.fullmatch(r"(Args|Attributes|Raises|Returns|Yields):\n(.+)", paragraph, re.DOTALL)):
        return paragraph
    title, body = section[1], textwrap.dedent(section[2])
    if title in ("Returns", "Yields"):
        return f"**{title}:** {body}"
    return f"**{title}:**\n\n" + re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)


def _format_signature(public):
    """Without types, whose text differs between versions of Python and NumPy."""
    signature = inspect.signature(public.__init__ if inspect.isclass(public) else public)
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in ("self", "cls")]
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def _format_code_block(text):
    return f"```text\n{text}\n```"


RENDERERS = {"docs/reference.md": render_command_reference, "docs/python.md": render_python_reference}

if __name__ == "__main__":
    for file, render in RENDERERS.items():
        (ROOT / file).write_text(render(), encoding="utf-8")
