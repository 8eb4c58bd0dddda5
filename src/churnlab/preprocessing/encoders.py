"""Feature encoders, which convert one column into terms of the design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal, Protocol

import numpy as np
from pydantic import Field, FiniteFloat

from churnlab.data.column_format import ColumnKind
from churnlab.data.formatting import format_level
from churnlab.data.name_matching import to_level_key
from churnlab.data.row_batch import Array, ColumnValues, RowBatch

OTHER_LABEL = "(other)"
PANDAS_MISSING_TOKENS = ("None", "NA")  # By default, `pandas.read_csv` parses these levels as missing values.

Scale = Annotated[FiniteFloat, Field(gt=0)]


class TermEncoder(Protocol):
    """A feature, shape function or rule that computes terms from columns that `prepare_batch` has prepared."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def terms(self) -> list[str]: ...

    def write(self, batch: RowBatch, out: Array) -> None:
        """Write the terms into `out`, of shape (term_count, row_count)."""

    def compute_effect(self, batch: RowBatch, coefficients: Array) -> Array:
        """Return `coefficients @ terms`, in log-odds, of shape (row_count,).

        Rows are computed independently, so the result is bitwise identical for every batch size.
        """

    def compute_average_effect(self, coefficients: Array) -> float:
        """Return the mean of `compute_effect` over the training rows."""


@dataclass(frozen=True)
class NumericEncoder:
    """Standardisation with mean imputation: the term is (x − mean) / scale, and 0 for a missing value.

    Attributes
    ----------
    missing_share : float
        The share of missing values in training, or 0 if there were too few. If it is positive, a missing indicator is
        the second term.
    cuts, shares : list of float
        The training histogram, for measuring drift. See `assign_bins`.
    elapsed : bool
        Whether x is the number of days from a date to the as-of date.
    range : tuple of float, optional
        The range of the training values, without outliers.
    clipped : bool
        Whether values are clipped to `range`.
    """

    name: str
    mean: FiniteFloat
    scale: Scale
    missing_share: FiniteFloat
    cuts: list[FiniteFloat]
    shares: list[FiniteFloat]
    elapsed: bool = False
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    clipped: bool = False
    kind: Literal["number"] = "number"

    def __post_init__(self) -> None:
        if self.shares and len(self.shares) != len(self.cuts) + 2:
            raise ValueError(f"shares has {len(self.shares)} values; expected {len(self.cuts) + 2}, one for each bin")

    @property
    def label(self) -> str:
        return f"days since {self.name}" if self.elapsed else self.name

    @property
    def column_kind(self) -> ColumnKind:
        return "date" if self.elapsed else "numeric"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def terms(self) -> list[str]:
        return [self.label, f"{self.name} is blank"] if self.missing_share else [self.label]

    @property
    def median(self) -> float:
        """The median of the training values, to the resolution of `cuts`."""
        cumulative_shares = zip(self.cuts, accumulate(self.shares), strict=False)
        return next((cut for cut, share in cumulative_shares if share >= (1 - self.shares[-1]) / 2), self.mean)

    def prepare(self, batch: RowBatch) -> ColumnValues:
        """Return the column, clipped to `range` if `clipped`."""
        if self.clipped and self.range:
            values, (low, high) = batch.get_numeric(self.name), self.range
            if np.fmin.reduce(values, initial=low) < low or np.fmax.reduce(values, initial=high) > high:
                return np.clip(values, low, high)
            return values  # Usually nothing is out of range, and copying a wide table is expensive.
        return batch.columns[self.name]

    def write(self, batch: RowBatch, out: Array) -> None:
        values = batch.get_numeric(self.name)
        np.subtract(values, self.mean, out=out[0])
        out[0] *= 1 / self.scale
        is_missing = np.isnan(values)
        if is_missing.any():
            out[0][is_missing] = 0
        out[1:] = is_missing

    def compute_effect(self, batch: RowBatch, coefficients: Array) -> Array:
        terms = np.empty((len(coefficients), batch.size))
        self.write(batch, terms)
        terms *= coefficients[:, None]
        return terms[0] + terms[1] if self.missing_share else terms[0]

    def compute_average_effect(self, coefficients: Array) -> float:
        return float(coefficients[1:].sum() * self.missing_share)

    def assign_bins(self, batch: RowBatch) -> Array:
        """Return each row's index in `shares`: a bin up to each cut, one above the last, and one for missing values."""
        values = batch.get_numeric(self.name)
        bins = np.zeros(batch.size, np.uint8)
        for cut in self.cuts:  # With so few cuts, this is faster than a binary search.
            bins += values > cut
        bins[np.isnan(values)] = len(self.cuts) + 1
        return bins


