"""Parsing of formatted numbers and durations: `1.889,5`, `($12.50)`, `2.5 K`, `18 months`, `3 days 04:30:00`."""

import re
from math import isfinite, isnan, nan
from typing import NamedTuple

from churnlab.io.units import DAYS_PER_UNIT, MAGNITUDE_SUFFIX, METRES_OR_MILLIONS, PERCENT, normalize_unit

CURRENCIES = r"[a-z]{0,2}\$|[€£¥₹₩₽₺₪₫฿]|usd|eur|gbp|chf|[sn][eo]k|dkk|pln|czk|inr|[ac][ua]d|jpy|brl|(?:kr|rs)\.?|zł"
EXPONENTS = {"k": 3, "thousand": 3, "tsd": 3, "m": 6, "mn": 6, "mio": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
# Any other unit must follow a space, so that alphanumeric codes are not parsed as numbers.
UNSPACED_UNITS = r"[kmgt]b|y|yrs?|mos?|wks?|d|days?|h|hrs?|mins?"
NUMBER_PATTERN = re.compile(
    rf"""
    (?P<open>\()? (?P<sign>[-+])? (?:\ ?(?P<currency>{CURRENCIES})\ ?)? (?P<inner_sign>[-(])? \ ?
    (?P<digits>[.,]?\d(?:[\d.,'\ ]*\d)?\.?) (?:e(?P<exponent>[-+]?\d+))?
    (?:\ ?(?P<magnitude>{"|".join(EXPONENTS)})\b\.?)?
    (?:
        \ ?(?:(?P<percent>%)|\+|(?P<trailing_currency>{CURRENCIES}))
        | (?:\ |(?=(?:{UNSPACED_UNITS})$))(?P<unit>[^\W\d]+)
    )?
    (?:\ ?/\ ?(?P<period>[^\W\d]+))? (?P<close>[-)])?
    """,
    re.VERBOSE,
)
ZERO_CENTS_PATTERN = re.compile(r"(?<=\d)[.,]--?(?!\d)")  # The dash in 71.- is not a minus sign.
DECIMAL_POINT_PATTERN = re.compile(r"(\d*|[1-9]\d{0,2}(?:(?:,\d\d)*(?:[,' ]\d{3})+))(\.\d*)?")
DECIMAL_COMMA_PATTERN = re.compile(r"(\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(,\d*)?")

TIME_PATTERN = re.compile(r"(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
COMPONENT_PATTERN = re.compile(r"(-?\d+) ?([a-z]+),? ?")
DURATION_PATTERN = re.compile(rf"(?P<components>(?:{COMPONENT_PATTERN.pattern})+)\+?(?P<time>{TIME_PATTERN.pattern})?")


class ParsedQuantity(NamedTuple):
    """A number under each decimal separator, and its unit. The value is NaN where the text is invalid."""

    point_value: float
    comma_value: float
    unit: str = ""


def parse_quantity(text: str, has_capital_m: bool) -> ParsedQuantity | None:
    """Return the number or duration in the lower-case `text`, or None.

    `has_capital_m` is whether the original text had an upper-case M, which means millions and not metres.
    """
    return _parse_time(text) or _parse_number(text, has_capital_m) or _parse_duration(text)


def _parse_time(text: str) -> ParsedQuantity | None:
    match = TIME_PATTERN.fullmatch(text)
    if not match:
        return None
    hours = sum(float(group or 0) / 60**power for power, group in enumerate(match.groups()))
    return ParsedQuantity(hours, hours, "hour" if match[3] else "")  # 1:30 may be minutes and seconds.


def _parse_duration(text: str) -> ParsedQuantity | None:
    match = DURATION_PATTERN.fullmatch(text)
    if not match:
        return None
    components = [(int(count), normalize_unit(word)) for count, word in COMPONENT_PATTERN.findall(match["components"])]
    time = _parse_time(match["time"] or "")
    if len(components) + bool(time) < 2 or any(unit not in DAYS_PER_UNIT for _, unit in components):
        return None
    days = sum(count * DAYS_PER_UNIT[unit] for count, unit in components)
    if time:
        days += time.point_value / 24
    return ParsedQuantity(days, days, "day")


def _parse_number(text: str, has_capital_m: bool) -> ParsedQuantity | None:
    match = NUMBER_PATTERN.fullmatch(ZERO_CENTS_PATTERN.sub("", text))
    if not match or (match["close"] == ")") != ("(" in text):
        return None
    currency, magnitude = match["currency"] or match["trailing_currency"], match["magnitude"]
    unit = PERCENT if match["percent"] else normalize_unit(currency or match["unit"] or "")
    if magnitude == "b" and not currency and match["digits"].isdigit():
        return None  # 12B is a code, such as a seat number.
    if magnitude == "m" and not (currency or has_capital_m):
        magnitude, unit = None, METRES_OR_MILLIONS  # `infer_column_unit` resolves this from the other cells.
    if match["period"]:
        unit += "/" + normalize_unit(match["period"])

    sign = "-" if match["sign"] == "-" or match["inner_sign"] or match["close"] else ""
    exponent = int(match["exponent"] or 0) + EXPONENTS.get(magnitude, 0)
    point_value = _to_float(sign, DECIMAL_POINT_PATTERN.fullmatch(match["digits"]), exponent)
    comma_value = _to_float(sign, DECIMAL_COMMA_PATTERN.fullmatch(match["digits"]), exponent)
    if match["exponent"] and "." in match["digits"]:
        comma_value = nan
    if isnan(point_value) and isnan(comma_value):
        return None
    return ParsedQuantity(point_value, comma_value, MAGNITUDE_SUFFIX if magnitude and not unit else unit)


def _to_float(sign: str, match: re.Match[str] | None, exponent: int) -> float:
    if not match:
        return nan
    integer_digits, fraction_digits = re.sub(r"\D", "", match[1]), (match[2] or "")[1:]
    value = float(f"{sign}{integer_digits}.{fraction_digits}e{exponent}")
    return value if isfinite(value) else nan
