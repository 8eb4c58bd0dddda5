"""The format-independent interface to an unparsed table, and the removal of rows that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.data.name_matching import normalize_case, normalize_text
from churnlab.data.parallel import Chunk, InMemoryChunk
from churnlab.io.cell_parsing import DATE, NUMBER, TEXT, parse_cell
from churnlab.io.limits import check_column_count

EDGE_ROW_COUNT = 100  # Heuristic: the header and the footer lie within this many rows of the start and the end.
MAX_BATCH_ROWS, MAX_BATCH_CELLS = 1 << 16, 1 << 22  # A memory budget: a batch of float64 stays within 32 MB.
CONVERSION_ROW_COUNT = 4096  # A memory budget: this many rows are held as Python strings at a time.
MAX_COUNTED_HEADERS = 1000  # This bounds the work for each table, since the count is only informational.
MIN_TOTAL_RATIO = 5  # Heuristic: a column's total is more than this many times the largest value above it.
MAX_NAME_SPACES = 3  # Heuristic: text with more spaces is a sentence, however long the values in its column are.
TOTALS_PATTERN = re.compile(r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|合計)\W*")
UNNAMED_COLUMN_PREFIX = "unnamed column "


@dataclass
class TableSource:
    """An unparsed table.

    Attributes
    ----------
    names : list of str
        The column names.
    chunks : iterable of Chunk
        The rows. They can be iterated over only once.
    assumes_decimal_point : bool
        Whether 1.234 has a decimal point unless other cells contradict it, as in a comma-separated or typed file.
    is_distributable : bool
        Whether the workers of a cluster can read the chunks independently.
    skipped_row_counts : Counter of str
        The number of non-data rows by type, such as "totals row". It is updated as the chunks are read.
    notes : list of str
        Terminal messages about how the file was read.
    derived_inputs : dict of str to list of str
        Maps each derived column to the columns that its expression uses.
    """

    names: list[str]
    chunks: Iterable[Chunk[pa.Table]]
    assumes_decimal_point: bool = True
    is_distributable: bool = False
    skipped_row_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    derived_inputs: dict[str, list[str]] = field(default_factory=dict)


type SourceOpener = Callable[[], TableSource]


def make_column_names(header: Sequence[str], column_count: int) -> list[str]:
    """Return `column_count` normalised names. An empty or duplicate cell of `header` gets its column's number."""
    check_column_count(column_count)
    names: list[str] = []
    for number, cell in enumerate([*header, *[""] * column_count][:column_count], 1):
        name = normalize_text(cell) or f"{UNNAMED_COLUMN_PREFIX}{number}"
        names.append(f"{name} (column {number})" if name in names else name)
    return names


def get_batch_size(column_count: int) -> int:
    """Return the number of rows in a batch with `column_count` columns."""
    return min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // max(column_count, 1))


def convert_rows_to_tables(rows: Iterable[Sequence[str]], names: list[str]) -> Iterator[pa.Table]:
    """Yield `rows` as Arrow tables of strings, in which an empty cell is null."""
    for chunk in batched(rows, CONVERSION_ROW_COUNT, strict=False):
        columns = zip(*chunk, strict=True)
        yield pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], names)


def iter_data_chunks(tables: Iterable[pa.Table], skipped_row_counts: Counter[str]) -> Iterator[Chunk[pa.Table]]:
    """Yield fixed-size batches without empty rows, repeated headers, a units row or a footer.

    Each dropped row that is not empty is added to `skipped_row_counts`.
    """
    buffer: pa.Table | None = None
    is_first = True
    for table in tables:
        table = _drop_empty_rows_and_headers(table, skipped_row_counts)
        buffer = table if buffer is None else pa.concat_tables([buffer, table])
        batch_size = get_batch_size(buffer.num_columns)
        while buffer.num_rows > batch_size + EDGE_ROW_COUNT:  # Footer detection needs the rows before the footer.
            batch = _drop_units_row(buffer[:batch_size], skipped_row_counts) if is_first else buffer[:batch_size]
            yield InMemoryChunk([batch])
            buffer, is_first = buffer[batch_size:], False
    if buffer is not None and buffer.num_rows:
        batch = _drop_units_row(buffer, skipped_row_counts) if is_first else buffer
        yield InMemoryChunk([_drop_footer(batch, skipped_row_counts)])


