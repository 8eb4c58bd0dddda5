"""Determining a table's as-of date: from `data.as_of`, from a snapshot column, or from where its dates end."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.data import lexicon
from churnlab.data.name_matching import find_column
from churnlab.data.outliers import find_date_range
from churnlab.data.problem_spec import AsOf
from churnlab.data.row_batch import Array, RowBatch
from churnlab.io.date_parsing import EPOCH_ORDINAL
from churnlab.screening.duplicates import count_equal_pairs

# Thresholds are heuristic unless a p-value is given.
TAIL_SIZE = 10  # the newest dates, whose span shows whether a column ends abruptly or becomes sparse
MIN_DATE_COUNT = 20  # twice the tail
MAX_TAIL_SPARSITY = 8  # how many times sparser than average the tail may be: sign-ups may have slowed
MIN_TAIL_SPAN_DAYS = 2  # always allowed, as for a weekend
MAX_TAIL_SPAN_DAYS = 60  # with more, the estimate is too uncertain
# So few dates, after so long a gap, are typing errors or advance bookings.
MAX_OUTLIER_SHARE, EXTRA_OUTLIER_COUNT, MIN_OUTLIER_GAP_DAYS = 0.01, 2, 30
MAX_REFERENCE_LAG_DAYS = 45  # days before the as-of date: a column of months still determines it

MAX_MISSING_SHARE = 0.01  # every row of a snapshot has its date, apart from errors
MIN_ROWS_PER_SNAPSHOT = 10  # on average
MIN_PERIOD_DAYS = 7  # more frequent dates are events
MIN_PAIRS_PER_ROW = 0.5  # pairs of rows of one customer; two rows for each customer give 0.5
MAX_SAME_PERIOD_SHARE = 0.01  # of those pairs

MIN_HISTORY_ROWS = 4  # of one customer: more than an outcome window usually spans
MAX_CONSTANT_LABEL_SHARE = 0.9  # of the churned customers with such a history

# A snapshot is censored if its churn count is significantly below this ratio of the count that older ones predict.
CENSORED_RATIO, CENSORED_Z = 0.7, 3.0  # one-sided p ≈ 0.001
NEXT_CENSORED_RATIO, NEXT_CENSORED_Z = 0.85, 1.5  # p ≈ 0.07, once a newer snapshot is known to be censored
BASELINE_QUANTILE, NEXT_BASELINE_QUANTILE = 0.75, 0.5  # of the older churn rates, some of which may be censored too


@dataclass(frozen=True)
class AsOfEstimate:
    """The day on which a column's dates end, in days since 1970."""

    day: float
    tolerance_days: float  # days by which the estimate from another sample could differ


def is_past_date_name(name: str) -> bool:
    """Return whether, by `name`, a column's dates could extend to the as-of date and no further."""
    return not lexicon.BIRTH.matches(name) and (lexicon.PAST.matches(name) or not lexicon.FUTURE.matches(name))


def parse_day(text: str) -> float | None:
    """Return an ISO 8601 date in days since 1970, or None if `text` is not one."""
    try:
        return float(date.fromisoformat(text).toordinal() - EPOCH_ORDINAL)
    except ValueError:
        return None


def estimate_as_of(days: Array) -> AsOfEstimate | None:
    """Return the day on which `days` end abruptly, or None if they become sparse or are too few.

    `days` has shape (rows,), and may hold NaN. A few outliers after a gap are ignored.
    """
    ordered = np.sort(np.floor(days[np.floor(days) <= find_date_range(days)[1]]))
    if len(ordered) < MIN_DATE_COUNT:
        return None
    low, high = np.quantile(ordered, [0.05, 0.95])
    max_span = np.clip(
        MAX_TAIL_SPARSITY * TAIL_SIZE * (high - low) / len(ordered), MIN_TAIL_SPAN_DAYS, MAX_TAIL_SPAN_DAYS
    )
    gap_indices = np.flatnonzero(np.diff(ordered) > MIN_OUTLIER_GAP_DAYS) + 1
    inlier_counts = gap_indices[gap_indices >= (1 - MAX_OUTLIER_SHARE) * len(ordered) - EXTRA_OUTLIER_COUNT]
    for count in [len(ordered), *inlier_counts[::-1]]:
        span = ordered[count - 1] - ordered[count - TAIL_SIZE]
        if span <= max_span:
            return AsOfEstimate(float(ordered[count - 1]), float(span))
    return None


def estimate_as_of_by_column(dates: Mapping[str, Array]) -> dict[str, AsOfEstimate]:
    """Return the estimate of each column in `dates` that holds past dates and ends abruptly."""
    return {
        name: estimate for name, days in dates.items() if is_past_date_name(name) and (estimate := estimate_as_of(days))
    }


def parse_as_of_setting(setting: str, names: list[str]) -> tuple[float | None, str | None]:
    """Return the day and the column among `names` that `data.as_of` states. One is None; for `auto`, both are."""
    day = parse_day(setting)
    if setting == "auto" or day is not None:
        return day, None
    return None, find_column(setting, names, "data.as_of, which is not a YYYY-MM-DD date,")


