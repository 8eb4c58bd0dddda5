"""Choose the snapshot dates and the prediction horizon."""

from dataclasses import dataclass

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.formatting import format_day
from churnlab.data.outliers import find_date_range
from churnlab.data.row_batch import Array
from churnlab.datasets.spells import NEVER, Spells

HORIZONS = 30, 90, 365  # days: a month, a quarter and a year
MIN_CHURN_RATE = 0.04  # heuristic: with less churn within the horizon, a call list is of little use
MIN_HISTORY_HORIZONS = 3  # one each for training, validation and test
MIN_RECORDED_RATE_RATIO = 0.4  # heuristic: below this share of the recent churn rate, churn was not being recorded
MAX_CHANCE_SHORTFALL = 10  # heuristic: a smaller shortfall of churn events may be chance
SNAPSHOTS_PER_HORIZON = 3  # heuristic: each observes the same churn events at a different lead time
MAX_SNAPSHOT_COUNT = 36  # heuristic: 12 horizons of history at full overlap
MAX_ROW_COUNT = 2_000_000  # a time budget: further snapshots add little information


@dataclass(frozen=True)
class ObservationWindow:
    """The period in which churn events were recorded."""

    first_day: float
    last_day: float
    daily_rate: float  # the share of active customers who churn in a day
    starts_late: bool

    @staticmethod
    def from_spells(spells: Spells) -> ObservationWindow:
        """Estimate the window, since many exports hold only recently churned customers.

        Recording began at the maximum of the cumulative shortfall, Σ (MIN_RECORDED_RATE_RATIO × recent rate × active
        customers − churn events), as in a CUSUM change-point estimate.
        """
        rows = spells.last_rows
        rows = rows[spells.joined[rows] <= spells.closed]
        origin, _ = find_date_range(spells.known_from)
        if not (spells.exit[rows] < NEVER).any():
            raise ChurnlabError(
                f"no customer had churned by {format_day(spells.closed)}. Check data.target and data.as_of.",
                code="no-churn-events",
            )
        joins, exits = (_count_by_day(days[rows], origin, spells.closed) for days in (spells.joined, spells.exit))
        active_counts = np.cumsum(joins - exits) + exits
        is_later_half = np.cumsum(exits) > exits.sum() / 2
        recent_rate = exits[is_later_half].sum() / active_counts[is_later_half].sum()
        shortfall = np.cumsum(MIN_RECORDED_RATE_RATIO * recent_rate * active_counts - exits)
        starts_late = bool(shortfall.max() > MAX_CHANCE_SHORTFALL)
        first_index = int(shortfall.argmax() if starts_late else exits.nonzero()[0][0] // 2)
        return ObservationWindow(
            origin + first_index,
            spells.closed,
            float(exits[first_index:].sum() / active_counts[first_index:].sum()),
            starts_late,
        )

    def choose_horizon(self) -> int:
        """Return the shortest of HORIZONS with enough churn, among those that the window is long enough for."""
        window_days = self.last_day - self.first_day
        candidates = [days for days in HORIZONS if (MIN_HISTORY_HORIZONS + 1) * days <= window_days] or [HORIZONS[0]]
        return next(
            (days for days in candidates if 1 - np.exp(-self.daily_rate * days) >= MIN_CHURN_RATE), candidates[-1]
        )


def _count_by_day(days: Array, first_day: float, last_day: float) -> Array:
    """Count the `days` on each day from `first_day` to `last_day`. Earlier ones count for `first_day`."""
    offsets = np.maximum(days[days <= last_day] - first_day, 0).astype(int)
    return np.bincount(offsets, minlength=int(last_day - first_day) + 1)


def schedule_snapshots(first_day: float, last_day: float, horizon: int, customer_count: int) -> Array:
    """Return the snapshot dates, oldest first.

    The newest is the test snapshot. Its label window ends on `last_day`, and no other label window extends past its
    date.
    """
    if last_day - first_day < MIN_HISTORY_HORIZONS * horizon:
        max_horizon = int(last_day - first_day) // MIN_HISTORY_HORIZONS
        remedy = f"Shorten it to {max_horizon} days or fewer, or export" if max_horizon >= 1 else "Export"
        raise ChurnlabError(
            f"a horizon of {horizon} days needs {MIN_HISTORY_HORIZONS * horizon:,} days of history, but churn is "
            f"recorded for {max(last_day - first_day, 0):,.0f}, from {format_day(first_day)} "
            f"to {format_day(last_day)}. {remedy} older records.",
            code="history-too-short",
        )
    test_day = last_day - horizon
    snapshot_budget = MAX_ROW_COUNT // customer_count
    overlap = SNAPSHOTS_PER_HORIZON if snapshot_budget >= MAX_SNAPSHOT_COUNT else 1
    steps = np.arange(np.clip(snapshot_budget, MIN_HISTORY_HORIZONS, MAX_SNAPSHOT_COUNT))
    training_days = test_day - horizon - np.ceil(steps * horizon / overlap)
    return np.append(np.unique(training_days[training_days >= first_day]), test_day)
