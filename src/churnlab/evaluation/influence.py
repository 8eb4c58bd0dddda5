"""Influential outliers: single rows that shift a coefficient by a standard error, or dominate a column's variance.

An `index` refers to all terms of the features, and a `position` to the terms that the inference kept.
"""

from collections.abc import Sequence

import numpy as np

from churnlab.model.firth import compute_leverage
from churnlab.model.inference import UnpenalizedFit
from churnlab.model.loss import compute_information_matrix, sigmoid
from churnlab.preprocessing.encoders import FeatureEncoder, NumericEncoder

OUTLIER_Z = 5  # standard deviations, which a normal variable exceeds in under one row in a million
MAX_VARIANCE_SHARE = 1 / 3  # heuristic: a row with more of a column's variance determines its scale
LEVERAGE_EPSILON = 1e-9  # keeps 1 − leverage positive for a row that determines its fitted value


def find_continuous_terms(features: Sequence[FeatureEncoder], inference: UnpenalizedFit) -> list[int]:
    """Return the positions of the terms that can have outliers: numeric terms with more than two values."""
    # Only the first term of a numeric feature holds its value. The second is the missing indicator.
    is_numeric = [
        isinstance(feature, NumericEncoder) and term == feature.terms[0]
        for feature in features
        for term in feature.terms
    ]
    return [
        position
        for position, (index, values) in enumerate(zip(inference.retained_indices, inference.terms, strict=True))
        if is_numeric[index] and ((values.min() < values) & (values < values.max())).any()
    ]


def find_influenced_terms(positions: Sequence[int], inference: UnpenalizedFit) -> list[int]:
    """Return the indices of the terms at `positions` that have an influential outlier.

    Omitting a row x changes the coefficients by about covariance @ [1, x] × residual / (1 − leverage) (DFBETA).
    """
    probability = sigmoid(inference.coefficients[0] + inference.coefficients[1:] @ inference.terms)
    variance = probability * (1 - probability)
    residuals = inference.batch.label - probability
    covariance = np.linalg.inv(compute_information_matrix(inference.terms, variance))  # the intercept comes first
    indices = []
    for position in positions:
        values = inference.terms[position]
        squares = (values - values.mean()) ** 2
        outliers = np.flatnonzero(squares > OUTLIER_Z**2 * squares.mean())
        if not outliers.size:
            continue
        outlier_terms = inference.terms[:, outliers]  # shape (kept terms, outliers)
        denominators = np.maximum(1 - compute_leverage(outlier_terms, variance[outliers], covariance), LEVERAGE_EPSILON)
        covariance_row = covariance[position + 1]
        dfbeta = (covariance_row[0] + covariance_row[1:] @ outlier_terms) * residuals[outliers] / denominators
        standard_error = np.sqrt(covariance_row[position + 1])
        if np.abs(dfbeta).max() > standard_error or squares[outliers].max() > MAX_VARIANCE_SHARE * squares.sum():
            indices.append(inference.retained_indices[position])
    return indices
