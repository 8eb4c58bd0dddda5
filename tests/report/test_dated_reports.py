"""Reports on dated records, compared with counts from the raw records."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from statsmodels.duration.survfunc import SurvfuncRight
from support import Project, add_labels

from churnlab.core import paths
from churnlab.core.filesystem import load_typed
from churnlab.data.timeline import SnapshotCounts, Timeline
from churnlab.evaluation.checks import compute_recent_rate_interval
from churnlab.evaluation.findings import Findings
from churnlab.evaluation.metrics import HeldOutPredictions, compute_metric_intervals, compute_wilson_interval
from churnlab.model.model import Model
from churnlab.model.splitting import TEST
from churnlab.persistence.model_file import read_model
from churnlab.preprocessing.preprocessor import load_dataset

AS_OF_DAY = 20_000  # 2024-10-04, in days since 1970-01-01
LINEAR_SETTINGS = {"train.rules": 0, "train.C": 1}
SUBSCRIPTION_SETTINGS = {"data.target": "end_date", "data.as_of": "2024-10-04", "history.horizon": 30} | LINEAR_SETTINGS
DATE_PATTERN = r"\d{4}-\d\d-\d\d"


def to_iso_date(days):
    return np.datetime_as_string(np.array(days, "datetime64[D]"))


def simulate_subscriptions(recent_hazard_ratio=1.0):
    """The daily hazard depends on plan and price, and is multiplied by `recent_hazard_ratio` in the last 30 days."""
    rng, customer_count = np.random.default_rng(0), 2500
    start = AS_OF_DAY - rng.integers(1, 400, customer_count)
    is_basic, price = rng.random(customer_count) < 0.5, rng.integers(10, 60, customer_count)
    end = start + np.ceil(rng.exponential(1 / (0.002 * np.exp(1.2 * is_basic + (price - 35) / 25))))
    change_day = np.maximum(start, AS_OF_DAY - 30)
    end = np.where(end > change_day, change_day + np.ceil((end - change_day) / recent_hazard_ratio), end)
    return pd.DataFrame(
        {
            "customer_id": [f"C{number}" for number in range(customer_count)],
            "start": start,
            "end": np.where(end <= AS_OF_DAY, end, np.inf),
            "plan": np.where(is_basic, "Basic", "Plus"),
            "price": price,
            "total_paid": price * (np.minimum(end, AS_OF_DAY) - start) // 30,
        }
    )


def to_export(records):
    has_churned = records["end"] <= AS_OF_DAY
    end_date = np.where(has_churned, to_iso_date(records["end"].where(has_churned, 0).astype(int)), "")
    return records.assign(start_date=to_iso_date(records["start"]), end_date=end_date).drop(columns=["start", "end"])


def select_active(records, day):
    return records[(records["start"] <= day) & (records["end"] > day)]


def compute_labels(records, day):
    return select_active(records, day)["end"] <= day + 30


def compute_expected_risk(project, customers):
    """Return each customer's risk from the unstandardised coefficients, with the intercept solved from one row."""
    model = read_model(project / paths.MODEL, Model)
    dataset, _ = load_dataset(project / paths.TABLE)
    batch = dataset.gather([feature.name for feature in model.features])
    coefficients = {row.term: row.per_unit for row in model.build_coefficient_table()}
    plan_term = next(term for term in coefficients if term.startswith("plan is "))

    def sum_terms(plan, price, tenure):
        plan_effect = coefficients[plan_term] * (plan == plan_term.removeprefix("plan is "))
        return plan_effect + coefficients["price"] * price + coefficients["days as a customer"] * tenure

    plans = batch.get_categorical("plan")
    first_row = plans.levels[plans.codes[0]], batch.get_numeric("price")[0], batch.get_numeric("days as a customer")[0]
    intercept = model.predict_log_odds(batch)[0] - sum_terms(*first_row)
    log_odds = intercept + sum_terms(customers["plan"], customers["price"], AS_OF_DAY - customers["start"])
    return 1 / (1 + np.exp(-log_odds))


@pytest.fixture(scope="module")
def records():
    return simulate_subscriptions()


@pytest.fixture(scope="module")
def dated_report(render_report, records, tmp_path_factory):
    project = Project.create_bare(tmp_path_factory.mktemp("dated"))
    return render_report(project.run(to_export(records), SUBSCRIPTION_SETTINGS))


