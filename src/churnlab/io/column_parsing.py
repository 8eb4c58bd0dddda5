"""Parsing of one column of one batch into typed values, and into the statistics that type inference uses."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churnlab.data.column_format import FLAG_UNIT, ColumnFormat, ColumnKind
from churnlab.data.name_matching import BOOLEAN_LEVEL_KEYS
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues
from churnlab.io.arrow_types import restore_epoch
from churnlab.io.cell_parsing import DATE, MISSING, MISSING_TOKENS, NUMBER, TEXT, parse_cell
from churnlab.io.column_statistics import (
    AMBIGUOUS_TAGS,
    MAX_LOW_CARDINALITY,
    STYLES,
    CellExample,
    CellStatistics,
    CellTag,
    find_extremes,
    sample_distinct_numbers,
)
from churnlab.io.date_parsing import SECONDS_PER_DAY, convert_numbers_to_days
from churnlab.io.limits import MAX_CELL_BYTES, make_cell_size_error
from churnlab.io.units import get_conversion_factor

PROBE_ROW_COUNT = 64  # Heuristic: a cast is tried on these rows first, since it is slow to fail on a whole batch.
MAX_UNAMBIGUOUS_COUNT = 4  # Heuristic: enough unambiguous cells for a rough estimate of their share.
MAX_EXAMPLE_LENGTH = 40  # An example must fit in a one-line warning.
INT64_BOUND = 2**63
TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
UTC_OFFSET_PATTERN = r"(Z|[-+][0-9]{2}(:?[0-9]{2})?)$"
# A prefilter for cells that may be numbers or dates. It avoids Unicode classes, which take milliseconds to compile on
# every call.
CANDIDATE_PATTERN = r"^([^a-zÀ-ʯͰ-๛ぁ-鿿가-힣]*|[a-z]{1,9}[^a-z0-9]+([a-z]+ )?|usd|eur|gbp|chf|kr|zł ?|฿ ?)[0-9０-９]"


def parse_column(name: str, cells: pa.ChunkedArray, column_format: ColumnFormat) -> tuple[ColumnValues, CellStatistics]:
    """Return the values of `cells` under `column_format`, and the statistics of the cells.

    Numbers and dates (in days since 1970) are float64, with NaN for a missing or unparsed value. The column's `name`
    may state the unit of its unitless numbers.
    """
    parsed: tuple[ColumnValues, CellStatistics] | None = _convert_typed_cells(name, cells, column_format)
    if parsed is None:
        strings = to_strings(cells)
        parsed = _parse_by_cast(strings, column_format) or _parse_by_level(name, to_categorical(strings), column_format)
    values, statistics = parsed
    if isinstance(values, CategoricalArray):
        return values, statistics
    if column_format.kind == "categorical":
        return to_categorical(cells), statistics
    statistics.extremes = find_extremes(values)
    return values, statistics


def to_strings(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `cells` as strings. An integral float, such as an id, becomes 4915100000007 and not 4.9151e+12."""
    if pa.types.is_string(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.float64())
        is_integral = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), float(INT64_BOUND)))
        integers = pc.if_else(is_integral, cells, 0.0).cast(pa.int64(), safe=False)
        return pc.if_else(is_integral, integers.cast(pa.string()), cells.cast(pa.string()))
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # Lists, structs and binary values have no string form.
        return pa.chunked_array([pa.nulls(len(cells), pa.string())])


def to_categorical(cells: pa.ChunkedArray) -> CategoricalArray:
    """Return `cells` as dictionary-encoded strings, in which a null is the empty level."""
    encoded = to_strings(cells).dictionary_encode(null_encoding="encode").combine_chunks()
    levels = encoded.dictionary.fill_null("") if encoded.dictionary.null_count else encoded.dictionary
    if levels.nbytes > MAX_CELL_BYTES and pc.max(pc.binary_length(levels)).as_py() > MAX_CELL_BYTES:
        raise make_cell_size_error()
    return CategoricalArray(encoded.indices.to_numpy(), levels)


def _convert_typed_cells(
    name: str, cells: pa.ChunkedArray, column_format: ColumnFormat
) -> tuple[Array, CellStatistics] | None:
    """Convert cells that are stored as numbers, durations or dates. Return None for any other type."""
    dtype = cells.type
    is_number = pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
    if is_number or (pa.types.is_boolean(dtype) and column_format.kind == "numeric"):
        numbers = _mask_infinities(cells.cast(pa.float64(), safe=False))
        values = convert_numbers_to_days(numbers) if column_format.kind == "date" else numbers
        return values, _summarize_numbers(numbers)
    if pa.types.is_duration(dtype):
        ticks = cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy()
        days = ticks / TICKS_PER_SECOND[dtype.unit] / SECONDS_PER_DAY
        statistics = _summarize_numbers(days)
        statistics.unit_counts["day"] = statistics.tag_counts["number"]
        return days * (get_conversion_factor("day", column_format.unit, name) or np.nan), statistics
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        days, statistics = _convert_timestamps(cells)
        return days if column_format.kind == "date" else np.full(len(days), np.nan), statistics
    return None


