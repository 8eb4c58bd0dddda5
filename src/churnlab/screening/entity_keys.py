"""Finding the entity keys: the columns that distinguish customers, and the one that is the id in a call list."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churnlab.data import lexicon
from churnlab.data.name_matching import to_column_key
from churnlab.data.row_batch import Array, CategoricalArray, ColumnValues, RowBatch
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.duplicates import compute_collision_probability, count_equal_pairs
from churnlab.screening.identifiers import (
    MAX_INSPECTED_LEVELS,
    MAX_SERIAL_RATIO,
    MIN_ID_CARDINALITY,
    NEARLY_UNIQUE_RATIO,
    get_entity_rank,
    is_code_name,
    is_id_name,
)

SERIAL_PATTERN = re.compile(r"[A-Za-z]*[-_ ]?\d{3,}|[0-9a-f-]{16,}|[a-z]+_[A-Za-z0-9]{8,}")
PERSONAL_REASONS = {ExclusionReason.IDENTIFIER, ExclusionReason.CONTACT}
ID_REASONS = {ExclusionReason.ROW_NUMBER, *PERSONAL_REASONS}
NON_KEY_REASONS = {ExclusionReason.EMPTY, ExclusionReason.CONSTANT, ExclusionReason.FREE_TEXT}
UNNAMED_RANK = len(lexicon.ENTITIES)

# All thresholds are heuristic.
MIN_NON_MISSING_SHARE = 0.5  # a key is present in most rows
MIN_UNNAMED_UNIQUE_RATIO = 0.99  # distinct values per non-missing cell, for an id whose name is no evidence
MIN_ENTITY_COUNT = 30  # with fewer values, only the name or the periods can show that they are customers
MAX_SERIAL_STEP = 1.5  # range per distinct value, for consecutive numbers with a few gaps
MAX_ROWS_PER_ENTITY = 25  # on average, unless the name or the periods are conclusive
MAX_ROWS_PER_NAMED_ID = 200  # the same, for a column such as `customer_id`
MAX_ENTITY_SHARE = 0.05  # of the rows; a more frequent value is a status or a category
MIN_PAIR_COUNT, MIN_PAIRS_PER_ROW = 20, 0.1  # pairs of rows with one value, to distinguish a pattern from chance
MAX_VIOLATION_RATE = 0.05  # of a constraint that a key satisfies apart from data errors
MAX_COLLISION_PROBABILITY = 0.6  # a nearly constant column agrees within any groups
MIN_DEPENDENT_COLUMN_COUNT = 2  # a category may determine one other column, as a plan determines its price
MIN_FULL_NAME_SHARE, MIN_LENIENT_FULL_NAME_SHARE = 0.8, 0.4  # of the levels


@dataclass(frozen=True, eq=False)
class KeyCandidate:
    """One sampled column, with the reason for which screening excluded it, if any."""

    name: str
    values: ColumnValues
    reason: ExclusionReason | None

    @cached_property
    def codes(self) -> Array:
        """An integer for each distinct value, and -1 for a missing value."""
        if isinstance(self.values, CategoricalArray):
            missing_code = self.values.levels.index("") if "" in self.values.levels else -1
            return np.where(self.values.codes == missing_code, -1, self.values.codes.astype(np.intp))
        return np.where(np.isnan(self.values), -1, np.unique(self.values, return_inverse=True)[1])

    @cached_property
    def non_missing_count(self) -> int:
        return int(np.count_nonzero(self.codes >= 0))

    @cached_property
    def distinct_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes + 1)[1:]))

    @cached_property
    def rank(self) -> int:
        """The lower it is, the more specifically the name denotes the customer."""
        rank = get_entity_rank(self.name)
        return UNNAMED_RANK if rank is None else rank

    @property
    def can_be_key(self) -> bool:
        is_number = not isinstance(self.values, CategoricalArray)
        if self.reason in NON_KEY_REASONS or (is_number and self.reason not in ID_REASONS and not self._is_serial()):
            return False
        is_present = self.non_missing_count > MIN_NON_MISSING_SHARE * len(self.codes)
        return is_present and self.distinct_count >= MIN_ID_CARDINALITY

    @property
    def has_repeats(self) -> bool:
        return self.distinct_count < self.non_missing_count

    def _is_serial(self) -> bool:
        """Return whether the values are integers that are named as ids, consecutive, or share their leading digits."""
        assert not isinstance(self.values, CategoricalArray)
        numbers = self.values[~np.isnan(self.values)]
        is_quantity = lexicon.TIME_INDEX.matches(self.name) or lexicon.AMOUNT.matches(self.name)
        if is_quantity or not numbers.size or (numbers % 1).any():
            return False
        low, high = numbers.min(), numbers.max()
        is_narrow = high - low < MAX_SERIAL_STEP * self.distinct_count or high < MAX_SERIAL_RATIO * low
        return (is_narrow and self.distinct_count >= MIN_ENTITY_COUNT) or is_id_name(self.name)


@dataclass(frozen=True)
class EntityKeys:
    """The customer id column, if any, and the keys of customers with several rows, in order of preference."""

    id: str | None
    repeating: list[str]


def find_entity_keys(
    sample: RowBatch, results: Mapping[str, ScreeningResult | None], dates: Collection[str]
) -> EntityKeys:
    """Return the entity keys among the columns that have an entry in `results`.

    `dates` names the date columns. Equivalent levels of text in `sample` must already be merged.
    """
    columns = [
        KeyCandidate(name, sample.columns[name], result.reason if result else None) for name, result in results.items()
    ]
    periods = [column for column in columns if column.name in dates or lexicon.TIME_INDEX.matches(column.name)]
    candidates = [column for column in columns if column.name not in dates and column.can_be_key]
    unique = sorted(filter(_is_unique_id, candidates), key=_get_sort_key)
    # If every row has a different customer id, the id of a manager or of an account does not identify customers.
    best_unique_rank = min((key.rank for key in unique), default=UNNAMED_RANK)

    repeated = [key for key in candidates if key.has_repeats and not lexicon.LOCATION.matches(key.name)]
    periodic = [
        key for key in repeated if any(_is_unique_per_period(key, period) for period in periods if period is not key)
    ]
    others = [key for key in repeated if key not in periodic and key.rank <= best_unique_rank]
    personal = [key for key in others if _identifies_people(key, columns, sample.label)]
    repeating = sorted([*periodic, *personal], key=_get_sort_key)

    # A unique id may only number the rows, but only a column that conclusively identifies the customer overrides it.
    conclusive = [key for key in repeating if key in periodic or key.rank < best_unique_rank]
    customer_ids = [key for key in unique if key.rank == 0]
    ranked = sorted([*customer_ids, *conclusive], key=_get_sort_key) or unique or repeating
    return EntityKeys(ranked[0].name if ranked else None, [key.name for key in repeating])


def _is_unique_id(key: KeyCandidate) -> bool:
    is_named = key.rank < UNNAMED_RANK or lexicon.GENERIC_ID.matches(key.name)
    min_ratio = NEARLY_UNIQUE_RATIO if is_named else MIN_UNNAMED_UNIQUE_RATIO
    return key.reason in ID_REASONS and key.distinct_count > min_ratio * key.non_missing_count


def _get_sort_key(key: KeyCandidate) -> tuple[object, ...]:
    """Lowest is best. A number is a better id than a name, which two people may share."""
    return (
        key.reason == ExclusionReason.NAMES,
        key.rank,
        not lexicon.GENERIC_ID.matches(key.name),
        not is_code_name(key.name),
        key.reason == ExclusionReason.ROW_NUMBER,
        -key.distinct_count,
        to_column_key(key.name),
    )


def _is_unique_per_period(key: KeyCandidate, period: KeyCandidate) -> bool:
    """Return whether a value hardly ever recurs within a period, although by chance it often would."""
    is_present = key.codes >= 0
    codes, periods = key.codes[is_present], period.codes[is_present] + 1
    expected_count = count_equal_pairs(codes) * compute_collision_probability(periods)
    observed_count = count_equal_pairs(codes * (periods.max() + 1) + periods)
    return expected_count > MIN_PAIR_COUNT and observed_count < MAX_VIOLATION_RATE * expected_count


def _identifies_people(key: KeyCandidate, columns: list[KeyCandidate], label: Array) -> bool:
    """Decide by the name, by the format of the values, or by the similarity of the rows that share a value."""
    is_named_entity = key.rank < UNNAMED_RANK
    if is_named_entity and is_code_name(key.name):
        return key.distinct_count >= key.non_missing_count / MAX_ROWS_PER_NAMED_ID
    min_distinct_count = max(MIN_ENTITY_COUNT, key.non_missing_count / MAX_ROWS_PER_ENTITY)
    if key.distinct_count < min_distinct_count or lexicon.SHARED_ENTITY.matches(key.name):
        return False
    if key.reason in PERSONAL_REASONS or is_named_entity:
        return True
    if isinstance(key.values, CategoricalArray):
        levels = [level for level in key.values.levels[:MAX_INSPECTED_LEVELS] if level]
        are_serials = all(SERIAL_PATTERN.fullmatch(level) and not level.isdigit() for level in levels)
        is_named_id = is_id_name(key.name) and key.reason != ExclusionReason.NAMES
        if are_serials or is_named_id or _are_full_names(levels, MIN_FULL_NAME_SHARE, MIN_ID_CARDINALITY):
            return True
    return _has_functional_dependencies(key, columns, label)


def _are_full_names(levels: list[str], min_share: float, min_distinct_count: int) -> bool:
    """A full name has two or three capitalised words. Both the first and the last must vary, unlike in `Store 12`."""
    word_lists = [level.replace(",", " ").split() for level in levels]
    names = [words for words in word_lists if len(words) in (2, 3) and words[0][0].isupper() and words[-1][0].isupper()]
    first_names, last_names = {name[0] for name in names}, {name[-1] for name in names}
    return len(names) > min_share * len(levels) and min(len(first_names), len(last_names)) >= min_distinct_count


def contains_full_names(levels: list[str]) -> bool:
    """Return whether a few `levels` are full names, also beside values such as `unassigned`.

    This lenient test is for callers in which a false negative would publish names.
    """
    return _are_full_names(levels, MIN_LENIENT_FULL_NAME_SHARE, min_distinct_count=2)


def _has_functional_dependencies(key: KeyCandidate, columns: list[KeyCandidate], label: Array) -> bool:
    """Return whether rows that share a value of `key` nearly always share their label, or several varying columns."""
    order = np.argsort(key.codes, kind="stable")
    earlier, later = order[:-1], order[1:]
    is_pair = (key.codes[earlier] == key.codes[later]) & (key.codes[earlier] >= 0)
    earlier, later = earlier[is_pair], later[is_pair]
    if len(earlier) < max(MIN_PAIR_COUNT, MIN_PAIRS_PER_ROW * key.non_missing_count):
        return False
    if np.bincount(key.codes[key.codes >= 0]).max() > MAX_ENTITY_SHARE * key.non_missing_count:
        return False

    def compute_violation_rate(codes: Array) -> float:
        return float(np.mean(codes[earlier] != codes[later]))

    if compute_violation_rate(label) < MAX_VIOLATION_RATE * (1 - compute_collision_probability(label)):
        return True
    if not isinstance(key.values, CategoricalArray):  # an age also determines its bin and the year of birth
        return False
    dependent_count = sum(
        compute_violation_rate(column.codes) < MAX_VIOLATION_RATE
        and compute_collision_probability(column.codes) < MAX_COLLISION_PROBABILITY
        for column in columns
        if column is not key
    )
    return dependent_count >= MIN_DEPENDENT_COLUMN_COUNT
