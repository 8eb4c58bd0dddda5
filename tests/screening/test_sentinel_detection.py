"""Sentinels are read as missing values, and an outlier has little influence."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import LINEAR_SETTINGS, add_labels, make_dataset, score_table

from churnlab.model.splitting import TEST
from churnlab.preprocessing.sentinels import estimate_valid_range, is_sentinel

RANDOM = np.random.default_rng(5)
TABLE = make_dataset(600)
EVERY_20TH_ROW = TABLE.index % 20 == 0
SPEND = pd.Series(RANDOM.normal(100, 20, 600).round(2))
DAYS = pd.Series(RANDOM.integers(0, 800, 600))
DATES = (pd.Timestamp("2022-01-01") + pd.to_timedelta(DAYS, "D")).dt.strftime("%Y-%m-%d")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "sentinel", "mask"),
    [
        (SPEND, -9999, EVERY_20TH_ROW),
        (SPEND, 999, EVERY_20TH_ROW),
        (SPEND, 99999, TABLE.index == 7),
        (DAYS, 999, EVERY_20TH_ROW),
        (DAYS, -1, EVERY_20TH_ROW),
        (DAYS * 4, 999, EVERY_20TH_ROW),
        (DAYS % 5 + 1, 99, EVERY_20TH_ROW),
        (DAYS % 2, -9, EVERY_20TH_ROW),
        (DAYS % 3 * 10 + 9.99, -9999, EVERY_20TH_ROW),
        (DATES, "9999-12-31", EVERY_20TH_ROW),
        (DATES, "1900-01-01", TABLE.index == 7),
        (DATES, "1970-01-01", EVERY_20TH_ROW),
        (DATES.str.replace("-", ""), "99991231", EVERY_20TH_ROW),
    ],
)
def test_a_sentinel_is_read_as_missing_and_reported(project, capsys, values, sentinel, mask):
    expected = project.read(TABLE.assign(end_date=values.mask(mask))).end_date
    assert project.read(TABLE.assign(end_date=values.mask(mask, sentinel))).end_date.equals(expected)
    assert re.search(rf"end_date.*\b{mask.sum()} row", capsys.readouterr().out)


@pytest.mark.parametrize(
    "values",
    [DAYS % 100, np.minimum(DAYS // 6, 99), RANDOM.choice([0, 29, 99, 999], 600), DAYS % 40 - 1, DAYS + 600],
    ids=["a score", "a cap", "a price list", "a scale", "a wide amount"],
)
def test_a_real_99_is_kept(project, values):
    assert project.read(TABLE.assign(amount=values)).amount.tolist() == list(values)


@pytest.fixture
def bank():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"Age": random.integers(18, 80, 5000), "Balance": random.gamma(2, 4e4, 5000).round(2)})
    return add_labels(table, (table.Age - 60) / 15 + table.Balance / 3e5 - 1, random)


@pytest.mark.slow
@pytest.mark.parametrize(("column", "outlier"), [("Age", 9999), ("Age", 4321), ("Balance", 1e12), ("Balance", -1e12)])
def test_a_single_training_outlier_hardly_changes_the_model(project, bank, column, outlier):
    expected = project.run(bank).model.predict_proba(bank)
    row = np.flatnonzero((project.folds != TEST) & (bank.churn == 0))[0]
    project.run(bank.assign(**{column: bank[column].mask(bank.index == row, outlier)}))
    assert np.abs(project.model.predict_proba(bank) - expected).max() < 0.02
    assert not project.failed_checks


def test_scoring_clips_values_to_the_training_range(project, bank, capsys):
    settings = {"campaign.contact_cost": 1, "campaign.save_rate": 0.2, "campaign.customer_value": "Balance"}
    max_balance = bank.Balance[project.run(bank, settings).folds != TEST].max()
    scores = score_table(
        project, pd.DataFrame({"Age": [20, 20, 9999, None, 79], "Balance": [1e12, max_balance, 5e4, 5e4, 3e5]})
    )
    assert scores.probability[0] == scores.probability[1]
    assert scores.expected_gain.idxmax() == 4
    assert scores.probability[2] == scores.probability[3]
    assert "9999" not in scores.to_csv(columns=["reason_1"])
    summary = capsys.readouterr().out
    assert re.search(r"Balance: 1 row.*range", summary)
    assert re.search(r"Age: 1 row.*sentinel", summary)


def test_a_linear_model_matches_scikit_learn_on_outliers(project, bank):
    bank.loc[:3, "Balance"] = 5e7
    training = bank[project.run(bank, LINEAR_SETTINGS).folds != TEST]
    reference = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12))
    reference.fit(training[["Age", "Balance"]], training.churn)
    new = pd.DataFrame({"Age": [30, 150], "Balance": [9e7, 10]})
    assert project.model.predict_proba(new) == pytest.approx(reference.predict_proba(new), abs=1e-5)


@pytest.mark.parametrize(
    ("values", "candidate", "expected"),
    [
        pytest.param(np.arange(9, 300, 10), 999, False, id="30-prices-ending-in-9"),
        pytest.param(np.arange(8, 300, 10), 999, True, id="30-amounts-ending-in-8"),
        pytest.param(np.arange(0, 200), -9, True, id="counts-from-0"),
        pytest.param(np.arange(-2, 200), -9, False, id="signed-values"),
    ],
)
def test_candidate_is_a_sentinel_only_outside_the_valid_range(values, candidate, expected):
    valid_range = estimate_valid_range(values.astype(float), "numeric")
    assert is_sentinel(np.array([candidate], float), "numeric", valid_range).item() == expected