def find_as_of(dates: RowBatch, setting: str, names: Collection[str], target: str) -> AsOf | None:
    """Return the table's as-of date, or None if it has no dates and none is stated.

    `dates` holds every date column, `setting` is the value of `data.as_of`, and `names` are all the table's columns.
    """
    stated_day, column = parse_as_of_setting(setting, list(names))
    if column and column not in dates.columns:
        raise ChurnlabError(
            f"data.as_of is {column!r}, which is not a date column. Set it to a date column or a YYYY-MM-DD date.",
            code="invalid-as-of",
        )
    if setting == "auto":
        column = find_snapshot_column(dates, [target])
    values = {name: dates.get_numeric(name) for name in dates.columns if not np.isnan(dates.get_numeric(name)).all()}
    estimates = estimate_as_of_by_column({name: days for name, days in values.items() if name != column})
    if column:
        as_of = AsOf(find_date_range(values[column])[1], "column", column)
    elif stated_day is not None:
        as_of = AsOf(stated_day, "setting")
    elif estimates:
        as_of = AsOf(max(estimate.day for estimate in estimates.values()), "inferred")
    else:
        return AsOf(max(find_date_range(days)[1] for days in values.values()), "unknown") if values else None
    return _attach_reference_columns(as_of, estimates)


def _attach_reference_columns(as_of: AsOf, estimates: Mapping[str, AsOfEstimate]) -> AsOf:
    """Record the columns that end near `as_of`, and their lag, from which a later table's as-of date is inferred."""
    last_days = {
        name: last.day for name, last in estimates.items() if abs(as_of.day - last.day) <= MAX_REFERENCE_LAG_DAYS
    }
    lag = as_of.day - max(last_days.values(), default=as_of.day)
    return AsOf(as_of.day, as_of.source, as_of.column, tuple(last_days), lag)


def find_snapshot_column(dates: RowBatch, excluded: Collection[str | None]) -> str | None:
    """Return the column of `dates` that holds each row's as-of date, by its name or its periodicity, if any."""
    for name in (name for name in dates.columns if name not in excluded):
        days = np.floor(dates.get_numeric(name))
        if np.isnan(days).mean() > MAX_MISSING_SHARE or len(np.unique(days)) > len(days) / MIN_ROWS_PER_SNAPSHOT:
            continue
        if lexicon.PERIOD.matches(name):
            return name
        if any(pattern.matches(name) for pattern in (lexicon.BIRTH, lexicon.PAST, lexicon.START)):
            continue  # an attribute of the customer
        if lexicon.SNAPSHOT.matches(name) or (is_past_date_name(name) and is_periodic(days, dates.customer)):
            return name
    return None


def is_periodic(days: Array, customer: Array) -> bool:
    """Return whether customers have several rows, each on a different one of some dates that are weeks apart."""
    distinct, periods = np.unique(days, return_inverse=True)
    if not customer.size or len(distinct) < 2 or np.nanmedian(np.diff(distinct)) < MIN_PERIOD_DAYS:
        return False
    pair_count = count_equal_pairs(customer)
    if pair_count <= MIN_PAIRS_PER_ROW * len(days):
        return False
    return count_equal_pairs(customer.astype(np.int64) * len(distinct) + periods) < MAX_SAME_PERIOD_SHARE * pair_count


def has_time_varying_labels(customer: Array, label: Array) -> bool:
    """Return False if each customer's final outcome is repeated on all their rows, as in concatenated exports.

    A temporal split would then test the model on labels that it was trained on.
    """
    if not customer.size:
        return True
    row_counts, positive_counts = np.bincount(customer), np.bincount(customer, label)
    is_informative = (positive_counts > 0) & (row_counts >= MIN_HISTORY_ROWS)
    is_constant = (positive_counts == row_counts)[is_informative]
    return not is_constant.size or bool(is_constant.mean() < MAX_CONSTANT_LABEL_SHARE)


def mask_censored_snapshots(days: Array, label: Array) -> Array:
    """Return a mask of the rows in the newest snapshots, whose churn is low because their outcome window is still open.

    `days` and `label` have shape (rows,). From the newest back, each snapshot's churn count gets a Poisson z-test
    against the rate of older snapshots. At most half of the snapshots are censored.
    """
    distinct, snapshots = np.unique(np.nan_to_num(days, nan=-np.inf), return_inverse=True)
    row_counts, positive_counts = np.bincount(snapshots), np.bincount(snapshots, label)
    complete_count, max_ratio, min_z, quantile = len(distinct), CENSORED_RATIO, CENSORED_Z, BASELINE_QUANTILE
    while complete_count > max(1, len(distinct) // 2):
        newest = complete_count - 1
        baseline = slice(newest // 2, newest)  # the later half, in case churn has a falling trend
        expected = np.quantile(positive_counts[baseline] / row_counts[baseline], quantile) * row_counts[newest]
        observed = positive_counts[newest]
        if not (observed < max_ratio * expected and expected - observed > min_z * np.sqrt(expected)):
            break
        complete_count, max_ratio, min_z, quantile = (
            newest,
            NEXT_CENSORED_RATIO,
            NEXT_CENSORED_Z,
            NEXT_BASELINE_QUANTILE,
        )
    return snapshots >= complete_count
