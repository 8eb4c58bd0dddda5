"""Infer the start, end and period columns of dated records, and their as-of date."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data import lexicon
from churnlab.data.outliers import find_date_range, mask_outlying_dates
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.datasets.spells import CUSTOMER_OFFSET, compute_period_bounds, find_swapped_columns, infer_grace_days
from churnlab.screening.as_of_date import estimate_as_of, find_snapshot_column, is_periodic

MIN_CONSISTENT_SHARE = 0.9  # heuristic share of the rows: some dates are always missing or mistyped
# Conventional notice periods, and a tolerance, in days.
COMMON_NOTICE_DAYS, NOTICE_TOLERANCE_DAYS = np.array([7, 14, 30, 60, 90]), 2
MAX_NOTICE_DAYS = 90  # the longest conventional notice period
# Heuristic ratios of the churn rate after any notice has expired to that before the last start. Up to the first, the
# later end dates are notices. Within a factor of the second, they are past churn. In between, they are ambiguous.
MAX_NOTICE_RATE_RATIO = 0.25
MAX_STEADY_RATE_RATIO = 1.5
MIN_LABEL_AGREEMENT = 0.95  # heuristic: share of each class in which a date must agree with the label
MIN_BIRTH_SPREAD_DAYS = 15 * 365  # heuristic: on average, birth dates precede the newest of them by more days
MAX_CHURN_INTERVAL_DAYS = 31  # without a churn event, where cancellations take effect monthly
MAX_ENDS_PER_CUSTOMER = 1.5  # heuristic: in monthly rows, only returning customers have a second end
UNSET_HORIZON = 1  # replaced once the observation window is known


class StartAndEnd(NamedTuple):
    start: str
    end: str


def list_start_candidates(dates: RowBatch, end: str) -> list[str]:
    """List the date columns that are nearly always present and not after `end`.

    If any of them is named like a start date, only those are listed.
    """
    ends = dates.get_numeric(end)
    candidates = []
    for name in dates.columns:
        days = dates.get_numeric(name)
        has_other_role = name == end or lexicon.BIRTH.matches(name) or lexicon.PAST.matches(name)
        if not has_other_role and np.mean(~np.isnan(days) & ~(np.floor(days) > ends)) >= MIN_CONSISTENT_SHARE:
            candidates.append(name)
    return [name for name in candidates if lexicon.START.matches(name)] or candidates


def infer_subscription_spec(
    dates: RowBatch, end: str, start: str | None, period: str | None, customer_id: str | None
) -> SubscriptionSpec:
    """Infer the role of each date column. The result's horizon is UNSET_HORIZON.

    `dates` holds every date column. `start` and `period` are the user's settings, or None to infer them.
    """
    exported = period or find_snapshot_column(dates, [end, start])
    if exported and len(set(find_date_range(dates.get_numeric(exported)))) > 1:
        exported = None  # an export date has a single value
    period = None if exported else period or _find_period_column(dates, end)
    if start is None:
        starts = [name for name in list_start_candidates(dates, end) if name not in (period, exported)]
        if not starts and not period:
            raise ChurnlabError(
                f"{end!r} holds end dates, but no start date column was found. "
                "Add one, or name it in history.start (or --start).",
                code="start-column-not-found",
            )
        start = _choose_start_column(dates, starts) if starts else None
    birth = next(filter(lexicon.BIRTH.matches, dates.columns), None)
    reference_columns = [name for name in dates.columns if name != end and lexicon.PAST.matches(name)]
    spec = SubscriptionSpec(
        horizon=UNSET_HORIZON,
        id=customer_id,
        start=start,
        end=end,
        period=period,
        birth=birth,
        exported=exported,
        reference_date_columns=reference_columns,
    )
    if period:
        periods = mask_outlying_dates(dates.get_numeric(period))
        distinct_periods = np.unique(periods[~np.isnan(periods)]).tolist()
        spec = replace(spec, period_days=_infer_period_days(periods, dates.get_numeric(end)), periods=distinct_periods)
        return replace(spec, swapped_columns=find_swapped_columns(dates, spec))
    assert start
    if np.mean(np.floor(dates.get_numeric(start)) > dates.get_numeric(end)) > 1 - MIN_CONSISTENT_SHARE:
        other_columns = format_list(name for name in dates.columns if name != end)
        raise ChurnlabError(
            f"many dates in {start!r} are after those in {end!r}. Set history.start to one of: {other_columns}.",
            code="start-after-end",
        )
    return replace(spec, grace_days=infer_grace_days(dates, start, end))


def _choose_start_column(dates: RowBatch, names: list[str]) -> str:
    """Choose the column that varies most within a customer, or else the earliest that is not a birth date.

    A later one may be the start of the current contract, which only retained customers have reached.
    """

    def rank_candidate(name: str) -> tuple[bool, int, float]:
        days = dates.get_numeric(name)
        is_birth_date = find_date_range(days)[1] - np.nanmean(days) > MIN_BIRTH_SPREAD_DAYS
        distinct_day_count = (
            len(np.unique(dates.customer * CUSTOMER_OFFSET + np.nan_to_num(days))) if dates.customer.size else 0
        )
        return not is_birth_date, distinct_day_count, -float(np.nanmean(days))

    return max(names, key=rank_candidate)


def _find_period_column(dates: RowBatch, end: str) -> str | None:
    """Find the period column of monthly rows. Rows of contract periods have none: each has its own end date."""
    ends = dates.get_numeric(end)
    if not dates.customer.size:
        return None
    has_end = ~np.isnan(ends)
    distinct_end_count = len(np.unique(dates.customer[has_end] * CUSTOMER_OFFSET + ends[has_end]))
    if distinct_end_count > MAX_ENDS_PER_CUSTOMER * len(np.unique(dates.customer[has_end])):
        return None
    candidates = (name for name in dates.columns if name != end and not lexicon.PAST.matches(name))
    return next((name for name in candidates if is_periodic(np.floor(dates.get_numeric(name)), dates.customer)), None)


def _infer_period_days(periods: Array, ends: Array) -> float:
    """Return 0 if rows are dated at the end of their period, and otherwise the period's length in days."""
    distinct = np.unique(np.floor(periods[~np.isnan(periods)]))
    next_days = (distinct + 1).astype("datetime64[D]")
    are_month_ends = (next_days == next_days.astype("datetime64[M]")).all()
    is_after_ends = np.mean((periods >= ends)[~np.isnan(ends)]) >= MIN_CONSISTENT_SHARE
    return 0.0 if are_month_ends or is_after_ends or len(distinct) < 2 else float(np.median(np.diff(distinct)))


