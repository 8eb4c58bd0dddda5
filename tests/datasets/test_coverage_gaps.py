"""Coverage gaps do not count as inactivity, and regular pauses are not reported as gaps."""

import re

import numpy as np
import pandas as pd
import pytest
from logged_business import DAYS, LOG, TABLE, load_snapshots, run_pipeline, to_dates
from support import Project, raises_error, score_table

from churnlab.datasets.coverage_gaps import find_coverage_gaps, format_gap

ORDERS = LOG[LOG.action == "order"].drop(columns="action")
DAILY, WEEKDAYS = pd.date_range("2022-01-01", "2024-12-31"), pd.bdate_range("2022-01-01", "2024-12-31")
MONTHLY = pd.date_range("2022-01-01", "2024-12-31", freq="MS")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    table = TABLE.assign(fee=np.random.default_rng(0).uniform(1, 9, len(TABLE)))
    return run_pipeline(Project.create_bare(tmp_path_factory.mktemp("trained")), through="evaluate", table=table)


@pytest.fixture
def table(trained):
    return trained.read_csv("customers.csv", dtype={"customer_id": str})


def list_gaps(days):
    return list(map(format_gap, find_coverage_gaps((days - pd.Timestamp(0)).days.to_numpy(float))))


def drop_events(log, first_day, last_day, event_types=("login", "order")):
    is_lost = log["at"].between(to_dates(first_day), to_dates(last_day))
    return log[~(is_lost & log.action.isin(event_types))] if "action" in log else log[~is_lost]


@pytest.mark.parametrize("days", [DAILY, WEEKDAYS, MONTHLY, DAILY[DAILY.day <= 10]])
def test_weekends_billing_cycles_and_holidays_are_not_gaps(days):
    day = days.strftime("%m-%d")
    assert list_gaps(days) == list_gaps(days[(day < "12-22") & (day != "01-02") & ~day.isin(["04-07", "04-10"])]) == []


def test_a_small_log_rarely_has_a_false_gap():
    random = np.random.default_rng(0)
    logs = [np.unique(random.integers(0, 1000, size)).astype(float) for size in (10, 30, 100, 300) * 50]
    assert np.mean([bool(find_coverage_gaps(days)) for days in logs]) < 0.05


def test_gaps_are_detected_at_any_rate_and_a_seasonal_gap_only_once():
    assert list_gaps(DAILY[(DAILY < "2024-12-01") | (DAILY > "2024-12-28")]) == ["from 2024-12-01 to 2024-12-28"]
    assert list_gaps(MONTHLY[MONTHLY != "2024-06-01"]) == ["from 2024-05-02 to 2024-06-30"]
    assert len(list_gaps(WEEKDAYS[(WEEKDAYS.year < 2024) | ~WEEKDAYS.month.isin([3, 5])])) == 2
    assert list_gaps(DAILY[DAILY.month != 8]) == ["from 2022-08-01 to 2022-08-31"]


@pytest.mark.slow
@pytest.mark.parametrize(("event_types", "subject"), [(["login", "order"], "log app"), (["order"], "'order' in app")])
def test_a_recent_gap_is_rejected_in_scoring_and_excluded_in_training(
    project, trained, table, capsys, event_types, subject
):
    log, pattern = drop_events(LOG, DAYS - 31, DAYS - 4, event_types), f"{subject}.*2024-04-14.*2024-05-11"
    with raises_error("batch-shift", match=pattern):
        trained.model.predict_proba(table, events=log)
    names = load_snapshots(run_pipeline(project, log)).columns
    assert {event_type for event_type in ("login", "order") if f"{event_type} in a usual month" not in names} == set(
        event_types
    )
    assert re.search(pattern, capsys.readouterr().out)


@pytest.mark.slow
def test_an_older_gap_drops_only_the_affected_snapshots(project, trained, capsys):
    with_gap, complete = load_snapshots(run_pipeline(project, drop_events(LOG, 200, 259))), load_snapshots(trained)
    assert re.search("2023-07-20.*2023-09-17", capsys.readouterr().out)
    assert set(with_gap.day) == set(complete.day[~complete.day.between(to_dates(201), to_dates(349))])
    actual, expected = (frame.groupby("day")["login in a usual month"].mean() for frame in (with_gap, complete))
    assert (actual / expected).dropna().between(0.97, 1.03).all()
    score_table(project.run_stages("split", "train", "evaluate"), TABLE)
    assert capsys.readouterr().out.count("2023-07-20") == 1


