"""Number formats and phrases that the pages share."""

from typing import NamedTuple

import numpy as np

from churnlab.core.text import pluralize
from churnlab.data.timeline import Timeline
from churnlab.evaluation.explanation import Driver
from churnlab.evaluation.findings import Z95, Findings, OddsRatio

# Heuristic: outside this range, fixed-point notation has too many zeros to read.
MIN_FIXED_POINT, MAX_FIXED_POINT = 1e-4, 1e12
MAX_EXPONENT = 600  # exp overflows float64 above about 709


class OddsRatioEstimate(NamedTuple):
    """An odds ratio and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def format_percent(share: float) -> str:
    """Return a proportion as a percentage with about two significant digits: 23%, 7.4%, 0.52%."""
    if 0.995 <= share < 1:  # A proportion below 1 must not round to 100%.
        return f"{min(share, 0.999):.1%}"
    if share >= 0.095 or not share:
        return f"{share:.0%}"
    if share >= 0.0095:
        return f"{share:.1%}"
    return f"{share:.2%}"


def format_percent_range(low: float, high: float) -> str:
    """Return an interval of proportions, such as "7.4% to 23%"."""
    return f"{format_percent(low)} to {format_percent(high)}"


def format_amount(value: float) -> str:
    """Return `value` with three significant digits, or with all its integer digits if it has more."""
    if abs(value) >= MAX_FIXED_POINT or 0 < abs(value) < MIN_FIXED_POINT:
        return f"{value:.1e}"
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return text.replace("-", "−")


def format_money(value: float) -> str:
    """Return an estimated sum rounded to three significant digits, since more would overstate its precision."""
    return format_amount(float(f"{value:.3g}"))


def format_per_thousand(share: float) -> str:
    """Return a proportion as a count per 1,000, with one significant digit if that count is below 1."""
    return f"{1000 * share:,.0f}" if share >= 0.001 or not share else f"{1000 * share:.1g}"


def get_row_noun(findings: Findings) -> str:
    """Return "customer" if each customer has exactly one row, and "row" otherwise."""
    return "customer" if findings.split.customers == findings.split.rows else "row"


def describe_horizon(timeline: Timeline) -> str:
    """Return the prediction horizon as a phrase, such as "within 90 days"."""
    return f"within {pluralize(timeline.horizon, 'day')}"


def describe_churn(findings: Findings) -> str:
    """Return the past-tense phrase for the positive class: "left", with the horizon if the records are dated."""
    return describe_churn_in_horizon(findings.history.timeline) if findings.history else "left"


def describe_churn_in_horizon(timeline: Timeline) -> str:
    """Return the past-tense phrase for churn in dated records, such as "bought nothing within 90 days"."""
    return f"{'bought nothing' if timeline.from_purchases else 'left'} {describe_horizon(timeline)}"


def explain_gap(driver: Driver) -> str:
    """Return why the model's adjusted risk in a bin of `driver` differs from the observed rate, or "" if none does."""
    if not (gap := driver.discrepancy):
        return ""
    driver_bin = gap.driver_bin
    prefix = f"Where {driver.name} is {driver_bin.name}, {format_percent(driver_bin.rate)} left, but"
    risk = format_percent(driver_bin.risk)
    if gap.is_misfit:
        return f"{prefix} the model gives {risk}. No other column explains that, so go by what happened."
    confounding = f"those customers also differ in {gap.explained_by or 'several other ways'}"
    return f"{prefix} with all else equal it would be {risk}: {confounding}."


def format_odds_label(odds_ratio: OddsRatio) -> str:
    """Return the term's name, with its step if it is numeric and with its reference level otherwise."""
    if odds_ratio.step:
        return f"{odds_ratio.term}, per {format_amount(odds_ratio.step)} more"
    if odds_ratio.is_binary:
        return f"{odds_ratio.term} is 1 (vs {odds_ratio.against})"
    return f"{odds_ratio.term} (vs {odds_ratio.against})"


def compute_odds_per_step(odds_ratio: OddsRatio) -> OddsRatioEstimate:
    """Return the odds ratio for one step of a term, with its 95% Wald interval.

    The bounds are exp(step × (log_odds ± 1.96 × standard_error)). An indicator term has a step of 1.
    """
    margin = Z95 * odds_ratio.standard_error
    log_odds_per_unit = np.array([odds_ratio.log_odds, odds_ratio.log_odds - margin, odds_ratio.log_odds + margin])
    log_odds_per_step = np.clip(log_odds_per_unit * (odds_ratio.step or 1), -MAX_EXPONENT, MAX_EXPONENT)
    return OddsRatioEstimate(*np.exp(log_odds_per_step).tolist())
