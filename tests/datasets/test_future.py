"""Compare the report's estimates with the future churn of a simulated business.

A 95% interval misses in one future out of twenty, so one of three seeds may miss, though not by another half-width. A
correct pipeline then fails for about one set of seeds in a hundred; one with leakage misses every time, by several
half-widths.
"""

from contextlib import chdir
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import score_table

from churnlab.cli.score import score
from churnlab.core import paths
from churnlab.synthetic_records import EXPORT_DATE, SyntheticBusiness

SEEDS = range(3)
ROW_COUNT = 8000  # about 400 then churn, so 20% of their rate is over three standard errors
HORIZON = 90
# A labelled table's interval is for its test rows' own AUC, and the future's is as uncertain again.
TWO_SAMPLE_FACTOR = np.sqrt(2)


@dataclass(frozen=True)
class TrialResult:
    reported_auc: float
    actual_auc: float
    auc_error: float  # the real AUC's distance from the middle of the claimed interval, in half-widths
    risk_ratio: float  # the mean predicted risk over the real rate


@cache
def simulate_business(seed):
    return SyntheticBusiness.simulate(ROW_COUNT, seed)


def evaluate_scores(project, scores, has_churned, width_factor=1):
    risk = scores.set_index("customer_id")["probability"]
    assert sorted(risk.index) == sorted(has_churned.index)
    low, high = project.findings["intervals"]["roc_auc"]
    actual_auc = roc_auc_score(has_churned, risk[has_churned.index])
    auc_error = abs(actual_auc - (low + high) / 2) / ((high - low) / 2 * width_factor)
    return TrialResult(project.findings["test"]["roc_auc"], actual_auc, auc_error, risk.mean() / has_churned.mean())


def run_records_trial(project, seed, settings=None):
    business = simulate_business(seed)
    business.export().to_csv(project / "export.csv", index=False)
    project.set(
        {"data.file": "export.csv", "data.target": "cancel_date", "history.horizon": HORIZON, **(settings or {})}
    )
    with chdir(project.run_stages(*paths.MODEL_STAGES).directory):
        score(Path(f"calls-{seed}.csv"), model=paths.MODEL)
    return evaluate_scores(project, project.read_csv(f"calls-{seed}.csv"), business.get_churn_labels(HORIZON))


def run_event_log_trial(project, seed):
    (project / paths.EVENTS).mkdir(parents=True, exist_ok=True)
    simulate_business(seed).export_events().to_csv(project / "data/events/events.csv", index=False)
    return run_records_trial(project, seed, {"history.events": ["data/events/events.csv"]})


def run_later_export_trial(project, seed):
    business, later = simulate_business(seed), EXPORT_DATE + np.timedelta64(91, "D")

    def export_active(day):
        return business.export(day).query("status == 'Active'")[
            ["customer_id", "signup_date", "plan", "region", "monthly_price", "last_login"]
        ]

    project.run(export_active(EXPORT_DATE).assign(churn=business.get_churn_labels(HORIZON).to_numpy(int)))
    assert project.roles["last_login"] == "date"
    return evaluate_scores(
        project,
        score_table(project, export_active(later), f"calls-{seed}.csv"),
        business.get_churn_labels(HORIZON, later),
        TWO_SAMPLE_FACTOR,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_trial", "min_auc"), [(run_records_trial, 0.6), (run_event_log_trial, 0.8), (run_later_export_trial, 0.7)]
)
def test_reported_estimates_hold_for_future_churn(project, run_trial, min_auc):
    results = [run_trial(project, seed) for seed in SEEDS]
    auc_errors = sorted(trial.auc_error for trial in results)
    assert auc_errors[-2] <= 1, results
    assert auc_errors[-1] <= 2, results
    assert all(0.8 <= trial.risk_ratio <= 1.2 for trial in results), results
    assert all(trial.actual_auc > min_auc for trial in results), results


@pytest.mark.slow
def test_a_model_with_leakage_fails_the_same_trial(project):
    leaking = run_records_trial(project, SEEDS[0], {"features.include": ["support_tickets", "logins_last_month"]})
    assert leaking.auc_error > 2
    assert not 0.8 <= leaking.risk_ratio <= 1.2


def test_an_export_and_a_log_agree_and_hold_nothing_of_the_future():
    business, day = SyntheticBusiness.simulate(500), np.datetime64("2024-03-10")
    export, log = business.export(day).set_index("customer_id"), business.export_events(day)
    dates = export[["signup_date", "cancel_date", "last_login"]]
    assert dates.max().max() == log["date"].max() == day
    tickets = log.loc[log["event"] == "ticket", "customer_id"].astype(str).value_counts()
    assert export["support_tickets"].to_dict() == tickets.reindex(export.index, fill_value=0).to_dict()
    assert not (export["last_login"] >= export["cancel_date"]).any()

    has_churned, later = (
        business.get_churn_labels(30, day),
        business.export(day + np.timedelta64(30, "D")).set_index("customer_id"),
    )
    assert (
        has_churned.to_dict() == (later.loc[export.index[export["status"] == "Active"], "status"] != "Active").to_dict()
    )


@pytest.mark.slow
def test_the_generator_writes_dated_records_and_their_log(project):
    project.call("python", "-m", "churnlab.synthetic", 300, "records.csv", "--dated", "--log", "events.csv")
    records, events = project.read_csv("records.csv"), project.read_csv("events.csv")
    assert list(records["customer_id"]) == [f"SYN-{number:06}" for number in range(1, 301)]
    assert set(events["customer_id"]) <= set(records["customer_id"])
    assert pd.to_datetime(events["date"]).max() == EXPORT_DATE
