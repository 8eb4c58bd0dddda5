"""The shared style and layout of all figures.

Figures are saved as SVG with text elements, not glyph outlines, so the browser's fonts cover any script.
"""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unicodedata import east_asian_width

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from churnlab.report.document import Chart

# The Okabe–Ito palette, whose colours remain distinguishable under colour blindness.
BLUE, RED, GREEN, PINK, AMBER, SKY_BLUE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
TEXT_COLOR, MUTED_COLOR, GREY, GRID_COLOR = "#1c2430", "#56606e", "#9aa3ad", "#e4e7eb"

# Layout, in inches.
FIGURE_WIDTH = 4.6  # legible when scaled to the width of a phone
RIGHT_MARGIN, TOP_MARGIN = 0.25, 0.1  # half of the last tick label
ROW_HEIGHT = 0.37  # a label and the mark under it
WRAPPED_LINE_HEIGHT = 0.24  # added to every row if any label wraps
ROW_PLOT_MARGINS = 0.62  # the top and bottom margins together
LEGEND_LINE_HEIGHT, LEGEND_MARGIN = 0.2, 0.1

MAX_PLOT_ROWS = 12  # keeps a figure on one screen; tables list the remaining rows
MAX_TICK_INTERVALS = 5  # keeps long tick labels from overlapping
LABEL_FONT_SIZE = 9.0  # points

# Text widths, in units of one lower-case character.
MAX_LABEL_WIDTH = 64  # fits across a figure at LABEL_FONT_SIZE
EAST_ASIAN_CHARACTER_WIDTH, UPPER_CASE_CHARACTER_WIDTH = 1.8, 1.25

RC_PARAMS: dict = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, RED, GREEN, PINK, AMBER, SKY_BLUE]),
    "grid.color": GRID_COLOR,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.minor.size": 0,
    "xtick.major.pad": 5,
    "lines.linewidth": 2,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "churnlab",
}
PERCENT_FORMATTER = FuncFormatter(lambda value, _: f"{100 * value:.3g}%")
NUMBER_FORMATTER = FuncFormatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply RC_PARAMS over Matplotlib's defaults, and restore the caller's rcParams on exit.

    Figures must be both created and saved inside this context.
    """
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(RC_PARAMS)
        yield


def create_axes(height: float = 3.2, left_margin: float = 0.68, bottom_margin: float = 0.52) -> Axes:
    """Return the axes of a new figure. All arguments are in inches.

    The margins are fixed because fitting them to the text would triple the rendering time.
    """
    axes_width = FIGURE_WIDTH - left_margin - RIGHT_MARGIN
    axes_height = height - bottom_margin - TOP_MARGIN
    figure = Figure((FIGURE_WIDTH, height))
    axes = figure.add_axes(
        (left_margin / FIGURE_WIDTH, bottom_margin / height, axes_width / FIGURE_WIDTH, axes_height / height)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(MAX_TICK_INTERVALS, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(NUMBER_FORMATTER)
    return axes


def create_percent_axes(x_label: str, y_label: str, upper_limit: float = 1.0, diagonal: bool = True) -> Axes:
    """Return axes that show proportions from 0 to `upper_limit` as percentages, with y = x dashed if `diagonal`."""
    axes = create_axes()
    # The y axis is padded so that a line along its upper limit is not clipped.
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, upper_limit), ylim=(0, upper_limit * 1.02))
    axes.xaxis.set_major_formatter(PERCENT_FORMATTER)
    axes.yaxis.set_major_formatter(PERCENT_FORMATTER)
    if diagonal:
        axes.plot([0, upper_limit], [0, upper_limit], color=GREY, linestyle="--", linewidth=1)
    return axes


def create_row_axes(labels: list[str], x_label: str) -> Axes:
    """Return axes with one row for each of `labels`, at y = 0, 1, ... from the top.

    Each label is drawn above its row, where it can use the full width of the figure.
    """
    labels = list(map(_wrap_label, labels))
    row_height = ROW_HEIGHT + WRAPPED_LINE_HEIGHT * any("\n" in label for label in labels)
    axes = create_axes(ROW_PLOT_MARGINS + row_height * len(labels), left_margin=0.18)
    axes.set(xlabel=x_label, yticks=[], ylim=(len(labels) - 0.6, -0.8))
    background = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    for row, label in enumerate(labels):
        axes.text(0, row - 0.3, label, transform=axes.get_yaxis_transform(), size=LABEL_FONT_SIZE, bbox=background)
    return axes


def add_legend_below(axes: Axes, lines: Sequence[Line2D]) -> Axes:
    """Extend the figure downwards with a legend for `lines`, which therefore covers no data, and return `axes`."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    box, old_height = axes.get_position(), figure.get_figheight()
    new_height = old_height + LEGEND_LINE_HEIGHT * len(lines) + LEGEND_MARGIN
    figure.set_figheight(new_height)
    # Positions are fractions of the figure. Keep the axes' size in inches and their distance from the top.
    bottom = 1 - (1 - box.y0) * old_height / new_height
    axes.set_position((box.x0, bottom, box.width, box.height * old_height / new_height))
    figure.legend(handles=lines, loc="lower left", borderaxespad=0.2)
    return axes


def truncate_label(text: str, max_width: int) -> str:
    """Return `text` with its middle replaced by an ellipsis if it is wider than `max_width` lower-case characters.

    Keeping both ends preserves a column's name and its level. Tables show the full text.
    """
    if _estimate_text_width(text) <= max_width:
        return text
    end_length = max_width // 2
    # The ellipsis takes the width of one character.
    while end_length > 1 and _estimate_text_width(text[:end_length] + text[-end_length:]) >= max_width - 1:
        end_length -= 1
    return f"{text[:end_length]}…{text[-end_length:]}"


def _wrap_label(label: str) -> str:
    """Break a label wider than MAX_LABEL_WIDTH into two lines, at the space nearest its middle."""
    if _estimate_text_width(label) <= MAX_LABEL_WIDTH:
        return label
    space_indices = [index for index, character in enumerate(label) if character == " "] or [len(label) // 2]
    break_index = min(space_indices, key=lambda index: abs(index - len(label) / 2))
    lines = label[:break_index], label[break_index:]
    return "\n".join(truncate_label(line.strip(), MAX_LABEL_WIDTH) for line in lines)


def _estimate_text_width(text: str) -> float:
    return sum(_estimate_character_width(character) for character in text)


def _estimate_character_width(character: str) -> float:
    if east_asian_width(character) in ("W", "F"):
        return EAST_ASIAN_CHARACTER_WIDTH
    return UPPER_CASE_CHARACTER_WIDTH if character.isupper() else 1


def render_chart(name: str, title: str, caption: str, axes: Axes) -> Chart:
    """Return a Chart that holds the figure of `axes` as SVG. `name` is the stem of its file."""
    return Chart(name, title, caption, to_svg(axes))


def to_svg(axes: Axes) -> str:
    """Return the figure of `axes` as SVG, without date or version metadata, so that the output is reproducible."""
    buffer = io.StringIO()
    assert isinstance(axes.figure, Figure)
    with warnings.catch_warnings():
        # The browser renders the text, so glyphs that Matplotlib's font lacks do not matter.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        axes.figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return buffer.getvalue()
