"""Scoring a file, batch by batch, into a score file or a call list."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from churnlab.core.config import ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.data.backends import limit_blas_threads
from churnlab.data.name_matching import find_column, match_column
from churnlab.datasets.event_logs import create_log_file
from churnlab.datasets.labeled_table import LabeledTable
from churnlab.datasets.model_inputs import apply_scoring_transform
from churnlab.datasets.problem import Export
from churnlab.datasets.problem_selection import create_problem
from churnlab.datasets.snapshot_problem import SnapshotProblem
from churnlab.evaluation.campaign import Decision
from churnlab.io.formats import open_table
from churnlab.model.model import Model
from churnlab.scoring import score_columns
from churnlab.scoring.call_list import ListLimit, RowIdentities, format_call_list
from churnlab.scoring.predictor import PredictionReport, Predictor
from churnlab.scoring.score_table import ScoredBatch, ScoreTableBuilder

type TableWriter = Callable[[Iterator[pa.Table]], None]


@dataclass(frozen=True)
class ScoringRequest:
    """The options of `churnlab score`."""

    table_path: Path
    parse_options: ParseOptions
    as_of: float | None = None
    log_paths: Sequence[Path] = ()
    limit: ListLimit | None = None
    kept_columns: Sequence[str] = ()
    holdout_share: float = 0
    allow_shift: bool = False


@dataclass
class TrialArms:
    """The customers who were assigned to a campaign or to its control group."""

    contacted_count: int = 0
    control_count: int = 0
    total_risk: float = 0

    def add(self, table: pa.Table) -> None:
        if score_columns.CONTROL in table.column_names:
            assigned = table.select([score_columns.CONTROL, score_columns.PROBABILITY]).drop_null()
            is_control, risks = (column.to_numpy() for column in assigned.columns)
            self.control_count += int(is_control.sum())
            self.contacted_count += len(is_control) - int(is_control.sum())
            self.total_risk += float(risks.sum())


@dataclass
class ScoringResult:
    """What was written. It is accumulated batch by batch."""

    row_count: int = 0
    flagged_count: int = 0
    call_list: pa.Table | None = None
    older_row_count: int = 0  # not listed, since the customer has a newer row
    former_customer_count: int = 0
    absent_count: int = 0  # customers without a row in the newest snapshot
    lapsed_count: int = 0  # buyers who were scored, but have been inactive for too long to be listed
    arms: TrialArms = field(default_factory=TrialArms)
    has_id: bool = False
    notes: list[str] = field(default_factory=list)  # on how the file was read
    skipped_rows: Counter[str] = field(default_factory=Counter)
    identities: dict[str, RowIdentities] = field(default_factory=dict)  # by the batch's serial


def score_file(
    request: ScoringRequest, write: TableWriter, model: Model, model_name: str, decision: Decision
) -> tuple[ScoringResult, PredictionReport]:
    """Score the requested table, and pass the output to `write`. That output is valid only if this returns."""
    options, header_names = request.parse_options, [*(feature.name for feature in model.features), model.id or ""]
    reopen = apply_scoring_transform(
        model, partial(open_table, request.table_path, header_names, options.encoding), options
    )
    source = reopen()
    id_column, target_column = (name and match_column(name, source.names) for name in (model.id, model.target))
    if request.holdout_share and not id_column:
        raise ChurnlabError(
            "--holdout needs an id column, to match the customers in a review. Set data.id.", code="id-required"
        )
    kept_columns = dict.fromkeys(find_column(name, source.names, "--keep") for name in request.kept_columns)
    builder = ScoreTableBuilder(
        model=model,
        model_name=model_name,
        decision=decision,
        limit=request.limit,
        holdout_share=request.holdout_share,
        id_column=id_column,
        target_column=target_column,
        kept_columns=[name for name in kept_columns if name != id_column],
    )
    logs = [create_log_file(path, options.encoding) for path in request.log_paths]
    export = Export(source, reopen, options, request.as_of, logs)
    problem, predictor = create_problem(model), Predictor(model, request.allow_shift)
    with limit_blas_threads():
        if isinstance(problem, LabeledTable):
            result, report = _score_rows(builder, problem, export, predictor, write)
        else:
            result, report = _score_customers(builder, problem, export, predictor, write)
    if not report.statistics.row_count:
        raise ChurnlabError(
            f"no row of {request.table_path.name} meets data.where, so none can be scored. Check the file.",
            code="no-rows-match-filter",
        )
    if result.call_list is not None:
        result.call_list, result.arms = format_call_list(result.call_list), TrialArms()
        result.arms.add(result.call_list)
        write(iter([result.call_list]))
    return replace(result, has_id=bool(id_column), notes=source.notes, skipped_rows=source.skipped_row_counts), report


def _collect_batches(builder: ScoreTableBuilder, write: TableWriter, batches: Iterator[ScoredBatch]) -> ScoringResult:
    """Write every row or, for a call list, keep the best in memory."""
    result = ScoringResult()

    def iter_tables() -> Iterator[pa.Table]:
        for batch in batches:
            table = batch.table
            if not builder.id_column:  # each batch numbered its rows from 1
                row_numbers = table[score_columns.ROW].to_numpy() + result.row_count
                table = table.set_column(0, score_columns.ROW, pa.array(row_numbers))
            result.row_count += batch.row_count
            result.flagged_count += batch.flagged_count
            result.arms.add(table)
            if batch.identities:
                result.identities[batch.serial] = batch.identities
            yield table

    if builder.limit:
        result.call_list = builder.limit.apply(iter_tables())
    else:
        write(iter_tables())
    return result


def _score_rows(
    builder: ScoreTableBuilder, problem: LabeledTable, export: Export, predictor: Predictor, write: TableWriter
) -> tuple[ScoringResult, PredictionReport]:
    """Score each row. A call list takes only each customer's newest row, which may need a second pass."""
    rows = problem.build_scoring_set(export, builder.decision.value_columns)
    result, report = predictor.predict(rows, builder.build_from_cells, partial(_collect_batches, builder, write))
    if not builder.limit:
        return result, report
    identities = RowIdentities.concat(list(result.identities.values()))
    is_newest, has_churned = identities.find_newest(), identities.has_churned
    is_absent = is_newest & ~has_churned & identities.find_stale()
    if is_absent.any() or not is_newest.all():
        batch_ends = np.cumsum([len(batch.days) for batch in result.identities.values()])
        masks = np.split(is_newest & ~has_churned & ~is_absent, batch_ends[:-1])
        builder = replace(builder, eligible_rows=dict(zip(result.identities, masks, strict=True)))
        rows = replace(rows, export=replace(export, source=export.reopen()))
        result, _ = predictor.predict(rows, builder.build_from_cells, partial(_collect_batches, builder, write))
    result.older_row_count, result.absent_count = int((~is_newest).sum()), int(is_absent.sum())
    result.former_customer_count = int((is_newest & has_churned).sum())
    return result, report


def _score_customers(
    builder: ScoreTableBuilder, problem: SnapshotProblem, export: Export, predictor: Predictor, write: TableWriter
) -> tuple[ScoringResult, PredictionReport]:
    """Score each customer who is active on the as-of date, once."""
    customers = problem.build_scoring_set(export, builder.decision.value_columns)
    predictions, report = predictor.predict(customers, lambda predictions: predictions, next)
    ids = pa.array(customers.record_rows + 1)
    if builder.id_column and builder.model.id:
        id_values = customers.snapshot.get_categorical(builder.model.id)
        ids = pa.array(id_values.levels, pa.string()).take(id_values.codes)
    kept_cells = {}
    if names := builder.kept_columns:
        kept_cells = dict(zip(names, problem.read_cells(export, customers, names).columns, strict=True))
    rows = np.arange(len(ids))
    if builder.limit and customers.lapsed_rows is not None:
        rows = rows[~customers.lapsed_rows]
    result = _collect_batches(builder, write, iter([builder.build(predictions, ids, kept_cells, rows)]))
    result.former_customer_count, result.lapsed_count = customers.former_customer_count, len(ids) - len(rows)
    return result, report
