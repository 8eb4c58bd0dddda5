"""Survival analysis on right-censored, left-truncated durations, in whole days."""

from dataclasses import dataclass

import numpy as np

from churnlab.data.row_batch import Array


@dataclass(frozen=True)
class RiskSets:
    """For each day since joining, the number of spells at risk and the number that ended. Both have shape (days,)."""

    at_risk_counts: Array
    event_counts: Array

    @staticmethod
    def from_spells(joined: Array, durations: Array, has_event: Array, recorded_from: float) -> RiskSets:
        """Count the risk sets of spells that began on the days `joined` and lasted `durations`.

        A spell enters the risk set only on the day `recorded_from`, when churn began to be recorded (left
        truncation). Otherwise the survivors of earlier years would lower the hazard.
        """
        exit_days = np.maximum(durations, 0).astype(int)
        entry_days = np.clip(recorded_from - joined, 0, exit_days).astype(int)
        is_observed = joined + durations >= recorded_from
        day_count = exit_days.max() + 2
        entries, exits = (np.bincount(days[is_observed], minlength=day_count) for days in (entry_days, exit_days + 1))
        return RiskSets(
            np.cumsum(entries - exits), np.bincount(exit_days[has_event & is_observed], minlength=day_count)
        )

    @property
    def hazards(self) -> Array:
        """The increments of the Nelson–Aalen estimate: events / spells at risk, for each day."""
        return self.event_counts / np.maximum(self.at_risk_counts, 1)

    def estimate_kaplan_meier(self) -> Array:
        """Return the Kaplan–Meier estimate of survival, S(t) = Π (1 − hazard(u)) over the days u ≤ t."""
        return np.cumprod(1 - self.hazards)
