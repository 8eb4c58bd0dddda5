"""Detection of a CSV file's dialect and layout, and tokenisation that validates its quoting."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode
from typing import IO

from churnlab.core.exceptions import ChurnlabError
from churnlab.data import lexicon
from churnlab.io import table_source
from churnlab.io.headers import find_header
from churnlab.io.limits import MAX_CELL_BYTES, make_cell_size_error

type FileOpener = Callable[[], IO[bytes]]

DELIMITERS = ",;\t|"
# Heuristic: each line of a multi-line text cell may have as many commas as a row, but rarely this many in total.
MIN_MERGED_ROW_DELIMITERS = 8
ESCAPE_SAMPLE_LINES = 200  # Heuristic: enough lines to compare the dialects with and without escapes.

JSON_PATTERN = re.compile(r'\s*\[?\s*\{\s*"')
DOCUMENT_PATTERN = re.compile(r"\s*(<[!?]|<(html|head|meta|table)[\s>]|%PDF)", re.I)
MAX_CONTROL_BYTE_SHARE = 1 / 200  # Bytes 0 to 3 make up 1/64 of random binary data, which is three times this share.
# Heuristic: the share of delimiters that a space follows in a padded file. An empty cell may lack its space.
MIN_PADDED_SHARE = 0.8


@dataclass(frozen=True)
class CsvRecord:
    """A row of the file. It spans several lines if a quoted cell contains a line break."""

    cells: list[str]
    first_line_number: int
    lines: list[str]

    @property
    def last_line_number(self) -> int:
        return self.first_line_number + len(self.lines) - 1


@dataclass(frozen=True)
class CsvDialect:
    """The rules for splitting lines into cells."""

    delimiter: str
    has_escapes: bool = False  # whether a backslash escapes a quote, a delimiter or a line break, as in MySQL dumps

    def split_lines(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        """Return an iterator over the cells of each row. If `strict`, it raises csv.Error on invalid quoting."""
        return csv.reader(
            map(self._escape_literal_backslashes, lines) if self.has_escapes else lines,
            delimiter=self.delimiter,
            escapechar="\\" if self.has_escapes else None,
            skipinitialspace=True,
            strict=strict,
        )

    def iter_records(self, file: Iterable[str]) -> Iterator[CsvRecord]:
        """Yield each row. Raise ChurnlabError at the first unclosed quote, which would merge the rows after it."""
        lines: list[str] = []

        def record_lines() -> Iterator[str]:
            for line in file:
                lines.append(line)
                yield line

        line_number = 1
        try:
            for cells in self.split_lines(record_lines()):
                is_multiline = len(lines) > 1 or (cells and cells[-1].endswith("\n"))
                if is_multiline and (not self._has_valid_quoting(lines) or self._are_merged_rows(lines, len(cells))):
                    raise _make_unclosed_quote_error(line_number, lines[0])
                yield CsvRecord(cells, line_number, lines)
                line_number += len(lines)
                lines = []
        except csv.Error:  # A cell exceeded csv.field_size_limit().
            if len(lines) > 1:
                raise _make_unclosed_quote_error(line_number, lines[0]) from None
            raise make_cell_size_error() from None

    def detect_escapes(self, file: IO[str], column_count: int) -> CsvDialect:
        """Return this dialect, with backslash escapes if they give more rows of `column_count` cells.

        A backslash before a delimiter is not sufficient, since a Windows path may end in one.
        """
        sequences = ('\\"', f"\\{self.delimiter}")

        def contains_escape(text: str) -> bool:
            return any(sequence in text for sequence in sequences)

        while chunk := file.read(MAX_CELL_BYTES) + file.readline(MAX_CELL_BYTES):
            if "\\" in chunk and contains_escape(chunk):
                lines = list(filter(contains_escape, io.StringIO(chunk)))[:ESCAPE_SAMPLE_LINES]
                candidates = self, replace(self, has_escapes=True)  # In a tie, `max` returns the first.
                return max(candidates, key=lambda dialect: dialect._count_valid_rows(lines, column_count))
        return self

    def _escape_literal_backslashes(self, line: str) -> str:
        r"""Double each backslash that escapes nothing. The csv module would drop it, and turn the null `\N` into N."""
        return re.sub(rf'\\([\\"\n{self.delimiter}]?)', lambda match: match[0] if match[1] else r"\\", line)

    def _count_valid_rows(self, lines: list[str], column_count: int) -> int:
        return sum(
            self._has_valid_quoting([line]) and len(next(self.split_lines([line]))) == column_count for line in lines
        )

    def _has_valid_quoting(self, lines: list[str]) -> bool:
        """Return whether a delimiter follows each closing quote. None follows a quote that opens a later cell."""
        try:
            list(self.split_lines([re.sub('" +', '"', line) for line in lines], strict=True))
        except csv.Error:
            return False
        return True

    def _are_merged_rows(self, lines: list[str], column_count: int) -> bool:
        """Return whether each line has a row's delimiters. A later literal quote, as in 27", can close an open one."""
        counts = [line.count(self.delimiter) for line in lines if line.strip()]
        return (
            len(counts) > 1
            and min(counts) >= column_count - 1 == max(counts[1:])
            and sum(counts) >= MIN_MERGED_ROW_DELIMITERS
        )


