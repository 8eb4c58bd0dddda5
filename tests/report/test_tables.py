"""Every number in the report's tables and section text, compared with pandas, scikit-learn and statsmodels."""

import hashlib
import re

import numpy as np
import pytest
from scipy import stats
from scipy.special import logit
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint
from support import SAMPLE

Z_95 = stats.norm.ppf(0.975)


def compute_wilson_bounds(successes):
    return proportion_confint(successes.sum(), len(successes), method="wilson")


def compute_mean_bounds(values):
    return values.mean() - Z_95 * values.sem(), values.mean() + Z_95 * values.sem()


def test_gains_table(report, reference):
    table = report.parse_table("Shorter and longer lists")
    for (title, cells), contacted_share in zip(table.items(), [0.05, 0.1, 0.2, 0.3, 0.5], strict=True):
        recall = reference.compute_recall(contacted_share)
        report.assert_numbers(" ".join([title, *cells]), 1000 * contacted_share, recall, recall / contacted_share)


def test_profit_and_its_interval(campaign_report, reference):
    report, labels = campaign_report, reference.test_set["label"]
    is_contacted = reference.compute_contact_profit(0.3, reference.test_set["risk"]) > 0

    def compute_expected_row(save_rate):
        profit_if_contacted = reference.compute_contact_profit(save_rate, labels)
        realized_profit = profit_if_contacted * is_contacted
        values = realized_profit.mean(), *compute_mean_bounds(realized_profit), profit_if_contacted.mean()
        return [float(f"{value:.3g}") for value in values]

    table = report.parse_table("Profit per 1,000 customers, if the save rate differs")
    for (title, cells), save_rate in zip(table.items(), [0.15, 0.3, 0.45], strict=True):
        report.assert_numbers(" ".join([title, *cells]), save_rate, *compute_expected_row(save_rate))
    profit, low, high, _ = compute_expected_row(0.3)
    list_statistics = 1000 * is_contacted.mean(), 1000, labels[is_contacted].sum() / labels.sum(), is_contacted.mean()
    report.assert_numbers(report.get_answer("What should we do?"), *list_statistics, profit, 1000, low, high, 6, 0.3)


def test_odds_ratio_table(report, reference):
    table = report.parse_table("Odds ratios in figures")
    assert set(table) == set(reference.linear_odds_ratios.index)
    assert set(table) < set(reference.all_odds_ratios.index)
    for term, (ratio, interval, p_value) in table.items():
        expected = reference.all_odds_ratios.loc[term]
        report.assert_numbers(f"{ratio} {interval}", expected["ratio"], expected["low"], expected["high"])
        assert p_value == ("< 0.001" if expected["p"] < 0.001 else f"{expected['p']:.3f}")
    assert f"unpenalised fit to {len(reference.training_set):,} training rows" in report.markdown
    csv_table = report.project.read_csv("reports/odds_ratios.csv")
    assert len(csv_table) == len(reference.all_odds_ratios)
    assert csv_table["note"].notna().sum() == len(reference.all_odds_ratios) - len(table)


def test_segment_table_with_share_of_lost_value(campaign_report, reference):
    report, rows = campaign_report, reference.all_rows
    table = report.parse_table("The groups in figures")
    csv_table = report.project.read_csv("reports/segments.csv").set_index("segment")
    assert list(table) == list(csv_table.index)
    assert len(table) >= 3
    lost_value = rows["label"] * rows["monthly_charge"].clip(upper=reference.training_set["monthly_charge"].max())
    for conditions, cells in table.items():
        mask = reference.match_conditions(conditions)
        labels, other_labels = rows["label"][mask], rows["label"][~mask]
        shares = labels.sum() / rows["label"].sum(), lost_value[mask].sum() / lost_value.sum()
        report.assert_numbers(" ".join(cells), len(labels), labels.mean(), *shares)
        expected = [len(labels), mask.mean(), labels.mean(), *compute_wilson_bounds(labels)]
        expected += [other_labels.mean(), *compute_wilson_bounds(other_labels), labels.sum(), *shares]
        assert csv_table.loc[conditions].tolist()[:-1] == pytest.approx(expected)
        assert f"and {cells[-1]} of the value lost" in report.get_answer("Who leaves?")


