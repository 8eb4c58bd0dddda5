"""The problem type of customer records with start and end dates, and any event logs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import pyarrow as pa

from churnlab.core.config import Params, ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.data import lexicon
from churnlab.data.column_format import ColumnFormat
from churnlab.data.formatting import format_day
from churnlab.data.name_matching import (
    find_column,
    match_column,
)
from churnlab.data.outliers import find_date_range
from churnlab.data.problem_spec import AsOf, SubscriptionSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets import log_coverage, retention
from churnlab.datasets.customer_index import CustomerIndex, hash_row_ids
from churnlab.datasets.date_roles import check_has_active_customers, infer_as_of, infer_subscription_spec
from churnlab.datasets.event_features import AggregatedLog, compute_period_edges
from churnlab.datasets.event_logs import LogFile, infer_log_spec, match_log_files
from churnlab.datasets.model_inputs import check_input_formats, create_scan, list_filter_columns
from churnlab.datasets.outcomes import (
    Outcomes,
    OutcomeStatus,
    ScoredCustomers,
    check_horizon_elapsed,
    mask_filtered_customers,
    require_outcome_columns,
)
from churnlab.datasets.problem import Export, FittedModel, TrainingInputs
from churnlab.datasets.profiles import profile_churn
from churnlab.datasets.shift_statistics import describe_shifts, measure_churn, measure_cohorts
from churnlab.datasets.snapshot_problem import ActiveCustomers, SnapshotProblem, select_as_text
from churnlab.datasets.snapshot_schedule import MIN_HISTORY_HORIZONS, ObservationWindow, schedule_snapshots
from churnlab.datasets.snapshot_screening import screen_records
from churnlab.datasets.snapshot_table import build_snapshot_table
from churnlab.datasets.snapshots import SubscriptionHistory, aggregate_log
from churnlab.datasets.spells import find_spells
from churnlab.io.column_parsing import parse_column, to_categorical
from churnlab.io.scan import read_first_batch
from churnlab.io.table_source import TableSource
from churnlab.preprocessing.sentinels import is_valid_day
from churnlab.screening import duplicates
from churnlab.screening.as_of_date import parse_as_of_setting
from churnlab.screening.duplicates import factorize_hashes, hash_values
from churnlab.screening.label_reading import read_dated_records
from churnlab.screening.roles import ColumnSettings
from churnlab.screening.table_screening import Selection, build_columns, check_ambiguities, read_and_screen


class Subscriptions(SnapshotProblem[SubscriptionSpec]):
    """Records with an end date as the target. A customer churns if their end lies within the horizon."""

    @classmethod
    def build_training_set(cls, inputs: TrainingInputs) -> Selection:
        source, reopen, params = inputs.source, inputs.reopen, inputs.params
        choices = ColumnSettings.resolve(params.data, params.features, source)
        requested_day, period = parse_as_of_setting(params.data.as_of, source.names)
        start = params.history.start and find_column(params.history.start, source.names, "history.start")
        stated_dates = list(filter(None, [choices.target, start, period]))
        screened = read_and_screen(
            partial(read_dated_records, reopen, stated_dates), source, reopen, params.data, choices
        )
        inferred_columns = screened.table.columns

        kinds = {name: column.format.kind for name, column in inferred_columns.items()}
        id_column = screened.entity_keys.id if choices.should_infer_id else choices.id
        records = screened.dataset.gather(list(kinds))
        if id_column:  # here, rows that are merely duplicates of one another are different customers
            records = replace(records, customer=duplicates.group_by_id(screened.dataset, id_column))
        else:
            records = RowBatch(records.size, records.columns)
        dates = records.select(name for name in kinds if kinds[name] == "date")
        spec = infer_subscription_spec(dates, choices.target, start, period, id_column)
        if spec.birth in choices.excluded:
            spec = replace(spec, birth=None)
        check_ambiguities(
            inferred_columns[name].ambiguity for name in filter(None, [spec.end, spec.start, spec.period])
        )
        as_of = AsOf(requested_day, "setting") if requested_day else _infer_training_as_of(dates, spec)

        spells = find_spells(records, spec, as_of.day)
        window = ObservationWindow.from_spells(spells)
        spec = replace(spec, horizon=params.history.horizon or window.choose_horizon())
        days = schedule_snapshots(window.first_day, window.last_day, spec.horizon, len(spells.last_rows))
        history, notes = SubscriptionHistory(spec, records, spells, []), []
        if window.starts_late:
            notes.append(f"Little churn is recorded before {format_day(window.first_day)}, so snapshots start there.")
        if inputs.logs:
            history, days, log_notes = _attach_logs(history, inputs.logs, params, days, as_of.day)
            notes += log_notes

        results = screen_records(records, kinds, screened.results, spec, spells)
        columns = build_columns(replace(screened, results=results), choices)
        check_ambiguities(column.ambiguity for column in columns if column.is_feature)
        history = replace(history, spec=profile_churn(history, as_of.day))
        curve = retention.estimate_retention(spells, window.first_day)
        selection = build_snapshot_table(history, columns, days, as_of, curve, inputs)
        unused = [choices.target, *choices.excluded]
        warnings = [column.unparsed_warning for name, column in inferred_columns.items() if name not in unused]
        return replace(
            selection,
            notes=selection.notes + notes,
            sentinel_counts=screened.sentinel_counts,
            warnings=list(filter(None, warnings)),
        )

    def build_scoring_set(self, export: Export, extra_columns: Sequence[str] = ()) -> ActiveCustomers:
        spec, files = self.spec, match_log_files(self.spec.logs, export.logs)
        names = [*(feature.name for feature in self.model.features), *extra_columns, *filter(None, [spec.birth])]
        records, warnings = self._read_records(export, [name for name in names if name not in spec.built_features])
        starts = records.get_numeric(spec.period or spec.start or spec.end)
        day = export.as_of or self._resolve_day(infer_as_of(records, spec), starts)
        aggregates = _aggregate_logs(spec, files, records, export.parse_options, np.array([day]))
        history = SubscriptionHistory(spec, records, find_spells(records, spec, day), aggregates)
        customers = self._select_active(history, export, day)
        return replace(
            customers,
            table_rows=customers.record_rows,
            warnings=warnings + customers.warnings,
            problems=[*self._find_former_customers(history, export, day), *customers.problems],
        )

    def read_cells(self, export: Export, customers: ActiveCustomers, names: Sequence[str]) -> pa.Table:
        tables = (select_as_text(cells, names) for chunk in export.reopen().chunks for cells in chunk())
        return pa.concat_tables(tables).take(customers.record_rows)

    def observe_outcomes(self, export: Export, scored: ScoredCustomers) -> Outcomes:
        spec, (day, horizon) = self.spec, scored.get_date_and_horizon()
        assert spec.id
        require_outcome_columns([spec.id, spec.end], export.source)
        records, _ = self._read_records(export, [])
        later_day = export.as_of or infer_as_of(records, spec)
        if later_day is None:
            raise ChurnlabError(
                "the as-of date of the later export cannot be inferred from its dates. Give it with --as-of.",
                code="as-of-required",
            )
        spells = find_spells(records, spec, later_day)
        check_horizon_elapsed(day, horizon, spells.closed)
        was_active = (spells.joined <= day) & (day < spells.exit)
        conditions = {
            OutcomeStatus.CHURNED: was_active & (spells.exit <= day + horizon),
            OutcomeStatus.RETAINED: was_active & (spells.known_until > day + horizon),
            OutcomeStatus.CHURNED_BEFORE: spells.exit <= day,
        }
        statuses = np.select(list(conditions.values()), list(conditions), OutcomeStatus.UNKNOWN)
        keys = hash_row_ids(records, spec.id)[spells.row]
        statuses = mask_filtered_customers(statuses, records.take(spells.row), keys, scored.keys)
        return Outcomes.from_rows(keys, statuses, problems=describe_shifts(measure_churn(spec, spells, day + horizon)))

    def _read_records(self, export: Export, names: Sequence[str]) -> tuple[RowBatch, list[str]]:
        """Read the columns `names`, and those that say when each row was a customer. Also return warnings."""
        spec, model, source = self.spec, self.model, export.source
        needs_id = spec.logs or spec.period or spec.grace_days is not None
        required = [
            *names,
            *list_filter_columns(source),
            *filter(None, [spec.start, spec.period, spec.id if needs_id else None]),
        ]
        dates = [name for name, column_format in model.preprocessor.formats.items() if column_format.kind == "date"]
        # An export of only the active customers may have no end column.
        optional = [name for name in (spec.id, *dates) if name and match_column(name, source.names)]
        scan = create_scan(model, [*required, *optional], source.names, export.parse_options, attrgetter("batch"))
        batches, inferred_columns = scan.run(source, export.reopen, list)
        records = RowBatch.concat([batch.drop_unused_levels() for batch in batches])
        used_columns = {name: column for name, column in inferred_columns.items() if name in (*required, spec.end)}
        warnings = check_input_formats(model, used_columns, [spec.end])

        if spec.end not in records.columns:
            records = records.with_columns({spec.end: np.full(records.size, np.nan)})
        masked = model.preprocessor.mask_sentinels(records.select(name for name in dates if name in records.columns))
        for name in masked.columns:
            days = masked.get_numeric(name)
            records = records.with_columns({name: np.where(is_valid_day(days), days, np.nan)})
        if spec.id in records.columns:
            records = replace(records, customer=factorize_hashes(hash_values(records.columns[spec.id])))
        return records, warnings

    def _get_first_day_read(self, aggregate: AggregatedLog, day: float, joined: Array) -> float:
        built = filter(None, (self.spec.built_features.get(feature.name) for feature in self.model.features))
        lookback = max((feature.lookback_days for feature in built if feature.source == aggregate.log.name), default=0)
        return max(day - lookback, float(joined.min()))

    def _find_former_customers(self, history: SubscriptionHistory, export: Export, day: float) -> Iterator[str]:
        """Find signs of former customers who would count as active, since their end dates are missing."""
        spec, spells = self.spec, history.spells
        if (spells.exit <= day).any():
            yield from describe_shifts(measure_churn(spec, spells, spells.closed))
            return
        active = history.find_active(day)
        if OUTSIDE_FILTER in history.records.columns:
            active = active[history.records.get_numeric(OUTSIDE_FILTER)[spells.row[active]] == 0]
        if name := _find_exit_column(self.model, export.reopen(), day):
            yield (
                f"the table has no end date in {spec.end!r}, yet {name!r} shows that some of its customers have left. "
                "Export the end dates under that name, or only the active customers."
            )
        has_end_column = match_column(spec.end, export.source.names) is not None
        yield from describe_shifts(measure_cohorts(spec, spells.joined[active], self.training_day, has_end_column))[:1]


def _infer_training_as_of(dates: RowBatch, spec: SubscriptionSpec) -> AsOf:
    day = infer_as_of(dates, spec)
    if day is None:
        raise ChurnlabError(
            "data.as_of is auto, but it cannot be inferred from the table's dates. Set it (or --as-of) to the date of "
            "the export.",
            code="as-of-unknown",
        )
    check_has_active_customers(dates, spec, day)
    return AsOf(day, "inferred")


def _aggregate_logs(
    spec: SubscriptionSpec, files: Sequence[LogFile], records: RowBatch, parse_options: ParseOptions, days: Array
) -> list[AggregatedLog]:
    """Sum each log for snapshots on `days`. `files` are in the order of the spec's logs."""
    if not (spec.logs and spec.id):
        return []
    index = CustomerIndex.from_records(records, spec.id, spec.logs_ignore_case)
    return [
        aggregate_log(file, log, parse_options, index, compute_period_edges(days))
        for file, log in zip(files, spec.logs, strict=True)
    ]


