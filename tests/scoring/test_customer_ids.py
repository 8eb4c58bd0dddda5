"""Ids keep their letter case and their leading characters, from training to review."""

import json

import numpy as np
import pandas as pd
import pytest
from support import LINEAR_SETTINGS, make_dataset

from churnlab.synthetic_records import SyntheticBusiness

BUSINESS = SyntheticBusiness.simulate(800)
TABLE, LOG = BUSINESS.export(), BUSINESS.export_events().astype({"customer_id": str, "event": str})
CASE_PAIRS = {id_: f"0015g{index // 2:05}{'aA'[index % 2]}" for index, id_ in enumerate(TABLE.customer_id)}


def rename_ids(table, mapping):
    return table.assign(customer_id=table.customer_id.map(mapping))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "log"),
    [
        (rename_ids(TABLE, CASE_PAIRS), rename_ids(LOG, CASE_PAIRS)),
        (TABLE, rename_ids(LOG, str.lower)),
    ],
    ids=["customers differ in case", "only the log differs in case"],
)
@pytest.mark.filterwarnings("ignore")
def test_letter_case_changes_no_risk(project, table, log):
    expected = project.train_with_log(TABLE, LOG, LINEAR_SETTINGS).model.predict_proba(TABLE, events=LOG)
    model = project.train_with_log(table, log, LINEAR_SETTINGS).model
    np.testing.assert_allclose(model.predict_proba(table, events=log), expected)
    index = np.flatnonzero(table.cancel_date.isna())[0]  # the log also holds the events of its case variant
    np.testing.assert_allclose(model.predict_proba(table.iloc[[index]], "2024-12-31", log), expected[[index]])


def test_a_small_labelled_table_keeps_ids_that_differ_in_case(project):
    project.run(make_dataset(400).assign(Id=list(CASE_PAIRS.values())[:400]), LINEAR_SETTINGS)
    assert project.model.id == "Id"
    assert project.findings["split"]["customers"] == 400


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_ids_that_look_like_escaped_formulas_survive_review(project, capsys, suffix):
    ids = [f"{prefix}A{index}" for index in range(100) for prefix in ("=", "'=", "''=", "'", "-", "'@")]
    table = make_dataset(600).assign(customer_id=ids)
    project.run(table, LINEAR_SETTINGS)
    table.drop(columns="churn").to_csv(project / "current.csv", index=False)
    project.run_command("score", "current.csv", "-o", f"scores.{suffix}")
    capsys.readouterr()
    project.run_command("review", f"scores.{suffix}", "customers.csv", "--json")
    review = json.loads(capsys.readouterr().out)
    assert (review["judged"], review["unmatched"]) == (600, 0)
    assert review["actual_rate"] == pytest.approx(table.churn.mean())


@pytest.mark.filterwarnings("ignore")
def test_single_customer_of_monthly_table_gets_same_risk(project):
    months = pd.date_range("2022-02-28", "2024-12-31", freq="ME")
    monthly_table = TABLE[["customer_id", "signup_date", "cancel_date", "plan"]].merge(
        pd.DataFrame({"month": months}), "cross"
    )
    is_listed = (monthly_table.signup_date <= monthly_table.month) & ~(
        monthly_table.cancel_date < monthly_table.month - pd.offsets.MonthBegin()
    )
    monthly_table = monthly_table[is_listed].drop(columns="signup_date").reset_index(drop=True)
    monthly_table["cancel_date"] = monthly_table.cancel_date.where(monthly_table.cancel_date <= monthly_table.month)
    model = project.run(monthly_table, LINEAR_SETTINGS | {"data.target": "cancel_date", "history.horizon": 90}).model
    expected = (
        pd.Series(model.predict_proba(monthly_table)[:, 1], monthly_table.customer_id)
        .dropna()
        .groupby(level=0)
        .last()[::20]
    )
    individual_risks = [
        model.predict_proba(monthly_table[monthly_table.customer_id == id_], "2024-12-31")[-1, 1]
        for id_ in expected.index
    ]
    assert individual_risks == expected.tolist()
