"""Parsing of a single text cell as a missing value, a number, a date or text.

Each cell is parsed in two styles. The first is a decimal point for numbers and day-first for dates; the second is a
decimal comma and month-first. Most cells are valid in only one style, or have the same value in both. The rest are
ambiguous.
"""

from functools import lru_cache
from math import nan
from typing import NamedTuple

from churnlab.data.column_format import DEFAULT_FIRST_YEAR
from churnlab.data.name_matching import MISSING_LEVELS, normalize_case
from churnlab.io.date_parsing import parse_date
from churnlab.io.number_parsing import parse_quantity

TEXT, MISSING, NUMBER, DATE = range(4)  # The cell kinds are integers so that they fit in a NumPy array.

# In a column of numbers or dates, these are missing values.
MISSING_TOKENS = MISSING_LEVELS | {
    *("na", "n.a.", "none", "nil", "nat", "missing", "-", "--", "?", "."),
    *("0000-00-00", "0000-00-00 00:00:00", "00.00.0000", "00/00/0000"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv"),
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")),
}
MAX_VALUE_LENGTH = 100  # Heuristic: a cell with this many characters is text, and not a number or a date.


class ParsedCell(NamedTuple):
    """A cell's kind, and its value in each style. The value is NaN in a style in which the cell is invalid."""

    kind: int
    first_value: float = nan
    second_value: float = nan
    unit: str = ""
    two_digit_year: int | None = None


@lru_cache(maxsize=1 << 17)
def parse_cell(text: str, first_year: int = DEFAULT_FIRST_YEAR) -> ParsedCell:
    """Return the kind and the values of `text`. A two-digit year lies in the 100 years from `first_year`."""
    if len(text) >= MAX_VALUE_LENGTH:
        return ParsedCell(TEXT)
    # Exports put an apostrophe before a minus sign, so that a spreadsheet does not evaluate the cell as a formula.
    normalized = normalize_case(text).removeprefix("'")
    if normalized in MISSING_TOKENS:
        return ParsedCell(MISSING)
    if quantity := parse_quantity(normalized, has_capital_m="M" in text):
        return ParsedCell(NUMBER, *quantity)
    if date := parse_date(normalized, first_year):
        return ParsedCell(DATE, date.day_first, date.month_first, two_digit_year=date.two_digit_year)
    return ParsedCell(TEXT)
