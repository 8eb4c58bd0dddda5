"""Plots of segments, feature importance, feature effects and interactions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from churnlab.core.text import pluralize
from churnlab.evaluation.explanation import MISSING_BIN_NAME, Driver, DriverImportance, HeatMap, Segment
from churnlab.report.phrasing import format_percent
from churnlab.report.style import (
    BLUE,
    MUTED_COLOR,
    PERCENT_FORMATTER,
    SKY_BLUE,
    TEXT_COLOR,
    create_axes,
    create_row_axes,
    truncate_label,
)

# The number of characters that fit in each position.
MAX_BIN_NAME_WIDTH = 36  # before a bin's rate and row count
MAX_AXIS_LABEL_WIDTH = 50  # under a figure
NARROW_MARGIN_WIDTH, WIDE_MARGIN_WIDTH = 11, 18  # in the left margin of a heat map
MAX_TOTAL_TICK_LABEL_WIDTH = 42  # side by side under a heat map; longer labels are rotated

RISK_COLORMAP = LinearSegmentedColormap.from_list("risk", ["#fdf3ea", "#ee8a45"])  # light enough for dark text


def plot_segments(segments: Sequence[Segment], base_rate: float, x_label: str) -> Axes:
    """Return a bar chart of each segment's churn rate, with a dashed line at the overall `base_rate`."""
    names = [segment.segment for segment in segments]
    rates = [segment.churn_rate for segment in segments]
    axes = _plot_bars(names, rates, [format_percent(rate) for rate in rates], x_label, x_max=1.15 * max(rates))
    axes.xaxis.set_major_formatter(PERCENT_FORMATTER)
    axes.axvline(base_rate, color=TEXT_COLOR, linestyle="--", linewidth=1, zorder=1.5)
    return axes


def plot_importance(importances: Sequence[DriverImportance]) -> Axes:
    """Return a bar chart of `importances`, which must be sorted in descending order, in percentage points."""
    names = [entry.feature for entry in importances]
    percentage_points = [100 * entry.importance for entry in importances]
    decimals = 1 if percentage_points[0] > 1 else 2
    annotations = [f"{value:.{decimals}f}" for value in percentage_points]
    x_max = 1.12 * percentage_points[0]
    return _plot_bars(names, percentage_points, annotations, "Percentage points of risk", x_max)


def plot_driver(driver: Driver, row_noun: str, x_label: str, x_max: float) -> Axes:
    """Return a plot with a bar for the observed churn rate of each bin and a dot for the model's adjusted risk.

    The dots of an ordered feature are joined, except for the bin of missing values. `row_noun` is the unit of the
    counts in the labels, and `x_max` lets several plots share a scale.
    """
    bins = driver.bins
    labels = [
        f"{truncate_label(value_bin.name, MAX_BIN_NAME_WIDTH)}: "
        f"{format_percent(value_bin.rate)} of {pluralize(value_bin.rows, row_noun)}"
        for value_bin in bins
    ]
    axes = create_row_axes(labels, x_label)
    axes.barh(range(len(bins)), [value_bin.rate for value_bin in bins], height=0.34, color=SKY_BLUE)
    risks = [value_bin.risk for value_bin in bins]
    ordered_count = sum(value_bin.name != MISSING_BIN_NAME for value_bin in bins) if driver.is_ordered else 0
    axes.plot(risks[:ordered_count], range(ordered_count), color=TEXT_COLOR, linewidth=1)
    axes.plot(risks, range(len(bins)), "o", color=TEXT_COLOR, markersize=5, zorder=4, clip_on=False)
    axes.set_xlim(0, min(x_max, 1))
    axes.xaxis.set_major_formatter(PERCENT_FORMATTER)
    return axes


def plot_heat_map(interaction: HeatMap) -> Axes:
    """Return a heat map of the churn rate by the bins of two features. A cell without a rate is left empty."""
    (y_name, x_name), rates = interaction.names, np.array(interaction.rates, float)
    y_labels, x_labels = interaction.bin_names
    needs_rotation = not _are_within_width(x_labels, MAX_TOTAL_TICK_LABEL_WIDTH // len(x_labels))
    left_margin = 1.15 if _are_within_width(y_labels, NARROW_MARGIN_WIDTH) else 1.65
    bottom_margin = 1.15 if needs_rotation else 0.52
    axes = create_axes(bottom_margin + 0.23 + 0.4 * len(y_labels), left_margin, bottom_margin)
    axes.pcolormesh(rates, cmap=RISK_COLORMAP, vmin=0, edgecolors="white", linewidth=1.5)
    for row, column in np.argwhere(~np.isnan(rates)).tolist():
        axes.text(column + 0.5, row + 0.5, format_percent(rates[row, column]), ha="center", va="center", size=9)
    for axis, labels in ((axes.yaxis, y_labels), (axes.xaxis, x_labels)):
        tick_labels = [truncate_label(label, WIDE_MARGIN_WIDTH) for label in labels]
        axis.set_ticks(np.arange(len(labels)) + 0.5, tick_labels, size=8)
    if needs_rotation:
        for tick_label in axes.get_xticklabels():
            tick_label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    axes.set(xlabel=truncate_label(x_name, MAX_AXIS_LABEL_WIDTH), ylabel=truncate_label(y_name, 5 * len(y_labels) + 4))
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    return axes


def _plot_bars(labels: list[str], values: list[float], annotations: list[str], x_label: str, x_max: float) -> Axes:
    """Plot horizontal bars. `x_max` must leave space for the annotation after the longest bar."""
    axes = create_row_axes(labels, x_label)
    axes.barh(range(len(values)), values, height=0.34, color=BLUE)
    for row, (value, text) in enumerate(zip(values, annotations, strict=True)):
        axes.annotate(text, (value, row), (4, 0), textcoords="offset points", va="center", size=8.5, color=MUTED_COLOR)
    axes.set_xlim(0, x_max or 1)
    return axes


def _are_within_width(labels: list[str], max_width: int) -> bool:
    return all(truncate_label(label, max_width) == label for label in labels)
