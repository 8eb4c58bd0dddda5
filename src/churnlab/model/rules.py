"""Conditions on columns, and rules, which are products of conditions.

A rule defines a segment in the report, and is also a kind of term that a model may hold.
"""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import prod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from churnlab.data.formatting import format_level, format_levels, format_number
from churnlab.data.name_matching import to_level_key
from churnlab.data.row_batch import Array, RowBatch
from churnlab.preprocessing.encoders import Scale

Operator = Literal[">", "≤", "=", "≠"]

COMPARISONS: dict[Operator, np.ufunc] = {">": np.greater, "≤": np.less_equal, "=": np.equal, "≠": np.not_equal}
OPERATOR_LABELS = {">": ">", "≤": "≤", "=": "is", "≠": "is not"}
HINGE_LABELS = {">": "beyond", "≤": "short of"}
QUADRATURE_NODES = 0.5 - 12**-0.5, 0.5 + 12**-0.5  # two-point Gauss–Legendre quadrature on [0, 1]


@dataclass(frozen=True)
class Condition:
    """A comparison of a column with `value`, or a hinge function of the column if `bend` is true."""

    column: str
    operator: Operator
    value: (
        FiniteFloat | str | tuple[str, ...] | None
    )  # a number, a level, a set of levels, or None for a missing number
    bend: bool = False  # the hinge is max(x − value, 0) for ">", and max(value − x, 0) for "≤"
    fill: FiniteFloat | None = None  # imputes missing numbers; without it, they fail every comparison with a number
    is_date: bool = False

    def __str__(self) -> str:
        if isinstance(self.value, tuple):
            return f"{self.column} is {'one' if self.operator == '=' else 'none'} of {format_levels(self.value)}"
        if not isinstance(self.value, float):
            return f"{self.column} {OPERATOR_LABELS[self.operator]} {format_level(self.value or '')}"
        name = f"days since {self.column}" if self.is_date else self.column
        return f"{name} {(HINGE_LABELS if self.bend else OPERATOR_LABELS)[self.operator]} {format_number(self.value)}"

    def evaluate(self, batch: RowBatch) -> Array:
        """Return the mask of the rows that match, or the values of the hinge function, of shape (n_rows,)."""
        if isinstance(self.value, str | tuple):
            levels = self.value if isinstance(self.value, tuple) else [self.value]
            column = batch.get_categorical(self.column)
            is_match = reduce(np.logical_or, (column.is_level(to_level_key(level)) for level in levels))
            return is_match if self.operator == "=" else ~is_match
        numbers, compare = batch.get_numeric(self.column), COMPARISONS[self.operator]
        if self.value is not None and self.fill is None and not self.bend and self.operator != "≠":
            return compare(numbers, self.value)  # In this common case, NaN already compares false.
        is_missing = np.isnan(numbers)
        if self.value is None:
            return compare(is_missing, True)
        if is_missing.any():
            numbers = np.where(is_missing, self.value if self.fill is None else self.fill, numbers)
        if self.bend:
            return np.maximum(numbers - self.value if self.operator == ">" else self.value - numbers, 0)
        is_match = compare(numbers, self.value)
        return is_match & ~is_missing if self.fill is None else is_match


@dataclass(frozen=True)
class Rule:
    """The product of `conditions`, of which only the first may be a hinge.

    As a `TermEncoder` it has one term, (product − `mean`) / `scale`.
    """

    conditions: Annotated[list[Condition], Field(min_length=1)]
    mean: FiniteFloat = 0.0
    scale: Scale = 1.0
    factor_means: list[FiniteFloat] = field(default_factory=list)  # the training mean of each column's factor

    @property
    def is_segment(self) -> bool:
        """Whether the rule has no hinge, and so selects a set of rows."""
        return not self.conditions[0].bend

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(condition.column for condition in self.conditions))

    @cached_property
    def terms(self) -> list[str]:
        first, *rest = map(str, self.conditions)
        if self.is_segment or not rest:
            return [" and ".join([first, *rest])]
        return [f"{first}, where {' and '.join(rest)}"]

    def evaluate(self, batch: RowBatch) -> Array:
        """Return the product of the conditions, of shape (n_rows,). For a segment it is a boolean mask."""
        return reduce(np.multiply, self._compute_factors(batch))

    def write(self, batch: RowBatch, out: Array) -> None:
        """Write the term into `out`, of shape (1, n_rows)."""
        np.subtract(self.evaluate(batch), self.mean, out=out[0])
        out *= 1 / self.scale

    def compute_effect(self, batch: RowBatch, coefficients: Array) -> Array:
        """Return the log-odds that this term adds to each row. `coefficients` has shape (1,)."""
        return (self.evaluate(batch) - self.mean) * (coefficients[0] / self.scale)

    def compute_average_effect(self, coefficients: Array) -> float:
        """Return the mean effect over the training rows, treating the columns as independent."""
        return (prod(self.factor_means) - self.mean) * coefficients[0] / self.scale

    def compute_shapley_values(self, batch: RowBatch, coefficients: Array) -> list[Array]:
        """Split the effect minus its average among `columns`. Return an array of shape (n_rows,) for each.

        For factors f with means m, the Shapley value of factor i is (fᵢ − mᵢ) ∫₀¹ Π (mⱼ + t·(fⱼ − mⱼ)) dt, with the
        product over j ≠ i. For up to three factors, two quadrature nodes give that integral exactly.
        """
        factors = self._compute_factors(batch)
        deviations = [factor - mean for factor, mean in zip(factors, self.factor_means, strict=True)]
        path_points = [
            [mean + node * deviation for mean, deviation in zip(self.factor_means, deviations, strict=True)]
            for node in QUADRATURE_NODES
        ]
        node_weight = coefficients[0] / self.scale / 2
        return [
            deviation * sum(prod(point[:index] + point[index + 1 :]) for point in path_points) * node_weight
            for index, deviation in enumerate(deviations)
        ]

    def _compute_factors(self, batch: RowBatch) -> list[Array]:
        """Return the product of the conditions on each of `columns`."""
        return [
            reduce(
                np.multiply, (condition.evaluate(batch) for condition in self.conditions if condition.column == column)
            )
            for column in self.columns
        ]
