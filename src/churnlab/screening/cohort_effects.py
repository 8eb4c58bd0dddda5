"""Separating a cohort effect, which depends on the start date, from a change after the start.

A value that was fixed at the start differs between cohorts only if they differed from the beginning, as after a price
increase. That difference persists among churned customers of equal tenure. A value that changed later differs between
cohorts because older cohorts have longer tenures and more churn, so the difference vanishes among such customers.
"""

from dataclasses import dataclass

import numpy as np

from churnlab.data.ranking import compute_ranks
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues
from churnlab.screening.detectors import Detection, detect_below

COHORT_COUNT = 10  # deciles of the start date
TENURE_BIN_COUNT = 20  # heuristic: narrow enough that a running total hardly grows within a bin
MIN_CLASS_SIZE = 30  # convention for a normal approximation; of churned and of retained customers, to compare the two
MIN_CHURNED_COUNT = 100  # five for each tenure bin
MAX_TESTED_LEVELS = 8  # heuristic: each further level is another chance of a false positive
MIN_PERSISTENCE_Z = 3.5  # one-sided p ≈ 2e-4
MIN_VANISHING_Z = 2.3  # one-sided p ≈ 0.01, and only columns whose cohorts differ significantly are tested
MIN_COHORT_CHI_SQUARED = 34  # p ≈ 1e-4 with 9 degrees of freedom
SLOPE_CUTOFF = 0.5  # midway between a later change (0) and a fixed value (1), relative to the expected slope


@dataclass(frozen=True)
class SpellOutcomes:
    """The start day, the tenure in days and the churn indicator of each spell. All have shape (spells,)."""

    start_days: Array
    tenures: Array
    has_churned: Array

    def __getitem__(self, indices: Array) -> SpellOutcomes:
        return SpellOutcomes(self.start_days[indices], self.tenures[indices], self.has_churned[indices])

    @property
    def can_compare_classes(self) -> bool:
        return bool(min(self.has_churned.sum(), (~self.has_churned).sum()) >= MIN_CLASS_SIZE)


@dataclass(frozen=True)
class CohortEffect:
    """The share of the differences between cohorts that remains among churned customers of equal tenure."""

    slope: float
    # The slope of a fixed value: about 1, but less if churned customers vary less than others.
    expected_slope: float
    standard_error: float


def to_numeric_views(values: ColumnValues) -> list[Array]:
    """Return the column as arrays that can be averaged: level indicators, or a missingness indicator and ranks.

    The levels of text must be ordered by descending frequency.
    """
    if isinstance(values, CategoricalArray):
        return [(values.codes == code).astype(float) for code in range(min(len(values.levels), MAX_TESTED_LEVELS))]
    return [np.isnan(values).astype(float), compute_ranks(values)]


def detect_vanishing_cohort_effect(values: ColumnValues, spells: SpellOutcomes) -> Detection | None:
    """Fire if the slope of a numeric view is significantly below that of a fixed value.

    `spells` must hold complete cohorts, including all their churned customers.
    """
    for view in to_numeric_views(values):
        if effect := _estimate_cohort_effect(view, spells):
            lower_bound = effect.expected_slope - MIN_VANISHING_Z * effect.standard_error
            if detection := detect_below(effect.slope, min(SLOPE_CUTOFF * effect.expected_slope, lower_bound)):
                return detection
    return None


def has_cohort_effect(values: Array, spells: SpellOutcomes) -> bool:
    """Return whether the differences between cohorts persist among churned customers of equal tenure."""
    effect = _estimate_cohort_effect(compute_ranks(values), spells)
    if effect is None:
        return False
    return effect.slope > max(SLOPE_CUTOFF * effect.expected_slope, MIN_PERSISTENCE_Z * effect.standard_error)


def _estimate_cohort_effect(values: Array, spells: SpellOutcomes) -> CohortEffect | None:
    """Regress churned customers' `values`, of shape (spells,), on their cohort's mean, with tenure fixed effects.

    With y and x demeaned within tenure bins, the slope is Σxy / Σx², and its heteroscedasticity-robust standard error
    under a zero slope is √(Σx²y²) / Σx². Return None if too few customers churned, or the cohorts do not differ.
    """
    has_churned = spells.has_churned
    if has_churned.sum() < MIN_CHURNED_COUNT:
        return None
    cohort_means = _compute_group_means(values, assign_quantile_bins(spells.start_days, COHORT_COUNT))
    tenure_bins = assign_quantile_bins(spells.tenures[has_churned], TENURE_BIN_COUNT)
    y, x = (
        array[has_churned] - _compute_group_means(array[has_churned], tenure_bins) for array in (values, cohort_means)
    )
    sum_of_squares, within_variance = x @ x, np.var(values - cohort_means)
    if np.isclose(sum_of_squares, 0) or len(values) * cohort_means.var() <= MIN_COHORT_CHI_SQUARED * within_variance:
        return None
    return CohortEffect(
        slope=float(y @ x / sum_of_squares),
        expected_slope=1.0 if y.var() >= within_variance else float(y.var() / within_variance),
        standard_error=float(np.sqrt(y**2 @ x**2) / sum_of_squares),
    )


def assign_quantile_bins(values: Array, bin_count: int) -> Array:
    """Return each value's quantile bin. Missing values rank lowest."""
    imputed = np.nan_to_num(values, nan=np.finfo(float).min)
    return np.searchsorted(np.quantile(imputed, np.linspace(0, 1, bin_count + 1), method="lower"), imputed)


def _compute_group_means(values: Array, groups: Array) -> Array:
    """Return the mean of each row's group, in shape (rows,)."""
    return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]
