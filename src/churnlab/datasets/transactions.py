"""The problem type of a purchase log. Its customers are those who appear in it, from their first purchase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.data.column_format import ColumnFormat
from churnlab.data.feature_spec import MONTH_DAYS
from churnlab.data.formatting import format_day
from churnlab.data.name_matching import find_column
from churnlab.data.problem_spec import AsOf, EventLogSpec, TransactionSpec
from churnlab.data.row_batch import Array, CategoricalArray, RowBatch
from churnlab.data.schema import Column, ExclusionReason, ScreeningResult
from churnlab.datasets import log_coverage, retention
from churnlab.datasets.coverage_gaps import is_gap_in_window
from churnlab.datasets.customer_index import CustomerIndex, hash_row_ids
from churnlab.datasets.event_aggregation import CALENDAR_DAYS, DateRange, is_in_log, scan_log
from churnlab.datasets.event_features import AggregatedLog, compute_period_edges
from churnlab.datasets.event_logs import LogFile, infer_log_spec
from churnlab.datasets.outcomes import (
    Outcomes,
    OutcomeStatus,
    ScoredCustomers,
    check_horizon_elapsed,
)
from churnlab.datasets.problem import Export, TrainingInputs
from churnlab.datasets.profiles import EventStatistics
from churnlab.datasets.shift_statistics import Statistic, describe_shifts, measure_volume
from churnlab.datasets.snapshot_problem import ActiveCustomers, SnapshotProblem, select_as_text
from churnlab.datasets.snapshot_schedule import schedule_snapshots
from churnlab.datasets.snapshot_table import build_snapshot_table
from churnlab.datasets.snapshots import TransactionHistory, aggregate_log
from churnlab.datasets.spells import find_open_spells
from churnlab.io.scan import ParsedBatch
from churnlab.preprocessing.sentinels import MIN_VALID_DAY
from churnlab.screening.as_of_date import estimate_as_of, parse_day
from churnlab.screening.duplicates import NULL_HASH
from churnlab.screening.table_screening import Selection

PURCHASES = "purchases"  # the name of the log, and of its one event type
FIRST_PURCHASE, LAST_PURCHASE = "first purchase", "last purchase"
MAX_PENDING_BATCHES = 16  # before they are merged, so that memory grows only with the customers


class Buyers(NamedTuple):
    rows: RowBatch  # one for each customer: the id, and the days of their first and last purchase
    log: EventLogSpec
    dates: DateRange

    @property
    def as_of(self) -> float:
        """The day after the last purchase, so that the last day's purchases count."""
        return self.dates.last_day + 1


