"""Separating a risk factor from a value that was changed by the churn event or by tenure.

All three make churned customers differ from the rest. But a risk factor that was fixed at the start also affects
survival: customers who have it churn sooner, and become rare at long tenures. To first order, its mean is linear in
the martingale residual (churn indicator − cumulative hazard). A value that is frozen or reset at the churn event
depends on the churn indicator alone, and a value that grows depends on tenure alone.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from churnlab.data.row_batch import Array, ColumnValues
from churnlab.data.survival import RiskSets
from churnlab.screening.cohort_effects import COHORT_COUNT, SpellOutcomes, assign_quantile_bins, to_numeric_views
from churnlab.screening.detectors import Detection, detect_above

PHASE_COUNT = 3  # heuristic: tenure ranges in which a risk factor's effect may differ, as under a minimum term
TERM_PENALTY = 5  # heuristic, in −2 log-likelihood for each regressor: between the penalties of AIC and BIC
MIN_CRITERION_GAIN = 4  # in −2 log-likelihood: odds of exp(4 / 2) ≈ 7 to 1 for a later change
MIN_UNEXPLAINED_SHARE = 1e-9  # keeps the logarithm finite for an exact fit


class ChangeCause(Enum):
    """What changed a value after the start."""

    CHURN = auto()
    TENURE = auto()


@dataclass(frozen=True)
class LaterChange:
    """The statistic of `detection` is the gain in the information criterion over the best fixed-value model."""

    cause: ChangeCause
    detection: Detection


def find_later_change(values: ColumnValues, spells: SpellOutcomes, recorded_from: float) -> LaterChange | None:
    """Return the change in the first numeric view that a fixed risk factor does not explain, if any.

    `recorded_from` is the first day on which churn was recorded.
    """
    if not spells.can_compare_classes:
        return None
    models = ChangeModels(spells, recorded_from)
    return next(filter(None, map(models.find_change, to_numeric_views(values))), None)


class ChangeModels:
    """Competing linear regressions of a column on the spells. All but the tenure models allow for cohort effects."""

    def __init__(self, spells: SpellOutcomes, recorded_from: float) -> None:
        self._spells, self._start_order = spells, np.argsort(spells.start_days, kind="stable")
        residuals = _compute_martingale_residuals(spells, recorded_from)
        self._risk_terms = [[], [residuals.sum(axis=0)], list(residuals)]
        cohorts = assign_quantile_bins(spells.start_days, COHORT_COUNT)
        self._cohort_terms = [[], [spells.start_days], [cohorts == cohort for cohort in np.unique(cohorts)[1:]]]
        tenures = np.maximum(spells.tenures, 0)
        self._tenure_terms = [tenures, np.sqrt(tenures)]  # linear and saturating growth

    def find_change(self, view: Array) -> LaterChange | None:
        """Return the later change that explains `view`, of shape (spells,), better than any fixed value, if any."""
        if not view.std():
            return None
        cohort_terms = [*self._cohort_terms, self._build_step_terms(view)]
        fixed = min(_compute_criterion(view, [*risk, *cohort]) for risk in self._risk_terms for cohort in cohort_terms)
        churn = min(_compute_criterion(view, [self._spells.has_churned, *cohort]) for cohort in cohort_terms)
        tenure = min(_compute_criterion(view, [term]) for term in self._tenure_terms)
        if detection := detect_above(fixed - min(churn, tenure), MIN_CRITERION_GAIN):
            return LaterChange(ChangeCause.CHURN if churn < tenure else ChangeCause.TENURE, detection)
        return None

    def _build_step_terms(self, view: Array) -> list[Array]:
        """Return steps at the two CUSUM change points over the start date, as for a new price or a campaign."""
        start_days = self._spells.start_days
        cumulative_sums = np.cumsum((view - view.mean())[self._start_order])
        change_points = self._start_order[[cumulative_sums.argmin(), cumulative_sums.argmax()]]
        return [start_days > start_days[index] for index in change_points]


def _compute_martingale_residuals(spells: SpellOutcomes, recorded_from: float) -> Array:
    """Return the churn indicator minus the Nelson–Aalen cumulative hazard within each phase: shape (phases, spells)."""
    tenures = np.maximum(spells.tenures, 0).astype(int)
    hazards = RiskSets.from_spells(spells.start_days, spells.tenures, spells.has_churned, recorded_from).hazards
    phase_ends = np.quantile(tenures[spells.has_churned], np.arange(1, PHASE_COUNT) / PHASE_COUNT)
    is_in_phase = np.searchsorted(phase_ends, np.arange(len(hazards))) == np.arange(PHASE_COUNT)[:, None]
    return is_in_phase[:, tenures] * spells.has_churned - np.cumsum(hazards * is_in_phase, axis=1)[:, tenures]


def _compute_criterion(view: Array, terms: list[Array]) -> float:
    """Return the information criterion n log(1 − R²) + TERM_PENALTY × k of a regression of `view` on k `terms`.

    All arrays have shape (n,). Lower is better.
    """
    centered = np.array([view, *terms], float)
    centered -= centered.mean(axis=1, keepdims=True)
    gram = centered @ centered.T
    r_squared = gram[0, 1:] @ np.linalg.lstsq(gram[1:, 1:], gram[0, 1:])[0] / gram[0, 0]
    return float(len(view) * np.log(max(1 - r_squared, MIN_UNEXPLAINED_SHARE)) + TERM_PENALTY * len(terms))
