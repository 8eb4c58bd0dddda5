"""The L2-regularised logistic loss, with its gradient and Hessian.

As in scikit-learn, the objective is Σ [log(1 + exp(z)) − y·z] + ‖w‖² / 2C, where z = b + w·x is a row's log-odds.
Throughout this package, `coefficients` has shape (1 + n_terms,): the intercept b, which is never penalised, then w.
X denotes the design matrix with a leading column of ones, and `terms` holds its other columns as rows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from churnlab.data.parallel import BatchCollection
from churnlab.data.row_batch import Array
from churnlab.model.design_matrix import DesignSlice

MAX_EXPONENT = 700  # exp overflows float64 at 710
MIN_PROBABILITY = 1e-15  # a few float64 epsilons, so that 1 − p is not rounded to 1
FACTORS_PER_LOG = 512  # each factor is at most 2, and float64 overflows at 2¹⁰²⁴


def sigmoid(log_odds: Array) -> Array:
    """Return 1 / (1 + exp(−log_odds)), elementwise and without overflow."""
    return 1 / (1 + np.exp(np.minimum(-log_odds, MAX_EXPONENT)))


def logit(probability: Array | float) -> Array:
    """Return log(p / (1 − p)), elementwise, with p clipped so that the result is finite."""
    clipped = np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def compute_log_losses(log_odds: Array, label: Array) -> Array:
    """Return each row's log loss, log(1 + exp(z)) − y·z, for `log_odds` of shape (..., n_rows) and a 0/1 `label`."""
    negative_margin = log_odds * (1 - 2 * label)
    return np.maximum(negative_margin, 0) + np.log1p(np.exp(-np.abs(negative_margin)))


def compute_log_odds(coefficients: Array, terms: Array) -> Array:
    """Return z = b + w·x as float64 of shape (n_rows,). `terms` has shape (n_terms, n_rows), and may be float32."""
    log_odds = (coefficients[1:].astype(terms.dtype) @ terms).astype(np.float64, copy=False)
    log_odds += coefficients[0]
    return log_odds


def compute_information_matrix(terms: Array, row_weights: Array) -> Array:
    """Return X'WX, which is the Fisher information matrix when W = diag(p(1 − p)).

    Parameters
    ----------
    terms : dense or sparse array of shape (n_terms, n_rows)
    row_weights : array of shape (n_rows,)
        The diagonal of W, which must be non-negative.

    Returns
    -------
    array of shape (1 + n_terms, 1 + n_terms)
        The first row and column belong to the intercept.
    """
    sqrt_weights = np.sqrt(row_weights).astype(terms.dtype, copy=False)
    scaled = terms * sqrt_weights  # A·A' is symmetric, so it takes half the work of a general matrix product.
    size = terms.shape[0] + 1
    result = np.empty((size, size))
    result[0, 0] = row_weights.sum()
    result[0, 1:] = result[1:, 0] = scaled @ sqrt_weights
    product = scaled @ scaled.T
    result[1:, 1:] = product if isinstance(product, np.ndarray) else product.toarray()
    return result


def build_penalty_vector(coefficient_count: int, C: float) -> Array:
    """Return the L2 penalty of each coefficient: 0 for the intercept, and 1 / C for the others."""
    return np.append(0, np.full(coefficient_count - 1, 1 / C))


@dataclass(frozen=True)
class ObjectivePoint:
    """The objective's value and derivatives at `coefficients`."""

    coefficients: Array
    value: float
    gradient: Array  # shape (1 + n_terms,)
    hessian: Array | None  # shape (1 + n_terms, 1 + n_terms); None unless it was requested


@dataclass(frozen=True)
class LogisticObjective:
    """The penalised loss on a design matrix. `C` is the inverse regularisation strength, and may be infinite."""

    design: BatchCollection[DesignSlice]
    C: float

    def evaluate(self, coefficients: Array, with_hessian: bool = False) -> ObjectivePoint:
        """Return the value, the gradient and, if `with_hessian`, the Hessian, from one pass over the rows."""
        size = len(coefficients)
        sums = self.design.sum(partial(_compute_batch_sums, coefficients, with_hessian))
        (loss,), gradient, hessian = np.split(sums, [1, size + 1])
        penalty = build_penalty_vector(size, self.C)
        return ObjectivePoint(
            coefficients,
            value=loss + penalty @ coefficients**2 / 2,
            gradient=gradient + penalty * coefficients,
            hessian=hessian.reshape(size, size) + np.diag(penalty) if with_hessian else None,
        )

    def compute_hessian(self, coefficients: Array) -> Array:
        """Return X' diag(p(1 − p)) X + diag(penalties), of shape (1 + n_terms, 1 + n_terms)."""
        hessian = self.evaluate(coefficients, with_hessian=True).hessian
        assert hessian is not None
        return hessian


def _compute_batch_sums(coefficients: Array, with_hessian: bool, matrix: DesignSlice) -> Array:
    """Return one batch's unpenalised loss, gradient X'(p − y) and flattened Hessian X' diag(p(1 − p)) X.

    They are concatenated into one vector, so that the results of batches can be summed.
    """
    terms, label = matrix
    log_odds = compute_log_odds(coefficients, terms)
    positive_part = np.maximum(log_odds, 0)
    # 1 + exp(−|z|) cannot overflow, and gives both the loss and the probability.
    denominator = np.exp(log_odds - 2 * positive_part) + 1
    products = np.multiply.reduceat(denominator, np.arange(0, len(denominator), FACTORS_PER_LOG))
    loss = np.log(products).sum() + (positive_part - label * log_odds).sum()
    probability = np.copysign(1 / denominator - 0.5, log_odds) + 0.5
    residual = probability - label
    gradient = np.append(residual.sum(), terms @ residual.astype(terms.dtype, copy=False))
    hessian = (
        compute_information_matrix(terms, probability * (1 - probability)).ravel() if with_hessian else np.empty(0)
    )
    return np.concatenate([[loss], gradient, hessian])


@dataclass(frozen=True)
class Solution:
    """The result of a solver."""

    coefficients: Array  # shape (1 + n_terms,)
    converged: bool
    costs: list[float]  # the objective divided by the row count: at the start, then after each iteration