class Transactions(SnapshotProblem[TransactionSpec]):
    """A purchase log. A buyer churns if they buy nothing within the horizon."""

    @classmethod
    def build_training_set(cls, inputs: TrainingInputs) -> Selection:
        data, horizon, names = inputs.params.data, inputs.params.history.inactive, inputs.source.names
        assert horizon
        file = LogFile(PURCHASES, inputs.reopen)
        stated_id = find_column(data.id, names, "data.id") if data.id not in (None, "auto") else None
        buyers = read_buyers(file, infer_log_spec(file, data, stated_id, None), data)
        requested_day = parse_day(data.as_of)
        if requested_day is None and data.as_of != "auto":
            raise ChurnlabError(
                f"data.as_of is {data.as_of!r}. For a purchase log, expected auto or a date such as 2024-12-31.",
                code="invalid-as-of",
            )
        as_of = AsOf(requested_day, "setting") if requested_day else AsOf(buyers.as_of, "inferred")
        excluded = [find_column(name, names, "features.exclude") for name in inputs.params.features.exclude]
        amounts = [name for name in buyers.log.amounts if name not in excluded]
        log = replace(buyers.log, event_types=[PURCHASES], amounts=amounts)

        first_days = buyers.rows.get_numeric(FIRST_PURCHASE)
        days = schedule_snapshots(first_days.min() + MONTH_DAYS, as_of.day, horizon, buyers.rows.size)
        spec = TransactionSpec(horizon=horizon, id=log.id, logs=[log])
        history = _read_history(spec, file, buyers, data, np.append(days, as_of.day))
        if gap := log_coverage.find_recent_gap(history.purchases, as_of.day):
            raise ChurnlabError(gap, code="log-gap")
        valid = log_coverage.exclude_purchase_gaps(history.purchases, days, as_of.day, horizon)
        history = replace(history, aggregates=[log_coverage.store_coverage(history.purchases, log.event_types)])

        id_result = ScreeningResult(ExclusionReason.PERSON, "names the customer")
        time_result = ScreeningResult(ExclusionReason.TIME, "the day of each purchase")
        columns = [
            Column(log.id, ColumnFormat("categorical"), "id", id_result),
            Column(log.time, log.formats[log.time], "target", time_result),
        ]
        curve = retention.estimate_buyer_retention(history, np.append(valid.days, as_of.day))
        selection = build_snapshot_table(history, columns, valid.days, as_of, curve, inputs)
        id_notes = log_coverage.check_ids(history.purchases, np.arange(buyers.rows.size), as_of.day - first_days)
        notes = [*selection.notes, *id_notes, *buyers.dates.describe_outliers(log.name), *valid.notes]
        return replace(selection, notes=notes)

    def build_scoring_set(self, export: Export, extra_columns: Sequence[str] = ()) -> ActiveCustomers:
        file = LogFile(self.spec.log.name, export.reopen)
        buyers = read_buyers(file, self.spec.log, export.parse_options)
        # The last purchase of a few buyers does not show on which day their log was exported.
        last_days = buyers.rows.get_numeric(LAST_PURCHASE)
        is_inferable = buyers.as_of == self.training_day or estimate_as_of(last_days)
        day = export.as_of or self._resolve_day(buyers.as_of if is_inferable else None, last_days)
        history = _read_history(self.spec, file, buyers, export.parse_options, np.array([day]))
        customers = self._select_active(history, export, day)
        notes = buyers.dates.describe_outliers(file.name) + customers.notes
        return replace(customers, notes=notes, lapsed_rows=history.have_lapsed(day, customers.snapshot.customer))

    def read_cells(self, export: Export, customers: ActiveCustomers, names: Sequence[str]) -> pa.Table:
        """Return the cells of each buyer's newest purchase before the as-of date."""
        log = self.spec.log
        index = CustomerIndex.from_records(customers.history.records, log.id)

        def read_batch(parsed: ParsedBatch) -> tuple[pa.Table, Array, Array]:
            ids, times = parsed.batch.get_categorical(log.id), parsed.batch.get_numeric(log.time)
            return select_as_text(parsed.cells, names), index.find_customers(ids.levels).take(ids.codes), times

        results, _ = scan_log(LogFile(log.name, export.reopen), log, export.parse_options, read_batch, list)
        tables, buyer_arrays, time_arrays = zip(*results, strict=True)
        buyers, times = np.concatenate(buyer_arrays), np.concatenate(time_arrays)
        order = np.lexsort((np.where(times < customers.day, times, -np.inf), buyers))
        return pa.concat_tables(tables).take(order[np.searchsorted(buyers[order], customers.record_rows, "right") - 1])

    def observe_outcomes(self, export: Export, scored: ScoredCustomers) -> Outcomes:
        """A log of only the newer purchases is enough: there, a customer who is absent bought nothing."""
        day, horizon = scored.get_date_and_horizon()
        spec, file = replace(self.spec, horizon=horizon), LogFile(self.spec.log.name, export.reopen)
        buyers = read_buyers(file, spec.log, export.parse_options)
        check_horizon_elapsed(day, horizon, export.as_of or buyers.as_of)
        month_ends = day + horizon - np.arange(0, max(horizon - MONTH_DAYS, 0) + 1, MONTH_DAYS)
        history = _read_history(spec, file, buyers, export.parse_options, np.append(day, month_ends))
        _check_covers_horizon(history.purchases, day, horizon)

        all_buyers, keys = np.arange(buyers.rows.size), hash_row_ids(buyers.rows, spec.log.id)
        statuses = np.where(history.observe_churn(day, all_buyers), OutcomeStatus.CHURNED, OutcomeStatus.RETAINED)
        statuses[history.have_lapsed(day, all_buyers) & ~np.isin(keys, scored.keys)] = OutcomeStatus.CHURNED_BEFORE
        if buyers.dates.first_day <= max(day - spec.active_days, spec.log.first_day or -np.inf):
            problems = describe_shifts(self._measure_purchases(history, month_ends))
            return Outcomes.from_rows(keys, statuses, OutcomeStatus.NOT_FOUND, problems)
        # A partial log does not show how many buyers there are, so its volume is taken for each scored customer.
        # That overstates it, unless the log holds only those customers. So only a low volume counts.
        statistics = (
            [] if np.isin(keys, scored.keys).all() else self._measure_purchases(history, month_ends, len(scored.keys))
        )
        problems = describe_shifts(
            statistic for statistic in statistics if statistic.value < statistic.training_range[0]
        )
        return Outcomes.from_rows(keys, statuses, OutcomeStatus.CHURNED, problems)

    def _measure_purchases(
        self, history: TransactionHistory, days: Array, customer_count: int | None = None
    ) -> list[Statistic]:
        """Measure the volume in the month before each of `days`, since a lost purchase would count as churn."""
        statistics: list[Statistic] = []
        for event_type, profile in self.spec.log.profiles.items():
            events = EventStatistics(history, history.purchases, event_type, customer_count)
            for volume, day in product(profile.volumes[:1], days):
                statistics += measure_volume(events, volume, day, self.training_day)
        return statistics

    def _get_first_day_read(self, aggregate: AggregatedLog, day: float, joined: Array) -> float:
        return -np.inf  # only the log itself says when a buyer joined


