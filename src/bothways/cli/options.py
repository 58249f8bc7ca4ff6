"""Options that every command shares."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from bothways.models.language_model import LanguageModel

GPT2 = "openai-community/gpt2"
DTYPE_HELP = "float32 is exact. bfloat16, float16 and int8 are not, but can be faster."
DtypeName = Literal["float32", "bfloat16", "float16", "int8"]
_MODEL_HELP = "A model's hub name or directory, or the URL of a llama.cpp, vLLM or SGLang server."


class Section(StrEnum):
    """The headings of a command's help, in their order."""

    MAIN = "Options"
    WORDING = "Wording the task"
    OUTCOMES = "Blank rows, several labels and long texts"
    LEARNING = "Learning from examples"
    TUNING = "Tuning"
    SEARCH = "Searching"
    SCORING = "Scoring"
    READING = "Files (the layout is usually found from the content)"
    HARDWARE = "Hardware"


def make_option(names: str, metavar: str | None, text: str, section: Section = Section.MAIN, **limits: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=text, rich_help_panel=section, **limits)


def make_model_option(default: str) -> Any:
    """Return --model for a command whose task file may name the model, so that the option defaults to None."""
    return make_option("--model -m", "NAME", f"{_MODEL_HELP} [default: {default}]")


Model = Annotated[str, make_option("--model -m", "NAME", _MODEL_HELP)]
Device = Annotated[
    str | None,
    make_option("--device", "NAME", "cpu, cuda, cuda:1, ... [default: a GPU if there is one]", Section.HARDWARE),
]
Dtype = Annotated[DtypeName, make_option("--dtype", "TYPE", DTYPE_HELP, Section.HARDWARE)]
Json = Annotated[bool, make_option("--json", None, "Print JSON, for programs to read.")]


def load_model(name: str, device: str | None, dtype: str, revision: str | None = None) -> "LanguageModel":
    from bothways.models.loading import load

    print_loading_message(name)
    return load(name, device=device, dtype=dtype, revision=revision)


def print_loading_message(name: str) -> None:
    from bothways import terminal
    from bothways.models.remote.address import normalize_model_name

    if sys.stderr.isatty():
        terminal.create_stderr_console().print(terminal.to_plain_text(f"Loading {normalize_model_name(name)}", "dim"))
