"""Point-in-time snapshots: the customers who were active on a day, as they were known then.

Training and scoring both build their rows here.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from churnlab.core.config import ParseOptions
from churnlab.data.feature_spec import MONTH_DAYS, Aggregation
from churnlab.data.problem_spec import EventLogSpec, SnapshotSpec, SubscriptionSpec, TransactionSpec
from churnlab.data.row_batch import Array, ColumnValues, RowBatch
from churnlab.datasets.customer_index import CustomerIndex
from churnlab.datasets.event_aggregation import sum_events
from churnlab.datasets.event_features import AggregatedLog, EventFeatures
from churnlab.datasets.event_logs import LogFile
from churnlab.datasets.spells import Spells

SNAPSHOT_DATE = "snapshot date"  # the name of that column
YEAR_DAYS = 365.25


@dataclass(frozen=True)
class CustomerHistory[Spec: SnapshotSpec](ABC):
    spec: Spec
    records: RowBatch
    spells: Spells
    aggregates: Sequence[AggregatedLog]  # one for each of the spec's logs

    def find_active(self, day: float) -> Array:
        """Return one index into the spells for each customer who is active on `day`."""
        return self.spells.find_active(day)

    def build_snapshot(self, day: float, columns: Sequence[str]) -> RowBatch:
        """Return the active customers' `columns` of the records and their built features, without a label."""
        active = self.find_active(day)
        customers, joined = self.spells.customer[active], self.spells.joined[active]
        history_features = {Aggregation.TENURE: day - joined} | self._compute_history_features(day, active)
        logs = {aggregate.log.name: EventFeatures(aggregate, day, customers, joined) for aggregate in self.aggregates}
        values: dict[str, ColumnValues] = self.records.select(columns).take(self.spells.row[active]).columns
        values = values | {SNAPSHOT_DATE: np.full(len(active), day)}
        for name, feature in self.spec.built_features.items():
            source = feature.source
            values[name] = logs[source].compute(feature) if source else history_features[feature.aggregation]
        return RowBatch(len(active), values, customer=customers.astype(np.int32))

    def build_labeled_snapshot(self, day: float, columns: Sequence[str]) -> RowBatch:
        label = self.observe_churn(day, self.find_active(day))
        return replace(self.build_snapshot(day, columns), label=label.astype(np.int8))

    @abstractmethod
    def observe_churn(self, day: float, indices: Array) -> Array:
        """Return whether the customers of these spell `indices` churned within the horizon after `day`."""

    @abstractmethod
    def _compute_history_features(self, day: float, active: Array) -> dict[Aggregation, Array]: ...


@dataclass(frozen=True)
class SubscriptionHistory(CustomerHistory[SubscriptionSpec]):
    def observe_churn(self, day: float, indices: Array) -> Array:
        return self.spells.exit[indices] <= day + self.spec.horizon

    def _compute_history_features(self, day: float, active: Array) -> dict[Aggregation, Array]:
        features = {
            Aggregation.RETURN_COUNT: self.spells.returns[active].astype(float),
            Aggregation.DAYS_IN_PERIOD: day - self.spells.known_from[active],
        }
        if self.spec.birth:
            birth_days = self.records.get_numeric(self.spec.birth)[self.spells.row[active]]
            features[Aggregation.AGE] = np.round((day - birth_days) / YEAR_DAYS, 1)
        return features


@dataclass(frozen=True)
class TransactionHistory(CustomerHistory[TransactionSpec]):
    @property
    def purchases(self) -> AggregatedLog:
        return self.aggregates[0]

    def find_active(self, day: float) -> Array:
        active = super().find_active(day)
        return active[self._get_last_purchase(day, self.spells.customer[active]) >= day - self.spec.active_days]

    def observe_churn(self, day: float, indices: Array) -> Array:
        customers = self.spells.customer[indices]
        return self._count_purchases(day + self.spec.horizon, customers) == self._count_purchases(day, customers)

    def have_lapsed(self, day: float, customers: Array) -> Array:
        """Return whether each buyer has already been inactive for a horizon, and so has churned by that definition."""
        return ~(self._get_last_purchase(day, customers) >= day - self.spec.horizon)

    def _compute_history_features(self, day: float, active: Array) -> dict[Aggregation, Array]:
        """A first purchase is what makes someone a customer, so only repeat purchases show how often they buy."""
        customers, joined = self.spells.customer[active], self.spells.joined[active]

        def count_covered_days(first_days: Array) -> Array:
            return self.purchases.count_covered_days(self.spec.log.event_types[0], first_days, day)

        counts, window_start = self._count_purchases(day, customers), day - self.spec.repeat_window_days
        covered_days, inactive_days = (
            count_covered_days(joined),
            count_covered_days(self._get_last_purchase(day, customers)),
        )
        mean_interval = np.maximum(covered_days - inactive_days, 1) / np.maximum(counts - 1, 1)
        first_days = np.maximum(joined, window_start)
        gap_correction = (day - first_days) / np.maximum(count_covered_days(first_days), 1)
        repeat_counts = counts - np.maximum(self._count_purchases(window_start, customers), 1)
        return {
            Aggregation.PURCHASE_COUNT: counts,
            Aggregation.REPEAT_COUNT: repeat_counts * gap_correction,
            Aggregation.REPEAT_RATE: (counts - 1) / (covered_days + MONTH_DAYS) * MONTH_DAYS,
            Aggregation.RELATIVE_RECENCY: np.where(counts > 1, inactive_days / mean_interval, 0),
            Aggregation.INACTIVE_SHARE: inactive_days / covered_days,
        }

    def _get_last_purchase(self, day: float, customers: Array) -> Array:
        return self.purchases.get_totals_before(self.purchases.totals.last_days, day, customers)[0]

    def _count_purchases(self, day: float, customers: Array) -> Array:
        return self.purchases.get_totals_before(self.purchases.totals.counts, day, customers)[0].astype(float)


def aggregate_log(
    file: LogFile, log: EventLogSpec, parse_options: ParseOptions, index: CustomerIndex, edges: Array
) -> AggregatedLog:
    """Sum a log's events by customer, up to each of the days `edges`."""
    totals, log = sum_events(file, log, parse_options, index, edges)
    aggregate = AggregatedLog.from_totals(log, totals)
    if log.first_day is None and aggregate.dates.has_early_outliers:  # they cannot be subtracted, so read it again
        totals, log = sum_events(file, replace(log, first_day=aggregate.first_day), parse_options, index, edges)
        return replace(AggregatedLog.from_totals(log, totals), dates=aggregate.dates)
    return aggregate