def _mask_infinities(numbers: pa.ChunkedArray) -> Array:
    values = numbers.to_numpy()
    is_infinite = np.isinf(values)
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values


def _count_non_missing(values: Array) -> int:
    return len(values) - int(np.count_nonzero(np.isnan(values)))


def _summarize_numbers(values: Array) -> CellStatistics:
    return CellStatistics(
        Counter({"number": _count_non_missing(values)}), number_sample=sample_distinct_numbers(values)
    )


def _convert_timestamps(timestamps: pa.ChunkedArray) -> tuple[Array, CellStatistics]:
    seconds = timestamps.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).cast(pa.float64()).to_numpy()
    days = seconds // SECONDS_PER_DAY + seconds % SECONDS_PER_DAY / SECONDS_PER_DAY
    return days, CellStatistics(Counter({"date": _count_non_missing(days)}))


def _parse_by_cast(cells: pa.ChunkedArray, column_format: ColumnFormat) -> tuple[Array, CellStatistics] | None:
    """Parse unformatted numbers or ISO dates with an Arrow cast, which is the fast path. Return None if it fails."""
    with suppress(pa.ArrowInvalid):
        if column_format.kind == "date":
            return _convert_timestamps(_parse_iso_timestamps(cells))
        if column_format.kind == "numeric":
            return _parse_unformatted_numbers(cells, has_decimal_comma=column_format.style == "comma")
    return None


