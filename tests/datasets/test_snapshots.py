"""Compare each snapshot's customers and labels with pandas, for each layout of dated records."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight
from support import LINEAR_SETTINGS, Project, get_public_path, init_project, raises_error, score_table

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.data.feature_spec import Aggregation
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.data.row_batch import RowBatch
from churnlab.datasets.retention import estimate_retention
from churnlab.datasets.snapshots import SNAPSHOT_DATE
from churnlab.datasets.spells import find_spells
from churnlab.model.cross_validation import FoldSplitter
from churnlab.model.splitting import TEST
from churnlab.preprocessing.preprocessor import load_dataset
from churnlab.synthetic_records import EXPORT_DATE, SyntheticBusiness

DAY = pd.Timedelta(days=1)
TENURE, RETURN_COUNT = Aggregation.TENURE.value, Aggregation.RETURN_COUNT.value
EXPORT = SyntheticBusiness.simulate(2000).export()
# `marker` is a numeric feature that identifies the customer of a snapshot's row.
CUSTOMERS = EXPORT[["customer_id", "signup_date", "cancel_date", "plan"]].assign(
    marker=np.random.default_rng(0).permutation(len(EXPORT)) + 0.5
)


def to_timestamp(day):
    return pd.to_datetime(day, unit="D")


def build_snapshots(project, table, settings=None, through="select_features"):
    """Run the pipeline on `table`. Return the rows of all snapshots, and the schema."""
    project.run(table, {"data.target": "cancel_date", **(settings or {})}, through)
    dataset, schema = load_dataset(project / paths.TABLE)
    batch = dataset.gather(["marker", SNAPSHOT_DATE, *schema.problem.built_features])
    rows = pd.DataFrame({name: batch.get_numeric(name) for name in batch.columns})
    return rows.assign(day=to_timestamp(rows[SNAPSHOT_DATE]), churned=batch.label), schema


def assert_snapshots(rows, schema, spells):
    """Compare the snapshots with `spells`, which has a row for each period from signup to churn."""
    assert rows["day"].nunique() >= 3
    for day, snapshot in rows.groupby("day"):
        active = spells[(spells["signup_date"] <= day) & ~(spells["cancel_date"] <= day)]
        has_churned = active["cancel_date"] <= day + schema.problem.horizon * DAY
        expected = zip(active["marker"], has_churned, (day - active["signup_date"]).dt.days, strict=True)
        assert sorted(snapshot[["marker", "churned", TENURE]].itertuples(index=False, name=None)) == sorted(expected), (
            day
        )


def test_each_snapshot_holds_the_active_customers_and_their_labels(project):
    rows, schema = build_snapshots(project, CUSTOMERS)
    assert_snapshots(rows, schema, CUSTOMERS)
    assert to_timestamp(schema.as_of.day) == EXPORT_DATE == rows["day"].max() + schema.problem.horizon * DAY


@pytest.mark.slow
@pytest.mark.parametrize("active_value", ["9999-12-31", "1900-01-01", "0000-00-00", "2099-12-31", "No", "active", "-"])
def test_a_sentinel_end_date_means_active(project, active_value):
    ends = CUSTOMERS["cancel_date"].dt.strftime("%Y-%m-%d").fillna(active_value)
    assert_snapshots(*build_snapshots(project, CUSTOMERS.assign(cancel_date=ends)), CUSTOMERS)


def add_future_ends(share, max_days):
    random = np.random.default_rng(0)
    future_ends = pd.Series(EXPORT_DATE + random.integers(1, max_days, len(CUSTOMERS)).astype("timedelta64[D]"))
    return CUSTOMERS.assign(
        cancel_date=CUSTOMERS["cancel_date"].fillna(future_ends.where(random.random(len(CUSTOMERS)) < share))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("share", "max_days"), [(0.03, 30), (0.1, 90), (1, 365)])
def test_a_future_end_date_means_active(project, share, max_days):
    table = add_future_ends(share, max_days)
    rows, schema = build_snapshots(project, table)
    assert abs(to_timestamp(schema.as_of.day) - EXPORT_DATE) <= 7 * DAY
    assert_snapshots(rows, schema, table)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.15, 0.7])
def test_future_contract_ends_do_not_set_the_as_of_date(project, share):
    table = add_future_ends(share, 365)
    with raises_error("as-of-unknown"):
        build_snapshots(project, table)
    _, schema = build_snapshots(project, table.assign(last_login=EXPORT["last_login"]))
    assert to_timestamp(schema.as_of.day) == EXPORT_DATE


def test_future_starts_do_not_set_the_as_of_date(project):
    booked = CUSTOMERS.tail(60).assign(customer_id=range(60), signup_date=pd.date_range("2025-01-01", periods=60))
    table = pd.concat([CUSTOMERS, booked.drop(columns="cancel_date")])
    with raises_error("as-of-unknown"):
        build_snapshots(project, table)
    _, schema = build_snapshots(project, table.assign(last_login=EXPORT["last_login"]))
    assert to_timestamp(schema.as_of.day) == EXPORT_DATE


def test_a_future_last_day_does_not_set_the_as_of_date(project):
    _, schema = build_snapshots(project, CUSTOMERS.assign(last_day_of_contract=CUSTOMERS["signup_date"] + 730 * DAY))
    assert to_timestamp(schema.as_of.day) == EXPORT_DATE


@pytest.mark.parametrize("names", [("contract_start", "born", "signup_date"), ("umowa", "urodzony", "od")])
def test_the_start_is_neither_that_of_the_current_contract_nor_a_birthday(project, names):
    tenure_years = (CUSTOMERS["cancel_date"].fillna(EXPORT_DATE) - CUSTOMERS["signup_date"]).dt.days // 365
    dates = [CUSTOMERS["signup_date"] + tenure_years * 365 * DAY, EXPORT["date_of_birth"], CUSTOMERS["signup_date"]]
    table = CUSTOMERS.drop(columns="signup_date").assign(**dict(zip(names, dates, strict=True)))
    assert_snapshots(*build_snapshots(project, table), CUSTOMERS)


def test_end_dates_set_the_as_of_date_after_sales_stop(project):
    _, schema = build_snapshots(project, CUSTOMERS[CUSTOMERS["signup_date"] <= "2024-03-31"])
    assert EXPORT_DATE - 7 * DAY <= to_timestamp(schema.as_of.day) <= EXPORT_DATE


@pytest.mark.parametrize("days_ago", [22, 45, 75])
def test_ambiguous_ends_after_the_last_start_require_an_as_of_date(project, days_ago):
    table = SyntheticBusiness.simulate(8000).export()[["customer_id", "signup_date", "cancel_date", "plan"]]
    with raises_error("as-of-unknown"):
        build_snapshots(project, table[table["signup_date"] <= EXPORT_DATE - days_ago * DAY])


def test_no_training_label_window_extends_past_the_evaluation_date(project):
    rows, schema = build_snapshots(project, CUSTOMERS, through="split")
    days, is_test, horizon = rows[SNAPSHOT_DATE].to_numpy(), project.folds == TEST, schema.problem.horizon
    assert set(days[is_test]) == {days.max()}
    assert days[~is_test].max() + horizon <= days.max()

    dataset, _ = load_dataset(project / paths.TABLE)
    folds = FoldSplitter.from_dataset(dataset.gather(["marker"], ~is_test), dataset, schema, project.folds)
    assert len(folds.find_usable_folds()) == 5
    for fold in folds.find_usable_folds():
        assert days[~is_test][folds.get_training_mask(fold)].max() + horizon <= days[project.folds == fold].min()


@pytest.mark.parametrize("recorded_from", ["2023-01-01", "2024-01-01"])
def test_no_snapshot_precedes_the_observation_window(project, recorded_from):
    rows, _ = build_snapshots(project, CUSTOMERS[~(CUSTOMERS["cancel_date"] < recorded_from)], {"history.horizon": 90})
    assert -7 <= (rows["day"].min() - pd.Timestamp(recorded_from)).days <= 30


def as_periods(spells, length, inclusive=False, late=0):
    """Return paid periods of `length` days, and their spells. A spell ends when its last period is overdue."""
    random = np.random.default_rng(0)
    counts = (spells["cancel_date"].fillna(EXPORT_DATE) - spells["signup_date"]).dt.days // length + 1
    rows = spells.loc[spells.index.repeat(counts)]
    period_index = rows.groupby(level=0).cumcount()
    starts = rows["signup_date"] + period_index * length * DAY
    delay = random.integers(0, late + 1, len(rows)) * (period_index > 0) * (random.random(len(rows)) < 0.3)
    periods = rows.assign(signup_date=starts + delay * DAY, cancel_date=starts + (length - inclusive) * DAY)
    periods = periods[periods["signup_date"] <= EXPORT_DATE]
    return periods, spells.assign(cancel_date=periods.groupby(level=0)["cancel_date"].max() + (inclusive + late) * DAY)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "inclusive", "late"), [(30, False, 0), (30, True, 0), (30, False, 5), (30, True, 20), (365, True, 0)]
)
def test_churn_is_a_period_without_renewal(project, length, inclusive, late):
    periods, spells = as_periods(CUSTOMERS, length, inclusive, late)
    rows, schema = build_snapshots(project, periods.sample(frac=1, random_state=0), {"history.horizon": 90})
    assert to_timestamp(schema.as_of.day) == EXPORT_DATE
    assert_snapshots(rows, schema, spells)


@pytest.mark.parametrize("in_periods", [False, True])
def test_a_returning_customer_starts_a_new_spell(project, in_periods):
    returning = CUSTOMERS[CUSTOMERS["cancel_date"] < "2024-06-01"].iloc[::3]
    returning = returning.assign(signup_date=returning["cancel_date"] + 120 * DAY, cancel_date=pd.NaT)
    spells = pd.concat([CUSTOMERS, returning.astype(CUSTOMERS.dtypes)], ignore_index=True)
    table, spells = as_periods(spells, 30) if in_periods else (spells, spells)
    rows, schema = build_snapshots(project, table)
    assert_snapshots(rows, schema, spells)
    newest = rows[rows["day"] == rows["day"].max()]
    assert newest[RETURN_COUNT].sum() == (returning["signup_date"] <= rows["day"].max()).sum()


def as_months(dated_at_end, end_on_every_row):
    months = pd.DataFrame({"month": pd.date_range("2022-01-01", "2024-12-01", freq="MS")})
    rows = CUSTOMERS.assign(status=EXPORT["status"]).merge(months, how="cross")
    month_end = rows["month"] + pd.offsets.MonthEnd()
    is_listed = (rows["signup_date"] <= month_end) & ~(rows["cancel_date"] < rows["month"])
    return rows.assign(
        month=month_end if dated_at_end else rows["month"],
        cancel_date=rows["cancel_date"].where(end_on_every_row | (rows["cancel_date"] <= month_end)),
        logins=np.random.default_rng(0).poisson(5, len(rows)),
        of_month=rows["month"].dt.year * 12 + rows["month"].dt.month,
    )[is_listed]


@pytest.mark.slow
@pytest.mark.parametrize("end_on_every_row", [False, True])
@pytest.mark.parametrize("dated_at_end", [False, True])
def test_a_monthly_row_is_used_only_once_its_month_is_over(project, dated_at_end, end_on_every_row):
    rows, schema = build_snapshots(project, as_months(dated_at_end, end_on_every_row))
    assert project.roles["status"] == "excluded"
    assert project.roles["logins"] == "numeric"
    assert 0 <= (to_timestamp(schema.as_of.day) - EXPORT_DATE).days <= 1
    rows["of_month"] = load_dataset(project / paths.TABLE)[0].gather(["of_month"]).get_numeric("of_month")
    for day, snapshot in rows.groupby("day"):
        known_by = day + DAY if dated_at_end else day
        month = known_by.to_period("M") - 1
        active = CUSTOMERS[(CUSTOMERS["signup_date"] <= month.end_time) & ~(CUSTOMERS["cancel_date"] <= day)]
        has_churned = active["cancel_date"] <= day + schema.problem.horizon * DAY
        assert set(snapshot["of_month"]) == {month.year * 12 + month.month}
        assert sorted(zip(snapshot["marker"], snapshot["churned"], strict=True)) == sorted(
            zip(active["marker"], has_churned, strict=True)
        )


def test_swapped_day_and_month_give_the_same_snapshots(project):
    def swap_ambiguous_dates(dates):
        return dates.dt.strftime("%d-%m-%Y").where(dates.dt.day > 12, dates.dt.strftime("%m-%d-%Y"))

    clean = as_months(dated_at_end=False, end_on_every_row=False)
    expected, _ = build_snapshots(project, clean)
    swapped = clean.assign(**{name: swap_ambiguous_dates(clean[name]) for name in ("signup_date", "cancel_date")})
    assert build_snapshots(project, swapped)[0].equals(expected)


def simulate_records(yearly_rate, years=5, row_count=1500):
    random = np.random.default_rng(0)
    starts = pd.Series(EXPORT_DATE - random.integers(0, years * 365, row_count).astype("timedelta64[D]"))
    ends = starts + np.ceil(random.exponential(365 / yearly_rate, row_count)) * DAY
    plans = random.choice(["Basic", "Pro"], row_count)
    return pd.DataFrame({"joined": starts, "left_on": ends.where(ends <= EXPORT_DATE), "plan": plans})


def init_and_load_params(tmp_path, table, target):
    table.to_csv(tmp_path / "export.csv", index=False)
    init_project(tmp_path / "study", str(tmp_path / "export.csv"), {"data.target": target})
    return load_params(Project(tmp_path / "study") / "params.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(("yearly_rate", "horizon"), [(1, 30), (0.3, 90), (0.08, 365)])
def test_init_writes_a_horizon_that_suits_the_rate(tmp_path, capsys, yearly_rate, horizon):
    history = init_and_load_params(tmp_path, simulate_records(yearly_rate), "left_on").history
    assert (history.start, history.horizon) == ("joined", horizon)
    assert f"{horizon} days" in capsys.readouterr().out


@pytest.mark.slow
def test_init_replaces_a_status_target_with_its_dates(tmp_path):
    params = init_and_load_params(tmp_path, EXPORT, "status")
    assert (params.data.target, params.history.start) == ("cancel_date", "signup_date")


def test_current_customers_who_have_given_notice_are_scored_as_of_today(project):
    project.run(CUSTOMERS, {"data.target": "cancel_date", **LINEAR_SETTINGS})
    current = add_future_ends(0.1, 60)[CUSTOMERS["cancel_date"].isna()]
    assert sorted(score_table(project, current)["customer_id"]) == sorted(current["customer_id"])


def test_too_little_history_says_how_much_is_needed(project):
    with raises_error("history-too-short", match="365.*1,095"):
        build_snapshots(project, CUSTOMERS[CUSTOMERS["signup_date"] > "2023-06-01"], {"history.horizon": 365})


@pytest.mark.parametrize("recorded_from", ["2022-01-01", "2024-01-01"])
def test_retention_equals_the_kaplan_meier_estimate_of_statsmodels(recorded_from):
    table = CUSTOMERS[~(CUSTOMERS["cancel_date"] < recorded_from)]
    days = {name: ((table[name] - to_timestamp(0)) / DAY).to_numpy() for name in ("signup_date", "cancel_date")}
    today, first = ((pd.Timestamp(day) - to_timestamp(0)) / DAY for day in (EXPORT_DATE, recorded_from))
    spells = find_spells(
        RowBatch(len(table), days), SubscriptionSpec(horizon=90, id=None, start="signup_date", end="cancel_date"), today
    )

    starts, ends = days.values()
    entered = np.maximum(first - starts, 0) - 0.5  # statsmodels counts one as at risk only after the entry
    reference = SurvfuncRight(np.fmin(ends, today) - starts, ~np.isnan(ends), entry=entered)
    shares, curve = np.append(1, reference.surv_prob), estimate_retention(spells, first)
    assert len(curve) > 30
    for point in curve:
        assert point.share == pytest.approx(shares[np.searchsorted(reference.surv_times, point.days, "right")])


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["one row", "periods", "months"])
def test_scoring_gives_each_active_customer_once(project, shape):
    table, spells = as_periods(CUSTOMERS, 30) if shape == "periods" else (CUSTOMERS, CUSTOMERS)
    table = as_months(dated_at_end=True, end_on_every_row=False) if shape == "months" else table
    project.run(table, {"data.target": "cancel_date", **LINEAR_SETTINGS})
    active = spells[~(spells["cancel_date"] <= EXPORT_DATE)]
    assert sorted(score_table(project, table)["customer_id"]) == sorted(active["customer_id"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "start"),
    [("mavenflix.csv", "canceled_date", "created_date"), ("ola.csv", "LastWorkingDate", "Dateofjoining")],
)
def test_public_records_run_with_only_the_target(project, name, target, start):
    table = get_public_path(f"history/{name}")
    project.run(table, {"data.target": target}, through="report")
    assert project.model.problem.start == start
    assert 0.5 < project.findings["test"]["roc_auc"] < 0.9
    assert score_table(project, table).iloc[:, 0].is_unique


def test_an_export_of_only_churned_customers_is_rejected(project):
    with raises_error("only-churned-customers"):
        build_snapshots(project, CUSTOMERS.dropna(subset="cancel_date"))
