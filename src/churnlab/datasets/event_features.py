"""Point-in-time features of event logs: counts, rates, trends, recency and amounts."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from churnlab.data.feature_spec import MONTH_DAYS, QUARTER_DAYS, Aggregation, FeatureSpec
from churnlab.data.name_matching import to_level_key
from churnlab.data.problem_spec import CoverageGap, EventLogSpec
from churnlab.data.row_batch import Array
from churnlab.datasets.coverage_gaps import find_coverage_gaps, list_gap_days
from churnlab.datasets.event_aggregation import NO_EVENT, DateRange, EventTotals

INACTIVITY_MARGIN_DAYS = 3  # a long weekend without events is not an outage
MIN_WINDOW_COVERAGE = 1 / 3  # heuristic: if a log covers less of a window, its count is missing


def compute_period_edges(days: Array) -> Array:
    """Return the sorted period edges that the features of snapshots on `days` need."""
    return np.unique([days, days - MONTH_DAYS, days - QUARTER_DAYS])


@dataclass(frozen=True)
class AggregatedLog:
    """An event log's cumulative totals, in which each period includes all earlier ones, and its coverage."""

    log: EventLogSpec
    totals: EventTotals
    dates: DateRange
    gaps: list[CoverageGap]

    @staticmethod
    def from_totals(log: EventLogSpec, totals: EventTotals) -> AggregatedLog:
        """Accumulate `totals` over the periods, in place since they can be large, and detect coverage gaps."""
        for values in (totals.counts, *totals.amounts):
            np.cumsum(values, axis=1, out=values)
        np.maximum.accumulate(totals.last_days, axis=1, out=totals.last_days)
        gaps = [
            gap
            for index, event_type in [(None, None), *enumerate(totals.event_types.values())]
            for gap in find_coverage_gaps(totals.list_event_days(index), event_type)
        ]
        return AggregatedLog(log, totals, DateRange.from_daily_counts(totals.daily_counts.sum(axis=0)), gaps)

    @property
    def first_day(self) -> float:
        return self.dates.first_day

    def get_type_index(self, event_type: str) -> int:
        return list(self.totals.event_types).index(to_level_key(event_type))

    def get_gaps(self, event_type: str | None) -> list[CoverageGap]:
        """Return the coverage gaps of `event_type`, or of the whole log if it is None."""
        return [gap for gap in self.gaps if gap.event_type == event_type]

    def estimate_max_inactivity(self, event_type: str | None, as_of: float) -> float:
        """Return the longest plausible time without events: twice the longest interval, plus a margin.

        Intervals that are coverage gaps are ignored.
        """
        days = self._list_event_days_until(event_type, as_of)
        intervals = np.diff(days)[~np.isin(days[:-1] + 1, [gap.first_day for gap in self.get_gaps(event_type)])]
        return float(2 * intervals.max() + INACTIVITY_MARGIN_DAYS) if intervals.size else np.inf

    def find_stop_day(self, event_type: str | None, as_of: float) -> float | None:
        """Return the last day with events, if the time from it to `as_of` is implausibly long."""
        days = self._list_event_days_until(event_type, as_of)
        return (
            float(days[-1])
            if days.size and as_of - days[-1] > self.estimate_max_inactivity(event_type, as_of)
            else None
        )

    def _list_event_days_until(self, event_type: str | None, as_of: float) -> Array:
        days = self.totals.list_event_days(None if event_type is None else self.get_type_index(event_type))
        return days[(self.first_day <= days) & (days <= min(as_of, self.dates.last_day))]

    def count_covered_days(self, event_type: str, first_days: Array, day: float) -> Array:
        """Count the days from each of `first_days` to `day`, excluding coverage gaps."""
        gaps = [gap for gap in (*self.get_gaps(None), *self.get_gaps(event_type)) if gap.last_day + 1 < day]
        if not gaps:
            return day - first_days
        gap_days = np.unique(np.concatenate(list(map(list_gap_days, gaps))))
        return day - first_days - (len(gap_days) - np.searchsorted(gap_days, first_days))

    def count_events(self, event_type: str, day: float, customers: Array, window_days: int | None = None) -> Array:
        """Count each customer's events before `day`: all of them, or those in the last `window_days`."""
        counts = self.totals.counts[self.get_type_index(event_type)][None]
        (total,) = self.get_totals_before(counts, day, customers)
        return total - self.get_totals_before(counts, day - window_days, customers)[0] if window_days else total

    def get_totals_before(self, running_totals: Array, day: float, customers: Array) -> Array:
        """Return `running_totals` just before `day`, a period edge, with shape (event types, customers)."""
        return running_totals[:, int(np.searchsorted(self.totals.edges, day)), customers]