def _parse_iso_timestamps(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the local times as written. Raise ArrowInvalid unless all cells have a UTC offset, or none has."""

    def cast_cells(zone: str | None) -> pa.ChunkedArray:
        cells[:PROBE_ROW_COUNT].cast(pa.timestamp("us", zone))
        return cells.cast(pa.timestamp("us", zone))

    with suppress(pa.ArrowInvalid):
        return cast_cells(None)
    instants = cast_cells("UTC")
    return restore_epoch(instants, pc.replace_substring_regex(cells, UTC_OFFSET_PATTERN, "").cast(pa.timestamp("us")))


def _parse_unformatted_numbers(cells: pa.ChunkedArray, has_decimal_comma: bool) -> tuple[Array, CellStatistics] | None:
    """Cast `cells` to floats. Return None if they contain a separator that their first rows do not show as decimal."""

    def contains_separator(separator: str) -> bool:
        return bool(pc.any(pc.match_substring(cells, separator)).as_py())

    unambiguous_share = _estimate_unambiguous_share(cells[:PROBE_ROW_COUNT].to_pylist(), has_decimal_comma)
    if has_decimal_comma and contains_separator("."):
        return None
    if not unambiguous_share and contains_separator("," if has_decimal_comma else "."):
        return None
    normalized = pc.replace_substring(cells, ",", ".") if has_decimal_comma else cells
    normalized[:PROBE_ROW_COUNT].cast(pa.float64())
    values = _mask_infinities(normalized.cast(pa.float64()))
    statistics = _summarize_numbers(values)
    style: CellTag = "comma" if has_decimal_comma else "point"
    statistics.tag_counts[style] = ceil(unambiguous_share * statistics.tag_counts["number"])
    return values, statistics


def _estimate_unambiguous_share(texts: list[str | None], has_decimal_comma: bool) -> float:
    """Estimate the share of `texts` that are valid numbers only with the given decimal separator."""
    unambiguous_count = parsed_count = 0
    while parsed_count < len(texts) and unambiguous_count < MAX_UNAMBIGUOUS_COUNT:
        cell = parse_cell(texts[parsed_count] or "")
        unambiguous_count += cell.kind == NUMBER and isnan(cell.first_value if has_decimal_comma else cell.second_value)
        parsed_count += 1
    return unambiguous_count / parsed_count


@dataclass(frozen=True)
class ParsedLevels:
    """The fields of `ParsedCell` for each level of a text column, as arrays of shape (level_count,)."""

    kinds: Array
    first_values: Array
    second_values: Array
    units: Array
    two_digit_years: Array

    @staticmethod
    def from_levels(levels: pa.Array, column_format: ColumnFormat) -> ParsedLevels:
        """Parse each level once, and only if it may be a number or a date."""
        normalized, level_count = pc.utf8_lower(pc.utf8_trim_whitespace(levels)), len(levels)
        kinds = np.where(_to_mask(pc.is_in(normalized, pa.array(MISSING_TOKENS))), MISSING, TEXT)
        first_values, second_values = np.full(level_count, np.nan), np.full(level_count, np.nan)
        units, years = np.full(level_count, "", object), np.full(level_count, None, object)
        indices = np.flatnonzero(_to_mask(pc.match_substring_regex(normalized, CANDIDATE_PATTERN)))
        if indices.size:
            cells = [parse_cell(level, column_format.first_year) for level in levels.take(indices).to_pylist()]
            fields = zip(*cells, strict=True)
            kinds[indices], first_values[indices], second_values[indices], units[indices], years[indices] = fields
        if column_format.unit == FLAG_UNIT:
            for word, digit in BOOLEAN_LEVEL_KEYS.items():
                mask = _to_mask(pc.equal(normalized, word))
                kinds[mask], units[mask] = NUMBER, FLAG_UNIT
                first_values[mask] = second_values[mask] = float(digit)
        return ParsedLevels(kinds, first_values, second_values, units, years)

    def compute_tag_masks(self) -> dict[CellTag, Array]:
        """Return, for each tag, a mask of the levels that have it."""
        masks: dict[CellTag, Array] = {
            "text": self.kinds == TEXT,
            "number": self.kinds == NUMBER,
            "date": self.kinds == DATE,
        }
        masks_by_kind: dict[ColumnKind, Array] = {"numeric": masks["number"], "date": masks["date"]}
        for kind, is_parsed in masks_by_kind.items():
            first_style, second_style = STYLES[kind]
            masks[first_style] = is_parsed & np.isnan(self.second_values)
            masks[second_style] = is_parsed & np.isnan(self.first_values)
            masks[AMBIGUOUS_TAGS[kind]] = is_parsed & (np.abs(self.first_values - self.second_values) > 0)
        return masks


def _to_mask(booleans: pa.Array) -> Array:
    return booleans.to_numpy(zero_copy_only=False)


def _parse_by_level(
    name: str, categorical: CategoricalArray, column_format: ColumnFormat
) -> tuple[ColumnValues, CellStatistics]:
    """Parse each distinct cell in Python. This is the slow path, which handles every supported format."""
    parsed = ParsedLevels.from_levels(categorical.levels, column_format)
    statistics = _summarize_levels(categorical, parsed)
    if column_format.kind == "categorical":
        return categorical, statistics
    preferred, fallback = parsed.first_values, parsed.second_values
    if column_format.style == STYLES[column_format.kind][1]:
        preferred, fallback = fallback, preferred
    values = np.where(np.isnan(preferred), fallback, preferred)
    if column_format.kind == "date":  # A number can encode a date, but a date never encodes a number.
        values = np.where(parsed.kinds == DATE, values, convert_numbers_to_days(values))
    else:
        values[parsed.kinds == DATE] = np.nan
        for unit in statistics.unit_counts:
            values[parsed.units == unit] *= get_conversion_factor(unit, column_format.unit, name) or np.nan
    return values.take(categorical.codes), statistics


def _summarize_levels(categorical: CategoricalArray, parsed: ParsedLevels) -> CellStatistics:
    levels, codes = categorical.levels, categorical.codes
    masks, row_counts = parsed.compute_tag_masks(), np.bincount(codes, minlength=len(levels))
    statistics = CellStatistics(
        number_sample=sample_distinct_numbers(np.fmin(parsed.first_values, parsed.second_values)[masks["number"]]),
        text_sample={str(levels[code]) for code in np.flatnonzero(masks["text"])[: MAX_LOW_CARDINALITY + 1].tolist()},
    )
    is_ambiguous = masks["ambiguous date"]
    days_by_style = np.floor([parsed.first_values[is_ambiguous], parsed.second_values[is_ambiguous]])
    statistics.ambiguous_dates = set(zip(*days_by_style.tolist(), strict=True))
    for tag, mask in masks.items():
        if mask.any():
            code = int(mask.argmax())  # Codes are in order of first appearance.
            statistics.tag_counts[tag] = int(row_counts[mask].sum())
            row_index = int((codes == code).argmax())
            statistics.examples[tag] = CellExample(row_index, str(levels[code])[:MAX_EXAMPLE_LENGTH])
    for code in np.flatnonzero(masks["number"]).tolist():
        if unit := parsed.units[code]:
            statistics.unit_counts[unit] += int(row_counts[code])
    for code in np.flatnonzero(masks["date"]).tolist():
        if (year := parsed.two_digit_years[code]) is not None:
            statistics.two_digit_year_counts[year] += int(row_counts[code])
    return statistics
