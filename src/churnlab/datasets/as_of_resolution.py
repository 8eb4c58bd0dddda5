"""Resolve the as-of date of a labelled table, for training and for scoring."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from operator import attrgetter

import numpy as np

from churnlab.core.config import DataParams, ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data import lexicon
from churnlab.data.formatting import format_day
from churnlab.data.name_matching import match_column, match_columns
from churnlab.data.problem_spec import AsOf
from churnlab.data.row_batch import Array, RowBatch
from churnlab.datasets.problem import AS_OF_REMEDY, FittedModel
from churnlab.io.scan import TableScan
from churnlab.io.table_source import SourceOpener
from churnlab.io.type_inference import InferenceOptions
from churnlab.preprocessing.encoders import NumericEncoder
from churnlab.preprocessing.sentinels import is_valid_day
from churnlab.screening.as_of_date import (
    estimate_as_of_by_column,
    find_as_of,
    has_time_varying_labels,
    mask_censored_snapshots,
    parse_day,
)
from churnlab.screening.date_leakage import detect_date_leakage
from churnlab.screening.roles import ColumnSettings
from churnlab.screening.table_screening import (
    ScreenedTable,
)

ISO_DATE_LENGTH = 10
# Heuristic: this share of dates, this long after training's newest, indicates a later export.
STALE_DAYS, STALE_SHARE = 30, 0.05


def resolve_training_as_of(
    screened: ScreenedTable, data: DataParams, choices: ColumnSettings
) -> tuple[ScreenedTable, AsOf | None, int]:
    """Infer the as-of date, exclude leaking dates and drop censored rows.

    Return the updated screening, the as-of date and the number of censored rows.
    """
    columns, dataset = screened.table.columns, screened.dataset
    dates = [name for name, column in columns.items() if column.format.kind == "date"]
    if not dates and data.as_of == "auto":
        return screened, None, 0
    date_batch = dataset.gather(dates)
    source_dates = [name for name in dates if name not in choices.derived or name == data.as_of]
    as_of = find_as_of(date_batch.select(source_dates or dates), data.as_of, list(columns), choices.target)
    day_column = as_of.column if as_of else None
    usable = [
        name for name, result in screened.results.items() if not result and name not in screened.entity_keys.repeating
    ]
    leaks = detect_date_leakage(
        screened.sample, usable, [name for name in dates if name in usable and name != day_column]
    )
    screened = replace(screened, results=screened.results | leaks)
    if not (day_column and has_time_varying_labels(dataset.customer, dataset.label)):
        return screened, as_of, 0
    if (is_censored := mask_censored_snapshots(np.floor(date_batch.get_numeric(day_column)), dataset.label)).any():
        return (
            replace(screened, dataset=dataset.filter_rows(list(columns), ~is_censored)),
            as_of,
            int(is_censored.sum()),
        )
    return screened, as_of, 0


def parse_as_of(as_of: str | date | None) -> float | None:
    """Convert a user's as-of date to days since 1970. None stays None."""
    if as_of is None:
        return None
    day = parse_day(str(as_of)[:ISO_DATE_LENGTH])  # drops the time of a timestamp
    if day is None:
        raise ChurnlabError(
            f"the as-of date is {as_of!r}. Expected YYYY-MM-DD, such as 2024-12-31.", code="invalid-as-of"
        )
    return day


def resolve_scoring_as_of(
    model: FittedModel,
    names: Sequence[str],
    reopen: SourceOpener,
    parse_options: ParseOptions,
    requested_day: float | None,
) -> AsOf | None:
    """Return the as-of date of a table to score, or None if it has none and the model uses no dates.

    `names` are the table's columns, and `requested_day` is the user's as-of date.
    """
    date_features = [
        feature.name for feature in model.features if isinstance(feature, NumericEncoder) and feature.elapsed
    ]
    training_as_of = model.preprocessor.as_of
    has_day_column = bool(training_as_of and training_as_of.column and match_column(training_as_of.column, names))
    if not date_features or training_as_of is None:
        if requested_day is not None and not has_day_column:
            return AsOf(requested_day, "setting")
        return training_as_of if has_day_column else None
    if training_as_of.source == "unknown":
        _check_no_later_dates(
            training_as_of,
            _read_dates(
                model, [name for name in date_features if not lexicon.BIRTH.matches(name)], names, reopen, parse_options
            ),
        )
        return training_as_of
    if requested_day is not None:
        return AsOf(requested_day, "setting")
    if has_day_column:
        return training_as_of

    estimates = estimate_as_of_by_column(
        _read_dates(model, training_as_of.reference_date_columns, names, reopen, parse_options)
    )
    if not estimates:
        raise ChurnlabError(
            f"the model counts days from {format_list(date_features)}, but the table's as-of date cannot be inferred. "
            f"{AS_OF_REMEDY}",
            code="as-of-required",
        )
    newest = max(estimates.values(), key=attrgetter("day"))
    day = newest.day + training_as_of.lag
    if abs(day - training_as_of.day) <= newest.tolerance_days:  # consistent with the training table or a subset
        day = training_as_of.day
    elif day < training_as_of.day:
        raise ChurnlabError(
            f"this table's dates stop at {format_day(newest.day)}, before training's. It may be an older export, "
            f"or hold only inactive customers. {AS_OF_REMEDY}",
            code="as-of-required",
        )
    return replace(training_as_of, day=day, source="inferred", column=None)


def _read_dates(
    model: FittedModel,
    requested_names: Sequence[str],
    names: Sequence[str],
    reopen: SourceOpener,
    parse_options: ParseOptions,
) -> dict[str, Array]:
    """Read the valid dates, without sentinel values, of each of `requested_names` that the table has."""
    columns = match_columns(requested_names, names)
    if not columns:
        return {}
    scan = TableScan(
        columns,
        InferenceOptions(parse_options, trained_formats={name: model.preprocessor.formats[name] for name in columns}),
        attrgetter("batch"),
    )
    batches, _ = scan.run(reopen(), reopen, list)
    dates = RowBatch.concat(batches)
    return {name: dates.get_numeric(name)[is_valid_day(dates.get_numeric(name))] for name in columns}


def _check_no_later_dates(training_as_of: AsOf, dates: dict[str, Array]) -> None:
    for name, days in dates.items():
        if days.size and np.mean(days > training_as_of.day + STALE_DAYS) > STALE_SHARE:
            raise ChurnlabError(
                f"{name!r} has later dates than the training table, whose as-of date is unknown. "
                "Set data.as_of to that date and run `dvc repro`; then score with --as-of.",
                code="as-of-not-trained",
            )
