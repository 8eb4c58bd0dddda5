"""The reader for CSV and TSV files, and the detection of their encoding."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from churnlab.core.exceptions import ChurnlabError
from churnlab.io import table_source
from churnlab.io.csv_dialect import DELIMITERS, CsvLayout, CsvRecord, FileOpener, sniff_layout
from churnlab.io.limits import MAX_CELL_BYTES, make_cell_size_error

ENCODING_SAMPLE_BYTES = 1 << 17
UTF_8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
WESTERN_ENCODINGS = [*UTF_8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
# Windows and older databases write these in other regions. Rarer candidates would only add false detections.
REGIONAL_ENCODINGS = [
    *("cp1250", "iso8859-2", "cp1251", "koi8-r", "cp866", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
]
# Heuristic: fewer distinct non-ASCII bytes fit almost any code page, and chardet would select one by chance.
MIN_NON_ASCII_BYTES = 3
# On a few Italian or upper-case names, the confidence of other code pages exceeds that of cp1252 by up to this much.
CP1252_CONFIDENCE_BONUS = 0.03

NULL_MARKER = r"\N"  # MySQL and PostgreSQL dumps write this for NULL.
EMPTY_ROW = "empty row"
# Heuristic: Arrow's block size grows with the column count, since per-column overhead dominates a block of few rows.
BLOCK_BYTES_PER_COLUMN, MAX_BLOCK_BYTES = 1 << 14, 1 << 23


def read_csv(open_file: FileOpener, expected_columns: Collection[str], encoding: str) -> table_source.TableSource:
    """Return a source that streams the rows of a delimited text file as strings.

    `expected_columns` identify the header row. If `encoding` is "auto", it is detected.
    """
    notes = []
    if encoding == "auto":
        encoding = detect_encoding(open_file)
        if encoding not in UTF_8_ENCODINGS:
            notes.append(f"Detected the encoding {encoding}. If characters look wrong, set data.encoding.")
    layout = sniff_layout(open_file, encoding, expected_columns)
    reader = CsvReader(open_file, encoding, layout)
    names = layout.names[1:] if layout.has_row_numbers else layout.names
    tables = (table.select(names) for table in reader.iter_tables())
    chunks = table_source.iter_data_chunks(tables, reader.skipped_row_counts)
    assumes_decimal_point = layout.dialect.delimiter == ","
    return table_source.TableSource(
        names, chunks, assumes_decimal_point, skipped_row_counts=reader.skipped_row_counts, notes=notes
    )


def detect_encoding(open_file: FileOpener) -> str:
    """Return the name of the codec that most probably wrote the file."""
    import chardet

    sample = _sample_non_ascii_words(open_file)
    non_ascii_bytes = {byte for byte in sample if byte > 127}
    candidates = WESTERN_ENCODINGS + (REGIONAL_ENCODINGS if len(non_ascii_bytes) >= MIN_NON_ASCII_BYTES else [])
    results = chardet.detect_all(sample, ignore_threshold=True, include_encodings=candidates, compat_names=False)
    confidences = {codecs.lookup(result["encoding"] or "utf-8").name: result["confidence"] for result in results}
    if "cp1252" in confidences:
        confidences["cp1252"] += CP1252_CONFIDENCE_BONUS
    return max(confidences, key=confidences.__getitem__)


def _sample_non_ascii_words(open_file: FileOpener) -> bytes:
    """Return the distinct non-ASCII words of the first chunk that has any.

    They may occur late in the file, and the ASCII text around them would dominate the detector's statistics.
    """
    with open_file() as file:
        while chunk := file.read(ENCODING_SAMPLE_BYTES) + file.readline(ENCODING_SAMPLE_BYTES):
            if b"\0" in chunk:  # UTF-16 cannot be split into words at the byte level.
                return chunk
            if not chunk.isascii():
                words = dict.fromkeys(re.split(rb'[\s,;"]+', chunk))
                return b" ".join(word for word in words if not word.isascii()) + b"\n"
    return b""


@dataclass
class CsvReader:
    """Reads with Arrow's parser, which is several times faster, or with Python's, which supports more dialects.

    Python's parser also locates a malformed row after Arrow's has failed.
    """

    open_file: FileOpener
    encoding: str
    layout: CsvLayout
    skipped_row_counts: Counter[str] = field(default_factory=Counter)

    def iter_tables(self) -> Iterator[pa.Table]:
        """Yield the rows below the header as tables of strings."""
        try:
            if self.layout.has_space_before_quote or self.layout.dialect.has_escapes:
                rows = self._iter_rows(self.skipped_row_counts)
                yield from table_source.convert_rows_to_tables(rows, self.layout.names)
            else:
                yield from self._iter_validated_tables()
        except UnicodeError:
            raise ChurnlabError(
                f"the file has bytes that are not valid {self.encoding}. Set data.encoding, or save it as UTF-8.",
                code="invalid-encoding",
            ) from None

    def _iter_validated_tables(self) -> Iterator[pa.Table]:
        is_validated = False
        try:
            for batch in self._iter_arrow_batches():
                # Arrow reads the rows after an unclosed quote into one cell, which then contains line breaks.
                if not is_validated and any(map(_contains_line_break, batch.columns)):
                    self._validate_rows()
                    is_validated = True
                columns = batch.columns
                if self.layout.has_space_after_delimiter:
                    columns = [pc.ascii_ltrim(column, " ") for column in columns]
                yield pa.table(columns, self.layout.names)
        except pa.ArrowInvalid:
            if self._validate_rows():  # Arrow also fails on a file that has only a header.
                raise make_cell_size_error() from None

    def _iter_arrow_batches(self) -> Iterator[pa.RecordBatch]:
        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            cells = next(self.layout.dialect.split_lines(io.StringIO(row.text, newline=None)), [])
            row_type = self._classify_ragged_row(cells)
            if row_type and row_type != EMPTY_ROW:
                self.skipped_row_counts[row_type] += 1
            return "skip" if row_type else "error"

        with self.open_file() as file:
            yield from arrow_csv.open_csv(
                file,
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=min(
                        max(MAX_CELL_BYTES, BLOCK_BYTES_PER_COLUMN * len(self.layout.names)), MAX_BLOCK_BYTES
                    ),
                    skip_rows=self.layout.header_line_count,
                    column_names=self.layout.names,
                    encoding=self._codec,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.layout.dialect.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=handle_invalid_row,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(self.layout.names, pa.string()),
                    null_values=["", " ", NULL_MARKER],
                    strings_can_be_null=True,
                ),
            )

    @property
    def _codec(self) -> str:
        return "utf8" if self.encoding.lower() in UTF_8_ENCODINGS else self.encoding

    def _validate_rows(self) -> int:
        """Return the row count, or raise ChurnlabError at the first malformed row."""
        return sum(1 for _ in self._iter_rows(Counter()))

    def _iter_rows(self, skipped_row_counts: Counter[str]) -> Iterator[list[str]]:
        with io.TextIOWrapper(self.open_file(), self._codec) as file:
            for record in self.layout.dialect.iter_records(file):
                if record.first_line_number <= self.layout.header_line_count:
                    continue
                if len(record.cells) == len(self.layout.names):
                    yield ["" if cell == NULL_MARKER else cell for cell in record.cells]
                    continue
                row_type = self._classify_ragged_row(record.cells)
                if row_type is None:
                    raise self._make_ragged_row_error(record)
                if row_type != EMPTY_ROW:
                    skipped_row_counts[row_type] += 1

    def _classify_ragged_row(self, cells: list[str]) -> str | None:
        """Return the type of a row with the wrong number of cells, or None if it may be a malformed data row."""
        non_empty_cells = [cell.strip() for cell in cells if cell.strip()]
        if not non_empty_cells:
            return EMPTY_ROW
        if any("\n" in cell for cell in non_empty_cells):
            return None
        if table_source.TOTALS_PATTERN.fullmatch(non_empty_cells[0].lower()):
            return "totals row"
        return "note" if self._is_note(non_empty_cells) else None

    def _is_note(self, cells: list[str]) -> bool:
        """Return whether the non-empty `cells` are a comment or one sentence, unlike the start of any data row."""
        first_cell, column_count = cells[0], len(self.layout.names)
        if column_count > 2 and any(first_cell.count(delimiter) == column_count - 1 for delimiter in DELIMITERS):
            return False  # This is a complete row, in quotes or with another delimiter.
        if first_cell.startswith("#") and not any(cell.startswith("#") for cell in self.layout.first_column_sample):
            return len(cells) == 1 or (first_cell.startswith("# ") and len(cells) < column_count)
        return len(cells) == 1 and table_source.is_sentence(first_cell, self.layout.first_column_sample)

    def _make_ragged_row_error(self, record: CsvRecord) -> ChurnlabError:
        return ChurnlabError(
            f"row {record.first_line_number} of the file, which starts {record.lines[0].strip()[:30]!r}, has "
            f"{len(record.cells)} cells; expected {len(self.layout.names)}. "
            "Fix its delimiters or quotes, or export the table again.",
            code="ragged-row",
        )


def _contains_line_break(column: pa.Array) -> bool:
    """Search the column's data buffer, which is many times faster than searching each cell."""
    _validity, _offsets, data_buffer = column.buffers()
    content = data_buffer.to_pybytes() if data_buffer else b""
    return b"\n" in content or b"\r" in content
