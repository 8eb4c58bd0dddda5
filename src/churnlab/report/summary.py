"""The executive summary at the top of the report: five answers, including the model's reliability, and cautions."""

from math import isnan, sqrt

from churnlab.core.text import format_list, pluralize
from churnlab.data.formatting import format_day
from churnlab.data.schema import ExclusionReason, SplitSummary
from churnlab.evaluation.explanation import BinRange, Driver, Segment
from churnlab.evaluation.findings import CheckSeverity, Findings, HistorySummary
from churnlab.report.document import Caution
from churnlab.report.phrasing import (
    describe_churn,
    explain_gap,
    format_amount,
    format_money,
    format_per_thousand,
    format_percent,
    format_percent_range,
    get_row_noun,
)
from churnlab.report.sections.checks import collect_warnings

MIN_RELIABLE_AUC = 0.65  # heuristic: below this lower bound, a call list may be little better than random
MIN_CLASS_COUNT = 100  # in the whole table; a count of 100 has a relative standard error of about 10%
# The top drivers are always quoted; the next ones only if they have a strong effect on a small group.
DEFAULT_DRIVER_COUNT, MAX_DRIVER_COUNT = 3, 5

LEAKAGE_QUESTION = "Was that known before these customers left? If not, the model only recognises those who have gone."


def build_answers(findings: Findings) -> dict[str, list[str]]:
    """Return each question of the summary with the sentences that answer it."""
    history = findings.history
    return {
        "How many leave?": _describe_recent_churn(history) if history else [_describe_churn_rate(findings.split)],
        "Who leaves?": _describe_segments(findings),
        "What goes with leaving?": _describe_drivers(findings),
        "What should we do?": _describe_campaign(findings),
        "Can the model be trusted?": [" ".join(_describe_reliability(findings)), _describe_auc(findings)],
    }


def build_cautions(findings: Findings) -> list[Caution]:
    """Return cautions about protected attributes, columns excluded for leakage, and the number of warnings."""
    cautions = []
    if protected := findings.protected_attributes:
        *other_attributes, last_attribute = dict.fromkeys(protected.columns.values())
        attributes = f"{', '.join(other_attributes)} and {last_attribute}" if other_attributes else last_attribute
        problem = f"The model uses {attributes}, by which the law may forbid treating customers differently."
        cautions.append(Caution(problem, f"To do without, {protected.remedy} in params.yaml."))
    if columns := findings.table.get_excluded_columns(ExclusionReason.TARGET_LEAKAGE):
        cautions.append(Caution(f"Left out for giving the answer away: {format_list(columns)}.", ""))
    if columns := findings.table.get_excluded_columns(ExclusionReason.TEMPORAL_LEAKAGE):
        cautions.append(Caution(f"Left out, since their past values are unknown: {format_list(columns)}.", ""))
    if warning_count := len(collect_warnings(findings)):
        problem = f"The analyst has {pluralize(warning_count, 'warning')} to read, under “Checks and warnings”."
        cautions.append(Caution(problem, ""))
    return cautions


def _describe_churn_rate(split: SplitSummary) -> str:
    prefix = f"{format_percent(split.churners / split.rows)}: {split.churners:,} of {split.rows:,}"
    if split.customers == split.rows:
        return f"{prefix} customers left."
    return f"{prefix} rows end in leaving. The rows cover {split.customers:,} customers."


def _describe_recent_churn(history: HistorySummary) -> list[str]:
    timeline = history.timeline
    first_date = format_day(timeline.recent_snapshots[0].day)
    snapshots = (
        f"the snapshots since {first_date}" if len(timeline.recent_snapshots) > 1 else f"the snapshot of {first_date}"
    )
    return [
        f"{format_percent(timeline.churn_rate)} {timeline.churn_definition}, going by {snapshots}.",
        f"{timeline.active:,} customers are active on {format_day(timeline.as_of)}, "
        f"and the model gives them a mean risk of {format_percent(history.risk_today)}.",
    ]


def _describe_segments(findings: Findings) -> list[str]:
    sentences = [_describe_segment(segment, findings) for segment in findings.story.segments]
    return sentences or ["No group stands out clearly enough to be confirmed in the final test."]


def _describe_segment(segment: Segment, findings: Findings) -> str:
    value_clause = ""
    if segment.share_of_value is not None and segment.share_of_value != segment.share_of_leavers:
        value_clause = f", and {format_percent(segment.share_of_value)} of the value lost"
    size = pluralize(segment.rows, get_row_noun(findings))
    return (
        f"Where {segment.segment}: {format_percent(segment.churn_rate)} of {size} {describe_churn(findings)}. "
        f"That is {format_percent(segment.share_of_leavers)} of all leavers{value_clause}."
    )


def _describe_drivers(findings: Findings) -> list[str]:
    drivers = findings.story.drivers
    extra_drivers = [driver for driver in drivers[DEFAULT_DRIVER_COUNT:MAX_DRIVER_COUNT] if driver.is_concentrated]
    # Both drivers of an interaction can produce the same sentence, so deduplicate.
    sentences = dict.fromkeys(
        (driver.is_flat and _describe_interaction(driver, findings)) or _describe_driver(driver, findings)
        for driver in drivers[:DEFAULT_DRIVER_COUNT] + extra_drivers
    )
    return list(sentences) or ["No column clearly helps to tell who leaves."]


def _describe_driver(driver: Driver, findings: Findings) -> str:
    sentence = f"{driver.name}: {_describe_contrast(driver.riskiest, driver.safest, 'it is ', findings)}"
    return f"{sentence} {explain_gap(driver)}" if driver.discrepancy and driver.discrepancy.is_reversed else sentence


