"""Spells: the periods from joining to leaving, each made of one or more rows."""

from dataclasses import dataclass

import numpy as np

from churnlab.data.outliers import find_date_range, mask_outlying_dates
from churnlab.data.problem_spec import MIN_REPRESENTATIVE_CUSTOMERS, SubscriptionSpec
from churnlab.data.row_batch import Array, RowBatch

MONTHS_PER_YEAR = 12
MIN_CONSISTENT_SHARE = 0.9  # heuristic share of the dates: some are always mistyped
PERIOD_TOLERANCE_DAYS = 7  # heuristic: a start or end at the edge of a period may be listed in the next
MIN_INFORMATIVE_DATES = 20  # heuristic: fewer dates may fit their periods by chance

NEVER = 1e6  # a day long after any real one, which unlike infinity can be added to
CUSTOMER_OFFSET = 4 * NEVER  # added for each customer, so that one cumulative maximum serves them all
MIN_GRACE_DAYS = 1  # a period that starts the day after another ends continues it
MAX_RENEWAL_DELAY_DAYS = 27  # under the shortest month: skipping a whole month is churn and a return
MIN_RENEWED_SHARE = 0.5  # if most ended periods are renewed, an end date alone is not churn
MAX_LATE_RENEWAL_RATIO = 0.05  # heuristic: late renewals that may count as churn, for each period that is not renewed


def detect_swap(days: Array, period_from: Array, period_to: Array) -> bool | None:
    """Return whether `days` lie in their periods only with day and month swapped; None if too few can tell."""
    swapped_days = swap_day_and_month(days)
    is_informative = (swapped_days != days) & ~np.isnan(days)
    if is_informative.sum() < MIN_INFORMATIVE_DATES:
        return None

    def are_in_period(candidates: Array) -> bool:
        inside = (period_from - PERIOD_TOLERANCE_DAYS <= candidates) & (candidates <= period_to + PERIOD_TOLERANCE_DAYS)
        return bool(inside[is_informative].mean() >= MIN_CONSISTENT_SHARE)

    return are_in_period(swapped_days) and not are_in_period(days)


def swap_day_and_month(days: Array) -> Array:
    """Exchange day and month wherever the day could be a month."""
    dates = np.nan_to_num(days).astype("datetime64[D]")
    months, years = dates.astype("datetime64[M]"), dates.astype("datetime64[Y]")
    day, month = (dates - months).astype(int), (months - years).astype(int)  # both from 0
    swapped_dates = years + day.astype("timedelta64[M]") + month.astype("timedelta64[D]")
    return np.where((day < MONTHS_PER_YEAR) & ~np.isnan(days), swapped_dates.astype(float), days)


@dataclass(frozen=True)
class Spells:
    """Each field has a value for each row of the records that has a start, ordered by customer and time."""

    row: Array  # in the records
    customer: Array
    known_from: Array  # the row describes the customer from this day
    known_until: Array
    joined: Array  # the day on which its spell began
    exit: Array  # the day on which that ended, or NEVER
    returns: Array  # how many earlier spells the customer had
    closed: float  # exits are known up to this day

    def find_active(self, day: float) -> Array:
        """Return one index into these fields for each customer who is active on `day`."""
        return np.flatnonzero((self.known_from <= day) & (day < np.minimum(self.known_until, self.exit)))

    @property
    def last_rows(self) -> Array:
        """The index of the last row of each spell."""
        return np.flatnonzero(_is_last(self.customer) | _is_last(self.returns))


def _is_first(codes: Array) -> Array:
    return np.diff(codes, prepend=-1) != 0


def _is_last(codes: Array) -> Array:
    return np.diff(codes, append=-1) != 0


def _sort_rows(records: RowBatch, days: Array) -> tuple[Array, Array, Array]:
    """Return the rows that have a date in `days`, their customers and those dates, by customer and date."""
    days = np.floor(days)
    customer = records.customer if records.customer.size else np.arange(records.size)
    order = np.lexsort((days, customer))
    order = order[~np.isnan(days[order])]
    return order, customer[order].astype(np.int64), days[order]


def _get_end_days(records: RowBatch, end: str) -> Array:
    return np.nan_to_num(np.floor(records.get_numeric(end)), nan=NEVER)


def _get_next_days(days: Array, customer: Array) -> Array:
    return np.where(_is_last(customer), NEVER, np.roll(days, -1))


def _count_earlier_spells(is_spell_start: Array, customer: Array) -> Array:
    spell = np.cumsum(is_spell_start)
    return spell - np.maximum.accumulate(np.where(_is_first(customer), spell, 0))


def infer_grace_days(records: RowBatch, start: str, end: str) -> float | None:
    """Return the longest delay before a renewal, in days, or None unless most periods are renewed."""
    order, customer, starts = _sort_rows(records, records.get_numeric(start))
    ends = _get_end_days(records, end)[order]
    gaps = (_get_next_days(starts, customer) - ends)[ends < find_date_range(starts)[1]]
    renewal_delays = gaps[gaps <= MAX_RENEWAL_DELAY_DAYS]
    if len(renewal_delays) <= MIN_RENEWED_SHARE * len(gaps):
        return None
    late_count = int(MAX_LATE_RENEWAL_RATIO * (len(gaps) - len(renewal_delays)))
    return float(max(np.sort(renewal_delays)[-1 - late_count], 0))


