"""Scoring a pandas, polars or Arrow table."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from churnlab.core import paths
from churnlab.core.config import ParseOptions
from churnlab.core.text import pluralize
from churnlab.data.name_matching import match_column
from churnlab.data.problem_spec import SnapshotSpec, SubscriptionSpec
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch, make_empty_array
from churnlab.datasets.as_of_resolution import parse_as_of
from churnlab.datasets.customer_index import UNKNOWN_CUSTOMER, CustomerIndex
from churnlab.datasets.event_logs import LogFile
from churnlab.datasets.model_inputs import apply_scoring_transform
from churnlab.datasets.problem import Export
from churnlab.datasets.problem_selection import create_problem
from churnlab.datasets.snapshot_problem import ActiveCustomers
from churnlab.evaluation.campaign import Decision, FailedCheck
from churnlab.io.column_parsing import to_categorical
from churnlab.io.dataframe import DataFrameAdapter, is_table, to_table_source
from churnlab.model.loss import sigmoid
from churnlab.model.model import Model
from churnlab.persistence.model_file import read_model
from churnlab.preprocessing.encoders import CategoricalEncoder
from churnlab.scoring.predictor import BatchPredictions, Predictor

type DateArgument = str | date | None
type RowFunction = Callable[[BatchPredictions], Array]  # whose last axis is the rows

PACKAGE_DIRECTORY = str(Path(__file__).parents[1])  # warnings point to the first caller outside it


@dataclass(frozen=True, kw_only=True)
class LoadedModel(Model):
    """A model that takes pandas, polars and Arrow tables. Columns are matched by name.

    `as_of` is the day that the table describes, where the model uses dates and the table cannot tell.
    A model of dated records also takes its log, or a list of them, as `events`. It gives each row its customer's
    figures, which are NaN for those who are not active on that day. A table that differs too much from the training
    data is an error, unless `allow_shift` is true.
    """

    failed_checks: Annotated[list[FailedCheck], Field(exclude=True)] = field(default_factory=list)  # from decision.json

    def decision_function(
        self, table: Any, as_of: DateArgument = None, events: Any = (), allow_shift: bool = False
    ) -> Array:
        """Return each row's log-odds of churn, with shape (rows,)."""
        return _predict_frame(self, DataFrameAdapter(table), as_of, events, allow_shift, attrgetter("log_odds"))

    def predict_proba(
        self, table: Any, as_of: DateArgument = None, events: Any = (), allow_shift: bool = False
    ) -> Array:
        """Return the probabilities of retention and of churn, with shape (rows, 2)."""
        risks = sigmoid(self.decision_function(table, as_of, events, allow_shift))
        return np.column_stack([1 - risks, risks])

    def explain(
        self, table: Any, as_of: DateArgument = None, events: Any = (), allow_shift: bool = False
    ) -> pd.DataFrame:
        """Return each column's contribution in log-odds. A row's sum plus `baseline` is that row's log-odds."""
        frame, names = DataFrameAdapter(table), [feature.name for feature in self.features]
        contributions = _predict_frame(
            self, frame, as_of, events, allow_shift, lambda predictions: self.compute_contributions(predictions.batch)
        )
        return pd.DataFrame(contributions.T, frame.index, names)


def _predict_frame(
    model: LoadedModel,
    frame: DataFrameAdapter,
    as_of: DateArgument,
    events: Any,
    allow_shift: bool,
    compute: RowFunction,
) -> Array:
    if not frame.row_count or not model.features:
        batch = RowBatch(
            frame.row_count,
            {feature.name: _make_empty_column(isinstance(feature, CategoricalEncoder)) for feature in model.features},
        )
        return compute(BatchPredictions(batch, model.predict_log_odds(batch), None))
    reopen = apply_scoring_transform(
        model, partial(to_table_source, _select_columns(frame, _list_columns(model, frame))), ParseOptions()
    )
    logs = _open_logs(events) if isinstance(model.problem, SubscriptionSpec) else ()
    scoring_set = create_problem(model).build_scoring_set(Export(reopen(), reopen, as_of=parse_as_of(as_of), logs=logs))
    outputs, report = Predictor(model, allow_shift).predict(scoring_set, partial(_compute_inside, compute), list)

    messages = [*report.notes, *report.warnings, *(check.describe() for check in model.failed_checks)]
    if frame.index is not None:
        messages += _describe_lost_levels(model, frame)
    if report.statistics.outside_count:
        messages.append(f"{pluralize(report.statistics.outside_count, 'row')} outside data.where got NaN.")
    for message in messages:
        warnings.warn(message, skip_file_prefixes=(PACKAGE_DIRECTORY,), stacklevel=1)
    results = np.concatenate(outputs, axis=-1)
    return _expand_to_rows(model, frame, scoring_set, results) if isinstance(scoring_set, ActiveCustomers) else results