@pytest.mark.slow
def test_a_gap_in_purchases_is_not_churn(project):
    actual = load_snapshots(project.run(drop_events(ORDERS, 200, 229), {"history.inactive": 30}))
    assert not actual.day.between(to_dates(171), to_dates(319)).any()
    with raises_error("log-gap"):
        project.run(drop_events(ORDERS, 370, 400), {"history.inactive": 30})


@pytest.mark.slow
def test_a_shortened_log_is_refused_where_the_missing_time_is_needed(project, trained, table):
    recent = LOG[LOG["at"] >= to_dates(DAYS - 90)]
    with raises_error("batch-shift", match="app.*2024-02-15"):
        trained.model.predict_proba(table, events=recent)
    new_customers = table[table.joined >= "2024-02-15"]
    probabilities = [trained.model.predict_proba(new_customers, to_dates(DAYS), log) for log in (recent, LOG)]
    assert probabilities[0] == pytest.approx(probabilities[1], nan_ok=True)
    project.run(ORDERS, {"history.inactive": 60})
    with raises_error("batch-shift", match="purchases.*2024-02-15"):
        project.model.predict_proba(ORDERS[ORDERS["at"] >= to_dates(DAYS - 90)])


@pytest.mark.slow
def test_a_log_need_be_no_longer_than_in_training(project):
    kept = LOG[LOG["at"] >= to_dates(200)]
    assert len(score_table(run_pipeline(project, kept, "evaluate"), TABLE)) == TABLE.cancelled.isna().sum()


def test_the_table_of_columns_is_aligned(project, capsys):
    run_pipeline(project, LOG.replace({"action": {"login": "opened the application"}}))
    built = [line for line in capsys.readouterr().out.splitlines() if line.endswith("as known on each date")]
    assert len(set(map(len, built))) == 1


def test_new_customers_without_events_score_the_same_in_any_batch(trained, table):
    newest = table[table.cancelled.isna()].sort_values("joined").tail(3)
    log, day = LOG[~LOG.user.isin(newest.index)], to_dates(DAYS)
    everyone = trained.model.predict_proba(table, day, [log])
    assert trained.model.predict_proba(newest, day, log) == pytest.approx(everyone[newest.index])
    with raises_error("log-id-mismatch"):
        trained.model.predict_proba(table, day, log.assign(user=log.user + 10**6))


def test_dated_records_drift_only_where_a_unit_changed(trained, table, capsys):
    score_table(trained, table)
    assert not capsys.readouterr().err
    score_table(trained, table.assign(fee=table.fee * 12))
    (warning,) = capsys.readouterr().err.splitlines()
    assert "drift: fee" in warning
    assert len(re.search(r"\d+(\.\d+)?", warning)[0]) <= len("1.23")


@pytest.mark.slow
def test_purchases_drift_only_where_a_unit_changed(project, capsys):
    orders = ORDERS.assign(items=np.random.default_rng(0).choice([1, 2, 9], len(ORDERS), p=[0.9, 0.05, 0.05]))
    project.run(orders, {"history.inactive": 60})
    capsys.readouterr()
    score_table(project, orders)
    output = capsys.readouterr()
    assert "60 days" in output.out
    assert not output.err
    for factor in (100, 0.1):
        score_table(project, orders.assign(price=orders.price * factor))
        assert "drift: purchases: price each time" in capsys.readouterr().err


def test_an_older_business_is_no_drift(project, capsys):
    random = np.random.default_rng(0)

    def make_export(day):
        signups = to_dates(random.integers(0, day, 2000))
        return pd.DataFrame({"signup_date": signups, "x": random.normal(size=2000).round(2)})

    project.run(make_export(400).assign(churn=random.integers(0, 2, 2000)))
    assert "signup_date" in [feature.name for feature in project.model.features]
    capsys.readouterr()
    score_table(project, make_export(490))
    assert "drift" not in capsys.readouterr().err
