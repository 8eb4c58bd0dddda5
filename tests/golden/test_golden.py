"""Golden-master tests: the predictions, metrics and call list of each problem type, on synthetic data.

They use documented interfaces only, so a refactoring must not need to edit them. After an intended change in
results, rewrite the expected values with `CHURNLAB_UPDATE_GOLDEN=1 pytest tests/golden` and review the diff.
"""

import json
import os
import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import churnlab

GOLDEN_DIRECTORY = Path(__file__).parent
ROOT = GOLDEN_DIRECTORY.parents[1]
STAGES = ["download", "select_features", "split", "train", "evaluate"]
ORIGIN, DAY_COUNT = pd.Timestamp("2023-01-01"), 730
LOG_PATH = "data/events/activity.csv"
TOLERANCE = 1e-5  # absolute; the sixth or seventh digit of a probability depends on the BLAS kernel


def to_dates(days):
    return ORIGIN + pd.to_timedelta(days, "D")


def make_labeled_table(random, row_count=1500):
    """Has a spline effect, an interaction, missing values, a sentinel, a date and a column with target leakage."""
    tenure, calls = random.randint(1, 72, row_count), random.poisson(1.8, row_count)
    charge, idle_days = random.uniform(20, 110, row_count).round(2), random.randint(0, 120, row_count)
    contract = random.choice(["Monthly", "Annual", "Biennial"], row_count, p=[0.55, 0.25, 0.2])
    log_odds = -2.2 + 0.25 * np.maximum(12 - tenure, 0) + 2.5 * ((calls > 2) & (charge > 70))
    log_odds += 0.012 * idle_days - 1.2 * (contract != "Monthly")
    has_churned = random.random_sample(row_count) < 1 / (1 + np.exp(-log_odds))
    table = {
        "customer_id": [f"SYN-{index:05}" for index in range(row_count)],
        "tenure": tenure,
        "charge": charge,
        "calls": np.where(random.random_sample(row_count) < 0.04, -9999, calls),
        "rating": np.where(random.random_sample(row_count) < 0.1, np.nan, random.randint(1, 6, row_count)),
        "contract": contract,
        "last_login": to_dates(DAY_COUNT - idle_days),
        "exit_reason": np.where(has_churned, "Price", ""),
        "churn": np.where(has_churned, "Yes", "No"),
    }
    return {"customers.csv": pd.DataFrame(table)}, {}


def make_events(random, starts, ends, daily_rates):
    """Return the customer index and the day of Poisson events between each customer's start and end."""
    durations = np.minimum(ends, DAY_COUNT) - starts
    customers = np.repeat(np.arange(len(starts)), random.poisson(durations * daily_rates))
    return customers, starts[customers] + (random.random_sample(len(customers)) * durations[customers]).astype(int)


def make_subscriptions(random, row_count=1200):
    starts, engagement = random.randint(0, DAY_COUNT, row_count), random.gamma(3, 1 / 3, row_count)
    plan = random.choice(["Basic", "Plus", "Pro"], row_count)
    ends = starts + 1 + random.exponential(500 * engagement * np.where(plan == "Basic", 0.6, 1.4)).astype(int)
    ids = np.array([f"SYN-{index:05}" for index in range(row_count)])
    table = pd.DataFrame({"customer_id": ids, "signup_date": to_dates(starts), "plan": plan})
    table["cancel_date"] = to_dates(np.where(ends < DAY_COUNT, ends, np.nan))
    customers, days = make_events(random, starts, ends, engagement / 8)
    log = pd.DataFrame({"customer_id": ids[customers], "date": to_dates(days)})
    log["event"] = random.choice(["login", "export"], len(log), p=[0.85, 0.15])
    log["minutes"] = random.gamma(2, 6, len(log)).round(1)
    settings = {"data": {"target": "cancel_date"}, "history": {"horizon": 90, "events": [LOG_PATH]}}
    return {"customers.csv": table, LOG_PATH: log}, settings


