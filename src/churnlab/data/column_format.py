"""The format in which a column's values are written."""

from dataclasses import dataclass
from typing import Literal

ColumnKind = Literal["numeric", "categorical", "date"]
FormatStyle = Literal["point", "comma", "day-first", "month-first"]

DEFAULT_FIRST_YEAR = 1950  # the common convention that two-digit years mean 1950 to 2049
# Implicit units, which are inferred from the values and appear in no cell.
FRACTION_UNIT = "fraction"  # bare numbers within ±1, among which 12% is 0.12
FLAG_UNIT = "yes or no"  # only 0 and 1, among which Yes is 1


@dataclass(frozen=True)
class ColumnFormat:
    """How a column's cells are parsed. The model stores it, so that scoring parses as training did."""

    kind: ColumnKind
    style: FormatStyle | None = None  # disambiguates 1,234 or 01/02/2024; None if the table gave no evidence
    unit: str = ""  # cells in other units are converted to this one
    first_year: int = DEFAULT_FIRST_YEAR  # two-digit years lie in the hundred years from this one
    sentinels: tuple[float, ...] = ()  # numbers that encode a missing value
