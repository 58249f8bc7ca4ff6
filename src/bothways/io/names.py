"""Column names: comparing them, making them unique, and recognizing the conventional ones."""

import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from bothways.data.cells import fold_text

type ColumnNames = str | Sequence[str] | None  # the value of a parameter such as `column`

_MAX_NAME_LENGTH = 200  # longer cells are compared by this many characters


def _build_vocabulary(words: str) -> frozenset[str]:
    return frozenset(word + plural for word in words.split() for plural in ("", "s"))


_TEXT_WORDS = _build_vocabulary(
    """text review comment sentence message body content feedback tweet post document description question query
    utterance response answer abstract passage verbatim opinion complaint remark input texte texto testo kommentar
    commentaire comentario"""
)
_TITLE_WORDS = _build_vocabulary("title subject headline heading summary titel titre título titolo betreff asunto")
_LABEL_WORDS = _build_vocabulary("label class category sentiment intent topic target gold truth y")
_KEY_WORDS = _build_vocabulary("id idx index uuid key number nr row url date time timestamp")
_OTHER_WORDS = _build_vocabulary(
    """name title subject rating score star author email source language premise hypothesis summary note reason prior
    prediction probability"""
)
_CONVENTIONAL_WORDS = _TEXT_WORDS | _LABEL_WORDS | _KEY_WORDS | _OTHER_WORDS
# The words that may precede the last, as in "customer_review".
_QUALIFIERS = _CONVENTIONAL_WORDS | _build_vocabulary(
    "customer user ticket full raw clean cleaned free open original true ground column"
)
_TITLE_QUALIFIERS = _QUALIFIERS | _build_vocabulary("article news story page paper issue thread case mail")
# The other conventional names, such as "review", "number" and "email", are also common as labels.
_UNAMBIGUOUS_WORDS = _LABEL_WORDS | _build_vocabulary(
    "id idx index uuid timestamp name title subject author text comment sentence tweet premise prediction probability"
)
_PROMPT_WORDS = _TEXT_WORDS | _build_vocabulary("reason please tell describe explain rate how what why")


def list_column_names(*selections: ColumnNames) -> list[str]:
    """Return the distinct names in `selections`, in order."""
    groups = ([selection] if isinstance(selection, str) else selection or () for selection in selections)
    return list(dict.fromkeys(itertools.chain.from_iterable(groups)))


def is_text_name(name: str) -> bool:
    return _matches_vocabulary(name, _TEXT_WORDS) and not is_label_name(name)


def is_title_name(name: str) -> bool:
    """Return whether `name` is that of a text's own title, as "review_title" is and "job_title" is not."""
    words = _split_name(name)
    return bool(words) and words[-1] in _TITLE_WORDS and _TITLE_QUALIFIERS.issuperset(words[:-1])


def is_label_name(name: str) -> bool:
    # Many published data sets have the labels' names in "label_text".
    return _matches_vocabulary(name, _LABEL_WORDS) or _split_name(name) in (["label", "text"], ["label", "name"])


def is_key_name(name: str) -> bool:
    return not _KEY_WORDS.isdisjoint(_split_name(name)[-1:])


def is_conventional_name(name: str) -> bool:
    return _matches_vocabulary(name, _CONVENTIONAL_WORDS)


def is_unambiguous_name(name: str) -> bool:
    return _matches_vocabulary(name, _UNAMBIGUOUS_WORDS)


def is_survey_prompt(name: str) -> bool:
    """Return whether `name` asks for a text, as "Please add any other comments" does."""
    return not _PROMPT_WORDS.isdisjoint(_split_name(name))


def find_prediction_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns of predictions that `classify` added, each of which has a column of probabilities."""
    predictions = {column.replace("probability", "prediction") for column in columns if "probability" in column}
    return [column for column in columns if column in predictions and re.fullmatch(r"prediction(_\d+)?", column)]


def find_question_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns that `classify` added for named questions: from each one's labels to its notes."""
    indices, added = {column: index for index, column in enumerate(columns)}, list[str]()
    for index, (column, following) in enumerate(itertools.pairwise(columns)):
        name, infix, suffix = following.rpartition("_probability")
        if infix and column == name + suffix:
            added += columns[index : indices.get(f"{name}_note{suffix}", index) + 1]
    return added


def is_labelling_file(columns: Sequence[str]) -> bool:
    """Return whether these are the columns of a file that `classify` wrote for labelling."""
    return {"label", "chosen_by"} <= set(map(fold_text, columns))


def iter_suffixes() -> Iterator[str]:
    """Yield "", "_2", "_3" and so on."""
    return itertools.chain([""], (f"_{number}" for number in itertools.count(2)))


def find_unused_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3`... that is not in `used_names`."""
    return next(name + suffix for suffix in iter_suffixes() if name + suffix not in used_names)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Give each repeat of a name the next suffix that no other name has, in linear time."""
    original_names, suffixes = set(names), defaultdict[str, Iterator[str]](iter_suffixes)
    return [
        next(name + suffix for suffix in suffixes[name] if not suffix or name + suffix not in original_names)
        for name in names
    ]


def _split_name(name: str) -> list[str]:
    """Split "reviewText", "Review text" and "review_text_2" into the same words."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:_MAX_NAME_LENGTH])
    return re.findall(r"[^\s\d_.-]+", spaced_name.casefold())


def _matches_vocabulary(name: str, vocabulary: frozenset[str]) -> bool:
    words = _split_name(name)
    return bool(words) and words[-1] in vocabulary and _QUALIFIERS.issuperset(words)
