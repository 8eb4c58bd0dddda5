"""Normalisation of Arrow's column types to the subset that the parsers support."""

from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from churnlab.core.exceptions import ChurnlabError

SUPPORTED_TYPES = (pa.string(), pa.int64(), pa.float64())  # the most common types that need no conversion
UUID_BYTES = 16
# Arrow applies no daylight saving time from 2038 on. Dates from 2100 on are sentinel values.
EXTRAPOLATED_YEARS = range(2038, 2100)


def normalize_types(table: pa.Table) -> pa.Table:
    """Return `table` with only string, integer, float, boolean, naive timestamp, date and duration columns.

    Lists, structs and maps have no scalar value, so they become null strings.
    """
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            raise ChurnlabError(
                f"column {name!r} is corrupt, or its text is not valid UTF-8. Export the table again.",
                code="damaged-column",
            ) from None
        if column.type not in SUPPORTED_TYPES or not column.num_chunks:
            chunks = column.chunks or [pa.nulls(0, column.type)]
            column = pa.chunked_array([_convert_to_local_time(name, _normalize_array(chunk)) for chunk in chunks])
        columns.append(column)
    return pa.table(columns, table.column_names)


def restore_epoch(instants: pa.Array | pa.ChunkedArray, local_times: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `local_times`, with 1970-01-01 00:00 wherever `instants` is Unix time 0.

    Unix time 0 is a sentinel value for a missing date, and must be recognisable in every time zone.
    """
    return pc.if_else(pc.equal(instants.cast(pa.int64()), 0), pa.scalar(0, local_times.type), local_times)


def _convert_to_local_time(name: str, cells: pa.Array) -> pa.Array:
    """Replace zoned timestamps with their wall-clock time, so that each stays on its local calendar day."""
    if not (types.is_timestamp(cells.type) and cells.type.tz):
        return cells
    try:
        local_times = pc.local_timestamp(cells)
    except pa.ArrowInvalid:
        raise ChurnlabError(
            f"column {name!r} has the time zone {cells.type.tz!r}, which is not in the time zone database. "
            "Export it with a name such as Europe/Berlin, an offset such as +01:00, or no zone.",
            code="unknown-time-zone",
        ) from None
    is_extrapolated = pc.is_in(pc.year(local_times), pa.array(EXTRAPOLATED_YEARS))
    corrected = [value.replace(tzinfo=None) for value in cells.filter(is_extrapolated).to_pylist()]
    local_times = pc.replace_with_mask(local_times, is_extrapolated, pa.array(corrected, local_times.type))
    return restore_epoch(cells, local_times)


def _normalize_array(cells: pa.Array) -> pa.Array:
    dtype = cells.type
    if types.is_large_string(dtype) or types.is_string_view(dtype) or types.is_time(dtype):
        return cells.cast(pa.string())
    if dtype == pa.uuid():
        return pa.array([value and str(UUID(bytes=value)) for value in cells.storage.to_pylist()], pa.string())
    if dtype == pa.bool8():
        return cells.storage.cast(pa.bool_())
    if isinstance(dtype, pa.BaseExtensionType):
        return _normalize_array(cells.storage)
    if types.is_dictionary(dtype):
        return _normalize_array(cells.dictionary).take(cells.indices)
    if types.is_run_end_encoded(dtype):
        return _normalize_array(pc.run_end_decode(cells))
    if dtype in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(dtype):
        return _decode_binary_array(cells)
    if types.is_float16(dtype):
        return cells.cast(pa.float32())
    if types.is_decimal(dtype):
        # Decimals with scale 0 are often ids, with more digits than a float64 represents exactly.
        digits = cells.cast(pa.string())
        return digits if dtype.scale == 0 else digits.cast(pa.float64())
    if types.is_null(dtype) or types.is_nested(dtype) or types.is_interval(dtype):
        return pa.nulls(len(cells), pa.string())
    return cells


def _decode_binary_array(cells: pa.Array) -> pa.Array:
    encoded = cells.cast(pa.binary()).dictionary_encode()
    return pa.array(map(_decode_bytes, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _decode_bytes(value: bytes) -> str:
    """Decode text, which older writers store as binary. Any other value is a key: format it as a UUID or in hex."""
    text = value.decode(errors="surrogateescape")
    if "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == UUID_BYTES else value.hex()
