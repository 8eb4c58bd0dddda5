"""The segments section: disjoint groups of customers with a high churn rate."""

from churnlab.evaluation.findings import Findings
from churnlab.report.document import Section, Table
from churnlab.report.figures.driver_plots import plot_segments
from churnlab.report.phrasing import describe_churn, format_percent, get_row_noun
from churnlab.report.style import render_chart


def build_segments_section(findings: Findings) -> Section:
    """Return a chart and a table of the segments, or an empty section if there are none."""
    segments, split = findings.story.segments, findings.split
    if not segments:
        return Section("Who leaves", "")
    row_noun, churn_phrase = get_row_noun(findings), describe_churn(findings)
    caption = f"The dashed line is the share of all {row_noun}s who {churn_phrase}."
    axes = plot_segments(segments, split.churners / split.rows, f"Share who {churn_phrase}")
    columns = {
        f"{row_noun.title()}s": [f"{segment.rows:,}" for segment in segments],
        "Left": [format_percent(segment.churn_rate) for segment in segments],
        "Of all leavers": [format_percent(segment.share_of_leavers) for segment in segments],
        "Of value lost": [
            format_percent(segment.share_of_value) for segment in segments if segment.share_of_value is not None
        ],
        "Customers now": [f"{segment.active:,}" for segment in segments if segment.active is not None],
    }
    columns = {header: cells for header, cells in columns.items() if cells}
    rows = list(zip([segment.segment for segment in segments], *columns.values(), strict=True))
    table = Table("The groups in figures", ["Group", *columns], rows, numeric_columns=range(1, len(columns) + 1))
    intro = (
        "Each group was found in one part of the data, and confirmed in another. No customer is in two at once, "
        "and a condition may be there only to keep it so."
    )
    if not findings.history:
        intro += " The figures count the whole table, so you can recount them in a spreadsheet."
    return Section("Who leaves", intro, [render_chart("segments", "Churn in each group", caption, axes)], [table])
