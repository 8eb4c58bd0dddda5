"""Newton's method with a backtracking line search: coefficients ← coefficients − length · Hessian⁻¹ · gradient.

`NewtonSolver` is the one Newton loop of this package. Its subclasses supply the steps: `LogisticNewtonSolver` here,
`EvidenceSolver` for the term search, and `FirthSolver` for Firth's penalised likelihood.
"""

from abc import ABC, abstractmethod
from itertools import batched
from typing import Protocol

import numpy as np

from churnlab.data.parallel import BatchCollection, InMemoryChunk
from churnlab.data.row_batch import Array
from churnlab.model.design_matrix import DesignSlice, get_slice_row_count
from churnlab.model.loss import LogisticObjective, ObjectivePoint, Solution, build_penalty_vector

TOLERANCE = 1e-6  # default bound on the error of every coefficient; far below any standard error

# Heuristic thresholds on the maximum norm of a step.
MAX_STEP_NORM = 2  # where the loss is flat, as for a rare level, a full step overshoots by far
LOCAL_CONVERGENCE_NORM = 0.1  # below this, each step shrinks at least as fast as the previous one did
HESSIAN_REUSE_NORM = 0.03  # after a smaller step, the Hessian has hardly changed
EXPENSIVE_HESSIAN_REUSE_NORM = 0.5  # replaces it when the solver starts from an approximate Hessian
MIN_CONTRACTION = 3  # an approximate Hessian must make each step this many times smaller than the previous one

MIN_NEWTON_DECREMENT = 1e-16  # about the float64 epsilon: smaller decreases are rounding error along collinear terms
RELATIVE_ROUNDING_ERROR = 1e-14  # about 50 float64 epsilons, for a sum over many rows
CONDITIONING_MARGIN = 1e-4  # heuristic: the largest ratio of the Hessian's rounding error to the penalty
ARMIJO_FRACTION = 1e-4  # the conventional constant of the sufficient decrease condition

# The warm start from a sample. These are heuristics that keep its cost below that of one pass over all rows.
WARM_START_MIN_TABLE_ROWS = 50_000
WARM_START_STRIDE = 8  # at most one row in this many is sampled
WARM_START_MAX_ROWS = 64_000
WARM_START_MAX_CELLS = 2_500_000  # 10 MB of float32
WARM_START_MIN_ROWS_PER_TERM = 20
WARM_START_TOLERANCE = 0.05  # about the sampling error of its coefficients
WARM_START_MAX_C = 100  # without a penalty, the coefficient of a level that separates the sample would diverge
APPROXIMATE_HESSIAN_MAX_C = 1e6  # any finite value keeps the approximate Hessian non-singular
CHEAP_HESSIAN_MAX_TERMS = 150  # heuristic: up to here, a Hessian costs less than reading and encoding the rows again
SLICES_PER_CHUNK = 8  # heuristic: amortises the overhead of a parallel task

# Heuristics that detect separation.
SEPARATION_MIN_COEFFICIENT = 5  # separation drives some coefficient beyond this
COLLINEAR_EIGENVALUE_RATIO = 1e-12  # relative to the Hessian's largest eigenvalue
VANISHED_EIGENVALUE_RATIO = 1e-6  # relative to the same eigenvalue at zero coefficients


class Iterate(Protocol):
    """The state of a Newton solver at one coefficient vector."""

    @property
    def coefficients(self) -> Array: ...


