"""The detector for dates that leak the target in combination with other columns.

For retained customers, the sign-up date plus the tenure is the export date. For churned customers it is earlier. Such
a date is almost exactly a linear function of the other columns in one class and not in the other, so the absolute
residual of that regression predicts the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from churnlab.data.ranking import Ranking
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.detectors import Detection, DetectorRegistry, detect_at_least

MAX_ROW_COUNT, MAX_REGRESSOR_COUNT = 6_000, 150  # time budget
MIN_CLASS_SIZE = 20  # heuristic: with fewer rows, the AUC is too noisy
MAX_ONE_HOT_LEVELS = 12  # enough for the names of months
MIN_ROWS_PER_REGRESSOR = 3  # heuristic, against overfitting; in each of the two folds of a class
MAX_RELATIVE_RESIDUAL = 0.1  # heuristic for an almost exact fit: median absolute residual / median absolute deviation
MIN_RESIDUAL_AUC = 0.7  # heuristic: without leakage, both classes have the same residuals and the AUC is 0.5
RIDGE_PENALTY = 1e-6  # only keeps the Gram matrix invertible


@dataclass(frozen=True)
class DateRegressors:
    """Standardised numeric columns and one-hot encoded levels."""

    values: Array  # shape (regressors, rows)
    columns: Array  # the name of each regressor's source column
    is_one_hot: Array

    @staticmethod
    def from_batch(batch: RowBatch, names: Sequence[str]) -> DateRegressors:
        """Encode the columns `names` of `batch`."""
        encoded = [(name, regressor) for name in names for regressor in _encode_column(batch.columns[name])]
        values = np.array([regressor for _, regressor in encoded], float).reshape(len(encoded), batch.size)
        is_one_hot = np.array([regressor.dtype == bool for _, regressor in encoded], bool)
        return DateRegressors(values, np.array([name for name, _ in encoded], str), is_one_hot)

    def select(self, row_mask: Array, excluded_columns: Sequence[str]) -> DateRegressors:
        """Return the rows in `row_mask` of the regressors that do not come from `excluded_columns`."""
        is_kept = ~np.isin(self.columns, excluded_columns)
        values = self.values[is_kept].compress(row_mask, axis=1)
        return DateRegressors(values, self.columns[is_kept], self.is_one_hot[is_kept])

    def build_design_matrix(self, days: Array, class_indices: Array) -> Array:
        """Return an intercept and as many regressors as the rows `class_indices` support, in shape (terms, rows).

        Numeric regressors come first, by descending absolute covariance with `days` in those rows.
        """
        centered = np.zeros(len(days))
        centered[class_indices] = days[class_indices] - days[class_indices].mean()
        order = np.argsort(np.where(self.is_one_hot, 1, -np.abs(self.values @ centered)), kind="stable")
        regressor_count = min(MAX_REGRESSOR_COUNT, len(class_indices) // (2 * MIN_ROWS_PER_REGRESSOR))
        return np.vstack([np.ones(len(days)), self.values[order[:regressor_count]]])


def _encode_column(values: ColumnValues) -> list[Array]:
    if isinstance(values, CategoricalArray):
        level_count = len(values.levels)
        return [values.codes == code for code in range(1, level_count)] if level_count <= MAX_ONE_HOT_LEVELS else []
    numbers = values[~np.isnan(values)]
    return [np.nan_to_num((values - numbers.mean()) / numbers.std())] if numbers.size and numbers.std() else []


@dataclass(frozen=True)
class DateSample:
    """The rows in which a date column is not missing, with the other features as regressors."""

    days: Array
    label: Array
    regressors: DateRegressors


DATE_LEAKAGE_DETECTORS = DetectorRegistry[DateSample]()


def detect_date_leakage(sample: RowBatch, features: Sequence[str], dates: Sequence[str]) -> dict[str, ScreeningResult]:
    """Return the result of each column in `dates` that leaks the target together with the other `features`.

    `features` include `dates`. An excluded date is no regressor for later ones, so a date that leaked only through it
    is kept.
    """
    if not dates:
        return {}
    batch = sample.sample(MAX_ROW_COUNT)
    regressors = DateRegressors.from_batch(batch, features)
    results: dict[str, ScreeningResult] = {}
    for name in dates:
        days = batch.get_numeric(name)
        has_date = ~np.isnan(days)
        column = DateSample(days[has_date], batch.label[has_date], regressors.select(has_date, [name, *results]))
        if result := DATE_LEAKAGE_DETECTORS.run(column):
            results[name] = result
    return results


@DATE_LEAKAGE_DETECTORS.register(
    "date_residual_auc",
    ExclusionReason.TARGET_LEAKAGE,
    "a leak: together with other columns, it tells who left (AUC {statistic:.2f})",
)
def _detect_date_residual_auc(column: DateSample) -> Detection | None:
    return detect_at_least(max(_compute_residual_auc(column, class_label) for class_label in (0, 1)), MIN_RESIDUAL_AUC)


def _compute_residual_auc(column: DateSample, class_label: int) -> float:
    """Return the ROC AUC with which the absolute residual, in whole days, identifies the other class.

    The least-squares regression is fitted to the class `class_label`, and cross-fitted on two folds so that every
    residual is out of sample. The result is 0 unless the fit is almost exact in that class.
    """
    days, label = column.days, column.label
    class_indices = np.flatnonzero(label == class_label)
    if min(len(class_indices), len(label) - len(class_indices)) < MIN_CLASS_SIZE:
        return 0.0
    design = column.regressors.build_design_matrix(days, class_indices)
    centered, residuals = days - days.mean(), np.empty(len(label))
    is_first_fold = np.arange(len(label)) % 2 == 0
    for is_training in (is_first_fold, ~is_first_fold):
        indices = class_indices[is_training[class_indices]]
        gram = design[:, indices] @ design[:, indices].T + RIDGE_PENALTY * np.eye(len(design))
        coefficients = np.linalg.solve(gram, design[:, indices] @ centered[indices])
        residuals[~is_training] = np.abs(centered - coefficients @ design)[~is_training]
    median_absolute_deviation = np.median(np.abs(days[class_indices] - np.median(days[class_indices])))
    if np.median(residuals[class_indices]) >= MAX_RELATIVE_RESIDUAL * median_absolute_deviation:
        return 0.0
    return Ranking(label != class_label, np.round(residuals)).compute_roc_auc()
