"""An unpenalised fit with standard errors, from which odds ratios, p-values and pruning are computed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.design_matrix import count_terms, encode_batch
from churnlab.model.firth import fit_firth
from churnlab.model.loss import compute_information_matrix, compute_log_odds, sigmoid
from churnlab.model.newton import fit_matrix
from churnlab.preprocessing.encoders import FeatureEncoder

MAX_CELLS = 4_000_000  # a memory budget: 32 MB of float64
MAX_TERMS = 300  # heuristic time budget: with more, a fit can take minutes
MIN_ROWS_PER_TERM = 4  # heuristic: with fewer, the coefficients are barely identifiable
MIN_TERM_LIMIT = 10  # heuristic: even the smallest table may fit this many terms
TOLERANCE = 1e-8  # tighter than the solver's default, because small p-values magnify errors in the coefficients

# Heuristics that separate exact linear dependence from float64 rounding error.
COLLINEARITY_TOLERANCE = 1e-10  # on 1 − R² of a term, regressed on the retained terms
ZERO_VARIANCE = 1e-20
ZERO_COEFFICIENT = 1e-5  # in the regression of a collinear term on the retained terms

MIN_DIVERGENCE_RATIO = 1 / 3  # heuristic: of the largest difference between a diverging fit's coefficients and Firth's


@dataclass(frozen=True)
class UnpenalizedFit:
    """An unpenalised fit. Each term is identified by its index among the terms of all features."""

    batch: RowBatch  # the rows that were fitted
    retained_indices: list[int]  # the linearly independent terms, which were fitted
    collinear_terms: dict[int, list[int]]  # maps each dropped term to the retained terms that determine it
    terms: Array  # shape (n_retained, n_rows)
    coefficients: Array  # shape (1 + n_retained,)
    covariance: Array  # shape (1 + n_retained, 1 + n_retained)
    separating_indices: list[
        int
    ]  # the retained terms with no finite maximum likelihood estimate; if any, the fit is Firth's


def get_max_term_count(sample: RowBatch) -> int:
    """Return the largest number of terms that an unpenalised fit to `sample` should have."""
    return int(np.clip(sample.size // MIN_ROWS_PER_TERM, MIN_TERM_LIMIT, MAX_TERMS))


def fit_unpenalized(features: Sequence[FeatureEncoder], sample: RowBatch) -> UnpenalizedFit:
    """Fit `features` by maximum likelihood, or by Firth's method under separation, to at most MAX_CELLS of `sample`.

    Collinear terms are dropped. The covariance is (X'VX)⁻¹ with V = diag(p(1 − p)), or cluster-robust if customers
    have several rows.
    """
    batch = sample.sample_balanced(MAX_CELLS // max(count_terms(features), 1))
    terms = encode_batch(features, batch)
    retained, collinear = _find_independent_terms(terms, [name for feature in features for name in feature.terms])
    terms = terms[retained] if collinear else terms
    coefficients, diverging = _estimate_coefficients(terms, batch.label)
    separating = [retained[index] for index in diverging]
    probability = sigmoid(compute_log_odds(coefficients, terms))
    covariance = np.linalg.inv(compute_information_matrix(terms, probability * (1 - probability)))
    if batch.customer.size:
        residual = batch.label - probability
        covariance = _compute_clustered_covariance(covariance, terms, residual, batch.customer, bool(separating))
    return UnpenalizedFit(batch, retained, collinear, terms, coefficients, covariance, separating)


def _estimate_coefficients(terms: Array, label: Array) -> tuple[Array, Array]:
    """Return the coefficients, and the indices in `terms` of those that would diverge without Firth's correction."""
    # The usual cause is a level whose rows all have one label, which takes Newton's method twenty steps to reveal.
    class_sums = np.array([label, 1 - label], float) @ (terms - terms.min(axis=1, keepdims=True)).T
    single_class_terms = np.flatnonzero(class_sums.min(axis=0) == 0)
    if single_class_terms.size:
        return fit_firth(terms, label), single_class_terms
    solution = fit_matrix(terms, label, np.inf, tolerance=TOLERANCE)
    if solution.converged:
        return solution.coefficients, np.empty(0, int)
    coefficients = fit_firth(terms, label)
    differences = np.abs(solution.coefficients - coefficients)[1:]
    return coefficients, np.flatnonzero(differences >= MIN_DIVERGENCE_RATIO * differences.max())


def _find_independent_terms(terms: Array, names: list[str]) -> tuple[list[int], dict[int, list[int]]]:
    """Return the indices of linearly independent `terms`, and for each other term, the indices that determine it.

    Of collinear terms, those with the shortest `names` are retained. Each retained term is regressed out of the rest,
    as in a Cholesky decomposition.
    """
    covariance = np.atleast_2d(np.cov(terms)) if len(terms) else np.empty((0, 0))
    unexplained = covariance.copy()
    retained, dropped = [], []
    for term in sorted(range(len(names)), key=lambda term: len(names[term])):
        if unexplained[term, term] > COLLINEARITY_TOLERANCE * covariance[term, term] + ZERO_VARIANCE:
            retained.append(term)
            unexplained -= np.outer(unexplained[term], unexplained[term]) / unexplained[term, term]
        else:
            dropped.append(term)
    retained.sort()
    regressions = np.linalg.solve(covariance[np.ix_(retained, retained)], covariance[np.ix_(retained, dropped)]).T
    dependencies = [
        [retained[index] for index in np.flatnonzero(np.abs(coefficients) > ZERO_COEFFICIENT)]
        for coefficients in regressions
    ]
    return retained, dict(zip(dropped, dependencies, strict=True))


def _compute_clustered_covariance(
    covariance: Array, terms: Array, residual: Array, customer: Array, is_separated: bool
) -> Array:
    """Return the cluster-robust sandwich estimator c·B (Σ gg') B, of the same shape as B.

    B is the model-based `covariance`, and g is the score X'(y − p) summed over one customer's rows. For G customers,
    n rows and k coefficients, the small-sample correction is c = G / (G − 1) · (n − 1) / (n − k).
    """
    codes = np.unique(customer, return_inverse=True)[1]
    scores = np.array([np.bincount(codes, residual), *(np.bincount(codes, term * residual) for term in terms)])
    (coefficient_count, customer_count), row_count = scores.shape, len(residual)
    correction = customer_count / (customer_count - 1) * (row_count - 1) / max(row_count - coefficient_count, 1)
    sandwich = correction * covariance @ (scores @ scores.T) @ covariance
    if is_separated:  # Separated rows have almost no residual, so the sandwich would understate the variances.
        sandwich += np.diag(np.maximum(covariance.diagonal() - sandwich.diagonal(), 0))
    return sandwich
