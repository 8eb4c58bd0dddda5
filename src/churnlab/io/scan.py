"""A pass over a table source that parses each batch and infers the column formats.

The formats are guessed from the first batch, and statistics are collected from all batches. In the rare case that the
statistics contradict the guess, a second pass uses the inferred formats.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.progress import ProgressTask, track_progress
from churnlab.data.backends import ExecutionBackend
from churnlab.data.column_format import ColumnFormat
from churnlab.data.parallel import Chunk, parallel_map
from churnlab.data.row_batch import Array, ColumnValues, RowBatch
from churnlab.io.column_parsing import parse_column, to_categorical
from churnlab.io.column_statistics import CellExample, CellStatistics
from churnlab.io.table_source import SourceOpener, TableSource
from churnlab.io.type_inference import InferenceOptions, InferredColumn, infer_columns

# Heuristic sample sizes. The guess takes two steps, since numbers are parsed slowly until their column is numeric.
GUESS_ROW_COUNTS = 100, 4000

NO_ROWS_MESSAGE = "the table has a header but no rows. Export it again."

type ColumnFormats = Mapping[str, ColumnFormat]


class EmptyTableError(ChurnlabError):
    """The table has a header and no rows."""


@dataclass(frozen=True)
class ParsedBatch:
    """One batch, before parsing (`cells`) and after it (`batch`)."""

    sort_key: str  # unique, and sorts in the table's order
    cells: pa.Table
    batch: RowBatch


@dataclass(frozen=True)
class ScannedBatch[T]:
    """The statistics of one batch, and the result of processing it."""

    row_count: int
    statistics: dict[str, CellStatistics]
    result: T


@dataclass(frozen=True)
class TableScan[T]:
    """The specification of a pass over a table source.

    Attributes
    ----------
    columns : mapping of str to str
        Maps each output column's name to its name in the source.
    options : InferenceOptions
        What is known about the formats in advance.
    process_batch : callable
        Is applied to each parsed batch, on the worker that parsed it.
    row_filter : callable, optional
        Returns the indices of the rows to parse in an unparsed batch, or None for all rows.
    """

    columns: Mapping[str, str]
    options: InferenceOptions
    process_batch: Callable[[ParsedBatch], T]
    row_filter: Callable[[pa.Table], Array | None] | None = None

    def run[U](
        self, source: TableSource, reopen: SourceOpener, consume: Callable[[Iterator[T]], U]
    ) -> tuple[U, dict[str, InferredColumn]]:
        """Pass the results of `process_batch` to `consume`, in order. Return its result and the inferred columns.

        If the guessed formats were wrong, `reopen` provides the source for a second pass, and `consume` runs again.
        """
        chunks = iter(source.chunks)
        for first_chunk in chunks:  # A filter may leave the first chunks empty.
            head = next(iter(first_chunk()), None)
            if head is not None and head.num_rows:
                break
        else:
            raise EmptyTableError(NO_ROWS_MESSAGE, code="no-rows")
        guessed = self.guess_formats(head, source.assumes_decimal_point)
        totals = {name: CellStatistics() for name in self.columns}
        result = consume(self._iter_results(chain([first_chunk], chunks), source.is_distributable, guessed, totals))
        inferred = infer_columns(totals, self.options, source.assumes_decimal_point)
        if any(column.needs_reparsing(guessed[name]) for name, column in inferred.items()):
            new_totals = {name: CellStatistics() for name in self.columns}
            formats = _get_formats(inferred)
            result = consume(self._iter_results(reopen().chunks, source.is_distributable, formats, new_totals))
            for name, total in totals.items():
                total.extremes = new_totals[name].extremes
        return result, inferred

    def guess_formats(self, head: pa.Table, assumes_decimal_point: bool) -> ColumnFormats:
        """Return each column's format, as inferred from the first rows of `head`."""
        formats = {name: self.options.trained_formats.get(name, ColumnFormat("categorical")) for name in self.columns}
        inference_scan = replace(self, columns={name: self.columns[name] for name in self._columns_to_infer})
        for row_count in GUESS_ROW_COUNTS:
            _, statistics = inference_scan._parse_batch(head[:row_count], formats)
            formats |= _get_formats(infer_columns(statistics, self.options, assumes_decimal_point))
            if self.options.trained_formats:  # The kinds were known before the first step.
                break
        return formats

    @property
    def _columns_to_infer(self) -> list[str]:
        return [name for name in self.columns if name not in self.options.categorical_columns]

    def _iter_results(
        self,
        chunks: Iterable[Chunk[pa.Table]],
        is_distributable: bool,
        formats: ColumnFormats,
        totals: dict[str, CellStatistics],
    ) -> Iterator[T]:
        """Yield the result for each batch, and merge its statistics into `totals`."""
        batches_by_chunk = parallel_map(
            partial(self._process_chunk, formats),
            enumerate(chunks),
            ExecutionBackend.CLUSTER if is_distributable else ExecutionBackend.THREADS,
        )
        task = ProgressTask("Reading", " rows", get_size=lambda scanned: scanned.row_count)
        row_offset = 0
        for scanned in track_progress(chain.from_iterable(batches_by_chunk), task):
            for name in self._columns_to_infer:
                totals[name].merge(scanned.statistics[name], row_offset)
            row_offset += scanned.row_count
            yield scanned.result

    def _process_chunk(
        self, formats: ColumnFormats, indexed_chunk: tuple[int, Chunk[pa.Table]]
    ) -> list[ScannedBatch[T]]:
        chunk_index, chunk = indexed_chunk
        scanned_batches = []
        for batch_index, cells in enumerate(chunk()):
            batch, statistics = self._parse_batch(cells, formats)
            parsed = ParsedBatch(f"{chunk_index:05}-{batch_index:03}", cells, batch)
            scanned_batches.append(ScannedBatch(cells.num_rows, statistics, self.process_batch(parsed)))
        return scanned_batches

    def _parse_batch(self, cells: pa.Table, formats: ColumnFormats) -> tuple[RowBatch, dict[str, CellStatistics]]:
        row_indices = self.row_filter(cells) if self.row_filter else None
        if row_indices is not None:
            cells = cells.take(row_indices)
        statistics = {name: CellStatistics() for name in self.columns}
        columns: dict[str, ColumnValues] = {}
        if not cells.num_rows:
            return RowBatch(0, columns), statistics
        for name, source_name in self.columns.items():
            if name in self.options.categorical_columns:
                columns[name] = to_categorical(cells[source_name])
            else:
                columns[name], statistics[name] = parse_column(name, cells[source_name], formats[name])
        if row_indices is not None:  # Messages refer to the rows of the unfiltered file.
            for column_statistics in statistics.values():
                column_statistics.examples = {
                    tag: CellExample(int(row_indices[index]), text)
                    for tag, (index, text) in column_statistics.examples.items()
                }
        return RowBatch(cells.num_rows, columns), statistics


def read_first_batch(source: TableSource) -> pa.Table:
    """Return the first unparsed batch of `source`, or raise EmptyTableError."""
    for chunk in source.chunks:
        for cells in chunk():
            return cells
    raise EmptyTableError(NO_ROWS_MESSAGE, code="no-rows")


def guess_column_formats(cells: pa.Table, options: InferenceOptions, assumes_decimal_point: bool) -> ColumnFormats:
    """Return the format of every column, as inferred from the first rows of `cells`."""
    columns = {name: name for name in cells.column_names}
    return TableScan(columns, options, lambda parsed: None).guess_formats(cells, assumes_decimal_point)


def _get_formats(columns: Mapping[str, InferredColumn]) -> dict[str, ColumnFormat]:
    return {name: column.format for name, column in columns.items()}