def _read_history(
    spec: TransactionSpec, file: LogFile, buyers: Buyers, parse_options: ParseOptions, days: Array
) -> TransactionHistory:
    """Sum the purchases for snapshots on `days`."""
    edges = np.union1d(compute_period_edges(days), [days + spec.horizon, days - spec.repeat_window_days])
    purchases = aggregate_log(
        file, spec.log, parse_options, CustomerIndex.from_records(buyers.rows, spec.log.id), edges
    )
    return TransactionHistory(
        spec, buyers.rows, find_open_spells(buyers.rows.get_numeric(FIRST_PURCHASE), days.max()), [purchases]
    )


def _check_covers_horizon(purchases: AggregatedLog, day: float, horizon: int) -> None:
    last_day = day + horizon
    if purchases.first_day > day + purchases.estimate_max_inactivity(None, last_day):
        raise ChurnlabError(
            f"the later log starts on {format_day(purchases.first_day)}; "
            f"expected every purchase since {format_day(day)}.",
            code="log-starts-late",
        )
    if stop_day := purchases.find_stop_day(None, last_day):
        raise ChurnlabError(
            f"the later log stops on {format_day(stop_day)}; expected every purchase up to {format_day(last_day)}.",
            code="log-stops-early",
        )
    for gap in purchases.get_gaps(None):
        if is_gap_in_window(gap, np.array(day), 0, horizon):
            raise ChurnlabError(
                f"{log_coverage.describe_gap(purchases, gap)}, which would count as churn. Export those days too.",
                code="log-gap",
            )


def read_buyers(file: LogFile, log: EventLogSpec, parse_options: ParseOptions) -> Buyers:
    """Read each buyer's first and last purchase date from a purchase log."""

    def merge_batches(batches: Iterator[tuple[RowBatch, Array]]) -> tuple[RowBatch, Array]:
        pending: list[RowBatch] = []
        daily_counts = np.zeros(CALENDAR_DAYS, np.int64)
        for batch, counts in batches:
            pending.append(batch)
            daily_counts += counts
            if len(pending) > MAX_PENDING_BATCHES:
                pending = [_group_by_buyer(log.id, RowBatch.concat(pending))]
        return _group_by_buyer(log.id, RowBatch.concat(pending)), daily_counts

    (rows, daily_counts), log = scan_log(file, log, parse_options, partial(_summarize_batch, log), merge_batches)
    if not rows.size:
        since = "" if log.first_day is None else f" from {format_day(log.first_day)} on, when the training log began"
        raise ChurnlabError(
            f"no row of {file.name} has both an id in {log.id!r} and a date in {log.time!r}{since}.",
            code="empty-purchase-log",
        )
    dates = DateRange.from_daily_counts(daily_counts)
    if log.first_day is None and dates.has_early_outliers:
        return read_buyers(file, replace(log, first_day=dates.first_day), parse_options)._replace(dates=dates)
    return Buyers(rows, log, dates)


def _summarize_batch(log: EventLogSpec, parsed: ParsedBatch) -> tuple[RowBatch, Array]:
    """Return a row for each buyer in one batch, and its purchases on each day of the calendar."""
    days, ids = np.floor(parsed.batch.get_numeric(log.time)), parsed.batch.get_categorical(log.id)
    is_valid = (hash_row_ids(parsed.batch, log.id) != NULL_HASH) & is_in_log(days, log)
    rows = RowBatch(parsed.batch.size, {log.id: ids, FIRST_PURCHASE: days, LAST_PURCHASE: days})
    daily_counts = np.bincount((days[is_valid] - MIN_VALID_DAY).astype(int), minlength=CALENDAR_DAYS)
    return _group_by_buyer(log.id, rows.take(is_valid)), daily_counts


def _group_by_buyer(id_column: str, rows: RowBatch) -> RowBatch:
    ids = rows.get_categorical(id_column)
    _, first_rows, buyer = np.unique(hash_row_ids(rows, id_column), return_index=True, return_inverse=True)
    first_days, last_days = np.full(len(first_rows), np.inf), np.full(len(first_rows), -np.inf)
    np.minimum.at(first_days, buyer, rows.get_numeric(FIRST_PURCHASE))
    np.maximum.at(last_days, buyer, rows.get_numeric(LAST_PURCHASE))
    buyers = RowBatch(
        len(first_rows),
        {
            id_column: CategoricalArray(ids.codes[first_rows], ids.levels),
            FIRST_PURCHASE: first_days,
            LAST_PURCHASE: last_days,
        },
    )
    return buyers.take(np.argsort(first_rows)).drop_unused_levels()
