"""Detection of a file's format from its content, and dispatch to the reader. The extension is ignored."""

import gzip
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.io.csv import read_csv
from churnlab.io.limits import check_compression_ratio
from churnlab.io.table_source import TableSource

PARQUET_SIGNATURE, ZIP_SIGNATURE, GZIP_SIGNATURE = b"PAR1", b"PK\x03\x04", b"\x1f\x8b"
UNSUPPORTED_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "a legacy .xls or a password-protected workbook",
    b"ARROW1": "an Arrow or Feather file",
    b"SQLite format 3": "an SQLite database",
    b"Obj\x01": "an Avro file",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"7z\xbc\xaf": "compressed with 7-Zip",
}
GZIP_CHUNK_BYTES = 1 << 22


def open_table(path: Path, expected_columns: Collection[str], encoding: str = "auto") -> TableSource:
    """Return a source for the table at `path`.

    Parameters
    ----------
    path : Path
        A CSV file, which may be in a gzip or ZIP archive; an xlsx workbook; or a Parquet file or directory.
    expected_columns : collection of str
        Names that the header should contain. They distinguish it from a title, and select a workbook's sheet.
    encoding : str
        The encoding of a CSV file, or "auto" to detect it.
    """
    if not path.exists():
        raise ChurnlabError(f"{path} does not exist. Check the path.", code="file-not-found")
    prefix = PARQUET_SIGNATURE if path.is_dir() else _read_prefix(path)
    if prefix.startswith(PARQUET_SIGNATURE):
        from churnlab.io.parquet import read_parquet

        return read_parquet(path)
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if prefix.startswith(signature):
            raise ChurnlabError(
                f"{path} is {description}, which is not supported. Save it as CSV, xlsx or Parquet.",
                code="unsupported-format",
            )
    try:
        if prefix.startswith(ZIP_SIGNATURE):
            return _open_zip(path, expected_columns, encoding)
        if prefix.startswith(GZIP_SIGNATURE):
            _check_gzip_size(path)
            return read_csv(lambda: cast(IO[bytes], gzip.open(path)), expected_columns, encoding)
    except (BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, RuntimeError) as error:
        raise ChurnlabError(
            f"{path} cannot be decompressed ({error}). Download it again, or extract it manually.",
            code="damaged-archive",
        ) from None
    return read_csv(lambda: path.open("rb"), expected_columns, encoding)


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(max(map(len, UNSUPPORTED_SIGNATURES)))


def _check_gzip_size(path: Path) -> None:
    """Check the compression ratio by decompressing the file. Unlike ZIP, gzip does not declare its size up front."""
    with path.open("rb") as compressed, gzip.open(compressed) as decompressed:
        while decompressed.read(GZIP_CHUNK_BYTES):
            check_compression_ratio(decompressed.tell(), compressed.tell())


def _open_zip(path: Path, expected_columns: Collection[str], encoding: str) -> TableSource:
    archive = ZipFile(path)
    check_compression_ratio(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    if "[Content_Types].xml" in archive.namelist():
        from churnlab.io.excel import read_workbook

        return read_workbook(path, archive, expected_columns)
    if "META-INF/manifest.xml" in archive.namelist():
        raise ChurnlabError(
            f"{path} is an OpenDocument file (.ods), which is not supported. Save it as xlsx or CSV.",
            code="unsupported-format",
        )
    file_names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    table_names = [name for name in file_names if name.lower().endswith((".csv", ".tsv"))] or file_names
    if len(table_names) != 1:
        raise ChurnlabError(
            f"{path} contains {format_list(table_names) or 'no file'}; expected exactly one table. "
            "Extract it and pass the table's path.",
            code="ambiguous-archive",
        )
    if archive.testzip():
        raise BadZipFile("checksum mismatch")
    return read_csv(partial(archive.open, table_names[0]), expected_columns, encoding)