def _make_unclosed_quote_error(line_number: int, line: str) -> ChurnlabError:
    return ChurnlabError(
        f"row {line_number} of the file, which starts {line.strip()[:30]!r}, has an unclosed quote. "
        "Close or remove it, or export the table again.",
        code="unclosed-quote",
    )


@dataclass(frozen=True)
class CsvLayout:
    """The dialect and the header of a file, as detected from its first rows."""

    dialect: CsvDialect
    header_line_count: int  # including any title lines
    names: list[str]  # one for each cell of a row
    has_row_numbers: bool  # whether the first cell of each row is only its number
    has_space_after_delimiter: bool
    has_space_before_quote: bool
    first_column_sample: list[str]  # from the first data rows, to distinguish notes from data


def sniff_layout(open_file: FileOpener, encoding: str, expected_columns: Collection[str]) -> CsvLayout:
    """Return the file's layout. The delimiter is the one whose header best matches `expected_columns`."""

    def open_text() -> io.TextIOWrapper:
        return io.TextIOWrapper(open_file(), encoding, errors="replace")

    with open_text() as file:
        head = file.read(2 * MAX_CELL_BYTES).lstrip("\ufeff")
    _check_is_table(head)
    sample = head[: csv.field_size_limit()]  # With the wrong delimiter, a quote may never close.
    rows_by_delimiter = {
        delimiter: list(islice(CsvDialect(delimiter).split_lines(io.StringIO(sample)), table_source.EDGE_ROW_COUNT))
        for delimiter in DELIMITERS
    }
    delimiter = max(DELIMITERS, key=lambda candidate: find_header(rows_by_delimiter[candidate], expected_columns))
    dialect = CsvDialect(delimiter)
    if '"' in head or "\\" in head:
        with open_text() as file:
            dialect = dialect.detect_escapes(file, mode(len(row) for row in rows_by_delimiter[delimiter] if row))
    with open_text() as file:
        lines = (line.lstrip("\ufeff") for line in file)
        records = list(islice(dialect.iter_records(lines), table_source.EDGE_ROW_COUNT))

    header = find_header([record.cells for record in records], expected_columns)
    data_records = [record for record in records[header.last_row_index + 1 :] if len(record.cells) > 1]
    has_row_names = _has_row_names(header.cells, data_records)
    cells = ["", *header.cells] if has_row_names else header.cells
    names = table_source.make_column_names(cells, _infer_column_count(cells, data_records))
    first_column_sample = [record.cells[0] for record in data_records if len(record.cells) == len(names)]
    return CsvLayout(
        dialect,
        header_line_count=records[header.last_row_index].last_line_number,
        names=names,
        has_row_numbers=has_row_names and all(map(str.isdigit, first_column_sample)),
        has_space_after_delimiter=head.count(f"{delimiter} ") > MIN_PADDED_SHARE * head.count(delimiter),
        has_space_before_quote=f'{delimiter} "' in head,
        first_column_sample=first_column_sample,
    )


def _check_is_table(head: str) -> None:
    if not head.strip():
        raise ChurnlabError("the file is empty. Export the table again.", code="empty-file")
    if JSON_PATTERN.match(head):
        raise ChurnlabError(
            "the file is JSON or JSON Lines, which is not supported. Save it as CSV, xlsx or Parquet.",
            code="unsupported-format",
        )
    if sum(map(head.count, "\0\1\2\3")) > MAX_CONTROL_BYTE_SHARE * len(head) or DOCUMENT_PATTERN.match(head):
        raise ChurnlabError(
            "the file is not delimited text. Save it as CSV, xlsx or Parquet, or set data.encoding.",
            code="not-a-table",
        )
    if len(head) > MAX_CELL_BYTES and "\n" not in head[:MAX_CELL_BYTES]:
        raise make_cell_size_error()


def _infer_column_count(header: Sequence[str], data_records: list[CsvRecord]) -> int:
    """Return the number of cells in a row. The header, the rows or both may have a trailing delimiter."""
    named_count = max((count for count, cell in enumerate(header, 1) if cell.strip()), default=1)
    rows = [record.cells for record in data_records]
    counts = [len(row) for row in rows if len(row) >= named_count and not any(map(str.strip, row[len(header) :]))]
    return mode(counts) if counts else named_count


def _has_row_names(header: Sequence[str], data_records: list[CsvRecord]) -> bool:
    """Return whether each row starts with a number or a quoted name that has no header cell, as R writes them.

    An unquoted decimal comma also adds one cell to every row, and must remain an error.
    """
    rows = [record.cells for record in data_records]
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    if not any(row[-1].strip() for row in rows):
        return False  # The extra cell comes from a trailing delimiter.
    if len({row[0] for row in rows}) < len(rows):
        return False
    if lexicon.ID_WORD.matches(header[0]) and 2 * len({row[1] for row in rows}) < len(rows):
        return False  # The ids are in the first column, as the header states.
    return all(record.cells[0].isdigit() or record.lines[0].startswith('"') for record in data_records)
