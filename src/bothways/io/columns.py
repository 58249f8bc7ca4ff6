"""Selects a table's columns of texts and of labels."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean

from bothways.data.cells import fold_text
from bothways.errors import MAX_LISTED_NAMES, InputError, format_list, quote_text
from bothways.io.names import (
    ColumnNames,
    find_prediction_columns,
    find_question_columns,
    is_key_name,
    is_label_name,
    is_labelling_file,
    is_text_name,
    is_title_name,
    list_column_names,
)
from bothways.io.sniffing import count_words, drop_blanks, is_categorical, is_numeric, is_prose
from bothways.io.table import Table

_ADDED_TEXT_COLUMN = re.compile(r"(prediction|parent|telling_words|answered_by|note)(_\d+)?")
_SENTENCE_WORD_COUNT = 8


def select_text_columns(table: Table, column: ColumnNames = None, excluded: Collection[str] = ()) -> tuple[str, ...]:
    """Return the columns that `column` names, or else the only column of texts, after its title if it has one.

    `excluded` are the columns that have another role, such as the true labels. They are selected only by name.
    """
    if names := list_column_names(column):
        return tuple(dict.fromkeys(map(table.get_column, names)))
    if table.has_header is None:
        raise InputError(
            f"Cannot tell whether the first row of {table.name} is a header: {format_list(table.columns)}. "
            f"If it is, name the column of texts with `column`. {table.hint}"
        )
    if len(table.columns) == 1:
        return (table.columns[0],)
    if is_labelling_file(table.columns) and table.has_column("text"):  # its other columns were not scored
        return (table.get_column("text"),)
    titles = [name for name in table.columns if name not in excluded and _is_title_column(table, name)]
    bodies = find_text_columns(table, excluded, titles)
    candidates = (*titles, *bodies)
    if len(candidates) == 1:
        return (report_selection(table, candidates[0]),)
    if len(bodies) == 1 and (is_text_name(bodies[0]) or _has_distinct_prose(table, bodies[0])):
        table.add_note(
            f"The texts of {table.name} are taken from its columns {format_list(candidates)}, joined. "
            "For others, or only one, give `column`."
        )
        return candidates
    examples = ", ".join(
        f"{quote_text(candidate)} (such as {quote_text(table.get_sample_texts(candidate)[0])})"
        for candidate in (candidates or table.columns)[:MAX_LISTED_NAMES]
    )
    raise InputError(
        f"Cannot tell which column of {table.name} holds the texts: {examples}. "
        "Name it with `column`. If you name several, they are read together."
    )


def select_field_columns(
    table: Table, fields: Sequence[str], column: ColumnNames = None, excluded: Collection[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Return the columns that fill each of a template's `fields`. `select_text_columns` gives those of "text"."""
    if (names := list_column_names(column)) and "text" not in fields:
        raise InputError(
            f"`column` {format_list(names)} fills {{text}}, but the template holds only {format_list(fields)}. "
            "Add {text} to the template, or leave out `column`."
        )
    named = {name: table.get_column(name) for name in fields if name != "text"}
    return {
        name: (named[name],) if name in named else select_text_columns(table, names, [*excluded, *named.values()])
        for name in fields
    }


def filter_existing_columns(table: Table, column: ColumnNames) -> list[str]:
    """Return the names in `column` that the table has. They may be meant for another file of the same command."""
    names = list_column_names(column)
    existing = list(filter(table.has_column, names))
    if existing and (missing := [name for name in names if name not in existing]):
        table.add_note(f"{table.name} has no column {format_list(missing)}, so its texts are {format_list(existing)}.")
    return existing


def select_label_column(table: Table, label_column: str | None = None) -> str:
    """As `find_label_column`, but raise an InputError if there is none."""
    column = find_label_column(table, label_column)
    if column is None:
        remedy = _suggest_predictions(table) or "Name it with `label_column`."
        raise InputError(
            f"Found no column of labels in {table.name}, whose columns are {format_list(table.columns)}. "
            f"{remedy} {table.hint}".strip()
        )
    return column


def find_label_column(table: Table, label_column: str | None = None) -> str | None:
    """Return `label_column`, or else the column with a conventional name for labels, if there is one."""
    if label_column is not None:
        return table.get_column(label_column)
    conventional = list(filter(is_label_name, table.columns)) if table.has_header else []
    candidates = _filter_by_stem(conventional, "label") or conventional or _infer_label_columns(table)
    if candidates:
        candidates += find_prediction_columns(table.columns)  # they may have been corrected
    if len(candidates) > 1:
        raise InputError(
            f"Cannot tell which column of {table.name} holds the labels: {format_list(candidates)}. "
            f"Name it with `label_column`. {_suggest_predictions(table)}".strip()
        )
    return report_selection(table, candidates[0], "labels", "label_column") if candidates else None


