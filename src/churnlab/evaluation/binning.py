"""Supervised binning: split a column into a few bins between which the churn rate differs most."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from churnlab.data.formatting import format_levels, format_number
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.evaluation.conditions import find_cut_points, make_missing_condition, make_numeric_condition
from churnlab.evaluation.explanation import MISSING_BIN_NAME
from churnlab.model.rules import Condition, Rule
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder

# As many bins as fit on a heat map's axis, leaving one for missing values or the other levels.
MAX_NUMERIC_BINS, MAX_CATEGORICAL_BINS = 6, 7
MIN_BIN_SHARE = 0.05  # of the rows, in a bin or in a range that the report quotes; heuristic
MIN_ROWS_FOR_RATE = 20  # heuristic: a rate over fewer rows is too noisy to show
SIGNIFICANT_CHI_SQUARED = 30  # p < 1e-7 at one degree of freedom; a bin above it is exempt from MIN_BIN_SHARE
OUTLYING_LEVEL_Z = 3.5  # two-sided p < 0.0005, or 5% after a Bonferroni correction for 100 levels
MAX_POOLED_LEVEL_SHARE = 0.1  # of the rows; heuristic: a more frequent level keeps a separate bin
MAX_POOLED_LEVELS = 12  # per bin; heuristic, since a sentence of the report must list them
# Heuristic. An integer column with up to this many values may be cut at any, such as the month in which contracts end.
MAX_INTEGER_CUT_POINTS = 100
ROUND_CUT_BONUS = 1.05  # heuristic factor on the score of a round cut point, so that it wins near-ties
# Heuristic: chi-squared units per share of the rows, so that bins have similar sizes where churn does not differ.
BALANCE_WEIGHT = 20
OTHER_LEVELS_NAME = "any other"


@dataclass(frozen=True, eq=False)
class FeatureBin:
    """A bin of one feature, and the rule that selects its rows."""

    name: str
    rule: Rule
    typical_value: float | str  # the median, or the level
    bounds: tuple[float, float] | None = None  # the interval (low, high] of a numeric bin
    is_integer: bool = False

    @property
    def short_name(self) -> str:
        """The name without the lower bound, for an axis on which the previous bin shows it."""
        return self.name.rpartition(", ")[2] if self.bounds else self.name


def compute_bins(feature: FeatureEncoder, batch: RowBatch) -> list[FeatureBin]:
    """Return disjoint bins of `feature`, omitting those with fewer than MIN_GROUP_SIZE customers."""
    bins = _bin_categorical(feature, batch) if isinstance(feature, CategoricalEncoder) else _bin_numeric(feature, batch)
    return [bin_ for bin_ in bins if batch.count_customers(bin_.rule.evaluate(batch)) >= MIN_GROUP_SIZE]


def format_merged_name(bins: Sequence[FeatureBin]) -> str:
    """Return the name of the union of `bins`. Numeric bins must be adjacent and in ascending order."""
    first, last = bins[0], bins[-1]
    if len(bins) > 1 and first.bounds and last.bounds:
        return _format_interval(first.bounds[0], last.bounds[1], first.is_integer)
    return " or ".join(bin_.name for bin_ in bins)


def _compute_chi_squared(row_counts: Array, churner_counts: Array, total_rows: float, total_churners: float) -> Array:
    """Return Pearson's chi-squared statistic of each subset against its complement, in the shape of `row_counts`.

    It is (k − n p)² / (n (1 − n / N) p (1 − p)) for k churners in n of N rows, with the variance floored at 1.
    """
    rate = total_churners / total_rows
    variance = row_counts * (1 - row_counts / total_rows) * rate * (1 - rate)
    return (churner_counts - row_counts * rate) ** 2 / np.maximum(variance, 1)


def _get_min_bin_size(batch: RowBatch) -> float:
    return min(MIN_ROWS_FOR_RATE, batch.size / 10)


def _bin_categorical(feature: CategoricalEncoder, batch: RowBatch) -> list[FeatureBin]:
    """Return bins for the most frequent or most distinct levels, riskiest first, and then one for all other levels.

    Rare levels with a significantly high churn rate share a bin, and so do those with a significantly low one.
    """
    codes, level_count = feature.assign_bins(batch), len(feature.levels)
    row_counts, churner_counts = (
        np.bincount(codes, weights, level_count + 1)[:level_count] for weights in (None, batch.label)
    )
    chi_squared = _compute_chi_squared(row_counts, churner_counts, batch.size, batch.label.sum())
    rates = churner_counts / np.maximum(row_counts, 1)
    pools = _find_outlying_levels(rates, row_counts) if level_count > MAX_CATEGORICAL_BINS and row_counts.any() else []
    scores = np.where(chi_squared > SIGNIFICANT_CHI_SQUARED, chi_squared, 0) + BALANCE_WEIGHT * row_counts / batch.size
    # Once outlying levels are pooled, the remaining rare levels differ only by chance.
    min_size = MIN_BIN_SHARE * batch.size if any(pools) else _get_min_bin_size(batch)
    frequent_codes = [code for code in np.argsort(-scores, kind="stable") if row_counts[code] >= min_size]
    singletons = [[code] for code in frequent_codes if not any(code in pool for pool in pools)]
    code_sets = [code_set for code_set in pools + singletons if code_set][:MAX_CATEGORICAL_BINS]
    code_sets.sort(key=lambda code_set: -churner_counts[code_set].sum() / row_counts[code_set].sum())
    level_sets = [
        tuple(sorted((feature.levels[code] for code in code_set), key=_to_natural_sort_key)) for code_set in code_sets
    ]
    if not level_sets:
        return []

    bins = []
    for levels in level_sets:
        condition = Condition(feature.name, "=", levels if len(levels) > 1 else levels[0])
        bins.append(FeatureBin(format_levels(levels), Rule([condition]), format_levels(levels)))
    is_other = Condition(feature.name, "≠", tuple(level for levels in level_sets for level in levels))
    return [*bins, FeatureBin(OTHER_LEVELS_NAME, Rule([is_other]), OTHER_LEVELS_NAME)]


def _to_natural_sort_key(level: str) -> tuple[int, str]:
    """Return a key that sorts numeric codes by value, so that 19 precedes 134."""
    return len(level) if level.isdigit() else 0, level


def _find_outlying_levels(rates: Array, row_counts: Array) -> list[list[int]]:
    """Return the codes of the rare levels whose rate is far above the median, and of those far below it.

    Both arrays have shape (levels,). The reference is the weighted median, since outliers would bias a mean.
    """
    median = np.quantile(rates, 0.5, weights=row_counts, method="inverted_cdf")
    variances = np.maximum(median * (1 - median), rates * (1 - rates)) / np.maximum(row_counts, 1)
    is_rare = row_counts < MAX_POOLED_LEVEL_SHARE * row_counts.sum()
    z = np.where(is_rare, (rates - median) / np.sqrt(variances + 1e-12), 0)
    return [
        [code for code in np.argsort(-sign * z) if sign * z[code] > OUTLYING_LEVEL_Z][:MAX_POOLED_LEVELS]
        for sign in (1, -1)
    ]


def _bin_numeric(feature: NumericEncoder, batch: RowBatch) -> list[FeatureBin]:
    """Return intervals in ascending order, and then a bin for missing values."""
    values = batch.get_numeric(feature.name)
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    missing_bin = FeatureBin(MISSING_BIN_NAME, Rule([make_missing_condition(feature)]), MISSING_BIN_NAME)
    if not present_values.size:
        return [missing_bin]
    cut_points = _select_cut_points(present_values, batch.label[is_present], batch)
    is_integer = not (present_values % 1).any()
    bins = []
    for low, high in pairwise([-np.inf, *cut_points, np.inf]):
        bin_values = present_values[(low < present_values) & (present_values <= high)]
        median = float(np.quantile(bin_values, 0.5, method="lower"))
        if bin_values.min() == bin_values.max():
            name, conditions = format_number(median), [make_numeric_condition(feature, "=", median)]
        else:
            name = _format_interval(low, high, is_integer)
            limits = [make_numeric_condition(feature, ">", low), make_numeric_condition(feature, "≤", high)]
            finite_limits = [limit for limit in limits if limit.value not in (-np.inf, np.inf)]
            conditions = finite_limits or [Condition(feature.name, "≠", None)]
        bins.append(FeatureBin(name, Rule(conditions), median, (low, high), is_integer))
    return [*bins, missing_bin]


def _format_interval(low: float, high: float, is_integer: bool) -> str:
    if (low, high) == (-np.inf, np.inf):
        return "filled in"
    if low == -np.inf:
        return f"up to {format_number(high)}"
    if high == np.inf:
        return f"over {format_number(low)}"
    if is_integer:
        return f"{format_number(low + 1)} to {format_number(high)}"
    return f"over {format_number(low)}, up to {format_number(high)}"


def _select_cut_points(values: Array, label: Array, batch: RowBatch) -> list[float]:
    """Return ascending cut points, chosen greedily: each is the split of an existing bin with the highest score.

    The score is the split's chi-squared statistic + BALANCE_WEIGHT × the smaller side's share of `batch`.
    `values` and `label` hold the rows of `batch` whose value is not missing.
    """
    round_cuts, distinct = find_cut_points(values), np.unique(values)
    is_count = len(distinct) <= MAX_INTEGER_CUT_POINTS and not (distinct % 1).any()
    candidates = sorted({*round_cuts, *distinct[:-1].tolist()}) if is_count else round_cuts
    bonuses = np.where(np.isin([np.nan, *candidates, np.nan], round_cuts), ROUND_CUT_BONUS, 1)
    bin_indices = np.searchsorted(candidates, values)
    # Edge 0 lies below every value, edge i at candidate i − 1, and the last edge above every value.
    cumulative_rows, cumulative_churners = (
        np.append(0, np.bincount(bin_indices, weights, len(candidates) + 1).cumsum()) for weights in (None, label)
    )
    edges = [0, len(cumulative_rows) - 1]
    for _ in range(MAX_NUMERIC_BINS - 1):
        scores = np.zeros(len(cumulative_rows))
        for start, stop in pairwise(sorted(edges)):
            rows_below = cumulative_rows[start:stop] - cumulative_rows[start]
            churners_below = cumulative_churners[start:stop] - cumulative_churners[start]
            total_rows = cumulative_rows[stop] - cumulative_rows[start]
            total_churners = cumulative_churners[stop] - cumulative_churners[start]
            chi_squared = _compute_chi_squared(rows_below, churners_below, total_rows, total_churners)
            smaller_size = np.minimum(rows_below, total_rows - rows_below)
            is_relevant = (smaller_size >= MIN_BIN_SHARE * batch.size) | (chi_squared > SIGNIFICANT_CHI_SQUARED)
            is_allowed = is_relevant & (smaller_size >= _get_min_bin_size(batch))
            scores[start:stop] = is_allowed * (chi_squared + BALANCE_WEIGHT * smaller_size / batch.size)
        if scores.any():
            edges.append(int((scores * bonuses).argmax()))
    return [candidates[edge - 1] for edge in sorted(edges)[1:-1]]
