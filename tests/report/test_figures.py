"""The data in each figure, read from its axes and compared with the raw table."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from churnlab.report.style import BLUE, GREY, RED


def get_texts(axes):
    return [text.get_text().replace("\n", " ") for text in axes.texts]


def get_bars(axes):
    """Return a dict from each bar's label to its length and annotation."""
    bar_count = len(axes.patches)
    labels, annotations = get_texts(axes)[:bar_count], get_texts(axes)[bar_count:]
    return {label: (bar.get_width(), text) for label, bar, text in zip(labels, axes.patches, annotations, strict=True)}


def get_forest_estimates(axes):
    """Return each row's estimate, lower bound and upper bound, with shape (row_count, 3)."""
    intervals, markers = axes.collections[-2:]
    assert markers.get_offsets()[:, 1].tolist() == list(range(len(axes.texts)))
    return np.column_stack([np.array(markers.get_offsets())[:, 0], np.array(intervals.get_segments())[:, :, 0]])


def get_driver_bins(report, name):
    """Return a dict from each bin of the driver `name` to its annotation, observed rate and adjusted risk."""
    axes = report.get_axes(re.search(rf"!\[{name}\]\(figures/(\w+)", report.markdown)[1])
    labels = [text.split(": ") for text in get_texts(axes)]
    rows = zip(labels, axes.patches, axes.lines[-1].get_xdata(), strict=True)
    return {bin_label: (annotation, bar.get_width(), risk) for (bin_label, annotation), bar, risk in rows}


def assert_samples_curve(line, x, y):
    """Assert that `line` is a dense subset of the points (x, y) that covers both ends."""
    plotted_points, expected_points = line.get_xydata(), np.column_stack([x, y])
    distances = np.abs(plotted_points[:, None] - expected_points).max(axis=2)
    assert distances.min(axis=1).max() < 1e-4
    assert len(plotted_points) > 80
    assert distances[-1, -1] < 1e-4
    assert plotted_points[0, 0] < 0.03


@pytest.mark.slow
def test_roc_curve(report, reference):
    axes, labels, risks = report.get_axes("roc"), reference.test_set["label"], reference.test_set["risk"]
    false_positive_rate, true_positive_rate, _ = metrics.roc_curve(labels, risks, drop_intermediate=False)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Stayers flagged by mistake", "Leavers caught")
    assert_samples_curve(axes.lines[1], false_positive_rate, true_positive_rate)
    report.assert_numbers(*get_texts(axes), metrics.roc_auc_score(labels, risks))


def test_precision_recall_curve(report, reference):
    axes, labels, risks = report.get_axes("precision_recall"), reference.test_set["label"], reference.test_set["risk"]
    precision, recall, _ = metrics.precision_recall_curve(labels, risks)
    baseline, curve = axes.lines
    assert "recall" in axes.get_xlabel()
    assert "precision" in axes.get_ylabel()
    assert_samples_curve(curve, recall[::-1], precision[::-1])
    assert baseline.get_ydata()[0] == pytest.approx(labels.mean())
    report.assert_numbers(*get_texts(axes), metrics.average_precision_score(labels, risks))


def test_gains_curve(report, reference):
    axes = report.get_axes("gains")
    labels = reference.test_set.sort_values("risk", ascending=False)["label"]
    _, curve, marker = axes.lines
    assert "called" in axes.get_xlabel()
    assert "reached" in axes.get_ylabel()
    assert_samples_curve(curve, np.linspace(0, 1, len(labels) + 1), np.append(0, labels.cumsum()) / labels.sum())
    contacted_share = (reference.test_set["risk"] >= reference.threshold).mean()
    assert marker.get_xydata()[0] == pytest.approx([contacted_share, reference.compute_recall(contacted_share)])
    report.assert_numbers(*get_texts(axes), 1000 * contacted_share, 1000)


def test_calibration_plot(report, reference):
    axes, test_set = report.get_axes("calibration"), reference.test_set
    deciles = test_set.groupby(pd.qcut(test_set["risk"], 10), observed=True)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Predicted risk", "Share who left")
    assert axes.lines[1].get_xydata() == pytest.approx(deciles[["risk", "label"]].mean().to_numpy())
    bounds = np.transpose(proportion_confint(deciles["label"].sum(), deciles.size(), method="wilson"))
    assert np.array(axes.collections[0].get_segments())[:, :, 1] == pytest.approx(bounds, abs=1e-7)


def test_confusion_matrix(report, reference):
    axes, test_set = report.get_axes("confusion"), reference.test_set
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Left", "Stayed"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["Predicted to leave", "Predicted to stay"]
    counts = metrics.confusion_matrix(test_set["label"], test_set["risk"] >= reference.threshold, labels=[True, False])
    for (row, column), count in np.ndenumerate(counts):
        cell = [text.get_text() for text in axes.texts if np.round(text.get_position()).tolist() == [column, row]]
        report.assert_numbers(" ".join(cell), count, count / counts[row].sum())
        assert cell[1].endswith(["leavers", "stayers"][row])


