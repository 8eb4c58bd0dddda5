"""Charts that compare the experiments of one group."""

from math import isfinite
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from churnlab.core.config import format_setting
from churnlab.evaluation.model_comparison import (
    SPLIT_PARAMS,
    ComparisonGroup,
    ComparisonStatus,
    Experiment,
    find_differing_params,
)
from churnlab.evaluation.plot_data import CalibrationPoint, RocPoint
from churnlab.report.document import Chart
from churnlab.report.figures.performance_plots import CALIBRATION_AXIS_LABELS, ROC_AXIS_LABELS
from churnlab.report.style import (
    BLUE,
    GREY,
    NUMBER_FORMATTER,
    RED,
    TEXT_COLOR,
    add_legend_below,
    create_axes,
    create_percent_axes,
    create_row_axes,
    render_chart,
    truncate_label,
    use_report_style,
)

LINE_STYLES = ["-", "--", "-.", ":"]  # one for each curve of a chart, so that curves differ without colour
MAX_LABELED_PATHS = 6  # the length of the colour cycle
MAX_PATHS = 100  # heuristic: further coefficient paths only increase the size of the page
MAX_LEGEND_WIDTH = 56  # characters that fit beside a legend handle
MIN_LOG_SCALE_RATIO = 20  # heuristic: values with a larger max / min would cluster on a linear scale
LOSS_AXIS_LABEL = "Cross-validated log loss"

type CurvePoints = list[tuple[float, float]]  # (x, y)


class ExperimentArtifacts(Protocol):
    """Reads the output files of an experiment."""

    def load_curve[Point](self, experiment: Experiment, name: str, point_type: type[Point], /) -> list[Point]:
        """Return the rows of the plot file `name`.csv as instances of `point_type`."""

    def load_coefficients(self, experiment: Experiment) -> dict[str, float]:
        """Return the standardised coefficient of each term, without the intercept."""


def build_comparison_charts(group: ComparisonGroup, artifacts: ExperimentArtifacts) -> list[Chart]:
    """Return charts of the loss against each varied parameter, the regularisation path, ROC and calibration."""
    with use_report_style():
        return [
            *_build_loss_charts(group),
            *_build_regularization_path_charts(group, artifacts),
            *_build_curve_charts(group, artifacts),
        ]


def _build_loss_charts(group: ComparisonGroup) -> list[Chart]:
    caption = (
        "The best experiment at each value. If its bar does not reach the overall best (dashed), it is worse, and "
        "orange. Small dots are the other experiments, and the star is the recommended one."
    )
    keys = [key for key in find_differing_params(group.experiments) if key not in SPLIT_PARAMS]
    return [render_chart(key, f"Log loss against {key}", caption, _plot_losses(group, key)) for key in keys]


def _build_regularization_path_charts(group: ComparisonGroup, artifacts: ExperimentArtifacts) -> list[Chart]:
    """Return one chart if any experiment differs from the best only in C, and none otherwise."""
    best = group.experiments[0]
    path_experiments = [
        experiment
        for experiment in group.experiments
        if set(find_differing_params([best, experiment])) <= {"train.C"} and isfinite(experiment.C)
    ]
    path_experiments.sort(key=lambda experiment: experiment.C)
    coefficients_by_c = {experiment.C: artifacts.load_coefficients(experiment) for experiment in path_experiments}
    if len(coefficients_by_c) < 2:
        return []
    caption = "On the standardised scale, with the other params as in the best experiment. The largest are named."
    axes, recommended = _plot_regularization_path(coefficients_by_c), group.recommended.experiment
    if recommended in path_experiments:
        axes.axvline(recommended.C, color=TEXT_COLOR, linewidth=0.8, linestyle="--")
        caption += " The dashed line is the recommended C."
    return [render_chart("paths", "Coefficients as C grows", caption, axes)]


def _build_curve_charts(group: ComparisonGroup, artifacts: ExperimentArtifacts) -> list[Chart]:
    """Return ROC and calibration charts of the recommended experiment and of others at evenly spaced ranks."""
    experiments, recommended = group.experiments, group.recommended.experiment
    indices = np.linspace(0, len(experiments) - 1, len(LINE_STYLES) - 1).astype(int)
    selected = {experiment.name: experiment for experiment in [recommended, *(experiments[index] for index in indices)]}
    roc_curves, calibration_curves = {}, {}
    for name, experiment in selected.items():
        label = f"★ {name}" if experiment is recommended else name
        roc_points = artifacts.load_curve(experiment, "roc", RocPoint)
        roc_curves[label] = [(point.false_positive_rate, point.true_positive_rate) for point in roc_points]
        calibration_points = artifacts.load_curve(experiment, "calibration", CalibrationPoint)
        calibration_curves[label] = [(point.predicted, point.observed) for point in calibration_points]
    return [
        render_chart(
            "roc",
            "ROC curves",
            "On test rows, which play no part in the ranking. Curves that overlap rank customers alike.",
            _plot_curves(create_percent_axes(*ROC_AXIS_LABELS), roc_curves),
        ),
        render_chart(
            "calibration",
            "Calibration",
            "On test rows. Near the diagonal, risks can be taken at face value.",
            _plot_curves(create_percent_axes(*CALIBRATION_AXIS_LABELS), calibration_curves),
        ),
    ]


