"""Normalisation and conversion of units, as in `18 months`, `$70/mo` and `12%`."""

import re
from collections import Counter

from churnlab.data.column_format import FLAG_UNIT, FRACTION_UNIT
from churnlab.data.name_matching import split_words
from churnlab.data.row_batch import find_mode

PERCENT = "%"
MAGNITUDE_SUFFIX = "K or M"  # The parser has already applied the suffix to the value.
METRES_OR_MILLIONS = "m"

DAYS_PER_UNIT = {"second": 1 / 86400, "minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7}
DAYS_PER_UNIT |= {"month": 365.25 / 12, "quarter": 365.25 / 4, "year": 365.25}
# Units are convertible within a dimension. Each value is the unit's size in that dimension's base unit.
DIMENSIONS: list[dict[str, float]] = [
    DAYS_PER_UNIT,
    {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {"km": 1000, "mile": 1609.344},
    {"kg": 1000, "lb": 453.59237},
    {"cent": 1.0, "pence": 1.0},  # As a dimension, these are never treated as equal to unitless amounts.
]

UNIT_ALIASES = {
    "second": r"s|secs?|seconds?|sekunden?",
    "minute": r"mins?|minut[eo]s?|minuten",
    "hour": r"h|hrs?|hours?|hourly|std|stunden?|heures?|horas?",
    "day": r"d|days?|daily|tagen?|tag|jours?|d[ií]as?|dag(en)?",
    "week": r"w|wks?|weeks?|weekly|wochen?|semaines?|semanas?",
    "month": r"mos?|mons?|mths?|months?|monthly|monate?n?|mois|mes(es)?|maand(en)?",
    "quarter": r"quarters?|quarterly",
    "year": r"y|yrs?|years?|yearly|annual|jahre?n?|ans?|années?|años?|jaar",
    "mile": r"mi|miles?",
    "lb": r"lbs?",
    PERCENT: r"percent|pct",
    "$": r"[a-z]{0,2}\$|usd|cad|aud|brl|dollars?",
    "€": r"eur|euros?",
    "£": r"gbp",
    "¥": r"jpy",
    "₹": r"inr|rs\.?",
    "kr": r"kr\.|sek|nok|dkk",
    "zł": r"pln",
}
UNIT_PATTERNS = {unit: re.compile(pattern) for unit, pattern in UNIT_ALIASES.items()}


def normalize_unit(word: str) -> str:
    """Return the canonical name of the lower-case `word`: "yrs" and "jahre" give "year"."""
    return next((unit for unit, pattern in UNIT_PATTERNS.items() if pattern.fullmatch(word)), word.removesuffix("s"))


def infer_column_unit(unit_counts: Counter[str], number_count: int) -> str:
    """Return the most frequent unit in a column, or "". `number_count` includes its unitless numbers."""
    explicit_counts = {unit: count for unit, count in unit_counts.items() if unit not in (MAGNITUDE_SUFFIX, FLAG_UNIT)}
    if set(explicit_counts) == {METRES_OR_MILLIONS} and explicit_counts[METRES_OR_MILLIONS] < number_count:
        return MAGNITUDE_SUFFIX  # 1.2m is millions in a column that also has 500k or 350000.
    return find_mode(explicit_counts) if explicit_counts else ""


def get_conversion_factor(unit: str, target_unit: str, column_name: str) -> float | None:
    """Return the factor that converts a value in `unit` to `target_unit`, or None if it cannot be determined.

    Either may be a rate, such as "$/month". If `target_unit` is empty, `column_name` may state it.
    """
    special_factors = {(PERCENT, FRACTION_UNIT): 0.01, (METRES_OR_MILLIONS, MAGNITUDE_SUFFIX): 1e6}
    if (unit, target_unit) in special_factors:
        return special_factors[unit, target_unit]
    if unit == MAGNITUDE_SUFFIX:
        return None if target_unit in DAYS_PER_UNIT else 1.0  # In a column of years, 6M may be months.
    if target_unit in (FRACTION_UNIT, FLAG_UNIT, MAGNITUDE_SUFFIX):
        target_unit = ""
    measure, _, period = unit.partition("/")
    target_measure, _, target_period = target_unit.partition("/")
    numerator = _get_unit_ratio(measure, target_measure, column_name)
    denominator = _get_unit_ratio(period, target_period, column_name)
    return numerator / denominator if numerator and denominator else None


def _get_unit_ratio(unit: str, target_unit: str, column_name: str) -> float | None:
    if not unit or unit == target_unit:
        return 1.0
    dimension = next((dimension for dimension in DIMENSIONS if unit in dimension), None)
    if dimension is None:
        # The unitless numbers in a column of dollars or calls are assumed to have that unit too.
        return None if target_unit else 1.0
    if not target_unit:  # Unitless numbers may be months or years, unless the column's name states which.
        units_in_name = [word for word in map(normalize_unit, split_words(column_name)) if word in dimension]
        target_unit = units_in_name[-1] if units_in_name else ""
    return dimension[unit] / dimension[target_unit] if target_unit in dimension else None