def _list_columns(model: Model, frame: DataFrameAdapter) -> list[str]:
    """List the columns that scoring may read. The others are not converted."""
    if isinstance(model.problem, SnapshotSpec):
        return frame.names
    preprocessor = model.preprocessor
    dates = [name for name, column_format in preprocessor.formats.items() if column_format.kind == "date"]
    sql_inputs = preprocessor.sql_transform.formats if preprocessor.sql_transform else []
    return [*(feature.name for feature in model.features), *(dates if preprocessor.date_columns else []), *sql_inputs]


def _open_logs(events: Any) -> list[LogFile]:
    tables = [events] if is_table(events) or isinstance(events, str | PathLike) else events  # Frame refuses a path
    return [
        LogFile("events", partial(to_table_source, log.to_arrow(log.names))) for log in map(DataFrameAdapter, tables)
    ]


def _make_empty_column(is_text: bool) -> ColumnValues:
    return CategoricalArray(make_empty_array(), []) if is_text else make_empty_array()


def _select_columns(frame: DataFrameAdapter, names: Sequence[str]) -> pa.Table:
    """Convert only the columns `names`."""
    frame_names = (match_column(name, frame.names) for name in names)
    return frame.to_arrow(list(dict.fromkeys(filter(None, frame_names))))


def _describe_lost_levels(model: Model, frame: DataFrameAdapter) -> list[str]:
    """Warn where pandas may have read a level such as None as missing, if the model distinguishes them."""
    messages = []
    for feature in model.features:
        if not (
            isinstance(feature, CategoricalEncoder) and feature.pandas_missing_levels and not feature.imputed_level
        ):
            continue
        for cells in _select_columns(frame, [feature.name]).columns:  # none, if it is derived
            lost_levels = [level for level in feature.pandas_missing_levels if level not in cells.unique().to_pylist()]
            if cells.null_count and lost_levels:
                messages.append(
                    f"{feature.name!r} has missing values and no {lost_levels[0]!r}. If pandas parsed that level "
                    "as missing, read the file with keep_default_na=False."
                )
    return messages


def _compute_inside(compute: RowFunction, predictions: BatchPredictions) -> Array:
    """Return a result for each row, with NaN outside data.where."""
    results = compute(predictions)
    return results if predictions.is_inside is None else np.where(predictions.is_inside, results, np.nan)


def _expand_to_rows(model: Model, frame: DataFrameAdapter, customers: ActiveCustomers, results: Array) -> Array:
    """Give each row of `frame` the results of its customer, or NaN if they are not active."""
    indices = np.full(frame.row_count, UNKNOWN_CUSTOMER)
    if model.id and (id_column := match_column(model.id, frame.names)):
        ids = to_categorical(frame.to_arrow([id_column])[id_column])
        snapshot = RowBatch(customers.snapshot.size, customers.snapshot.columns)
        indices = CustomerIndex.from_records(snapshot, model.id).find_customers(ids.levels).take(ids.codes)
    if customers.table_rows is not None:  # also where an id is missing
        indices[customers.table_rows] = np.arange(customers.snapshot.size)
    return np.where(indices == UNKNOWN_CUSTOMER, np.nan, results[..., indices])


def load_model(path: Path) -> LoadedModel:
    """Read a model file, and the failed checks in the decision.json beside it, if there is one."""
    model, decision_path = read_model(path, LoadedModel), path.with_name(paths.DECISION.name)
    return replace(model, failed_checks=Decision.load(decision_path).failed_checks) if decision_path.exists() else model
