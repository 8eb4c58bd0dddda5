"""The stored specification of each problem type: all that is needed to build a scoring set as training was built.

A day is a number of days since 1970. The behaviour of each type is in the package `datasets`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from churnlab.data.column_format import ColumnFormat
from churnlab.data.feature_spec import MONTH_DAYS, QUARTER_DAYS, Aggregation, FeatureSpec

MIN_ACTIVE_DAYS = 365  # after a purchase; a year covers seasonal buyers
REPEAT_WINDOW_HORIZONS = 2  # one horizon is too short to distinguish a slow buyer from a churned one
MIN_REPRESENTATIVE_CUSTOMERS = 30  # heuristic: the dates of fewer customers do not show what period an export covers

Days = Annotated[int, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class AsOf:
    """The date that a table describes. Its date columns are converted to the days up to that date."""

    day: FiniteFloat  # with a column, its newest value; if the source is unknown, the table's newest date
    source: Literal["setting", "column", "inferred", "unknown"]
    column: str | None = None  # the snapshot column, which gives each row its own as-of date
    reference_date_columns: tuple[str, ...] = ()  # they run up to `day`, and so reveal it in another export
    lag: FiniteFloat = 0  # the days from their newest date to `day`


@dataclass(frozen=True)
class VolumeProfile:
    """Events per customer in a trailing window, as it moved over the last months of the training log."""

    window_days: Days
    monthly_ranges: list[tuple[FiniteFloat, FiniteFloat]]  # the lowest and highest in each 30 days, newest first
    yearly_change: FiniteFloat | None  # the newest month's median over that of a year earlier; None if unknown
    standard_deviation: FiniteFloat  # between customers, on the as-of date
    customer_count: FiniteFloat  # on the as-of date


@dataclass(frozen=True)
class EventProfile:
    """What one event type looked like in training. Each scoring batch is validated against it."""

    volumes: list[VolumeProfile]
    # For each tenure band, how many active customers had no event, and how many there were.
    inactive_counts: list[tuple[Count, Count]]


@dataclass(frozen=True)
class CoverageGap:
    """A period without events that a log's own rate cannot explain, as after an outage."""

    event_type: str | None  # None for the whole log
    first_day: FiniteFloat
    last_day: FiniteFloat


@dataclass(frozen=True)
class Cohort:
    """The customers who joined after the previous cohort, up to `last_day`."""

    last_day: FiniteFloat
    joined_count: Annotated[int, Field(gt=0)]
    active_count: Count  # on the as-of date


@dataclass(frozen=True)
class EventLogSpec:
    """The columns of an event log, and what the training log covered."""

    name: str  # derived from its file name
    id: str
    time: str
    type_column: str | None  # without one, the log's name is its only event type
    amounts: list[str]
    formats: dict[str, ColumnFormat]
    event_types: list[str] = field(default_factory=list)  # those that have features
    prefix: str = ""  # of its features' names, where another log may have the same event types
    first_day: FiniteFloat | None = None  # earlier events are ignored
    last_day: FiniteFloat | None = None
    gaps: list[CoverageGap] = field(default_factory=list)
    profiles: dict[str, EventProfile] = field(default_factory=dict)  # by event type

    def __post_init__(self) -> None:
        if len(set(self.columns)) < len(self.columns) - (self.type_column in self.amounts):
            raise ValueError("id, time, type_column and amounts must name different columns")
        if not {*self.profiles, *(gap.event_type for gap in self.gaps if gap.event_type)} <= set(self.event_types):
            raise ValueError("profiles and gaps must name only event_types")

    @property
    def columns(self) -> list[str]:
        return list(filter(None, [self.id, self.time, self.type_column, *self.amounts]))

    def iter_features(self) -> Iterator[FeatureSpec]:
        """Yield the features of each event type and, if there are several, of all types together."""
        has_several_types = len(self.event_types) > 1
        for event_type in [*self.event_types, None] if has_several_types else self.event_types:
            variants: list[tuple[Aggregation, int | None, str | None]] = [
                (Aggregation.COUNT, MONTH_DAYS, None),
                (Aggregation.COUNT, QUARTER_DAYS, None),
                (Aggregation.MONTHLY_RATE, None, None),
                (Aggregation.TREND, MONTH_DAYS, None),
                (Aggregation.RECENCY, None, None),
            ]
            if event_type is not None:
                variants += [(Aggregation.SHARE, None, None)] if has_several_types else []
                for amount in self.amounts:
                    variants += [
                        (Aggregation.AMOUNT_SUM, QUARTER_DAYS, amount),
                        (Aggregation.AMOUNT_MEAN, None, amount),
                    ]
            for aggregation, window_days, amount_column in variants:
                yield FeatureSpec(aggregation, self.name, event_type, window_days, amount_column, self.prefix)


