"""Choosing the inverse regularisation strength C by approximate leave-one-out cross-validation.

Near a fit, logistic regression is a weighted ridge regression, for which one eigendecomposition gives every row's
leave-one-out prediction at every C.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np

from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.design_matrix import count_terms, encode_batch
from churnlab.model.feature_selection import rank_by_association
from churnlab.model.loss import compute_log_losses, compute_log_odds, sigmoid
from churnlab.model.newton import fit_matrix
from churnlab.model.term_selection import SelectedShape
from churnlab.preprocessing.encoders import FeatureEncoder, TermEncoder

C_GRID = np.array([float(f"{value:.2g}") for value in np.logspace(-4, 2, 25)])  # four values a decade

# Heuristics of the iteration.
INITIAL_C = 0.3
MAX_FITS = 3
MAX_C_RATIO = 2  # the approximation is trusted for a C within this factor of the fitted one
FIT_TOLERANCE = 0.01
LOSS_TOLERANCE = 0.1  # of summed log loss: among values of C this close to the best, the smallest has least variance

# Heuristic budgets of time and memory.
MAX_ROWS = 20_000  # with more rows, C hardly matters
MAX_TERMS = 400
MAX_CELLS = 3_000_000  # 24 MB of float64

# These floors prevent division by zero for a row that is fitted exactly.
MIN_VARIANCE, MIN_LEVERAGE_COMPLEMENT = 1e-12, 1e-6


def choose_c(features: Sequence[FeatureEncoder], shapes: Sequence[SelectedShape], sample: RowBatch) -> float:
    """Return the value in C_GRID with the lowest leave-one-out log loss on `sample`, or 1 if there are no terms.

    C is the prior variance of a coefficient, so in a wide table it is estimated from a systematic sample of `features`,
    strong and weak alike. `shapes` are almost unpenalised, so C suits the signal that remains for the linear terms.
    """
    stride = ceil(count_terms(features) / MAX_TERMS)
    if stride > 1:
        features = rank_by_association(features, sample.sample(MAX_ROWS))[min(stride, len(features)) // 2 :: stride]
    encoders: list[TermEncoder] = [*features, *(shape.rescale(C_GRID[0], "newton") for shape in shapes)]
    if not count_terms(encoders):
        return 1.0
    batch = sample.sample_balanced(min(MAX_ROWS, MAX_CELLS // count_terms(encoders)))
    terms = encode_batch(encoders, batch)
    fitted_c, coefficients = INITIAL_C, None
    for _ in range(MAX_FITS):
        coefficients = fit_matrix(terms, batch.label, fitted_c, coefficients, FIT_TOLERANCE).coefficients
        losses = _compute_leave_one_out_losses(terms, batch, coefficients)
        best_c = float(C_GRID[(losses <= losses.min() + LOSS_TOLERANCE).argmax()])
        if 1 / MAX_C_RATIO < best_c / fitted_c < MAX_C_RATIO:
            break
        fitted_c = best_c
    return best_c


def _compute_leave_one_out_losses(terms: Array, batch: RowBatch, coefficients: Array) -> Array:
    """Return the summed leave-one-out log loss at each C in C_GRID. `terms` has shape (n_terms, n_rows).

    With row weights v = p(1 − p) and the working response u = z + (y − p) / v at `coefficients`, ridge regression fits
    ẑ = X (X'VX + I/C)⁻¹ X'Vu. Leaving a row out moves its ẑ by −q·v·(u − ẑ) / (1 − q·v), where q = x'(X'VX + I/C)⁻¹x
    is the variance of its prediction, and q·v its leverage. Centring X accounts for the unpenalised intercept.
    """
    log_odds = compute_log_odds(coefficients, terms)
    probability = sigmoid(log_odds)
    variance = np.maximum(probability * (1 - probability), MIN_VARIANCE)
    total_variance = variance.sum()
    weighted_response = variance * log_odds + batch.label - probability

    centered = terms - (terms @ variance / total_variance)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh((centered * variance) @ centered.T)
    rotated = eigenvectors.T @ centered  # shape (n_terms, n_rows)
    inverse = 1 / (np.maximum(eigenvalues, 0) + 1 / C_GRID[:, None])  # shape (len(C_GRID), n_terms)
    # From here on, the shape is (len(C_GRID), n_rows).
    fitted = weighted_response.sum() / total_variance + (inverse * (rotated @ weighted_response)) @ rotated
    prediction_variance = 1 / total_variance + inverse @ rotated**2
    leverage_complement = np.maximum(1 - variance * prediction_variance, MIN_LEVERAGE_COMPLEMENT)

    # Leaving out one row leaves in the customer's others, which understates overfitting by the design effect.
    design_effect = batch.compute_design_effect(batch.label - probability)
    shift = design_effect * prediction_variance * (weighted_response - variance * fitted) / leverage_complement
    return compute_log_losses(fitted - shift, batch.label).sum(axis=1)
