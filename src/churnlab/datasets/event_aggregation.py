"""Sum an event log by event type, period and customer, in one pass.

Memory grows with the number of customers, and not with the number of events.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data.column_format import ColumnKind
from churnlab.data.formatting import format_day
from churnlab.data.name_matching import match_columns, normalize_text, to_level_key
from churnlab.data.outliers import find_date_range
from churnlab.data.problem_spec import EventLogSpec
from churnlab.data.row_batch import Array, CategoricalArray
from churnlab.datasets.customer_index import UNKNOWN_CUSTOMER, CustomerIndex
from churnlab.datasets.event_logs import MAX_EVENT_TYPES, LogFile
from churnlab.io.scan import EmptyTableError, ParsedBatch, TableScan
from churnlab.io.type_inference import InferenceOptions
from churnlab.preprocessing.sentinels import MAX_VALID_DAY, MIN_VALID_DAY, is_valid_day
from churnlab.screening.personal_data import mask_contacts

OTHER_EVENT_TYPE = "other events"
NO_EVENT = np.iinfo(np.int32).min  # the sentinel in `last_days`
CALENDAR_DAYS = int(MAX_VALID_DAY - MIN_VALID_DAY)


@dataclass(frozen=True)
class EventBatch:
    """The dated events of one batch. Those that match no customer are kept, since they show the log's coverage."""

    event_type: CategoricalArray
    day: Array
    is_matched: Array
    cell: Array  # for each matched event: period × customer_count + customer
    amounts: list[Array]  # for each matched event
    unmatched_count: int
    undated_count: int
    id_count: int  # distinct ids, whether they match or not


@dataclass
class EventTotals:
    """Event totals. Arrays have shape (event types, periods, customers), and period i ends before `edges[i]`.

    One further period holds all later events, and no feature reads it.
    """

    edges: Array
    customer_count: int
    counts: Array
    last_days: Array
    amounts: list[Array]
    daily_counts: Array  # shape (event types, CALENDAR_DAYS)
    daily_unmatched_counts: Array  # of those, the events whose id matches no customer
    id_count: int = 0  # a lower bound on the log's distinct ids
    event_types: dict[str, str] = field(default_factory=dict)  # key: first spelling, in array order
    row_counts: Counter[str] = field(default_factory=Counter)  # matched, unmatched and undated

    @staticmethod
    def create_empty(edges: Array, customer_count: int, amount_count: int) -> EventTotals:
        shape = 0, len(edges) + 1, customer_count
        counts, last_days = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        daily_counts = np.zeros((0, CALENDAR_DAYS), np.int32)
        amounts = [np.zeros(shape) for _ in range(amount_count)]
        return EventTotals(edges, customer_count, counts, last_days, amounts, daily_counts, daily_counts.copy())

    def add(self, events: EventBatch) -> None:
        """Add one batch's events to the totals, in place."""
        all_type_indices = self.register_types(list(map(str, events.event_type.levels))).take(events.event_type.codes)
        type_indices, day = all_type_indices, events.day
        if events.unmatched_count:
            type_indices, day = type_indices[events.is_matched], day[events.is_matched]
        cell = type_indices * (len(self.edges) + 1) * self.customer_count + events.cell
        np.add.at(self.counts.reshape(-1), cell, np.int32(1))
        np.maximum.at(self.last_days.reshape(-1), cell, day)
        for total, amount in zip(self.amounts, events.amounts, strict=True):
            np.add.at(total.reshape(-1), cell, amount)
        daily_cell = all_type_indices * CALENDAR_DAYS + (events.day - int(MIN_VALID_DAY))
        np.add.at(self.daily_counts.reshape(-1), daily_cell, np.int32(1))
        if events.unmatched_count:
            np.add.at(self.daily_unmatched_counts.reshape(-1), daily_cell[~events.is_matched], np.int32(1))
        self.id_count = max(self.id_count, events.id_count)
        self.row_counts.update(matched=len(cell), unmatched=events.unmatched_count, undated=events.undated_count)

    def register_types(self, levels: Sequence[str]) -> Array:
        """Return the event type index of each level, and extend the arrays for new types.

        Missing levels, and those beyond MAX_EVENT_TYPES, map to OTHER_EVENT_TYPE.
        """
        keys = []
        for level in levels:
            is_known = to_level_key(level) in self.event_types or len(self.event_types) < MAX_EVENT_TYPES
            name = normalize_text(level) if is_known and to_level_key(level) else OTHER_EVENT_TYPE
            keys.append(to_level_key(name))
            self.event_types.setdefault(to_level_key(name), name)
        if new_count := len(self.event_types) - len(self.counts):
            self.counts, self.daily_counts = (
                _append_rows(self.counts, new_count, 0),
                _append_rows(self.daily_counts, new_count, 0),
            )
            self.daily_unmatched_counts = _append_rows(self.daily_unmatched_counts, new_count, 0)
            self.last_days = _append_rows(self.last_days, new_count, NO_EVENT)
            self.amounts = [_append_rows(total, new_count, 0) for total in self.amounts]
        return np.array(list(map(list(self.event_types).index, keys)), np.int64)

    def list_event_days(self, type_index: int | None = None) -> Array:
        """List the days that have events of the type `type_index`, or of any type."""
        return list_days(self.daily_counts.sum(axis=0) if type_index is None else self.daily_counts[type_index])


