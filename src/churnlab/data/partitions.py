"""The partitions of a dataset: row ranges that are stored in an Arrow IPC file or in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from churnlab.data.row_batch import MAX_EAGER_LEVEL_COUNT, Array, CategoricalArray, ColumnValues, RowBatch

DECIMALS_KEY = b"decimals"  # in an Arrow field's metadata
MAX_DECIMALS = 4  # heuristic: enough for prices and rates
MAX_PACKED_VALUE = 2**31 - 1  # the int32 limit: beyond four bytes, packing saves nothing
PROBE_ROW_COUNT = 100  # heuristic: enough to reject most scale factors cheaply
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class InMemoryPartition:
    """A partition that holds its columns as arrays."""

    row_count: int
    columns: dict[str, ColumnValues]

    def load(self, names: Iterable[str], rows: Array | slice = ALL_ROWS) -> dict[str, ColumnValues]:
        """Return the columns `names`, indexed by `rows`."""
        return {name: self.columns[name][rows] for name in names}

    def replace_rows(self, batch: RowBatch) -> InMemoryPartition | None:
        """Return a partition that holds `batch`, or None if `batch` is empty."""
        return InMemoryPartition(batch.size, batch.columns) if batch.size else None


@dataclass(frozen=True)
class FilePartition:
    """A partition that is stored as one Arrow record batch, and is memory-mapped when it is loaded."""

    row_count: int
    path: Path

    @staticmethod
    def write(path: Path, batch: RowBatch) -> FilePartition:
        """Write the columns of `batch` to `path`, and return its partition."""
        arrays, fields = [], []
        for name, values in batch.columns.items():
            array, decimals = (
                (_to_dictionary_array(values), 0) if isinstance(values, CategoricalArray) else _pack_numbers(values)
            )
            arrays.append(array)
            fields.append(pa.field(name, array.type, metadata={DECIMALS_KEY: str(decimals)}))
        record_batch = pa.record_batch(arrays, pa.schema(fields))
        with pa.ipc.new_file(str(path), record_batch.schema) as file:
            file.write_batch(record_batch)
        return FilePartition(batch.size, path)

    def load(self, names: Iterable[str], rows: Array | slice = ALL_ROWS) -> dict[str, ColumnValues]:
        """Return the columns `names`, indexed by `rows`."""
        record_batch = pa.ipc.open_file(pa.memory_map(str(self.path))).get_batch(0)
        return {name: _unpack_column(record_batch.column(name), record_batch.field(name), rows) for name in names}

    def replace_rows(self, batch: RowBatch) -> FilePartition | None:
        """Overwrite the file with `batch` and return its partition. If `batch` is empty, delete it and return None."""
        self.path.unlink()
        return FilePartition.write(self.path, batch) if batch.size else None


type Partition = InMemoryPartition | FilePartition


def _to_dictionary_array(column: CategoricalArray) -> pa.Array:
    codes = pa.array(column.codes.astype(np.min_scalar_type(len(column.levels))))
    return pa.DictionaryArray.from_arrays(codes, column.levels, safe=False)


def _pack_numbers(numbers: Array) -> tuple[pa.Array, int]:
    """Return `numbers` in fixed-point form if that is lossless, and the number of decimals: 29.85 becomes 2985 and 2.

    Size matters because DVC hashes and copies every byte.
    """
    max_magnitude = max(numbers.max(), -numbers.min())
    for decimals in range(MAX_DECIMALS + 1):
        factor = 10.0**decimals
        if np.isnan(max_magnitude) or max_magnitude * factor >= MAX_PACKED_VALUE:
            break
        if (
            _scale_to_integers(numbers[:PROBE_ROW_COUNT], factor) is not None
            and (integers := _scale_to_integers(numbers, factor)) is not None
        ):
            signed_type = np.min_scalar_type(-2 - int(max_magnitude * factor))
            return pa.array(integers.astype(signed_type)), decimals
    return pa.array(numbers), 0


def _scale_to_integers(numbers: Array, factor: float) -> Array | None:
    """Return `numbers` × `factor` rounded to integers, or None if the rounding would lose precision."""
    integers = np.rint(numbers * factor)
    return integers if (integers / factor == numbers).all() else None


def _unpack_column(column: pa.Array, field: pa.Field, rows: Array | slice) -> ColumnValues:
    # Use DLPack, because to_numpy imports pandas.
    if pa.types.is_dictionary(column.type):
        codes, levels = np.from_dlpack(column.indices)[rows], column.dictionary
        return CategoricalArray(codes, levels.to_pylist() if len(levels) <= MAX_EAGER_LEVEL_COUNT else levels)
    numbers: Array = np.from_dlpack(column)[rows]
    decimals = int(field.metadata[DECIMALS_KEY])
    return numbers / 10.0**decimals if decimals else numbers