class NewtonSolver[Point: Iterate](ABC):
    """The damped Newton iteration, with replaceable steps.

    A subclass implements `compute_step`, `evaluate_trial` and `is_acceptable`, and overrides one of the convergence
    criteria, `is_step_negligible` or `is_decrease_negligible`. Every `step` has the shape of the coefficients.

    Parameters
    ----------
    start : Point
        The first iterate. The attribute `point` holds the latest accepted one.
    max_iterations : int
        The maximum number of Newton steps.
    max_trials : int
        The maximum number of step lengths that one line search tries.
    """

    def __init__(self, start: Point, max_iterations: int, max_trials: int) -> None:
        self.point = start
        self.max_iterations = max_iterations
        self.max_trials = max_trials

    def solve(self) -> tuple[Array, bool]:
        """Iterate from `point`. Return the final coefficients, and whether a convergence criterion was met."""
        for _ in range(self.max_iterations):
            step = self.compute_step()
            if self.is_step_negligible(step):
                return self.point.coefficients + step, True
            trial = self.search_line(step)
            if trial is None:
                break
            converged = self.is_decrease_negligible(trial)
            self.accept_trial(trial, step)
            if converged:
                return trial.coefficients, True
        return self.point.coefficients, False

    def search_line(self, step: Array) -> Point | None:
        """Halve the step length until a trial point is acceptable. Return that point, or None if there is none."""
        length = self.get_initial_length(step)
        for _ in range(self.max_trials):
            trial = self.evaluate_trial(step, length)
            if self.is_acceptable(trial, step, length):
                return trial
            length /= 2
        return None

    @abstractmethod
    def compute_step(self) -> Array:
        """Return the full Newton step from `point`, −Hessian⁻¹ · gradient."""

    @abstractmethod
    def evaluate_trial(self, step: Array, length: float) -> Point:
        """Return the iterate at `point.coefficients + length * step`."""

    @abstractmethod
    def is_acceptable(self, trial: Point, step: Array, length: float) -> bool:
        """Return whether the objective at `trial` is low enough to end the line search."""

    def get_initial_length(self, step: Array) -> float:
        """Return the first step length of the line search."""
        return 1.0

    def is_step_negligible(self, step: Array) -> bool:
        """Test convergence before the line search. A negligible step is applied without evaluating the objective."""
        return False

    def is_decrease_negligible(self, trial: Point) -> bool:
        """Test convergence after the line search, by comparing `trial` with `point`."""
        return False

    def accept_trial(self, trial: Point, step: Array) -> None:
        """Make `trial` the current iterate."""
        self.point = trial


class LogisticNewtonSolver(NewtonSolver[ObjectivePoint]):
    """Minimises a `LogisticObjective` with few passes over the rows.

    Far from the optimum, each step uses the exact Hessian. Near it, the previous Hessian gets a BFGS update. When an
    approximate Hessian stops shrinking the steps, as with a level that a sample missed, the exact one is computed.

    Parameters
    ----------
    objective : LogisticObjective
    start : array of shape (1 + n_terms,)
        The initial coefficients.
    tolerance : float
        The bound on the estimated error of every coefficient.
    approximate_hessian : array of shape (1 + n_terms, 1 + n_terms) or None
        An estimate of the Hessian at `start`, which saves computing the exact one.
    """

    MAX_ITERATIONS = 100  # scikit-learn's default
    MAX_TRIALS = 40  # down to a step length of about 1e-12

    def __init__(
        self, objective: LogisticObjective, start: Array, tolerance: float, approximate_hessian: Array | None = None
    ) -> None:
        point = objective.evaluate(start, with_hessian=approximate_hessian is None)
        super().__init__(point, self.MAX_ITERATIONS, self.MAX_TRIALS)
        hessian = point.hessian if approximate_hessian is None else approximate_hessian
        assert hessian is not None
        self.costs = [point.value / objective.design.row_count]
        self._objective = objective
        self._tolerance = tolerance
        self._hessian: Array = hessian
        self._reuse_norm = HESSIAN_REUSE_NORM if approximate_hessian is None else EXPENSIVE_HESSIAN_REUSE_NORM
        self._previous_norm = np.inf

    def compute_step(self) -> Array:
        step = -_solve_linear_system(self._hessian, self.point.gradient, self._objective.C)
        is_contracting = np.abs(step).max() <= min(self._previous_norm / MIN_CONTRACTION, MAX_STEP_NORM)
        if self.point.hessian is not None or is_contracting or self.is_step_negligible(step):
            return step
        # The approximate Hessian converges too slowly, so restart from the exact one.
        self.point = self._objective.evaluate(self.point.coefficients, with_hessian=True)
        assert self.point.hessian is not None
        self._hessian, self._previous_norm = self.point.hessian, np.inf
        return self.compute_step()

    def is_step_negligible(self, step: Array) -> bool:
        """Test the error that remains after `step`, extrapolated from the rate of contraction, and the decrement."""
        remaining_error = norm = np.abs(step).max()
        if self._previous_norm < LOCAL_CONVERGENCE_NORM:
            remaining_error = norm * min(1, MIN_CONTRACTION * norm / self._previous_norm)
        if remaining_error < self._tolerance:
            return True
        return self.point.hessian is not None and -step @ self.point.gradient < MIN_NEWTON_DECREMENT

    def get_initial_length(self, step: Array) -> float:
        max_norm = max(MAX_STEP_NORM, np.abs(self.point.coefficients).max() / 2)
        return min(1, max_norm / np.abs(step).max())

    def evaluate_trial(self, step: Array, length: float) -> ObjectivePoint:
        needs_hessian = np.abs(step).max() > self._reuse_norm
        return self._objective.evaluate(self.point.coefficients + length * step, needs_hessian)

    def is_acceptable(self, trial: ObjectivePoint, step: Array, length: float) -> bool:
        """Test the Armijo condition, allowing for rounding error in the objective."""
        rounding_error = RELATIVE_ROUNDING_ERROR * max(self.point.value, self._objective.design.row_count)
        slope = step @ self.point.gradient
        return trial.value <= self.point.value + ARMIJO_FRACTION * length * slope + rounding_error

    def accept_trial(self, trial: ObjectivePoint, step: Array) -> None:
        self._hessian = _apply_bfgs_update(self._hessian, self.point, trial) if trial.hessian is None else trial.hessian
        self._previous_norm = np.abs(step).max()
        self.costs.append(trial.value / self._objective.design.row_count)
        super().accept_trial(trial, step)