def test_profit_curves(campaign_report, reference):
    axes, labels = campaign_report.get_axes("profit"), reference.test_set["label"]
    expected_profit = reference.compute_contact_profit(0.3, reference.test_set["risk"])
    order = expected_profit.sort_values(ascending=False).index
    *curves, marker, _ = axes.lines
    for curve, save_rate in zip(curves, [0.15, 0.3, 0.45], strict=True):
        cumulative_profit = np.append(0, reference.compute_contact_profit(save_rate, labels)[order].cumsum())
        assert_samples_curve(curve, np.linspace(0, 1, len(labels) + 1), cumulative_profit / len(labels))
        campaign_report.assert_numbers(curve.get_label(), save_rate)
    realized_profit = reference.compute_contact_profit(0.3, labels)[expected_profit > 0]
    contacted_share = len(realized_profit) / len(labels)
    assert marker.get_xydata()[0] == pytest.approx([contacted_share, realized_profit.sum() / len(labels)])
    campaign_report.assert_numbers(*get_texts(axes), 1000 * contacted_share, 1000)


def test_odds_ratio_plot(report, reference):
    axes = report.get_axes("odds_ratios")
    expected = reference.linear_odds_ratios.nsmallest(12, "p").sort_values("ratio", ascending=False)
    assert get_texts(axes) == expected.index.tolist()
    assert get_forest_estimates(axes) == pytest.approx(expected[["ratio", "low", "high"]].to_numpy(), rel=1e-4)
    colors = np.select([expected["low"] > 1, expected["high"] < 1], [RED, BLUE], GREY)
    assert [to_hex(color) for color in axes.collections[-1].get_facecolors()] == colors.tolist()


def test_permutation_importance(report, reference):
    """The test uses a different permutation, so the values agree only within sampling error."""
    rows, bars = reference.training_set, get_bars(report.get_axes("importance"))
    lengths = [length for length, _ in bars.values()]
    assert {"contract", "tenure_months"} < set(bars)
    assert not {"region", "data_gb"} & set(bars)
    assert lengths == sorted(lengths, reverse=True)
    for name, (length, annotation) in bars.items():
        permuted = rows.assign(**{name: rows[name].sample(frac=1, random_state=1).to_numpy()})
        assert length == pytest.approx(100 * (reference.predict_risk(permuted) - rows["risk"]).abs().mean(), rel=0.08)
        report.assert_numbers(annotation, length)


def test_driver_bins_partition_the_table_and_show_observed_rates(report, reference):
    for name in get_bars(report.get_axes("importance")):
        membership_counts = 0
        for bin_label, (annotation, rate, _) in get_driver_bins(report, name).items():
            mask = reference.match_bin(name, bin_label)
            membership_counts += mask
            assert rate == pytest.approx(reference.all_rows["label"][mask].mean())
            report.assert_numbers(annotation, rate, mask.sum())
        assert (membership_counts == 1).all()


@pytest.mark.parametrize("name", ["contract", "tenure_months", "support_calls"])
def test_driver_markers_match_partial_dependence(report, reference, name):
    """The sample's columns are independent, so the adjusted risk equals partial dependence up to sampling error."""
    rows = reference.all_rows
    for bin_label, (_, _, risk) in get_driver_bins(report, name).items():
        values = rows[name][reference.match_bin(name, bin_label)].sample(len(rows), replace=True, random_state=0)
        assert risk == pytest.approx(reference.predict_risk(rows.assign(**{name: values.to_numpy()})).mean(), abs=0.035)


def test_interaction_heat_map(report, reference):
    axes = report.get_axes("pair_1")
    row_masks, column_masks = (
        [reference.match_bin(name, bin_label) for bin_label in get_driver_bins(report, name)]
        for name in (axes.get_ylabel(), axes.get_xlabel())
    )
    assert {axes.get_ylabel(), axes.get_xlabel()} == {"support_calls", "monthly_charge"}
    assert len(axes.texts) > 9
    labels = reference.all_rows["label"]
    for text in axes.texts:
        column, row = map(int, text.get_position())
        report.assert_numbers(text.get_text(), labels[row_masks[row] & column_masks[column]].mean())


def test_segment_bars(report, reference):
    axes, labels = report.get_axes("segments"), reference.all_rows["label"]
    assert list(get_bars(axes)) == report.project.read_csv("reports/segments.csv")["segment"].tolist()
    assert axes.lines[0].get_xdata()[0] == pytest.approx(labels.mean())
    for conditions, (length, annotation) in get_bars(axes).items():
        assert length == pytest.approx(labels[reference.match_conditions(conditions)].mean())
        report.assert_numbers(annotation, length)


def test_cost_curve_decreases_to_the_penalized_log_loss(report, reference):
    steps, costs = report.get_axes("cost").lines[0].get_data()
    rows = reference.training_set
    penalty = np.square(reference.model.coefficients).sum() / (2 * reference.model.C * len(rows))
    assert list(steps) == list(range(len(steps)))
    assert list(costs) == sorted(costs, reverse=True)
    assert costs[-1] == pytest.approx(metrics.log_loss(rows["label"], rows["risk"]) + penalty)
