"""Event features use only events before each snapshot, and missing coverage does not count as inactivity."""

import re
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logged_business import DAYS, LOG, SETTINGS, TABLE, load_snapshots, run_pipeline, to_dates
from support import Project, init_project, raises_error, score_table

from churnlab.cli.score import score
from churnlab.core import paths
from churnlab.core.config import ParseOptions
from churnlab.data.problem_spec import EventLogSpec, SubscriptionSpec
from churnlab.data.row_batch import CategoricalArray, RowBatch
from churnlab.datasets.customer_index import CustomerIndex
from churnlab.datasets.event_features import compute_period_edges
from churnlab.datasets.event_logs import LogFile
from churnlab.datasets.snapshots import SubscriptionHistory, aggregate_log
from churnlab.datasets.spells import find_spells
from churnlab.io.dataframe import DataFrameAdapter, to_table_source
from churnlab.preprocessing.preprocessor import load_dataset


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run_pipeline(Project.create_bare(tmp_path_factory.mktemp("trained")), through="evaluate")


@pytest.mark.slow
def test_features_equal_a_count_in_pandas(trained):
    actual = load_snapshots(trained)
    day = actual.day.max()
    actual = actual[actual.day == day]
    active = TABLE[(TABLE.joined <= day) & ~(TABLE.cancelled <= day)]
    before = LOG[LOG["at"] < day].assign(ago=lambda log: (day - log["at"]).dt.days)
    logins, orders = before[before.action == "login"], before[before.action == "order"]
    tenure = (day - active.joined).dt.days

    def align_to_active(values, default=0):
        return values.reindex(active.index).fillna(default)

    monthly_rate = align_to_active(logins.groupby("user").size()) / (np.maximum(tenure, 30) / 30)
    last_month = align_to_active(logins[logins.ago <= 30].groupby("user").size())
    expected = {
        "login in the last 30 days": last_month,
        "order in the last 90 days": align_to_active(orders[orders.ago <= 90].groupby("user").size()),
        "login in a usual month": monthly_rate,
        "login in the last 30 days, against usual": (last_month + 1) / (monthly_rate + 1),
        "login: days since the last": align_to_active(logins.groupby("user").ago.min(), tenure),
        "order: share of all events": align_to_active(orders.groupby("user").size() / before.groupby("user").size()),
        "order: price in the last 90 days": align_to_active(orders[orders.ago <= 90].groupby("user").price.sum()),
    }
    for name, values in expected.items():
        assert actual[name].tolist() == pytest.approx(values.tolist(), rel=0.02), name  # the log starts on day 3 or so


def build_features(day, log):
    start = (TABLE.joined[:40] - pd.Timestamp(0)).dt.days.to_numpy(float)
    records = RowBatch(
        40, {"id": CategoricalArray(np.arange(40), list(TABLE.customer_id[:40])), "start": start, "end": start * np.nan}
    )
    spec = SubscriptionSpec(
        horizon=30,
        id="id",
        start="start",
        end="end",
        logs=[EventLogSpec("app", "user", "at", "action", ["price"], {}, ["login", "order"])],
    )
    file = LogFile("app", partial(to_table_source, DataFrameAdapter(log).to_arrow(list(log))))
    edges = compute_period_edges(np.array([day - 45, day, day + 10]))
    aggregate = aggregate_log(file, spec.logs[0], ParseOptions(), CustomerIndex.from_records(records, "id"), edges)
    history = SubscriptionHistory(spec, records, find_spells(records, spec, day + 10), [aggregate])
    return pd.DataFrame(history.build_snapshot(day, []).columns)


EVENT = st.tuples(st.integers(0, 45), st.floats(0, 100), st.sampled_from(["login", "order", "new"]), st.integers(0, 99))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.integers(20, DAYS), st.lists(EVENT, max_size=20), st.floats(0, 1), st.booleans())
def test_no_event_on_or_after_a_snapshots_day_changes_its_features(offset, added, kept_share, is_reversed):
    log, day = LOG[LOG.user < 40], to_dates(offset)
    later = log[log["at"] >= day].sample(frac=kept_share, random_state=0).assign(price=1, action="order")
    new = pd.DataFrame([(1, 0.0, "login", 7), *added], columns=log.columns).assign(
        at=lambda new: day + pd.to_timedelta(new["at"], "D")
    )
    parts = [log[log["at"] < day], later, new]
    day_number = float((day - pd.Timestamp(0)).days)
    assert build_features(day_number, pd.concat(parts[::-1] if is_reversed else parts)).equals(
        build_features(day_number, log)
    )


