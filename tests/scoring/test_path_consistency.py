"""`evaluate`, `score` and `predict_proba` give each row the same probability, and the same warnings."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import LINEAR_SETTINGS, SAMPLE, Project, add_labels, score_table

from churnlab.model.splitting import TEST


def replace_share(random, values, replacements, share):
    """Replace a random `share` of `values` with draws from `replacements`."""
    values = np.asarray(values, object)
    return np.where(
        random.random(len(values)) < share, random.choice(np.array(replacements, object), len(values)), values
    )


def make_dates(random, row_count):
    return (pd.Timestamp("2024-12-31") - pd.to_timedelta(random.integers(0, 900, row_count), "D")).strftime("%Y-%m-%d")


COLUMN_GENERATORS = {
    "price": lambda random, count: replace_share(random, random.choice([9, 19, 29], count), [999], 0.012),
    "fee": lambda random, count: replace_share(random, random.choice([5, 15, 40], count), [99, 9999.99, -1], 0.01),
    "calls": lambda random, count: replace_share(random, random.poisson(2, count), [-9999, 999, -1], 0.05),
    "income": lambda random, count: replace_share(random, random.lognormal(8, 1.5, count).round(), [99999, 1e9], 0.004),
    "score": lambda random, count: replace_share(random, random.integers(0, 100, count), [99, 65535, ""], 0.05),
    "rebate": lambda random, count: replace_share(random, np.zeros(count), [999, 9999], 0.02),
    "balance": lambda random, count: replace_share(
        random, random.normal(0, 2, count).round(2), [-99, -9, "n/a", "oops"], 0.01
    ),
    "autopay": lambda random, count: replace_share(random, random.integers(0, 2, count), ["yes", "", 99], 0.02),
    "plan": lambda random, count: replace_share(
        random, random.choice(["Basic", "None", "Pro"], count), ["PRO ", "", "x"], 0.03
    ),
    "tenure": lambda random, count: replace_share(random, random.integers(1, 70, count), ["2 years", "7 months"], 0.6),
    "last_login": lambda random, count: replace_share(
        random, make_dates(random, count), ["1970-01-01", "9999-12-31", ""], 0.03
    ),
    "renews": lambda random, count: replace_share(
        random, make_dates(random, count), ["2049-12-31", "1999-01-01"], 0.005
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore")
def test_every_path_gives_same_probabilities_on_contaminated_table(project, seed):
    random = np.random.default_rng(seed)
    row_count = random.integers(500, 3000)
    names = random.choice(list(COLUMN_GENERATORS), 6, replace=False)
    table = pd.DataFrame({name: COLUMN_GENERATORS[name](random, row_count) for name in names}).astype(str)
    log_odds = sum(random.normal() * (table[name].rank(pct=True) - 0.5) for name in names) - 1
    project.run(add_labels(table, log_odds, random), LINEAR_SETTINGS if seed % 3 == 0 else {})

    table, is_test = project.read_csv("customers.csv"), project.folds == TEST
    command_risks = score_table(project, project / "customers.csv").probability.to_numpy()
    assert project.model.predict_proba(table)[:, 1] == pytest.approx(command_risks, abs=1e-12)
    test_loss = log_loss(table.churn[is_test], command_risks[is_test])
    assert project.read_json("reports/metrics.json")["test"]["log_loss"] == pytest.approx(test_loss, abs=1e-7)


def test_a_rare_real_price_of_999_keeps_its_risk_and_a_new_sentinel_is_missing(project):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"price": random.choice([9, 19, 29, 999], 5000, p=[0.33, 0.33, 0.328, 0.012])})
    table["age"] = random.integers(18, 70, 5000)
    model = project.run(add_labels(table, np.minimum(table.price, 29) / 8 - 3.2, random)).model
    row = table.head(1)
    with warnings.catch_warnings(action="ignore"):
        risks = {price: model.predict_proba(row.assign(price=price))[0, 1] for price in (29, 999, np.nan)}
        assert (model.predict_proba(row.assign(age=999)) == model.predict_proba(row.assign(age=np.nan))).all()
    assert risks[999] == risks[29] > 0.5 > risks[np.nan]


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "edit"),
    [
        ("contract", lambda values: values.replace("Month-to-month", "Monthly")),
        ("monthly_charge", lambda values: values * 2),
        ("age", lambda values: values.mask(values > 70, -9999)),
        ("age", lambda values: values.mask(values > 70)),
        ("data_gb", lambda values: values.astype(str).mask(values > 60, "lots")),
    ],
)
def test_python_warnings_match_command_output(trained_project, tmp_path, capsys, column, edit):
    table = trained_project.read_csv(SAMPLE)
    table[column] = edit(table[column])
    capsys.readouterr()
    score_table(trained_project, table, str(tmp_path / "scores.csv"))
    with pytest.warns(UserWarning, match=column) as warning_records:
        trained_project.model.predict_proba(table)
    printed_lines = "".join(capsys.readouterr()).replace("warning: ", "").splitlines()
    assert [str(record.message) for record in warning_records] == [line for line in printed_lines if column in line]
    assert {record.filename for record in warning_records} == {__file__}
