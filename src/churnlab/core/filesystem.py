"""Atomic file writes, and JSON and CSV serialisation that gives identical bytes on every platform."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from churnlab.core.exceptions import ChurnlabError

# Text that a spreadsheet would evaluate as a formula (CSV injection). A signed number does not match.
# Text that already has leading apostrophes gets one more, so that the escape can be undone.
FORMULA_PATTERN = r"(?s)^'*([=@\t\r]|[-+].*[^0-9.])"
# Half of float64's precision, so that rounding errors do not make tracked files differ between machines.
SIGNIFICANT_DIGITS = 8


@contextmanager
def write_atomically(path: Path, is_shared: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the `with` block raises no exception.

    If other processes may write `path` too, set `is_shared`, and each gets its own temporary file. Otherwise its name
    is fixed, so that the next run removes what a killed one left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = f".{os.urandom(4).hex()}.partial" if is_shared else ".partial"
    temporary_path = path.with_name(path.name + suffix)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, without translating newlines."""
    write_bytes(path, text.encode())


def to_rounded_data(value: Any) -> Any:
    """Return `value` as JSON-compatible data, with floats rounded to SIGNIFICANT_DIGITS.

    Dataclasses become dictionaries, and NaN and infinity become None.
    """
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if isfinite(value) else None
    if is_dataclass(value):
        return {field.name: to_rounded_data(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: to_rounded_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_rounded_data(item) for item in value]
    return value


def write_json(path: Path, value: Any) -> None:
    """Write `value` atomically as strict JSON, which excludes NaN and infinity."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Return the parsed content of a JSON file that a stage wrote."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ChurnlabError(
            f"{path} does not exist. Run `dvc repro` or `dvc pull` in the project.", code="file-not-found"
        ) from None
    except ValueError, RecursionError:
        raise ChurnlabError(
            f"{path} is corrupt. Expected valid JSON. Run `dvc repro` to regenerate it.", code="damaged-file"
        ) from None


# Cached: building a TypeAdapter takes far longer than using it, and a sweep's worker runs each stage many times.
get_type_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


def save_typed(path: Path, value: object, value_type: Any = None) -> None:
    """Write `value` as JSON. Anything but a dataclass needs its `value_type`, such as `list[FeatureEncoder]`."""
    write_bytes(path, get_type_adapter(value_type or type(value)).dump_json(value, indent=1) + b"\n")


def load_typed[T](path: Path, value_type: type[T]) -> T:
    """Return the content of a JSON file, validated as `value_type`."""
    try:
        return get_type_adapter(value_type).validate_python(read_json(path))
    except ValidationError:
        raise ChurnlabError(
            f"{path} is corrupt: it does not match its schema. Run `dvc repro` to regenerate it.", code="damaged-file"
        ) from None


def write_csv(path: Path, rows: Iterable[object], columns: Iterable[str] | None = None) -> None:
    """Write `rows`, which are dataclasses or mappings, atomically as CSV.

    `columns` defaults to the keys of the first row, which must then exist. Text that a spreadsheet would evaluate as
    a formula gets a leading apostrophe.
    """
    records = [to_rounded_data(row) for row in rows]
    header = list(records[0] if columns is None else columns)
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n", extrasaction="ignore")
    writer.writeheader()
    for record in records:
        writer.writerow({name: _escape_formula(cell) for name, cell in record.items()})
    write_text(path, text.getvalue())


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(FORMULA_PATTERN, cell) else cell


def parse_curve[T](text: str, point_type: type[T]) -> list[T]:
    """Return the rows of a plot's CSV `text` as instances of the dataclass `point_type`."""
    adapter = get_type_adapter(point_type)
    try:
        return [adapter.validate_python(row) for row in csv.DictReader(text.splitlines())]
    except ValidationError:
        raise ChurnlabError(
            "a plot's CSV file is corrupt. Run `dvc repro` to regenerate it.", code="damaged-file"
        ) from None
