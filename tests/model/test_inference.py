"""Odds ratios, confidence intervals, Firth's correction and pruning."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import add_labels, fit_model, make_dataset, to_training_set

from churnlab.evaluation.odds_ratios import compute_odds_ratios
from churnlab.model.inference import fit_unpenalized
from churnlab.model.splitting import TEST


def make_customer_table(row_count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"age": random.integers(18, 80, row_count), "bill": random.gamma(9, 8, row_count).round(2)})
    table["plan"] = random.choice(["A", "B", "C"], row_count, p=[0.5, 0.3, 0.2])
    return add_labels(table, 0.02 * table.bill - 0.03 * table.age + 0.7 * (table.plan == "B") - 1, random)


def fit_odds_ratio_frame(table):
    training_set, features = to_training_set(table)
    return pd.DataFrame(
        compute_odds_ratios(features, fit_unpenalized(features, training_set.sample), [], [])
    ).set_index("term")


@pytest.mark.slow
@pytest.mark.parametrize("is_clustered", [False, True], ids=["independent", "clustered"])
def test_odds_ratios_match_statsmodels(project, is_clustered):
    table = make_customer_table(3000).assign(
        customer_id=[f"C{row // 4 if is_clustered else row}" for row in range(3000)]
    )
    actual = project.run(table).read_csv("reports/odds_ratios.csv")
    training_table = table[project.folds != TEST]
    fit_options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(training_table.customer_id)[0]}}
        if is_clustered
        else {}
    )
    reference = smf.logit("churn ~ age + bill + plan", training_table).fit(disp=False, **fit_options)
    expected = pd.concat([np.exp(reference.params), np.exp(reference.conf_int()), reference.pvalues], axis=1)
    assert actual.term.tolist() == ["age", "bill", "plan is B", "plan is C"]
    assert actual.against[2] == "A"
    assert actual[["odds_ratio", "low", "high", "p_value"]].to_numpy() == pytest.approx(
        expected.loc[["age", "bill", "plan[T.B]", "plan[T.C]"]].to_numpy(), rel=1e-6
    )


@pytest.mark.slow
def test_confidence_intervals_have_95_percent_coverage():
    expected = np.exp(pd.Series({"age": -0.03, "bill": 0.02, "plan is B": 0.7, "plan is C": 0}))
    runs = [fit_odds_ratio_frame(make_customer_table(600, seed)).loc[expected.index] for seed in range(250)]
    assert np.mean([(run.low < expected) & (expected < run.high) for run in runs]) == pytest.approx(0.95, abs=0.015)


def test_firth_correction_adds_a_half_to_each_cell_of_a_separated_table():
    table = pd.DataFrame({"plan": ["A"] * 100 + ["B"] * 12, "churn": [0] * 70 + [1] * 42})
    row = fit_odds_ratio_frame(table).loc["plan is B"]
    assert row.odds_ratio == pytest.approx((12.5 / 0.5) / (30.5 / 70.5), rel=1e-5)
    assert "Firth" in row.note


def test_firth_correction_applies_to_a_numeric_binary_column():
    table = pd.DataFrame({"came_back": [0] * 100 + [1] * 12, "churn": [1] * 30 + [0] * 82})
    row = fit_odds_ratio_frame(table).loc["came_back"]
    assert row.odds_ratio == pytest.approx((0.5 / 12.5) / (30.5 / 70.5), rel=1e-5)
    assert "Firth" in row.note


def test_collinear_term_is_dropped_with_a_note():
    table = make_customer_table(900)
    ratios = fit_odds_ratio_frame(table.assign(addon=np.where(table.plan == "C", "Not offered", "Offered")))
    assert ratios.note.dropna().index.tolist() == ["addon is Not offered"]
    assert ratios.note["addon is Not offered"].endswith(" plan is C")
    assert ratios.odds_ratio.dropna().tolist() == pytest.approx(fit_odds_ratio_frame(table).odds_ratio.tolist())


def test_pruning_drops_noise_features_but_reports_their_odds_ratios(project):
    project.run(make_dataset(3000, slopes=(0.8, -0.6, 0, 0, 0)), {"train.prune": 0.01})
    assert [feature.name for feature in project.model.features] == ["x0", "x1"]
    assert len(project.read_csv("reports/odds_ratios.csv")) == 5


@pytest.mark.slow
def test_pruning_all_features_predicts_the_base_rate(project):
    table = make_dataset(500, slopes=(0, 0))
    project.run(table, {"train.prune": 1e-9}, through="report")
    assert project.model.predict_proba(table)[:, 1] == pytest.approx(table.churn[project.folds != TEST].mean())


@pytest.mark.slow
def test_pruning_retains_predictive_features_above_the_term_limit():
    random = np.random.default_rng(0)
    codes, effects = random.integers(60, size=(6000, 12)), random.normal(0, 0.8, (2, 60))
    table = ("L" + pd.DataFrame(codes).astype(str)).add_prefix("c")
    table = add_labels(table, effects[0, codes[:, 3]] + effects[1, codes[:, 11]] - 1, random)
    assert [feature.name for feature in fit_model(table, prune=0.001, rules=0).features] == ["c3", "c11"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("row_count", "column_count"), [(100, 90), (60, 60), (40, 200)])
def test_wide_table_with_few_rows_gets_finite_odds_ratios(project, row_count, column_count):
    project.run(make_dataset(row_count, slopes=(1, *[0] * (column_count - 1))), through="report")
    ratios = project.read_csv("reports/odds_ratios.csv")
    assert len(ratios) == column_count
    assert ratios.odds_ratio.count() == max(10, int(0.8 * row_count) // 4)
    assert ratios.odds_ratio.dropna().between(1e-3, 1e3).all()