def fit_matrix(
    terms: Array, label: Array, C: float, start: Array | None = None, tolerance: float = TOLERANCE
) -> Solution:
    """Fit a logistic regression to a design matrix that is in memory.

    Parameters
    ----------
    terms : array of shape (n_terms, n_rows)
    label : array of shape (n_rows,)
        1 for a positive row, and 0 for a negative one.
    C : float
        The inverse regularisation strength, or infinity for no penalty.
    start : array of shape (1 + n_terms,) or None
        The initial coefficients, which default to zero.
    tolerance : float
        The bound on the estimated error of every coefficient.
    """
    row_count, slice_size = len(label), get_slice_row_count(len(terms))
    slices = [
        DesignSlice(terms[:, first : first + slice_size], label[first : first + slice_size])
        for first in range(0, row_count, slice_size)
    ]
    chunks = [InMemoryChunk(group) for group in batched(slices, SLICES_PER_CHUNK, strict=False)]
    sampled = slice(0)
    if sample_size := get_warm_start_row_count(row_count, len(terms)):
        odd_stride = row_count // sample_size | 1  # An even stride would alias with rows that alternate.
        sampled = slice(0, None, odd_stride)
    start = np.zeros(len(terms) + 1) if start is None else start
    objective = LogisticObjective(BatchCollection(chunks, row_count), C)
    return solve_with_warm_start(DesignSlice(terms[:, sampled], label[sampled]), objective, start, tolerance)


