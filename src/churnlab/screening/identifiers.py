"""Detectors for columns that identify a customer without describing them: ids, names, contact details, free text."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnlab.data import lexicon
from churnlab.data.name_matching import to_column_key
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.detectors import Detection, DetectorRegistry, detect_above, detect_at_least, detect_below

CONTACT_PATTERN = re.compile(r"\S+@\S+\.\w+|\+?(?:[-.() ]{0,2}\d){9,15}")  # an e-mail address or a phone number
MAX_INSPECTED_LEVELS = 200  # time budget: the text of later levels is not inspected

# All thresholds are heuristic. The distinct ratio is the number of distinct values per non-missing cell.
MIN_ID_CARDINALITY = 10  # with fewer distinct values, a column is categorical whatever its name
NEARLY_UNIQUE_RATIO = 0.9  # a distinct ratio that allows for a few repeated customers
MIN_REPEATED_ID = 1_000  # counts, such as a number of calls, start lower
MIN_REPEATED_ID_CARDINALITY = 50  # fewer values may be the codes of branches or products
MAX_ROWS_PER_CUSTOMER = 60  # on average: five years of monthly rows
MAX_ROW_NUMBER_STEP, MAX_SORTED_ROW_NUMBER_STEP = 1.5, 5  # range per table row: filtering an export leaves gaps
MIN_LONG_NUMBER_DIGITS = 7  # a local phone number
MIN_VERY_LONG_NUMBER_DIGITS = 10  # billions, which a customer's amounts rarely reach
MAX_SERIAL_RATIO = 1.2  # maximum / minimum: serial numbers share their leading digits, and amounts do not
MIN_NAME_CARDINALITY, MIN_BARE_NAME_CARDINALITY = 5, 20  # a column called just `name` may hold the names of plans
MIN_SENTENCE_SPACES, MIN_SENTENCE_DISTINCT_RATIO = 3, 0.5  # the options of a form also have several words, but repeat
MAX_LEVEL_LENGTH = 60  # mean characters; the names of categories are shorter
MIN_CONTACT_SHARE = 0.5  # a majority of the levels
MIN_CONTACT_DISTINCT_RATIO = 0.2  # separates phone numbers from phone models


def get_entity_rank(name: str) -> int | None:
    """Return the index of the pattern in `lexicon.ENTITIES` that `name` matches, if any. Lower is preferred."""
    return next((rank for rank, pattern in enumerate(lexicon.ENTITIES) if pattern.matches(name)), None)


def is_code_name(name: str) -> bool:
    """Return whether `name` implies that digits in the column are categorical codes, not amounts."""
    patterns = (lexicon.ENTITY_ID, lexicon.GENERIC_ID, lexicon.CODE_SUFFIX, lexicon.POSTCODE, lexicon.POSTCODE_SUFFIX)
    return any(pattern.matches(name) for pattern in patterns)


def is_id_name(name: str) -> bool:
    """Return whether `name` suggests an id or a person's name."""
    patterns = (lexicon.ID_SUFFIX, lexicon.PERSON_NAME, lexicon.GENERIC_ID, *lexicon.ENTITIES)
    return any(pattern.matches(name) for pattern in patterns)


@dataclass(frozen=True)
class IntegerSample:
    """The non-missing values of a sampled integer column, in row order."""

    name: str
    values: Array
    distinct_count: int
    table_row_count: int

    @property
    def distinct_ratio(self) -> float:
        return self.distinct_count / len(self.values)

    @property
    def is_unique(self) -> bool:
        return self.distinct_count == len(self.values)


@dataclass(frozen=True)
class TextSample:
    """The non-missing levels of a sampled text column."""

    name: str
    levels: list[str]
    non_missing_count: int

    @property
    def distinct_ratio(self) -> float:
        return len(self.levels) / max(self.non_missing_count, 1)

    @property
    def has_many_levels(self) -> bool:
        return len(self.levels) >= MIN_ID_CARDINALITY

    @cached_property
    def inspected_levels(self) -> list[str]:
        return self.levels[:MAX_INSPECTED_LEVELS]


INTEGER_ID_DETECTORS = DetectorRegistry[IntegerSample]()
TEXT_ID_DETECTORS = DetectorRegistry[TextSample]()


def detect_identifier(name: str, values: ColumnValues, table_row_count: int) -> ScreeningResult | None:
    """Return why the column is an identifier, or None.

    `values` are a sample of the `table_row_count` rows. Equivalent levels of text must already be merged.
    """
    if isinstance(values, CategoricalArray):
        non_missing_count = sum(count for _, level, count in values.iter_level_counts() if level)
        return TEXT_ID_DETECTORS.run(TextSample(name, list(filter(None, values.levels)), non_missing_count))
    numbers = values[~np.isnan(values)]
    if (numbers % 1).any() or (distinct_count := len(np.unique(numbers))) < MIN_ID_CARDINALITY:
        return None
    return INTEGER_ID_DETECTORS.run(IntegerSample(name, numbers, distinct_count, table_row_count))


