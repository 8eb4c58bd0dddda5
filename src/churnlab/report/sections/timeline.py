"""The timeline section, for dated records only: the churn rate by snapshot and the retention curve."""

from churnlab.data.timeline import Timeline
from churnlab.report.document import Chart, Section
from churnlab.report.figures.timeline_plots import plot_churn_over_time, plot_retention
from churnlab.report.phrasing import describe_churn_in_horizon
from churnlab.report.style import render_chart


def build_timeline_section(timeline: Timeline) -> Section:
    """Return the chart of churn over time, and the retention chart if its curve has at least two points."""
    caption = (
        f"Of the customers who were active on each date, the share who {describe_churn_in_horizon(timeline)}. "
        "The newest snapshot is the test, and the dashed line is the recent rate."
    )
    if timeline.from_purchases:
        caption += " Buyers who have long been silent stop counting as active, which can lower the share."
    charts = [render_chart("churn_over_time", "Churn over time", caption, plot_churn_over_time(timeline))]
    if len(timeline.retention) > 1:
        charts.append(_build_retention_chart(timeline))
    return Section("Over time", "Counted from the records. The model has no part in these.", charts)


def _build_retention_chart(timeline: Timeline) -> Chart:
    if timeline.from_purchases:
        caption = f"The share of buyers who had bought in the last {timeline.horizon} days, by how long ago they began."
        axes = plot_retention(timeline.retention, "Days since the first purchase", "Still buying")
        return render_chart("retention", "Share still buying", caption, axes)
    caption = (
        "The share who are still customers so long after starting. Those who have not left count for their time so far."
    )
    axes = plot_retention(timeline.retention, "Days since starting", "Still here")
    return render_chart("retention", "Retention", caption, axes)
