"""Writing scores as CSV, Parquet or xlsx, batch by batch. Text never becomes a formula."""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import FORMULA_PATTERN
from churnlab.data.parallel import parallel_map
from churnlab.scoring.score_columns import GAIN, PROBABILITY, VALUE

MAX_SHEET_ROWS = 1_048_575
WIDTH_SAMPLE_ROWS, MAX_COLUMN_WIDTH = 500, 60  # characters
FILTER_BUTTON_WIDTH = 4  # characters' worth of room beside a header
NUMBER_FORMATS = {PROBABILITY: "0.0%", GAIN: "#,##0.00", VALUE: "#,##0.00"}

type FileWriter = Callable[[Path, Iterable[pa.Table]], None]


def get_writer(path: Path) -> FileWriter:
    """Return the writer for the format that the suffix of `path` names."""
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_workbook}
    if path.suffix.lower() not in writers:
        raise ChurnlabError(
            f"--output is {path}; expected a name that ends in .csv, .parquet or .xlsx.",
            code="unsupported-output-format",
        )
    return writers[path.suffix.lower()]


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    with path.open("wb") as file:
        file.write(codecs.BOM_UTF8)  # without it, Excel decodes with the system code page
        file.writelines(parallel_map(_serialize_csv, enumerate(tables)))


def _serialize_csv(indexed_table: tuple[int, pa.Table]) -> pa.Buffer:
    index, table = indexed_table
    names = [re.sub(FORMULA_PATTERN, r"'\g<0>", name) for name in table.column_names]
    text = pa.BufferOutputStream()
    csv.write_csv(
        pa.table(list(map(_escape_formulas, table.columns)), names), text, csv.WriteOptions(include_header=not index)
    )
    return text.getvalue()


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # The pattern is slow, and nothing that starts with a letter needs it.
    if column.type != pa.string() or not pc.any(pc.less(column, "A")).as_py():
        return column
    return pc.replace_substring_regex(column, FORMULA_PATTERN, r"'\0", max_replacements=1)


def _write_parquet(path: Path, tables: Iterable[pa.Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(ParquetWriter(path, table.schema))
            writer.write_table(table)


def _write_workbook(path: Path, tables: Iterable[pa.Table]) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    buffered_tables: list[pa.Table] = []
    for table in tables:
        buffered_tables.append(table)
        if sum(map(len, buffered_tables)) > MAX_SHEET_ROWS:
            raise ChurnlabError(
                f"a sheet holds {MAX_SHEET_ROWS:,} rows at most. Write .csv or .parquet, or use --top.",
                code="too-many-sheet-rows",
            )
    book = xlsxwriter.Workbook(path, {"constant_memory": True})
    sheet, scores = book.add_worksheet("Scores"), pa.concat_tables(buffered_tables)
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(scores), scores.num_columns - 1)
    for index, (name, cells) in enumerate(zip(scores.column_names, scores.columns, strict=True)):
        texts = cells[:WIDTH_SAMPLE_ROWS].drop_null().to_pylist() if cells.type == pa.string() else []
        width = min(max([len(name) + FILTER_BUTTON_WIDTH, *(len(text) + 1 for text in texts)]), MAX_COLUMN_WIDTH)
        sheet.set_column(index, index, width, book.add_format({"num_format": NUMBER_FORMATS.get(name, "General")}))
    sheet.write_row(0, 0, scores.column_names, book.add_format({"bold": True}))
    rows = (row for batch in scores.to_batches() for row in zip(*(cells.to_pylist() for cells in batch), strict=True))
    for index, row in enumerate(rows, 1):
        sheet.write_row(index, 0, row)
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None