def _describe_interaction(driver: Driver, findings: Findings) -> str | None:
    """Describe a driver without a marginal effect by its first interaction, or return None if it has none."""
    for interaction in findings.story.heat_maps:
        if driver.name in interaction.names and interaction.extremes:
            contrast = _describe_contrast(interaction.extremes[0], interaction.extremes[1], "", findings)
            return f"{' and '.join(interaction.names)} act together: {contrast}"
    return None


def _describe_contrast(riskiest: BinRange, safest: BinRange, name_prefix: str, findings: Findings) -> str:
    riskiest_clause, safest_clause = (
        f"where {name_prefix}{value_range.name} ({pluralize(value_range.rows, get_row_noun(findings))})"
        for value_range in (riskiest, safest)
    )
    return (
        f"{format_percent(riskiest.rate)} {describe_churn(findings)} {riskiest_clause}, "
        f"against {format_percent(safest.rate)} {safest_clause}."
    )


def _describe_campaign(findings: Findings) -> list[str]:
    call_list, campaign = findings.planned_list, findings.campaign
    if findings.get_failures(CheckSeverity.UNINFORMATIVE):
        return ["Nothing by this model: its list would be no better than one drawn at random."]
    action = f"Call {format_per_thousand(call_list.contacted_share)} of every 1,000 customers"
    recall_sentence = (
        f"In the final test, that reached {format_percent(call_list.recall)} of those who {describe_churn(findings)}, "
        f"where calls at random would reach {format_percent(call_list.contacted_share)}."
    )
    if not campaign:
        hint = "For a plan in money, give the cost of a call, the share that it saves, and a customer's value."
        return [f"{action}, riskiest first. {recall_sentence}", hint]
    scenario, value = campaign.planned, campaign.customer_value
    value_text = f"what the column {value} says" if isinstance(value, str) else format_amount(value)
    assumptions = (
        f"{format_amount(campaign.contact_cost)} a call, {format_percent(scenario.save_rate)} of called leavers saved, "
        f"each worth {value_text}"
    )
    if not call_list.contacted_share:
        return [f"Nothing: on your assumptions ({assumptions}), no customer is worth a call."]
    horizon_note = (
        f" It counts only those who {findings.history.timeline.churn_definition}." if findings.history else ""
    )
    return [
        f"{action}, best prospects first. {recall_sentence}",
        f"It earns about {format_money(scenario.profit_per_1000)} per 1,000 customers "
        f"(likely range {format_money(scenario.low)} to {format_money(scenario.high)}), "
        f"on your assumptions: {assumptions}.{horizon_note}",
    ]


def _describe_reliability(findings: Findings) -> list[str]:
    """Return sentences on what the model may be used for, decided by the most severe failed check."""
    if failures := findings.get_failures(CheckSeverity.UNINFORMATIVE, CheckSeverity.UNUSABLE):
        return ["No, not yet.", *(check.summary for check in failures), "Do not choose whom to contact by it."]
    caveats = _list_statistical_caveats(findings)
    caveats += [check.summary for check in findings.get_failures(CheckSeverity.DEGRADED)]
    if failures := findings.get_failures(CheckSeverity.SUSPECTED_LEAKAGE):
        return ["Only after one check.", failures[0].summary, LEAKAGE_QUESTION, *caveats]
    if caveats:
        return ["Only with care.", *caveats, "Use it as a rough guide to whom to contact first."]
    if findings.get_failures(CheckSeverity.MISCALIBRATED):
        return ["For choosing whom to contact, but not for forecasts: its risks do not match how many really left."]
    return ["Yes, for choosing whom to contact and for estimating how many will leave."]


def _list_statistical_caveats(findings: Findings) -> list[str]:
    split, caveats = findings.split, []
    if _compute_auc_lower_bound(findings) < MIN_RELIABLE_AUC:
        caveats.append("It may tell leavers from stayers only weakly.")
    for count, class_name in ((split.churners, "leavers"), (split.rows - split.churners, "stayers")):
        if count < MIN_CLASS_COUNT:
            caveats.append(f"It rests on only {count} {class_name}.")
    return caveats


def _compute_auc_lower_bound(findings: Findings) -> float:
    """Return the lower confidence bound of the ROC AUC pooled over the test set and cross-validation.

    The bound is w × test + (1 − w) × cv − √w × (test − the test's lower bound), where w is the test set's share of
    the evaluated rows. Snapshots repeat their customers, so for dated records w is 0.5.
    """
    split, test_auc, cv_auc = findings.split, findings.test.roc_auc, findings.cv.roc_auc
    test_lower_bound, _ = findings.intervals.roc_auc
    if isnan(cv_auc):
        return test_lower_bound
    weight = 0.5 if findings.history else split.test_rows / (split.test_rows + split.sampled_rows)
    return weight * test_auc + (1 - weight) * cv_auc - sqrt(weight) * (test_auc - test_lower_bound)


def _describe_auc(findings: Findings) -> str:
    if findings.history:
        test_snapshot = findings.history.timeline.snapshots[-1]
        test_clause = f"in a final test on the {test_snapshot.customers:,} customers of {format_day(test_snapshot.day)}"
        interval_label, cv_label = "likely range for the next period", "in trials on earlier dates"
    else:
        test_clause = f"in a final test on {findings.split.test_rows:,} rows"
        interval_label, cv_label = "likely range", "in trials on the other rows"
    cv_clause = "" if isnan(findings.cv.roc_auc) else f", and {format_percent(findings.cv.roc_auc)} {cv_label}"
    return (
        f"Shown a leaver and a stayer, it picks the leaver {format_percent(findings.test.roc_auc)} of the time "
        f"{test_clause} ({interval_label} {format_percent_range(*findings.intervals.roc_auc)}){cv_clause}. "
        "A coin gets 50%."
    )
