"""Feature drift: how far a feature's distribution in a scoring batch is from its training distribution."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from churnlab.data.formatting import format_number
from churnlab.data.row_batch import Array, RowBatch
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder

MIN_SHIFT = 0.03  # a share of the rows; heuristic: on a large table, a test alone would flag negligible shifts
KS_CRITICAL_VALUE = 2.0  # of the scaled Kolmogorov–Smirnov statistic: p = 2 exp(−2 × 2²), about 1 in 1,500


@dataclass(frozen=True)
class FeatureDrift:
    """The drift of one feature."""

    shift: float  # the largest difference in share: cumulative for a numeric feature, per level for a categorical one
    is_significant: bool
    description: str


def compute_histogram(feature: FeatureEncoder, batch: RowBatch) -> Array:
    """Return the row count in each bin of `feature.shares`. Histograms of several batches can be summed."""
    return np.bincount(feature.assign_bins(batch), minlength=len(feature.shares))


def measure_drift(feature: FeatureEncoder, counts: Array, training_row_count: int) -> FeatureDrift:
    """Return the drift of the histogram `counts` from the feature's training distribution.

    The shift is significant if it exceeds both MIN_SHIFT and KS_CRITICAL_VALUE × √(1 / rows + 1 / training rows).
    """
    row_count = int(counts.sum())
    expected, actual = np.array(feature.shares), counts / row_count
    if isinstance(feature, CategoricalEncoder):
        levels = feature.labels[: len(feature.levels)]
        phrases = [*(f"is {level}" for level in levels), "is rare or new"]
    else:
        expected, actual = _to_cumulative_shares(expected), _to_cumulative_shares(actual)
        phrases = [*(f"is at most {format_number(cut)}" for cut in feature.cuts), "is blank"]
    index = int(np.abs(actual - expected).argmax())
    shift = float(abs(actual[index] - expected[index]))
    is_significant = shift > max(MIN_SHIFT, KS_CRITICAL_VALUE * sqrt(1 / row_count + 1 / training_row_count))
    description = (
        f"{feature.label} {phrases[index]} for {actual[index]:.0%} of rows, against {expected[index]:.0%} in training"
    )
    return FeatureDrift(shift, is_significant, description)


def _to_cumulative_shares(shares: Array) -> Array:
    """Return the cumulative share at each cut point, and then the missing share.

    The last two bins of `shares` hold the values above every cut point and the missing values.
    """
    return np.append(shares[:-2].cumsum(), shares[-1])
