"""The campaign section: how many customers to contact, the resulting recall, and the expected profit."""

from collections.abc import Sequence

from churnlab.evaluation.explanation import CallListReach
from churnlab.evaluation.findings import CampaignEstimate, Findings
from churnlab.evaluation.plot_data import GainsPoint
from churnlab.report.document import Section, Table
from churnlab.report.figures.performance_plots import plot_gains, plot_profit
from churnlab.report.phrasing import format_money, format_per_thousand, format_percent
from churnlab.report.style import render_chart


def build_campaign_section(findings: Findings, gains_curve: Sequence[GainsPoint]) -> Section:
    """Return the gains chart and table, preceded by those for profit if the campaign parameters are set."""
    campaign, recommended_list = findings.campaign, findings.planned_list
    # With a value for each customer, the recommended list is not ranked by risk alone, so it is off the gains curve.
    has_value_column = campaign is not None and isinstance(campaign.customer_value, str)
    is_on_curve = recommended_list.contacted_share > 0 and not has_value_column
    caption = "The share of leavers reached by working down the list. The dashed line is calling at random."
    axes = plot_gains(gains_curve, findings.candidate_lists, recommended_list if is_on_curve else None)
    charts, tables = (
        [render_chart("gains", "Whom a list reaches", caption, axes)],
        [_build_gains_table(findings.candidate_lists)],
    )
    intro = "What a call list would have done in the final test. “churnlab score” makes the list."
    if campaign:
        caption = "The solid line uses your save rate. The plan is to call all whose expected gain exceeds the cost."
        charts.insert(0, render_chart("profit", "What it earns", caption, plot_profit(campaign, recommended_list)))
        tables.insert(0, _build_profit_table(campaign))
        if has_value_column:
            intro += (
                " The plan puts valuable customers first, so a list by risk alone reaches more leavers, but earns less."
            )
    else:
        intro += " To see its profit too, set the three campaign values in params.yaml."
    return Section("What to do", intro, charts, tables)


def _build_gains_table(call_lists: Sequence[CallListReach]) -> Table:
    rows = [
        [
            f"The riskiest {format_per_thousand(call_list.contacted_share)}",
            format_percent(call_list.recall),
            f"{call_list.recall / call_list.contacted_share:.1f}×",
        ]
        for call_list in call_lists
    ]
    headers = ["Of every 1,000 customers, call", "Leavers reached", "Against random"]
    return Table("Shorter and longer lists", headers, rows, numeric_columns=(1, 2))


def _build_profit_table(campaign: CampaignEstimate) -> Table:
    headers = ["Save rate", "With the plan", "Likely range", "Calling everyone"]
    rows = [
        [
            format_percent(scenario.save_rate),
            format_money(scenario.profit_per_1000),
            f"{format_money(scenario.low)} to {format_money(scenario.high)}",
            format_money(scenario.contacting_everyone),
        ]
        for scenario in campaign.scenarios
    ]
    return Table("Profit per 1,000 customers, if the save rate differs", headers, rows, numeric_columns=(1, 2, 3))
