"""The reader for in-memory pandas, polars and Arrow tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.parallel import InMemoryChunk, parallel_map
from churnlab.io import table_source
from churnlab.io.arrow_types import normalize_types


def is_table(value: Any) -> bool:
    """Return whether `value` has named columns, as a pandas, polars or Arrow table has."""
    return isinstance(value, pd.DataFrame) or (hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema"))


class DataFrameAdapter:
    """A common interface to pandas, polars and Arrow tables, which converts columns on demand."""

    def __init__(self, table: Any) -> None:
        if not is_table(table):
            remedy = " For a model that was fitted on an array, pass pandas.DataFrame(X).add_prefix('x')."
            raise ChurnlabError(
                f"expected a pandas, polars or Arrow table, not {type(table).__name__}."
                + (remedy if hasattr(table, "shape") else ""),
                code="not-a-table",
            )
        if not isinstance(table, pd.DataFrame):
            table = pa.table(table)
        self._table = table
        self.row_count, column_count = table.shape
        self.index = table.index if isinstance(table, pd.DataFrame) else None
        header = table.columns.tolist() if isinstance(table, pd.DataFrame) else table.column_names
        self.names = table_source.make_column_names(list(map(str, header)), column_count)

    @property
    def categorical_columns(self) -> list[str]:
        """The columns with a categorical dtype, in which numbers are therefore codes."""
        dtypes = self._table.dtypes if isinstance(self._table, pd.DataFrame) else self._table.schema.types
        return [name for name, dtype in zip(self.names, dtypes, strict=True) if _is_categorical(dtype)]

    def to_arrow(self, names: Sequence[str]) -> pa.Table:
        """Return the columns `names` as an Arrow table with normalised types."""
        indices = [self.names.index(name) for name in names]
        if isinstance(self._table, pd.DataFrame):
            series = [column for _, column in self._table.items()]
            columns = [_convert_series(series[index]) for index in indices]
        else:
            columns = [self._table.column(index) for index in indices]
        table = pa.table(columns, list(names))
        return pa.concat_tables(parallel_map(normalize_types, _slice_into_batches(table) or [table]))


def to_table_source(table: pa.Table) -> table_source.TableSource:
    """Return a source whose chunks are zero-copy slices of `table`."""
    chunks = [InMemoryChunk([batch]) for batch in _slice_into_batches(table)]
    return table_source.TableSource(table.column_names, chunks)


def _slice_into_batches(table: pa.Table) -> list[pa.Table]:
    batch_size = table_source.get_batch_size(table.num_columns)
    return [table[start : start + batch_size] for start in range(0, len(table), batch_size)]


def _is_categorical(dtype: Any) -> bool:
    # Polars exports its Categorical and Enum types as Arrow dictionaries.
    arrow_type = dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else dtype
    return isinstance(arrow_type, pd.CategoricalDtype | pa.DictionaryType)


def _convert_series(column: pd.Series) -> pa.Array:
    if isinstance(column.array, pd.arrays.ArrowExtensionArray):
        return pa.array(column.array)
    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if isinstance(values.dtype, pd.IntervalDtype | pd.PeriodDtype):  # Arrow would keep only pandas' internal codes.
        column = column.astype(object).astype("string")
    elif values.dtype == object and pd.api.types.infer_dtype(values) == "datetime":
        # Each object has its own time zone, and Arrow would convert them all to that of the first.
        column = column.astype(object).map(lambda value: value.replace(tzinfo=None), na_action="ignore")
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # The column mixes numbers and strings.
        return pa.array(column.astype("string"), from_pandas=True)
