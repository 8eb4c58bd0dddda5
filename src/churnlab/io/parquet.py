"""The reader for a Parquet file, or a directory of them with optional Hive partitioning (`region=north/`)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.io import table_source
from churnlab.io.arrow_types import normalize_types
from churnlab.io.limits import check_compression_ratio

# These table formats keep deleted and replaced rows in their files, and record the current ones in a transaction log.
TRANSACTION_LOG_GLOBS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}
NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
PANDAS_INDEX_PREFIX = "__index_level_"


@dataclass(frozen=True)
class ParquetFragment:
    """One file of the table."""

    path: Path
    stored_columns: list[str]
    partition_values: dict[str, str | None]  # by column, from the names of the parent directories
    row_group_indices: list[int]  # of the non-empty row groups

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.stored_columns, *self.partition_values]))


def read_parquet(path: Path) -> table_source.TableSource:
    """Return a source with one chunk for each row group, which a worker can read independently."""
    root = path.absolute()
    if root.is_dir():
        _reject_versioned_table(path)
    with _translate_errors(path):
        files = ds.dataset(root, schema=pa.schema([]), format="parquet").files
    fragments = [_inspect_fragment(Path(file), root) for file in sorted(files)]
    fragments = [fragment for fragment in fragments if fragment.row_group_indices]
    if not fragments:
        raise ChurnlabError(
            f"{path} contains no Parquet rows. Pass a Parquet directory or a single table file.", code="empty-parquet"
        )
    columns = _merge_columns(fragments)
    names = table_source.make_column_names(columns, len(columns))
    chunks = [
        partial(_read_row_group, fragment, index, columns, names)
        for fragment in fragments
        for index in fragment.row_group_indices
    ]
    return table_source.TableSource(names, chunks, is_distributable=True)


def _reject_versioned_table(path: Path) -> None:
    for table_format, log_glob in TRANSACTION_LOG_GLOBS.items():
        if any(path.rglob(log_glob)) or any(any(parent.glob(log_glob)) for parent in path.resolve().parents):
            raise ChurnlabError(
                f"{path} belongs to {table_format} table, whose files also contain deleted and replaced rows. "
                "Export its current rows as plain Parquet or CSV.",
                code="versioned-table",
            )


def _inspect_fragment(path: Path, root: Path) -> ParquetFragment:
    with _translate_errors(path), _open_file(path) as file:
        stored_columns = [name for name in file.schema_arrow.names if not name.startswith(PANDAS_INDEX_PREFIX)]
        row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    check_compression_ratio(sum(row_group.total_byte_size for row_group in row_groups), path.stat().st_size)
    if len(set(stored_columns)) < len(stored_columns):
        raise ChurnlabError(f"{path} has two columns with the same name. Rename one.", code="duplicate-column")
    partition_values: dict[str, str | None] = {}
    for directory_name in path.relative_to(root).parent.parts:
        name, separator, value = directory_name.partition("=")
        if separator:
            partition_values[unquote(name)] = None if value == NULL_PARTITION_VALUE else unquote(value)
    row_group_indices = [index for index, row_group in enumerate(row_groups) if row_group.num_rows]
    return ParquetFragment(path, stored_columns, partition_values, row_group_indices)


def _merge_columns(fragments: list[ParquetFragment]) -> list[str]:
    """Return the columns of the widest fragment, which must include those of every other.

    If no fragment has all columns, then a column was renamed or the files belong to different tables.
    """
    widest = max(fragments, key=lambda fragment: len(fragment.columns))
    for fragment in fragments:
        if missing := set(fragment.columns) - set(widest.columns):
            raise ChurnlabError(
                f"{widest.path} and {fragment.path.name} have incompatible schemas: the first lacks "
                f"{format_list(sorted(missing))}. Keep one table in the directory, with the same names in all files.",
                code="inconsistent-parquet-schema",
            )
    return widest.columns


def _read_row_group(fragment: ParquetFragment, index: int, columns: list[str], names: list[str]) -> Iterator[pa.Table]:
    """Yield the row group's batches, with `columns` renamed to `names`. A column that the file lacks is null."""
    with _translate_errors(fragment.path), _open_file(fragment.path) as file:
        for batch in file.iter_batches(table_source.get_batch_size(len(names)), [index], use_threads=False):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in set(columns) - set(arrays):
                arrays[name] = pa.repeat(pa.scalar(fragment.partition_values.get(name), pa.string()), len(batch))
            yield normalize_types(pa.table([arrays[name] for name in columns], names))


def _open_file(path: Path) -> pq.ParquetFile:
    # In nanoseconds, which is the default, Spark's INT96 timestamps overflow after the year 2262.
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ChurnlabError(
            f"{path} cannot be read as Parquet ({str(error)[:200]}). Export it again.", code="damaged-parquet"
        ) from None
