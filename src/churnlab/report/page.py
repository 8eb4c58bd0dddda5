"""Assemble the main report from the outputs of the evaluate stage."""

from collections.abc import Sequence
from dataclasses import replace

from churnlab.core.source_metadata import SourceMetadata
from churnlab.core.text import format_list
from churnlab.data.formatting import format_day
from churnlab.evaluation.findings import Findings, HistorySummary, TableSummary
from churnlab.evaluation.plot_data import CostPoint, Curves
from churnlab.report.document import Document
from churnlab.report.sections.campaign import build_campaign_section
from churnlab.report.sections.checks import build_checks_section
from churnlab.report.sections.drivers import build_drivers_section
from churnlab.report.sections.odds_ratios import build_odds_ratio_section
from churnlab.report.sections.provenance import build_data_section, build_model_section
from churnlab.report.sections.quality import build_quality_section
from churnlab.report.sections.segments import build_segments_section
from churnlab.report.sections.timeline import build_timeline_section
from churnlab.report.sections.weak_spots import build_slice_section
from churnlab.report.style import use_report_style
from churnlab.report.summary import build_answers, build_cautions

SYNTHETIC_BANNER = "This is churnlab's synthetic sample. No real customer is in it."
SNAPSHOT_NOTE = "The model learns from snapshots of past dates: a row is one customer on one date."
UNKNOWN_AS_OF_NOTE = "The table does not show which day it describes, so dates count back from its newest."


def build_report(findings: Findings, curves: Curves, costs: Sequence[CostPoint], source: SourceMetadata) -> Document:
    """Return the report: a summary, the sections for managers, then those for analysts. Empty sections are omitted.

    `curves` are the performance curves on the test set, and `costs` is the solver's objective at each step.
    """
    with use_report_style():
        manager_sections = [
            build_segments_section(findings),
            build_drivers_section(findings),
            build_campaign_section(findings, curves.gains),
            *([build_timeline_section(findings.history.timeline)] if findings.history else []),
            build_slice_section(findings),
        ]
        analyst_sections = [
            replace(build_checks_section(findings), part_title="For the analyst"),
            build_quality_section(findings, curves),
            build_odds_ratio_section(findings),
            build_data_section(findings),
            build_model_section(findings, costs),
        ]
    row_filter = findings.settings["data.where"]
    return Document(
        title="Who is leaving, and what goes with it",
        subtitle=_describe_source(findings.table, findings.history) + _describe_row_filter(row_filter),
        answers=build_answers(findings),
        sections=[section for section in manager_sections + analyst_sections if not section.is_empty],
        banner=SYNTHETIC_BANNER if source.synthetic else "",
        cautions=build_cautions(findings),
        subject=findings.table.name,
    )


def _describe_source(table: TableSummary, history: HistorySummary | None) -> str:
    """Return sentences that give the file name, the as-of date and the definition of churn."""
    file_name = table.name
    target = next(column.name for column in table.columns if column.role == "target")
    if history:
        as_of = format_day(history.timeline.as_of)
        return f"From {file_name}, as of {as_of}. {_describe_churn_event(target, history)} {SNAPSHOT_NOTE}"
    definition = f"A customer counts as having left where {target} is {_format_churn_labels(table)}."
    if table.day_column:
        return f"From {file_name}. {definition} The column {table.day_column} gives the day that each row describes."
    if table.as_of is not None:
        return f"From {file_name}, as of {format_day(table.as_of)}. {definition} Dates count back from that day."
    if any(column.role == "date" for column in table.columns):
        return f"From {file_name}. {definition} {UNKNOWN_AS_OF_NOTE}"
    return f"From {file_name}. {definition}"


def _describe_row_filter(condition: str) -> str:
    return "" if condition == "null" else f" Only rows where {condition} are counted."


def _describe_churn_event(end_column: str, history: HistorySummary) -> str:
    if history.timeline.from_purchases:
        return f"Customers count as leaving if they {history.timeline.churn_definition}."
    if history.has_renewals:
        return f"A customer leaves on their {end_column}, unless they renew."
    return f"A customer leaves on their {end_column}."


def _format_churn_labels(table: TableSummary) -> str:
    labels = []
    if table.churn_labels:
        labels.append(format_list(f"“{label}”" for label in table.churn_labels))
    if table.rare_label_count:
        labels.append("a rare label")
    return " or ".join(labels)