def _find_exit_column(model: FittedModel, source: TableSource, day: float) -> str | None:
    """Find a status that says "cancelled", or past dates in a new column that is named like an end date."""
    cells = read_first_batch(source)
    for name in source.names:
        if lexicon.CUSTOMER_STATUS.matches(name):
            if any(lexicon.CHURNED_VALUE.matches(str(level)) for level in to_categorical(cells[name]).levels):
                return name
        elif lexicon.END.matches(name) and not match_column(name, list(model.preprocessor.formats)):
            days, evidence = parse_column(name, cells[name], ColumnFormat("date"))
            assert isinstance(days, np.ndarray)
            if evidence.tag_counts["date"] and np.isnan(days).any() and (days <= day).any():
                return name
    return None


def _attach_logs(
    history: SubscriptionHistory, files: Sequence[LogFile], params: Params, days: Array, as_of: float
) -> tuple[SubscriptionHistory, Array, list[str]]:
    """Attach the event logs. Return the history, the snapshot `days` that the logs cover, and notes."""
    spec, spells = history.spec, history.spells
    if not spec.id:
        raise ChurnlabError("event logs need an id column in the table. Set data.id (or --id).", code="id-required")
    if len({file.name for file in files}) < len(files):
        raise ChurnlabError(
            "two logs have the same name, so their feature names would collide. Rename one.", code="duplicate-log-name"
        )
    customer_index = CustomerIndex.from_records(history.records, spec.id, ignore_case=True)
    logs = [infer_log_spec(file, params.data, spec.id, customer_index) for file in files]
    if sum(log.type_column is not None for log in logs) > 1:  # they may share an event type
        logs = [replace(log, prefix=f"{log.name}: ") if log.type_column else log for log in logs]
    spec = replace(spec, logs=logs, logs_ignore_case=customer_index.ignore_case)
    aggregates: list[AggregatedLog] = []
    notes: list[str] = []
    active = spells.find_active(as_of)
    for aggregate in _aggregate_logs(spec, files, history.records, params.data, np.append(days, as_of)):
        notes += log_coverage.check_ids(aggregate, spells.customer[active], as_of - spells.joined[active])
        notes += aggregate.dates.describe_outliers(aggregate.log.name)
        event_types, type_notes = log_coverage.select_event_types(aggregate, as_of)
        notes += type_notes
        if not event_types:
            continue
        covered_days, late_start_notes = _select_covered_days(
            aggregate, days, find_date_range(spells.joined)[0], spec.horizon
        )
        event_types, valid = log_coverage.exclude_gaps(aggregate, event_types, covered_days, as_of, spec.horizon)
        notes += valid.notes
        if event_types:
            aggregates.append(log_coverage.store_coverage(aggregate, event_types))
            days = valid.days
            notes += late_start_notes
    spec = replace(spec, logs=[aggregate.log for aggregate in aggregates])
    return replace(history, spec=spec, aggregates=aggregates), days, notes


def _select_covered_days(
    aggregate: AggregatedLog, days: Array, first_join_day: float, horizon: int
) -> tuple[Array, list[str]]:
    """Drop the snapshots from before the log's start, if enough remain. Return the days, and notes."""
    covered_days = days[days >= log_coverage.get_first_covered_day(aggregate, first_join_day)]
    if len(covered_days) == len(days):
        return days, []
    description = f"{aggregate.log.name} starts only on {format_day(aggregate.first_day)}"
    if len(covered_days) and covered_days[-1] - covered_days[0] >= (MIN_HISTORY_HORIZONS - 1) * horizon:
        return covered_days, [f"{description}, so no earlier snapshot is taken."]
    return days, [f"{description}, so its features are missing in earlier snapshots."]