def infer_as_of(records: RowBatch, spec: SubscriptionSpec) -> float | None:
    """Return the as-of date of `records`, or None if their dates do not determine it."""
    if spec.exported in records.columns:
        return find_date_range(records.get_numeric(spec.exported))[1]
    if spec.period:
        periods = mask_outlying_dates(records.get_numeric(spec.period))
        return float(compute_period_bounds(periods[~np.isnan(periods)], spec)[0].max())
    assert spec.start
    starts, ends = records.get_numeric(spec.start), records.get_numeric(spec.end)
    estimates = (
        estimate_as_of(records.get_numeric(name)) for name in spec.reference_date_columns if name in records.columns
    )
    return _combine_as_of_estimates(starts, ends, [estimate.day for estimate in estimates if estimate])


def _combine_as_of_estimates(starts: Array, ends: Array, reference_days: list[float]) -> float | None:
    """Combine the newest start, the newest end and `reference_days` into an as-of date, or None if ambiguous.

    Starts and ends can both be scheduled in advance, so neither is used if it lies far beyond the other dates.
    """
    last_start = estimate_as_of(starts)
    start_days = [last_start.day] if last_start else []
    last_end = estimate_as_of(ends) if np.isnan(ends).any() else None  # if no end is missing, they are contract ends
    if last_end is None:
        return max(start_days + reference_days, default=None)

    limit = last_end.day + max(last_end.tolerance_days, MAX_CHURN_INTERVAL_DAYS)  # another churn event is due by then
    reference_days = [day for day in reference_days if day <= limit]
    if last_start and last_start.day > limit:
        return max(last_end.day, *reference_days) if reference_days else None
    day = max(start_days + reference_days, default=last_end.day)
    if last_end.day <= day + (last_start.tolerance_days if last_start else 0):
        return max(day, last_end.day)

    # Later ends are either scheduled, or the past churn of a business that has stopped selling.
    if reference_days:
        return day
    rate_before, rate_after = (
        _compute_churn_rate(starts, ends, day + days) for days in (-MAX_NOTICE_DAYS, MAX_NOTICE_DAYS)
    )
    if rate_after <= MAX_NOTICE_RATE_RATIO * rate_before:
        return None if _can_be_past_churn(ends, day, last_end.day) else day
    return (
        last_end.day if rate_before / MAX_STEADY_RATE_RATIO < rate_after < rate_before * MAX_STEADY_RATE_RATIO else None
    )


