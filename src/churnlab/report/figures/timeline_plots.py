"""Plots of the churn rate over time and of retention by tenure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from churnlab.data.formatting import format_day
from churnlab.data.timeline import RetentionPoint, Timeline
from churnlab.report.phrasing import describe_horizon
from churnlab.report.style import GREY, PERCENT_FORMATTER, RED, create_axes

DATE_TICK_COUNT = 4  # the number of ISO dates that fit side by side
DATE_MARGIN = 0.08  # fraction of the date range added at each end, for half of a tick label
Y_LIMIT_FACTOR = 1.1  # the axis limit, relative to the highest rate


def plot_churn_over_time(timeline: Timeline) -> Axes:
    """Return each snapshot's churn rate, with the test snapshot marked and a dashed line at the recent rate."""
    days = [snapshot.day for snapshot in timeline.snapshots]
    rates = [snapshot.leavers / snapshot.customers for snapshot in timeline.snapshots]
    test_point = days[-1], rates[-1]
    axes = create_axes()
    axes.plot(days, rates, marker="o", markersize=3.5)
    axes.plot(*test_point, "D", color=RED, markersize=7)
    axes.axhline(timeline.churn_rate, color=GREY, linestyle="--", linewidth=1, zorder=1)
    background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.annotate(
        "Test", test_point, (8, 0), textcoords="offset points", va="center", color=RED, weight="bold", bbox=background
    )
    ticks = np.unique(np.linspace(days[0], days[-1], DATE_TICK_COUNT).round())
    axes.set_xticks(ticks, [format_day(day) for day in ticks])
    y_label = f"{'No purchase' if timeline.from_purchases else 'Left'} {describe_horizon(timeline)}"
    axes.set(xlabel="Snapshot", ylabel=y_label, xmargin=DATE_MARGIN, ylim=(0, min(Y_LIMIT_FACTOR * max(rates), 1)))
    axes.yaxis.set_major_formatter(PERCENT_FORMATTER)
    return axes


def plot_retention(points: Sequence[RetentionPoint], x_label: str, y_label: str) -> Axes:
    """Return the share of customers retained against tenure in days."""
    axes = create_axes()
    axes.plot([point.days for point in points], [point.share for point in points], clip_on=False)
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, points[-1].days), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PERCENT_FORMATTER)
    return axes
