"""Matplotlib figures rendered as inline SVG images, in one style."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, StrMethodFormatter
from rich.cells import cell_len, set_cell_size

from bothways.models.protocols import FloatArray
from bothways.terminal import escape_controls

# Okabe and Ito's blue and vermilion, which are colour-blind safe. style.css uses the same values.
BLUE, VERMILION, INK, GREY, _LIGHT_GREY = "#0072b2", "#d55e00", "#1c2530", "#5b6673", "#e3e7ec"
_NARROW_WIDTH, _WIDE_WIDTH = 4.1, 8.6  # inches: a phone or half a page, and a whole page
_INVALID_IN_XML = dict.fromkeys([0xFFFE, 0xFFFF], "\ufffd")
_STYLE = {
    # The browser renders the glyphs, so text in every script is shaped correctly. Dollar signs are not mathtext.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "bothways",
    "font.size": 10,
    "font.sans-serif": ["Segoe UI", "Helvetica Neue", "Arial", "Noto Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _LIGHT_GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
    "savefig.dpi": 200,
}


class Chart(NamedTuple):
    """A chart as data URLs. Inside <img>, an SVG cannot run scripts, and shares no ids or styles with the page."""

    description: str  # the alt text
    narrow_url: str
    wide_url: str | None


def render_chart(plot: Callable[[Axes], None], description: str, height: float, *, is_wide: bool = False) -> Chart:
    """Call `plot` on empty axes. If `is_wide`, also render a full-width image for large screens."""
    return Chart(
        description,
        _render_data_url(plot, _NARROW_WIDTH, height),
        _render_data_url(plot, _WIDE_WIDTH, height) if is_wide else None,
    )


def format_label(text: str, max_width: int = 26) -> str:
    """Return untrusted `text` as one line, isolated for bidirectional layout and truncated to `max_width` cells."""
    label = escape_controls(text[: 8 * max_width]).translate(_INVALID_IN_XML)
    label = label if cell_len(label) <= max_width else f"{set_cell_size(label, max_width - 1).rstrip()}…"
    return label if label.isascii() else f"\N{FIRST STRONG ISOLATE}{label}\N{POP DIRECTIONAL ISOLATE}"


def add_legend(axes: Axes, column_count: int = 2) -> None:
    """Add a legend above the axes. `column_count` is the number of entries per line in the narrow image."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside upper right", ncols=3 * column_count if is_wide(axes) else column_count)


def is_wide(axes: Axes) -> bool:
    """Return whether `axes` belong to the full-width image."""
    figure = axes.get_figure(root=True)
    return figure is not None and figure.get_figwidth() == _WIDE_WIDTH


def set_percent_ticks(*axis_list: Axis) -> None:
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:zg}%"))


def plot_histogram(axes: Axes, counts: FloatArray, edges: FloatArray, y_label: str) -> None:
    axes.bar(edges[:-1], counts, edges[1:] - edges[:-1], align="edge", color=BLUE, edgecolor="white", linewidth=0.6)
    axes.set_ylabel(y_label)
    axes.set_ylim(0, max(counts.max(), 1) * 1.05)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.grid(False, axis="x")


def _render_data_url(plot: Callable[[Axes], None], width: float, height: float) -> str:
    buffer = io.BytesIO()
    # The user's own settings, such as text.usetex, neither apply nor change.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(width, height), layout="constrained")
        plot(figure.add_subplot())
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