def report_selection(table: Table, column: str, role: str = "texts", parameter: str = "column") -> str:
    """Add a note if `column` was selected among several, and return it."""
    if len(table.columns) > 1:
        table.add_note(
            f"The {role} of {table.name} are taken from its column {quote_text(column)}. "
            f"For another, give `{parameter}`."
        )
    return column


def find_text_columns(table: Table, excluded: Collection[str] = (), titles: Collection[str] = ()) -> list[str]:
    """Return the candidates for the column of texts, other than `excluded` and `titles`.

    A conventional name such as "text" or "comment" excludes the other columns, unless they hold prose.
    """
    conventional = [name for name in table.columns if is_text_name(name) and name not in excluded]
    flat = [name for name in conventional if not any(isinstance(row.get(name), dict) for row in table.sample_rows)]
    named = _filter_by_stem(flat, "text") or [name for name in conventional if _has_strings(table, name)]
    free_text = [name for name in _find_free_text_columns(table, excluded) if name not in titles]
    if not named:
        return free_text
    # A short phrase beside a longer text, such as a name or an address, is no candidate.
    min_word_count = min(_SENTENCE_WORD_COUNT, *(_average_word_count(table, name) for name in named))
    prose = (name for name in free_text if _has_distinct_prose(table, name))
    candidates = {*named, *(name for name in prose if _average_word_count(table, name) >= min_word_count)}
    return [name for name in table.columns if name in candidates]


def _has_distinct_prose(table: Table, column: str) -> bool:
    return is_prose(texts := table.get_sample_texts(column)) and not is_categorical(texts)


def _is_title_column(table: Table, column: str) -> bool:
    """A column such as "subject" may also hold categories or identifiers, which repeat or are single words."""
    if not (is_title_name(column) and _has_strings(table, column)):
        return False
    texts = table.get_sample_texts(column)
    return not is_categorical(texts) and any(count_words(text) > 1 for text in texts)


def _find_free_text_columns(table: Table, excluded: Collection[str]) -> list[str]:
    """Return the columns of strings other than keys and labels. Prose excludes single words and repeated values."""
    excluded = {*excluded, *_infer_label_columns(table), *find_question_columns(table.columns)}
    if find_prediction_columns(table.columns):
        excluded.update(filter(_ADDED_TEXT_COLUMN.fullmatch, table.columns))
    samples = {
        name: table.get_sample_texts(name)
        for name in table.columns
        if not (name in excluded or is_key_name(name) or is_label_name(name)) and _has_strings(table, name)
    }
    if not any(map(is_prose, samples.values())):
        return list(samples)
    return [
        name
        for name, texts in samples.items()
        if is_prose(texts) or (any(" " in text.strip() for text in texts) and not is_categorical(texts))
    ]


def _infer_label_columns(table: Table) -> list[str]:
    """With no header, return the columns of short values that repeat, or else those of words beside prose."""
    if table.has_header is not False or len(table.columns) == 1:
        return [table.default_label_column] if table.default_label_column else []
    samples = {name: texts for name in table.columns if not is_prose(texts := table.get_sample_texts(name))}
    categorical = [name for name, texts in samples.items() if is_categorical(texts)]
    if categorical or len(samples) == len(table.columns):
        return categorical
    return [name for name, texts in samples.items() if not re.search(r"\d", "".join(texts))]


def _filter_by_stem(columns: Sequence[str], stem: str) -> list[str]:
    return [column for column in columns if re.fullmatch(rf"{stem}_?\d*", fold_text(column))]


def _has_strings(table: Table, column: str) -> bool:
    values = [value for row in table.sample_rows if (value := row.get(column)) is not None]
    has_other_type = bool(values) and not any(isinstance(value, str | bytes) for value in values)
    return not has_other_type and not is_numeric(table.get_sample_texts(column))


def _average_word_count(table: Table, column: str) -> float:
    return fmean(map(count_words, drop_blanks(table.get_sample_texts(column)) or [""]))


def _suggest_predictions(table: Table) -> str:
    columns = find_prediction_columns(table.columns)
    return f'If you checked and corrected the predictions, give `label_column="{columns[-1]}"`.' if columns else ""
