"""Turning a batch of predictions into rows of a score file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import AsOf, SnapshotSpec
from churnlab.data.row_batch import Array, make_empty_array
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.customer_index import hash_ids
from churnlab.evaluation.campaign import Decision
from churnlab.io.column_parsing import to_categorical, to_strings
from churnlab.model.model import Model
from churnlab.scoring import score_columns
from churnlab.scoring.call_list import ListLimit, RowIdentities, assign_controls
from churnlab.scoring.predictor import BatchPredictions
from churnlab.scoring.reason_codes import build_reason_codes
from churnlab.screening.labels import mask_positive_labels


@dataclass(frozen=True)
class ScoredBatch:
    table: pa.Table  # for a call list, only the batch's best rows
    row_count: int  # of the whole batch
    flagged_count: int  # of the whole batch, at or above the threshold
    serial: str = ""  # identifies the batch on a second pass
    identities: RowIdentities | None = None  # for a call list


@dataclass(frozen=True, kw_only=True)
class ScoreTableBuilder:
    """Builds the output's rows. Column names are spelt as in the scored table."""

    model: Model
    model_name: str
    decision: Decision
    limit: ListLimit | None
    holdout_share: float
    id_column: str | None
    target_column: str | None
    kept_columns: list[str]
    eligible_rows: Mapping[str, Array] = field(default_factory=dict)  # for a call list, a mask for each batch's serial

    def build_from_cells(self, predictions: BatchPredictions) -> ScoredBatch:
        """Build the rows for one batch of a labelled table, which holds its own ids and kept columns."""
        assert predictions.parsed
        cells, serial, size = predictions.parsed.cells, predictions.parsed.sort_key, predictions.batch.size
        ids = to_strings(cells[self.id_column]).combine_chunks() if self.id_column else pa.array(np.arange(size) + 1)
        kept_cells = {name: to_strings(cells[name]) for name in self.kept_columns}
        has_churned = None
        if self.target_column:
            has_churned = mask_positive_labels(to_categorical(cells[self.target_column]), self.model.churn_labels)
        if not self.limit:
            return self.build(predictions, ids, kept_cells, np.arange(size), has_churned)
        identities = RowIdentities(
            hash_ids(ids.fill_null("")) if self.id_column else make_empty_array(),
            _get_days(predictions),
            np.zeros(size, bool) if has_churned is None else has_churned,
        )
        rows = np.flatnonzero(self.eligible_rows.get(serial, ~identities.has_churned))
        return replace(self.build(predictions, ids, kept_cells, rows), serial=serial, identities=identities)

    def build(
        self,
        predictions: BatchPredictions,
        ids: pa.Array,
        kept_cells: Mapping[str, pa.Array],
        rows: Array,
        has_churned: Array | None = None,
    ) -> ScoredBatch:
        """Build the output for the batch's indices `rows`; for a call list, only for the best of them."""
        decision, batch, risks, is_inside = self.decision, predictions.batch, predictions.risks, predictions.is_inside
        gains = decision.compute_gain(risks, batch) if decision.has_economics else None
        is_control = assign_controls(ids, self.holdout_share, decision.holdout_seed) if self.holdout_share else None
        if self.limit:
            rows = rows if is_inside is None else rows[is_inside[rows]]
            priorities = (risks if gains is None else gains)[rows]
            rows = rows[self.limit.select_best(priorities, None if is_control is None else is_control[rows])]
        selected, is_flagged = batch.take(rows) if self.limit else batch, risks >= decision.threshold

        columns = {} if is_control is None else {score_columns.CONTROL: is_control[rows].astype(np.int8)}
        columns |= {score_columns.to_output_name(name): cells.take(rows) for name, cells in kept_cells.items()}
        columns[score_columns.PROBABILITY] = risks[rows]
        columns[score_columns.PREDICTION] = is_flagged[rows].astype(np.int8)
        columns |= dict(zip(score_columns.REASONS, build_reason_codes(self.model, selected), strict=True))
        if gains is not None:
            columns[score_columns.GAIN] = gains[rows]
        if decision.value_columns:
            columns[score_columns.VALUE] = np.asarray(decision.get_customer_values(selected))
        if has_churned is not None:
            columns[score_columns.ALREADY_LEFT] = has_churned.astype(np.int8)
            if self.holdout_share:
                columns[score_columns.CONTROL] = pa.array(columns[score_columns.CONTROL], mask=has_churned)
        if is_inside is not None:
            is_flagged &= is_inside
            columns = columns if self.limit else _mask_outside(columns, ~is_inside)
        columns |= self._build_metadata(_get_days(predictions)[rows], predictions.as_of)
        id_name = score_columns.to_output_name(self.id_column) if self.id_column else score_columns.ROW
        table = pa.table([ids.take(rows), *columns.values()], [id_name, *columns])
        return ScoredBatch(table, batch.size, int(is_flagged.sum()))

    def _build_metadata(self, days: Array, as_of: AsOf | None) -> dict[str, pa.Array]:
        """Repeat the as-of date, the horizon and the model on every row, so that they survive sorting and filtering."""
        is_single_day = not (as_of and as_of.column)
        distinct_days, codes = np.unique(days[:1] if is_single_day else days, return_inverse=True)
        dates = pa.array([None if np.isnan(day) else format_day(day) for day in distinct_days], pa.string())
        horizon = self.model.problem.horizon if isinstance(self.model.problem, SnapshotSpec) else None
        return {
            score_columns.AS_OF: dates.take(np.zeros(len(days), np.int8) if is_single_day else codes),
            score_columns.HORIZON: pa.repeat(pa.scalar(horizon, pa.int16()), len(days)),
            score_columns.MODEL: pa.repeat(self.model_name, len(days)),
        }


def _get_days(predictions: BatchPredictions) -> Array:
    """Return each row's as-of date, or NaN."""
    as_of, batch = predictions.as_of, predictions.batch
    if as_of and as_of.column:
        return np.floor(batch.get_numeric(as_of.column))
    return np.full(batch.size, as_of.day if as_of and as_of.source != "unknown" else np.nan)


def _mask_outside(columns: dict[str, Any], is_outside: Array) -> dict[str, Any]:
    """Replace the figures of rows outside data.where with nulls, since the model was not trained on such rows."""
    names = [name for name in (score_columns.CONTROL, *score_columns.REQUIRED, score_columns.GAIN) if name in columns]
    masked = {name: pc.if_else(pa.array(is_outside), None, pa.array(columns[name])) for name in names}
    return columns | masked | {OUTSIDE_FILTER: is_outside.astype(np.int8)}
