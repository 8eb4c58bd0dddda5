"""The preprocessor, which converts a table's cells into a model's input columns.

It is fitted once and stored in model.json. Training, evaluation and scoring all load their rows through `transform`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import FiniteFloat

from churnlab.data.column_format import ColumnFormat
from churnlab.data.dataset import Dataset
from churnlab.data.problem_spec import AsOf
from churnlab.data.row_batch import Array, ColumnValues, RowBatch, mask_values
from churnlab.data.schema import Schema, SqlTransform
from churnlab.preprocessing.sentinels import estimate_valid_range, is_sentinel, is_sentinel_candidate

RANGE_SAMPLE_SIZE = 5_000  # Heuristic: a valid range is three times as wide as the data, so it need not be precise.


@dataclass(frozen=True)
class Preprocessor:
    """The fitted column formats, SQL transform, sentinel masking and date conversion."""

    formats: dict[str, ColumnFormat] = field(default_factory=dict)  # how to parse each column of numbers or dates
    sql_transform: SqlTransform | None = None  # the SQL condition and derived columns, which are applied to the cells
    valid_ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = field(default_factory=dict)  # see sentinels.ValidRange
    date_columns: list[str] = field(default_factory=list)  # converted to the days up to the as-of date
    as_of: AsOf | None = None  # of the training table, if it had dates

    def __post_init__(self) -> None:
        if not {*self.valid_ranges, *self.date_columns} <= set(self.formats):
            raise ValueError("each column in valid_ranges and date_columns needs an entry in formats")

    @staticmethod
    def from_schema(schema: Schema) -> Preprocessor:
        """Create a preprocessor that masks only the sentinels that screening found in the table."""
        formats = {column.name: column.format for column in schema.columns if column.kind != "categorical"}
        return Preprocessor(formats, schema.sql_transform, date_columns=schema.date_columns, as_of=schema.as_of)

    def fit_valid_ranges(self, sample: RowBatch, columns: Collection[str]) -> Preprocessor:
        """Return a preprocessor that also masks sentinels that training did not have, in `columns`.

        `sample` holds transformed training rows. The result masks none of its values.
        """
        valid_ranges, subsample = {}, sample.select(columns).sample(RANGE_SAMPLE_SIZE)
        for name in columns:
            kind, values = self.formats[name].kind, self._restore_dates(subsample, name)
            low, high = estimate_valid_range(values[~(np.isnan(values) | is_sentinel_candidate(values, kind))], kind)
            values = self._restore_dates(sample, name)
            valid_candidates = values[is_sentinel(values, kind, (low, high))]
            valid_ranges[name] = float(valid_candidates.min(initial=low)), float(valid_candidates.max(initial=high))
        return replace(self, valid_ranges=valid_ranges)

    def _restore_dates(self, batch: RowBatch, name: str) -> Array:
        """Return the column, with elapsed days converted back to days since 1970."""
        values = batch.get_numeric(name)
        return self.as_of.day - values if self.as_of and name in self.date_columns else values

    def transform(self, batch: RowBatch) -> RowBatch:
        """Replace sentinels with NaN, and dates with the days up to the as-of date, in the columns of `batch`."""
        batch = self.mask_sentinels(batch)
        dates = [name for name in self.date_columns if name in batch.columns]
        if not dates or self.as_of is None:
            return batch
        day = np.floor(batch.get_numeric(self.as_of.column)) if self.as_of.column else self.as_of.day
        return batch.with_columns({name: day - batch.get_numeric(name) for name in dates})

    def mask_sentinels(self, batch: RowBatch) -> RowBatch:
        """Return `batch` with NaN for known sentinels, and for conventional ones outside `valid_ranges`."""
        masked: dict[str, ColumnValues] = {}
        for name, values in batch.columns.items():
            if name not in self.formats or not isinstance(values, np.ndarray):
                continue
            if sentinels := self.formats[name].sentinels:
                masked[name] = values = mask_values(batch.get_numeric(name), sentinels)
            if name in self.valid_ranges:
                mask = is_sentinel(values, self.formats[name].kind, self.valid_ranges[name])
                if mask.any():
                    masked[name] = np.where(mask, np.nan, values)
        return batch.with_columns(masked)

    def list_inputs(self, names: Collection[str]) -> list[str]:
        """List the columns that `transform` needs in order to produce `names`."""
        if self.as_of and self.as_of.column and not set(names).isdisjoint(self.date_columns):
            return list(dict.fromkeys([*names, self.as_of.column]))
        return list(names)

    def keep_raw_dates(self) -> Preprocessor:
        """Return a preprocessor that leaves dates as days since 1970."""
        return replace(self, date_columns=[])


def attach_preprocessor(dataset: Dataset, schema: Schema) -> Dataset:
    """Return a dataset that loads its columns through the preprocessor that `schema` defines."""
    return replace(dataset, preprocessor=Preprocessor.from_schema(schema))


def load_dataset(directory: Path) -> tuple[Dataset, Schema]:
    """Open a saved dataset, with the preprocessor that its schema defines."""
    dataset, schema = Dataset.open(directory)
    return attach_preprocessor(dataset, schema), schema
