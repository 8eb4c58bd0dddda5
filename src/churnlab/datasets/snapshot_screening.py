"""Screening the columns of dated records, whose rows become snapshots."""

import numpy as np

from churnlab.data.column_format import ColumnFormat, ColumnKind
from churnlab.data.feature_spec import Aggregation
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, CategoricalArray, ColumnValues, RowBatch, sample_indices
from churnlab.data.schema import Column, ExclusionReason, ScreeningResult
from churnlab.datasets.snapshot_schedule import ObservationWindow
from churnlab.datasets.snapshots import SNAPSHOT_DATE, YEAR_DAYS
from churnlab.datasets.spells import NEVER, Spells
from churnlab.screening import temporal_leakage
from churnlab.screening.cohort_effects import SpellOutcomes
from churnlab.screening.roles import ScreeningResults, normalize_sample, screen_columns

MAX_LATER_DATE_SHARE = 0.01  # heuristic: fewer dates after the start are data entry errors
# Heuristic: a column that changes between more of a customer's consecutive rows is recorded monthly.
MIN_VARYING_SHARE = 0.005
LATER_DATE_RESULT = ScreeningResult(ExclusionReason.TEMPORAL_LEAKAGE, "a later date, which was not known at the time")

SCREENED_SPELL_COUNT = 30_000  # a sample size that bounds the time of screening
MIN_AGE_CORRELATION = 0.95  # heuristic: a column with this correlation to the birth date is an age


def _is_time_varying(values: ColumnValues, spells: Spells) -> bool:
    """Return whether `values` change between a customer's consecutive rows."""
    cells = (values.codes if isinstance(values, CategoricalArray) else np.nan_to_num(values, nan=np.inf))[spells.row]
    same_customer = spells.customer[1:] == spells.customer[:-1]
    return bool(same_customer.any() and (cells[1:] != cells[:-1])[same_customer].mean() > MIN_VARYING_SHARE)


def _screen_date(days: Array, spells: Spells) -> ScreeningResult | None:
    """Exclude a date column as temporal leakage if its `days` lie after the date from which their row is used."""
    days = np.floor(days[spells.row])
    is_later = days > spells.known_from
    return LATER_DATE_RESULT if is_later.sum() > MAX_LATER_DATE_SHARE * np.count_nonzero(~np.isnan(days)) else None


def screen_records(
    records: RowBatch,
    kinds: dict[str, ColumnKind],
    row_results: ScreeningResults,
    spec: SubscriptionSpec,
    spells: Spells,
) -> ScreeningResults:
    """Return the screening result of each column of dated records.

    `row_results` come from screening the rows as exported. Their leakage is tested again, on the last row of each
    spell.
    """
    indices = spells.last_rows
    indices = indices[spells.joined[indices] <= spells.closed]
    indices = indices[sample_indices(len(indices), SCREENED_SPELL_COUNT)]
    has_churned = (spells.exit[indices] < NEVER).astype(np.int8)
    last_rows = normalize_sample(
        RowBatch(len(indices), records.select(row_results).take(spells.row[indices]).columns, has_churned)
    )
    durations = np.minimum(spells.exit[indices], spells.closed) - spells.joined[indices]
    spell_durations, window = (
        SpellOutcomes(spells.joined[indices], durations, has_churned == 1),
        ObservationWindow.from_spells(spells),
    )
    recorded_from = window.first_day if window.starts_late else -np.inf
    last_row_results = screen_columns(last_rows, kinds, spec.end, last_rows.size)

    def screen_column(name: str) -> ScreeningResult | None:
        result, values = row_results[name], records.columns[name]
        if feature_name := {spec.start: Aggregation.TENURE.value, spec.birth: Aggregation.AGE.value}.get(name):
            return ScreeningResult(ExclusionReason.TIME, f"gives the {feature_name} on each date")
        if name in (spec.period, spec.exported):
            return ScreeningResult(ExclusionReason.TIME, "says when each row was true")
        if result and result.reason != ExclusionReason.TARGET_LEAKAGE:
            return result
        if kinds[name] == "date":
            return _screen_date(records.get_numeric(name), spells)
        if spec.period and _is_time_varying(values, spells):
            return None
        if spec.birth and not isinstance(values, CategoricalArray) and _is_age(last_rows, name, spec.birth):
            return ScreeningResult(ExclusionReason.TEMPORAL_LEAKAGE, f"today's age; {spec.birth} gives it on each date")
        leak = last_row_results[name]
        leak = leak if leak and leak.reason == ExclusionReason.TARGET_LEAKAGE else None
        return (
            temporal_leakage.detect_temporal_leakage(name, last_rows.columns[name], spell_durations, recorded_from)
            or leak
        )

    return {name: screen_column(name) for name in row_results}


def _is_age(batch: RowBatch, name: str, birth: str) -> bool:
    values, years = batch.get_numeric(name), -batch.get_numeric(birth) / YEAR_DAYS
    is_complete = ~np.isnan(values + years)
    return (
        is_complete.sum() > 2
        and bool(values[is_complete].std())
        and abs(np.corrcoef(values[is_complete], years[is_complete])[0, 1]) > MIN_AGE_CORRELATION
    )


def describe_built_columns(snapshots: RowBatch, names: list[str]) -> list[Column]:
    """Return the columns of the built features `names`. Nearly constant ones are dropped silently."""
    columns = [
        Column(
            SNAPSHOT_DATE,
            ColumnFormat("date"),
            "as_of",
            ScreeningResult(ExclusionReason.TIME, "the day of each snapshot"),
        )
    ]
    for name in (name for name in names if name != SNAPSHOT_DATE):
        values = np.nan_to_num(snapshots.get_numeric(name), nan=np.inf)
        if snapshots.count_customers(values != np.quantile(values, 0.5, method="lower")) >= MIN_GROUP_SIZE:
            columns.append(
                Column(
                    name,
                    ColumnFormat("numeric"),
                    "numeric",
                    ScreeningResult(ExclusionReason.USABLE, "as known on each date"),
                )
            )
    return columns
