"""Call lists: customer selection, output columns and control group assignment."""

import codecs
import hashlib
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats
from support import LINEAR_SETTINGS, SAMPLE, Project, make_dataset, raises_error, score_table

from churnlab.io import table_source
from churnlab.scoring.call_list import RowIdentities, draw_uniform
from churnlab.synthetic_records import SyntheticBusiness

TABLE = pd.read_csv(SAMPLE, keep_default_na=False).assign(phone="007 é", model="Ünë")
CAMPAIGN = {"campaign.contact_cost": 5, "campaign.save_rate": 0.1, "campaign.customer_value": 900}


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE, LINEAR_SETTINGS)


@pytest.fixture
def trained_project(shared_project, tmp_path):
    return shared_project.copy(tmp_path / "project")


@pytest.mark.parametrize("labels", [("Yes", "No"), ("TRUE", "FALSE"), ("Churned", "Active"), ("Yes - moved", "No")])
def test_churned_customers_are_not_listed(trained_project, capsys, labels):
    table = TABLE.assign(churn=np.where(TABLE.churn == "Yes", *labels))
    all_scores = score_table(trained_project, table)
    assert all_scores.already_left.tolist() == (TABLE.churn == "Yes").tolist()
    calls = score_table(trained_project, table, top=500)
    expected = all_scores.query("already_left == 0").nlargest(500, "probability")
    assert calls.customer_id.tolist() == expected.customer_id.tolist()
    assert calls["rank"].tolist() == [*range(1, 501)]
    assert calls.probability.tolist() == expected.probability.round(3).tolist()
    assert "920 customers" in capsys.readouterr().out


def test_each_customer_is_listed_once_by_their_newest_row(project, monkeypatch, capsys):
    months = pd.date_range("2024-01-01", periods=6, freq="MS").strftime("%Y-%m-%d")
    table = make_dataset(3000).assign(
        customer_id=[f"C{row % 500}" for row in range(3000)], snapshot_date=months.repeat(500)
    )
    project.run(table, LINEAR_SETTINGS)
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 400)
    shuffled = table.sample(frac=1, random_state=0).drop(index=range(2500, 2600))
    all_scores, calls = score_table(project, shuffled), score_table(project, shuffled, top=100)
    assert len(all_scores) == 2900
    assert all_scores.as_of.tolist() == shuffled.snapshot_date.tolist()
    newest_rows = all_scores.sort_values("as_of").groupby("customer_id").tail(1)
    expected = newest_rows.query("already_left == 0 and as_of == '2024-06-01'").nlargest(100, "probability")
    assert calls[["customer_id", "as_of"]].equals(expected[["customer_id", "as_of"]].reset_index(drop=True))
    output = capsys.readouterr().out
    assert "2,400 rows" in output
    assert f" {newest_rows.already_left.sum()} customers" in output
    absent_count = len(newest_rows.query("already_left == 0 and as_of < '2024-06-01'"))
    assert f" {absent_count} customers" in output


