"""The forest plot of odds ratios."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, NullLocator

from churnlab.evaluation.findings import OddsRatio
from churnlab.report.phrasing import compute_odds_per_step, format_odds_label
from churnlab.report.style import (
    BLUE,
    GREY,
    GRID_COLOR,
    MUTED_COLOR,
    NUMBER_FORMATTER,
    RED,
    TEXT_COLOR,
    create_row_axes,
)

MAX_PLOTTED_RATIO = 50  # display limit: an interval beyond this or its reciprocal is clipped and ends in an arrow
MIN_AXIS_RANGE = 0.7, 1.4  # heuristic: on a narrower axis, negligible effects would look large
AXIS_MARGIN_FACTOR = 1.15  # multiplicative, because the scale is logarithmic


def plot_odds_ratios(odds_ratios: Sequence[OddsRatio]) -> Axes:
    """Return a forest plot on a log scale. Intervals above 1 are red, those below 1 blue, and the others grey."""
    axes = create_row_axes(list(map(format_odds_label, odds_ratios)), "Odds of leaving, multiplied by")
    # Shape (term_count, 3): the estimate, the lower bound and the upper bound.
    estimates = np.clip(list(map(compute_odds_per_step, odds_ratios)), 1 / MAX_PLOTTED_RATIO, MAX_PLOTTED_RATIO)
    (values, lower_bounds, upper_bounds), rows = estimates.T, range(len(odds_ratios))
    colors = np.select([lower_bounds > 1, upper_bounds < 1], [RED, BLUE], GREY).tolist()
    for row in rows:
        axes.axhline(row, color=GRID_COLOR, linewidth=0.8, zorder=1)
    axes.hlines(rows, lower_bounds, upper_bounds, colors=colors, linewidth=1.6)
    axes.scatter(values, rows, s=26, color=colors, zorder=3, clip_on=False)
    for limit, arrow in ((1 / MAX_PLOTTED_RATIO, "<"), (MAX_PLOTTED_RATIO, ">")):
        clipped_rows = np.flatnonzero((estimates == limit).any(axis=1))
        x = [limit] * len(clipped_rows)
        axes.plot(x, clipped_rows, arrow, color=MUTED_COLOR, markersize=7, zorder=4, clip_on=False)
    axes.axvline(1, color=TEXT_COLOR, linewidth=0.8)
    x_min = min(estimates.min(), MIN_AXIS_RANGE[0]) / AXIS_MARGIN_FACTOR
    x_max = max(estimates.max(), MIN_AXIS_RANGE[1]) * AXIS_MARGIN_FACTOR
    axes.set(xscale="log", xlim=(x_min, x_max))
    axes.xaxis.set(major_locator=FixedLocator(_choose_ticks(x_max / x_min)), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(NUMBER_FORMATTER)
    return axes


def _choose_ticks(axis_ratio: float) -> list[float]:
    """Return round tick values, about five of which fall on an axis with x_max / x_min = `axis_ratio`."""
    if axis_ratio > 100:
        return [0.02, 0.1, 0.3, 1, 3, 10, 50]
    ticks = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20]
    if axis_ratio < 8:
        ticks += [0.7, 1.5]
    return ticks
