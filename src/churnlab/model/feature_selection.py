"""Feature selection: univariate ranking for wide tables, and backward elimination for train.prune."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import sqrt

import numpy as np

from churnlab.data.ranking import compute_excess_chi_squared
from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.design_matrix import count_terms, get_term_slices
from churnlab.model.inference import fit_unpenalized, get_max_term_count
from churnlab.preprocessing.encoders import FeatureEncoder


def rank_by_association(features: Sequence[FeatureEncoder], batch: RowBatch) -> list[FeatureEncoder]:
    """Return `features` in descending order of (χ² − k) / √k, the association of their k bins with the label.

    The divisor standardises the statistic, whose sampling noise grows with k.
    """

    def compute_association(feature: FeatureEncoder) -> float:
        bins = feature.assign_bins(batch)
        return compute_excess_chi_squared(bins, batch.label) / sqrt(np.count_nonzero(np.bincount(bins)))

    return sorted(features, key=lambda feature: -compute_association(feature))


def take_leading_features(features: Sequence[FeatureEncoder], max_term_count: int) -> list[FeatureEncoder]:
    """Return the longest prefix of `features` that has at most `max_term_count` terms."""
    term_counts = accumulate(len(feature.terms) for feature in features)
    return [feature for feature, term_count in zip(features, term_counts, strict=True) if term_count <= max_term_count]


def iter_feature_groups(features: Sequence[FeatureEncoder], max_term_count: int) -> Iterator[list[FeatureEncoder]]:
    """Yield consecutive groups of at most `max_term_count` terms. A feature with more terms forms a group alone."""
    while features:
        group = take_leading_features(features, max_term_count) or [features[0]]
        yield group
        features = features[len(group) :]


def prune_features(
    features: Sequence[FeatureEncoder], sample: RowBatch, significance_level: float
) -> list[FeatureEncoder]:
    """Return the features that backward elimination retains, with p-values of at most `significance_level`.

    If they have too many terms for one unpenalised fit, they are first pruned in groups, in order of association.
    """
    max_term_count = get_max_term_count(sample)
    if count_terms(features) <= max_term_count:
        return _eliminate_backward(features, sample, significance_level)
    groups = iter_feature_groups(rank_by_association(features, sample), max_term_count)
    names = {feature.name for group in groups for feature in _eliminate_backward(group, sample, significance_level)}
    retained = [feature for feature in features if feature.name in names]
    if count_terms(retained) > max_term_count:
        return retained
    return _eliminate_backward(retained, sample, significance_level)


def _eliminate_backward(
    features: Sequence[FeatureEncoder], sample: RowBatch, significance_level: float
) -> list[FeatureEncoder]:
    """Drop the least significant feature until all are significant.

    A feature's coefficients w, with covariance Σ, get a joint Wald test: w'Σ⁻¹w is χ² with len(w) degrees of freedom.
    """
    from scipy.special import chdtrc

    fit = fit_unpenalized(features, sample)
    coefficients, covariance = fit.coefficients, fit.covariance
    indices_by_feature = {}  # Maps a feature's index to those of its coefficients, where the intercept is 0.
    for feature_index, term_slice in enumerate(get_term_slices(features)):
        if indices := [
            index for index, term in enumerate(fit.retained_indices, 1) if term_slice.start <= term < term_slice.stop
        ]:
            indices_by_feature[feature_index] = indices

    def compute_precision(indices: list[int]) -> Array:
        return np.linalg.pinv(covariance[np.ix_(indices, indices)])

    def compute_p_value(feature_index: int) -> float:
        indices = indices_by_feature[feature_index]
        if len(indices) == 1:  # This is the same test, in a twentieth of the time.
            return chdtrc(1, coefficients[indices[0]] ** 2 / covariance[indices[0], indices[0]])
        return chdtrc(len(indices), coefficients[indices] @ compute_precision(indices) @ coefficients[indices])

    while indices_by_feature:
        least_significant = max(indices_by_feature, key=compute_p_value)
        if compute_p_value(least_significant) <= significance_level:
            break
        # Condition the other estimates on these being zero, which approximates a refit to first order.
        indices = indices_by_feature.pop(least_significant)
        regression = covariance[:, indices] @ compute_precision(indices)
        coefficients = coefficients - regression @ coefficients[indices]
        covariance = covariance - regression @ covariance[indices]
    return [features[index] for index in indices_by_feature]