def list_days(daily_counts: Array) -> Array:
    """List the days that have events. `daily_counts` has an entry for each day of the calendar."""
    return np.flatnonzero(daily_counts) + MIN_VALID_DAY


@dataclass(frozen=True)
class DateRange:
    """The days that a log covers, and the days outside them on which it has a few events."""

    first_day: float
    last_day: float
    outlying_days: list[float]

    @staticmethod
    def from_daily_counts(daily_counts: Array) -> DateRange:
        days = list_days(daily_counts)
        first_day, last_day = find_date_range(days, daily_counts[daily_counts > 0])
        return DateRange(first_day, last_day, days[(days < first_day) | (days > last_day)].tolist())

    @property
    def has_early_outliers(self) -> bool:
        return bool(self.outlying_days) and self.outlying_days[0] < self.first_day

    def describe_outliers(self, log_name: str) -> list[str]:
        dates = format_list(map(format_day, self.outlying_days))
        return [f"{log_name}: ignored the events dated {dates}, far from all others."] if dates else []


def is_in_log(days: Array, log: EventLogSpec) -> Array:
    """Return a mask of the `days` that are valid dates, and not before the start of the training log."""
    return is_valid_day(days) & (days >= (-np.inf if log.first_day is None else log.first_day))


def _append_rows(array: Array, row_count: int, fill_value: int) -> Array:
    return np.concatenate([array, np.full((row_count, *array.shape[1:]), fill_value, array.dtype)])


def scan_log[T, U](
    file: LogFile,
    log: EventLogSpec,
    parse_options: ParseOptions,
    process: Callable[[ParsedBatch], T],
    consume: Callable[[Iterator[T]], U],
) -> tuple[U, EventLogSpec]:
    """Call `process` on each batch of a log, and `consume` on the results.

    Return the output of `consume`, and `log` with the column formats that were inferred from the whole file.
    """
    source = file.open()
    categorical_columns = frozenset(filter(None, [log.id, log.type_column]))
    requested_names = [*sorted(categorical_columns), log.time, *log.amounts]
    columns = match_columns(requested_names, source.names)
    if missing := [name for name in requested_names if name not in columns]:
        raise ChurnlabError(
            f"the log {file.name} has no column {missing[0]!r}, which the model needs. Add it.",
            code="missing-log-column",
        )
    column_kinds: dict[str, ColumnKind] = {log.time: "date", **dict.fromkeys(log.amounts, "numeric")}
    output, inferred_columns = TableScan(
        columns, InferenceOptions(parse_options, categorical_columns, log.formats, column_kinds), process
    ).run(source, file.open, consume)
    for name in column_kinds:
        if ambiguity := inferred_columns[name].ambiguity:
            raise ChurnlabError(f"in the log {file.name}, {ambiguity}", code="ambiguous-format")
    return output, replace(log, formats={name: inferred_columns[name].format for name in column_kinds})


def sum_events(
    file: LogFile, log: EventLogSpec, parse_options: ParseOptions, customer_index: CustomerIndex, edges: Array
) -> tuple[EventTotals, EventLogSpec]:
    """Return a log's totals for the periods between the sorted days `edges`, and `log` with its formats."""
    customer_count = int(customer_index.customers.max()) + 1
    period_of_day = np.searchsorted(edges, MIN_VALID_DAY + np.arange(CALENDAR_DAYS), "right")

    def sum_batches(batches: Iterator[EventBatch]) -> EventTotals:
        totals = EventTotals.create_empty(edges, customer_count, len(log.amounts))
        totals.register_types(log.event_types)  # the model's types, even if absent from this file
        for events in batches:
            totals.add(events)
        return totals

    try:
        return scan_log(
            file,
            log,
            parse_options,
            partial(_parse_events, log, customer_index, period_of_day * customer_count),
            sum_batches,
        )
    except EmptyTableError:
        if not log.event_types:
            raise
        return sum_batches(iter([])), log  # when scoring, a few customers may have no events at all


def _parse_events(
    log: EventLogSpec, customer_index: CustomerIndex, first_cell_of_day: Array, parsed: ParsedBatch
) -> EventBatch:
    batch, ids = parsed.batch, parsed.batch.get_categorical(log.id)
    customer = customer_index.find_customers(ids.levels).take(ids.codes)
    is_matched, is_dated = customer != UNKNOWN_CUSTOMER, is_in_log(batch.get_numeric(log.time), log)
    unmatched_count, undated_count = int(np.count_nonzero(is_dated & ~is_matched)), int(np.count_nonzero(~is_dated))
    if not is_dated.all():
        batch, customer, is_matched = batch.take(is_dated), customer[is_dated], is_matched[is_dated]
    day = np.floor(batch.get_numeric(log.time)).astype(np.int32)
    matched = is_matched if unmatched_count else slice(None)  # a slice avoids a copy
    return EventBatch(
        event_type=mask_contacts(batch.get_categorical(log.type_column), log.event_types)
        if log.type_column
        else CategoricalArray(np.zeros(batch.size, np.int8), [log.name]),
        day=day,
        is_matched=is_matched,
        cell=(first_cell_of_day.take(day - int(MIN_VALID_DAY)) + customer)[matched],
        amounts=[np.nan_to_num(batch.get_numeric(name)[matched]) for name in log.amounts],
        unmatched_count=unmatched_count,
        undated_count=undated_count,
        id_count=len(ids.levels),
    )
