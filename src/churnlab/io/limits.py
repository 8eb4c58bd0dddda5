"""Size limits on input files, so that a wrong file fails quickly and with little memory."""

from churnlab.core.exceptions import ChurnlabError

MAX_COLUMN_COUNT = 2_000  # Heuristic: a wider table is unlikely to be a table of customers.
MAX_CELL_BYTES = 1 << 20  # This is Arrow's default CSV block size, within which a row must fit.
MAX_COMPRESSION_RATIO = 200  # Real tables compress by a factor of about 5 to 20.
MAX_UNCHECKED_BYTES = 100_000_000  # This much fits in memory, whatever its compression ratio.
# These two are memory budgets, since a workbook is loaded in full.
MAX_WORKBOOK_BYTES = 2_000_000_000
MAX_SHEET_CELL_COUNT = 100_000_000


def check_column_count(column_count: int) -> None:
    """Raise ChurnlabError if the table has too many columns."""
    if column_count > MAX_COLUMN_COUNT:
        raise ChurnlabError(
            f"the table has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}. Export fewer columns.",
            code="too-many-columns",
        )


def make_cell_size_error() -> ChurnlabError:
    """Return the error for a cell or row that exceeds MAX_CELL_BYTES."""
    return ChurnlabError(
        "a cell or row exceeds the limit of 1 MB. Export the table without that column.", code="cell-too-long"
    )


def check_compression_ratio(uncompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise ChurnlabError if the sizes indicate a decompression bomb."""
    if uncompressed_bytes > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise ChurnlabError(
            f"the file's compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. "
            "If it is a valid table, extract it manually or save it as CSV.",
            code="compression-ratio-exceeded",
        )


def check_workbook_size(uncompressed_bytes: int, cell_count: int) -> None:
    """Raise ChurnlabError if the workbook is too large to load. `cell_count` is that of its largest sheet."""
    if uncompressed_bytes > MAX_WORKBOOK_BYTES or cell_count > MAX_SHEET_CELL_COUNT:
        raise ChurnlabError(
            f"the workbook exceeds the limit of 2 GB uncompressed or {MAX_SHEET_CELL_COUNT:,} cells per sheet. "
            "Delete any cell far outside the table, or save the sheet as CSV.",
            code="workbook-too-large",
        )
