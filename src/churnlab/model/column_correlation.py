"""Groups of highly correlated columns. A fit divides their effect arbitrarily, so they are explained as one driver."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from churnlab.data.ranking import compute_excess_chi_squared, compute_ranks
from churnlab.data.row_batch import Array, RowBatch
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder

MIN_SQUARED_CORRELATION = 0.7  # heuristic: separates near-duplicates from columns that are merely associated
MAX_SAMPLE_ROWS = 5_000  # a correlation's standard error is then about 1 / √5000 = 0.014 at most
MAX_COMPARED_LEVELS = 20  # heuristic time budget: only the most frequent levels are compared
CATEGORICAL_RIDGE = 0.015  # with it, a level that two columns share counts only if it holds about 5% of the rows
NUMERIC_RIDGE = 1e-9  # only keeps the variance of a constant column positive

# Heuristics that choose a group's representative.
MIN_ASSOCIATION_RATIO = 0.5  # its association with the label, relative to the group's strongest
MAX_CARDINALITY_RATIO = 1.5  # its number of distinct values, relative to the lowest


def find_correlated_groups(
    features: Sequence[FeatureEncoder], sample: RowBatch, related_groups: Sequence[list[str]]
) -> list[list[str]]:
    """Return disjoint groups of two or more correlated columns, each with its representative first.

    A group is the column with the most correlated neighbours, together with those neighbours, so a chain of pairwise
    correlations does not become one group. The columns in each of `related_groups`, such as the aggregates of one
    event type, always stay together.
    """
    if len(features) < 2:
        return []
    batch = sample.sample(MAX_SAMPLE_ROWS)
    adjacency = _find_correlated_pairs([_whiten_column(feature, batch) for feature in features])
    index_by_name = {feature.name: index for index, feature in enumerate(features)}
    for names in related_groups:
        indices = [index_by_name[name] for name in names if name in index_by_name]
        adjacency[indices] = adjacency[indices].any(axis=0) | np.isin(range(len(features)), indices)
        adjacency[:, indices] = adjacency[indices].T
    np.fill_diagonal(adjacency, False)
    groups = []
    while adjacency.any():
        center = int(adjacency.sum(axis=1).argmax())
        members = [center, *np.flatnonzero(adjacency[center]).tolist()]
        adjacency[members] = adjacency[:, members] = False
        groups.append(_sort_representative_first([features[member] for member in members], batch))
    return groups


def _whiten_column(feature: FeatureEncoder, batch: RowBatch) -> Array:
    """Return a column's ranks or level indicators, whitened, of shape (n_functions, n_rows).

    The functions are uncorrelated, have about unit variance, and are 0 for a missing value.
    """
    if isinstance(feature, CategoricalEncoder):
        is_present, ridge = ~batch.get_categorical(feature.name).is_level(""), CATEGORICAL_RIDGE
        level_count = min(len(feature.levels), MAX_COMPARED_LEVELS) or 1
        functions = feature.assign_bins(batch) == np.arange(level_count)[:, None]
    else:
        values = batch.get_numeric(feature.name)
        is_present, ridge = ~np.isnan(values), NUMERIC_RIDGE
        functions = compute_ranks(values)[None] / batch.size
    means = functions @ is_present.astype(float) / max(is_present.sum(), 1)
    centered = (functions - means[:, None]) * is_present
    covariance = centered @ centered.T / batch.size + ridge * np.eye(len(centered))
    return (np.linalg.inv(np.linalg.cholesky(covariance)) @ centered).astype(np.float32)


def _find_correlated_pairs(whitened_columns: list[Array]) -> Array:
    """Return the adjacency matrix of the columns whose squared first canonical correlation is above the threshold.

    That correlation is the spectral norm of two columns' cross-correlation block. The block's Frobenius norm is a
    cheaper upper bound, which rules out most pairs.
    """
    stacked = np.vstack(whitened_columns)
    correlations = stacked @ stacked.T / stacked.shape[1]
    boundaries = list(accumulate(map(len, whitened_columns), initial=0))
    slices = [slice(start, stop) for start, stop in pairwise(boundaries)]
    upper_bounds = np.add.reduceat(np.add.reduceat(correlations**2, boundaries[:-1], axis=0), boundaries[:-1], axis=1)
    adjacency = np.triu(upper_bounds >= MIN_SQUARED_CORRELATION, 1)
    for first, second in np.argwhere(adjacency).tolist():
        block = correlations[slices[first], slices[second]]
        adjacency[first, second] = min(block.shape) == 1 or np.linalg.norm(block, 2) ** 2 >= MIN_SQUARED_CORRELATION
    return adjacency | adjacency.T


def _sort_representative_first(members: list[FeatureEncoder], batch: RowBatch) -> list[str]:
    """Return the names of `members`, starting with the first predictive one of low cardinality.

    That prefers a plan to its price, and a tenure in months to a cumulative total.
    """
    associations = {
        member.name: compute_excess_chi_squared(member.assign_bins(batch), batch.label) for member in members
    }
    min_association = MIN_ASSOCIATION_RATIO * max(associations.values())
    predictive = [member for member in members if associations[member.name] >= min_association] or members
    cardinalities = {member.name: _count_distinct_values(member, batch) for member in predictive}
    max_cardinality = MAX_CARDINALITY_RATIO * min(cardinalities.values())
    representative = next(name for name, cardinality in cardinalities.items() if cardinality <= max_cardinality)
    return [representative, *(member.name for member in members if member.name != representative)]


def _count_distinct_values(feature: FeatureEncoder, batch: RowBatch) -> int:
    if isinstance(feature, CategoricalEncoder):
        return len(feature.labels)
    return len(np.unique(batch.get_numeric(feature.name)))
