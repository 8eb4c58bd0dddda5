"""Basis functions of one column, from which spline terms and pairwise interactions are built.

Each function is defined by its values at the cells of an `Axis`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnlab.data.row_batch import Array, ColumnValues, RowBatch
from churnlab.model.shape_functions import Axis, AxisPosition
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder

# These sizes and fractions are heuristics.
SPLINE_KNOTS = 13  # the penalty smooths the spline, so more knots would mostly add time
INTERACTION_KNOTS, INTERACTION_LEVELS = 7, 7  # an interaction has a term for each cell, so its axes are coarser
BOUNDARY_QUANTILE = 0.005  # the boundary knots are at this quantile from either end
MAX_DISCRETE_VALUES = 30  # a numeric column with no more distinct values may be a code, with an effect for each
SPLIT_BINS, SPLIT_LEVELS = 64, 12  # the resolution of the search for a step function's split point
MIN_MISSING_FRACTION = 0.02  # above this fraction of rows, missing values get an indicator in interactions


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one column, tabulated on `axis` and evaluated at the rows of the search."""

    axis: Axis
    table: Array  # shape (n_functions, n_cells)
    values: Array  # float32, shape (n_functions, n_rows)

    @staticmethod
    def from_table(axis: Axis, table: Array, column: ColumnValues) -> Basis:
        """Evaluate the functions in `table` at the values of `column`."""
        return Basis(axis, table, axis.locate(column).interpolate(table.astype(np.float32)))

    @staticmethod
    def build_centered(axis: Axis, table: Array, column: ColumnValues) -> Basis:
        """Centre the functions in `table` on `column`. NaN in a function's last cell is imputed with its mean."""
        position, is_imputed = axis.locate(column), np.isnan(table[:, -1])
        shares = compute_cell_shares(axis, position)
        table = table.astype(float)
        table[is_imputed, -1] = table[is_imputed, :-1] @ shares[:-1] / max(shares[:-1].sum(), 1e-12)
        table -= (table @ shares)[:, None]
        return Basis(axis, table, position.interpolate(table.astype(np.float32)))


def compute_cell_shares(axis: Axis, position: AxisPosition) -> Array:
    """Return the fraction of rows in each cell, of shape (n_cells,). A row between two knots counts partly for each."""
    row_counts = np.bincount(position.cell_index, minlength=axis.cell_count).astype(float)
    if position.fraction is not None:
        next_cell_counts = np.bincount(position.cell_index, position.fraction, axis.cell_count)
        row_counts += np.roll(next_cell_counts, 1) - next_cell_counts
    return row_counts / len(position.cell_index)


def merge_axes(axes: Sequence[Axis]) -> Axis:
    """Return an axis with the union of the knots or levels of `axes`, which must belong to one column."""
    knots = sorted({knot for axis in axes for knot in axis.knots})
    return Axis(axes[0].column, knots, list(dict.fromkeys(level for axis in axes for level in axis.levels)))


class CategoricalBasisFactory:
    """Builds the bases of a categorical column. `bins` holds each row's bin for the split search."""

    def __init__(self, feature: CategoricalEncoder, batch: RowBatch) -> None:
        self.name, self._levels, self._column = feature.name, feature.levels, batch.get_categorical(feature.name)
        self.bins = np.minimum(feature.assign_bins(batch), SPLIT_LEVELS).astype(np.intp)
        self.bin_count = min(len(feature.levels), SPLIT_LEVELS) + 1

    def build_main_effect_bases(self) -> list[Basis]:
        """Return the level indicators, for a column whose effects are larger than the common penalty allows."""
        return [self._build_indicators(self._levels)]

    @cached_property
    def interaction_basis(self) -> Basis:
        """The indicators of the most frequent levels, or a single indicator for a binary column."""
        basis = self._build_indicators(self._levels[:INTERACTION_LEVELS])
        is_binary = len(self._levels) == 2
        return Basis(basis.axis, basis.table[:1], basis.values[:1]) if is_binary else basis

    @cached_property
    def split_masks(self) -> Array:
        """The bins that each split selects, of shape (n_splits, n_bins): each level, then each level's complement."""
        level_masks = np.eye(self.bin_count - 1, self.bin_count, dtype=np.float32)
        return np.vstack([level_masks, 1 - level_masks])

    def build_split_basis(self, split_index: int) -> Basis:
        """Return the indicator function of `split_masks[split_index]`."""
        is_complement, level_index = divmod(split_index, self.bin_count - 1)
        table = np.array([[0.0, 1.0] if is_complement else [1.0, 0.0]])
        return Basis.from_table(Axis(self.name, levels=[self._levels[level_index]]), table, self._column)

    def _build_indicators(self, levels: list[str]) -> Basis:
        return Basis.build_centered(Axis(self.name, levels=levels), np.eye(len(levels), len(levels) + 1), self._column)


