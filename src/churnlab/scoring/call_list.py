"""Call lists: each customer once, the best prospects first, and a control group among them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from churnlab.core.exceptions import ChurnlabError
from churnlab.data.outliers import mask_outlying_dates
from churnlab.data.row_batch import Array
from churnlab.datasets.customer_index import hash_ids
from churnlab.evaluation.campaign import Decision
from churnlab.scoring import score_columns
from churnlab.screening.duplicates import factorize_hashes, mix_bits

ROUNDING_TOLERANCE = 1e-9  # a budget of 0.3 at a cost of 0.1 must buy three contacts
UNLIMITED_COUNT = 10**15  # the limit when contacts are free: more than any table's row count
MIN_PERIOD_DAYS = 7  # dates that lie closer together are those of single customers, not of snapshots
PERIOD_TOLERANCE = 0.9  # February is a tenth shorter than the longest months
RISK_DIGITS = 3  # significant digits
MIN_RISK, MAX_RISK = 1e-6, 0.999  # rounding must not make an outcome certain


@dataclass(frozen=True)
class ListLimit:
    """The length of a call list."""

    max_count: int
    is_budget: bool = False  # if true, `max_count` excludes the control group, which costs nothing
    only_profitable: bool = False

    @staticmethod
    def from_options(top: int | None, budget: float | None, decision: Decision) -> ListLimit | None:
        """Return the limit that --top or --budget sets, or None for plain scores."""
        if budget is None:
            return None if top is None else ListLimit(top)
        if top is not None:
            raise ChurnlabError(
                "--top and --budget both set the length of the list. Give one.", code="conflicting-options"
            )
        if decision.contact_cost is None:
            raise ChurnlabError(
                "--budget needs campaign.contact_cost, which is null. Set it in params.yaml, and run `dvc repro`.",
                code="contact-cost-required",
            )
        contact_count = budget / decision.contact_cost + ROUNDING_TOLERANCE if decision.contact_cost else np.inf
        if np.isnan(contact_count) or contact_count < 1:
            raise ChurnlabError(
                f"--budget is {budget:g}; expected at least campaign.contact_cost, which is {decision.contact_cost:g}.",
                code="budget-too-small",
            )
        return ListLimit(
            int(min(contact_count, UNLIMITED_COUNT)), is_budget=True, only_profitable=decision.has_economics
        )

    def select_best(self, priorities: Array, is_control: Array | None) -> Array:
        """Return the indices of the listed rows, by descending priority. Ties keep their order."""
        order = np.argsort(-priorities, kind="stable")
        if self.is_budget and is_control is not None:
            order = order[: np.searchsorted(np.cumsum(is_control[order] == 0), self.max_count) + 1]
        else:
            order = order[: self.max_count]
        return order[priorities[order] > 0] if self.only_profitable else order

    def apply(self, tables: Iterable[pa.Table]) -> pa.Table:
        """Return the listed rows of all `tables`. Only a few times `max_count` rows are in memory at once."""
        candidates: list[pa.Table] = []
        for table in tables:
            if sum(map(len, candidates)) > 2 * self.max_count:
                candidates = [self._truncate(pa.concat_tables(candidates))]
            candidates.append(table)
        return self._truncate(pa.concat_tables(candidates))

    def _truncate(self, table: pa.Table) -> pa.Table:
        names = table.column_names
        priorities = table[score_columns.GAIN if score_columns.GAIN in names else score_columns.PROBABILITY]
        is_control = table[score_columns.CONTROL].to_numpy() if score_columns.CONTROL in names else None
        return table.take(self.select_best(priorities.to_numpy(), is_control))


@dataclass(frozen=True)
class RowIdentities:
    """For each row of a table: its customer, its as-of date, and whether it shows that they have churned."""

    keys: Array  # hashes of the ids; empty without an id column
    days: Array  # NaN where the table does not say
    has_churned: Array

    @staticmethod
    def concat(parts: Sequence[RowIdentities]) -> RowIdentities:
        keys, days, has_churned = zip(*((part.keys, part.days, part.has_churned) for part in parts), strict=True)
        return RowIdentities(np.concatenate(keys), np.concatenate(days), np.concatenate(has_churned))

    def find_newest(self) -> Array:
        """Return a mask of each customer's newest row. Among equal dates, one that shows churn wins, then the last."""
        customers = factorize_hashes(self.keys.copy())
        if not customers.size:
            return np.ones(len(self.days), bool)
        order = np.lexsort((self.has_churned, np.nan_to_num(self.days, nan=-np.inf), customers))
        is_newest = np.zeros(len(order), bool)
        is_newest[order[np.diff(customers[order], append=-1) != 0]] = True
        return is_newest

    def find_stale(self) -> Array:
        """Return a mask of the rows that are at least one period older than the table's newest snapshot.

        The period is the median gap between one customer's rows or, where nobody has two, between the table's dates.
        """
        days = mask_outlying_dates(self.days)
        gaps = np.diff(np.unique(days[~np.isnan(days)]))
        if (customers := factorize_hashes(self.keys.copy())).size:
            order = np.lexsort((days, customers))
            gaps = np.diff(days[order])[np.diff(customers[order]) == 0]
        elif gaps.size and np.median(gaps) < MIN_PERIOD_DAYS:
            gaps = gaps[:0]
        if not (gaps > 0).any():
            return np.zeros(len(days), bool)
        return self.days <= np.nanmax(days) - PERIOD_TOLERANCE * np.median(gaps[gaps > 0])


def assign_controls(ids: pa.Array | pa.ChunkedArray, share: float, seed: int) -> Array:
    """Return a mask of the control group. It depends on nothing but each id, `share` and `seed`."""
    return draw_uniform(ids, seed) < share


def draw_uniform(ids: pa.Array | pa.ChunkedArray, seed: int) -> Array:
    """Return a pseudorandom number from 0 to 1 for each id."""
    keys = hash_ids(pa.chunked_array(ids).combine_chunks().fill_null(""))
    keys ^= np.frombuffer(hashlib.sha256(str(seed).encode()).digest(), "<u8", 1)
    return mix_bits(keys, 3) / 2.0**64  # consecutive ids have evenly spaced keys, so they need mixing


def format_call_list(table: pa.Table) -> pa.Table:
    """Add the column of ranks, and round the figures."""
    risks = [float(f"{risk:.{RISK_DIGITS}g}") for risk in table[score_columns.PROBABILITY].to_pylist()]
    rounded_columns = {score_columns.PROBABILITY: np.clip(risks, MIN_RISK, MAX_RISK)}
    for name in {score_columns.VALUE, score_columns.GAIN}.intersection(table.column_names):
        rounded_columns[name] = table[name].to_numpy().round(2)
    for name, values in rounded_columns.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    return table.add_column(1, score_columns.RANK, pa.array(np.arange(len(table)) + 1))
