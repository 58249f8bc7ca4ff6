"""A prompt template, parsed into a text side and a label side."""

import re
from dataclasses import dataclass

from bothways.data.records import LABEL, TEXT
from bothways.errors import InputError

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


@dataclass(frozen=True)
class Template:
    """The direct method reads `text side, delimiter, label side`. The channel method swaps the two sides."""

    fields: tuple[str, ...]  # the columns on the text side
    literals: tuple[str, ...]  # the strings before, between and after those fields
    delimiter: str | None  # white space between the sides; None selects the default
    label_side: tuple[str, ...] | None  # the strings around each {label}; None selects the default

    @classmethod
    def parse(cls, template: str) -> "Template":
        names, literals = _split_fields(template)
        columns = [name for name in names if name != LABEL]
        column_count = len(columns)
        if not names or "" in names:
            raise InputError(
                f"The template {template!r} needs a name in braces, as in 'It was {{label}}.' "
                "Write a literal brace twice."
            )
        if not columns:
            return cls((TEXT,), ("", ""), None, _strip_ends(literals))
        if len(set(names)) == 1 and names[0].casefold() != TEXT:
            raise InputError(
                f"The template {template!r} has no {{label}}. If {{{names[0]}}} stands for the label, write {{label}}; "
                "if it is the column of texts, write {text}."
            )
        if LABEL not in names:
            return cls(tuple(columns), _strip_ends(literals), None, None)
        if names[:column_count] == columns:
            before, delimiter, after = _split_sides(literals[column_count])
            text_side, label_side = [*literals[:column_count], before], [after, *literals[column_count + 1 :]]
        elif names[-column_count:] == columns:
            before, delimiter, after = _split_sides(literals[-column_count - 1])
            label_side, text_side = [*literals[: -column_count - 1], before], [after, *literals[-column_count:]]
        else:
            raise InputError(
                f"The template {template!r} has {{label}} between its columns. Put it after all of them, "
                "so that the text side and the label side can be swapped."
            )
        return cls(tuple(columns), _strip_ends(text_side), delimiter, _strip_ends(label_side))


def _split_fields(template: str) -> tuple[list[str], list[str]]:
    """Return the field names, and the literal strings around them."""
    names, literals, position = [], [""], 0
    for match in _FIELD.finditer(template):
        literals[-1] += template[position : match.start()]
        position = match.end()
        if match[1] is None:
            literals[-1] += match[0][0]
        else:
            name = match[1].strip()
            names.append(LABEL if name.casefold() == LABEL else name)
            literals.append("")
    literals[-1] += template[position:]
    return names, literals


def _split_sides(literal: str) -> tuple[str, str, str]:
    """Split the literal between the two sides at its last line break, or else at its first space."""
    gaps = list(re.finditer(r"\s+", literal))
    gap = next((gap for gap in reversed(gaps) if "\n" in gap[0]), gaps[0] if gaps else None)
    return (literal[: gap.start()], gap[0], literal[gap.end() :]) if gap else (literal, "", "")


def _strip_ends(literals: list[str]) -> tuple[str, ...]:
    return (literals[0].lstrip(), *literals[1:-1], literals[-1].rstrip())
