"""Detectors for temporal leakage: columns of an export whose values were different on past snapshot dates.

An export holds current values for retained customers, and the values of the last day for churned customers.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnlab.data import lexicon
from churnlab.data.ranking import compute_ranks
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.cohort_effects import (
    MIN_CLASS_SIZE,
    SpellOutcomes,
    assign_quantile_bins,
    detect_vanishing_cohort_effect,
    has_cohort_effect,
)
from churnlab.screening.detectors import Detection, DetectorRegistry, detect_above, detect_at_least, detect_below
from churnlab.screening.exit_effects import ChangeCause, LaterChange, find_later_change

BIN_COUNT = 10  # deciles
MIN_EXPLAINED_VARIANCE = 0.5  # heuristic: the column determines most of the variance of a time variable
MIN_TREND_Z = 4  # two-sided p < 1e-4, as one test runs for each column

MAX_RELATIVE_INTERCEPT = 0.35  # heuristic, relative to the mean: a count starts at zero, and a price does not
TREND_TENURE_QUANTILE = 0.75  # heuristic: growth may saturate at the longest tenures
WINSORIZING_QUANTILE = 0.99  # convention

# Heuristic. New customers are compared with those who started just before them, on similar terms.
NEW_TENURE_DAYS, RECENT_TENURE_DAYS = 14, 120
MIN_WINDOW_GROUP_SIZE = 5
MAX_NEW_CUSTOMER_RATIO = 0.5  # of the others' mean; on average, new customers have had a quarter of a 30-day window
MIN_WINDOW_Z = 2.5  # one-sided p ≈ 0.006

# Heuristic shares of the customers that have one value.
MIN_CLEARED_SHARE = 0.95  # of churned customers, for zero or a missing value
MIN_OVERWRITTEN_SHARE = 0.99  # for any other value: a legitimate predictor can come near MIN_CLEARED_SHARE
MAX_RETAINED_SHARE = 0.8  # of retained customers; above it, the value is simply the default

GROWTH_DESCRIPTION = "grows with time on the books, so its past values are unknown"
RESET_DESCRIPTION = "stops or is reset when a customer leaves"
CHANGE_DESCRIPTION = "changes as customers stay on or leave, so its past values are unknown"
ACTIVITY_DESCRIPTION = "recent activity: the export shows only its last value"


@dataclass(frozen=True)
class ExportedColumn:
    """A column's value in the last row of each spell."""

    name: str
    values: ColumnValues
    spells: SpellOutcomes
    recorded_from: float

    @cached_property
    def later_change(self) -> LaterChange | None:
        return find_later_change(self.values, self.spells, self.recorded_from)


TEMPORAL_LEAKAGE_DETECTORS = DetectorRegistry[ExportedColumn]()
_register = TEMPORAL_LEAKAGE_DETECTORS.register
LEAKAGE = ExclusionReason.TEMPORAL_LEAKAGE


def detect_temporal_leakage(
    name: str, values: ColumnValues, spells: SpellOutcomes, recorded_from: float
) -> ScreeningResult | None:
    """Return why the column's exported values were not known on past dates, or None.

    `values` come from the last row of each spell, and equivalent levels of text must already be merged.
    `recorded_from` is the first day on which churn was recorded, or −inf if it always was.
    """
    return TEMPORAL_LEAKAGE_DETECTORS.run(ExportedColumn(name, values, spells, recorded_from))


@_register("tenure_proxy", LEAKAGE, GROWTH_DESCRIPTION)
def _detect_tenure_proxy(column: ExportedColumn) -> Detection | None:
    """The statistic is the share of the variance of tenure that the column explains."""
    return _detect_time_proxy(column.values, column.spells.tenures, column.spells.start_days)


@_register("running_total", LEAKAGE, GROWTH_DESCRIPTION)
def _detect_running_total(column: ExportedColumn) -> Detection | None:
    """The statistic is the intercept of retained customers' values on tenure, relative to their mean.

    A discontinued discount is also zero for new customers, but it is a cohort effect.
    """
    if isinstance(column.values, CategoricalArray):
        return None
    is_retained = ~column.spells.has_churned
    values, tenures = np.nan_to_num(column.values[is_retained]), column.spells.tenures[is_retained]
    if len(values) < MIN_CLASS_SIZE or values.min() < 0:
        return None
    is_fitted = tenures <= np.quantile(tenures, TREND_TENURE_QUANTILE)
    values, tenures = np.minimum(values[is_fitted], np.quantile(values, WINSORIZING_QUANTILE)), tenures[is_fitted]
    correlation = _compute_correlation(values, tenures)
    if correlation * np.sqrt(len(values)) <= MIN_TREND_Z:
        return None
    intercept = values.mean() - correlation * values.std() / tenures.std() * tenures.mean()
    detection = detect_below(intercept / values.mean(), MAX_RELATIVE_INTERCEPT)
    return detection if detection and not has_cohort_effect(column.values, column.spells) else None


@_register("cleared_at_churn", LEAKAGE, RESET_DESCRIPTION)
def _detect_cleared_at_churn(column: ExportedColumn) -> Detection | None:
    """The statistic is the share of churned customers whose value is zero or missing."""
    values = column.values
    is_cleared = values.is_level("") if isinstance(values, CategoricalArray) else np.nan_to_num(values) == 0
    return _detect_churn_marker(is_cleared, column.spells, MIN_CLEARED_SHARE)