@dataclass(frozen=True)
class CategoricalEncoder:
    """One-hot encoding, in which the first level is the most frequent and is the reference.

    If `pooled`, rare and unseen levels share one more term. Otherwise they get the training mean of each term.
    """

    name: str
    levels: list[str]
    shares: list[FiniteFloat]  # the training share of each level, then of all other levels together
    pooled: bool
    kind: Literal["category"] = "category"

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.levels) + 1:
            raise ValueError(f"shares has {len(self.shares)} values; expected {len(self.levels) + 1}, one for each bin")

    @property
    def label(self) -> str:
        return self.name

    @property
    def column_kind(self) -> ColumnKind:
        return "categorical"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def labels(self) -> list[str]:
        labels = list(map(format_level, self.levels))
        return [*labels, OTHER_LABEL] if self.pooled else labels

    @cached_property
    def terms(self) -> list[str]:
        return [f"{self.name} is {label}" for label in self.labels[1:]]

    @cached_property
    def pandas_missing_levels(self) -> list[str]:
        """The levels that `pandas.read_csv` would parse as missing values."""
        return [level for level in self.levels if level in PANDAS_MISSING_TOKENS]

    @cached_property
    def imputed_level(self) -> str | None:
        """The level that replaces a missing value: "None" or "NA", if training had it and no missing values."""
        return self.pandas_missing_levels[0] if len(self.pandas_missing_levels) == 1 and "" not in self.levels else None

    @cached_property
    def _bin_by_key(self) -> dict[str, int]:
        return {to_level_key(level): index for index, level in enumerate(self.levels)}

    def prepare(self, batch: RowBatch) -> ColumnValues:
        """Return the column, with `imputed_level` in place of missing values."""
        values = batch.get_categorical(self.name)
        return values.rename_level("", self.imputed_level) if self.imputed_level else values

    def assign_bins(self, batch: RowBatch) -> Array:
        """Return each row's index in `shares`."""
        return batch.get_categorical(self.name).lookup(self._bin_by_key, len(self.levels))

    def write(self, batch: RowBatch, out: Array) -> None:
        bins = self.assign_bins(batch)
        out[:] = bins == np.arange(1, len(out) + 1, dtype=bins.dtype)[:, None]
        is_other = bins == len(self.levels)
        if not self.pooled and is_other.any():
            out[:, is_other] = np.array(self.shares[1:-1])[:, None]

    def compute_effect(self, batch: RowBatch, coefficients: Array) -> Array:
        return np.array([0, *coefficients, self.compute_average_effect(coefficients)]).take(self.assign_bins(batch))

    def compute_average_effect(self, coefficients: Array) -> float:
        return float(np.dot(self.shares[1 : len(coefficients) + 1], coefficients))


FeatureEncoder = NumericEncoder | CategoricalEncoder
StoredFeature = Annotated[FeatureEncoder, Field(discriminator="kind")]


def prepare_batch(features: Sequence[FeatureEncoder], batch: RowBatch) -> RowBatch:
    """Return `batch` after each feature's clipping and imputation. This is idempotent."""
    return batch.with_columns({feature.name: feature.prepare(batch) for feature in features})