def test_scoring_builds_what_training_built(trained, capsys):
    today, _ = load_dataset(trained / "data/table/today")
    expected = trained.model.predict_probability(today.gather([feature.name for feature in trained.model.features]))
    scores = score_table(trained, TABLE)
    assert scores.customer_id.tolist() == TABLE.customer_id[TABLE.cancelled.isna()].tolist()
    assert scores.probability.tolist() == expected.tolist()
    assert "30 days" in capsys.readouterr().out
    in_python = trained.model.predict_proba(TABLE, events=[LOG])[:, 1]
    assert in_python[TABLE.cancelled.isna()].tolist() == expected.tolist()
    assert np.isnan(in_python[TABLE.cancelled.notna()]).all()
    assert trained.findings["cv"]["roc_auc"] > 0.6


def test_a_log_that_stops_early_is_left_out_in_training_and_refused_in_scoring(project, trained, capsys):
    early = LOG[LOG["at"] < to_dates(DAYS - 40)]
    assert not any("login" in name for name in load_snapshots(run_pipeline(project, early)))
    assert "2024-04-04" in capsys.readouterr().out
    with raises_error("batch-shift", match="app.*2024-04-04"):
        trained.model.predict_proba(TABLE, events=[early])
    names = load_snapshots(run_pipeline(project, LOG[(LOG.action == "login") | (LOG["at"] < to_dates(300))])).columns
    assert "login in a usual month" in names
    assert not any("order" in name for name in names)


@pytest.mark.parametrize(("first_day", "keeps_earlier_snapshots"), [(200, False), (DAYS - 90, True)])
def test_a_log_that_starts_late_is_not_inactivity(project, trained, capsys, first_day, keeps_earlier_snapshots):
    late = load_snapshots(run_pipeline(project, LOG[LOG["at"] >= to_dates(first_day)]))
    assert re.search(f"app .*{to_dates(first_day):%Y-%m-%d}", capsys.readouterr().out)
    assert (late.day < to_dates(first_day)).any() == keeps_earlier_snapshots
    daily_means, full_means = (
        frame.groupby("day")["login in the last 90 days"].mean() for frame in (late, load_snapshots(trained))
    )
    covered = daily_means.index >= to_dates(first_day + 30)
    assert (daily_means / full_means)[daily_means.index[covered]].between(0.85, 1.2).all()
    assert (
        late[(late.day < to_dates(first_day)) & (late["days as a customer"] > 0)]["login in the last 30 days"]
        .dropna()
        .empty
    )


def test_a_discontinued_event_type_is_in_no_total(project, trained):
    call_events = LOG[LOG["at"] < to_dates(300)].assign(action="call")
    with_calls = load_snapshots(run_pipeline(project, pd.concat([LOG, call_events])))
    pd.testing.assert_frame_equal(with_calls, load_snapshots(trained))


def train_with_logs(project, logs):
    (project / "data/events").mkdir(parents=True)
    for name, log in logs.items():
        log.to_csv(project / f"data/events/{name}.csv", index=False)
    TABLE.to_csv(project / "customers.csv", index=False)
    events = [f"data/events/{name}.csv" for name in logs]
    return project.set(SETTINGS | {"data.file": "customers.csv", "history.events": events}).run_stages(
        *paths.MODEL_STAGES
    )


def score_with_logs(project, *logs):
    with chdir(project.directory):
        score(Path("calls.csv"), model=paths.MODEL, events=list(map(Path, logs)))
    return project.read_csv("calls.csv").probability


@pytest.mark.slow
def test_a_model_scores_although_one_of_its_two_logs_was_left_out(project):
    train_with_logs(project, {"web": LOG, "app": LOG[LOG["at"] < to_dates(300)]})
    assert [log.name for log in project.model.problem.logs] == ["web"]
    assert score_with_logs(project).mean() == pytest.approx(project.findings["history"]["risk_today"])


@pytest.mark.slow
def test_similar_files_are_matched_to_distinct_logs(project):
    logins, orders = (LOG[LOG.action == action][["user", "at"]] for action in ("login", "order"))
    train_with_logs(project, {"usage_shop": orders, "usage": logins})
    expected = score_with_logs(project)
    assert expected.mean() == pytest.approx(project.findings["history"]["risk_today"])
    for name, log in {"usage_shop_may": orders, "usage_may": logins, "first": orders, "second": logins}.items():
        log.to_csv(project / f"{name}.csv", index=False)
    for files in (["usage_shop_may", "usage_may"], ["usage_may", "first"], ["first", "second"]):
        assert score_with_logs(project, *(f"{name}.csv" for name in files)).equals(expected)
    with raises_error("log-required", match="usage shop"):
        score_with_logs(project, "usage_may.csv")


