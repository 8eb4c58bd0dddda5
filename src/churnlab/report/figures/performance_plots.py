"""Plots of classification performance, solver convergence and campaign profit."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from churnlab.evaluation.explanation import CallListReach
from churnlab.evaluation.findings import CampaignEstimate
from churnlab.evaluation.plot_data import (
    CalibrationPoint,
    ConfusionCell,
    CostPoint,
    GainsPoint,
    PrecisionPoint,
    RocPoint,
)
from churnlab.report.phrasing import format_per_thousand, format_percent
from churnlab.report.style import (
    BLUE,
    GREY,
    MAX_TICK_INTERVALS,
    MUTED_COLOR,
    PERCENT_FORMATTER,
    RED,
    TEXT_COLOR,
    add_legend_below,
    create_axes,
    create_percent_axes,
)

ROC_AXIS_LABELS = "Stayers flagged by mistake", "Leavers caught"
CALIBRATION_AXIS_LABELS = "Predicted risk", "Share who left"
CALIBRATION_LIMIT_FACTOR = 1.1  # the axis limit, relative to the highest plotted value
MIN_CELL_OPACITY, CELL_OPACITY_RANGE = 0.06, 0.5  # keeps the text of the darkest confusion cell legible
MARKER_STEP_LIMIT = 30  # with this many steps or more, markers would overlap


def plot_roc(points: Sequence[RocPoint], auc: float) -> Axes:
    """Return the ROC curve, annotated with `auc`."""
    axes = create_percent_axes(*ROC_AXIS_LABELS)
    axes.plot([point.false_positive_rate for point in points], [point.true_positive_rate for point in points])
    axes.text(0.97, 0.06, f"AUC {auc:.2f}", ha="right", color=BLUE, weight="bold")
    return axes


def plot_precision_recall(points: Sequence[PrecisionPoint], base_rate: float, average_precision: float) -> Axes:
    """Return the precision-recall curve, with a dashed line at `base_rate`, the precision of a random ranking."""
    axes = create_percent_axes("Leavers caught (recall)", "Flagged who left (precision)", diagonal=False)
    axes.axhline(base_rate, color=GREY, linestyle="--", linewidth=1)
    axes.plot([point.recall for point in points], [point.precision for point in points])
    axes.text(0.97, 0.93, f"Average precision {average_precision:.2f}", ha="right", color=BLUE, weight="bold")
    return axes


def plot_calibration(points: Sequence[CalibrationPoint]) -> Axes:
    """Return a reliability diagram: each bin's observed rate and its interval against the mean prediction."""
    predicted = [point.predicted for point in points]
    lower_bounds = [point.low for point in points]
    upper_bounds = [point.high for point in points]
    upper_limit = min(1, CALIBRATION_LIMIT_FACTOR * max(upper_bounds + predicted))
    axes = create_percent_axes(*CALIBRATION_AXIS_LABELS, upper_limit)
    axes.vlines(predicted, lower_bounds, upper_bounds, color=BLUE, linewidth=1.2)
    axes.plot(predicted, [point.observed for point in points], "o", markersize=5, clip_on=False)
    return axes


def plot_gains(
    points: Sequence[GainsPoint], quoted_lists: Sequence[CallListReach], recommended_list: CallListReach | None
) -> Axes:
    """Return the cumulative gains curve, with a marker at `recommended_list` if it is given.

    `quoted_lists` are the call lists that the page quotes. They are added to `points`, which is downsampled, so that
    the curve agrees with the text.
    """
    axes = create_percent_axes("Customers called, riskiest first", "Leavers reached")
    call_lists = [*quoted_lists, recommended_list] if recommended_list else quoted_lists
    coordinates = [(point.share_contacted, point.share_of_churners) for point in points]
    coordinates += [(call_list.contacted_share, call_list.recall) for call_list in call_lists]
    axes.plot(*zip(*sorted(coordinates), strict=True))
    if recommended_list:
        _mark_operating_point(axes, recommended_list.contacted_share, recommended_list.recall)
    return axes


def plot_confusion_matrix(cells: Sequence[ConfusionCell]) -> Axes:
    """Return the confusion matrix, with actual classes as rows. A cell is shaded by its share of the row."""
    axes = create_axes()
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    for cell in cells:
        row, class_name = (0, "leavers") if cell.actual == "churn" else (1, "stayers")
        column = 0 if cell.predicted == "churn" else 1
        color = to_rgba(BLUE, MIN_CELL_OPACITY + CELL_OPACITY_RANGE * cell.share)
        corner = column - 0.49, row - 0.485  # Slightly less than a unit square leaves a gap between cells.
        axes.add_patch(Rectangle(corner, 0.98, 0.97, facecolor=color))
        axes.text(column, row, f"{cell.count:,}", ha="center", size=16, weight="bold")
        axes.text(column, row + 0.2, f"{cell.share:.0%} of {class_name}", ha="center")
    axes.set(xlim=(-0.5, 1.5), ylim=(1.5, -0.5))
    axes.set_xticks([0, 1], ["Predicted to leave", "Predicted to stay"])
    axes.set_yticks([0, 1], ["Left", "Stayed"])
    return axes


def plot_cost_curve(points: Sequence[CostPoint], x_label: str) -> Axes:
    """Return the solver's objective per row against the iteration."""
    axes = create_axes()
    marker = "o" if len(points) < MARKER_STEP_LIMIT else ""
    axes.plot([point.step for point in points], [point.cost for point in points], marker=marker, markersize=4)
    axes.xaxis.set_major_locator(MaxNLocator(MAX_TICK_INTERVALS, integer=True))
    axes.set(xlabel=x_label, ylabel="Cost per row")
    return axes


def plot_profit(campaign: CampaignEstimate, recommended_list: CallListReach) -> Axes:
    """Return the profit curve of each save-rate scenario, with a marker at `recommended_list`."""
    axes = create_axes(left_margin=0.9)  # Large sums have wide tick labels.
    scenario_styles = [
        (campaign.pessimistic, GREY, ":", 1.3),
        (campaign.planned, BLUE, "-", 2),
        (campaign.optimistic, MUTED_COLOR, "--", 1.3),
    ]
    for scenario, color, line_style, line_width in scenario_styles:
        shares = [point.share_contacted for point in scenario.curve]
        profits = [point.profit_per_1000 for point in scenario.curve]
        label = f"{format_percent(scenario.save_rate)} saved"
        axes.plot(shares, profits, line_style, color=color, linewidth=line_width, label=label)
    _mark_operating_point(axes, recommended_list.contacted_share, campaign.planned.profit_per_1000)
    axes.axhline(0, color=TEXT_COLOR, linewidth=0.8)
    axes.set(xlabel="Customers called, best prospects first", ylabel="Profit per 1,000 customers", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PERCENT_FORMATTER)
    return add_legend_below(axes, axes.lines[: len(scenario_styles)])


def _mark_operating_point(axes: Axes, contacted_share: float, y: float) -> None:
    axes.plot(contacted_share, y, "o", color=RED, markersize=7, zorder=4, clip_on=False)
    axes.annotate(
        f"Call {format_per_thousand(contacted_share)} of 1,000",
        (contacted_share, y),
        (0, -19),
        textcoords="offset points",
        ha="left" if contacted_share < 0.4 else "center" if contacted_share < 0.8 else "right",
        color=RED,
        weight="bold",
        bbox={"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.8},
    )
