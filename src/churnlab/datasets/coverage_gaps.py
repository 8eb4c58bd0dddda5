"""Detect coverage gaps: periods without events that a log's event rate cannot explain, as after an outage."""

import numpy as np

from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import CoverageGap
from churnlab.data.row_batch import Array

# An interval is the time between consecutive days with events. The first four thresholds are heuristics.
RECENT_INTERVAL_COUNT = 120  # only recent intervals estimate the rate, which changes as a business grows
MIN_INTERVAL_COUNT = 10  # fewer do not estimate a rate
MIN_HISTORY_DAYS = 31  # a shorter history does not show a monthly cycle
INTERVALS_PER_OUTLIER = 40  # one interval in this many may itself be a gap, and is trimmed
HOLIDAY_DAYS = 5  # a weekend with adjoining public holidays
DAYS_BEFORE_NEW_YEAR, DAYS_AFTER_NEW_YEAR = 10, 2  # many businesses close from 22 December to 2 January
YEAR_DAYS = 365


def find_coverage_gaps(days: Array, event_type: str | None = None) -> list[CoverageGap]:
    """Return the gaps between the sorted `days` that have events of `event_type` (None for the whole log).

    Each interval is compared only with earlier ones, so that no snapshot depends on later events. A gap that recurs
    a year later is seasonal, and only its first occurrence is returned.
    """
    intervals = np.diff(days)
    gaps = []
    for index in np.flatnonzero(intervals > HOLIDAY_DAYS):
        if index < MIN_INTERVAL_COUNT or days[index] - days[0] < MIN_HISTORY_DAYS:
            continue
        gap = CoverageGap(event_type, float(days[index] + 1), float(days[index + 1] - 1))
        max_interval = _estimate_max_interval(intervals[max(index - RECENT_INTERVAL_COUNT, 0) : index])
        if intervals[index] > max_interval and intervals[index] - _count_year_end_days(gap) > max_interval:
            gaps.append(gap)
    return [gap for gap in gaps if not any(_is_annual_repeat(gap, earlier) for earlier in gaps)]


def list_gap_days(gap: CoverageGap) -> Array:
    return np.arange(gap.first_day, gap.last_day + 1)


def format_gap(gap: CoverageGap) -> str:
    return f"from {format_day(gap.first_day)} to {format_day(gap.last_day)}"


def is_gap_in_window(gap: CoverageGap, days: Array, lookback_days: int, lookahead_days: int = 0) -> Array:
    """Return for each of `days` whether `gap` overlaps [day − lookback_days, day + lookahead_days)."""
    return (gap.last_day >= days - lookback_days) & (gap.first_day < days + lookahead_days)


def _is_annual_repeat(gap: CoverageGap, earlier: CoverageGap) -> bool:
    return bool(np.isin(list_gap_days(gap) - YEAR_DAYS, list_gap_days(earlier)).mean() > 0.5)


def _estimate_max_interval(intervals: Array) -> float:
    """Return the longest plausible interval: q + 2 (q − median) + HOLIDAY_DAYS, where q is the trimmed maximum.

    q covers regular pauses, such as a weekend or a month between bills, and the second term grows with irregularity.
    For a Poisson process the result is about nine mean intervals, which one interval in 10,000 exceeds.
    """
    ordered = np.sort(intervals)
    trimmed_max, median = ordered[-1 - len(intervals) // INTERVALS_PER_OUTLIER], ordered[len(intervals) // 2]
    return float(trimmed_max + 2 * (trimmed_max - median) + HOLIDAY_DAYS)


def _count_year_end_days(gap: CoverageGap) -> int:
    shifted = (list_gap_days(gap) + DAYS_BEFORE_NEW_YEAR).astype("datetime64[D]")
    day_of_year = (shifted - shifted.astype("datetime64[Y]")).astype(int)
    return int(np.count_nonzero(day_of_year < DAYS_BEFORE_NEW_YEAR + DAYS_AFTER_NEW_YEAR))
