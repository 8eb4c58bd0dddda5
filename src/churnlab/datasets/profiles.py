"""Statistics of event logs and cohorts. Training stores them, and scoring measures each batch in the same way."""

from dataclasses import dataclass, replace

import numpy as np

from churnlab.data.feature_spec import MONTH_DAYS, QUARTER_DAYS
from churnlab.data.problem_spec import Cohort, EventLogSpec, EventProfile, SubscriptionSpec, VolumeProfile
from churnlab.data.row_batch import Array
from churnlab.datasets.event_aggregation import CALENDAR_DAYS
from churnlab.datasets.event_features import AggregatedLog
from churnlab.datasets.snapshots import CustomerHistory, SubscriptionHistory, TransactionHistory
from churnlab.datasets.spells import Spells
from churnlab.preprocessing.sentinels import MIN_VALID_DAY

WEEK_DAYS = 7
WINDOWS = MONTH_DAYS, QUARTER_DAYS, WEEK_DAYS  # days: those of the features, and one that shows a recent fault
CHURN_WINDOW_DAYS = 35  # always holds a month's end, on which churn may be recorded
PROFILED_MONTHS = 14  # of 30 days: a year, and a month on either side of the as-of date's anniversary
TENURE_BANDS = [(14, 30), (30, 90), (90, 365), (365, np.inf)]  # days; newer customers have had no time for events
# Heuristic: if active customers have less of a type's recent events, it is a type of former customers.
MIN_ACTIVE_SHARE = 0.5
COHORT_COUNT = 10  # deciles of the start date


