"""Shape functions: a spline term on one column, or a pairwise interaction of two columns.

Both are stored as a small lookup table of log-odds. On a numeric column the table is a linear spline: it is
interpolated between the knots, and constant beyond them.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from churnlab.data.name_matching import to_level_key
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch
from churnlab.preprocessing.encoders import Scale

OTHER_LEVEL_SENTINEL = "\0 any other"  # a sentinel level that occurs in no table

# The names in reports of a spline term, of separately penalised level effects, and of a pairwise interaction.
ShapeKind = Literal["curve", "levels", "pair"]


@dataclass(frozen=True)
class AxisPosition:
    """The position of each row on an axis: `fraction` of the way from cell `cell_index` to the next."""

    cell_index: Array  # shape (n_rows,)
    fraction: Array | None  # shape (n_rows,); None on a categorical axis

    def interpolate(self, table: Array) -> Array:
        """Interpolate linearly along the last axis of `table`, from shape (..., n_cells) to (..., n_rows)."""
        values = table.take(self.cell_index, axis=-1)
        if self.fraction is None:
            return values
        increments = np.diff(table, append=table[..., -1:])
        return values + increments.take(self.cell_index, axis=-1) * self.fraction.astype(table.dtype, copy=False)


@dataclass(frozen=True)
class Axis:
    """One dimension of a lookup table: a cell for each knot or level, then one for missing values or other levels."""

    column: str
    knots: list[FiniteFloat] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if bool(self.knots) == bool(self.levels) or any(low >= high for low, high in pairwise(self.knots)):
            raise ValueError(f"the axis of {self.column!r} must have either strictly increasing knots or levels")

    @property
    def cell_count(self) -> int:
        return len(self.knots or self.levels) + 1

    @property
    def grid_values(self) -> ColumnValues:
        """A column with one value in each cell, in order."""
        if self.knots:
            return np.array([*self.knots, np.nan])
        return CategoricalArray(np.arange(self.cell_count), [*self.levels, OTHER_LEVEL_SENTINEL])

    def locate(self, values: ColumnValues) -> AxisPosition:
        """Return the position of each of `values`. Numbers outside the knots are clipped to them."""
        if isinstance(values, CategoricalArray):
            return AxisPosition(values.lookup(self._cell_index_by_key, len(self.levels)), None)
        knots, widths = self._intervals
        clipped = np.clip(values, knots[0], knots[-1])
        # With so few knots, counting those at or below a value is twice as fast as a binary search.
        cell_index = (clipped >= knots[1:, None]).sum(axis=0, dtype=np.min_scalar_type(len(knots))).astype(np.intp)
        fraction = (clipped - knots.take(cell_index)) / widths.take(cell_index)
        if (is_missing := np.isnan(clipped)).any():
            cell_index[is_missing], fraction[is_missing] = len(knots), 0
        return AxisPosition(cell_index, fraction)

    @cached_property
    def _cell_index_by_key(self) -> dict[str, int]:
        return {to_level_key(level): index for index, level in enumerate(self.levels)}

    @cached_property
    def _intervals(self) -> tuple[Array, Array]:
        """The knots, and the distance from each to the next."""
        return np.array(self.knots, float), np.diff(self.knots, append=np.inf)


@dataclass(frozen=True)
class Shape:
    """A `TermEncoder` with one term: `table`, interpolated at a row's values and divided by `scale`."""

    axes: Annotated[list[Axis], Field(min_length=1, max_length=2)]
    table: list[FiniteFloat] | list[list[FiniteFloat]]  # one dimension for each axis, with a value for each cell
    shares: list[list[FiniteFloat]]  # for each axis, the fraction of the training rows in each cell
    scale: Scale

    def __post_init__(self) -> None:
        cell_counts = tuple(axis.cell_count for axis in self.axes)
        if np.shape(self.table) != cell_counts or tuple(map(len, self.shares)) != cell_counts:
            raise ValueError(f"the table and shares of {self.terms[0]!r} must match its axes' sizes, {cell_counts}")

    @property
    def is_interaction(self) -> bool:
        return len(self.axes) == 2

    @property
    def kind(self) -> ShapeKind:
        """The kind is "levels" for a categorical column whose effects are larger than the common penalty allows."""
        if self.is_interaction:
            return "pair"
        return "curve" if self.axes[0].knots else "levels"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(axis.column for axis in self.axes)

    @property
    def terms(self) -> list[str]:
        return [" × ".join(self.columns) if self.is_interaction else f"{self.columns[0]} ({self.kind})"]

    def write(self, batch: RowBatch, out: Array) -> None:
        """Write the term into `out`, of shape (1, n_rows)."""
        out[0] = self._interpolate(self._locate(batch))

    def compute_effect(self, batch: RowBatch, coefficients: Array) -> Array:
        """Return the log-odds that this term adds to each row. `coefficients` has shape (1,)."""
        return self._interpolate(self._locate(batch)) * coefficients[0]

    def compute_average_effect(self, coefficients: Array) -> float:
        """Return the mean effect over the training rows, treating the columns of an interaction as independent."""
        average = self._scaled_table
        for shares in self.shares:
            average = np.array(shares) @ average
        return float(average * coefficients[0])

    def compute_shapley_values(self, batch: RowBatch, coefficients: Array) -> list[Array]:
        """Split the effect minus its average among `columns`. Return an array of shape (n_rows,) for each.

        In an interaction, each column gets its main effect, with the other column averaged out, and half of the rest.
        """
        positions = self._locate(batch)
        effect = self._interpolate(positions) * coefficients[0] - self.compute_average_effect(coefficients)
        if not self.is_interaction:
            return [effect]
        first_main_effect = positions[0].interpolate(self._scaled_table @ self.shares[1])
        second_main_effect = positions[1].interpolate(self.shares[0] @ self._scaled_table)
        difference = (first_main_effect - second_main_effect) * coefficients[0]
        return [(effect + difference) / 2, (effect - difference) / 2]

    @cached_property
    def _scaled_table(self) -> Array:
        return np.array(self.table) / self.scale

    def _locate(self, batch: RowBatch) -> list[AxisPosition]:
        return [axis.locate(batch.columns[axis.column]) for axis in self.axes]

    def _interpolate(self, positions: list[AxisPosition]) -> Array:
        """Return the term, of shape (n_rows,), by linear interpolation on one axis or bilinear interpolation on two."""
        table = self._scaled_table
        if not self.is_interaction:
            return positions[0].interpolate(table)
        first, second = positions
        flat_index = first.cell_index * np.intp(self.axes[1].cell_count) + second.cell_index
        flat_position = AxisPosition(flat_index, second.fraction)
        values = flat_position.interpolate(table.ravel())
        if first.fraction is not None:
            values += flat_position.interpolate(np.diff(table, axis=0, append=table[-1:]).ravel()) * first.fraction
        return values
