"""The reader for Excel workbooks."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from churnlab.core.exceptions import ChurnlabError
from churnlab.io import table_source
from churnlab.io.headers import HeaderCandidate, find_header
from churnlab.io.limits import check_workbook_size

DIMENSION_PATTERN = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
SHEET_PREFIX_BYTES = 4096  # Heuristic: a sheet's XML declares its dimension within this prefix.


@dataclass(frozen=True)
class Worksheet:
    cells: CalamineSheet
    header: HeaderCandidate
    is_visible: bool


@dataclass(frozen=True)
class MergedRange:
    last_row_index: int
    column_indices: range


def read_workbook(path: Path, archive: ZipFile, expected_columns: Collection[str]) -> table_source.TableSource:
    """Return a source for the largest of the sheets that contain the most `expected_columns`.

    A hidden sheet is selected only if no visible sheet contains any. `archive` is `path`, opened as a ZIP file.
    """
    check_workbook_size(sum(member.file_size for member in archive.infolist()), _find_max_cell_count(archive))
    sheets = _load_sheets(path, expected_columns)
    if not sheets:
        raise ChurnlabError("the workbook is empty. Export the table again.", code="empty-file")
    sheets = [sheet for sheet in sheets if sheet.is_visible and sheet.header.match_count] or sheets
    selected = max(
        sheets,
        key=lambda sheet: (sheet.header.match_count, sheet.is_visible, sheet.cells.height * sheet.header.name_count),
    )
    header, sheet_name = selected.header, selected.cells.name

    notes = []
    if not selected.is_visible:
        notes.append(f"Read the hidden sheet {sheet_name!r}, since no visible sheet contains the table.")
    if header.match_count and sum(sheet.header == header for sheet in sheets) > 1:
        notes.append(f"Several sheets contain this table; reading only {sheet_name!r}. Save another as CSV to use it.")
    names = table_source.make_column_names(header.cells, len(header.cells))
    rows = islice(_iter_rows(selected.cells), header.last_row_index + 1, None)
    skipped_row_counts: Counter[str] = Counter()
    chunks = table_source.iter_data_chunks(table_source.convert_rows_to_tables(rows, names), skipped_row_counts)
    return table_source.TableSource(names, chunks, skipped_row_counts=skipped_row_counts, notes=notes)


def _load_sheets(path: Path, expected_columns: Collection[str]) -> list[Worksheet]:
    sheets = []
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            for metadata in workbook.sheets_metadata:
                if metadata.typ != SheetTypeEnum.WorkSheet:
                    continue
                cells = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                if cells.height:
                    header = find_header(list(islice(_iter_rows(cells), table_source.EDGE_ROW_COUNT)), expected_columns)
                    sheets.append(Worksheet(cells, header, metadata.visible == SheetVisibleEnum.Visible))
    except CalamineError as error:
        raise ChurnlabError(
            f"the workbook cannot be read ({error}). Save it again, or save it as CSV.", code="damaged-workbook"
        ) from None
    return sheets


def _iter_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Yield the rows as strings, with the value of each merged cell repeated over its range."""
    ranges_by_first_row = _group_merged_ranges(sheet)
    active_ranges: list[tuple[MergedRange, str]] = []
    for row_index, cells in enumerate(sheet.iter_rows()):
        row = list(map(_format_cell, cells))
        active_ranges = [(merged, value) for merged, value in active_ranges if merged.last_row_index >= row_index]
        for merged in ranges_by_first_row.get(row_index, ()):
            is_title_or_note = len(merged.column_indices) > 1 and sum(map(bool, row)) == 1
            if not is_title_or_note:
                active_ranges.append((merged, row[merged.column_indices.start]))
        for merged, value in active_ranges:
            for column_index in merged.column_indices:
                row[column_index] = value
        yield row


def _group_merged_ranges(sheet: CalamineSheet) -> dict[int, list[MergedRange]]:
    """Return the merged ranges by the index of their first row."""
    # Calamine's rows start at the top of the sheet, but at its first non-empty column.
    _, column_offset = sheet.start or (0, 0)
    ranges = defaultdict(list)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        column_indices = range(left - column_offset, min(right - column_offset + 1, sheet.width))
        if column_indices and column_indices.start >= 0:
            ranges[top].append(MergedRange(bottom, column_indices))
    return ranges


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell)) if cell.is_integer() else repr(cell)
    # A numeric cell is unambiguous. Write 1.889 as 1.8890, so that its point cannot be a thousands separator.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text


def _find_max_cell_count(archive: ZipFile) -> int:
    """Return the cell count of the largest range that a sheet declares. Calamine allocates the whole range."""
    cell_counts = [0]
    for name in archive.namelist():
        with archive.open(name) as member:
            match = DIMENSION_PATTERN.search(member.read(SHEET_PREFIX_BYTES))
        if match:
            cell_counts.append(_parse_column_letters(match[1]) * int(match[2]))
    return max(cell_counts)


def _parse_column_letters(letters: bytes) -> int:
    """Return the column's number: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
