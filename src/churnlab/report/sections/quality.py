"""The model quality section: performance on the held-out test set and in cross-validation."""

from math import isnan

from churnlab.data.formatting import format_day
from churnlab.evaluation.findings import ClassificationReport, Findings, Interval
from churnlab.evaluation.plot_data import Curves
from churnlab.report.document import Chart, Section, Table
from churnlab.report.figures.performance_plots import (
    plot_calibration,
    plot_confusion_matrix,
    plot_precision_recall,
    plot_roc,
)
from churnlab.report.phrasing import format_percent
from churnlab.report.style import render_chart

PREDICTION_INTERVAL_NOTE = (
    "The interval for ROC AUC is a prediction for the next period, whose own AUC is as noisy as the test's, "
    "so it has twice the variance. Cross-validation runs forward in time."
)


def build_quality_section(findings: Findings, curves: Curves) -> Section:
    """Return the confusion matrix, the calibration, ROC and precision-recall charts, and the metric tables."""
    tables = [_build_classification_table(findings.classes), _build_metrics_table(findings)]
    intro = f"Measured on {findings.split.test_rows:,} test rows, which the model did not learn from."
    if findings.history:
        test_date = format_day(findings.history.timeline.snapshots[-1].day)
        intro += f" They are the newest snapshot, of {test_date}. The model learnt only from what had happened by then."
    return Section("How good the model is", intro, _build_charts(findings, curves), tables)


def _build_charts(findings: Findings, curves: Curves) -> list[Chart]:
    base_rate = findings.classes.churn.support / findings.split.test_rows
    threshold = format_percent(findings.threshold)
    return [
        render_chart(
            "confusion",
            "Confusion matrix",
            f"Customers are flagged at a risk of {threshold} or more. Top left and bottom right are correct.",
            plot_confusion_matrix(curves.confusion),
        ),
        render_chart(
            "calibration",
            "Calibration",
            "Each dot is a group with similar risk. Near the dashed line, risks can be taken at face value.",
            plot_calibration(curves.calibration),
        ),
        render_chart(
            "roc",
            "ROC curve",
            "The nearer the top left corner, the better leavers are told from stayers. The dashed line is guessing.",
            plot_roc(curves.roc, findings.test.roc_auc),
        ),
        render_chart(
            "precision_recall",
            "Precision and recall",
            "Catching more leavers means flagging more who would stay. The dashed line is flagging at random.",
            plot_precision_recall(curves.precision_recall, base_rate, findings.test.average_precision),
        ),
    ]


def _build_classification_table(classes: ClassificationReport) -> Table:
    rows = [
        [title, f"{scores.precision:.2f}", f"{scores.recall:.2f}", f"{scores.f1:.2f}", f"{scores.support:,}"]
        for title, scores in (("Left", classes.churn), ("Stayed", classes.stay))
    ]
    note = "Precision is how often this prediction is right, recall is how much of the class it finds. F1 blends them."
    headers = ["Class", "Precision", "Recall", "F1", "Rows"]
    return Table("Classification report", headers, rows, note, numeric_columns=(1, 2, 3, 4))


def _build_metrics_table(findings: Findings) -> Table:
    test, intervals, cv = findings.test, findings.intervals, findings.cv
    rows = [
        _format_metric_row("Log loss (lower is better)", test.log_loss, intervals.log_loss, cv.log_loss),
        _format_metric_row("Log loss of the average risk", test.base_rate_log_loss, None, cv.base_rate_log_loss),
        _format_metric_row("ROC AUC", test.roc_auc, intervals.roc_auc, cv.roc_auc),
        _format_metric_row(
            "Average precision", test.average_precision, intervals.average_precision, cv.average_precision
        ),
        _format_metric_row("Brier score (lower is better)", test.brier, intervals.brier, cv.brier),
        _format_metric_row("Accuracy", test.accuracy, intervals.accuracy, cv.accuracy),
        _format_metric_row("F1, leavers", test.f1, intervals.f1, cv.f1),
        _format_metric_row("Jaccard, leavers", test.jaccard_churn, intervals.jaccard_churn, cv.jaccard_churn),
        _format_metric_row("Jaccard, stayers", test.jaccard_stay, intervals.jaccard_stay, cv.jaccard_stay),
    ]
    note = PREDICTION_INTERVAL_NOTE if findings.history else ""
    return Table("Scores", ["Score", "Test", "95% interval", "Cross-validated"], rows, note, numeric_columns=(1, 2, 3))


def _format_metric_row(title: str, test_value: float, interval: Interval | None, cv_value: float) -> list[str]:
    interval_text = "" if interval is None else "{:.3f} to {:.3f}".format(*interval)
    return [title, f"{test_value:.3f}", interval_text, "" if isnan(cv_value) else f"{cv_value:.3f}"]