@INTEGER_ID_DETECTORS.register(
    "repeated_numeric_id", ExclusionReason.IDENTIFIER, "an identifier: named as one, with many long numbers"
)
def _detect_repeated_numeric_id(column: IntegerSample) -> Detection | None:
    """The statistic is the number of distinct values."""
    repeats = column.distinct_ratio < NEARLY_UNIQUE_RATIO
    if not (repeats and column.values.min() >= MIN_REPEATED_ID and is_id_name(column.name)):
        return None
    min_distinct_count = max(MIN_REPEATED_ID_CARDINALITY, len(column.values) / MAX_ROWS_PER_CUSTOMER)
    return detect_at_least(column.distinct_count, min_distinct_count)


@INTEGER_ID_DETECTORS.register("row_number", ExclusionReason.ROW_NUMBER, "a row number")
def _detect_row_number(column: IntegerSample) -> Detection | None:
    """The statistic is the range of the values per table row."""
    if not column.is_unique:
        return None
    max_step = MAX_SORTED_ROW_NUMBER_STEP if (np.diff(column.values) > 0).all() else MAX_ROW_NUMBER_STEP
    return detect_below(np.ptp(column.values) / column.table_row_count, max_step)


@INTEGER_ID_DETECTORS.register(
    "named_numeric_id",
    ExclusionReason.IDENTIFIER,
    "an identifier or phone number: named as one, and nearly every row has its own",
)
def _detect_named_numeric_id(column: IntegerSample) -> Detection | None:
    """The statistic is the distinct ratio."""
    is_long = _count_digits(column.values.max()) >= MIN_LONG_NUMBER_DIGITS
    is_phone_number = is_long and lexicon.PERSONAL_DATA_SUFFIX.matches(column.name)
    if not (is_phone_number or is_id_name(column.name) or lexicon.ROW_INDEX.matches(column.name)):
        return None
    return detect_at_least(column.distinct_ratio, NEARLY_UNIQUE_RATIO)


@INTEGER_ID_DETECTORS.register(
    "serial_number", ExclusionReason.IDENTIFIER, "an identifier: long numbers of one length, each used once"
)
def _detect_serial_number(column: IntegerSample) -> Detection | None:
    """The statistic is the number of digits. Fewer suffice if the values share their leading digits."""
    low, high = column.values.min(), column.values.max()
    if not column.is_unique or _count_digits(low) != _count_digits(high):
        return None
    min_digit_count = MIN_LONG_NUMBER_DIGITS if high < MAX_SERIAL_RATIO * low else MIN_VERY_LONG_NUMBER_DIGITS
    return detect_at_least(_count_digits(low), min_digit_count)


def _count_digits(number: float) -> int:
    """Return the number of digits of a positive integer, and 0 for any other."""
    return len(str(int(number))) if number > 0 else 0


@TEXT_ID_DETECTORS.register("person_name", ExclusionReason.NAMES, "people's names")
def _detect_person_name(column: TextSample) -> Detection | None:
    """The statistic is the number of levels."""
    if not lexicon.PERSON_NAME.matches(column.name):
        return None
    is_bare_name = to_column_key(column.name) == "name"
    return detect_at_least(len(column.levels), MIN_BARE_NAME_CARDINALITY if is_bare_name else MIN_NAME_CARDINALITY)


@TEXT_ID_DETECTORS.register("sentences", ExclusionReason.FREE_TEXT, "free text")
def _detect_sentences(column: TextSample) -> Detection | None:
    """The statistic is the mean number of spaces in a level."""
    if not column.has_many_levels or column.distinct_ratio <= MIN_SENTENCE_DISTINCT_RATIO:
        return None
    return detect_at_least(np.mean([level.count(" ") for level in column.inspected_levels]), MIN_SENTENCE_SPACES)


@TEXT_ID_DETECTORS.register("long_text", ExclusionReason.FREE_TEXT, "free text")
def _detect_long_text(column: TextSample) -> Detection | None:
    """The statistic is the mean length of a level."""
    if not column.has_many_levels:
        return None
    return detect_above(np.mean([len(level) for level in column.inspected_levels]), MAX_LEVEL_LENGTH)


@TEXT_ID_DETECTORS.register("contact_values", ExclusionReason.CONTACT, "contact details")
def _detect_contact_values(column: TextSample) -> Detection | None:
    """The statistic is the share of the levels that are e-mail addresses or phone numbers."""
    if not column.has_many_levels or not (lexicon.PERSONAL_DATA_SUFFIX.matches(column.name) or "@" in column.levels[0]):
        return None
    is_contact = [bool(CONTACT_PATTERN.fullmatch(level)) for level in column.inspected_levels]
    return detect_above(np.mean(is_contact), MIN_CONTACT_SHARE)


@TEXT_ID_DETECTORS.register("named_contact", ExclusionReason.CONTACT, "contact details")
def _detect_named_contact(column: TextSample) -> Detection | None:
    """The statistic is the distinct ratio."""
    is_named = lexicon.PERSONAL_DATA_SUFFIX.matches(column.name) and not to_column_key(column.name).endswith("name")
    if not (column.has_many_levels and is_named):
        return None
    return detect_above(column.distinct_ratio, MIN_CONTACT_DISTINCT_RATIO)


@TEXT_ID_DETECTORS.register(
    "unique_text", ExclusionReason.IDENTIFIER, "an identifier or a name: nearly every row has its own"
)
def _detect_unique_text(column: TextSample) -> Detection | None:
    """The statistic is the distinct ratio."""
    return detect_above(column.distinct_ratio, NEARLY_UNIQUE_RATIO) if column.has_many_levels else None
