"""The solvers that train.solver selects. All minimise the same objective and return a `Solution`."""

import warnings
from collections.abc import Sequence

import numpy as np

from churnlab.core.config import TrainParams
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.progress import ProgressTask, track_progress
from churnlab.data.backends import limit_blas_threads
from churnlab.data.row_batch import Array
from churnlab.model.design_matrix import DesignSlice, build_design_matrix, count_terms, encode_batch, is_sparse
from churnlab.model.loss import LogisticObjective, Solution
from churnlab.model.newton import get_warm_start_row_count, solve_with_warm_start
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.encoders import TermEncoder

SKLEARN_TOLERANCE = 1e-4  # scikit-learn's default
SKLEARN_MAX_ITERATIONS = 5000  # heuristic: 50 times its default, for the slowly converging solvers
SKLEARN_SEED = 0
MAX_MATRIX_BYTES = 2_000_000_000  # the memory budget for scikit-learn's solvers, which also copy the matrix
LIBLINEAR_MAX_C = 1e30  # above this, liblinear does not terminate
GD_TOLERANCE = 1e-4  # on the mean gradient; the same value as scikit-learn's tolerance
DIVERGENCE_RATIO = 1e6  # heuristic: a cost this many times the initial one is divergence, not oscillation


def fit_coefficients(
    encoders: Sequence[TermEncoder], training_set: TrainingSet, C: float, params: TrainParams
) -> Solution:
    """Fit the terms of `encoders` to all training rows with `params.solver`, at inverse regularisation strength `C`."""
    objective, term_count = (
        LogisticObjective(build_design_matrix(encoders, training_set.batches), C),
        count_terms(encoders),
    )
    start = np.zeros(term_count + 1)
    if params.solver == "newton" or not term_count:
        # A sparse pass over all rows costs less than a dense fit to a sample.
        sample_size = 0 if is_sparse(encoders) else get_warm_start_row_count(training_set.batches.row_count, term_count)
        sample = training_set.sample.sample(sample_size)
        return solve_with_warm_start(DesignSlice(encode_batch(encoders, sample), sample.label), objective, start)
    if params.solver == "gd":
        return run_gradient_descent(objective, start, params.learning_rate, params.epochs)
    return _solve_with_sklearn(objective, start, params.solver)


def check_memory(solver: str, row_count: int, term_count: int) -> None:
    """Raise ChurnlabError if `solver` needs a dense float64 design matrix of more than MAX_MATRIX_BYTES."""
    matrix_bytes = 8 * row_count * term_count
    if solver not in ("newton", "gd") and matrix_bytes > MAX_MATRIX_BYTES:
        raise ChurnlabError(
            f"train.solver is {solver}, which loads and copies the {matrix_bytes / 1e9:.1f} GB design matrix; the "
            f"limit is {MAX_MATRIX_BYTES / 1e9:.0f} GB. Set train.solver to newton, which reads it in batches.",
            code="matrix-too-large",
        )


def run_gradient_descent(objective: LogisticObjective, start: Array, learning_rate: float, epochs: int) -> Solution:
    """Run `epochs` steps of batch gradient descent: coefficients ← coefficients − learning_rate · gradient / n_rows.

    `start` holds the initial coefficients, of shape (1 + n_terms,). Raise ChurnlabError if the cost diverges.
    """
    row_count = objective.design.row_count
    point = objective.evaluate(start)
    costs = [point.value / row_count]
    for _ in track_progress(range(epochs), ProgressTask("Gradient descent", " epochs", epochs)):
        point = objective.evaluate(point.coefficients - learning_rate * point.gradient / row_count)
        costs.append(point.value / row_count)
        if np.isnan(costs[-1]) or costs[-1] > DIVERGENCE_RATIO * costs[0]:
            raise ChurnlabError(
                f"gradient descent diverged with train.learning_rate {learning_rate:g}. Set a lower value.",
                code="solver-diverged",
            )
    return Solution(point.coefficients, bool(np.abs(point.gradient).max() < GD_TOLERANCE * row_count), costs)


def _solve_with_sklearn(objective: LogisticObjective, start: Array, solver: str) -> Solution:
    from sklearn.linear_model import LogisticRegression

    if solver == "liblinear" and objective.C > LIBLINEAR_MAX_C:
        raise ChurnlabError(
            f"train.C is {objective.C:g}, but liblinear requires a penalty. Set a finite train.C of at most "
            f"{LIBLINEAR_MAX_C:g}, or set train.solver to newton.",
            code="penalty-required",
        )
    row_count = objective.design.row_count
    matrix, label, offset = np.empty((row_count, len(start) - 1)), np.empty(row_count, np.int8), 0
    for chunk in objective.design.chunks:
        for terms, slice_label in chunk():
            row_slice = slice(offset, offset + len(slice_label))
            matrix[row_slice] = terms.T if isinstance(terms, np.ndarray) else terms.toarray().T
            label[row_slice] = slice_label
            offset = row_slice.stop
    estimator = LogisticRegression(
        alpha=1 / objective.C,
        solver=solver,
        tol=SKLEARN_TOLERANCE,
        max_iter=SKLEARN_MAX_ITERATIONS,
        random_state=SKLEARN_SEED,
    )
    # The caller reports non-convergence. The thread limit is set again because SciPy has just loaded a second BLAS.
    with warnings.catch_warnings(action="ignore"), limit_blas_threads():
        estimator.fit(matrix, label)
    coefficients = np.append(estimator.intercept_, estimator.coef_)
    costs = [objective.evaluate(start).value / row_count, objective.evaluate(coefficients).value / row_count]
    return Solution(coefficients, bool(estimator.n_iter_.max() < SKLEARN_MAX_ITERATIONS), costs)