def get_warm_start_row_count(row_count: int, term_count: int) -> int:
    """Return the size of the sample for a warm start, or 0 if the table is too small to benefit from one."""
    if row_count <= WARM_START_MIN_TABLE_ROWS:
        return 0
    row_budget = max(WARM_START_MAX_CELLS // (term_count + 1), WARM_START_MIN_ROWS_PER_TERM * term_count)
    return min(row_count // WARM_START_STRIDE, row_budget, WARM_START_MAX_ROWS)


def solve_with_warm_start(
    sample: DesignSlice, objective: LogisticObjective, start: Array, tolerance: float = TOLERANCE
) -> Solution:
    """Minimise `objective`, starting from a fit to `sample`, which is a subset of its rows.

    Where the exact Hessian is expensive, the sample's Hessian is scaled up to approximate it. If `sample` is empty or
    has only one class, the solver begins at the coefficients `start`.
    """
    label = sample.label
    if not 0 < label.sum() < len(label):
        return _solve_newton(objective, start, tolerance)
    sample_weight = objective.design.row_count / len(label)
    C = min(objective.C * sample_weight, WARM_START_MAX_C)  # This keeps the same penalty per row.
    terms = sample.terms.astype(np.float32, "C")
    coefficients = fit_matrix(terms, label, C, start, WARM_START_TOLERANCE).coefficients
    if objective.design.on_disk and len(start) <= CHEAP_HESSIAN_MAX_TERMS:
        return _solve_newton(objective, coefficients, tolerance)
    sample_loss = LogisticObjective(BatchCollection.from_memory([DesignSlice(terms, label)], len(label)), np.inf)
    penalty = np.diag(build_penalty_vector(len(start), min(objective.C, APPROXIMATE_HESSIAN_MAX_C)))
    approximate_hessian = sample_loss.compute_hessian(coefficients) * sample_weight + penalty
    return _solve_newton(objective, coefficients, tolerance, approximate_hessian)


def _solve_newton(
    objective: LogisticObjective, start: Array, tolerance: float, approximate_hessian: Array | None = None
) -> Solution:
    solver = LogisticNewtonSolver(objective, start, tolerance, approximate_hessian)
    coefficients, converged = solver.solve()
    return Solution(coefficients, converged and not _is_separated(objective, coefficients), solver.costs)


def _solve_linear_system(hessian: Array, gradient: Array, C: float) -> Array:
    """Return Hessian⁻¹ · gradient.

    If the penalty is too weak to condition the Hessian, this uses the much slower pseudo-inverse, so that collinear
    terms share their effect.
    """
    if hessian[0, 0] > CONDITIONING_MARGIN and C * RELATIVE_ROUNDING_ERROR * hessian.trace() < CONDITIONING_MARGIN:
        return np.linalg.solve(hessian, gradient)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    is_nonzero = eigenvalues > RELATIVE_ROUNDING_ERROR * eigenvalues[-1]
    return eigenvectors[:, is_nonzero] @ (gradient @ eigenvectors[:, is_nonzero] / eigenvalues[is_nonzero])


def _apply_bfgs_update(hessian: Array, previous: ObjectivePoint, current: ObjectivePoint) -> Array:
    """Return H + yy' / y's − Hss'H / s'Hs, where s and y are the changes in the coefficients and in the gradient.

    H is returned unchanged if either curvature, y's or s'Hs, is not positive.
    """
    step = current.coefficients - previous.coefficients
    observed_change, predicted_change = current.gradient - previous.gradient, hessian @ step
    observed_curvature, predicted_curvature = observed_change @ step, predicted_change @ step
    if min(observed_curvature, predicted_curvature) <= 0:
        return hessian
    return (
        hessian
        + np.outer(observed_change, observed_change) / observed_curvature
        - np.outer(predicted_change, predicted_change) / predicted_curvature
    )


def _is_separated(objective: LogisticObjective, coefficients: Array) -> bool:
    """Detect separation: an unpenalised loss then has no minimum, and the steps stop only because it flattens."""
    if np.isfinite(objective.C) or np.abs(coefficients).max() < SEPARATION_MIN_COEFFICIENT:
        return False
    initial_eigenvalues = np.linalg.eigvalsh(objective.compute_hessian(np.zeros_like(coefficients)))
    final_eigenvalues = np.linalg.eigvalsh(objective.compute_hessian(coefficients))
    # Skip the eigenvalues of collinear terms, which are zero at any coefficients.
    index = np.flatnonzero(initial_eigenvalues > COLLINEAR_EIGENVALUE_RATIO * initial_eigenvalues[-1])[0]
    return bool(final_eigenvalues[index] < VANISHED_EIGENVALUE_RATIO * min(1, initial_eigenvalues[index]))