def is_sentence(text: str, column: Sequence[str]) -> bool:
    """Return whether `text` has too many words to be a value of `column`."""
    max_space_count = max((cell.strip().count(" ") for cell in column), default=0)
    return text.count(" ") > min(max_space_count, MAX_NAME_SPACES)


def _drop_empty_rows_and_headers(table: pa.Table, skipped_row_counts: Counter[str]) -> pa.Table:
    if _has_only_data(table.column(0), table.column_names[0]):
        return table
    row_indices = pa.array(np.arange(table.num_rows))
    for column_index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        cells = pc.utf8_trim_whitespace(column.take(row_indices) if column_index else column).combine_chunks()
        row_indices = row_indices.filter(pc.is_in(cells, pa.array([None, "", name])))
        if not len(row_indices):
            return table
    rows = _to_rows(table.take(row_indices[:MAX_COUNTED_HEADERS]))
    skipped_row_counts["repeated header"] += sum(any(map(str.strip, row)) for row in rows)
    is_data = np.ones(table.num_rows, bool)
    is_data[row_indices.to_numpy()] = False
    return table.filter(is_data)


def _has_only_data(column: pa.ChunkedArray, name: str) -> bool:
    """Test a fast sufficient condition: each cell starts with a visible ASCII character other than that of `name`."""
    if column.null_count or not len(column):
        return False
    min_initial, max_initial = (cell[:1] for cell in pc.min_max(column).as_py().values())
    return min_initial > " " and max_initial.isascii() and not min_initial <= name[:1] <= max_initial


def _to_rows(table: pa.Table) -> list[list[str]]:
    return [[cell or "" for cell in row.values()] for row in table.to_pylist()]


def _drop_units_row(table: pa.Table, skipped_row_counts: Counter[str]) -> pa.Table:
    """Drop the first row if it has text above numbers, no number or date, and no value that recurs in its column."""
    first_row, *later_rows = _to_rows(table[:EDGE_ROW_COUNT])
    has_text_above_numbers = False
    for cell, column in zip(first_row, zip(*later_rows, strict=True), strict=False):
        kind = parse_cell(cell).kind
        if kind in (NUMBER, DATE) or (cell.strip() and normalize_case(cell) in map(normalize_case, column)):
            return table
        value_count = sum(parse_cell(later_cell).kind in (NUMBER, DATE) for later_cell in column)
        has_text_above_numbers |= kind == TEXT and value_count > len(column) / 2
    if not has_text_above_numbers:
        return table
    skipped_row_counts["units row"] += 1
    return table[1:]


def _drop_footer(table: pa.Table, skipped_row_counts: Counter[str]) -> pa.Table:
    rows = _to_rows(table[-EDGE_ROW_COUNT:])
    while len(rows) > 1:
        last_row = rows.pop()
        row_type = _classify_footer_row(last_row, list(zip(*rows, strict=True)))
        if row_type is None:
            break
        skipped_row_counts[row_type] += 1
        table = table[: table.num_rows - 1]
    return table


def _classify_footer_row(row: list[str], columns: Sequence[Sequence[str]]) -> str | None:
    """Return "totals row" or "note", or None if `row` is data. `columns` contain the cells above it."""
    pairs = list(zip(row, columns, strict=True))
    non_empty_pairs = [(cell.strip(), column) for cell, column in pairs if cell.strip()]
    text_pairs = [(cell, column) for cell, column in non_empty_pairs if parse_cell(cell).kind == TEXT]
    if any(cell in map(str.strip, column) for cell, column in text_pairs):
        return None
    first_cell, first_column = non_empty_pairs[0]
    label = normalize_case(first_cell)
    is_incomplete = any(not cell.strip() and all(map(str.strip, column)) for cell, column in pairs)
    total_count = sum(_is_total(cell, column) for cell, column in non_empty_pairs)
    has_unlabeled_totals = not text_pairs and total_count > len(non_empty_pairs) / 2
    if TOTALS_PATTERN.fullmatch(label) or (is_incomplete and (TOTALS_PATTERN.match(label) or has_unlabeled_totals)):
        return "totals row"
    return "note" if len(row) > 2 and len(non_empty_pairs) == 1 and is_sentence(first_cell, first_column) else None


def _is_total(cell: str, column: Sequence[str]) -> bool:
    max_magnitude = max(abs(parse_cell(earlier_cell).first_value) for earlier_cell in column)
    return parse_cell(cell).first_value > MIN_TOTAL_RATIO * max_magnitude > 0