def _plot_losses(group: ComparisonGroup, key: str) -> Axes:
    """Plot log loss against the parameter `key`: on the x axis if it is numeric, and otherwise one row per value."""
    entries = group.entries
    values = [entry.experiment.settings.get(key) for entry in entries]
    labels = [format_setting(value) for value in values]
    losses = np.array([entry.loss for entry in entries])
    # Entries are sorted best first, so the first entry with a value is the best for that value.
    is_best = np.array([labels.index(label) == index for index, label in enumerate(labels)])
    colors = np.array([RED if entry.status is ComparisonStatus.WORSE else BLUE for entry in entries])
    margins = np.array([entry.margin if isfinite(entry.margin) else entry.gap for entry in entries])
    lower_bounds, upper_bounds = (losses - margins)[is_best], (losses + margins)[is_best]
    if all(_is_finite_number(value) for value in values):
        x, y = np.array(values, float), losses
        axes = create_axes(left_margin=0.8)
        axes.set(xlabel=key, ylabel=LOSS_AXIS_LABEL)
        if 0 < MIN_LOG_SCALE_RATIO * x.min() < x.max():
            _set_log_x_scale(axes)
        axes.axhline(losses[0], color=TEXT_COLOR, linewidth=0.8, linestyle="--")
        axes.vlines(x[is_best], lower_bounds, upper_bounds, colors=list(colors[is_best]), linewidth=1.4)
    else:
        row_labels = list(dict.fromkeys(labels))
        x, y = losses, np.array([row_labels.index(label) for label in labels], float)
        axes = create_row_axes(row_labels, LOSS_AXIS_LABEL)
        axes.axvline(losses[0], color=TEXT_COLOR, linewidth=0.8, linestyle="--")
        axes.hlines(y[is_best], lower_bounds, upper_bounds, colors=list(colors[is_best]), linewidth=1.4)
    axes.scatter(x[~is_best], y[~is_best], s=9, color=colors[~is_best])
    axes.scatter(x[is_best], y[is_best], s=26, color=colors[is_best], zorder=3)
    recommended_index = entries.index(group.recommended)
    axes.plot(
        x[recommended_index], y[recommended_index], "*", color=BLUE, markersize=14, markeredgecolor="white", zorder=4
    )
    return axes


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and isfinite(value)


def _set_log_x_scale(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set(major_locator=LogLocator(numticks=7), minor_locator=NullLocator(), major_formatter=NUMBER_FORMATTER)


def _plot_regularization_path(coefficients_by_c: dict[float, dict[str, float]]) -> Axes:
    """Plot each term's coefficient against C. A term that is absent from a model has a coefficient of 0."""
    axes, c_values = create_axes(), list(coefficients_by_c)
    terms = dict.fromkeys(term for coefficients in coefficients_by_c.values() for term in coefficients)
    paths = {term: [coefficients.get(term, 0.0) for coefficients in coefficients_by_c.values()] for term in terms}
    terms_by_magnitude = sorted(paths, key=lambda term: -np.abs(paths[term]).max())
    for term in terms_by_magnitude[:MAX_LABELED_PATHS]:
        axes.plot(c_values, paths[term], linewidth=1.6, label=truncate_label(term, MAX_LEGEND_WIDTH))
    for term in terms_by_magnitude[MAX_LABELED_PATHS:MAX_PATHS]:
        axes.plot(c_values, paths[term], color=GREY, linewidth=0.6, zorder=1)
    axes.set(xlabel="C", ylabel="Coefficient")
    _set_log_x_scale(axes)
    return add_legend_below(axes, axes.lines[:MAX_LABELED_PATHS])


def _plot_curves(axes: Axes, curves: dict[str, CurvePoints]) -> Axes:
    lines = []
    for (label, points), line_style in zip(curves.items(), LINE_STYLES, strict=False):
        x, y = zip(*points, strict=True)
        lines += axes.plot(x, y, line_style, linewidth=1.6, label=truncate_label(label, MAX_LEGEND_WIDTH))
    return add_legend_below(axes, lines)
