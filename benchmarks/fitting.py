"""Benchmark model fitting: the solver against its peers, and the accuracy lost by subsampling."""

import time
import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import tables
from glum import GeneralizedLinearRegressor
from harness import LARGE_ROW_COUNT
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from churnlab.core.config import TrainParams
from churnlab.data.backends import limit_blas_threads
from churnlab.data.parallel import BatchCollection
from churnlab.model import regularization, term_selection
from churnlab.model.encoder_fitting import fit_encoders
from churnlab.model.fitting import train_model
from churnlab.model.newton import TOLERANCE, fit_matrix
from churnlab.model.splitting import SAMPLE_ROWS
from churnlab.model.training_set import TrainingSet

MAX_RELATIVE_GAP = 1e-9  # heuristic: a solver within this fraction of the optimal objective counts as converged
REPEAT_LIMIT_SECONDS = 5  # heuristic: faster fits are repeated, to reduce timing noise


def measure_solvers(_context, row_count=LARGE_ROW_COUNT):
    """Time each solver on an in-memory matrix, at the loosest tolerance that reaches MAX_RELATIVE_GAP."""
    table = tables.make_linear_table(row_count)
    labels, matrix = table.pop("churn").to_numpy(np.int8), np.ascontiguousarray(table)
    column_major_matrix = np.asfortranarray(matrix)

    def compute_objective(coefficients):
        """Return the total log loss plus the L2 penalty at C = 1. The intercept is `coefficients[0]`."""
        log_odds = coefficients[0] + matrix @ coefficients[1:]
        return np.logaddexp(0, np.where(labels, -log_odds, log_odds)).sum() + coefficients[1:] @ coefficients[1:] / 2

    def get_coefficients(estimator):
        return np.append(estimator.intercept_, estimator.coef_)

    def solve_with_churnlab(tolerance):
        with limit_blas_threads():
            return fit_matrix(column_major_matrix.T, labels, C=1.0, tolerance=tolerance).coefficients

    def solve_with_glum(tolerance):
        model = GeneralizedLinearRegressor(family="binomial", alpha=1 / row_count, l1_ratio=0, gradient_tol=tolerance)
        return get_coefficients(model.fit(column_major_matrix, labels))

    def make_sklearn_solver(name):
        return lambda tolerance: get_coefficients(
            LogisticRegression(solver=name, tol=tolerance, max_iter=1000).fit(matrix, labels)
        )

    def measure_solver(solve, tolerance):
        start_time = time.perf_counter()
        coefficients = solve(tolerance)
        return time.perf_counter() - start_time, compute_objective(coefficients) / optimum - 1

    warnings.simplefilter("ignore")
    optimum = compute_objective(make_sklearn_solver("newton-cholesky")(1e-12))
    solvers = {
        "churnlab": solve_with_churnlab,
        "churnlab, at the pipeline's own tolerance": lambda _: solve_with_churnlab(TOLERANCE),
        "glum": solve_with_glum,
        # liblinear, sag and saga are omitted because they are many times slower.
        **{name: make_sklearn_solver(name) for name in ("lbfgs", "newton-cg", "newton-cholesky")},
    }
    yield [f"One fit, {row_count:,} × {matrix.shape[1]}", "Seconds", "Times churnlab's", "Above the optimum"]
    churnlab_seconds, min_peer_seconds = None, np.inf
    for name, solve in solvers.items():
        for tolerance in 10.0 ** -np.arange(3, 9):
            seconds, relative_gap = measure_solver(solve, tolerance)
            if relative_gap < MAX_RELATIVE_GAP or seconds > min_peer_seconds:  # A tighter tolerance is only slower.
                break
        if seconds < REPEAT_LIMIT_SECONDS:
            seconds = min(seconds, *(measure_solver(solve, tolerance)[0] for _ in range(3)))
        if not name.startswith("churnlab") and relative_gap < MAX_RELATIVE_GAP:
            min_peer_seconds = min(min_peer_seconds, seconds)
        churnlab_seconds = churnlab_seconds or seconds
        yield [name, seconds, seconds / churnlab_seconds, f"{max(relative_gap, 0):.0e} of it"]


def measure_sampling_loss(context, row_count=400_000):
    """Compare held-out log loss when the terms and C are selected on samples, the default, and on all rows."""
    from accuracy import read_features

    yield [f"Synthetic, {row_count:,} training rows", "With samples", "With every row", "Difference"]
    for table_name in ("telecom", "linear", "smooth", "skewed", "cities", "rare"):
        batch, columns = read_features(context.prepare_table(table_name, 2 * row_count), "churn")
        train_batch, test_batch = batch.take(slice(row_count)), batch.take(slice(row_count, None))
        losses = []
        for sample in (train_batch.sample(SAMPLE_ROWS), train_batch):
            with ExitStack() as stack:
                if sample is train_batch:
                    cell_count = 1000 * row_count
                    stack.enter_context(patch.object(term_selection, "SEARCHED_ROWS", (row_count, row_count)))
                    stack.enter_context(patch.object(term_selection, "MAX_CELLS", cell_count))
                    stack.enter_context(patch.object(regularization, "MAX_ROWS", row_count))
                    stack.enter_context(patch.object(regularization, "MAX_CELLS", cell_count))
                training_set = TrainingSet(BatchCollection.from_memory([train_batch], row_count), sample)
                model = train_model(training_set, fit_encoders(training_set, columns), TrainParams()).model
            losses.append(log_loss(test_batch.label, model.predict_probability(test_batch)))
        yield [table_name, *losses, losses[0] - losses[1]]
