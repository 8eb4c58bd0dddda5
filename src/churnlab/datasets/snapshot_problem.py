"""What the two problem types of dated records share when scoring: the active customers, and the checks on logs."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import AsOf, SnapshotSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.datasets import log_coverage
from churnlab.datasets.event_features import AggregatedLog
from churnlab.datasets.problem import AS_OF_REMEDY, Export, ProblemType, ScoringSet
from churnlab.datasets.shift_statistics import describe_shifts, measure_events
from churnlab.datasets.snapshots import CustomerHistory
from churnlab.io.column_parsing import to_strings
from churnlab.io.scan import ParsedBatch
from churnlab.screening.as_of_date import estimate_as_of

MAX_LAG_DAYS = 14  # heuristic: between exports that belong together, and well under a monthly cycle


@dataclass(frozen=True, kw_only=True)
class ActiveCustomers(ScoringSet):
    """The customers who are active on the as-of date, once each, in the order of the table."""

    day: float
    history: CustomerHistory
    snapshot: RowBatch
    record_rows: Array  # each customer's row in the history's records
    table_rows: Array | None = None  # and in the table, unless that is a purchase log
    lapsed_rows: Array | None = None  # a mask of the buyers who have already been inactive for a horizon
    warnings: list[str]

    def scan[T, U](
        self, process: Callable[[RowBatch, ParsedBatch | None], T], consume: Callable[[Iterator[T]], U]
    ) -> tuple[U, list[str]]:
        return consume(iter([process(self.snapshot, None)])), self.warnings

    @property
    def former_customer_count(self) -> int:
        spells = self.history.spells
        return len(np.unique(spells.customer[spells.joined <= self.day])) - self.snapshot.size


class SnapshotProblem[Spec: SnapshotSpec](ProblemType[Spec]):
    @property
    def training_day(self) -> float:
        assert self.model.preprocessor.as_of
        return self.model.preprocessor.as_of.day

    @abstractmethod
    def build_scoring_set(self, export: Export, extra_columns: Sequence[str] = ()) -> ActiveCustomers: ...

    @abstractmethod
    def read_cells(self, export: Export, customers: ActiveCustomers, names: Sequence[str]) -> pa.Table:
        """Return the text of the table's columns `names`, with one row for each of the active `customers`."""

    def _resolve_day(self, inferred_day: float | None, dates: Array) -> float:
        """Return the as-of date. A part of the training table has training's, although its `dates` may stop earlier."""
        assert self.model.preprocessor.as_of
        if inferred_day is None:
            raise ChurnlabError(
                f"the as-of date cannot be inferred from this table's dates. {AS_OF_REMEDY}", code="as-of-required"
            )
        estimate, was_inferred = estimate_as_of(dates), self.model.preprocessor.as_of.source == "inferred"
        is_training_day = was_inferred and estimate and 0 <= self.training_day - inferred_day <= estimate.tolerance_days
        return self.training_day if is_training_day else inferred_day

    def _select_active(self, history: CustomerHistory, export: Export, day: float) -> ActiveCustomers:
        """Build the snapshot of `day`, and validate the logs against training."""
        spells, active = history.spells, history.find_active(day)
        if not active.size:
            raise ChurnlabError(
                f"no customer in this table is active on {format_day(day)}. Check the file, and --as-of.",
                code="no-active-customers",
            )
        aggregates = [log_coverage.restore_coverage(aggregate, len(active), day) for aggregate in history.aggregates]
        history = replace(history, aggregates=aggregates)
        notes: list[str] = []
        for aggregate in aggregates:
            notes += log_coverage.check_ids(aggregate, spells.customer[active], day - spells.joined[active])
            notes += log_coverage.describe_past_gaps(aggregate, day)
        problems = list(self._find_log_problems(history, day))
        if not export.as_of:
            problems += self._find_stale_table(history, day)
        table_order = np.argsort(spells.row[active])
        return ActiveCustomers(
            as_of=AsOf(day, "inferred" if export.as_of is None else "setting"),
            notes=notes,
            problems=problems,
            day=day,
            history=history,
            snapshot=history.build_snapshot(day, list(history.records.columns)).take(table_order),
            record_rows=spells.row[active][table_order],
            warnings=[warning for aggregate in aggregates for warning in _describe_unvalidated(aggregate)],
        )

    def _find_log_problems(self, history: CustomerHistory, day: float) -> Iterator[str]:
        joined = history.spells.joined[history.find_active(day)]
        shifts = describe_shifts(measure_events(history, day, self.training_day))
        for aggregate in history.aggregates:
            if log_coverage.is_representative(aggregate, len(joined)):
                yield from filter(None, [log_coverage.find_recent_gap(aggregate, day)])
                if aggregate.log.first_day is not None:
                    # No more history is required than training had, so a log with a retention limit is accepted.
                    training_start = aggregate.log.first_day + max(day - self.training_day, 0)
                    required_day = max(training_start, self._get_first_day_read(aggregate, day, joined))
                    yield from filter(None, [log_coverage.find_late_start(aggregate, required_day, day)])
            if shifts:
                yield from filter(None, [log_coverage.describe_renaming(aggregate)])
        yield from shifts

    @abstractmethod
    def _get_first_day_read(self, aggregate: AggregatedLog, day: float, joined: Array) -> float:
        """Return the first day of a log that the model's features read, for customers who `joined` on these days."""

    def _find_stale_table(self, history: CustomerHistory, day: float) -> Iterator[str]:
        """Find signs that the inferred as-of `day` is not the present: it precedes training's, or the logs run on."""
        subject, training_day = f"the table's dates stop at {format_day(day)}", self.training_day
        if day < training_day - MAX_LAG_DAYS:
            yield (
                f"{subject}, before training's {format_day(training_day)}, so it may be old or truncated. "
                f"{AS_OF_REMEDY}"
            )
        for aggregate in history.aggregates:
            log, last_day = aggregate.log, aggregate.dates.last_day
            training_lead = max((log.last_day or training_day) - training_day, 0)
            if last_day > day + training_lead + MAX_LAG_DAYS:
                yield f"{subject}, but the log {log.name} runs to {format_day(last_day)}. Export the table again."


def _describe_unvalidated(aggregate: AggregatedLog) -> Iterator[str]:
    if not aggregate.log.profiles:
        yield f"the model has no profile of the log {aggregate.log.name} to validate it against. Run `dvc repro`."
    if renaming := log_coverage.describe_renaming(aggregate):
        yield renaming


def select_as_text(cells: pa.Table, names: Sequence[str]) -> pa.Table:
    return pa.table([to_strings(cells[name]) for name in names], list(names))
