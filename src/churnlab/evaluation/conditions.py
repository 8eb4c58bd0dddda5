"""Candidate conditions on a single column, with cut points at round numbers."""

from dataclasses import replace
from itertools import pairwise
from math import floor, log10

import numpy as np

from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.rules import Condition, Operator
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder

# A heuristic grid that is denser in the tails, where small high-risk segments lie.
QUANTILES = np.array([0.005, 0.01, 0.02, 0.035, *np.linspace(0.05, 0.95, 25), 0.965, 0.98, 0.99, 0.995])
MAX_DISCRETE_VALUES = 6  # heuristic: up to this many distinct values, each gets an equality condition
MIN_POINT_MASS_SHARE = 0.1  # of the rows; heuristic: a value this frequent gets an equality condition in any column
MAX_EQUALITY_CONDITIONS = 20  # per column; heuristic, since rarer levels form no large segment


def find_roundest_number(low: float, high: float) -> float:
    """Return the number with the fewest significant digits in the interval [low, high)."""
    if low <= 0 < high:
        return 0.0
    exponent = floor(log10(max(abs(low), abs(high))))
    for decimals in range(-exponent, 16 - exponent):
        for step in (10.0**-decimals, 10.0**-decimals / 2):
            middle = round((low + high) / 2 / step)
            for multiple in (middle, middle - 1, middle + 1):
                if low <= (value := round(multiple * step, decimals + 1)) < high:
                    return float(value)
    return low


def find_cut_points(values: Array) -> list[float]:
    """Return ascending cut points: every value but the maximum if there are few, or else rounded quantiles."""
    distinct = np.unique(values[~np.isnan(values)]).tolist()
    if len(distinct) <= MAX_DISCRETE_VALUES:
        return distinct[:-1]
    return [cut for cut in _round_quantiles(values) if distinct[0] <= cut < distinct[-1]]


def _round_quantiles(values: Array) -> list[float]:
    """Return the roundest number near each of QUANTILES, without duplicates. Some value must be present."""
    sorted_values = np.sort(values[~np.isnan(values)])
    midpoints = np.array([QUANTILES[0] / 2, *(QUANTILES[1:] + QUANTILES[:-1]) / 2, 1 - QUANTILES[0] / 2])
    bounds = sorted_values[(midpoints * len(sorted_values)).astype(int)].tolist()
    cuts = [find_roundest_number(low, high) for low, high in pairwise(bounds) if low < high]
    if not (sorted_values % 1).any():
        cuts = [float(floor(cut)) for cut in cuts]
    return sorted(set(cuts))


def make_numeric_condition(feature: NumericEncoder, operator: Operator, value: float) -> Condition:
    """Return the condition `feature operator value`."""
    return Condition(feature.name, operator, value, is_date=feature.elapsed)


def make_missing_condition(feature: NumericEncoder) -> Condition:
    """Return the condition that selects missing values."""
    return Condition(feature.name, "=", None)


def list_equality_conditions(feature: FeatureEncoder, batch: RowBatch) -> list[Condition]:
    """Return a condition for each level or, in a numeric column, for each discrete, frequent or missing value."""
    if isinstance(feature, CategoricalEncoder):
        return [Condition(feature.name, "=", level) for level in feature.levels]
    values = batch.get_numeric(feature.name)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) > MAX_DISCRETE_VALUES:
        distinct = distinct[counts >= MIN_POINT_MASS_SHARE * batch.size]
    conditions = [make_numeric_condition(feature, "=", value) for value in distinct.tolist()]
    return [*conditions, make_missing_condition(feature)] if np.isnan(values).any() else conditions


def list_conditions(feature: FeatureEncoder, batch: RowBatch) -> list[Condition]:
    """Return the equality, negation and threshold conditions on `feature`. Of equivalent ones, the simpler stays."""
    equalities = list_equality_conditions(feature, batch)[:MAX_EQUALITY_CONDITIONS]
    if isinstance(feature, CategoricalEncoder):
        return equalities + [replace(equality, operator="≠") for equality in equalities if len(feature.labels) > 2]
    values = batch.get_numeric(feature.name)
    cuts = find_cut_points(values)
    is_binary = len(cuts) == 1 and len(equalities) > 1
    negations = [replace(equality, operator="≠") for equality in equalities if equality.value is None]
    operators: list[Operator] = [">", "≤"]
    limits = [make_numeric_condition(feature, operator, cut) for operator in operators for cut in cuts if not is_binary]
    minimum_limit = make_numeric_condition(feature, "≤", float(np.fmin.reduce(values)))
    limits = [replace(limit, operator="=") if limit == minimum_limit else limit for limit in limits]
    return list(dict.fromkeys(equalities + negations + limits))
