"""Statistics of the scored rows' features: anomalous values, and drift since training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import sqrt

import numpy as np

from churnlab.core.text import pluralize
from churnlab.data import lexicon
from churnlab.data.feature_spec import Aggregation
from churnlab.data.formatting import format_number
from churnlab.data.problem_spec import SnapshotSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.evaluation import drift
from churnlab.model.model import Model
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder, prepare_batch

RARE_LEVEL_Z = 3  # standard errors by which rare levels must exceed their training share; one-sided p of about 0.001
RANGE_MARGIN = 0.25  # of the training range; heuristic, as any new sample has a few values just beyond it
# Heuristic. A model of dated records was trained on years of snapshots, whose mix differs from that of any one day.
MIN_SNAPSHOT_DRIFT = 0.25
CUT_DIGITS = 3  # significant digits of a bin edge in a message


class InputAnomaly(Enum):
    NEW_SENTINEL = auto()
    NEW_MISSING_VALUE = auto()  # in a feature that has no term for missing values
    UNSEEN_LEVEL = auto()
    OUT_OF_RANGE = auto()


@dataclass(frozen=True)
class ScoringStatistics:
    """Sums over the scored rows, which can be added across batches."""

    row_count: int
    total_risk: float
    histograms: list[Array]  # one for each feature, over its training bins
    anomaly_counts: Counter[tuple[str, InputAnomaly]]
    outside_count: int  # rows that do not meet data.where; the other fields exclude them

    @staticmethod
    def from_batch(model: Model, raw: RowBatch, batch: RowBatch, risks: Array, outside_count: int) -> ScoringStatistics:
        """`batch` is `raw` after preprocessing."""
        binned = prepare_batch(
            [feature for feature in model.features if isinstance(feature, CategoricalEncoder)], batch
        )
        histograms = [drift.compute_histogram(feature, binned) for feature in model.features]
        anomaly_counts: Counter[tuple[str, InputAnomaly]] = Counter()
        for feature, histogram in zip(model.features, histograms, strict=True):
            if isinstance(feature, NumericEncoder):
                counts = _count_numeric_anomalies(model, feature, raw, batch, missing_count=int(histogram[-1]))
            else:
                counts = _count_categorical_anomalies(feature, batch, unknown_count=int(histogram[-1]))
            for anomaly, count in counts.items():
                if count:
                    anomaly_counts[feature.name, anomaly] = count
        return ScoringStatistics(batch.size, float(risks.sum()), histograms, anomaly_counts, outside_count)

    def __add__(self, other: ScoringStatistics) -> ScoringStatistics:
        return ScoringStatistics(
            self.row_count + other.row_count,
            self.total_risk + other.total_risk,
            list(map(np.add, self.histograms, other.histograms, strict=True)),
            self.anomaly_counts + other.anomaly_counts,
            self.outside_count + other.outside_count,
        )

    @property
    def mean_risk(self) -> float:
        return self.total_risk / max(self.row_count, 1)

    def describe_anomalies(self, model: Model) -> Iterator[str]:
        """Describe the values that training did not have, or that are far more common than in training."""
        if not self.anomaly_counts:
            return
        for feature in model.features:
            for anomaly in InputAnomaly:
                expected = self.row_count * feature.shares[-1] if anomaly is InputAnomaly.UNSEEN_LEVEL else 0
                if (count := self.anomaly_counts[feature.name, anomaly]) > expected + RARE_LEVEL_Z * sqrt(expected):
                    yield f"{feature.name}: {pluralize(count, 'row')} {_describe_anomaly(feature, anomaly)}."

    def detect_drift(self, model: Model) -> list[drift.FeatureDrift]:
        """Return the features whose distribution has changed other than by the passing of time, largest first."""
        if self.row_count <= drift.KS_CRITICAL_VALUE**2:  # no shift in so few rows is significant
            return []
        drifts = []
        for feature, counts in zip(model.features, self.histograms, strict=True):
            if _is_time_dependent(model, feature):
                continue
            if isinstance(feature, NumericEncoder):
                if feature.name in model.problem.built_features:
                    feature, counts = _exclude_customers_without_events(feature, counts)
                    if not _has_moved_to_an_extreme(feature, counts):
                        continue
                feature = replace(feature, cuts=list(map(_round_cut, feature.cuts)))
            drifts.append(drift.measure_drift(feature, counts, model.profiled_rows))
        min_shift = MIN_SNAPSHOT_DRIFT if isinstance(model.problem, SnapshotSpec) else 0
        return sorted(
            (item for item in drifts if item.is_significant and item.shift > min_shift), key=lambda item: -item.shift
        )


def _count_numeric_anomalies(
    model: Model, feature: NumericEncoder, raw: RowBatch, batch: RowBatch, missing_count: int
) -> dict[InputAnomaly, int]:
    counts = {}
    if missing_count:
        values, column_format = raw.get_numeric(feature.name), model.preprocessor.formats.get(feature.name)
        known_count = int((np.isnan(values) | np.isin(values, column_format.sentinels if column_format else ())).sum())
        counts[InputAnomaly.NEW_SENTINEL] = missing_count - known_count
        counts[InputAnomaly.NEW_MISSING_VALUE] = 0 if feature.missing_share else known_count
    if feature.clipped and feature.range and not _is_time_dependent(model, feature):
        values, (low, high) = batch.get_numeric(feature.name), feature.range
        margin = RANGE_MARGIN * (high - low)
        counts[InputAnomaly.OUT_OF_RANGE] = int(np.count_nonzero((values < low - margin) | (values > high + margin)))
    return counts


def _count_categorical_anomalies(
    feature: CategoricalEncoder, batch: RowBatch, unknown_count: int
) -> dict[InputAnomaly, int]:
    """`unknown_count` is the number of rows that have none of the feature's levels."""
    if "" in feature.levels or not (unknown_count or feature.imputed_level):
        return {InputAnomaly.UNSEEN_LEVEL: unknown_count}
    missing_count = int(batch.get_categorical(feature.name).is_level("").sum())
    unseen_count = unknown_count if feature.imputed_level else unknown_count - missing_count
    return {InputAnomaly.NEW_MISSING_VALUE: missing_count, InputAnomaly.UNSEEN_LEVEL: unseen_count}