@dataclass(frozen=True)
class EventFeatures:
    """Computes a log's features on one snapshot date, from the events strictly before it.

    Intermediate arrays have shape (event types, customers). What the log does not cover is NaN, never zero.
    """

    aggregate: AggregatedLog
    day: float
    customers: Array
    joined: Array

    def compute(self, feature: FeatureSpec) -> Array:
        """Return the feature's value for each customer."""
        log, totals = self.aggregate.log, self.aggregate.totals
        used_types = list(
            map(self.aggregate.get_type_index, log.event_types)
        )  # a discontinued type would lower the totals
        types = used_types if feature.event_type is None else [self.aggregate.get_type_index(feature.event_type)]
        amounts = totals.amounts[log.amounts.index(feature.amount)] if feature.amount else totals.counts
        match feature.aggregation:
            case Aggregation.COUNT | Aggregation.AMOUNT_SUM:
                return self._sum_window(amounts, types, feature.window_days)
            case Aggregation.MONTHLY_RATE:
                return self._monthly_rates[types].sum(axis=0)
            case Aggregation.TREND:
                recent_counts = self._sum_window(totals.counts, types, feature.window_days)
                return (recent_counts + 1) / (self._monthly_rates[types].sum(axis=0) + 1)
            case Aggregation.RECENCY:
                return self._recencies[types].min(axis=0)
            case Aggregation.SHARE:
                return self._total_counts[types[0]] / np.maximum(self._total_counts[used_types].sum(axis=0), 1)
            case Aggregation.AMOUNT_MEAN:
                return self._get_totals(amounts, types[0], self.day) / np.maximum(self._total_counts[types[0]], 1)
        raise ValueError(f"{feature.aggregation} is not a feature of an event log")

    def _get_totals(self, running_totals: Array, type_index: int, day: float) -> Array:
        return self.aggregate.get_totals_before(running_totals[type_index][None], day, self.customers)[0]

    def _sum_window(self, running_totals: Array, types: list[int], window_days: int | None) -> Array:
        """Sum a window, scaled up where the log covers only a part of the customer's time in it."""
        assert window_days
        customer_days = np.minimum(self.day - self.joined, window_days)
        covered_days = np.minimum(self.day - self._covered_from, window_days)
        is_estimable = covered_days >= MIN_WINDOW_COVERAGE * customer_days
        scale = np.where(is_estimable, np.maximum(customer_days, 1) / np.maximum(covered_days, 1), np.nan)
        get_totals = partial(self._get_totals, running_totals)
        window_sums = [
            (get_totals(index, self.day) - get_totals(index, self.day - window_days)) * scale for index in types
        ]
        return np.sum(window_sums, axis=0)

    @cached_property
    def _covered_from(self) -> Array:
        """The day from which the log covers each customer."""
        first_day = self.aggregate.first_day
        return np.maximum(self.joined, first_day) if first_day < self.day else np.full(len(self.joined), self.day)

    @cached_property
    def _is_covered(self) -> Array:
        return (self.day > self._covered_from) | (self.joined >= self._covered_from)

    @cached_property
    def _total_counts(self) -> Array:
        counts = self.aggregate.get_totals_before(self.aggregate.totals.counts, self.day, self.customers)
        return np.where(self._is_covered, counts, np.nan)

    @cached_property
    def _monthly_rates(self) -> Array:
        event_types = self.aggregate.totals.event_types.values()
        covered_days = [self.aggregate.count_covered_days(name, self._covered_from, self.day) for name in event_types]
        return self._total_counts / (np.maximum(covered_days, MONTH_DAYS) / MONTH_DAYS)

    @cached_property
    def _recencies(self) -> Array:
        """The covered days since the last event. Without any event, all the customer's covered days count."""
        last_days = self.aggregate.get_totals_before(self.aggregate.totals.last_days, self.day, self.customers)
        inactive_from = np.where(last_days == NO_EVENT, self._covered_from, last_days)
        pairs = zip(self.aggregate.totals.event_types.values(), inactive_from, strict=True)
        inactive_days = [self.aggregate.count_covered_days(name, first_days, self.day) for name, first_days in pairs]
        return np.where(self._is_covered, inactive_days, np.nan)