@pytest.mark.slow
def test_recent_rate_and_active_count_match_the_records(dated_report, records):
    days = dated_report.get_axes("churn_over_time").lines[0].get_xdata()[::-1].astype(int)
    recent_labels = []
    while sum(labels.sum() for labels in recent_labels) < 100:
        recent_labels.append(compute_labels(records, days[len(recent_labels)]))
    active_customers = select_active(records, AS_OF_DAY)
    mean_risk = compute_expected_risk(dated_report.project, active_customers).mean()
    answer = dated_report.get_answer("How many leave?")
    assert re.findall(DATE_PATTERN, answer) == [to_iso_date(days[len(recent_labels) - 1]), to_iso_date(AS_OF_DAY)]
    recent_rate = pd.concat(recent_labels).mean()
    dated_report.assert_numbers(re.sub(DATE_PATTERN, "", answer), recent_rate, 30, len(active_customers), mean_risk)
    assert load_typed(dated_report.project / paths.FINDINGS, Findings).history.risk_today == pytest.approx(mean_risk)
    assert f"as of {to_iso_date(AS_OF_DAY)}. A customer leaves on their end_date." in dated_report.markdown


def test_snapshot_rates_and_test_set_match_the_records(dated_report, records):
    line, test_marker, _ = dated_report.get_axes("churn_over_time").lines
    days, test_day = line.get_xdata().astype(int), AS_OF_DAY - 30
    assert line.get_ydata() == pytest.approx([compute_labels(records, day).mean() for day in days])
    assert list(test_marker.get_xdata()) == [test_day]
    assert days[-1] == test_day
    test_count = len(select_active(records, test_day))
    assert f"final test on the {test_count:,} customers of {to_iso_date(test_day)}" in dated_report.markdown
    rows = pd.concat([select_active(records, day) for day in days])
    date_range = f"from {to_iso_date(days[0])} to {to_iso_date(days[-1])}"
    assert f"{len(days)} snapshots, {date_range}, cover {rows['customer_id'].nunique():,}" in dated_report.markdown
    assert f"{len(rows) - test_count:,} rows trained" in dated_report.markdown


def test_retention_curve_matches_kaplan_meier(dated_report, records):
    survival = SurvfuncRight(records["end"].clip(upper=AS_OF_DAY) - records["start"], records["end"] <= AS_OF_DAY)
    days, shares = dated_report.get_axes("retention").lines[0].get_data()
    expected = np.append(1, survival.surv_prob)[np.searchsorted(survival.surv_times, days, "right")]
    assert shares == pytest.approx(expected, abs=0.005)


def test_snapshot_report_omits_text_for_labeled_tables(dated_report):
    assert "past values are unknown: total_paid." in dated_report.markdown
    assert "rows left within 30 days" in dated_report.get_answer("Who leaves?")
    labeled_table_pattern = r"of [\d,]+ customers left|recount|in both the older|test_size|split by date|recent rows"
    assert not re.search(labeled_table_pattern, dated_report.markdown)
    assert "implausible-risk" not in dated_report.project.failed_checks


def test_auc_prediction_interval_has_twice_the_test_variance(dated_report):
    project = dated_report.project
    dataset, _ = load_dataset(project / paths.TABLE)
    model = read_model(project / paths.MODEL, Model)
    batch = dataset.gather([feature.name for feature in model.features], project.folds == TEST)
    test_interval = compute_metric_intervals(HeldOutPredictions(batch, model.predict_log_odds(batch)), 0.5).roc_auc
    reported_interval = load_typed(project / paths.FINDINGS, Findings).intervals.roc_auc
    assert np.ptp(logit(reported_interval)) == pytest.approx(2**0.5 * np.ptp(logit(test_interval)))
    assert "likely range for the next period" in dated_report.markdown


