"""Parsing of dates and timestamps into fractional days since 1970-01-01."""

import re
from collections import Counter
from collections.abc import Collection
from datetime import date
from math import isnan, nan, tau
from typing import NamedTuple

import numpy as np

from churnlab.data import lexicon
from churnlab.data.column_format import DEFAULT_FIRST_YEAR, FormatStyle
from churnlab.data.row_batch import Array

# English, German, French, Spanish and Dutch. A prefix of at least three letters also matches.
MONTH_NAMES = [
    "january januari janvier enero",
    "february februari février febrero",
    "march märz mars marzo maart mrt",
    "april avril abril",
    "may mai mayo mei",
    "june junio juin",
    "july julio juillet",
    "augustus août agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
]
DATE_PATTERN = re.compile(
    r"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<left>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? (?:[-/.,\ ]+|(?<=\d)(?=[a-z]{3}\d))
    (?P<middle>\d{1,4}|[a-zäéû]{3,10}) (?:st|nd|rd|th)? (?:(?:[-/.,\ ]+|(?<=[a-z]))(?P<right>\d{1,4}))?
    (?:
        (?:t|,?\ ) (?P<hour>\d\d?):(?P<minute>\d\d) (?::(?P<second>\d\d)(?:[.,]\d+)?)? \ ?(?P<meridiem>[ap]m)?
        \ ?(?:z|utc|[a-z]{2,3}t)? (?:(?P<offset_sign>[-+])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?
    )?
    """,
    re.VERBOSE,
)
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
SECONDS_PER_DAY = 86_400

# The disjoint ranges of numbers that may encode dates. Each covers the years in which customer records are plausible.
EXCEL_SERIAL_RANGE = 7e3, 7e4  # 1919 to 2091
YYYYMMDD_RANGE = 19e6, 21.1e6  # 1900 to 2109
UNIX_SECONDS_RANGE = 1e8, 5e9  # 1973 to 2128
UNIX_MILLISECONDS_RANGE = 1e11, 5e12
EXCEL_EPOCH_SERIAL = 25_569  # 1970-01-01
MAX_EXCEL_SERIAL, MAX_YYYYMMDD = 2_958_465, 99_991_231  # 9999-12-31, a sentinel value for "never"

MIN_MEAN_BIRTH_YEAR = 1925  # Heuristic: no customer base has an earlier mean year of birth.
# Heuristic: the years from the mean birth to the latest. The oldest customers are further from the mean than that.
LATEST_BIRTH_OFFSETS = range(35, 50)


class ParsedDate(NamedTuple):
    """Days since 1970 in each field order. The value is NaN in an order in which the text is invalid."""

    day_first: float
    month_first: float
    two_digit_year: int | None  # None if the year has four digits


def parse_date(text: str, first_year: int) -> ParsedDate | None:
    """Return the date in the lower-case `text`, or None. A two-digit year lies in the 100 years from `first_year`."""
    match = DATE_PATTERN.fullmatch(text)
    if not match:
        return None
    left, middle, right = match["left"], match["middle"], match["right"]
    if left.isdigit() and len(left) == 4:  # 2024-01-31 or 2024-01
        year, month_day_pairs = left, [(middle, right or "1")]
    elif right is None:  # Jan 24 or 01/2024
        year, month_day_pairs = middle, [(left, "1")]
        if len(year) != 4 and not left.isalpha():
            return None
    elif left.isalpha():
        year, month_day_pairs = right, [(left, middle)]
    elif middle.isalpha():
        year, month_day_pairs = right, [(middle, left)]
    else:
        year, month_day_pairs = right, [(middle, left), (left, middle)]
    if not year.isdigit() or len(year) not in (2, 4):
        return None

    two_digit_year = int(year) if len(year) == 2 else None
    full_year = int(year) if two_digit_year is None else first_year + (two_digit_year - first_year) % 100
    days = [_add_local_time(_to_epoch_day(full_year, month, day), match) for month, day in month_day_pairs]
    return None if all(map(isnan, days)) else ParsedDate(days[0], days[-1], two_digit_year)


def _to_epoch_day(year: int, month: str, day: str) -> float:
    month_numbers = [number for number, names in enumerate(MONTH_NAMES, 1) if f" {month}" in f" {names}"]
    try:
        return date(year, month_numbers[0] if month_numbers else int(month), int(day)).toordinal() - EPOCH_ORDINAL
    except ValueError:
        return nan


def _add_local_time(day: float, match: re.Match[str]) -> float:
    """Add the time as written, as a fraction of a day. The UTC offset only identifies Unix time 0, a sentinel value."""
    hour, minute, second = (int(match[group] or 0) for group in ("hour", "minute", "second"))
    if match["meridiem"]:
        hour = hour % 12 + (12 if match["meridiem"] == "pm" else 0)
    offset_minutes = 60 * int(match["offset_hours"] or 0) + int(match["offset_minutes"] or 0)
    offset_seconds = 60 * (-offset_minutes if match["offset_sign"] == "-" else offset_minutes)
    seconds = 3600 * hour + 60 * minute + second
    return 0.0 if day * SECONDS_PER_DAY + seconds == offset_seconds else day + seconds / SECONDS_PER_DAY


def infer_first_year(column_name: str, two_digit_year_counts: Counter[int]) -> int:
    """Return the first year of the 100-year window that contains a column's two-digit years.

    The default window applies unless the column holds dates of birth, which are recognised by `column_name`, or by
    years in both the 40s and the 50s. Their window ends at the least frequent year in LATEST_BIRTH_OFFSETS after the
    mean, or in the current year if that is earlier.
    """
    decades = {year // 10 for year in two_digit_year_counts}
    if not two_digit_year_counts or not (lexicon.BIRTH.matches(column_name) or {4, 5} <= decades):
        return DEFAULT_FIRST_YEAR
    # Two-digit years wrap around, so this is their circular mean: arg(Σ count · exp(2πi · year / 100)).
    resultant = sum(count * np.exp(1j * tau * year / 100) for year, count in sorted(two_digit_year_counts.items()))
    circular_mean = round(np.angle(resultant) * 100 / tau)
    mean_year = MIN_MEAN_BIRTH_YEAR + (circular_mean - MIN_MEAN_BIRTH_YEAR) % 100
    candidates = [mean_year + offset for offset in LATEST_BIRTH_OFFSETS]
    last_year = min(candidates, key=lambda year: two_digit_year_counts[year % 100])
    return min(last_year, date.today().year) - 99


def infer_monthly_date_style(ambiguous_dates: Collection[tuple[float, float]]) -> FormatStyle | None:
    """Return the style in which every date is the first of a month, if the other gives only Januaries of several years.

    `ambiguous_dates` holds (day-first, month-first) pairs of days since 1970.
    """
    if not ambiguous_dates:
        return None
    days = np.array(list(ambiguous_dates)).astype("datetime64[D]")
    are_month_starts = (days == days.astype("datetime64[M]")).all(axis=0)
    if are_month_starts.sum() != 1 or len(np.unique(days.astype("datetime64[Y]"))) < 2:
        return None
    return "day-first" if are_month_starts[0] else "month-first"


def convert_numbers_to_days(values: Array) -> Array:
    """Return Excel serials, YYYYMMDD numbers and Unix times (s or ms) as days since 1970, and NaN for other values."""

    def is_within(bounds: tuple[float, float]) -> Array:
        return (bounds[0] <= values) & (values < bounds[1])

    is_excel_serial = is_within(EXCEL_SERIAL_RANGE) | (values == MAX_EXCEL_SERIAL)
    is_yyyymmdd = is_within(YYYYMMDD_RANGE) | (values == MAX_YYYYMMDD)
    digits = np.where(is_yyyymmdd, values, 19700101).astype(np.int64)
    year, month, day = digits // 10_000, digits // 100 % 100, digits % 100
    month_start = (12 * (year - 1970) + month - 1).astype("datetime64[M]").astype("datetime64[D]")
    return np.select(
        [is_excel_serial, is_yyyymmdd, is_within(UNIX_SECONDS_RANGE), is_within(UNIX_MILLISECONDS_RANGE)],
        [
            values - EXCEL_EPOCH_SERIAL,
            month_start.astype(np.int64) + day - 1,
            values / SECONDS_PER_DAY,
            values / (1000 * SECONDS_PER_DAY),
        ],
        np.nan,
    )
