"""The text and tables of a review, shared by the terminal and HTML outputs. They contain only aggregates."""

from collections.abc import Mapping

from churnlab.core.text import pluralize
from churnlab.evaluation.backtest import BacktestResult, ReportedMetrics, RetrainingAdvice
from churnlab.evaluation.campaign_trial import CampaignTrial
from churnlab.evaluation.metrics import compute_wilson_interval
from churnlab.report.document import Document, Section, Table
from churnlab.report.phrasing import format_money, format_percent, format_percent_range

RETRAINING_MESSAGES = {
    RetrainingAdvice.KEEP: "No need: the scores held.",
    RetrainingAdvice.MISCALIBRATED: "Yes: the share who left is far from what was predicted.",
    RetrainingAdvice.AUC_DEGRADED: "Yes: it told leavers from stayers clearly worse than its risks imply.",
    RetrainingAdvice.TOO_FEW_CUSTOMERS: (
        "These customers are too few to tell. Review the scores of everyone, or a longer list."
    ),
    RetrainingAdvice.MANY_UNKNOWN_OUTCOMES: (
        "Too many outcomes are unknown to tell. Export leavers and earlier periods too."
    ),
    RetrainingAdvice.NO_CONTROL_GROUP: (
        "Far fewer left than predicted. With no control group, that may be calls or the model."
    ),
}
NO_CONTROL_GROUP_MESSAGE = (
    "The scores do not hold both contacted customers and a control group (--holdout), so nothing can show it."
)
DIFFERENTIAL_ATTRITION_MESSAGE = (
    "That cannot be told: one group lacks far more outcomes than the other. Export those customers too."
)
MIN_SAVE_RATE = 0.005  # a smaller rate rounds to 0.00 in the suggested setting


def build_review_page(
    review: BacktestResult,
    reported_metrics: ReportedMetrics | None,
    subtitle: str,
    excluded_counts: Mapping[str, int],
    is_list: bool,
) -> Document:
    """Return a document that compares past scores with the observed outcomes.

    Parameters
    ----------
    reported_metrics
        The metrics in the report of the model that produced the scores, or None if that report was not found.
    excluded_counts
        Maps each reason for exclusion, as a phrase that follows "N customers", to the number of customers.
    is_list
        Whether the scores are a call list, which holds only the customers with the highest risk.
    """
    exclusions = [f"{pluralize(count, 'customer')} {reason}." for reason, count in excluded_counts.items() if count]
    answers = {
        "Did the scores come true?": _describe_accuracy(review, reported_metrics, is_list),
        "Retrain?": [RETRAINING_MESSAGES[review.advice]],
        "Did the campaign work?": _describe_campaign(review),
        "Who is not counted?": exclusions or ["Every scored customer was matched."],
    }
    intro = "Customers of similar risk, and how many of them left."
    sections = [Section("By band of risk", intro, tables=[_build_calibration_table(review)])]
    if review.trial:
        intro = "The control group was drawn at random from the same customers."
        sections.append(Section("The campaign", intro, tables=[_build_trial_table(review.trial)]))
    return Document("Did it come true?", subtitle, answers, sections)


def _describe_accuracy(review: BacktestResult, reported_metrics: ReportedMetrics | None, is_list: bool) -> list[str]:
    sample = f"the {review.judged:,} in the control group" if review.trial else pluralize(review.judged, "customer")
    predicted_rate, actual_rate = format_percent(review.predicted_rate), format_percent(review.actual_rate)
    sentences = [
        f"Of {sample}, {predicted_rate} were predicted to leave, and {actual_rate} did.",
        _describe_recall(review, is_list),
    ]
    auc_text = "cannot be measured"
    if review.roc_auc is not None and review.roc_auc_interval:
        auc_text = "was {:.2f} (likely range {:.2f} to {:.2f})".format(review.roc_auc, *review.roc_auc_interval)
    reported_text = (
        f"The report claimed {reported_metrics.roc_auc:.2f} and {reported_metrics.log_loss:.3f}."
        if reported_metrics
        else "This model's report was not found."
    )
    sentences.append(f"ROC AUC {auc_text}, and log loss {review.log_loss:.3f}. {reported_text}")
    if is_list:
        sentences.append(
            "A list holds only the riskiest, who are harder to tell apart: "
            f"for them, right risks would give {review.expected_roc_auc:.2f} and {review.expected_log_loss:.3f}."
        )
    return sentences


def _describe_recall(review: BacktestResult, is_list: bool) -> str:
    prefix = f"{'The list' if is_list else 'Those who were flagged'} held {pluralize(review.caught, 'leaver')}"
    if review.caught_share is None:
        return f"{prefix}."
    recall = format_percent(review.caught_share)
    population = "all leavers" if is_list else "the leavers among those scored"
    if review.trial:
        return f"{prefix}. Had nobody been called, it would have held about {recall} of {population}."
    return f"{prefix}, {recall} of {population}."


def _describe_campaign(review: BacktestResult) -> list[str]:
    if not review.trial:
        return [NO_CONTROL_GROUP_MESSAGE]
    return [DIFFERENTIAL_ATTRITION_MESSAGE] if review.is_lopsided else _describe_treatment_effect(review.trial)


def _describe_treatment_effect(trial: CampaignTrial) -> list[str]:
    contacted, control = trial.contacted, trial.control
    conclusion = (
        "Yes." if trial.is_effective else "No, it drove customers away." if trial.is_harmful else "It is not shown."
    )
    sentences = [
        f"{conclusion} {format_percent(contacted.rate)} of the {contacted.rows:,} who were contacted left, "
        f"against {format_percent(control.rate)} of the {control.rows:,} who were not."
    ]
    if trial.save_rate is None or trial.interval is None:
        return [*sentences, "With no leaver in the control group, there is no save rate."]
    low, high = (f"{bound:.0%}" for bound in trial.interval)
    sentences.append(f"The save rate was {trial.save_rate:.0%} (likely range {low} to {high}).".replace("-", "−"))
    if trial.money:
        net_profit = format_money(trial.money.profit)
        low, high = map(format_money, trial.money.interval)
        sentences.append(f"After the cost of the calls, it earned {net_profit} (likely range {low} to {high}).")
    else:
        sentences.append("For the money, set campaign.contact_cost and campaign.customer_value before you score.")
    if trial.save_rate < MIN_SAVE_RATE:
        return [*sentences, "That is no ground for any campaign.save_rate above zero."]
    advice = f"Set campaign.save_rate to {trial.save_rate:.2f} in params.yaml."
    return [*sentences, advice if trial.is_effective else f"{advice} That is the best guess, but it may well be luck."]


def _build_calibration_table(review: BacktestResult) -> Table:
    rows = [
        [
            format_percent(point.predicted),
            format_percent(point.observed),
            format_percent_range(point.low, point.high),
            f"{point.rows:,}",
        ]
        for point in reversed(review.bands)
    ]
    return Table("Riskiest first", ["Predicted", "Left", "Likely range", "Customers"], rows, numeric_columns=range(4))


def _build_trial_table(trial: CampaignTrial) -> Table:
    rows = [
        [
            name,
            f"{arm.rows:,}",
            format_percent(arm.rate),
            format_percent_range(*compute_wilson_interval(arm.rate, arm.rows)),
        ]
        for name, arm in (("Contacted", trial.contacted), ("Control", trial.control))
    ]
    return Table("Who left", ["Group", "Customers", "Left", "Likely range"], rows, numeric_columns=(1, 2, 3))
