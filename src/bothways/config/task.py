"""`Task`: the public form of a classifier's settings and examples, and the TOML file that stores it."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import tomli_w

from bothways.config.config import MODEL_SETTINGS, Config, get_template_fields, key_settings_by_label
from bothways.config.dataset import Dataset, Example
from bothways.data.labels import validate_labels
from bothways.data.records import LABEL, to_records
from bothways.data.targets import format_target, match_targets, parse_targets, split_labels
from bothways.errors import InputError
from bothways.models.remote import address

FORMAT_VERSION = 2


class Task(Config):
    """The settings and examples of a classifier, as a task file holds them.

    Args:
        labels: Two or more distinct label names.
        **settings: The other keys of a task file, described in docs/tasks.md.
    """

    examples: tuple[dict[str, str], ...] = ()
    doubted: tuple[int, ...] = ()  # Dataset.uncertain_hashes

    def __init__(self, /, labels: Any = None, **settings: Any) -> None:
        labels = validate_labels(labels)
        if "examples" in settings:
            fields, multi_label = get_template_fields(settings.get("template")), bool(settings.get("multi_label"))
            settings["examples"] = _normalize_examples(settings["examples"], labels, fields, multi_label)
        super().__init__(labels, **settings)

    @classmethod
    def from_parts(cls, config: Config, dataset: Dataset) -> Self:
        return cls(**dict(config), examples=format_examples(dataset.examples), doubted=dataset.uncertain_hashes)

    def to_config(self) -> Config:
        return Config.model_construct(**{name: getattr(self, name) for name in Config.model_fields})

    def to_dataset(self) -> Dataset:
        return Dataset(parse_examples(self.examples, self), self.doubted)

    def require_examples(self) -> None:
        """Raise InputError unless the task has the examples that its settings need. This loads no model."""
        self.to_dataset().validate(self.to_config().replace(precision=None))

    def with_examples(self, rows: Any, labels: Any = None) -> Self:
        """Return the same task with other examples.

        Args:
            rows: The texts, in any form that `Classifier.fit` takes.
            labels: One label per text. A text whose label is None serves only adaptation and corrections.
        """
        records = to_records(rows, self.fields)
        targets = [None] * len(records) if labels is None else list(labels)
        if len(targets) != len(records):
            raise InputError(f"There are {len(records):,} example texts but {len(targets):,} labels.")
        return self.replace(examples=[{**record, LABEL: y} for record, y in zip(records, targets, strict=True)])

    @classmethod
    def read(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Return the task in the TOML file at `path`, with the settings in `changes` replacing the file's."""
        if Path(path).expanduser().is_dir():
            raise InputError(
                f"{str(path)!r} is a directory, and one task is needed here. Run saved questions with "
                "`bothways.classify_file`, or open one question's subdirectory with `Classifier.load`."
            )
        if "questions" in (settings := read_task_file(path)):
            raise InputError(
                f"The task file {str(path)!r} has [[questions]], and one task is needed here. "
                "Run it with classify or `bothways.classify_file`, or put one question's settings in its own file."
            )
        if changes.keys() & set(MODEL_SETTINGS):
            settings |= dict.fromkeys(MODEL_SETTINGS)
        return cls(**(parse_file_settings(settings, f"The task file {str(path)!r}") | changes))

    def to_toml(self) -> str:
        """Return the text of a task file. Settings that have their default value are left out."""
        return tomli_w.dumps({"version": FORMAT_VERSION, **self.model_dump(exclude_defaults=True)})


def read_task_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the file's entries other than its version."""
    source = f"The task file {str(path)!r}"
    try:
        settings = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{source} is not TOML: {error}. Use straight quotes, and save it as UTF-8.") from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. No setting has more than two levels.") from None
    if str(version := settings.pop("version", 1)) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise InputError(
            f"{source} has version {version!r:.80}, and this bothways reads up to version {FORMAT_VERSION}. "
            "Upgrade bothways, or correct the version."
        )
    return settings


def parse_file_settings(settings: dict[str, Any], source: str) -> dict[str, Any]:
    """Return a task file's settings as arguments of `Task`. `source` names the file in error messages.

    Per-label lists become dicts, so that they follow the file's labels even if the caller replaces those.
    """
    for name in MODEL_SETTINGS:
        address.reject_url_from_file(settings.get(name), source)
    if isinstance(groups := settings.get("labels"), dict) and all(type(item) is list for item in groups.values()):
        if settings.get("parents"):
            raise InputError(f"{source} gives parents both in the table [labels] and in 'parents'. Remove one of them.")
        pairs = [(label, parent) for parent, labels in groups.items() for label in labels or [parent]]
        settings = settings | {"labels": [label for label, _ in pairs], "parents": [parent for _, parent in pairs]}
    return key_settings_by_label(settings, validate_labels(settings["labels"])) if "labels" in settings else settings


def resolve_task(source: Task | str | os.PathLike[str] | None, **changes: Any) -> Task:
    """Return a task, a task file or the defaults, with `changes` applied. `model=None` overrides the file's model."""
    if source is None:
        return Task(**changes)
    if not isinstance(source, Task):
        return Task.read(source, **changes)
    return (source.without_models() if changes.keys() & set(MODEL_SETTINGS) else source).replace(**changes)


def parse_examples(examples: Sequence[Mapping[str, str]], config: Config) -> tuple[Example, ...]:
    """Convert examples in the form of `Task.examples`."""
    fields = config.fields

    def parse_example(example: Mapping[str, str]) -> Example:
        record, cell = {field: example[field] for field in fields}, example.get(LABEL)
        return Example(record, cell if cell is None else tuple(split_labels(cell)) if config.multi_label else (cell,))

    return tuple(map(parse_example, examples))


def format_examples(examples: Sequence[Example]) -> list[dict[str, str]]:
    """The inverse of `parse_examples`."""
    return [dict(record) if labels is None else {**record, LABEL: format_target(labels)} for record, labels in examples]


def _normalize_examples(
    examples: Any, labels: tuple[str, ...], fields: tuple[str, ...], multi_label: bool
) -> list[dict[str, str]]:
    """Normalize the cells, spell the labels as `labels` does, and drop the examples that have no text."""
    if not (isinstance(examples, list | tuple) and all(isinstance(example, Mapping) for example in examples)):
        raise InputError("Each of `examples` must be a table, such as {text = 'Loved it', label = 'positive'}.")
    records = to_records([{name: cell for name, cell in row.items() if name != LABEL} for row in examples], fields)
    targets = parse_targets([example.get(LABEL) for example in examples], multi_label=multi_label, labels=labels)
    pairs = zip(records, match_targets(targets, labels, "the examples"), strict=True)
    return format_examples([Example(record, target) for record, target in pairs if any(record.values())])
