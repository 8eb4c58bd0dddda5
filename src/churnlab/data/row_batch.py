"""RowBatch, a set of rows in memory in columnar form, and the arrays that it holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from churnlab.data.name_matching import normalize_text, to_level_key

type Array = NDArray[Any]

# A common minimum cell size in disclosure control: no smaller level, label or term is named in a model or report.
MIN_GROUP_SIZE = 5
MAX_EAGER_LEVEL_COUNT = 256  # heuristic: up to it, processing every level is faster than finding those in use


@dataclass(frozen=True)
class CategoricalArray:
    """A dictionary-encoded text column: row i holds `str(levels[codes[i]])`. Levels may be unused."""

    codes: Array
    levels: Sequence[Any]

    def __getitem__(self, rows: Any) -> CategoricalArray:
        return CategoricalArray(self.codes[rows], self.levels)

    def iter_level_counts(self) -> Iterator[tuple[int, str, int]]:
        """Yield the code, text and row count of each level in use."""
        counts = np.bincount(self.codes)
        for code in np.flatnonzero(counts).tolist():
            yield code, str(self.levels[code]), int(counts[code])

    def lookup(self, value_by_key: Mapping[str, int], default: int) -> Array:
        """Return each row's entry in `value_by_key`, by level key, or `default` if it has none.

        The result has the smallest integer dtype that holds `default` and `len(value_by_key)`; no entry may be larger.
        """
        value_by_code = [0 if key is None else value_by_key.get(key, default) for key in self._keys]
        signed_type = np.min_scalar_type(-2 - max(default, len(value_by_key)))
        return np.array(value_by_code, signed_type).take(self.codes)

    def is_level(self, key: str) -> Array:
        """Return a mask of the rows whose level has the level key `key`."""
        if self._keys.count(key) == 1:  # a comparison is far faster than a lookup
            return self.codes == self._keys.index(key)
        return self.lookup({key: 1}, 0) == 1

    def rename_level(self, key: str, level: str) -> CategoricalArray:
        """Return the array with every level whose key is `key` renamed to `level`."""
        if key not in self._keys:
            return self
        return CategoricalArray(
            self.codes,
            [
                level if level_key == key else old_level
                for level_key, old_level in zip(self._keys, self.levels, strict=True)
            ],
        )

    @cached_property
    def _keys(self) -> list[str | None]:
        """The level key of each code. Above MAX_EAGER_LEVEL_COUNT levels, unused ones get None."""
        if len(self.levels) <= MAX_EAGER_LEVEL_COUNT:
            return [to_level_key(str(level)) for level in self.levels]
        keys: list[str | None] = [None] * len(self.levels)
        for code, level, _ in self.iter_level_counts():
            keys[code] = to_level_key(level)
        return keys

    def merge_levels(self) -> CategoricalArray:
        """Return the array with one level for each key, named by its most frequent variant, by descending count."""
        variants: dict[str, Counter[str]] = {}
        for _, level, count in self.iter_level_counts():
            key = to_level_key(level)
            variants.setdefault(key, Counter())[normalize_text(level) if key else ""] += count
        keys = sorted(variants, key=lambda key: (-variants[key].total(), key))
        levels = [find_mode(variants[key]) for key in keys]
        return CategoricalArray(self.lookup({key: code for code, key in enumerate(keys)}, 0), levels)

    @staticmethod
    def concat(arrays: Sequence[CategoricalArray]) -> CategoricalArray:
        """Return the concatenation of `arrays`, with only the levels that are in use."""
        code_by_level: dict[str, int] = {}
        codes = []
        for array in arrays:
            new_codes = np.zeros(len(array.levels), np.int32)
            for code, level, _ in array.iter_level_counts():
                new_codes[code] = code_by_level.setdefault(level, len(code_by_level))
            codes.append(new_codes.take(array.codes))
        return CategoricalArray(
            np.concatenate(codes).astype(np.min_scalar_type(len(code_by_level))), list(code_by_level)
        )


type ColumnValues = Array | CategoricalArray


def make_empty_array() -> Array:
    """Return the placeholder for an absent `label` or `customer` array."""
    return np.empty(0, np.int8)


@dataclass(frozen=True)
class RowBatch:
    """`size` rows in columnar form.

    A missing number is NaN. Dates are days since 1970, until the preprocessor makes them relative to the as-of date.
    """

    size: int
    columns: dict[str, ColumnValues]
    label: Array = field(default_factory=make_empty_array)  # 1 for a churner; empty when scoring
    customer: Array = field(default_factory=make_empty_array)  # customer codes; empty if no customer has two rows

    def get_numeric(self, name: str) -> Array:
        """Return a numeric or date column as float64."""
        return np.asarray(self.columns[name], np.float64)

    def get_categorical(self, name: str) -> CategoricalArray:
        """Return a column that must be categorical."""
        column = self.columns[name]
        assert isinstance(column, CategoricalArray)
        return column

    def take(self, rows: Array | slice) -> RowBatch:
        """Return the batch of `rows`, which is an array of indices, a boolean mask or a slice."""
        if isinstance(rows, slice):
            size = len(range(self.size)[rows])
        elif rows.dtype == bool and rows.all():
            return self
        else:
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            size = len(rows)
        label, customer = (values[rows] if values.size else values for values in (self.label, self.customer))
        return RowBatch(size, {name: column[rows] for name, column in self.columns.items()}, label, customer)

    def iter_slices(self, max_size: int) -> Iterator[RowBatch]:
        """Yield consecutive batches of at most `max_size` rows."""
        return (self.take(slice(start, start + max_size)) for start in range(0, self.size, max_size))

    def sample(self, sample_size: int) -> RowBatch:
        """Return a deterministic uniform sample of at most `sample_size` rows."""
        return self if self.size <= sample_size else self.take(sample_indices(self.size, sample_size))

    def sample_balanced(self, sample_size: int) -> RowBatch:
        """Return a case-control sample of at most `sample_size` rows, up to half of them from the minority class.

        In a logistic regression, sampling by label changes only the intercept.
        """
        if self.size <= sample_size:
            return self
        minority, majority = sorted((np.flatnonzero(self.label == value) for value in (0, 1)), key=len)
        minority = minority[sample_indices(len(minority), sample_size // 2)]
        majority = majority[sample_indices(len(majority), sample_size - len(minority))]
        return self.take(np.sort(np.append(minority, majority)))

    def with_columns(self, columns: Mapping[str, ColumnValues]) -> Self:
        """Return the batch with `columns` added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def select(self, names: Iterable[str]) -> Self:
        """Return the batch with only the columns `names`."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def drop_unused_levels(self) -> Self:
        """Return the batch without unused levels, which would keep a whole file in memory."""
        categoricals = {name: values for name, values in self.columns.items() if isinstance(values, CategoricalArray)}
        return self.with_columns({name: CategoricalArray.concat([values]) for name, values in categoricals.items()})

    def count_customers(self, mask: Array) -> int:
        """Return the number of distinct customers among the rows where `mask` is true."""
        return len(np.unique(self.customer[mask])) if self.customer.size else int(np.count_nonzero(mask))

    def compute_design_effect(self, deviations: Array) -> float:
        """Return the design effect: the factor by which clustering by customer inflates the variance of a sum.

        For `deviations` d of shape (size,), it is max(1, Σ_c (Σ_{i∈c} dᵢ)² / Σᵢ dᵢ²), where c ranges over customers.
        """
        if not self.customer.size or not deviations.any():
            return 1.0
        customer_sums = np.bincount(self.customer, deviations)
        return max(1.0, float(customer_sums @ customer_sums / (deviations @ deviations)))

    @staticmethod
    def concat(batches: Sequence[RowBatch]) -> RowBatch:
        """Return the concatenation of one or more `batches` with the same columns."""
        columns: dict[str, ColumnValues] = {}
        for name, first_column in batches[0].columns.items():
            arrays: list[Any] = [batch.columns[name] for batch in batches]
            columns[name] = (
                CategoricalArray.concat(arrays)
                if isinstance(first_column, CategoricalArray)
                else np.concatenate(arrays)
            )
        label = np.concatenate([batch.label for batch in batches])
        customer = np.concatenate([batch.customer for batch in batches])
        return RowBatch(sum(batch.size for batch in batches), columns, label, customer)


def sample_indices(population_size: int, sample_size: int) -> Array:
    """Return at most `sample_size` sorted indices below `population_size`, drawn with a fixed seed."""
    if population_size <= sample_size:
        return np.arange(population_size)
    return np.sort(np.random.default_rng(0).choice(population_size, sample_size, replace=False, shuffle=False))


def mask_values(numbers: Array, sentinels: Sequence[float]) -> Array:
    """Return `numbers` with NaN in place of `sentinels`."""
    return np.where(np.isin(numbers, sentinels), np.nan, numbers)


def find_mode(counts: Mapping[str, int]) -> str:
    """Return the key with the highest count. Ties break alphabetically, so the row order has no effect."""
    return max(sorted(counts), key=lambda text: counts[text])