@dataclass(frozen=True)
class EventStatistics:
    """Measures one event type among the customers of a history."""

    history: CustomerHistory
    aggregate: AggregatedLog
    event_type: str
    customer_count: int | None = None  # for a log that does not show who the customers are

    def measure_volumes(self, days: Array, window_days: int) -> tuple[Array, Array]:
        """Return the events per customer in the window before each of `days`, and the number of customers.

        A customer counts for the share of the window in which they were a customer and the log was running. In a
        purchase log, first purchases are not counted, since their number follows the growth of the business.
        """
        spells, totals, index = (
            self.history.spells,
            self.aggregate.totals,
            self.aggregate.get_type_index(self.event_type),
        )
        joins, exits = (_count_by_day(dates[spells.last_rows]) for dates in (spells.joined, spells.exit))
        event_counts = totals.daily_counts[index] - totals.daily_unmatched_counts[index]
        if self.customer_count:
            return _sum_window(event_counts, days, window_days) / self.customer_count, np.full(
                len(days), self.customer_count
            )
        if isinstance(self.history, TransactionHistory):
            event_counts = np.maximum(event_counts - joins, 0)
        exposure = np.cumsum(joins - exits)
        exposure[: _to_index(np.array(self.aggregate.first_day))] = 0
        events, customer_days = (_sum_window(values, days, window_days) for values in (event_counts, exposure))
        customer_counts = customer_days / window_days
        return events / np.maximum(customer_counts, 1), customer_counts

    def count_events(self, day: float, window_days: int | None = None) -> Array:
        """Count the events of each customer who is active on `day`."""
        customers = self.history.spells.customer[self.history.find_active(day)]
        return self.aggregate.count_events(self.event_type, day, customers, window_days)

    def count_inactive(self, day: float) -> list[tuple[int, int]]:
        """For each of TENURE_BANDS, count the active customers without any event, and all active customers."""
        tenure = day - np.maximum(self.history.spells.joined[self.history.find_active(day)], self.aggregate.first_day)
        is_inactive = self.count_events(day) == 0
        in_bands = ((low <= tenure) & (tenure < high) for low, high in TENURE_BANDS)
        return [(int(is_inactive[in_band].sum()), int(in_band.sum())) for in_band in in_bands]

    def build_profile(self, as_of: float) -> EventProfile:
        (volume,), (customer_count,) = self.measure_volumes(np.array([as_of]), QUARTER_DAYS)
        # The volume of a type such as an exit survey depends on whether an export includes former customers.
        is_of_active = self.count_events(as_of, QUARTER_DAYS).sum() >= MIN_ACTIVE_SHARE * volume * customer_count
        volumes = [self._profile_volume(as_of, window_days) for window_days in WINDOWS if is_of_active]
        return EventProfile([volume for volume in volumes if volume.monthly_ranges], self.count_inactive(as_of))

    def _profile_volume(self, as_of: float, window_days: int) -> VolumeProfile:
        month_count = int(np.clip((as_of - self.aggregate.first_day - window_days) // MONTH_DAYS, 0, PROFILED_MONTHS))
        volumes, customer_counts = self.measure_volumes(as_of - np.arange(month_count * MONTH_DAYS), window_days)
        monthly_ranges = [
            (float(month.min()), float(month.max())) for month in volumes.reshape(month_count, MONTH_DAYS)
        ]
        medians = np.median(volumes.reshape(month_count, MONTH_DAYS), axis=1)
        yearly_change = float(medians[0] / medians[12]) if month_count > 12 and medians.all() else None
        deviation = self.measure_deviation(as_of, window_days)
        return VolumeProfile(window_days, monthly_ranges, yearly_change, deviation, float(customer_counts[:1].sum()))

    def measure_deviation(self, day: float, window_days: int) -> float:
        """Return the standard deviation of the active customers' counts. A week's is scaled down from a month's."""
        counted_days = max(window_days, MONTH_DAYS)
        return float(self.count_events(day, counted_days).std() * np.sqrt(window_days / counted_days))


def measure_churn_rates(spells: Spells, days: Array) -> tuple[Array, Array]:
    """Return the share who churned in the CHURN_WINDOW_DAYS up to each of `days`, and the number of customers."""
    joins, exits = (_count_by_day(dates[spells.last_rows]) for dates in (spells.joined, spells.exit))
    customer_counts = _sum_window(np.cumsum(joins - exits), days + 1, CHURN_WINDOW_DAYS) / CHURN_WINDOW_DAYS
    return _sum_window(exits, days + 1, CHURN_WINDOW_DAYS) / np.maximum(customer_counts, 1), customer_counts


def _to_index(days: Array) -> Array:
    return np.clip(days - MIN_VALID_DAY, 0, CALENDAR_DAYS).astype(int)


def _count_by_day(days: Array) -> Array:
    return np.bincount(_to_index(days), minlength=CALENDAR_DAYS + 1)[:CALENDAR_DAYS]


def _sum_window(daily_values: Array, days: Array, window_days: int) -> Array:
    running_sums = np.append(0, np.cumsum(daily_values))
    return running_sums[_to_index(days)] - running_sums[_to_index(days - window_days)]


def profile_logs(history: CustomerHistory, as_of: float) -> list[EventLogSpec]:
    """Return the specification of each log, with the profile of each of its event types."""
    logs = []
    for aggregate in history.aggregates:
        profiles = {
            name: EventStatistics(history, aggregate, name).build_profile(as_of) for name in aggregate.log.event_types
        }
        logs.append(replace(aggregate.log, profiles=profiles))
    return logs


def profile_churn(history: SubscriptionHistory, as_of: float) -> SubscriptionSpec:
    """Return the history's specification, with its sign-up cohorts and its lowest recent rate of churn."""
    churn_rates, _ = measure_churn_rates(history.spells, history.spells.closed - np.arange(365))
    return replace(history.spec, cohorts=_count_cohorts(history, as_of), min_churn_rate=float(churn_rates.min()))


def _count_cohorts(history: SubscriptionHistory, as_of: float) -> list[Cohort]:
    spells = history.spells
    is_last_row = np.diff(spells.customer, append=-1) != 0
    is_active = np.isin(spells.customer[is_last_row], spells.customer[history.find_active(as_of)])
    joined = np.minimum(spells.joined[is_last_row], as_of)
    last_days = np.unique(np.quantile(joined, np.arange(1, COHORT_COUNT + 1) / COHORT_COUNT, method="lower"))
    cohort = np.searchsorted(last_days, joined)
    counts = zip(last_days.tolist(), np.bincount(cohort).tolist(), np.bincount(cohort, is_active).tolist(), strict=True)
    return [Cohort(last_day, joined_count, int(active_count)) for last_day, joined_count, active_count in counts]