@dataclass(frozen=True, kw_only=True)
class BaseProblemSpec:
    def iter_features(self) -> Iterator[FeatureSpec]:
        """Yield the features that are built, rather than read from the table."""
        return iter(())

    @cached_property
    def built_features(self) -> dict[str, FeatureSpec]:
        return {feature.name: feature for feature in self.iter_features()}

    @property
    def feature_groups(self) -> list[list[str]]:
        """The names of the built features that are explained as one driver."""
        return []


@dataclass(frozen=True, kw_only=True)
class LabeledTableSpec(BaseProblemSpec):
    """A table whose target column holds the churn label."""

    type: Literal["labeled_table"] = "labeled_table"


@dataclass(frozen=True, kw_only=True)
class SnapshotSpec(BaseProblemSpec):
    """Dated records, which become one row for each customer and snapshot date."""

    horizon: Days
    id: str | None
    logs: list[EventLogSpec] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.logs and not self.id:
            raise ValueError("logs need an id")


@dataclass(frozen=True, kw_only=True)
class SubscriptionSpec(SnapshotSpec):
    """Records with an end date. Churn is an end within the horizon."""

    type: Literal["subscriptions"] = "subscriptions"
    end: str
    start: str | None = None
    period: str | None = None  # in a table of monthly rows, the column of months
    period_days: FiniteFloat = 0  # how long after that date a row's values are known
    periods: list[FiniteFloat] = field(default_factory=list)  # the values of `period` in training
    grace_days: FiniteFloat | None = None  # where periods are renewed, the longest gap that is not churn
    birth: str | None = None
    exported: str | None = None  # a column that holds the date of the export
    reference_date_columns: list[str] = field(default_factory=list)  # such as last logins; they run up to that date
    swapped_columns: list[str] = field(default_factory=list)  # whose day and month were swapped in training
    logs_ignore_case: bool = True  # False if two customers' ids differed only in letter case
    cohorts: list[Cohort] = field(default_factory=list)  # oldest first
    min_churn_rate: FiniteFloat = 0  # the lowest share who churned in any five weeks of training's last year

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.start or self.period):
            raise ValueError("subscriptions need a start or a period")

    @property
    def date_columns(self) -> list[str]:
        return list(filter(None, [self.start, self.end, self.period, self.birth, self.exported]))

    def iter_features(self) -> Iterator[FeatureSpec]:
        yield FeatureSpec(Aggregation.TENURE)
        if self.birth:
            yield FeatureSpec(Aggregation.AGE)
        yield FeatureSpec(Aggregation.RETURN_COUNT)
        if self.grace_days is not None:
            yield FeatureSpec(Aggregation.DAYS_IN_PERIOD)
        for log in self.logs:
            yield from log.iter_features()

    @property
    def feature_groups(self) -> list[list[str]]:
        groups: dict[tuple[str, str | None], list[str]] = {}
        for name, feature in self.built_features.items():
            if feature.source:
                groups.setdefault((feature.source, feature.event_type), []).append(name)
        return list(groups.values())


@dataclass(frozen=True, kw_only=True)
class TransactionSpec(SnapshotSpec):
    """A purchase log. Churn is no purchase within the horizon."""

    type: Literal["transactions"] = "transactions"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.logs) != 1 or len(self.log.event_types) != 1:
            raise ValueError("transactions need exactly one log, with one event type")

    @property
    def log(self) -> EventLogSpec:
        return self.logs[0]

    @property
    def active_days(self) -> int:
        """For how long after a purchase a buyer counts as a customer."""
        return max(MIN_ACTIVE_DAYS, 2 * self.horizon)

    @property
    def repeat_window_days(self) -> int:
        return REPEAT_WINDOW_HORIZONS * self.horizon

    def iter_features(self) -> Iterator[FeatureSpec]:
        yield FeatureSpec(Aggregation.TENURE)
        yield FeatureSpec(Aggregation.PURCHASE_COUNT)
        yield FeatureSpec(Aggregation.REPEAT_COUNT, window_days=self.repeat_window_days)
        yield FeatureSpec(Aggregation.REPEAT_RATE)
        yield FeatureSpec(Aggregation.RELATIVE_RECENCY)
        yield FeatureSpec(Aggregation.INACTIVE_SHARE)
        yield from self.log.iter_features()


ProblemSpec = Annotated[LabeledTableSpec | SubscriptionSpec | TransactionSpec, Field(discriminator="type")]
