"""Statistics of a column's cells, from which its format is inferred.

They are accumulated over all batches, so a late row has the same weight as an early one.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from churnlab.data.column_format import ColumnKind, FormatStyle
from churnlab.data.row_batch import Array

MAX_LOW_CARDINALITY = 20  # Heuristic: up to this many distinct values may be the levels of a category.
MAX_AMBIGUOUS_DATES = 400  # This exceeds the number of ambiguous days in a year, so that several years are kept.
NUMBER_SAMPLE_SIZE = 250  # Heuristic: enough values from the start of a batch to detect high cardinality.

# A cell is tagged with a style if it is invalid in the other style.
type CellTag = FormatStyle | Literal["text", "number", "date", "ambiguous number", "ambiguous date"]

STYLES: dict[ColumnKind, tuple[FormatStyle, FormatStyle]] = {
    "numeric": ("point", "comma"),
    "date": ("day-first", "month-first"),
}
AMBIGUOUS_TAGS: dict[ColumnKind, CellTag] = {"numeric": "ambiguous number", "date": "ambiguous date"}


class CellExample(NamedTuple):
    row_index: int
    text: str


@dataclass
class CellStatistics:
    """Counts and bounded samples of the cells in one column."""

    tag_counts: Counter[CellTag] = field(default_factory=Counter)
    examples: dict[CellTag, CellExample] = field(default_factory=dict)  # the first cell with each tag
    number_sample: set[float] = field(default_factory=set)  # see `sample_distinct_numbers`
    text_sample: set[str] = field(default_factory=set)  # at most MAX_LOW_CARDINALITY + 1 distinct values
    unit_counts: Counter[str] = field(default_factory=Counter)
    two_digit_year_counts: Counter[int] = field(default_factory=Counter)
    ambiguous_dates: set[tuple[float, float]] = field(default_factory=set)  # a sample of (day-first, month-first)
    extremes: tuple[float, ...] = ()  # the minimum and maximum of the parsed values

    def merge(self, other: CellStatistics, row_offset: int) -> None:
        """Add, in place, the statistics of a later batch that starts at the row index `row_offset`."""
        self.tag_counts += other.tag_counts
        for tag, example in other.examples.items():
            self.examples.setdefault(tag, CellExample(row_offset + example.row_index, example.text))
        self.number_sample = sample_distinct_numbers(np.array([*self.number_sample, *other.number_sample]))
        self.text_sample = set(sorted(self.text_sample | other.text_sample)[: MAX_LOW_CARDINALITY + 1])
        self.unit_counts = Counter(dict((self.unit_counts + other.unit_counts).most_common(MAX_LOW_CARDINALITY)))
        self.two_digit_year_counts += other.two_digit_year_counts
        self.ambiguous_dates = set(sorted(self.ambiguous_dates | other.ambiguous_dates)[-MAX_AMBIGUOUS_DATES:])
        self.extremes = find_extremes(np.array([*self.extremes, *other.extremes]))

    def get_observed_styles(self, kind: ColumnKind) -> set[FormatStyle]:
        """Return the styles of `kind` that at least one cell requires."""
        return {style for style in STYLES[kind] if self.tag_counts[style]}

    @property
    def has_many_numbers(self) -> bool:
        return len(self.number_sample) > MAX_LOW_CARDINALITY


def find_extremes(values: Array) -> tuple[float, ...]:
    """Return the minimum and the maximum, or an empty tuple if all values are missing."""
    minimum = np.fmin.reduce(values, initial=np.inf)
    return () if minimum == np.inf else (float(minimum), float(np.fmax.reduce(values)))


def sample_distinct_numbers(values: Array) -> set[float]:
    """Return up to MAX_LOW_CARDINALITY distinct numbers from the start of `values`, and its extremes."""
    head = values[:NUMBER_SAMPLE_SIZE]
    if np.isnan(head).any():
        head = values[~np.isnan(values)][:NUMBER_SAMPLE_SIZE]
    return {*sorted(set(head.tolist()))[:MAX_LOW_CARDINALITY], *find_extremes(values)}