def test_kept_columns_are_copied_verbatim_and_formatted_for_excel(trained_project):
    calls = score_table(trained_project, TABLE, top=20, keep=["Phone", "model", "age"])
    assert (trained_project / "calls.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert calls.age.tolist() == TABLE.set_index("customer_id").age[calls.customer_id].tolist()
    model_name = "m-" + hashlib.md5((trained_project / "models/model.json").read_bytes()).hexdigest()[:8]
    assert calls.loc[0, ["phone", "model (kept)", "model"]].tolist() == ["007 é", "Ünë", model_name]
    score_table(trained_project, TABLE, top=20, keep=["phone", "model", "age"])  # overwrites the previous output
    score_table(trained_project, TABLE, "calls.xlsx", top=20, keep=["phone"])
    sheet = openpyxl.load_workbook(trained_project / "calls.xlsx").active
    assert (sheet.freeze_panes, sheet.auto_filter.ref, sheet["C2"].value) == ("A2", "A1:K21", "007 é")
    assert sheet.column_dimensions["F"].width > max(len(cell.value or "") for cell in sheet["F"])
    with raises_error("unknown-column", match="'fone'.*'phone'"):
        score_table(trained_project, TABLE, "other.csv", keep=["fone"])


def test_dated_records_output_has_as_of_horizon_and_kept_columns(project, capsys):
    export = SyntheticBusiness.simulate(1500).export()
    project.run(export, LINEAR_SETTINGS | {"data.target": "cancel_date", "history.horizon": 90})
    calls = score_table(project, export.sample(frac=1, random_state=0), top=50, keep=["total_paid"])
    assert calls.total_paid.tolist() == export.set_index("customer_id").total_paid[calls.customer_id].tolist()
    assert calls.loc[0, ["as_of", "horizon_days"]].tolist() == ["2024-12-31", 90]
    assert f" {export.cancel_date.notna().sum()} customers" in capsys.readouterr().out


def score_controls(trained_project, table=TABLE, **options):
    """Score `table` with a holdout, and return the control column indexed by customer id."""
    (trained_project / "calls.csv").unlink(missing_ok=True)
    return score_table(trained_project, table, **{"holdout": 0.2} | options).set_index("customer_id").control


def test_assignment_depends_only_on_id_and_seed(trained_project):
    all_controls = score_controls(trained_project)
    assert 0.18 < all_controls.mean() < 0.22
    assert all_controls.isna().tolist() == (TABLE.churn == "Yes").tolist()
    trained_project.set({"train.C": 0.001}).run_stages("train", "evaluate")
    trained_project.run_command("score", "-o", "later.csv", "--top", 900, "--holdout", 0.2, "--as-of", "2025-03-01")
    for controls in (
        score_controls(trained_project, TABLE[::-3], top=500),
        trained_project.read_csv("later.csv").set_index("customer_id").control,
    ):
        assert controls.tolist() == all_controls[controls.index].tolist()
    redrawn = score_controls(trained_project.set({"campaign.holdout_seed": 1}))
    assert 0.15 < redrawn[all_controls == 1].mean() < 0.25


def test_assignments_are_stable_across_releases():
    assert draw_uniform(pa.array(["SYN-000001", "42"]), 0) == pytest.approx([0.9610311, 0.2247651])


def test_list_is_empty_without_active_customers(trained_project):
    assert score_controls(trained_project, TABLE.assign(churn="Yes"), top=10).empty


def test_budget_excludes_the_control_group(trained_project, monkeypatch):
    trained_project.set(CAMPAIGN).run_stages("evaluate")
    controls = score_controls(trained_project, budget=1000)
    assert (controls == 0).sum() == 200
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 300)
    assert score_controls(trained_project, budget=1000).equals(controls)


def test_draws_are_uniform_and_uncorrelated_across_consecutive_ids_and_seeds():
    ids = pa.array(map(str, range(20_000)))
    draws, other_seed_draws = draw_uniform(ids, 0), draw_uniform(ids, 1)
    assert stats.kstest(draws, "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([draws[10:], draws[9:-1], draws[:-10], other_seed_draws[10:]])[0, 1:]).max() < 0.03


def test_reported_minimum_detectable_effect_has_80_percent_power(trained_project, capsys):
    trained_project.set(CAMPAIGN).run_stages("evaluate")
    mean_risk = score_table(trained_project, TABLE, top=1000, holdout=0.2).probability.mean()
    stdout, stderr = capsys.readouterr()
    min_save_rate = int(re.search(r"(\d+)%\D+80%", stdout)[1]) / 100
    random = np.random.default_rng(0)
    contacted_churn_counts, control_churn_counts = (
        random.binomial(800, mean_risk * (1 - min_save_rate), 4000),
        random.binomial(200, mean_risk, 4000),
    )
    pooled_rate = (contacted_churn_counts + control_churn_counts) / 1000
    z_scores = (control_churn_counts / 200 - contacted_churn_counts / 800) / np.sqrt(
        pooled_rate * (1 - pooled_rate) * (1 / 200 + 1 / 800)
    )
    assert 0.78 < np.mean(z_scores > 1.96) < 0.86
    assert re.search(r"10%.*--holdout", stderr)


@pytest.mark.parametrize("has_churned", [[True, False], [False, True]])
def test_churned_row_wins_among_rows_of_the_same_date(has_churned):
    identities = RowIdentities(np.array([7, 7], np.uint64), np.array([100.0, 100.0]), np.array(has_churned))
    assert identities.find_newest().tolist() == has_churned
