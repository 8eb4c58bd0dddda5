"""Firth's penalised likelihood (Firth, 1993), whose estimates stay finite under separation."""

from dataclasses import dataclass

import numpy as np

from churnlab.data.row_batch import Array
from churnlab.model.loss import compute_information_matrix, compute_log_losses, compute_log_odds, sigmoid
from churnlab.model.newton import NewtonSolver, fit_matrix

WARM_START_C, WARM_START_TOLERANCE = 10.0, 0.01  # heuristic: a rough, mildly penalised fit is already close
MAX_ITERATIONS = 25  # heuristic: each costs several Hessians, and what still moves has a huge standard error
MAX_TRIALS = 20  # down to a step length of about 2e-6
ROUNDING_ERROR = 1e-9  # heuristic: an increase in the objective that the line search attributes to rounding
MIN_NEWTON_DECREMENT = 1e-6  # corresponds to a step of a thousandth of a standard error


def fit_firth(terms: Array, label: Array) -> Array:
    """Return the coefficients that minimise the log loss − ½ log |X'VX|, where V = diag(p(1 − p)).

    `terms` has shape (n_terms, n_rows) and must have full rank, and the 0/1 `label` has shape (n_rows,). The result
    has shape (1 + n_terms,).
    """
    start = fit_matrix(terms, label, WARM_START_C, tolerance=WARM_START_TOLERANCE).coefficients
    coefficients, _ = FirthSolver(terms, label, start).solve()
    return coefficients


def compute_leverage(terms: Array, variance: Array, covariance: Array) -> Array:
    """Return each row's leverage h = v·x'(X'VX)⁻¹x, where x is the row's terms after a leading 1.

    Parameters
    ----------
    terms : array of shape (n_terms, n_rows)
    variance : array of shape (n_rows,)
        Each row's v = p(1 − p).
    covariance : array of shape (1 + n_terms, 1 + n_terms)
        (X'VX)⁻¹, which may come from more rows than `terms` holds.
    """
    quadratic_part = np.einsum("ij,ij->j", covariance[1:, 1:] @ terms, terms)
    return variance * (covariance[0, 0] + 2 * covariance[0, 1:] @ terms + quadratic_part)


@dataclass(frozen=True)
class FirthPoint:
    """Firth's objective at `coefficients`, with the intermediate results that the next step reuses."""

    coefficients: Array
    probability: Array  # shape (n_rows,)
    information_matrix: Array  # X'VX
    value: float

    @staticmethod
    def from_coefficients(coefficients: Array, terms: Array, label: Array) -> FirthPoint:
        log_odds = compute_log_odds(coefficients, terms)
        probability = sigmoid(log_odds)
        information_matrix = compute_information_matrix(terms, probability * (1 - probability))
        value = compute_log_losses(log_odds, label).sum() - np.linalg.slogdet(information_matrix)[1] / 2
        return FirthPoint(coefficients, probability, information_matrix, value)


class FirthSolver(NewtonSolver[FirthPoint]):
    """Solves the modified score equations X'(y − p + h(½ − p)) = 0, where h is each row's leverage.

    Each step is that of an unpenalised fit in which every row gains h/2 positive and h/2 negative observations.
    """

    def __init__(self, terms: Array, label: Array, start: Array) -> None:
        super().__init__(FirthPoint.from_coefficients(start, terms, label), MAX_ITERATIONS, MAX_TRIALS)
        self._terms, self._label = terms, label
        self._score = np.zeros_like(start)

    def compute_step(self) -> Array:
        probability = self.point.probability
        variance = probability * (1 - probability)
        leverages = compute_leverage(self._terms, variance, np.linalg.inv(self.point.information_matrix))
        residual = self._label - probability + leverages * (0.5 - probability)
        self._score = np.append(residual.sum(), self._terms @ residual)
        return np.linalg.solve(compute_information_matrix(self._terms, variance * (1 + leverages)), self._score)

    def is_step_negligible(self, step: Array) -> bool:
        return step @ self._score < MIN_NEWTON_DECREMENT

    def evaluate_trial(self, step: Array, length: float) -> FirthPoint:
        return FirthPoint.from_coefficients(self.point.coefficients + length * step, self._terms, self._label)

    def is_acceptable(self, trial: FirthPoint, step: Array, length: float) -> bool:
        return trial.value <= self.point.value + ROUNDING_ERROR
