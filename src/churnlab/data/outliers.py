"""Robust ranges of numeric and date columns, which exclude extreme outliers."""

from math import ceil

import numpy as np

from churnlab.data.row_batch import Array

# All these thresholds are heuristics.
TRIM_FRACTION = 0.02  # outliers are assumed to be rarer than this in each tail
FENCE_MULTIPLIER = 5  # in trimmed ranges; even a heavy-tailed amount seldom lies that far outside

MIN_OUTLIER_GAP_DAYS = 7  # longer than a holiday
MAX_OUTLIER_SHARE = 0.1  # of the rows
MIN_OUTLIER_SPARSITY = 20  # a log that resumes for three days after two months still counts as resumed
RATE_WINDOW_DAYS = 90  # long enough to hold several monthly batches


def find_inlier_range(values: Array) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, of shape (n,), without outliers; (0, 0) if all are NaN.

    The rule resembles Tukey's fences. With [low, high] the range after trimming TRIM_FRACTION from each tail, an
    outlier lies more than FENCE_MULTIPLIER × (high − low) outside that range.
    """
    sorted_values = np.sort(values)
    sorted_values = sorted_values[: sorted_values.searchsorted(np.nan)]
    if not sorted_values.size:
        return 0.0, 0.0
    # Exclude ties with the median: in a zero-inflated column, only the other values show the scale.
    median = sorted_values[len(sorted_values) // 2]
    non_median = sorted_values[sorted_values != median]
    trim_count = ceil(TRIM_FRACTION * len(non_median))
    trimmed = np.append(non_median[trim_count : len(non_median) - trim_count], median)
    low, high = trimmed.min(), trimmed.max()
    if low < high:
        margin = FENCE_MULTIPLIER * (high - low)
        sorted_values = sorted_values[
            sorted_values.searchsorted(low - margin) : sorted_values.searchsorted(high + margin, "right")
        ]
    return float(sorted_values[0]), float(sorted_values[-1])


def find_date_range(days: Array, counts: Array | None = None) -> tuple[float, float]:
    """Return the first and last day without outliers, such as a few rows dated 1970 or 2042.

    `days` are days since 1970, and may hold NaN. With `counts`, they must be sorted and distinct, and `counts`
    holds their frequencies. The result is (inf, -inf) if there are no days.
    """
    if counts is None:
        days, counts = np.unique(np.floor(days[~np.isnan(days)]), return_counts=True)
    if not days.size:
        return np.inf, -np.inf
    return -_find_last_inlier(-days[::-1], counts[::-1]), _find_last_inlier(days, counts)


def mask_outlying_dates(days: Array) -> Array:
    """Return whole days, with NaN for those outside `find_date_range`."""
    first, last = find_date_range(days)
    days = np.floor(days)
    return np.where((first <= days) & (days <= last), days, np.nan)


def _find_last_inlier(days: Array, counts: Array) -> float:
    """Return the last of the sorted, distinct `days` that is no outlier.

    Rows are outliers if they follow a gap in which the preceding rate would have given far more rows.
    """
    running_counts, gaps = np.append(0, np.cumsum(counts)), np.diff(days)
    window = max(RATE_WINDOW_DAYS, float(np.median(gaps))) if gaps.size else RATE_WINDOW_DAYS
    rates = (running_counts[1:] - running_counts[np.searchsorted(days, days - window, "right")]) / window
    later_counts = running_counts[-1] - running_counts[1:-1]
    is_cut = (gaps > MIN_OUTLIER_GAP_DAYS) & (later_counts <= MAX_OUTLIER_SHARE * running_counts[-1])
    is_cut &= gaps * rates[:-1] >= MIN_OUTLIER_SPARSITY * later_counts
    if not is_cut.any():
        return float(days[-1])
    inlier_count = int(is_cut.argmax()) + 1
    return _find_last_inlier(days[:inlier_count], counts[:inlier_count])
