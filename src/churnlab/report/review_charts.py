"""The chart on a review's page."""

from dataclasses import replace

from churnlab.evaluation.backtest import BacktestResult
from churnlab.report.document import Document
from churnlab.report.figures.performance_plots import plot_calibration
from churnlab.report.style import render_chart, use_report_style


def add_calibration_chart(document: Document, review: BacktestResult) -> Document:
    """Return `document` with a calibration chart in its first section."""
    caption = "Each dot is a band, with its likely range. Near the dashed line, the risks came true."
    with use_report_style():
        calibration_chart = render_chart("calibration", "Predicted and actual", caption, plot_calibration(review.bands))
    first_section, *other_sections = document.sections
    return replace(document, sections=[replace(first_section, charts=[calibration_chart]), *other_sections])