def find_open_spells(first_days: Array, as_of: float) -> Spells:
    """Return one spell for each customer, which starts on their entry of `first_days` and does not end."""
    indices, never = np.arange(len(first_days)), np.full(len(first_days), NEVER)
    return Spells(indices, indices, first_days, never, first_days, never, np.zeros_like(indices), as_of)


def find_spells(records: RowBatch, spec: SubscriptionSpec, as_of: float) -> Spells:
    """Merge the rows of `records` into spells. Churn after `as_of` is censored."""
    return _build_monthly_spells(records, spec, as_of) if spec.period else _build_period_spells(records, spec, as_of)


def _build_period_spells(records: RowBatch, spec: SubscriptionSpec, as_of: float) -> Spells:
    assert spec.start
    order, customer, starts = _sort_rows(records, records.get_numeric(spec.start))
    offset = CUSTOMER_OFFSET * customer
    covered_to = np.maximum.accumulate(_get_end_days(records, spec.end)[order] + offset) - offset
    is_spell_start = _is_first(customer) | (starts > np.roll(covered_to, 1) + max(spec.grace_days or 0, MIN_GRACE_DAYS))
    spell = np.cumsum(is_spell_start) - 1
    # Churn is indistinguishable from late payment until the grace period expires, so it is dated then.
    exits = covered_to[_is_last(spell)][spell] + (spec.grace_days or 0)
    closed = as_of
    if spec.grace_days is not None and np.count_nonzero(_is_first(customer)) >= MIN_REPRESENTATIVE_CUSTOMERS:
        closed = min(as_of, find_date_range(starts)[1])  # renewals are recorded only up to the newest start
    return Spells(
        row=order,
        customer=customer,
        known_from=starts,
        known_until=_get_next_days(starts, customer),
        joined=starts[is_spell_start][spell],
        exit=np.where(exits > closed, NEVER, exits),
        returns=_count_earlier_spells(is_spell_start, customer),
        closed=closed,
    )


def find_swapped_columns(records: RowBatch, spec: SubscriptionSpec) -> list[str]:
    """List the start and end columns of monthly rows in which day and month are swapped.

    Where `records` has too few dates to tell, the answer is that of training, in `spec.swapped_columns`.
    """
    assert spec.period
    order, customer, periods = _sort_rows(records, mask_outlying_dates(records.get_numeric(spec.period)))
    known_from, covers_from, _ = compute_period_bounds(periods, spec)
    rows_in_period = {spec.end: _is_last(customer), spec.start: _is_first(customer) & (periods > periods.min())}
    swapped = []
    for name, rows in ((name, rows) for name, rows in rows_in_period.items() if name):
        is_swapped = detect_swap(np.floor(records.get_numeric(name))[order][rows], covers_from[rows], known_from[rows])
        if is_swapped or (is_swapped is None and name in spec.swapped_columns):
            swapped.append(name)
    return swapped


def _build_monthly_spells(records: RowBatch, spec: SubscriptionSpec, as_of: float) -> Spells:
    """Build spells in which a row's exit is the customer's first end date that is not before its period."""
    assert spec.period
    swapped_columns = find_swapped_columns(records, spec)
    records = records.with_columns({name: swap_day_and_month(records.get_numeric(name)) for name in swapped_columns})
    order, customer, periods = _sort_rows(records, mask_outlying_dates(records.get_numeric(spec.period)))
    known_from, covers_from, expires = compute_period_bounds(periods, spec)
    ends = _get_end_days(records, spec.end)[order]
    all_ends = np.append(np.sort(ends + CUSTOMER_OFFSET * customer), np.inf)
    exits = np.minimum(
        all_ends[np.searchsorted(all_ends, covers_from + CUSTOMER_OFFSET * customer)] - CUSTOMER_OFFSET * customer,
        NEVER,
    )
    exits = np.minimum(exits, ends)  # some exports continue to list churned customers
    is_spell_start = _is_first(customer) | (exits != np.roll(exits, 1))
    spell = np.cumsum(is_spell_start) - 1
    first_seen = covers_from[is_spell_start][spell]
    starts = np.floor(records.get_numeric(spec.start))[order] if spec.start else first_seen
    return Spells(
        row=order,
        customer=customer,
        known_from=known_from,
        known_until=np.minimum(_get_next_days(known_from, customer), expires),
        joined=np.fmin(np.where(np.isnan(starts), first_seen, starts), known_from),
        exit=np.where(exits > as_of, NEVER, exits),
        returns=_count_earlier_spells(is_spell_start, customer),
        closed=as_of,
    )


def compute_period_bounds(periods: Array, spec: SubscriptionSpec) -> tuple[Array, Array, Array]:
    """Return for each row the day on which its values are known, its period began, and the next row is due.

    A row that is dated at the start of its month summarises that month, so it is known only at the end.
    """
    distinct, period_days = np.unique(periods), spec.period_days
    if np.isin(distinct, spec.periods).any():  # a few customers' rows do not show every period
        distinct = np.union1d(distinct, [period for period in spec.periods if period < distinct[-1]])
    codes = np.searchsorted(distinct, periods)
    step = period_days or (float(np.median(np.diff(distinct))) if len(distinct) > 1 else 31.0)
    edges = np.concatenate([[distinct[0] - step], distinct, distinct[-1] + step * np.array([1, 2])])
    start_indices = codes + 1 if period_days else codes
    return edges[start_indices + 1], edges[start_indices], edges[start_indices + 2]