def make_transactions(random, row_count=1000):
    starts = random.randint(0, DAY_COUNT, row_count)
    ends = starts + 1 + random.exponential(400, row_count).astype(int)
    customers, days = make_events(random, starts, ends, random.gamma(2, 1 / 70, row_count))
    customers, days = np.append(np.arange(row_count), customers), np.append(starts, days)
    log = pd.DataFrame({"customer_id": [f"SYN-{index:05}" for index in customers], "date": to_dates(days)})
    log["amount"] = random.gamma(3, 15, len(log)).round(2)
    return {"customers.csv": log.sort_values("date", kind="stable")}, {"history": {"inactive": 90}}


GENERATORS = {"labeled": make_labeled_table, "subscriptions": make_subscriptions, "transactions": make_transactions}


def run_score_command(output_name, *options):
    with (
        patch.object(sys, "argv", ["churnlab", "score", "-o", output_name, *options]),
        pytest.raises(SystemExit) as end,
    ):
        runpy.run_module("churnlab", run_name="__main__")
    assert not end.value.code
    return pd.read_csv(output_name, keep_default_na=False)


@pytest.fixture(scope="module", params=GENERATORS)
def project(request, tmp_path_factory):
    """A trained project, in a directory that is named after its problem type."""
    directory = tmp_path_factory.mktemp("golden") / request.param
    (directory / "data/events").mkdir(parents=True)
    tables, settings = GENERATORS[request.param](np.random.RandomState(0))  # the legacy stream is frozen
    for name, table in tables.items():
        table.to_csv(directory / name, index=False)
    params = YAML().load(ROOT / "params.yaml")
    params["data"]["file"] = "customers.csv"
    for section, values in settings.items():
        params[section].update(values)
    YAML().dump(params, directory / "params.yaml")
    with chdir(directory):
        for stage in STAGES:
            runpy.run_path(str(ROOT / "src" / f"{stage}.py"), run_name="__main__")
    return directory


@pytest.fixture(scope="module")
def actual(project):
    with chdir(project):
        scores = run_score_command("scores.csv", "--model", "models/model.json")
        calls = run_score_command("calls.csv", "--model", "models/model.json", "--top", "25")
    metrics = json.loads((project / "reports/metrics.json").read_text())
    return {
        "metrics": {f"{split}.{name}": value for split in metrics for name, value in metrics[split].items()},
        "call_list": calls.drop(columns="model").to_dict("records"),
        "probabilities": dict(zip(scores["customer_id"], scores["probability"].round(7), strict=True)),
    }


@pytest.fixture(scope="module")
def expected(project, actual):
    path = GOLDEN_DIRECTORY / f"{project.name}.json"
    if os.environ.get("CHURNLAB_UPDATE_GOLDEN"):
        path.write_text(json.dumps(actual, indent=1) + "\n")
    return json.loads(path.read_text())


def test_metrics(actual, expected):
    metrics = {name: actual["metrics"][name] for name in expected["metrics"]}
    assert metrics == pytest.approx(expected["metrics"], abs=TOLERANCE)


def test_probabilities(actual, expected):
    assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=TOLERANCE)


def test_call_list(actual, expected):
    assert actual["call_list"] == expected["call_list"]


def test_predict_proba(project, expected):
    table = pd.read_csv(project / "customers.csv")
    events = [pd.read_csv(path) for path in project.glob(LOG_PATH)]
    risks = churnlab.load_model(project / "models/model.json").predict_proba(table, events=events)[:, 1]
    probabilities = pd.Series(risks, table["customer_id"]).dropna().to_dict()
    assert probabilities == pytest.approx(expected["probabilities"], abs=TOLERANCE)


def test_stored_model_of_format_2_scores_as_in_its_release(project, tmp_path):
    released = ROOT / "tests/released"
    shutil.copy(released / f"model-2-{project.name}.json", tmp_path / "model.json")
    events = [option for path in project.glob(LOG_PATH) for option in ("--events", str(path))]
    with chdir(tmp_path):
        scores = run_score_command("scores.csv", str(project / "customers.csv"), "--model", "model.json", *events)
    expected = json.loads((released / f"model-2-{project.name}-risks.json").read_text())
    assert scores["probability"].tolist() == pytest.approx(expected, abs=1e-7)
