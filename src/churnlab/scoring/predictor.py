"""The predictor: the one path from a scoring set to validated predictions, for files and for frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from churnlab.data.problem_spec import AsOf
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.problem import ScoringSet
from churnlab.io.scan import ParsedBatch
from churnlab.model.loss import sigmoid
from churnlab.model.model import Model
from churnlab.scoring.batch_validation import check_problems, find_risk_shift
from churnlab.scoring.input_statistics import ScoringStatistics


@dataclass(frozen=True)
class BatchPredictions:
    """The predictions for one batch of a scoring set."""

    batch: RowBatch  # preprocessed
    log_odds: Array
    as_of: AsOf | None
    parsed: ParsedBatch | None = None  # the batch's cells, if its rows are those of the table

    @cached_property
    def risks(self) -> Array:
        return sigmoid(self.log_odds)

    @cached_property
    def is_inside(self) -> Array | None:
        """Whether each row meets data.where; None if there is no such condition."""
        return self.batch.get_numeric(OUTSIDE_FILTER) == 0 if OUTSIDE_FILTER in self.batch.columns else None


@dataclass(frozen=True)
class PredictionReport:
    """What the command prints, and what Python raises through `warnings`."""

    statistics: ScoringStatistics
    as_of: AsOf | None
    notes: list[str]  # counts of events and values that needed special treatment
    warnings: list[str]
    has_shift: bool  # whether only `allow_shift` let the data pass
    has_drift: bool


@dataclass(frozen=True)
class Predictor:
    model: Model
    allow_shift: bool = False  # if true, data that batch validation refuses gives a warning instead

    def predict[T, U](
        self, scoring_set: ScoringSet, process: Callable[[BatchPredictions], T], consume: Callable[[Iterator[T]], U]
    ) -> tuple[U, PredictionReport]:
        """Call `process` on each batch's predictions, and `consume` on the results, in order.

        The data may be refused after `consume` has returned, so do not publish its output before this returns.
        """
        check_problems(scoring_set.problems, self.allow_shift)
        batch_statistics: list[ScoringStatistics] = []

        def collect_statistics(results: Iterator[tuple[T, ScoringStatistics]]) -> Iterator[T]:
            batch_statistics.clear()  # a scan starts again if it guessed a column's format wrongly
            for result, statistics in results:
                batch_statistics.append(statistics)
                yield result

        predict_batch = partial(self._predict_batch, scoring_set.as_of, process)
        output, warnings = scoring_set.scan(predict_batch, lambda results: consume(collect_statistics(results)))
        statistics = sum(batch_statistics[1:], batch_statistics[0])

        shifts = find_risk_shift(self.model, statistics.mean_risk, statistics.row_count)
        anomalies = list(statistics.describe_anomalies(self.model))
        drifts = [f"drift: {drift.description}." for drift in statistics.detect_drift(self.model)]
        if shifts:
            check_problems([*shifts, *drifts, *anomalies], self.allow_shift)  # the latter two point to the cause
        problems = [*scoring_set.problems, *shifts]
        notes, warnings = scoring_set.notes + anomalies, [*problems, *warnings, *drifts]
        return output, PredictionReport(statistics, scoring_set.as_of, notes, warnings, bool(problems), bool(drifts))

    def _predict_batch[T](
        self, as_of: AsOf | None, process: Callable[[BatchPredictions], T], raw: RowBatch, parsed: ParsedBatch | None
    ) -> tuple[T, ScoringStatistics]:
        batch = replace(self.model.preprocessor, as_of=as_of).transform(raw)
        predictions = BatchPredictions(batch, self.model.predict_log_odds(batch), as_of, parsed)
        is_inside = np.ones(batch.size, bool) if predictions.is_inside is None else predictions.is_inside
        risks = predictions.risks[is_inside]
        statistics = ScoringStatistics.from_batch(
            self.model, raw.take(is_inside), batch.take(is_inside), risks, batch.size - len(risks)
        )
        return process(predictions), statistics