def _describe_anomaly(feature: FeatureEncoder, anomaly: InputAnomaly) -> str:
    if anomaly is InputAnomaly.NEW_SENTINEL:
        return "with a sentinel value, read as missing"
    if isinstance(feature, NumericEncoder):
        if anomaly is InputAnomaly.NEW_MISSING_VALUE or not feature.range:
            return "with a missing value where training had few or none, scored as average"
        low, high = map(format_number, feature.range)
        unit = " days ago" if feature.elapsed else ""
        return f"far outside the training range of {low} to {high}{unit}, clipped to that range"
    treatment = "with the rare levels" if feature.pooled else "as average"
    if anomaly is InputAnomaly.UNSEEN_LEVEL:
        return f"with {'a rare or unseen' if feature.pooled else 'an unseen'} level, scored {treatment}"
    if feature.imputed_level:
        treatment = f"as {feature.imputed_level}"
    return f"with a missing value where training had few or none, scored {treatment}"


def _is_time_dependent(model: Model, feature: FeatureEncoder) -> bool:
    """Whether a feature changes merely as the business ages. An event's mean amount and a last login do not."""
    if spec := model.problem.built_features.get(feature.name):
        return spec.aggregation is not Aggregation.AMOUNT_MEAN
    return isinstance(feature, NumericEncoder) and feature.elapsed and not lexicon.PAST.matches(feature.name)


def _exclude_customers_without_events(feature: NumericEncoder, counts: Array) -> tuple[NumericEncoder, Array]:
    """A mean amount is zero or missing until a customer's first event, so those bins say nothing of its unit."""
    has_events = np.append(np.array(feature.cuts) != 0, [True, False])
    shares = np.where(has_events, feature.shares, 0)
    if not shares.any():
        return feature, np.zeros_like(counts)
    return replace(feature, shares=(shares / shares.sum()).tolist()), np.where(has_events, counts, 0)


def _has_moved_to_an_extreme(feature: NumericEncoder, counts: Array) -> bool:
    """A change of unit moves a mean amount to one end of its range. More events only move it to the middle."""
    if not counts.any():
        return False
    changes = counts / counts.sum() - np.array(feature.shares)
    first_bin, last_bin = np.flatnonzero(feature.shares)[[0, -1]]
    return bool(max(changes[: first_bin + 1].sum(), changes[last_bin:].sum()) > MIN_SNAPSHOT_DRIFT)


def _round_cut(cut: float) -> float:
    """Keep all integer digits, since the number may be a year."""
    return float(round(cut) if abs(cut) >= 10**CUT_DIGITS else f"{cut:.{CUT_DIGITS}g}")