@pytest.mark.slow
def test_a_purchase_log_refuses_settings_that_it_would_ignore(project):
    orders = LOG[LOG.action == "order"].drop(columns="action")
    with raises_error("invalid-as-of", match="31/12/2023"):
        project.run(orders, {"history.inactive": 60, "data.as_of": "31/12/2023"})
    with raises_error("unknown-column", match="'price'"):
        project.run(orders, {"data.as_of": "auto", "features.exclude": ["prise"]})
    assert not any("price" in name for name in project.run(orders, {"features.exclude": ["Price"]}).roles)
    with raises_error("unexpected-logs"):
        score_with_logs(project, "customers.csv")


def test_unmatched_ids_are_counted_or_rejected(project, capsys):
    run_pipeline(project, pd.concat([LOG, LOG[:50].assign(user=99_999)]))
    assert " 50 events" in capsys.readouterr().out
    with raises_error("log-id-mismatch"):
        run_pipeline(project, LOG.assign(user=LOG.user.where(LOG.user % 2 == 0, LOG.user + 10**6)))


@pytest.mark.slow
def test_a_purchase_log_is_labeled_and_scored_without_a_table(project):
    orders = LOG[LOG.action == "order"].drop(columns="action")
    actual = load_snapshots(project.run(orders, {"history.inactive": 60}))
    day = actual.day.max()
    assert day + pd.Timedelta(days=60) == orders["at"].max() + pd.Timedelta(days=1)
    ago = (day - orders["at"]).dt.days
    customers, buying = set(orders.user[ago.between(1, 365)]), set(orders.user[ago.between(-59, 0)])
    assert actual[actual.day == day].churned.agg(["size", "sum"]).tolist() == [len(customers), len(customers - buying)]
    scores = score_table(project, orders)
    assert set(scores.user) == set(orders.user[orders["at"] > orders["at"].max() - pd.Timedelta(days=365)])
    assert scores.user.is_unique
    assert project.findings["test"]["roc_auc"] > 0.75
    assert project.model.predict_proba(orders)[:, 1] == pytest.approx(
        orders.user.map(scores.set_index("user").probability), nan_ok=True
    )


@pytest.mark.slow
def test_logs_are_dependencies_of_dvc_and_stay_out_of_git(tmp_path):
    TABLE.to_csv(tmp_path / "customers.csv", index=False)
    logs = [tmp_path / "logins.csv", tmp_path / "orders.parquet"]
    LOG[LOG.action == "login"][["user", "at"]].to_csv(logs[0], index=False)
    LOG[LOG.action == "order"].drop(columns="action").to_parquet(logs[1])
    init_project(tmp_path / "study", str(tmp_path / "customers.csv"), {"data.target": "cancelled"}, logs)
    study = Project(tmp_path / "study")
    assert "select_features" in study.reproduce("evaluate")
    assert study.reproduce("evaluate") == []
    assert {"logins in the last 30 days", "orders: price each time"} <= set(study.roles)
    tracked = study.commit().call("git", "ls-files", "data/events").split()
    assert tracked == [f"data/events/{name}" for name in (".gitkeep", "logins.csv.dvc", "orders.parquet.dvc")]
    study.call("churnlab", "score", "-o", "default.csv")
    study.call(
        "churnlab", "score", tmp_path / "customers.csv", "-o", "given.csv", "--events", logs[1], "--events", logs[0]
    )
    assert study.read_csv("default.csv").equals(study.read_csv("given.csv"))
    study.call("churnlab", "sweep", "history.horizon=30,60")
    with (study / "data/events/logins.csv").open("a") as file:
        file.write("3,2024-01-01\n")
    assert study.reproduce("select_features") == ["select_features"]


def test_recency_excludes_the_time_before_the_log_starts():
    log_start, day = to_dates(300), to_dates(400)
    log = LOG[(LOG.user < 40) & (LOG["at"] >= log_start)]
    features = build_features(float((day - pd.Timestamp(0)).days), log)
    assert features["order: days since the last"].max() == (day - log["at"].min()).days
