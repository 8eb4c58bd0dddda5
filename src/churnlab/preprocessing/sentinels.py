"""Sentinel values: conventional codes for a missing value, such as -9999 and 9999-12-31."""

import numpy as np

from churnlab.data.column_format import ColumnKind
from churnlab.data.outliers import find_inlier_range
from churnlab.data.row_batch import Array

ALL_NINES = [10.0**digits - 1 for digits in range(2, 13)]
INTEGER_MAXIMA = [2.0**bits - 1 for bits in (15, 16, 31, 32)]
MAGNITUDES = [*ALL_NINES, *INTEGER_MAXIMA, 2.0**31, 999.9, 999.99, 9999.9, 9999.99, 99999.99, 999999.99]
NUMERIC_SENTINELS = np.array([*MAGNITUDES, *(-magnitude for magnitude in MAGNITUDES), -9, -1])
DATE_SENTINELS = np.array(["1970-01-01", "1904-01-01", "2049-12-31", "2050-12-31"], "datetime64[D]").astype(float)
# This half-open range excludes the conventional sentinels 1899-12-30, 1900-01-01, 2099-12-31 and 9999-12-31.
MIN_VALID_DAY, MAX_VALID_DAY = np.array(["1901-01-02", "2099-01-01"], "datetime64[D]").astype(float)

MAX_PRICE_LIST_LENGTH = 20  # Heuristic: a column with more distinct values is not a list of plan prices.
PRICE_RANGE_WIDTHS = 100  # Heuristic: the most expensive plan may cost 999 where the next costs 29.

type ValidRange = tuple[float, float]  # A candidate is a valid value inside this range, and a sentinel outside it.


def is_valid_day(days: Array) -> Array:
    """Return a mask of the `days` since 1970 that are plausible in a customer's record."""
    return (days >= MIN_VALID_DAY) & (days < MAX_VALID_DAY)


def is_sentinel_candidate(values: Array, kind: ColumnKind) -> Array:
    """Return a mask of the values that are conventional sentinels or impossible dates."""
    if kind == "date":
        return np.isin(values, DATE_SENTINELS) | ~(is_valid_day(values) | np.isnan(values))
    return np.isin(values, NUMERIC_SENTINELS)


def is_sentinel(values: Array, kind: ColumnKind, valid_range: ValidRange) -> Array:
    """Return a mask of the candidates that lie outside `valid_range`."""
    low, high = valid_range
    mask = (values < low) | (values > high)
    if mask.any():
        mask[mask] = is_sentinel_candidate(values[mask], kind)
    return mask


def is_price_list(values: Array) -> bool:
    """Return whether most `values` end in 9, or there are few distinct ones and they are not the steps of a scale."""
    distinct = np.unique(values)
    is_short_list = 1 < len(distinct) <= MAX_PRICE_LIST_LENGTH and np.median(np.diff(distinct)) > 1
    return bool(is_short_list or np.count_nonzero(np.floor(values) % 10 == 9) > len(values) / 2)


def estimate_valid_range(values: Array, kind: ColumnKind) -> ValidRange:
    """Estimate the valid range from a sample of a column, without its missing values and its candidates."""
    widths_above = PRICE_RANGE_WIDTHS if kind == "numeric" and is_price_list(values) else 1
    return extend_range(*find_inlier_range(values), kind, widths_above)


def extend_range(low: float, high: float, kind: ColumnKind, widths_above: float = 1) -> ValidRange:
    """Extend the range of a column's values by its width below, and by `widths_above` times its width above."""
    lower_bound, upper_bound = low - (high - low), high + widths_above * (high - low)
    if kind == "date":
        return max(lower_bound, float(MIN_VALID_DAY)), min(upper_bound, float(MAX_VALID_DAY) - 1)
    return max(lower_bound, -1) if low >= 0 else lower_bound, upper_bound  # -1 may be the next step of a scale.
