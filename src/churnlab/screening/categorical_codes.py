"""Recognising integer columns that hold unordered codes, such as the number of a course or of an agent."""

import numpy as np

from churnlab.data import lexicon
from churnlab.data.row_batch import Array

# All thresholds are heuristic.
MIN_NAMED_CODE_COUNT = 3  # two values give the same model as numbers or as levels
MIN_CODE_COUNT = 10  # fewer values could be the steps of a scale
MIN_ROWS_PER_CODE = 10  # on average; with fewer, the counts are too noisy
MIN_ROUGHNESS = 0.5  # a smooth histogram scores little above the share of its peak
FREQUENT_VALUE_COUNT = 15
MAX_ROUND_SHARE = 0.7  # of the frequent values. Prices and quotas end in 0, 5 or 9; three codes in ten do
MIN_SPARSE_STEP = 2  # range per distinct value; consecutive codes are evenly spaced too
STEP_TOLERANCE = 0.25  # the relative deviation of an even step from the median step
MAX_EVEN_STEP_SHARE = 0.7  # below 1, since a few values of a grid may be absent


def are_categorical_codes(name: str, values: Array) -> bool:
    """Return whether `values`, one for each customer, are unordered codes. The label is not used.

    Unless `name` decides, the histogram does: adjacent amounts are about equally frequent, or lie at round or evenly
    spaced values, and codes do not.
    """
    numbers = values[~np.isnan(values)]
    if not numbers.size or (numbers % 1).any() or numbers.min() < 0 or lexicon.AMOUNT.matches(name):
        return False
    distinct, counts = np.unique(numbers[numbers > 0], return_counts=True)  # many amounts are zero-inflated
    if len(distinct) >= MIN_NAMED_CODE_COUNT and lexicon.NOMINAL.matches(name):
        return True
    if len(distinct) < MIN_CODE_COUNT or counts.sum() < MIN_ROWS_PER_CODE * len(distinct):
        return False
    frequent = distinct[np.argsort(-counts, kind="stable")[:FREQUENT_VALUE_COUNT]]
    if np.isin(frequent % 10, (0, 5, 9)).mean() > MAX_ROUND_SHARE:
        return False
    is_sparse = distinct[-1] - distinct[0] > MIN_SPARSE_STEP * len(distinct)
    if is_sparse and (_is_evenly_spaced(distinct) or _is_evenly_spaced(np.log(distinct))):
        return False
    return _compute_roughness(distinct, counts) > MIN_ROUGHNESS


def _is_evenly_spaced(distinct: Array) -> bool:
    """Return whether most steps between the sorted values are similar, as for months that are given in days."""
    steps = np.diff(distinct)
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < STEP_TOLERANCE) > MAX_EVEN_STEP_SHARE)


def _compute_roughness(distinct: Array, counts: Array) -> float:
    """Return (total variation / 2 − peak) / (rows − peak) of a histogram: at most 0 if it is unimodal, and up to 1.

    `distinct` holds the sorted integers and `counts` their frequencies, both of shape (values,). The difference between
    adjacent integers counts only as far as it exceeds its Poisson standard deviation.
    """
    gap_indices = np.flatnonzero(np.diff(distinct) > 1) + 1
    heights = np.pad(np.insert(counts, gap_indices, 0), 1)
    noise = np.sqrt(heights[1:] + heights[:-1])
    total_variation = np.maximum(np.abs(np.diff(heights)) - noise, 0).sum()
    peak = counts.max()
    return float((total_variation / 2 - peak) / max(counts.sum() - peak, 1))
