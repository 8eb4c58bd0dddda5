"""Backtesting: compare earlier scores with the outcomes that were observed later."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from churnlab.data.row_batch import Array, RowBatch
from churnlab.evaluation.campaign_trial import CampaignTrial, analyze_trial
from churnlab.evaluation.curves import compute_calibration_curve
from churnlab.evaluation.explanation import ChurnCount
from churnlab.evaluation.findings import Interval
from churnlab.evaluation.metrics import (
    STRICT_Z,
    HeldOutPredictions,
    compute_auc_interval,
    divide_or_zero,
    have_similar_rates,
    is_rate_different,
)
from churnlab.evaluation.plot_data import CalibrationPoint
from churnlab.model.loss import logit

MIN_EXPECTED_CLASS_SIZE = 20  # heuristic: with fewer expected in either class, even a far worse model would pass
MIN_CALIBRATION_BIN_SIZE = 30  # customers; heuristic, so that each bin's rate can be read without its interval
AUC_DROP_TOLERANCE = 0.02  # heuristic: a smaller drop does not justify retraining
# Unknown outcomes per expected churner. Heuristic: above it, the unmatched customers may be the churners.
MAX_UNKNOWN_RATIO = 0.25


class RetrainingAdvice(StrEnum):
    """Whether to retrain. The values appear in `churnlab review --json`."""

    KEEP = "keep"
    MISCALIBRATED = "retrain: the rate is off"
    AUC_DEGRADED = "retrain: it ranks worse"
    TOO_FEW_CUSTOMERS = "cannot tell: too few customers"
    MANY_UNKNOWN_OUTCOMES = "cannot tell: many outcomes are unknown"
    NO_CONTROL_GROUP = "cannot tell: no control group"


@dataclass(frozen=True)
class ScoredOutcomes:
    """The scored customers whose outcome is known. Each array has shape (customers,)."""

    risk: Array
    has_churned: Array
    is_listed: Array  # on the call list, or above the threshold if the scores are not a call list
    is_control: Array | None
    customer_values: Array | None


@dataclass(frozen=True)
class ReportedMetrics:
    """The test metrics in the model's report."""

    roc_auc: float
    log_loss: float


@dataclass(frozen=True)
class BacktestResult:
    """The result of a backtest. The field names are keys of `churnlab review --json`."""

    judged: int  # the number of customers evaluated: only the control group, if there is one
    predicted_rate: float
    actual_rate: float
    roc_auc: float | None  # None if only one class was observed
    roc_auc_interval: Interval | None
    log_loss: float
    expected_roc_auc: float  # on these customers, under perfect calibration
    expected_log_loss: float  # on these customers, under perfect calibration
    bands: list[CalibrationPoint]
    caught: int  # the number of churners on the list
    caught_share: float | None  # recall; with a control group, the estimate had nobody been contacted
    advice: RetrainingAdvice
    trial: CampaignTrial | None
    is_lopsided: bool  # differential attrition: one arm lacks so many more outcomes that the trial is invalid


def run_backtest(
    outcomes: ScoredOutcomes,
    unknown_arms: Array,
    unlisted_churner_count: int | None,
    is_call_list: bool,
    contact_cost: float | None,
) -> BacktestResult:
    """Return the observed metrics of earlier scores, the campaign's effect and advice on retraining.

    Parameters
    ----------
    unknown_arms
        The `control` value (1, 0 or NaN) of each scored customer whose outcome is unknown.
    unlisted_churner_count
        The number of churners that a call list did not contain, or None if that is unknown.
    """
    is_control, has_churned = outcomes.is_control, outcomes.has_churned
    trial = None
    if is_control is not None and 0 < is_control.sum() < len(is_control):
        trial = analyze_trial(has_churned, is_control, outcomes.customer_values, contact_cost)
    is_evaluated = is_control if is_control is not None and trial else np.ones(len(has_churned), bool)
    label = has_churned[is_evaluated].astype(np.int8)
    predictions = HeldOutPredictions(RowBatch(len(label), {}, label), logit(outcomes.risk[is_evaluated]))
    risk = predictions.probability
    has_both_classes = 0 < label.sum() < len(label)
    auc_interval = compute_auc_interval(predictions) if has_both_classes else None

    # Scale the control group's counts up to all customers, as if nobody had been contacted.
    is_true_positive = has_churned & outcomes.is_listed
    listed_churners = is_true_positive[is_evaluated].sum() / is_evaluated.mean()
    all_churners = label.sum() / is_evaluated.mean() + (unlisted_churner_count or 0)
    has_many_unknown = len(unknown_arms) > MAX_UNKNOWN_RATIO * outcomes.risk.sum()
    return BacktestResult(
        judged=len(label),
        predicted_rate=float(risk.mean()),
        actual_rate=float(label.mean()),
        roc_auc=predictions.ranking.compute_roc_auc() if has_both_classes else None,
        roc_auc_interval=auc_interval,
        log_loss=float(predictions.losses.mean()),
        expected_roc_auc=predictions.expected_auc,
        expected_log_loss=float(-(risk * np.log(risk) + (1 - risk) * np.log1p(-risk)).mean()),
        bands=compute_calibration_curve(predictions, MIN_CALIBRATION_BIN_SIZE),
        caught=int(is_true_positive.sum()),
        caught_share=None if unlisted_churner_count is None else float(divide_or_zero(listed_churners, all_churners)),
        advice=_choose_advice(predictions, auc_interval, has_many_unknown, may_be_treated=is_call_list and not trial),
        trial=trial,
        is_lopsided=bool(trial and _has_differential_attrition(trial, unknown_arms)),
    )


def _has_differential_attrition(trial: CampaignTrial, unknown_arms: Array) -> bool:
    """Return whether the share of unknown outcomes differs significantly between the two arms."""
    unknown_contacted, unknown_control = (int(np.count_nonzero(unknown_arms == arm)) for arm in (0, 1))
    contacted = ChurnCount(trial.contacted.rows + unknown_contacted, unknown_contacted)
    control = ChurnCount(trial.control.rows + unknown_control, unknown_control)
    return not have_similar_rates(contacted, control, STRICT_Z)


def _choose_advice(
    predictions: HeldOutPredictions, auc_interval: Interval | None, has_many_unknown: bool, may_be_treated: bool
) -> RetrainingAdvice:
    """Return the advice. `may_be_treated` means that a campaign without a control group may have lowered churn."""
    predicted, actual = float(predictions.probability.mean()), float(predictions.label.mean())
    row_count = predictions.batch.size
    if is_rate_different(actual, predicted, row_count):
        if has_many_unknown:
            return RetrainingAdvice.MANY_UNKNOWN_OUTCOMES
        return (
            RetrainingAdvice.NO_CONTROL_GROUP
            if actual < predicted and may_be_treated
            else RetrainingAdvice.MISCALIBRATED
        )
    if min(predicted, 1 - predicted) * row_count < MIN_EXPECTED_CLASS_SIZE:
        return RetrainingAdvice.TOO_FEW_CUSTOMERS
    if auc_interval and auc_interval[1] < predictions.expected_auc - AUC_DROP_TOLERANCE:
        return RetrainingAdvice.AUC_DEGRADED
    return RetrainingAdvice.MANY_UNKNOWN_OUTCOMES if has_many_unknown else RetrainingAdvice.KEEP
