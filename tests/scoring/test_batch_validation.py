"""Batch validation rejects a corrupt export on every scoring path, and accepts a valid one."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from simulator import REGION_ACTIVITY, SeasonalBusiness
from support import LINEAR_SETTINGS, SAMPLE, Project, raises_error

import churnlab
from churnlab.core.exceptions import ChurnlabError
from churnlab.synthetic_records import SyntheticBusiness

BUSINESS = SyntheticBusiness.simulate(2000)
TABLE, LOG = BUSINESS.export(), BUSINESS.export_events().astype({"customer_id": str, "event": str})
ACTIVE = TABLE[TABLE.cancel_date.isna()]
TODAY = pd.Timestamp("2024-12-31")
IS_RECENT = LOG.date >= "2024-12-01"
IS_LOGIN = LOG.event == "login"


def add_event(log, date):
    return pd.concat([log, log.head(1).assign(date=pd.Timestamp(date))])


def drop_recent_logins(share):
    return LOG[~(IS_RECENT & IS_LOGIN & (np.random.default_rng(0).random(len(LOG)) < share))]


CORRUPT_LOGS = {
    "renamed": LOG.replace({"event": {"login": "sign_in"}}),
    "absent": LOG[~IS_LOGIN],
    "truncated at 50%": LOG.sort_values("customer_id").head(len(LOG) // 2),
    "truncated at 98%": LOG.sort_values("customer_id").head(int(0.98 * len(LOG))),
    "stale, with a row of 1970": add_event(LOG[LOG.date < "2024-11-01"], "1970-01-01"),
    "stale, with a row of today": add_event(LOG[LOG.date < "2024-11-01"], "2024-12-30"),
    "90% of a month lost": drop_recent_logins(0.9),
    "half of a month lost": drop_recent_logins(0.5),
    "the last five days lost": LOG[LOG.date < "2024-12-26"],
    "ten days duplicated": pd.concat([LOG, LOG[LOG.date >= "2024-12-21"]]),
    "a month duplicated": pd.concat([LOG, LOG[IS_RECENT]]),
    "empty": LOG.head(0),
}


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).train_with_log(TABLE, LOG)


@pytest.fixture(scope="module")
def risks(trained_project):
    return pd.Series(trained_project.model.predict_proba(TABLE, events=LOG)[:, 1], TABLE.index)


@pytest.mark.slow
@pytest.mark.parametrize("fault", CORRUPT_LOGS)
def test_corrupt_log_is_rejected_with_event_type_and_both_statistics(trained_project, fault):
    with raises_error("batch-shift", match=r"'login' in events\D+[\d.]+.*, \D+[\d.]+"):
        trained_project.model.predict_proba(TABLE, events=CORRUPT_LOGS[fault])


@pytest.mark.slow
@pytest.mark.parametrize("fault", CORRUPT_LOGS)
def test_command_writes_corrupt_batch_only_with_allow_shift(trained_project, tmp_path, capsys, fault):
    CORRUPT_LOGS[fault].to_csv(tmp_path / "events.csv", index=False)
    command = ["score", "-o", tmp_path / "calls.csv", "--top", 100, "--events", tmp_path / "events.csv"]
    with raises_error("batch-shift", match="--allow-shift"):
        trained_project.run_command(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["events.csv"]
    trained_project.run_command(*command, "--allow-shift")
    assert len(pd.read_csv(tmp_path / "calls.csv")) == 100
    assert "No drift" not in capsys.readouterr().out


def test_allow_shift_turns_the_error_into_a_warning(trained_project):
    with pytest.warns(UserWarning, match="'login' in events"):
        risks = trained_project.model.predict_proba(ACTIVE, TODAY, CORRUPT_LOGS["a month duplicated"], allow_shift=True)
    assert not np.isnan(risks).any()


def test_stale_end_dates_are_rejected_by_score_and_review(trained_project, tmp_path):
    stale = TABLE.assign(cancel_date=TABLE.cancel_date.where(TABLE.cancel_date < "2024-11-15"))
    with raises_error("batch-shift", match=r"'cancel_date'\D+0\.0%"):
        trained_project.model.predict_proba(stale, TODAY, LOG)
    stale.to_csv(tmp_path / "later.csv", index=False)
    trained_project.run_command("score", "-o", tmp_path / "scores.csv", "--as-of", "2024-10-02")
    with raises_error("batch-shift", match=r"'cancel_date'\D+0\.0%"):
        trained_project.run_command("review", tmp_path / "scores.csv", tmp_path / "later.csv", "--as-of", "2024-12-31")


def test_table_older_than_its_log_or_training_requires_as_of(trained_project):
    with raises_error("batch-shift", match="2025-01-31"):
        trained_project.model.predict_proba(TABLE, events=BUSINESS.export_events(np.datetime64("2025-01-31")))
    day = np.datetime64("2024-09-30")
    with raises_error("batch-shift", match=r"2024-09-\d\d\D+2024-12-31"):
        trained_project.model.predict_proba(BUSINESS.export(day), events=BUSINESS.export_events(day))
    assert (
        np.nanmean(
            trained_project.model.predict_proba(BUSINESS.export(day), str(day), BUSINESS.export_events(day))[:, 1]
        )
        < 0.12
    )


@pytest.mark.filterwarnings("ignore")
def test_a_segment_of_heavy_users_is_accepted(trained_project, risks):
    rates = ACTIVE.customer_id.map(LOG.customer_id.value_counts()) / (TODAY - ACTIVE.signup_date).dt.days
    heavy_users = ACTIVE.loc[rates[ACTIVE.tenure_months > 3].nlargest(150).index]
    assert (
        trained_project.model.predict_proba(heavy_users, TODAY, LOG)[:, 1].tolist() == risks[heavy_users.index].tolist()
    )


def test_missing_rare_event_type_is_rejected(trained_project):
    with raises_error("batch-shift", match="'ticket' in events"):
        trained_project.model.predict_proba(TABLE, events=LOG[IS_LOGIN])


@pytest.mark.filterwarnings("error")
def test_the_training_export_raises_no_warning(trained_project):
    assert np.nanmean(trained_project.model.predict_proba(TABLE, events=LOG)[:, 1]) == pytest.approx(
        trained_project.findings["history"]["risk_today"]
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_at_most_one_of_50_valid_batches_is_rejected(project):
    """Each model scores the ten months after its training: the whole business, or one region in turn."""
    rejections = []
    for seed, training_date in enumerate(pd.date_range("2023-01-31", periods=5, freq="2ME")):
        business = SeasonalBusiness.simulate(3000, 1340, seed)
        model = project.train_with_log(*business.export(training_date), LINEAR_SETTINGS).model
        dates = pd.date_range(training_date, periods=11, freq="MS" if seed % 2 else "ME")[1:]
        for date, region in zip(dates, [None, *REGION_ACTIVITY] * 2, strict=True):
            table, log = business.export(date, region)
            try:
                model.predict_proba(table, date, log)
            except ChurnlabError as error:
                rejections.append(str(error))
    assert len(rejections) <= 1, rejections


@pytest.mark.slow
@pytest.mark.parametrize("date", ["1970-01-01", "1970-01-03", "2019-05-05", "2042-03-01"])
@pytest.mark.filterwarnings("ignore")
def test_an_outlying_event_date_changes_no_risk(trained_project, risks, project, date):
    log = add_event(LOG, date)
    np.testing.assert_array_equal(trained_project.model.predict_proba(TABLE, events=log)[:, 1], risks)
    assert project.train_with_log(TABLE, log).model.coefficients == trained_project.model.coefficients


@pytest.mark.slow
@pytest.mark.parametrize("date", ["1970-01-03", "2042-03-01"])
def test_outlying_start_dates_do_not_move_the_as_of_date_or_the_snapshots(trained_project, project, date):
    outliers = ACTIVE.head(12).assign(signup_date=pd.Timestamp(date), customer_id=[f"X{row}" for row in range(12)])
    table = pd.concat([TABLE, outliers]).drop(columns="last_login")
    timelines = [
        fitted_project.findings["history"]["timeline"]
        for fitted_project in (
            trained_project,
            project.run(table, LINEAR_SETTINGS | {"data.target": "cancel_date", "history.horizon": 90}),
        )
    ]
    assert timelines[0]["as_of"] == timelines[1]["as_of"]
    assert abs(timelines[0]["snapshots"][0]["day"] - timelines[1]["snapshots"][0]["day"]) <= 30


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_single_customer_gets_same_risk_as_in_full_table(trained_project, risks):
    without_events = ACTIVE[~ACTIVE.customer_id.isin(LOG.customer_id)]
    indices = [
        *without_events.index[:2],
        *risks.nlargest(8).index,
        *ACTIVE.index[:8],
        *ACTIVE.sample(12, random_state=0).index,
    ]
    model = trained_project.model
    individual_probabilities = [
        model.predict_proba(TABLE.loc[[index]], TODAY, LOG[LOG.customer_id == TABLE.customer_id[index]])
        for index in indices
    ]
    assert len(without_events) > 0
    assert np.concatenate(individual_probabilities)[:, 1].tolist() == risks[indices].tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_single_customer_uses_coverage_of_training_log(project):
    log = LOG[(LOG.date >= "2022-06-01") & ~LOG.date.between("2023-03-01", "2023-03-25")]
    model, oldest_customers = project.train_with_log(TABLE, log).model, ACTIVE.head(5)
    individual_probabilities = [
        model.predict_proba(oldest_customers.loc[[index]], TODAY, log[log.customer_id == id_])
        for index, id_ in oldest_customers.customer_id.items()
    ]
    assert (
        np.concatenate(individual_probabilities).tolist()
        == model.predict_proba(TABLE, TODAY, log)[oldest_customers.index].tolist()
    )


@pytest.fixture(scope="module")
def records_model(tmp_path_factory):
    settings = LINEAR_SETTINGS | {"data.target": "cancel_date", "history.horizon": 90}
    return Project.create_bare(tmp_path_factory.mktemp("records")).run(TABLE, settings).model


WITHOUT_STATUS = TABLE.drop(columns=["cancel_date", "status"])
WITHOUT_END_DATES = {
    "dropped": WITHOUT_STATUS,
    "emptied": WITHOUT_STATUS.assign(cancel_date=None),
    "renamed, in another language": WITHOUT_STATUS.assign(gekuendigt=TABLE.cancel_date),
    "dropped, in one region": WITHOUT_STATUS[TABLE.region == "North"],
    "renamed, in a few rows": WITHOUT_STATUS.assign(cancelled_on=TABLE.cancel_date).head(8),
    "dropped beside a status, in a few rows": TABLE.drop(columns="cancel_date").head(8),
}


@pytest.mark.parametrize("fault", WITHOUT_END_DATES)
def test_former_customers_without_end_dates_are_rejected(records_model, fault):
    with raises_error("batch-shift", match="'cancel_date',"):
        records_model.predict_proba(WITHOUT_END_DATES[fault], TODAY)


@pytest.mark.parametrize("date", ["2024-12-31", "2025-06-30"])
@pytest.mark.parametrize("regions", [["North"], ["North", "South", "East", "West"]])
@pytest.mark.filterwarnings("ignore")
def test_active_customers_need_no_end_column(records_model, date, regions):
    table = BUSINESS.export(np.datetime64(date))
    active = table[table.cancel_date.isna() & table.region.isin(regions)].drop(columns="cancel_date")
    expected = records_model.predict_proba(table, date)[active.index]
    assert records_model.predict_proba(active, date).tolist() == expected.tolist()


def test_labelled_batch_is_rejected_only_if_no_subset_explains_its_mean_risk():
    table = pd.read_csv(SAMPLE, keep_default_na=False)
    X = table.drop(columns="churn")
    model = churnlab.ChurnClassifier().fit(X, table.churn)
    order = model.predict_proba(X)[:, 1].argsort()
    with warnings.catch_warnings(action="ignore"):
        for indices in (order[:20], order[-20:], order[-1000:], np.flatnonzero(table.churn == "No")):
            assert len(model.predict_proba(X.iloc[indices])) == len(indices)
        shifted = X.assign(tenure_months=0, support_calls=X.support_calls + 5)
        with raises_error("batch-shift", match=r"\d\d\.\d%\D+23\.0%"):
            model.predict_proba(shifted)
        assert model.predict_proba(shifted, allow_shift=True)[:, 1].mean() > 0.5
        assert model.set_params(allow_shift=True).predict(shifted).shape == (len(X),)


def test_a_failed_check_is_repeated_by_the_command_and_in_python(project, capsys):
    noise = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (400, 3)), columns=["a", "b", "churn"])
    project.run(noise, LINEAR_SETTINGS)
    capsys.readouterr()
    project.run_command("score", "-o", "scores.csv")
    assert "[no-signal]" in capsys.readouterr().err
    with pytest.warns(UserWarning, match=r"\[no-signal\]"):
        project.model.predict_proba(noise)


def test_inconsistent_problem_spec_raises_only_churnlab_error(trained_project, tmp_path):
    """Each edit either raises a ChurnlabError or leaves a model that still scores."""
    original = trained_project.read_json("models/model.json")
    problem, log = original["problem"], original["problem"]["logs"][0]
    edits = [{"problem": None}, {"preprocessor": original["preprocessor"] | {"as_of": None}}]
    edits += [{"problem": problem | {"type": problem_type}} for problem_type in ("labeled_table", "transactions")]
    for value in (None, [], {}, "other", "region", ["other"]):
        edits += [{"problem": problem | {key: value}} for key in problem]
        edits += [{"problem": problem | {"logs": [log | {key: value}]}} for key in log]
    table = ACTIVE.head(3)
    rejection_count = 0
    for edit in edits:
        (tmp_path / "model.json").write_text(json.dumps(original | edit))
        try:
            with warnings.catch_warnings(action="ignore"):
                model = churnlab.load_model(tmp_path / "model.json")
                model.predict_proba(table, TODAY, LOG[LOG.customer_id.isin(table.customer_id)])
        except ChurnlabError:
            rejection_count += 1
    assert rejection_count > len(edits) / 2
