"""Scoring and reviewing a purchase log that is corrupt, has outlying dates, or holds a single buyer."""

import numpy as np
import pandas as pd
import pytest
from support import LINEAR_SETTINGS, Project, raises_error

TODAY = pd.Timestamp("2025-01-01")
SETTINGS = LINEAR_SETTINGS | {"history.inactive": 60}


def simulate_orders(buyer_count=1500, day_count=800):
    random = np.random.default_rng(0)
    starts = random.integers(0, day_count, buyer_count)
    durations = np.minimum(1 + random.exponential(500, buyer_count).astype(int), day_count - starts)
    buyers = np.repeat(np.arange(buyer_count), random.poisson(durations * random.gamma(2, 1 / 50, buyer_count)))
    days = np.append(starts, starts[buyers] + random.integers(durations[buyers]))
    orders = pd.DataFrame({"customer_id": np.append(np.arange(buyer_count), buyers) + 1000})
    orders["date"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")
    return orders.assign(amount=random.gamma(3, 10, len(orders)).round(2)).sample(frac=1, random_state=0)


ALL_ORDERS = simulate_orders()
ORDERS = ALL_ORDERS[ALL_ORDERS.date < TODAY].reset_index(drop=True)


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    project = Project.create_bare(tmp_path_factory.mktemp("trained")).run(ORDERS, SETTINGS)
    project.run_command("score", "-o", "scores.csv")
    return project


@pytest.mark.slow
def test_outlying_dates_are_reported_and_change_no_score(trained_project, project, capsys):
    dates = ["1970-01-01", "2025-11-03", "2042-03-01"]
    project.run(pd.concat([ORDERS, ORDERS.head(3).assign(date=pd.to_datetime(dates))]), SETTINGS)
    assert ", ".join(dates) in capsys.readouterr().out
    project.run_command("score", "-o", "scores.csv")
    expected = trained_project.read_csv("scores.csv").drop(columns="model")
    assert project.read_csv("scores.csv").drop(columns="model").equals(expected)


@pytest.mark.parametrize("copy_count", [0.3, 2])
def test_partly_missing_or_duplicated_month_is_rejected(trained_project, copy_count):
    is_recent = ORDERS.date >= "2024-12-01"
    recent_orders = pd.concat([ORDERS[is_recent]] * 2).sample(frac=copy_count / 2, random_state=0)
    with raises_error("batch-shift", match="'purchases' in purchases"):
        trained_project.model.predict_proba(pd.concat([ORDERS[~is_recent], recent_orders]), TODAY)


def test_single_buyer_requires_as_of_and_gets_same_risk(trained_project):
    expected = (
        trained_project.read_csv("scores.csv", float_precision="round_trip")
        .set_index("customer_id")
        .probability.head(20)
    )
    model = trained_project.model
    individual_risks = [model.predict_proba(ORDERS[ORDERS.customer_id == id_], TODAY)[0, 1] for id_ in expected.index]
    assert individual_risks == expected.tolist()
    with raises_error("as-of-required", match="as_of"):
        model.predict_proba(ORDERS[ORDERS.customer_id == expected.idxmax()])


@pytest.mark.parametrize("as_of", ["2025-01-01", "2024-10-01"])
def test_keep_takes_the_newest_purchase_before_the_as_of_date(trained_project, tmp_path, as_of):
    trained_project.run_command("score", "-o", tmp_path / "calls.csv", "--top", 200, "--keep", "date", "--as-of", as_of)
    calls = pd.read_csv(tmp_path / "calls.csv", parse_dates=["date"])
    newest_dates = ORDERS[ORDERS.date < as_of].groupby("customer_id").date.max()
    assert calls.date.tolist() == newest_dates[calls.customer_id].tolist()


@pytest.mark.parametrize("first_date", ["2023-01-01", "2025-01-01"])
def test_review_rejects_later_log_with_missing_purchases(trained_project, tmp_path, first_date):
    later_orders = ALL_ORDERS[ALL_ORDERS.date >= first_date]
    later_orders.to_csv(tmp_path / "later.csv", index=False)
    trained_project.run_command("review", "scores.csv", tmp_path / "later.csv")
    is_dropped = (later_orders.date >= "2025-02-01") & (np.random.default_rng(0).random(len(later_orders)) < 0.8)
    later_orders[~is_dropped].to_csv(tmp_path / "later.csv", index=False)
    with raises_error("batch-shift", match="'purchases' in purchases"):
        trained_project.run_command("review", "scores.csv", tmp_path / "later.csv")
    trained_project.run_command("review", "scores.csv", tmp_path / "later.csv", "--allow-shift")


def test_review_rejects_scores_with_shifted_mean_risk(trained_project, tmp_path):
    trained_project.read_csv("scores.csv").assign(probability=0.99).to_csv(tmp_path / "scores.csv", index=False)
    ALL_ORDERS.to_csv(tmp_path / "later.csv", index=False)
    with raises_error("batch-shift", match=r"99\.0%"):
        trained_project.run_command("review", tmp_path / "scores.csv", tmp_path / "later.csv")