def test_slice_metrics_table(report, reference):
    table = report.parse_table("By group")
    assert re.fullmatch(r"tenure_months ≤ \d \(new customers\)", next(iter(table)))
    assert "contract is One year" in table
    for name, cells in table.items():
        if name.startswith("age is"):
            mask = reference.match_bin("age", name.removeprefix("age is "))
        else:
            mask = reference.match_conditions(name.removesuffix(" (new customers)"))
        rows = reference.training_set[mask[reference.training_set.index]]
        auc = metrics.roc_auc_score(rows["label"], rows["out_of_fold"])
        report.assert_numbers(" ".join(cells), len(rows), rows["out_of_fold"].mean(), rows["label"].mean(), auc)


def test_shape_function_table_lists_the_nonlinear_features(report, reference):
    table, rows, model = report.parse_table("Curves and pairs"), reference.training_set, reference.model
    assert table["tenure_months"][0] == "curve"
    assert table["monthly_charge and support_calls"][0] == "pair"
    for name in ("age", "tenure_months", "data_gb"):
        values = rows[name].quantile([0.02, 0.3, 0.9]).to_numpy()
        slopes = np.diff(logit(reference.predict_risk(rows.iloc[[0, 0, 0]].assign(**{name: values})))) / np.diff(values)
        assert (name in table) == (slopes[0] != pytest.approx(slopes[1]))
    assert f"with {len(model.coefficients)} terms, fitted by newton at C = {model.C};" in report.markdown


def test_classification_report(report, reference):
    table, test_set = report.parse_table("Classification report"), reference.test_set
    predictions = test_set["risk"] >= reference.threshold
    class_metrics = np.transpose(metrics.precision_recall_fscore_support(test_set["label"], predictions, average=None))
    report.assert_numbers(" ".join(table["Stayed"]), *class_metrics[0])
    report.assert_numbers(" ".join(table["Left"]), *class_metrics[1])
    assert f"flagged at a risk of {reference.threshold:.0%} or more" in report.markdown


def test_metrics_table_with_intervals_and_cross_validation(report, reference):
    training_set, labels, risks = reference.training_set, reference.test_set["label"], reference.test_set["risk"]
    base_rate, predictions = training_set["label"].mean(), risks >= reference.threshold
    is_correct = predictions == labels
    losses = -np.log(risks.where(labels, 1 - risks))
    average_precision, positive_count = metrics.average_precision_score(labels, risks), labels.sum()
    jaccard_bounds = np.array(compute_wilson_bounds(is_correct[labels | predictions]))
    # title: (metric of labels y and probabilities p, test interval). The lambdas read `threshold` when called.
    expected = {
        "Log loss (lower is better)": (metrics.log_loss, compute_mean_bounds(losses)),
        "Log loss of the average risk": (lambda y, p: metrics.log_loss(y, 0 * p + base_rate), ()),
        "ROC AUC": (metrics.roc_auc_score, reference.delong_interval),
        "Average precision": (
            metrics.average_precision_score,
            proportion_confint(average_precision * positive_count, positive_count, method="wilson"),
        ),
        "Brier score (lower is better)": (metrics.brier_score_loss, compute_mean_bounds((risks - labels) ** 2)),
        "Accuracy": (lambda y, p: metrics.accuracy_score(y, p >= threshold), compute_wilson_bounds(is_correct)),
        "F1, leavers": (lambda y, p: metrics.f1_score(y, p >= threshold), 2 * jaccard_bounds / (1 + jaccard_bounds)),
        "Jaccard, leavers": (lambda y, p: metrics.jaccard_score(y, p >= threshold), jaccard_bounds),
        "Jaccard, stayers": (
            lambda y, p: metrics.jaccard_score(~y, p < threshold),
            compute_wilson_bounds(is_correct[~labels | ~predictions]),
        ),
    }
    table = report.parse_table("Scores")
    assert list(table) == list(expected)
    for title, (metric, interval) in expected.items():
        fold_values = []
        for fold_index, fold in training_set.groupby("fold"):
            threshold = reference.find_best_f1_threshold(training_set[training_set["fold"] != fold_index])
            fold_values.append(metric(fold["label"], fold["out_of_fold"]))
        threshold = reference.threshold
        report.assert_numbers(" ".join(table[title]), metric(labels, risks), *interval, np.mean(fold_values))


def test_split_sizes_and_checksum(report, reference):
    training_count, test_count = len(reference.training_set), len(reference.test_set)
    assert f"{training_count:,} rows trained the model and {test_count:,} tested it" in report.markdown
    assert f"Measured on {test_count:,} test rows" in report.markdown
    checksum = hashlib.sha256(SAMPLE.read_bytes()).hexdigest()
    assert report.parse_table("Data, parameters and versions")["SHA-256"] == [checksum]
