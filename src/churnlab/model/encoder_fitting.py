"""Fitting each column's standardisation, imputation or dummy coding to the training rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import load_typed, save_typed
from churnlab.data.outliers import find_inlier_range
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.data.schema import Column
from churnlab.model.design_matrix import count_terms
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder, StoredFeature

MAX_LEVELS = 100  # heuristic, per column; less frequent levels are pooled
MAX_TERMS = 2_000  # heuristic time budget: a Newton step is cubic in their number
# Heuristic: to escape pooling, a level must reach one of these, and also have MIN_GROUP_SIZE customers.
MIN_LEVEL_FRACTION, MIN_LEVEL_ROWS = 0.01, 20
PROFILE_ROWS = 20_000  # the sample that drift is measured against: 1,000 rows per bin
PROFILE_BINS = 20  # quantile bins of 5% each


class ShiftedMoments(NamedTuple):
    """Sums over a column's non-missing values, after one of them, the origin, is subtracted.

    The shift avoids catastrophic cancellation where the mean is large and the variance small.
    """

    value_count: float
    total: float
    sum_of_squares: float


def fit_encoders(training_set: TrainingSet, columns: Sequence[Column]) -> list[FeatureEncoder]:
    """Return a fitted encoder for each of `columns`. Raise ChurnlabError if they have more than MAX_TERMS terms.

    A numeric column is encoded exactly as by scikit-learn's mean imputer and standard scaler. A categorical column
    gets a dummy variable for each level except the most frequent.
    """
    sample, profile_sample = training_set.sample, training_set.sample.sample(PROFILE_ROWS)
    origins = {
        column.name: _find_origin(sample.get_numeric(column.name)) for column in columns if column.kind != "categorical"
    }
    batch_moments = training_set.batches.map(partial(_compute_moments, origins))
    features: list[FeatureEncoder] = []
    for column in columns:
        if column.kind == "categorical":
            features.append(_fit_categorical_encoder(column.name, sample))
        else:
            totals = np.array([moments[column.name] for moments in batch_moments]).sum(axis=0)
            encoder = _fit_numeric_encoder(column, origins[column.name], ShiftedMoments(*totals.tolist()), training_set)
            features.append(_add_drift_profile(encoder, profile_sample))
    if (term_count := count_terms(features)) > MAX_TERMS:
        raise ChurnlabError(
            f"the features encode to {term_count:,} terms; the limit is {MAX_TERMS:,}. "
            "Remove columns with features.exclude.",
            code="too-many-terms",
        )
    return features


def clip_numeric_encoders(
    features: Sequence[FeatureEncoder], sample: RowBatch, max_term_count: int
) -> list[FeatureEncoder]:
    """Return `features` with each numeric encoder clipped to its inlier range in `sample`, and standardised within it.

    `max_term_count` is train.rules. If it is 0, the model is a plain logistic regression, and nothing is clipped.
    """
    return [
        _clip_encoder(feature, sample) if max_term_count and isinstance(feature, NumericEncoder) else feature
        for feature in features
    ]


def save_encoding(path: Path, features: list[FeatureEncoder]) -> None:
    """Write the fitted encoders to `path` as JSON."""
    save_typed(path, features, list[StoredFeature])


def load_encoding(path: Path) -> list[FeatureEncoder]:
    """Return the encoders that `save_encoding` wrote to `path`."""
    return load_typed(path, list[StoredFeature])


def _find_origin(values: Array) -> float:
    """Return the first non-missing value, or 0 if there is none."""
    return float(np.nan_to_num(values[np.isnan(values).argmin()]))


def _compute_moments(origins: dict[str, float], batch: RowBatch) -> dict[str, ShiftedMoments]:
    moments = {}
    for name, origin in origins.items():
        values = batch.get_numeric(name) - origin
        total = values.sum()
        if np.isnan(total):
            values = values[~np.isnan(values)]
            total = values.sum()
        moments[name] = ShiftedMoments(len(values), total, float(values @ values))
    return moments


def _fit_numeric_encoder(
    column: Column, origin: float, moments: ShiftedMoments, training_set: TrainingSet
) -> NumericEncoder:
    row_count, sample = training_set.batches.row_count, training_set.sample
    shifted_mean = moments.total / max(moments.value_count, 1)
    # The variance is over all rows, as scikit-learn's scaler computes it after mean imputation.
    scale = float(np.sqrt(max(moments.sum_of_squares - moments.total * shifted_mean, 0) / row_count)) or 1.0
    missing_share = 1 - moments.value_count / row_count
    if missing_share and sample.count_customers(np.isnan(sample.get_numeric(column.name))) < MIN_GROUP_SIZE:
        missing_share = 0.0  # A missing-value indicator would identify these few customers.
    return NumericEncoder(
        column.name, origin + shifted_mean, scale, missing_share, cuts=[], shares=[], elapsed=column.kind == "date"
    )


def _add_drift_profile(encoder: NumericEncoder, batch: RowBatch) -> NumericEncoder:
    """Return `encoder` with the inlier range and the quantile histogram that scoring measures drift against."""
    values = np.sort(batch.get_numeric(encoder.name))
    values = values[~np.isnan(values)]
    quantiles = values[np.arange(1, PROFILE_BINS) * len(values) // PROFILE_BINS] if len(values) else values
    encoder = replace(encoder, cuts=np.unique(quantiles).tolist(), range=find_inlier_range(values))
    shares = np.bincount(encoder.assign_bins(batch), minlength=len(encoder.cuts) + 2) / batch.size
    return replace(encoder, shares=shares.tolist())


def _fit_categorical_encoder(name: str, sample: RowBatch) -> CategoricalEncoder:
    values = sample.get_categorical(name).merge_levels()
    level_counts = np.bincount(values.codes)
    min_row_count = min(MIN_LEVEL_ROWS, max(MIN_GROUP_SIZE, int(MIN_LEVEL_FRACTION * sample.size)))
    frequent_codes = np.flatnonzero(level_counts >= min_row_count)[:MAX_LEVELS].tolist()
    codes = [code for code in frequent_codes if sample.count_customers(values.codes == code) >= MIN_GROUP_SIZE]
    other_count = sample.size - level_counts[codes].sum()
    pooled = bool(other_count) and sample.count_customers(~np.isin(values.codes, codes)) >= MIN_GROUP_SIZE
    shares = np.append(level_counts[codes], other_count) / sample.size
    return CategoricalEncoder(name, [values.levels[code] for code in codes], shares.tolist(), pooled)


def _clip_encoder(encoder: NumericEncoder, sample: RowBatch) -> NumericEncoder:
    values = sample.get_numeric(encoder.name)
    low, high = find_inlier_range(values)
    clipped = np.clip(values[~np.isnan(values)], low, high)
    if not clipped.size:
        return encoder
    scale = float(clipped.std() * np.sqrt(len(clipped) / sample.size)) or 1.0
    return replace(encoder, mean=float(clipped.mean()), scale=scale, range=(low, high), clipped=True)
