"""Cross-validation. Each fold repeats the encoding, the term search and the fit, and predicts its held-out rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np

from churnlab.core.config import TrainParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.progress import ProgressTask, track_progress
from churnlab.data.backends import ExecutionBackend, ForkSharedObject, limit_blas_threads
from churnlab.data.dataset import Dataset
from churnlab.data.parallel import run_in_background
from churnlab.data.problem_spec import SnapshotSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import Column, Schema
from churnlab.model.encoder_fitting import fit_encoders
from churnlab.model.fitting import FitResult, train_model
from churnlab.model.model import Model
from churnlab.model.splitting import TRAIN_ONLY
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.encoders import FeatureEncoder

# Heuristics: with fewer cells, fitting a fold takes less time than sending it to a worker process.
PARALLEL_MIN_CELLS_WITH_SEARCH, PARALLEL_MIN_CELLS_WITHOUT_SEARCH = 50_000, 500_000


@dataclass(frozen=True)
class FoldSplitter(ForkSharedObject):
    """The training sample, divided into folds."""

    sample: RowBatch
    folds: Array  # each row's fold number, shape (sample.size,)
    dates: Array | None = None  # each row's snapshot date, if the rows are snapshots
    horizon: int = 0  # the days after a snapshot date that its label covers

    @staticmethod
    def from_dataset(sample: RowBatch, dataset: Dataset, schema: Schema, folds: Array) -> FoldSplitter:
        """`folds` has an entry for each row of `dataset`, and `sample` holds the rows of its training sample."""
        is_sampled, date_column = folds >= TRAIN_ONLY, schema.find_by_role("as_of")
        if not (isinstance(schema.problem, SnapshotSpec) and date_column):
            return FoldSplitter(sample, folds[is_sampled])
        dates = dataset.gather([date_column], is_sampled).get_numeric(date_column)
        return FoldSplitter(sample, folds[is_sampled], dates, schema.problem.horizon)

    def get_training_mask(self, fold: int) -> Array:
        """Return the mask of the rows that train the model of `fold`.

        A split by date uses only earlier folds, and snapshots only the rows whose labels were known when `fold` starts.
        """
        if self.dates is not None:
            return self.dates + self.horizon <= self.dates[self.folds == fold].min()
        return self.folds < fold if (self.folds == TRAIN_ONLY).any() else self.folds != fold

    def find_usable_folds(self) -> list[int]:
        """Return the folds whose training rows contain both classes. Raise ChurnlabError if there is none."""
        held_out_folds = [fold for fold in np.unique(self.folds).tolist() if fold != TRAIN_ONLY]
        usable_folds = [
            fold for fold in held_out_folds if len(np.unique(self.sample.label[self.get_training_mask(fold)])) == 2
        ]
        if not usable_folds:
            raise ChurnlabError(
                "no cross-validation fold has both churned and retained customers in its training rows. "
                "Export more history, or check split.by_date.",
                code="no-usable-fold",
            )
        return usable_folds


@dataclass(frozen=True)
class CrossValidationResult:
    """The fit to all training rows, and the results of the folds."""

    final_fit: FitResult
    out_of_fold_log_odds: Array  # for each sampled row; NaN if no usable fold held it out
    fold_models: list[Model]


def should_use_workers(cell_count: int, params: TrainParams) -> bool:
    """Return whether a table of `cell_count` rows × features is large enough to fit its folds in worker processes."""
    return cell_count > (PARALLEL_MIN_CELLS_WITH_SEARCH if params.rules else PARALLEL_MIN_CELLS_WITHOUT_SEARCH)


def fit_with_cross_validation(
    training_set: TrainingSet,
    features: Sequence[FeatureEncoder],
    splitter: FoldSplitter,
    columns: Sequence[Column],
    params: TrainParams,
) -> CrossValidationResult:
    """Fit the final model and a model for each usable fold. On a large table, they are fitted concurrently.

    `features` are the final model's encoders. Each fold fits new encoders for `columns`, to avoid leakage.
    """
    usable_folds, fit_fold = splitter.find_usable_folds(), partial(_fit_fold, splitter, columns, params)
    use_workers = should_use_workers(splitter.sample.size * len(columns), params)
    out_of_fold_log_odds, fold_models = np.full(splitter.sample.size, np.nan), []
    with (
        limit_blas_threads(),
        run_in_background(fit_fold, usable_folds, ExecutionBackend.PROCESSES)
        if use_workers
        else nullcontext(map(fit_fold, usable_folds)) as results,
    ):
        final_fit = train_model(training_set, features, params)
        tracked_results = track_progress(results, ProgressTask("Cross-validating", " folds", len(usable_folds)))
        for fold, (log_odds, model) in zip(usable_folds, tracked_results, strict=True):
            out_of_fold_log_odds[splitter.folds == fold] = log_odds
            fold_models.append(model)
    return CrossValidationResult(final_fit, out_of_fold_log_odds, fold_models)


def _fit_fold(splitter: FoldSplitter, columns: Sequence[Column], params: TrainParams, fold: int) -> tuple[Array, Model]:
    """Return the log-odds of the rows that `fold` holds out, and the model that predicted them."""
    training_set = TrainingSet.from_batch(splitter.sample.take(splitter.get_training_mask(fold)))
    model = train_model(training_set, fit_encoders(training_set, columns), params).model
    return model.predict_log_odds(splitter.sample.take(splitter.folds == fold)), model