@_register("overwritten_at_churn", LEAKAGE, RESET_DESCRIPTION)
def _detect_overwritten_at_churn(column: ExportedColumn) -> Detection | None:
    """The statistic is the share of churned customers with one value, as when automatic renewal is switched off.

    If that value caused churn instead, it would become rarer with tenure among retained customers.
    """
    spells, is_retained = column.spells, ~column.spells.has_churned
    if is_retained.all():
        return None
    values = column.values.codes if isinstance(column.values, CategoricalArray) else column.values
    # A value that nearly all churned customers share is their median.
    has_value = values == np.quantile(values[spells.has_churned], 0.5, method="lower")
    if not (detection := _detect_churn_marker(has_value, spells, MIN_OVERWRITTEN_SHARE)):
        return None
    trend_z = _compute_correlation(has_value[is_retained], spells.tenures[is_retained]) * np.sqrt(is_retained.sum())
    return detection if trend_z > -MIN_TREND_Z else None


@_register("churn_date_proxy", LEAKAGE, RESET_DESCRIPTION)
def _detect_churn_date_proxy(column: ExportedColumn) -> Detection | None:
    """The statistic is the explained share of the variance of the churn date, as for the days since the last login."""
    has_churned = column.spells.has_churned
    if has_churned.sum() < MIN_CLASS_SIZE:
        return None
    churned = column.spells[has_churned]
    return _detect_time_proxy(column.values[has_churned], churned.start_days + churned.tenures, churned.start_days)


@_register("vanishing_cohort_effect", LEAKAGE, CHANGE_DESCRIPTION)
def _detect_vanishing_cohort_effect(column: ExportedColumn) -> Detection | None:
    """The statistic is the share of the cohort differences that remains among churned customers of equal tenure."""
    is_complete_cohort = column.spells.start_days >= column.recorded_from
    return detect_vanishing_cohort_effect(column.values[is_complete_cohort], column.spells[is_complete_cohort])


@_register("changed_by_churn", LEAKAGE, RESET_DESCRIPTION)
def _detect_changed_by_churn(column: ExportedColumn) -> Detection | None:
    """The statistic is the gain in the information criterion over the best model of a fixed value."""
    change = column.later_change
    return change.detection if change and change.cause is ChangeCause.CHURN else None


@_register("changed_by_tenure", LEAKAGE, GROWTH_DESCRIPTION)
def _detect_changed_by_tenure(column: ExportedColumn) -> Detection | None:
    """The statistic is the gain in the information criterion over the best model of a fixed value."""
    change = column.later_change
    return change.detection if change and change.cause is ChangeCause.TENURE else None


@_register("rolling_window", LEAKAGE, ACTIVITY_DESCRIPTION)
def _detect_rolling_window(column: ExportedColumn) -> Detection | None:
    """The statistic is the z-score of the rank difference between new and other recent customers.

    New customers have not had the time to fill a window, such as that of last month's logins.
    """
    if isinstance(column.values, CategoricalArray):
        return None
    is_recent = ~column.spells.has_churned & (column.spells.tenures <= RECENT_TENURE_DAYS)
    values, is_new = np.nan_to_num(column.values[is_recent]), column.spells.tenures[is_recent] <= NEW_TENURE_DAYS
    if min(is_new.sum(), (~is_new).sum()) < MIN_WINDOW_GROUP_SIZE or values.min() < 0:
        return None
    if values[is_new].mean() >= MAX_NEW_CUSTOMER_RATIO * values[~is_new].mean():
        return None
    return detect_above(_compute_correlation(compute_ranks(values), ~is_new) * np.sqrt(len(values)), MIN_WINDOW_Z)


@_register("activity_name", LEAKAGE, ACTIVITY_DESCRIPTION)
def _detect_activity_name(column: ExportedColumn) -> Detection | None:
    """The statistic is 1 if the name of a numeric column denotes activity.

    With few churned customers, the values cannot separate activity that declined before churn from activity that was
    always low.
    """
    if isinstance(column.values, CategoricalArray) or lexicon.FIXED_AT_SIGNUP.matches(column.name):
        return None
    return detect_at_least(lexicon.ACTIVITY.matches(column.name), 1)


def _detect_time_proxy(values: ColumnValues, days: Array, start_days: Array) -> Detection | None:
    """Fire if `values` explain most of the variance of `days`, and more of it than of `start_days`.

    A price or a plan may depend on the start date. Only churned customers separate that from `days`.
    """
    groups = values.codes if isinstance(values, CategoricalArray) else assign_quantile_bins(values, BIN_COUNT)
    detection = detect_above(_compute_explained_variance(groups, days), MIN_EXPLAINED_VARIANCE)
    return detection if detection and detection.statistic > _compute_explained_variance(groups, start_days) else None


def _detect_churn_marker(is_marked: Array, spells: SpellOutcomes, min_share: float) -> Detection | None:
    """Fire if at least `min_share` of the churned customers are marked, and clearly fewer of the retained."""
    if not spells.can_compare_classes or is_marked[~spells.has_churned].mean() > MAX_RETAINED_SHARE:
        return None
    return detect_at_least(is_marked[spells.has_churned].mean(), min_share)


def _compute_explained_variance(groups: Array, days: Array) -> float:
    """Return η² of the ranks of `days` between `groups`, minus groups / rows for chance. Both have shape (rows,)."""
    centered = compute_ranks(days) - len(days) / 2
    row_counts, sums = np.bincount(groups), np.bincount(groups, centered)
    is_used = row_counts > 0
    eta_squared = (sums[is_used] ** 2 / row_counts[is_used]).sum() / max(centered @ centered, 1)
    return float(eta_squared - is_used.sum() / len(days))


def _compute_correlation(first: Array, second: Array) -> float:
    """Return Pearson's correlation, or 0 if either array is constant."""
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0
