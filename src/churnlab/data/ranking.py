"""Rank statistics. The rows are sorted once, and every curve and ranking metric uses the cumulative counts."""

import numpy as np

from churnlab.data.row_batch import Array


class Ranking:
    """Cumulative class counts at each distinct score, in descending order.

    Parameters
    ----------
    label : array of shape (n_rows,)
        1 for a positive (churned) row and 0 for a negative one.
    score : array of shape (n_rows,)

    Attributes
    ----------
    order : array of shape (n_rows,)
        The row indices by descending score.
    thresholds, ends : arrays of shape (n_thresholds,)
        The distinct scores, and the position in `order` of the last row with each.
    row_counts, positive_counts, negative_counts : arrays of shape (n_thresholds,)
        The numbers of rows whose score is at least the threshold.
    """

    def __init__(self, label: Array, score: Array) -> None:
        self.order = np.argsort(-score)
        sorted_scores = score[self.order]
        self.ends = np.append(np.flatnonzero(sorted_scores[1:] != sorted_scores[:-1]), len(score) - 1)
        self.thresholds = sorted_scores[self.ends]
        self.row_counts = self.ends + 1
        self.positive_counts = self.accumulate(label.astype(np.int64))
        self.negative_counts = self.row_counts - self.positive_counts

    def accumulate(self, values: Array) -> Array:
        """Return, for each threshold, the sum of `values`, of shape (n_rows,), over the rows at or above it."""
        return np.cumsum(values[self.order])[self.ends]

    def compute_roc_auc(self) -> float:
        """Return P(positive score > negative score) + P(tie) / 2, or NaN if a class is absent."""
        pair_count = float(self.positive_counts[-1]) * float(self.negative_counts[-1])
        if not pair_count:
            return np.nan
        return float(np.diff(self.negative_counts, prepend=0) @ compute_midpoints(self.positive_counts) / pair_count)

    def compute_average_precision(self) -> float:
        """Return Σₖ (recallₖ − recallₖ₋₁) × precisionₖ over the thresholds, or NaN if there are no positives."""
        positive_count = float(self.positive_counts[-1])
        if not positive_count:
            return np.nan
        precision = self.positive_counts / self.row_counts
        return float(np.diff(self.positive_counts, prepend=0) @ precision / positive_count)


def compute_midpoints(cumulative_counts: Array) -> Array:
    """Return (cₖ₋₁ + cₖ) / 2 for the cumulative counts c: the rows before each value, with ties counted as half."""
    return cumulative_counts - np.diff(cumulative_counts, prepend=0) / 2


def compute_ranks(values: Array) -> Array:
    """Return the midranks of `values` minus 1/2, with shape (n,). Ties share a rank, and NaN ranks lowest."""
    _, codes, counts = np.unique(np.nan_to_num(values, nan=-np.inf), return_inverse=True, return_counts=True)
    return compute_midpoints(np.cumsum(counts))[codes]


def compute_excess_chi_squared(bins: Array, label: Array) -> float:
    """Return Pearson's chi-squared statistic of `bins` against `label`, minus the number of occupied bins.

    Both have shape (n,), and `bins` holds non-negative integer codes. The statistic is Σ_b (Σ_{i∈b} (yᵢ − ȳ))² /
    (n_b var(y)). Under independence its expectation is about the number of bins, so the result is near 0.
    """
    row_counts, residual_sums = np.bincount(bins), np.bincount(bins, label - label.mean())
    is_occupied = row_counts > 0
    return float(
        (residual_sums[is_occupied] ** 2 / row_counts[is_occupied]).sum() / (label.var() or 1) - is_occupied.sum()
    )