class NumericBasisFactory:
    """Builds the bases of a numeric column. `bins` holds each row's bin for the split search."""

    def __init__(self, name: str, batch: RowBatch) -> None:
        self.name, self._column = name, batch.get_numeric(name)
        self._sorted_values = np.sort(self._column[~np.isnan(self._column)])
        self.distinct_values = np.unique(self._sorted_values)
        self._has_missing_indicator = len(self._sorted_values) < (1 - MIN_MISSING_FRACTION) * batch.size
        self._thresholds = self._choose_knots(SPLIT_BINS)[:-1]  # A split lies just above each threshold.
        missing_bin = len(self._thresholds) + 1
        self.bins = np.where(np.isnan(self._column), missing_bin, np.searchsorted(self._thresholds, self._column))
        self.bin_count = missing_bin + 1

    def build_main_effect_bases(self) -> list[Basis]:
        """Return up to three alternative bases for a spline term.

        They are one function that is about linear in the rank, which suits a heavy tail; a linear spline with knots at
        quantiles; and, for a column with few distinct values, an indicator of each.
        """
        knots = self._choose_knots(SPLINE_KNOTS)
        axis, ramps = Axis(self.name, knots.tolist()), _build_ramp_table(len(knots))
        bases = [Basis.build_centered(axis, ramps.mean(axis=0, keepdims=True), self._column)]
        if len(knots) > 2:
            bases.append(Basis.build_centered(axis, ramps, self._column))
        if 3 < len(self.distinct_values) <= MAX_DISCRETE_VALUES:
            indicators = np.eye(len(self.distinct_values), len(self.distinct_values) + 1)
            bases.append(Basis.build_centered(Axis(self.name, self.distinct_values.tolist()), indicators, self._column))
        return bases

    @cached_property
    def interaction_basis(self) -> Basis:
        """A linear spline basis with few knots, and an indicator of missing values if they are frequent."""
        knots = self._choose_knots(INTERACTION_KNOTS)
        table = _build_ramp_table(len(knots))
        if self._has_missing_indicator:
            table = np.vstack([table, np.eye(1, len(knots) + 1, len(knots))])
        return Basis.build_centered(Axis(self.name, knots.tolist()), table, self._column)

    @cached_property
    def split_masks(self) -> Array:
        """The bins that each split selects, of shape (n_splits, n_bins): x ≤ each threshold, then x > each threshold.

        No split selects missing values.
        """
        below = np.tri(len(self._thresholds), self.bin_count, dtype=np.float32)
        above = 1 - below
        above[:, -1] = 0
        return np.vstack([below, above])

    def build_split_basis(self, split_index: int) -> Basis:
        """Return the indicator function of `split_masks[split_index]`, as a ramp between two adjacent values."""
        is_above, threshold_index = divmod(split_index, len(self._thresholds))
        threshold = self._thresholds[threshold_index]
        next_value = self.distinct_values[np.searchsorted(self.distinct_values, threshold, "right")]
        table = np.array([[0.0, 1.0, 0.0] if is_above else [1.0, 0.0, 0.0]])
        return Basis.from_table(Axis(self.name, [float(threshold), float(next_value)]), table, self._column)

    def _choose_knots(self, knot_count: int) -> Array:
        """Return about `knot_count` distinct knots at quantiles. Finer quantiles replace those lost to ties."""
        if len(self.distinct_values) <= knot_count:
            return self.distinct_values
        knots = self.distinct_values[:0]
        for quantile_count in (knot_count, 2 * knot_count, 4 * knot_count, 8 * knot_count):
            ranks = np.linspace(BOUNDARY_QUANTILE, 1 - BOUNDARY_QUANTILE, quantile_count) * len(self._sorted_values)
            finer_knots = np.unique(self._sorted_values[ranks.astype(int)])
            if len(finer_knots) > knot_count + 2:
                break
            knots = finer_knots
        return knots if len(knots) > 1 else self.distinct_values[[0, -1]]


def _build_ramp_table(knot_count: int) -> Array:
    """Return a linear spline basis of shape (knot_count − 1, knot_count + 1), with NaN in the missing values' cell.

    Function j rises from 0 to 1 between knots j and j + 1. An L2 penalty on its coefficients is therefore a
    first-difference penalty on the spline, which favours smoothness.
    """
    return np.column_stack([np.triu(np.ones((knot_count - 1, knot_count)), 1), np.full(knot_count - 1, np.nan)])


type BasisFactory = CategoricalBasisFactory | NumericBasisFactory


def create_basis_factory(feature: FeatureEncoder, batch: RowBatch) -> BasisFactory | None:
    """Return the factory for the column of `feature`, or None if the column is constant in `batch`."""
    if isinstance(feature, CategoricalEncoder):
        return CategoricalBasisFactory(feature, batch) if feature.levels and len(feature.labels) > 1 else None
    values = batch.get_numeric(feature.name)
    return NumericBasisFactory(feature.name, batch) if np.fmin.reduce(values) < np.fmax.reduce(values) else None
