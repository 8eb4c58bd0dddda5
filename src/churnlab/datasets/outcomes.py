"""The observed outcomes of customers who were scored earlier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.formatting import format_day
from churnlab.data.name_matching import match_column
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.customer_index import look_up_sorted
from churnlab.io.table_source import TableSource
from churnlab.screening.duplicates import NULL_HASH


class OutcomeStatus(IntEnum):
    """Where a customer's rows disagree, the largest value counts."""

    NOT_FOUND = 0
    UNKNOWN = 1  # the label is missing, or the horizon has not elapsed
    CHURNED_BEFORE = 2  # before they were scored
    RETAINED = 3
    CHURNED = 4


@dataclass(frozen=True)
class ScoredCustomers:
    """The customers of a score file. Each array has one value for each."""

    keys: Array  # hashes of their ids
    days: Array  # their as-of dates, or NaN
    has_churned: Array  # whether the scored table already showed them as churned
    horizon: int | None

    def get_date_and_horizon(self) -> tuple[float, int]:
        """Return the as-of date and the horizon, which all the scores of dated records share."""
        days = np.unique(self.days)
        if len(days) > 1:
            raise ChurnlabError(
                f"the scores have {len(days)} values of as_of; expected one. Review one file at a time.",
                code="mixed-scores",
            )
        if np.isnan(days[0]) or self.horizon is None:
            raise ChurnlabError(
                "the scores have no as_of or no horizon_days. Give the file as `churnlab score` wrote it.",
                code="missing-score-column",
            )
        return float(days[0]), self.horizon


@dataclass(frozen=True)
class Outcomes:
    keys: Array  # sorted hashes of the later export's ids
    statuses: Array
    default: OutcomeStatus  # of a customer who is not in that export
    problems: Sequence[str]  # reasons to refuse that export

    @staticmethod
    def from_rows(
        keys: Array, statuses: Array, default: OutcomeStatus = OutcomeStatus.NOT_FOUND, problems: Sequence[str] = ()
    ) -> Outcomes:
        distinct_keys, codes = np.unique(keys, return_inverse=True)
        max_statuses = np.zeros(len(distinct_keys), np.int8)
        np.maximum.at(max_statuses, codes, statuses.astype(np.int8))
        has_id = distinct_keys != NULL_HASH
        return Outcomes(distinct_keys[has_id], max_statuses[has_id], default, problems)

    def get_statuses(self, keys: Array) -> Array:
        if not np.isin(keys, self.keys).any():
            raise ChurnlabError(
                f"none of the {len(keys):,} scored ids is in the later export. Check that both use the same ids.",
                code="no-matching-ids",
            )
        return look_up_sorted(self.keys, self.statuses, keys, self.default)


def require_outcome_columns(names: Iterable[str | None], source: TableSource) -> None:
    for name in filter(None, names):
        if not match_column(name, source.names):
            raise ChurnlabError(
                f"the later export has no column {name!r}, which is needed to determine who churned. Export it too.",
                code="missing-column",
            )


def mask_filtered_customers(statuses: Array, batch: RowBatch, keys: Array, scored_keys: Array) -> Array:
    """Return `statuses` with UNKNOWN for customers who are outside data.where and were not scored."""
    if OUTSIDE_FILTER not in batch.columns:
        return statuses
    is_filtered = (batch.get_numeric(OUTSIDE_FILTER) == 1) & ~np.isin(keys, scored_keys)
    return np.where(is_filtered, OutcomeStatus.UNKNOWN, statuses)


def check_horizon_elapsed(day: float, horizon: int, observed_until: float) -> None:
    if observed_until < day + horizon:
        raise ChurnlabError(
            f"the scores cover the {horizon} days up to {format_day(day + horizon)}, but the export records churn "
            f"only up to {format_day(observed_until)}. Give a newer export, or --as-of if this one is newer than its "
            "dates show.",
            code="horizon-not-elapsed",
        )
