"""Churn and retention over time, from the snapshots of dated records. The field names are keys of findings.json."""

from dataclasses import dataclass
from itertools import accumulate

from churnlab.data.formatting import format_churn_definition

MIN_RECENT_CHURN_COUNT = 100  # a Poisson count of 100 has a relative standard error of 10%


@dataclass(frozen=True)
class SnapshotCounts:
    """The customer counts on one snapshot date, `day`, in days since 1970."""

    day: float
    customers: int  # active on that day
    leavers: int  # those of them who churned within the horizon


@dataclass(frozen=True)
class RetentionPoint:
    """A point of the retention (survival) curve."""

    days: float  # since the customer's start date
    share: float


@dataclass(frozen=True)
class Timeline:
    """The snapshots and retention curve of a dataset. `horizon` is in days, and `as_of` in days since 1970."""

    horizon: int
    as_of: float
    active: int  # customers on the as-of date
    snapshots: list[SnapshotCounts]  # oldest first; the last is the test set
    retention: list[RetentionPoint]
    from_purchases: bool

    @property
    def churn_definition(self) -> str:
        return format_churn_definition(self.horizon, self.from_purchases)

    @property
    def recent_snapshots(self) -> list[SnapshotCounts]:
        """The fewest latest snapshots that hold MIN_RECENT_CHURN_COUNT churn events, or all if there are too few."""
        cumulative_counts = accumulate(snapshot.leavers for snapshot in reversed(self.snapshots))
        return self.snapshots[-1 - sum(count < MIN_RECENT_CHURN_COUNT for count in cumulative_counts) :]

    @property
    def churn_rate(self) -> float:
        """The proportion of customers who churned within the horizon, pooled over the recent snapshots."""
        return sum(snapshot.leavers for snapshot in self.recent_snapshots) / sum(
            snapshot.customers for snapshot in self.recent_snapshots
        )
