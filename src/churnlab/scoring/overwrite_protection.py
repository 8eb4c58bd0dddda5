"""Overwrite protection: an output may replace only earlier scores that can be regenerated."""

import csv
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from churnlab.core import git
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import write_atomically
from churnlab.scoring import score_columns

MAX_HEADER_BYTES = 1 << 16  # so that a large file with no line break is not read whole
CHECKSUM_CHUNK_BYTES = 1 << 22


def check_output(output: Path, table: Path, training_tables: Iterable[Path]) -> None:
    """Refuse an `output` that is the scored `table`, a training table or a directory, or that git would commit."""
    if _is_part_of(output, table):
        raise ChurnlabError(
            f"the scores would overwrite the input, {table}. Give -o another name.", code="output-is-input"
        )
    for training_table in training_tables:
        if _is_part_of(output, training_table):
            raise ChurnlabError(
                f"the scores would overwrite the input to training, {training_table}. Change -o.",
                code="output-is-training-data",
            )
    if output.is_dir():
        raise ChurnlabError(f"{output} is a directory. Give -o the name of a file.", code="output-is-directory")
    if git.is_committable(output):
        raise ChurnlabError(
            f"git would commit the customers in {output}. Give -o another name, or git-ignore it.",
            code="tracked-by-git",
        )


@contextmanager
def open_output(output: Path, kept: Sequence[str], force: bool) -> Iterator[Path]:
    """Yield a temporary path that replaces `output` if the block succeeds, and record its checksum."""
    _check_replaceable(output, kept, force)
    with write_atomically(output, is_shared=True) as temporary_path:
        yield temporary_path
        checksum = _compute_checksum(temporary_path)
        _check_replaceable(output, kept, force)  # another run may have written it meanwhile
    with write_atomically(_get_checksum_path(output), is_shared=True) as temporary_path:
        temporary_path.write_text(checksum)


def _is_part_of(output: Path, table: Path) -> bool:
    """Whether `output` is `table` or lies in it. Either may be a symbolic link, as with `cache.type symlink`."""
    if (output.parent.resolve() / output.name).is_relative_to(table.resolve()):
        return True
    members = [member for member in (table, *table.rglob("*")) if member.exists()]
    return output.exists() and any(map(output.samefile, members))


def _check_replaceable(path: Path, kept: Sequence[str], force: bool) -> None:
    if not force and path.exists() and (reason := _find_reason_to_keep(path, kept)):
        raise ChurnlabError(f"{path} exists, and {reason}. Give -o another name, or add --force.", code="output-exists")


def _find_reason_to_keep(path: Path, kept: Sequence[str]) -> str | None:
    if path.is_file() and not path.stat().st_size:
        return None
    try:
        header = _read_header(path) if path.is_file() else []
    except Exception:  # each reader raises different errors, and an unreadable file is not a score file
        header = []
    if not score_columns.is_score_header(header, kept):
        return "does not hold scores alone"
    if score_columns.CONTROL in header:
        return "has a control group, which `churnlab review` needs"
    if (checksum_path := _get_checksum_path(path)).exists():
        return None if checksum_path.read_text() == _compute_checksum(path) else "has been edited since it was written"
    return "is a call list that may have been edited" if score_columns.RANK in header else None


def _get_checksum_path(path: Path) -> Path:
    """Return the path of a hidden sidecar file. It ends in .txt so that every project's .gitignore covers it."""
    return path.with_name(f".{path.name}.checksum.txt")


def _compute_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(CHECKSUM_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return f"crc32 {checksum:08x}, {path.stat().st_size} bytes\n"


def _read_header(path: Path) -> list[str]:
    if path.suffix.lower() == ".parquet":
        from pyarrow.parquet import read_schema

        return read_schema(path).names
    if path.suffix.lower() == ".xlsx":
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(path) as book:
            if len(book.sheet_names) > 1:
                return []
            (first_row,) = book.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
        return [str(cell) for cell in first_row]
    with path.open("rb") as file:
        return next(csv.reader([file.readline(MAX_HEADER_BYTES).decode("utf-8-sig")]))
