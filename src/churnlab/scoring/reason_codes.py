"""Reason codes: the drivers that raise each customer's risk most, each with a reference value for comparison."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.core.text import pluralize
from churnlab.data.formatting import format_level
from churnlab.data.name_matching import normalize_text, to_level_key
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch
from churnlab.model.model import Model
from churnlab.model.shape_functions import OTHER_LEVEL_SENTINEL
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder
from churnlab.scoring.score_columns import REASONS

REASON_COUNT = len(REASONS)
MIN_CONTRIBUTION = 0.05  # log-odds; a driver that raises the odds by under 5% is no reason
MAX_LEVEL_LENGTH = 200
SIGNIFICANT_DIGITS = 3
MIN_REFERENCE_SHARE = 0.05  # of the customers; heuristic, as a rarer level is no useful reference
NO_REASON = 0  # drivers are numbered from 1


def build_reason_codes(model: Model, batch: RowBatch) -> list[pa.Array]:
    """Return a text column for each rank of reason. A low-risk customer has fewer reasons, so some are null.

    Each distinct phrase is built once, and the cells index that dictionary.
    """
    features, contributions = list(map(model.get_feature, model.drivers)), model.compute_driver_contributions(batch)
    safest_levels = {
        feature.name: _find_safest_level(model, feature)
        for feature in features
        if isinstance(feature, CategoricalEncoder)
    }
    for index, feature in enumerate(features):
        # Never report the safest level as a reason, even if the driver's correlated columns raise the risk.
        if (level := safest_levels.get(feature.name)) is not None:
            contributions[index, batch.get_categorical(feature.name).is_level(to_level_key(level))] = 0
    drivers = _rank_drivers(contributions).ravel()
    group_ends = np.cumsum(np.bincount(drivers, minlength=len(features) + 1))
    _, *cells_by_driver = np.split(np.argsort(drivers, kind="stable"), group_ends[:-1])

    dictionary, codes = [pa.nulls(1, pa.string())], np.full(len(drivers), NO_REASON, np.int32)
    for feature, cells in zip(features, cells_by_driver, strict=True):
        if not cells.size:
            continue
        values = batch.columns[feature.name][cells % batch.size]
        if isinstance(feature, CategoricalEncoder):
            assert isinstance(values, CategoricalArray)
            value_codes, phrases = _describe_levels(
                feature, CategoricalArray.concat([values]), safest_levels[feature.name]
            )
        else:
            value_codes, phrases = _describe_numbers(feature, np.asarray(values, float))
        codes[cells] = value_codes + sum(map(len, dictionary))
        dictionary.append(pc.binary_join_element_wise(f"{feature.name} is ", phrases, ""))
    phrases = pa.concat_arrays(dictionary)
    return [phrases.take(rank_codes) for rank_codes in codes.reshape(REASON_COUNT, batch.size)]


def _rank_drivers(contributions: Array) -> Array:
    """Map contributions of shape (drivers, rows) to the numbers of the largest drivers, of shape (ranks, rows)."""
    driver_count, row_count = contributions.shape
    by_row = np.full((row_count, driver_count + 1), MIN_CONTRIBUTION, np.float32)  # NO_REASON beats anything less
    by_row[:, 1:] = contributions.T
    ranking = np.empty((REASON_COUNT, row_count), np.uint16)
    for drivers in ranking:
        drivers[:] = by_row.argmax(axis=1)
        by_row[np.arange(row_count), drivers] = MIN_CONTRIBUTION
    return ranking


def _find_safest_level(model: Model, feature: CategoricalEncoder) -> str | None:
    """Return the common level with the lowest log-odds, with any interacting column set to missing."""
    if len(feature.levels) < 2:
        return None
    common = [
        level for level, share in zip(feature.levels, feature.shares, strict=False) if share >= MIN_REFERENCE_SHARE
    ]
    levels, parts = common if len(common) > 1 else feature.levels, model.components_by_driver[feature.name]
    columns = {
        name: _make_missing(model.get_feature(name), len(levels)) for encoder, _ in parts for name in encoder.columns
    }
    batch = RowBatch(len(levels), columns | {feature.name: CategoricalArray(np.arange(len(levels)), levels)})
    return levels[
        np.sum([encoder.compute_effect(batch, coefficients) for encoder, coefficients in parts], axis=0).argmin()
    ]


def _make_missing(feature: FeatureEncoder, row_count: int) -> ColumnValues:
    if isinstance(feature, CategoricalEncoder):
        return CategoricalArray(np.zeros(row_count, int), [OTHER_LEVEL_SENTINEL])
    return np.full(row_count, np.nan)


def _describe_levels(
    feature: CategoricalEncoder, values: CategoricalArray, safest_level: str | None
) -> tuple[Array, pa.Array]:
    """Return a code for each of `values`, and the phrase for each code."""
    trained_levels = {to_level_key(level): level for level in feature.levels}
    levels = [
        trained_levels.get(to_level_key(level), normalize_text(level)[:MAX_LEVEL_LENGTH]) for level in values.levels
    ]
    reference = "" if safest_level is None else f"; safest is {format_level(safest_level)}"
    return values.codes.astype(np.int32), pa.array([format_level(level) + reference for level in levels], pa.string())


def _describe_numbers(feature: NumericEncoder, values: Array) -> tuple[Array, pa.Array]:
    """Return a code for each of `values`, and the phrase for each code.

    The reference is the training median. For a value that equals it, as 0 often does, the reference is the mean.
    """
    distinct_values, codes = np.unique(_round_values(feature, values), return_inverse=True)
    known_values = distinct_values[~np.isnan(distinct_values)]
    references = _round_values(feature, np.array([feature.median, feature.mean]))
    median, mean = _format_values(feature, references).to_pylist()
    suffixes = pc.if_else(pa.array(known_values == references[0]), f"; the average is {mean}", f"; typical is {median}")
    phrases = pc.binary_join_element_wise(_format_values(feature, known_values), suffixes, "")
    return codes, pa.concat_arrays([phrases, pa.array([f"blank; typical is {median}"])])  # NaN sorts last


def _round_values(feature: NumericEncoder, values: Array) -> Array:
    """Round to whole days, or to SIGNIFICANT_DIGITS but never past the decimal point. Adding 0.0 removes −0."""
    if feature.elapsed:
        return np.ceil(values) + 0.0
    integer_digits = np.floor(np.log10(np.where(values != 0, np.abs(values), 1))) + 1
    scale = 10 ** np.clip(SIGNIFICANT_DIGITS - integer_digits, 0, 15)
    return np.round(values * scale) / scale + 0.0


def _format_values(feature: NumericEncoder, values: Array) -> pa.Array:
    if feature.elapsed:
        spans = [f"{pluralize(int(abs(days)), 'day')} {'ago' if days >= 0 else 'ahead'}" for days in values.tolist()]
        return pa.array(spans, pa.string())
    return pa.array(values).cast(pa.string())
