"""Metrics, effects, the threshold and campaign profit, compared with scikit-learn and direct computation."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import SAMPLE, Project, add_labels, make_dataset

from churnlab.data.row_batch import RowBatch
from churnlab.evaluation.metrics import HeldOutPredictions, compute_metric_intervals, compute_metrics
from churnlab.model.splitting import TEST

CAMPAIGN = {"campaign.contact_cost": 10, "campaign.save_rate": 0.3, "campaign.customer_value": "monthly_charge"}


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE, CAMPAIGN)


@pytest.fixture(scope="module")
def scored_table(trained_project):
    table = trained_project.read_csv(SAMPLE)
    risk = trained_project.model.predict_proba(table)[:, 1]
    return table.assign(has_churned=table.churn == "Yes", risk=risk, fold=trained_project.folds)


def test_holdout_metrics_match_scikit_learn(trained_project, scored_table):
    findings, is_test = trained_project.findings, scored_table.fold == TEST
    label, risk = scored_table.has_churned[is_test], scored_table.risk[is_test]
    is_flagged = risk >= findings["threshold"]
    assert findings["test"] == pytest.approx(
        {
            "log_loss": metrics.log_loss(label, risk),
            "base_rate_log_loss": metrics.log_loss(label, 0 * risk + scored_table.has_churned[~is_test].mean()),
            "roc_auc": metrics.roc_auc_score(label, risk),
            "average_precision": metrics.average_precision_score(label, risk),
            "brier": metrics.brier_score_loss(label, risk),
            "accuracy": metrics.accuracy_score(label, is_flagged),
            "f1": metrics.f1_score(label, is_flagged),
            "jaccard_stay": metrics.jaccard_score(~label, ~is_flagged),
            "jaccard_churn": metrics.jaccard_score(label, is_flagged),
        }
    )
    confusion = trained_project.read_csv("reports/plots/confusion.csv")
    for column, normalize in (("count", None), ("share", "true")):
        expected = metrics.confusion_matrix(label, is_flagged, labels=[True, False], normalize=normalize)
        assert confusion[column].tolist() == pytest.approx(expected.ravel())
    report = metrics.classification_report(label, is_flagged, target_names=["stay", "churn"], output_dict=True)
    for name, class_metrics in findings["classes"].items():
        actual = [class_metrics[key] for key in ("precision", "recall", "f1", "support")]
        assert actual == pytest.approx([*report[name].values()])


def test_ranking_metrics_match_scikit_learn_with_ties():
    table = make_dataset(500)
    label, log_odds = table.churn.to_numpy(), table.x0.round().to_numpy()
    actual = compute_metrics(HeldOutPredictions(RowBatch(500, {}, label), log_odds), 0.5, 0.3)
    assert actual.roc_auc == pytest.approx(metrics.roc_auc_score(label, log_odds))
    assert actual.average_precision == pytest.approx(metrics.average_precision_score(label, log_odds))


def test_metric_intervals_have_nominal_coverage():
    table = make_dataset(120_000, slopes=(1.5,))
    population = HeldOutPredictions(RowBatch(len(table), {}, table.churn.to_numpy()), 1.5 * table.x0.to_numpy() - 1)
    true_metrics = asdict(compute_metrics(population, 0.5, 0.3))
    samples = [
        asdict(compute_metric_intervals(population.take(indices), 0.5))
        for indices in np.arange(len(table)).reshape(-1, 200)
    ]
    for name in samples[0]:
        coverage = np.mean([sample[name][0] < true_metrics[name] < sample[name][1] for sample in samples])
        assert 0.92 < coverage < 0.98, name


def test_importance_and_effects_match_the_generating_model(trained_project, scored_table):
    ranked_columns = trained_project.read_csv("reports/importance.csv").feature.tolist()
    assert set(ranked_columns[:3]) == {"contract", "tenure_months", "support_calls"}
    assert "data_gb" in ranked_columns[-3:]
    for _, point in trained_project.read_csv("reports/effects.csv").query("feature == 'contract'").iterrows():
        expected = trained_project.model.predict_proba(scored_table.assign(contract=point.value))[:, 1].mean()
        assert point.risk == pytest.approx(expected, abs=0.015)


def test_effects_do_not_extrapolate_to_unobserved_combinations(project):
    """No customer of plan B has a low balance, so the interaction term in that region must not cancel B's effect."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"plan": random.choice(["A", "B"], 9000, p=[0.7, 0.3]), "balance": random.integers(0, 100, 9000)}
    )
    table.loc[table.plan == "B", "balance"] = random.integers(75, 100, (table.plan == "B").sum())
    table = add_labels(table, 2.5 * ((table.plan == "B") & (table.balance > 80)) - 2, random)
    risks = project.run(table).read_csv("reports/effects.csv").set_index("value").risk
    assert [risks["A"], risks["B"]] == pytest.approx(table.groupby("plan").churn.mean().tolist(), abs=0.04)


def test_campaign_profit_is_the_realized_gain_on_the_test_set(trained_project, scored_table):
    test = scored_table[scored_table.fold == TEST]
    contacted = test[0.3 * test.risk * test.monthly_charge > 10]
    expected = 1000 * (0.3 * contacted.has_churned * contacted.monthly_charge - 10).sum() / len(test)
    campaign = trained_project.findings["campaign"]
    low, planned, high = (campaign[name]["profit_per_1000"] for name in ("pessimistic", "planned", "optimistic"))
    assert planned == pytest.approx(expected)
    assert low < planned < high


@pytest.mark.parametrize("objective", ["f1", "profit", "auto"])
def test_threshold_maximizes_the_objective_out_of_fold(trained_project, scored_table, tmp_path, objective):
    project = trained_project.copy(tmp_path / "copy").set({"evaluate.threshold": objective}).run_stages("evaluate")
    training = scored_table[scored_table.fold != TEST]
    risk = pd.Series(1 / (1 + np.exp(-np.load(project / "data/folds/out_of_fold.npy"))), training.index)
    gains = 0.3 * training.has_churned * training.monthly_charge - 10

    def compute_objective(threshold):
        is_flagged = risk >= threshold
        return metrics.f1_score(training.has_churned, is_flagged) if objective == "f1" else gains[is_flagged].sum()

    threshold = project.read_json("models/decision.json")["threshold"]
    assert compute_objective(threshold) >= max(map(compute_objective, np.linspace(0, 1, 51)))


@pytest.mark.slow
def test_wide_table_gets_odds_ratios_for_its_strongest_terms(project):
    table = make_dataset(1500, slopes=(*[0] * 318, 0.9, -0.7))
    terms = project.run(table, {"train.rules": 0}).read_csv("reports/odds_ratios.csv").set_index("term")
    assert len(terms) == 320
    assert terms.odds_ratio.count() == 300
    assert terms.low["x318"] > 1
    assert terms.high["x319"] < 1
    assert terms.note[terms.odds_ratio.isna()].str.contains("300 strongest").all()
