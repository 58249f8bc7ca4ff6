"""The terminal output of `bothways explain`, and the selections and sentences that its page shares."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from bothways import terminal
from bothways.explanation.channel import OFF_SHORTLIST, TEMPLATE, WORDS
from bothways.explanation.explanation import Explanation, ScoredPrompt
from bothways.inference.components import BIAS, HEAD, PRIOR, RANKING, VERIFICATION
from bothways.inference.quantity import FORMULAS
from bothways.report.formatting import quote_verbatim
from bothways.report.highlighting import (
    MIN_COLOURED_STRENGTH,
    MIN_STRONG_STRENGTH,
    Highlighting,
    HighlightKind,
    Segment,
    build_highlightings,
    rank_omissions,
)
from bothways.terminal import escape_controls, to_plain_text

MAX_DISPLAYED_OMISSIONS = 8
OCCLUSION_CAVEAT = "A gap also breaks the grammar, so a word such as “the” can move the margin too."
_MAX_LABELS, _MAX_PROMPT_LENGTH, _MAX_GROUPS_PER_SCORER = 6, 500, 2
_POSITIVE_COLOUR, _NEGATIVE_COLOUR = "#56b4e9", "#e69f00"  # Okabe and Ito's sky blue and orange
_COMPONENT_DESCRIPTIONS = {
    WORDS: "the channel evidence of the text's words",
    TEMPLATE: "the channel evidence of the template's own tokens",
    "direct": FORMULAS["direct"],
    "direct with demonstrations": "the direct prompt, after the examples that fitting chose",
    "entailment": "an NLI model's log-odds that the text entails the label",
    "large entailment": "a larger NLI model's log-odds, for an uncertain text",
    "multilingual entailment": "a multilingual NLI model's log-odds that the text entails the label",
    "embedding": "the similarity of the text's and the label's embeddings",
    "multilingual embedding": "the similarity of the text's and the label's multilingual embeddings",
    "reworded": "the direct prompt in other words",
    "keywords": "the label's words as a one-word summary of the text",
    "spelling": "runs of letters that the text shares with the label",
    PRIOR: "P(Label), before the text is read",
    BIAS: "from a correction, from fitting, or the log evidence of the posterior method",
    HEAD: "a fitted head on the text's embedding or hidden states",
    RANKING: "the label's rank among the others, apart from the words",
    VERIFICATION: "a separate estimate of whether the label fits at all",
}


class PromptGroup(NamedTuple):
    """Requests of one scorer that share a Prefix or a Suffix."""

    scorer: str
    is_counted: bool
    prefixes: list[str]
    suffixes: list[str]

    @property
    def side_names(self) -> tuple[str, str]:
        return ("Premise", "Hypothesis") if self.scorer.endswith("entailment") else ("Prefix", "Suffix")


def get_contrast_name(explanation: Explanation, kind: HighlightKind | None = None) -> str:
    """Return the name of what the label is compared with."""
    if explanation.against is not None:
        return explanation.against
    if kind == "channel":  # a label's absence has no channel likelihood
        return "the other labels"
    return f"not {explanation.label}" if explanation.multi_label else "none of these"


def get_contrast_probability(explanation: Explanation) -> float:
    probabilities = explanation.probabilities
    if explanation.against is not None:
        return probabilities[explanation.against]
    return max(0.0, 1 - (probabilities[explanation.label] if explanation.multi_label else sum(probabilities.values())))


def select_labels(explanation: Explanation, max_count: int = _MAX_LABELS) -> list[str]:
    """Return the `max_count` likeliest labels, and the two that are compared."""
    compared = (explanation.label, explanation.against)
    return [name for rank, name in enumerate(explanation.probabilities) if rank < max_count or name in compared]


def get_nonzero_components(explanation: Explanation) -> dict[str, float]:
    """Return the parts of the margin, less those that are 0, such as a uniform prior or a skipped scorer."""
    return {name: value for name, value in explanation.parts.items() if abs(value) > 1e-9}


def describe_component(name: str) -> str:
    if name.endswith(OFF_SHORTLIST):
        return "only one of the two labels was scored, so no word accounts for this"
    return _COMPONENT_DESCRIPTIONS.get(name, "")


def describe_word_share(explanation: Explanation) -> str:
    if not any(word.contribution for word in explanation.words):
        return (
            f"This evidence, from {explanation.direction_model}, is no part of the margin: "
            "the classifier did not use channel for these labels."
        )
    words, margin = explanation.parts[WORDS], explanation.margin
    share = "" if math.isnan(explanation.words_share) else f", or {explanation.words_share:z.0%}"
    return f"Once weighted, the words account for {words:+z.2f} of the margin of {margin:+z.2f} nats{share}."


def group_prompts(prompts: Sequence[ScoredPrompt]) -> Iterator[PromptGroup]:
    """Merge consecutive requests of a scorer that share the side with the text."""

    def get_key(prompt: ScoredPrompt) -> tuple[str, bool, str]:
        return prompt.view, prompt.counted, prompt.suffix if prompt.view.startswith("channel") else prompt.prefix

    for (scorer, is_counted, _), group in groupby(prompts, key=get_key):
        prefixes, suffixes = zip(*((prompt.prefix, prompt.suffix) for prompt in group), strict=True)
        yield PromptGroup(scorer, is_counted, list(dict.fromkeys(prefixes)), list(dict.fromkeys(suffixes)))


def print_explanation(explanation: Explanation) -> None:
    console, label = terminal.create_stdout_console(), explanation.label
    verb = "leads" if explanation.margin > 0 else "trails" if explanation.margin else "ties with"
    contrast = f"{get_contrast_name(explanation)} ({get_contrast_probability(explanation):.1%})"
    headline = f"{label} ({explanation.probabilities[label]:.1%}) {verb} {contrast}"
    console.print(to_plain_text(f"{headline} by {abs(explanation.margin):.2f} nats.", "bold"))
    if explanation.prediction != label:
        console.print(to_plain_text(f"Prediction: {explanation.prediction or 'no label'}"))
    for note in explanation.notes:
        console.print(to_plain_text(f"Note: {note}"))
    for highlighting in build_highlightings(explanation):
        _print_highlighting(explanation, highlighting, console)

    columns = ("result", *(f"{name} alone" for name in explanation.directions))
    distributions = [explanation.probabilities, *explanation.directions.values()]
    table = terminal.create_table("label", *columns, title="Probabilities", numeric_columns=columns)
    for name in select_labels(explanation):
        table.add_row(to_plain_text(name), *(f"{distribution[name]:.3f}" for distribution in distributions))
    console.print(Padding(table, (1, 0), expand=False))
    table = terminal.create_table(
        "part", "nats", "what it is", title="The parts of the margin", numeric_columns=("nats",)
    )
    for name, value in get_nonzero_components(explanation).items():
        table.add_row(name, f"{value:+z.2f}", Text(describe_component(name), "dim"))
    table.add_row("margin", f"{explanation.margin:+z.2f}", style="bold")
    console.print(table)
    if explanation.prompts:
        _print_prompts(explanation, console)


def _print_highlighting(explanation: Explanation, highlighting: Highlighting, console: Console) -> None:
    def print_indented(renderable: RenderableType, top_padding: int = 0) -> None:
        console.print(Padding(renderable, (top_padding, 0, 0, 2), expand=False))

    kind = highlighting.kind
    title = "Each word's channel evidence" if kind == "channel" else f"What the margin loses without each {kind[:-1]}"
    positive = to_plain_text(f"+ favours {explanation.label}", f"black on {_POSITIVE_COLOUR}")
    negative = to_plain_text(f"- favours {get_contrast_name(explanation, kind)}", f"black on {_NEGATIVE_COLOUR}")
    console.print(Text.assemble("\n", (title, "bold"), ", in nats: ", positive, ", ", negative))
    for column, segments in highlighting.cells.items():
        heading = to_plain_text(f"{column}: " if len(highlighting.cells) > 1 else "")
        print_indented(Text.assemble(heading, *map(_format_segment, segments)))
    if kind == "channel":
        print_indented(to_plain_text(describe_word_share(explanation), "dim"))
        return
    columns, probability = ("margin", "probability"), explanation.probabilities[explanation.label]
    table = terminal.create_table("left out", *columns, numeric_columns=columns)
    table.add_row(Text("(nothing)"), f"{explanation.margin:+z.2f}", f"{probability:.3f}", style="dim")
    for omission in rank_omissions(explanation)[:MAX_DISPLAYED_OMISSIONS]:
        excerpt = terminal.truncate_text(" ".join(omission.text.split()), 50)
        table.add_row(excerpt, f"{explanation.margin - omission.effect:+z.2f}", f"{omission.probability:.3f}")
    if table.row_count > 1:
        print_indented(table, top_padding=1)
    if kind == "words":
        print_indented(Text(OCCLUSION_CAVEAT, "dim"))


def _format_segment(segment: Segment) -> Text:
    text = "\n".join(map(escape_controls, segment.text.split("\n")))
    if segment.is_unread:
        return Text(f" [not read:{text}]", "dim")
    colour, magnitude = _POSITIVE_COLOUR if segment.strength > 0 else _NEGATIVE_COLOUR, abs(segment.strength)
    style = f"black on {colour}" if magnitude >= MIN_STRONG_STRENGTH else colour * (magnitude >= MIN_COLOURED_STRENGTH)
    return Text.assemble((text, style), (f"[{segment.value:+z.2f}]" if segment.is_annotated else "", "bold"))


def _print_prompts(explanation: Explanation, console: Console) -> None:
    console.print("\nThe prompts that were scored", style="bold")
    is_complete = True
    for (scorer, is_counted), run in groupby(group_prompts(explanation.prompts), key=lambda group: group[:2]):
        console.print(scorer if is_counted else f"{scorer} (for this explanation alone)")
        groups = list(run)
        is_complete &= len(groups) <= _MAX_GROUPS_PER_SCORER
        for group in groups[:_MAX_GROUPS_PER_SCORER]:
            for side, texts in zip(group.side_names, (group.prefixes, group.suffixes), strict=True):
                line, half = " or ".join(map(quote_verbatim, texts)), _MAX_PROMPT_LENGTH // 2
                if len(line) > _MAX_PROMPT_LENGTH:
                    line, is_complete = f"{line[:half]} […] {line[-half:]}", False
                console.print(Text.assemble((f"  {side} ", "dim"), to_plain_text(line)), soft_wrap=True)
    if not is_complete:
        console.print("Some are cut or left out here. --json gives them all, whole.", style="dim")