def _can_be_past_churn(ends: Array, last_start: float, last_end: float) -> bool:
    """Return whether the ends after `last_start` are as frequent, and on as many dates, as those before it.

    Scheduled ends, by contrast, taper off, fall on a few dates, or span one of COMMON_NOTICE_DAYS.
    """
    span = last_end - last_start
    if span <= COMMON_NOTICE_DAYS[0] or np.abs(span - COMMON_NOTICE_DAYS).min() <= NOTICE_TOLERANCE_DAYS:
        return False
    earlier_ends, latest_ends = (
        np.floor(ends[(day - span / 2 < ends) & (ends <= day)]) for day in (last_start, last_end)
    )
    return len(latest_ends) * MAX_STEADY_RATE_RATIO > len(earlier_ends) and len(
        np.unique(latest_ends)
    ) * MAX_STEADY_RATE_RATIO > len(np.unique(earlier_ends))


def _compute_churn_rate(starts: Array, ends: Array, day: float) -> float:
    """Return the share of the customers active on `day` whose end is within MAX_NOTICE_DAYS."""
    is_active = (starts <= day) & ~(ends <= day)
    return float(np.mean(ends[is_active] <= day + MAX_NOTICE_DAYS)) if is_active.any() else 0.0


def check_has_active_customers(dates: RowBatch, spec: SubscriptionSpec, as_of: float) -> None:
    """Reject a table of only churned customers, in which the last to churn would be taken as active."""
    is_renewed = spec.period or spec.grace_days is not None
    if not is_renewed and (dates.get_numeric(spec.end) <= as_of + MAX_NOTICE_DAYS).all():
        raise ChurnlabError(
            f"every row has a date in {spec.end!r}, so the table seems to hold only churned customers. Export the "
            "active ones too. If these are contract ends, set data.as_of (or --as-of) to the date of the export.",
            code="only-churned-customers",
        )


def find_dates_matching_label(dates: RowBatch, as_of: float) -> StartAndEnd | None:
    """Find a start column, and an end column that agrees with the label of `dates` on `as_of`."""
    has_churned = dates.label == 1
    for end in dates.columns:
        has_ended = np.floor(dates.get_numeric(end)) <= as_of
        matches = min(has_ended[has_churned].mean(), (~has_ended[~has_churned]).mean()) >= MIN_LABEL_AGREEMENT
        starts = [name for name in list_start_candidates(dates, end) if lexicon.START.matches(name)]
        if matches and starts:
            return StartAndEnd(_choose_start_column(dates, starts), end)
    return None
