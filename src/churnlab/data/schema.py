"""The metadata of a dataset: each column's format, role and screening result, and the summary of its split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Final, Literal

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.column_format import ColumnFormat, ColumnKind
from churnlab.data.name_matching import find_column
from churnlab.data.problem_spec import AsOf, LabeledTableSpec, ProblemSpec
from churnlab.data.timeline import Timeline

# A feature's role equals its kind.
Role = Literal["numeric", "categorical", "date", "target", "id", "as_of", "excluded"]

OUTSIDE_FILTER = "outside_filter"  # a column that is 1 for the rows that do not satisfy data.where
SQL_VERSION: Final = 2

SplitMethod = Literal["at random", "by customer", "by date"]


class ExclusionReason(StrEnum):
    """Why a column is used as a feature or excluded."""

    SETTING = auto()
    USABLE = auto()
    EMPTY = auto()
    CONSTANT = auto()
    ROW_NUMBER = auto()
    IDENTIFIER = auto()
    NAMES = auto()
    CONTACT = auto()
    FREE_TEXT = auto()
    PERSON = auto()
    TARGET_LEAKAGE = auto()
    TIME = auto()  # the column is the time index of the rows
    TEMPORAL_LEAKAGE = auto()  # an export shows a later value than a snapshot could have seen


@dataclass(frozen=True)
class ScreeningResult:
    """Why screening gave a column its role."""

    reason: ExclusionReason
    description: str  # for display; code must branch on `reason`
    # The registered detector that fired, if any. In a usable column, it is the one that found a sentinel value.
    detector: str | None = None
    statistic: float | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Column:
    """The metadata of one column."""

    name: str
    format: ColumnFormat
    role: Role
    screening: ScreeningResult
    ambiguity: str | None = None  # why its values must not be used, as when two formats parse them differently

    @property
    def kind(self) -> ColumnKind:
        return self.format.kind

    @property
    def is_feature(self) -> bool:
        return self.role == self.kind


@dataclass(frozen=True)
class Schema:
    """The columns and labels of a dataset, and the counts of the source rows that were dropped or duplicated."""

    columns: list[Column]
    churn_labels: list[str]
    stay_labels: list[str]
    rare_labels: list[str]  # labels of too few customers to be named in a report
    unlabelled_row_count: int
    skipped_row_count: int  # totals, units, notes and repeated headers
    duplicate_row_count: int  # duplicates of an earlier row, other than chance matches
    as_of: AsOf | None = None  # None if the table has no dates
    censored_row_count: int = 0  # dropped, since their outcome was not yet observed
    is_split_by_date: bool = False  # whether split.by_date defaults to the as-of column
    problem: ProblemSpec = field(default_factory=LabeledTableSpec)
    timeline: Timeline | None = None  # of dated records
    sql_transform: SqlTransform | None = None

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def resolve_numeric_column(self, requested: str, setting: str, kinds: Sequence[ColumnKind]) -> str:
        """Return the name of the column that matches `requested`, the value of the option or key `setting`.

        Raise an error unless its kind is in `kinds` and its format is unambiguous.
        """
        name = find_column(requested, self.names, setting)
        column = self.columns[self.names.index(name)]
        if column.kind not in kinds:
            raise ChurnlabError(
                f"{setting} names {name!r}, which is {column.kind}. Expected a {kinds[0]} column.",
                code="wrong-column-type",
            )
        if column.ambiguity:
            raise ChurnlabError(column.ambiguity, code="ambiguous-format")
        return name

    @property
    def date_columns(self) -> list[str]:
        """The names of the date features, which are encoded relative to the as-of date."""
        return [column.name for column in self.columns if column.role == "date"]

    def find_by_role(self, role: Role) -> str | None:
        """Return the name of the first column with `role`, or None."""
        return next((column.name for column in self.columns if column.role == role), None)


@dataclass(frozen=True)
class SqlTransform:
    """The row filter (data.where) and derived columns (features.derived), with the types of their inputs."""

    where: str | None
    derived: dict[str, str]
    formats: dict[str, ColumnFormat] = field(default_factory=dict)  # of the input columns
    levels: dict[str, list[str]] = field(default_factory=dict)  # of the categorical inputs, as seen in training
    # Numeric columns in which each integral value is a BIGINT. Every other number is a DOUBLE.
    integer_columns: list[str] = field(default_factory=list)
    # 1: `//` truncates only integer operands. 2: it always truncates, and a row that fails as BIGINT is retried as
    # DOUBLE. The default is for model files without this field.
    sql_version: Literal[1, 2] = 1


@dataclass(frozen=True)
class SplitSummary:
    """The method and sizes of the train/test split. The field names are keys of findings.json."""

    method: SplitMethod
    rows: int
    churners: int
    customers: int
    training_rows: int
    test_rows: int
    sampled_rows: int
    customers_on_both_sides: int
    data: str  # the table's SHA-256
    fingerprint: str  # equal where two experiments held out the same rows of the same data
