"""Detectors for sentinel values, such as -9999, a spike at 999, and 9999-12-31.

They test one candidate value at a time. A sentinel is read as a missing value, and its column stays usable.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from churnlab.data.column_format import ColumnKind
from churnlab.data.dataset import Dataset
from churnlab.data.outliers import find_inlier_range
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.preprocessing.sentinels import (
    DATE_SENTINELS,
    NUMERIC_SENTINELS,
    ValidRange,
    estimate_valid_range,
    is_price_list,
    is_sentinel,
    is_sentinel_candidate,
)
from churnlab.screening.detectors import Detection, DetectorRegistry, detect_above, detect_at_least

# All thresholds are heuristic. A spike is a candidate value that recurs too often to be real.
MAX_DISCRETE_CARDINALITY = 20  # with so few distinct values, every value is a spike
MIN_SPIKE_COUNT, MIN_SPIKE_SHARE = 5, 0.01  # of the sampled rows; rarer values may be the tail of the distribution
MIN_SPIKE_GAP = 0.1  # in widths of the inlier range; a spike without a gap is a cap, such as a score of 99
MIN_SPIKE_HEIGHT = 5  # relative to the count of a frequent ordinary value
MIN_INNER_SPIKE_VALUE = 999  # a spike at 99 among larger values is a price


class OrdinaryValues:
    """The distribution of a sampled column, without its missing values and its sentinel candidates."""

    def __init__(self, sampled_values: Array, kind: ColumnKind) -> None:
        self.kind, self.row_count = kind, len(sampled_values)
        self.values = sampled_values[~(np.isnan(sampled_values) | is_sentinel_candidate(sampled_values, kind))]
        self.counts = np.sort(np.unique(self.values, return_counts=True)[1])

    @cached_property
    def valid_range(self) -> ValidRange:
        return estimate_valid_range(self.values, self.kind)

    @cached_property
    def inlier_range(self) -> tuple[float, float]:
        return find_inlier_range(self.values)

    @cached_property
    def is_continuous(self) -> bool:
        has_many_values = len(self.counts) > MAX_DISCRETE_CARDINALITY
        return has_many_values and not (self.kind == "numeric" and is_price_list(self.values))


@dataclass(frozen=True)
class SentinelCandidate:
    """A conventional sentinel or an impossible date, which occurs `count` times in the sample."""

    value: float
    count: int
    ordinary: OrdinaryValues

    @property
    def is_spike(self) -> bool:
        min_count = max(MIN_SPIKE_COUNT, MIN_SPIKE_SHARE * self.ordinary.row_count)
        return self.count >= min_count and self.ordinary.is_continuous

    def compute_distance(self, low: float, high: float) -> float:
        """Return how far the value lies outside [`low`, `high`], in widths of that range. Inside it is negative."""
        return max(low - self.value, self.value - high) / (abs(high - low) or 1)


@dataclass(frozen=True)
class DetectedSentinels:
    """The count of each sentinel in a whole column, and the detector's result for the most frequent."""

    counts: Counter[float] = field(default_factory=Counter)
    result: ScreeningResult | None = None

    @property
    def values(self) -> tuple[float, ...]:
        return tuple(sorted(self.counts))


SENTINEL_DETECTORS = DetectorRegistry[SentinelCandidate]()


def detect_sentinels(
    dataset: Dataset, name: str, kind: ColumnKind, sampled_values: Array, extremes: Array
) -> DetectedSentinels:
    """Return the sentinels of the column `name`.

    `extremes` are the whole column's smallest and largest values. They reveal sentinels that `sampled_values` miss.
    The column is read from `dataset` only if a detector fires.
    """
    ordinary = OrdinaryValues(sampled_values, kind)
    if kind == "numeric" and len(ordinary.counts) < 2:
        return DetectedSentinels()
    possible = np.append(extremes, DATE_SENTINELS if kind == "date" else NUMERIC_SENTINELS)
    possible = possible[
        (extremes.min() <= possible) & (possible <= extremes.max()) & is_sentinel_candidate(possible, kind)
    ]
    sampled_counts = Counter(sampled_values[is_sentinel_candidate(sampled_values, kind)].tolist())
    results = {
        value: result
        for value in {*possible.tolist(), *sampled_counts}
        if (result := SENTINEL_DETECTORS.run(SentinelCandidate(value, sampled_counts[value], ordinary)))
    }
    if not results:
        return DetectedSentinels()
    count_batch = partial(_count_in_batch, name, kind, ordinary.valid_range, list(results))
    counts = sum(dataset.load_batches([name]).map(count_batch), Counter[float]())
    return DetectedSentinels(
        counts, next((results[value] for value, _ in counts.most_common() if value in results), None)
    )


def count_sentinels(
    dataset: Dataset, name: str, kind: ColumnKind, sampled_values: Array, extremes: Array
) -> Counter[float]:
    """Return the count of each sentinel that `detect_sentinels` finds."""
    return detect_sentinels(dataset, name, kind, sampled_values, extremes).counts


def _count_in_batch(
    name: str, kind: ColumnKind, valid_range: ValidRange, sentinels: list[float], batch: RowBatch
) -> Counter[float]:
    values = batch.get_numeric(name)
    return Counter(values[is_sentinel(values, kind, valid_range) | np.isin(values, sentinels)].tolist())


@SENTINEL_DETECTORS.register("sentinel_out_of_range", ExclusionReason.USABLE)
def _detect_out_of_range(candidate: SentinelCandidate) -> Detection | None:
    """The statistic is the distance from the valid range, in widths of that range."""
    return detect_above(candidate.compute_distance(*candidate.ordinary.valid_range), 0)


@SENTINEL_DETECTORS.register("sentinel_isolated_spike", ExclusionReason.USABLE)
def _detect_isolated_spike(candidate: SentinelCandidate) -> Detection | None:
    """The statistic is the distance from the inlier range, in widths of that range."""
    if not candidate.is_spike:
        return None
    return detect_above(candidate.compute_distance(*candidate.ordinary.inlier_range), MIN_SPIKE_GAP)


@SENTINEL_DETECTORS.register("sentinel_tall_spike", ExclusionReason.USABLE)
def _detect_tall_spike(candidate: SentinelCandidate) -> Detection | None:
    """The statistic is the count relative to that of the second most frequent ordinary value: the mode is often 0."""
    if not candidate.is_spike:
        return None
    value, ordinary = candidate.value, candidate.ordinary
    is_implausible = abs(value) >= MIN_INNER_SPIKE_VALUE or value < ordinary.inlier_range[0] or ordinary.kind == "date"
    return detect_at_least(candidate.count / ordinary.counts[-2], MIN_SPIKE_HEIGHT) if is_implausible else None
