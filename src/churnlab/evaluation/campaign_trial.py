"""Analysis of a campaign as a randomised controlled trial: contacted customers against a control group."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from churnlab.data.row_batch import Array
from churnlab.evaluation.explanation import ChurnCount
from churnlab.evaluation.findings import Z95, Interval

Z_POWER_80 = 0.84  # the normal quantile for the conventional power of 80%
RISK_RATIO_GRID = np.geomspace(1e-4, 1e4, 40_001)  # searched for an interval's bounds, in steps of 0.05%
SAVE_RATE_GRID = np.arange(1, 101) / 100  # whole percentages


@dataclass(frozen=True)
class ProfitEstimate:
    """A campaign's profit and its 95% confidence interval."""

    profit: float
    interval: Interval


@dataclass(frozen=True)
class CampaignTrial:
    """The measured effect of a campaign. The field names are keys of `churnlab review --json`."""

    contacted: ChurnCount
    control: ChurnCount
    save_rate: float | None  # the relative risk reduction; None if no control customer churned
    interval: Interval | None  # of the save rate
    money: ProfitEstimate | None

    @property
    def is_effective(self) -> bool:
        """Whether the save rate is significantly above zero."""
        return bool(self.interval and self.interval[0] > 0)

    @property
    def is_harmful(self) -> bool:
        """Whether the save rate is significantly below zero."""
        return bool(self.interval and self.interval[1] < 0)


def analyze_trial(
    has_churned: Array, is_control: Array, customer_values: Array | None, contact_cost: float | None
) -> CampaignTrial:
    """Return the save rate and, given `customer_values` and `contact_cost`, the profit. Arrays have shape (rows,)."""
    contacted, control = (ChurnCount(int(arm.sum()), int(has_churned[arm].sum())) for arm in (~is_control, is_control))
    profit = None
    if customer_values is not None and contact_cost is not None:
        profit = _estimate_profit(has_churned * customer_values, is_control, contact_cost)
    if not control.leavers:
        return CampaignTrial(contacted, control, None, None, profit)
    save_rate = 1 - contacted.rate / control.rate
    return CampaignTrial(contacted, control, save_rate, compute_save_rate_interval(contacted, control), profit)


def compute_save_rate_interval(contacted: ChurnCount, control: ChurnCount) -> Interval:
    """Return Koopman's 95% score interval for the save rate, which is 1 − the risk ratio.

    The interval holds every ratio r that a score test does not reject. Given r, the maximum likelihood estimate of
    the control rate is the smaller root p of r·N·p² − b·p + K, for K churners among the N rows of both arms.
    """
    ratios = RISK_RATIO_GRID
    row_count, churner_count = contacted.rows + control.rows, contacted.leavers + control.leavers
    b = ratios * (contacted.rows + control.leavers) + contacted.leavers + control.rows
    control_rates = 2 * churner_count / (b + np.sqrt(np.maximum(b**2 - 4 * ratios * row_count * churner_count, 0)))
    contacted_rates = ratios * control_rates
    variances = (
        contacted_rates * (1 - contacted_rates) / contacted.rows
        + ratios**2 * control_rates * (1 - control_rates) / control.rows
    )
    excess = (contacted.rate - ratios * control.rate) ** 2 - Z95**2 * variances
    accepted_ratios = ratios[excess <= max(excess.min(), 0)]
    return float(1 - accepted_ratios[-1]), float(1 - accepted_ratios[0])


def _estimate_profit(lost_values: Array, is_control: Array, contact_cost: float) -> ProfitEstimate:
    """Return contacts × (the control arm's mean lost value − the contacted arm's − `contact_cost`).

    The interval is the normal approximation with unequal variances.
    """
    contacted, control = lost_values[~is_control], lost_values[is_control]
    profit = len(contacted) * float(control.mean() - contacted.mean() - contact_cost)
    margin = Z95 * len(contacted) * sqrt(sum(arm.var() / max(len(arm) - 1, 1) for arm in (contacted, control)))
    return ProfitEstimate(profit, (profit - margin, profit + margin))


def find_min_detectable_save_rate(control_rate: float, contacted_count: int, control_count: int) -> float | None:
    """Return the minimum detectable save rate of a two-proportion z-test at the 5% level with 80% power.

    `control_rate` is the expected churn rate without contact. The result is None if even 100% is undetectable.
    """
    if not (contacted_count and control_count):
        return None
    contacted_rates = control_rate * (1 - SAVE_RATE_GRID)
    pooled = (contacted_rates * contacted_count + control_rate * control_count) / (contacted_count + control_count)
    null_errors = np.sqrt(pooled * (1 - pooled) * (1 / contacted_count + 1 / control_count))
    alternative_errors = np.sqrt(
        contacted_rates * (1 - contacted_rates) / contacted_count + control_rate * (1 - control_rate) / control_count
    )
    detectable = SAVE_RATE_GRID[control_rate - contacted_rates >= Z95 * null_errors + Z_POWER_80 * alternative_errors]
    return float(detectable[0]) if detectable.size else None
