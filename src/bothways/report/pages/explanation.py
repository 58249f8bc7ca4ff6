"""The page of `bothways explain`."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from bothways.explanation.channel import OFF_SHORTLIST, WORDS
from bothways.explanation.explanation import Explanation
from bothways.inference.quantity import FORMULAS
from bothways.report import explanation as view
from bothways.report.highlighting import MIN_COLOURED_STRENGTH, build_highlightings, find_leading_word, rank_omissions
from bothways.report.pages import charts
from bothways.report.pages.charts import BLUE, GREY, INK, VERMILION
from bothways.report.pages.page import Page

_MAX_LABELS, _MAX_PROMPT_GROUPS = 8, 40


def build_page(explanation: Explanation) -> Page:
    highlightings, components = build_highlightings(explanation), view.get_nonzero_components(explanation)
    omissions, prompt_groups = rank_omissions(explanation), list(view.group_prompts(explanation.prompts))
    # The headline names words only if their values account for the margin.
    names_words = explanation.left_out == "words" or (
        not omissions and highlightings and explanation.words_share >= 0.5
    )
    values = {
        "explanation": explanation,
        "get_contrast_name": partial(view.get_contrast_name, explanation),
        "contrast_probability": view.get_contrast_probability(explanation),
        "word_for": find_leading_word(highlightings[0], 1) if names_words else None,
        "word_against": find_leading_word(highlightings[0], -1) if names_words else None,
        "occlusion_caveat": view.OCCLUSION_CAVEAT,
        "highlightings": highlightings,
        "note_sentences": [f"{note[0].upper()}{note[1:].rstrip('.')}." for note in explanation.notes],
        "min_coloured_strength": MIN_COLOURED_STRENGTH,
        "word_share": view.describe_word_share(explanation),
        "labels": view.select_labels(explanation, _MAX_LABELS),
        "uses_channel": any(name == WORDS or name.endswith(OFF_SHORTLIST) for name in components),
        "formulas": FORMULAS,
        "components": [(name, value, view.describe_component(name)) for name, value in components.items()],
        "omissions": omissions[: view.MAX_DISPLAYED_OMISSIONS],
        "prompt_groups": prompt_groups[:_MAX_PROMPT_GROUPS],
        "hidden_group_count": max(len(prompt_groups) - _MAX_PROMPT_GROUPS, 0),
        "chart": charts.render_chart(
            partial(_plot_waterfall, components, explanation.label, view.get_contrast_name(explanation)),
            "The parts of the margin as bars, each starting where the one before it ended.",
            1.35 + 0.34 * len(components),
        ),
    }
    return Page("explanation.html", "Explanation", explanation.model, "bothways.explain", values)


def _plot_waterfall(components: dict[str, float], label: str, contrast_name: str, axes: Axes) -> None:
    ends = np.cumsum([0, *components.values()])
    starts, widths = np.append(ends[:-1], 0), np.append(np.diff(ends), ends[-1])
    rows = np.arange(len(widths))
    colours = [*(BLUE if width > 0 else VERMILION for width in widths[:-1]), INK]
    axes.barh(rows, widths, 0.6, starts, color=colours)
    axes.vlines(ends[1:], rows[:-1] - 0.3, rows[1:] + 0.3, color=GREY, linewidth=0.7)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for row, start, width in zip(rows, starts, widths, strict=True):
        text, position = f"{width:+z.2f}".replace("-", "\N{MINUS SIGN}"), (max(start, start + width), row)
        axes.annotate(text, position, (4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set_yticks(rows, [*(charts.format_label(name, 16) for name in components), "margin"], color=INK)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    extent = max(np.ptp(ends), 0.1)
    axes.set(xlim=(ends.min() - 0.04 * extent, ends.max() + 0.22 * extent), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"nats, for {charts.format_label(label, 24)}\nagainst {charts.format_label(contrast_name, 24)}")
