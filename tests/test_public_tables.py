"""Published tables, with nothing set but the target."""

import pandas as pd
import pytest
from support import STAGES, TUTORIAL_SETTINGS, Project, get_public_path, init_project

TABLES = {  # settings, the number of positives, and the columns that must be excluded
    "ChurnData.csv": ({}, 58, []),
    "Telco-Customer-Churn.csv": ({"data.target": "Churn"}, 1869, ["customerID"]),
    "telco-ext.xlsx": (
        {"data.target": "Churn Label"},
        1869,
        ["CustomerID", "Churn Value", "Churn Score", "Churn Reason", "Count", "Country", "State"],
    ),
    "bank-churn.csv": ({"data.target": "Exited"}, 2037, ["RowNumber", "CustomerId", "Surname"]),
    "orange-comma.txt": ({"data.target": "Churn?"}, 483, ["Phone"]),
    "hr-attrition.csv": (
        {"data.target": "Attrition"},
        237,
        ["EmployeeNumber", "EmployeeCount", "Over18", "StandardHours"],
    ),
    "telecust.csv": ({"data.target": "custcat", "data.positive": 1}, 266, []),
    "iranian.csv": ({"data.target": "Churn"}, 495, []),
    "maven.csv": (
        {"data.target": "Customerstatus", "data.positive": "Churned"},
        1869,
        ["Customerid", "Churncategory", "Churnreason"],
    ),
    "waze.csv": ({"data.target": "label"}, 2536, ["ID"]),
    "gym.csv": ({"data.target": "Churn"}, 1061, ["Churn_label"]),
    "hr-left.csv": ({"data.target": "left"}, 3571, []),
    "students.csv": ({"data.target": "Target", "data.positive": "Dropout"}, 1421, []),
    "cell2cell.csv": ({"data.target": "Churn"}, 1811, []),
    "hotel-bookings.csv.zip": (
        {"data.target": "is_canceled"},
        44224,
        ["reservation_status", "reservation_status_date"],
    ),
}
DUPLICATE_COUNTS = {"iranian.csv": 300, "hr-left.csv": 3008, "hotel-bookings.csv.zip": 31994}  # by pandas' `duplicated`
CODE_COLUMNS = {
    "students.csv": ["Course", "Nacionality", "Father's occupation"],
    "hotel-bookings.csv.zip": ["agent", "company"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_only_identifiers_leakage_and_constants_are_excluded(tmp_path, name):
    settings, positive_count, excluded = TABLES[name]
    init_project(tmp_path / "study", str(get_public_path(name)), settings)
    study = Project(tmp_path / "study").set({"train.rules": 3}).run_stages(*STAGES)
    assert study.findings["split"]["churners"] == positive_count
    assert {column for column, role in study.roles.items() if role in ("id", "excluded")} == set(excluded)
    assert study.findings["table"]["copied_rows"] == DUPLICATE_COUNTS.get(name, 0)
    assert all(study.roles[column] == "categorical" for column in CODE_COLUMNS.get(name, []))
    assert "no-signal" not in study.failed_checks


@pytest.mark.slow
def test_a_status_with_matching_dates_becomes_dated_records(tmp_path):
    init_project(tmp_path / "study", str(get_public_path("saas-accounts.csv")), {"data.target": "is_churned"})
    study = Project(tmp_path / "study")
    assert study.reproduce() == STAGES
    assert study.roles["first_churn_date"] == "target"
    assert all(
        study.roles[name] == "excluded" for name in ("is_churned", "tenure_months", "churn_risk_score", "risk_tier")
    )


def test_duplicating_each_row_does_not_inflate_the_auc(project):
    table = pd.read_csv(get_public_path("ChurnData.csv"))
    assert project.run(pd.concat([table] * 5)).findings["cv"]["roc_auc"] < 0.85
    assert project.findings["table"]["copied_rows"] == 800
    assert project.findings["split"]["customers"] == 200


@pytest.mark.slow
def test_scores_do_not_depend_on_row_order_or_repetition(project):
    table = pd.read_csv(get_public_path("Telco-Customer-Churn.csv"))
    model = project.run(table, {"data.target": "Churn"}, through="train").model
    large = pd.concat([table] * 25).sort_values("tenure")
    assert (model.predict_proba(large) == model.predict_proba(table)[large.index]).all()


def test_telco_auc_and_dropped_terms(project):
    project.run(get_public_path("Telco-Customer-Churn.csv"), {"data.target": "Churn"})
    assert project.read_json("reports/metrics.json")["cv"]["roc_auc"] >= 0.835
    assert project.read_csv("reports/odds_ratios.csv").note.str.startswith("dropped").sum() == 31 - 24


def test_the_tutorials_settings_fail_the_calibration_check(project):
    project.run(get_public_path("ChurnData.csv"), TUTORIAL_SETTINGS)
    assert [project.model.coefficients[0], project.model.intercept] == pytest.approx([-0.157993, -0.268342], abs=1e-6)
    assert "miscalibration" in project.failed_checks


@pytest.mark.slow
def test_make_tutorial_gives_the_published_answers(repo, serve):
    url = serve((200, get_public_path("ChurnData.csv").read_bytes())) + "?a=1&b=2"
    output = repo.call("make", "tutorial", "--assume-old=.venv/installed", f"DATA={url}")
    assert "log loss 0.602521\nJaccard, stayers 0.705882\n" in output
    assert "[[6, 9], [1, 24]]" in output
    assert repo.call("git", "status", "--porcelain") == ""
