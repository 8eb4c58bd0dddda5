"""A labelled table's dates are measured from its as-of date."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from screening_support import make_batch, make_mask, parametrize_boundaries
from support import ROOT, add_labels, get_public_path, make_dataset, raises_error, score_table

import churnlab
from churnlab.core import paths
from churnlab.model.splitting import TEST
from churnlab.preprocessing.preprocessor import load_dataset
from churnlab.screening.as_of_date import (
    estimate_as_of,
    find_as_of,
    find_snapshot_column,
    has_time_varying_labels,
    is_periodic,
    mask_censored_snapshots,
)

JUNE = pd.Timestamp("2024-06-30")


def make_export(day, row_count=3000, seed=0):
    random = np.random.default_rng(seed)
    idle, age = random.exponential(25, row_count).astype(int), random.integers(0, 1200, row_count)
    table = pd.DataFrame(
        {"last_login": day - pd.to_timedelta(idle, "D"), "signup": day - pd.to_timedelta(idle + age, "D")}
    )
    table["contract_end"] = day + pd.to_timedelta(random.integers(1, 365, row_count), "D")
    return add_labels(table, np.minimum(idle, 60) / 20 - 3.5, random)


def test_the_same_customers_get_the_same_scores_months_later(project, capsys):
    earlier, later = make_export(JUNE), make_export(JUNE + pd.Timedelta(days=92))
    model = project.run(earlier).model
    assert "2024-06-30" in capsys.readouterr().out
    assert model.preprocessor.as_of.source == "inferred"
    expected = model.predict_proba(earlier)[:, 1].tolist()
    assert score_table(project, later).probability.tolist() == model.predict_proba(later)[:, 1].tolist() == expected
    assert "2024-09-30" in capsys.readouterr().out
    assert (
        score_table(project, later).reason_1.str.fullmatch(r"last_login is \d+ days ago; typical is \d+ days ago").any()
    )

    is_inactive = later.last_login < "2024-06-20"
    for subset in (later[:3], later[is_inactive].drop(columns="churn")):
        with raises_error("as-of-required", match="--as-of"):
            model.predict_proba(subset)
        assert model.predict_proba(subset, as_of="2024-09-30")[:, 1].tolist() == [expected[row] for row in subset.index]


def test_a_future_outlier_is_ignored_and_a_stated_date_is_used(project):
    table = make_export(JUNE)
    table.loc[0, "signup"] = pd.Timestamp("2042-01-01")
    assert pd.to_datetime(project.run(table, through="train").model.preprocessor.as_of.day, unit="D") == JUNE
    model = project.run(table, {"data.as_of": "2024-07-03"}, through="train").model
    assert (model.predict_proba(table) == model.predict_proba(table, as_of=pd.Timestamp("2024-07-03"))).all()
    with raises_error("unknown-column", match="2024-13-45"):
        project.run(table, {"data.as_of": "2024-13-45"})


def test_a_later_export_is_rejected_if_the_as_of_date_is_unknown(project):
    model = project.run(make_export(JUNE)[["contract_end", "churn"]], through="train").model
    assert model.predict_proba(make_export(JUNE)[:5]).shape == (5, 2)
    with raises_error("as-of-not-trained", match=r"data\.as_of"):
        model.predict_proba(make_export(JUNE + pd.Timedelta(days=92)))


def make_monthly_snapshots(name="snapshot_date"):
    months = pd.date_range("2023-01-31", periods=12, freq="ME")
    ids = [f"C{row}" for row in range(600)]
    return pd.concat(
        [make_export(day, 600, seed).assign(customer_id=ids, **{name: day}) for seed, day in enumerate(months)],
        ignore_index=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["snapshot_date", "Month", "Abrechnung"])
def test_a_snapshot_column_gives_each_rows_as_of_date_and_a_temporal_split(project, name):
    table = make_monthly_snapshots(name)
    model = project.run(table).model
    assert project.roles[name] == "as_of"
    assert name not in [feature.name for feature in model.features]
    assert table[name][project.folds == TEST].min() > table[name][project.folds != TEST].max()
    assert project.findings["test"]["roc_auc"] > 0.7
    assert load_dataset(project / paths.TABLE)[1].censored_row_count == 0
    first = table[:1]
    moved = first.assign(
        **{column: first[column] + pd.Timedelta(days=400) for column in first.select_dtypes("datetime")}
    )
    assert (model.predict_proba(moved) == model.predict_proba(table)[:1]).all()


def test_censored_snapshots_are_dropped(project, capsys):
    table = make_monthly_snapshots()
    observed_share = table.snapshot_date.rank(method="dense").map({12: 0, 11: 1 / 3, 10: 2 / 3}).fillna(1)
    table["churn"] *= np.random.default_rng(0).random(len(table)) < observed_share
    project.run(table)
    assert "1,800" in capsys.readouterr().out
    assert project.findings["split"]["rows"] == 9 * 600
    assert "miscalibration" not in project.failed_checks


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 30.44])
def test_a_date_that_leaks_the_target_together_with_tenure_is_excluded(project, unit):
    random, table = np.random.default_rng(0), make_dataset(800)
    since = random.integers(30, 1400, 800)
    table["signup"] = JUNE - pd.to_timedelta(since, "D")
    consistent = table.assign(tenure=since // unit)
    assert "signup" in project.read(consistent)
    leaking = table.assign(tenure=np.where(table.churn, since * random.random(800), since) // unit)
    assert project.run(leaking).roles["signup"] == "excluded"
    assert project.findings["cv"]["roc_auc"] < 0.9


def test_a_table_with_start_and_end_dates_warns_about_the_settings(project, capsys):
    project.run(get_public_path("saas-accounts.csv"), {"data.target": "is_churned"}, through="select_features")
    assert project.roles["signup_date"] == "excluded"
    assert re.search(r"data\.target.*'first_churn_date'.*history\.start.*'signup_date'", capsys.readouterr().err)


def test_a_released_model_reproduces_its_scores_at_any_as_of_date():
    """The model was trained by release 0.1.0 from make_export(JUNE), and its probabilities were recorded."""
    model, table = churnlab.load_model(ROOT / "tests/released/model-1-dates.json"), make_export(JUNE)
    recorded = json.loads((ROOT / "tests/released/model-1-dates-risks.json").read_text())
    assert model.rules
    assert model.predict_proba(table)[: len(recorded), 1] == pytest.approx(recorded, abs=1e-12)
    assert model.predict_proba(make_export(JUNE + pd.Timedelta(days=92))) == pytest.approx(model.predict_proba(table))


@parametrize_boundaries(date_count=(20, 19))
def test_an_estimate_needs_enough_dates(options, expected):
    assert bool(estimate_as_of(np.arange(float(options["date_count"])))) == expected


@pytest.mark.parametrize(
    ("date_count", "day_count", "dense_span", "sparse_span"),
    [(1000, 400, 27, 32), (10_000, 10, 2, 3), (100, 1000, 60, 62)],
    ids=["relative to the mean density", "lower limit", "upper limit"],
)
def test_an_estimate_needs_a_dense_tail(date_count, day_count, dense_span, sparse_span):
    def make_days(span):
        return np.append(np.linspace(0, day_count - 1, date_count), day_count + np.linspace(0, span, 10))

    assert estimate_as_of(make_days(dense_span)).day == day_count + dense_span
    assert estimate_as_of(make_days(sparse_span)) is None


@parametrize_boundaries(gap=(31, 30), outlier_count=(12, 13))
def test_a_few_dates_after_a_gap_are_ignored(options, expected):
    outliers = 5000 + options.get("gap", 40) + 10 * np.arange(options.get("outlier_count", 5))
    estimate = estimate_as_of(np.append(np.linspace(0, 5000, 1001), outliers))
    assert (estimate and estimate.day) == (5000 if expected else None)


@parametrize_boundaries(lag=(45, 46))
def test_a_reference_column_ends_near_the_as_of_date(options, expected):
    dates = make_batch({"signup": np.arange(100), "last_bill": np.arange(100) - options["lag"]})
    assert ("last_bill" in find_as_of(dates, "auto", dates.columns, "churn").reference_date_columns) == expected


@parametrize_boundaries(missing_share=(0.01, 0.011), snapshot_count=(100, 101))
def test_a_snapshot_column_is_complete_and_has_few_dates(options, expected):
    days = np.arange(1000) % options.get("snapshot_count", 10)
    days = np.where(make_mask(1000, options.get("missing_share", 0)), np.nan, days)
    assert find_snapshot_column(make_batch({"snapshot_date": days}), []) == ("snapshot_date" if expected else None)


def make_panel(period_days=30, single_row_count=0, repeated_count=0):
    """Return the days and customers of 1,000 customers with three rows, of whom `repeated_count` repeat a period."""
    periods = np.tile([0, 1, 2], 1000)
    periods[: 3 * repeated_count : 3] = 1
    customer = np.append(np.repeat(np.arange(1000), 3), 1000 + np.arange(single_row_count))
    return period_days * np.append(periods, np.zeros(single_row_count)), customer


@parametrize_boundaries(period_days=(7, 6), single_row_count=(2900, 3100), repeated_count=(29, 31))
def test_customers_have_each_period_once(options, expected):
    assert is_periodic(*make_panel(**options)) == expected


@parametrize_boundaries(history_length=(3, 4), constant_share=(0.89, 0.91))
def test_labels_vary_in_time_unless_long_histories_repeat_them(options, expected):
    label = np.ones((100, options.get("history_length", 6)))
    label[:, 0] = make_mask(100, options.get("constant_share", 1))
    assert has_time_varying_labels(np.repeat(np.arange(100), label.shape[1]), label.ravel()) == expected


@pytest.mark.parametrize(
    ("older_counts", "censored_count", "complete_count", "newer_counts"),
    [
        ([1000] * 11, 690, 710, []),
        ([36] * 11, 17, 19, []),
        ([600] * 6 + [800, 1000, 1200, 1400, 1600], 930, 960, []),
        ([1000] * 10, 840, 860, [0]),
        ([25] * 10, 17, 18, [0]),
        ([600] * 6 + [800, 1000, 1200, 1400], 840, 860, [0]),
    ],
    ids=["ratio", "z-score", "baseline", "next ratio", "next z-score", "next baseline"],
)
def test_a_snapshot_is_censored_if_its_churn_count_is_low(older_counts, censored_count, complete_count, newer_counts):
    def count_censored(churn_count):
        label = np.arange(2000) < np.array([*older_counts, churn_count, *newer_counts])[:, None]
        return mask_censored_snapshots(np.repeat(np.arange(12.0), 2000), label.ravel()).sum() / 2000

    assert count_censored(censored_count) == len(newer_counts) + 1
    assert count_censored(complete_count) == len(newer_counts)
