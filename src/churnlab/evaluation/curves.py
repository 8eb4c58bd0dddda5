"""ROC, precision-recall, gains and calibration curves, downsampled so that each point aggregates several rows."""

from collections.abc import Callable

import numpy as np

from churnlab.data.ranking import Ranking
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array
from churnlab.evaluation.metrics import HeldOutPredictions, compute_wilson_interval
from churnlab.evaluation.plot_data import (
    CalibrationPoint,
    ClassName,
    ConfusionCell,
    Curves,
    GainsPoint,
    PrecisionPoint,
    RocPoint,
)

MAX_CURVE_POINTS = 200  # heuristic: enough for a smooth line at a figure's width
MAX_CALIBRATION_BINS = 10  # deciles, by convention
MIN_CALIBRATION_BIN_SIZE = 10  # rows; heuristic: a rate over fewer is uninformative


def compute_curves(predictions: HeldOutPredictions, threshold: float) -> Curves:
    """Return the data of every performance plot. `threshold` applies to the confusion matrix."""
    ranking = predictions.ranking
    indices = select_curve_indices(ranking)
    row_counts = take_from_origin(ranking.row_counts, indices)
    true_positives = take_from_origin(ranking.positive_counts, indices)
    false_positives = take_from_origin(ranking.negative_counts, indices)
    recall = true_positives / true_positives[-1]
    precision = true_positives[1:] / row_counts[1:]  # undefined at the origin
    return Curves(
        roc=to_points(RocPoint, false_positives / false_positives[-1], recall),
        precision_recall=to_points(PrecisionPoint, recall[1:], precision),
        gains=to_points(GainsPoint, row_counts / row_counts[-1], recall),
        calibration=compute_calibration_curve(predictions),
        confusion=_to_confusion_cells(predictions.compute_confusion_matrix(threshold)),
    )


def compute_calibration_curve(
    predictions: HeldOutPredictions, min_bin_size: int = MIN_CALIBRATION_BIN_SIZE
) -> list[CalibrationPoint]:
    """Return the mean prediction and the observed rate in equal-frequency bins, lowest risk first."""
    ascending_order = predictions.ranking.order[::-1]
    bin_count = np.clip(predictions.batch.size // min_bin_size, 1, MAX_CALIBRATION_BINS)
    points = []
    for indices in np.array_split(ascending_order, bin_count):
        predicted = float(predictions.probability[indices].mean())
        observed = float(predictions.label[indices].mean())
        low, high = compute_wilson_interval(observed, len(indices))
        points.append(CalibrationPoint(predicted, observed, low, high, len(indices)))
    return points


def select_curve_indices(ranking: Ranking) -> Array:
    """Return indices into the ranking's cumulative counts, evenly spaced in row share + churner share.

    They are at least MIN_GROUP_SIZE rows apart, so that no step of a curve reveals one customer's outcome.
    """
    total_rows = ranking.row_counts[-1]
    path_lengths = ranking.row_counts / total_rows + ranking.positive_counts / max(ranking.positive_counts[-1], 1)
    grid = np.linspace(0, path_lengths[-1], MAX_CURVE_POINTS + 1)[1:]
    candidates = np.unique(np.searchsorted(path_lengths, grid))
    indices, previous_row_count = [], 0
    for index in candidates[:-1].tolist():
        if previous_row_count + MIN_GROUP_SIZE <= ranking.row_counts[index] <= total_rows - MIN_GROUP_SIZE:
            indices.append(index)
            previous_row_count = ranking.row_counts[index]
    return np.array([*indices, len(path_lengths) - 1])


def take_from_origin(cumulative: Array, indices: Array) -> Array:
    """Return 0 followed by `cumulative[indices]`, so that a curve starts at the origin."""
    return np.append(0, cumulative[indices])


def to_points[Point](point_type: Callable[[float, float], Point], x_values: Array, y_values: Array) -> list[Point]:
    """Return a `point_type` for each pair of coordinates."""
    return [point_type(x, y) for x, y in zip(x_values.tolist(), y_values.tolist(), strict=True)]


def _to_confusion_cells(matrix: Array) -> list[ConfusionCell]:
    """Return the true positives, false negatives, false positives and true negatives, in that order."""
    labels: dict[ClassName, int] = {"churn": 1, "stay": 0}
    cells = []
    for actual, row in labels.items():
        for predicted, column in labels.items():
            count = matrix[row, column]
            cells.append(ConfusionCell(actual, predicted, int(count), float(count / matrix[row].sum())))
    return cells