@pytest.mark.slow
def test_implausible_risk_reports_the_mean_risk_and_the_recent_rate(render_report, project, capsys):
    records, test_day = simulate_subscriptions(recent_hazard_ratio=2), AS_OF_DAY - 30
    report = render_report(project.run(to_export(records), SUBSCRIPTION_SETTINGS))
    recent_rate, active_customers = compute_labels(records, test_day).mean(), select_active(records, AS_OF_DAY)
    mean_risk = compute_expected_risk(project, active_customers).mean()
    answer = report.get_answer("Can the model be trusted?")
    assert answer.startswith("Only with care.")
    assert "not known at the time, or churn has changed" in answer
    assert f"mean risk of {mean_risk:.1%}, but the recent rate is {recent_rate:.1%}" in answer
    stdout, stderr = capsys.readouterr()
    assert re.search(rf"{recent_rate:.1%}.*\b30\b", stdout)
    assert re.search(rf"{len(active_customers):,}.*{to_iso_date(AS_OF_DAY)}", stdout)
    assert str(to_iso_date(test_day)) in stdout
    assert "[implausible-risk]" in stderr


def test_rate_interval_counts_churn_events_once_in_overlapping_snapshots():
    snapshots = [SnapshotCounts(day, 300, 15) for day in (0, 10, 20, 30, 60)]
    assert compute_recent_rate_interval(Timeline(30, 90, 300, snapshots, [], False)) == pytest.approx(
        compute_wilson_interval(0.05, 900)
    )


@pytest.mark.slow
def test_transaction_report_uses_purchase_wording_and_allows_collinear_features(render_report, project):
    rng, test_day = np.random.default_rng(0), AS_OF_DAY - 60
    buyers = np.arange(600).repeat(1 + rng.poisson(rng.gamma(1, 8, 600)))
    log = pd.DataFrame({"customer_id": buyers + 1000, "day": AS_OF_DAY - rng.integers(1, 300, len(buyers))})
    log["items"] = rng.integers(1, 4, len(log))
    table = log.assign(date=to_iso_date(log["day"]), amount=9.5 * log["items"] + rng.random(len(log)).round(2))
    report = render_report(project.run(table.drop(columns="day"), {"history.inactive": 60} | LINEAR_SETTINGS))
    test_ids = log["customer_id"][log["day"] < test_day].drop_duplicates()
    labels = ~test_ids.isin(log["customer_id"][log["day"] >= test_day])
    assert report.get_answer("How many leave?").startswith(f"{labels.mean():.0%} buy nothing within 60 days")
    assert "600 customers are active" in report.markdown
    assert "collinearity" not in project.failed_checks

    # One row for each customer and snapshot, grouped by tenure in steps of the 20 days between snapshots.
    days = [*report.get_axes("churn_over_time").lines[0].get_xdata(), AS_OF_DAY]
    rows = pd.concat(
        log[log["day"] < day].groupby("customer_id")["day"].agg(tenure="min", recency="max").rsub(day) for day in days
    )
    by_tenure = rows.assign(is_retained=rows["recency"] <= 60).groupby(rows["tenure"].to_numpy() // 20)["is_retained"]
    expected = by_tenure.mean()[by_tenure.size() >= 30]
    assert report.get_axes("retention").lines[0].get_ydata() == pytest.approx([1, *expected])


def test_labeled_table_reports_its_as_of_date_and_dates_as_elapsed_days(render_report, project):
    rng = np.random.default_rng(0)
    elapsed_days = rng.choice([3, 90], 1000)
    table = add_labels(pd.DataFrame({"last_login": to_iso_date(AS_OF_DAY - elapsed_days)}), elapsed_days / 50 - 2, rng)
    report = render_report(project.run(table, {"data.as_of": "2024-10-04", "train.rules": 0, "train.C": 1000}))
    assert f"as of {to_iso_date(AS_OF_DAY)}." in report.markdown
    answer = report.get_answer("What goes with leaving?")
    assert re.match(r"days since last_login: \S+ left where it is 90 \(.+against \S+ where it is 3 \(", answer)


def test_censored_rows_are_counted(render_report, project):
    rng = np.random.default_rng(0)
    snapshot_dates = to_iso_date(AS_OF_DAY - 30 * np.arange(8).repeat(300))
    table = pd.DataFrame({"snapshot_date": snapshot_dates, "x": rng.normal(size=2400)})
    table = add_labels(table, table["x"] - 1, rng)
    table.loc[:299, "churn"] = 0
    report = render_report(project.run(table, LINEAR_SETTINGS))
    assert "Left out: 300 rows of the newest snapshots" in report.markdown
    assert "The column snapshot_date gives the day that each row describes." in report.markdown
