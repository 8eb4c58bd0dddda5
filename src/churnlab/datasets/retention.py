"""Retention curves: the share of customers who remain, by tenure."""

import numpy as np

from churnlab.data.row_batch import Array
from churnlab.data.survival import RiskSets
from churnlab.data.timeline import RetentionPoint
from churnlab.datasets.snapshots import TransactionHistory
from churnlab.datasets.spells import NEVER, Spells

POINT_COUNT = 40  # enough for a smooth plot
MIN_AT_RISK_COUNT = 30  # heuristic: with fewer, the curve is noise and could reveal one person's churn


def estimate_retention(spells: Spells, recorded_from: float) -> list[RetentionPoint]:
    """Return points of the Kaplan–Meier curve of `spells`, by the days since joining."""
    rows = spells.last_rows
    rows = rows[spells.joined[rows] <= spells.closed]
    joined, exits = spells.joined[rows], spells.exit[rows]
    risk_sets = RiskSets.from_spells(joined, np.minimum(exits, spells.closed) - joined, exits < NEVER, recorded_from)
    survival = risk_sets.estimate_kaplan_meier()
    last_day = np.flatnonzero(risk_sets.at_risk_counts >= MIN_AT_RISK_COUNT).max(initial=0)
    days = np.unique(np.linspace(0, last_day, POINT_COUNT + 1).astype(int))[1:]
    return [RetentionPoint(0, 1), *(RetentionPoint(float(day), float(survival[day])) for day in days)]


def estimate_buyer_retention(history: TransactionHistory, days: Array) -> list[RetentionPoint]:
    """Return the share of buyers who purchased within the last horizon, binned by days since the first purchase.

    Buyers are pooled over the snapshot dates `days`.
    """
    spells = history.spells
    tenures, is_recent = [], []
    for day in days:
        has_joined = spells.joined < day
        tenures.append(day - spells.joined[has_joined])
        is_recent.append(~history.have_lapsed(day, spells.customer[has_joined]))
    tenure = np.concatenate(tenures)
    bin_width = max(np.ceil(tenure.max() / POINT_COUNT), np.diff(days).min())
    bins = (tenure // bin_width).astype(int)
    row_counts, active_counts, tenure_sums = (
        np.bincount(bins, weights) for weights in (None, np.concatenate(is_recent), tenure)
    )
    shown_bins = np.flatnonzero(row_counts >= MIN_AT_RISK_COUNT)
    return [
        RetentionPoint(0, 1),
        *(
            RetentionPoint(round(tenure_sums[index] / row_counts[index]), active_counts[index] / row_counts[index])
            for index in shown_bins
        ),
    ]
