"""Scoring a labelled table from a file: probabilities, reason codes, input anomalies and output formats."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import ROOT, SAMPLE, Project, fit_model, make_dataset, raises_error, score_table, to_training_set

from churnlab import synthetic
from churnlab.evaluation import evaluator
from churnlab.io import table_source
from churnlab.model.splitting import TEST

CAMPAIGN = {"campaign.contact_cost": 10, "campaign.save_rate": 0.4, "campaign.customer_value": "monthly_charge"}
CURRENT = (
    synthetic.generate_customers(1000, seed=9)
    .drop(columns="churn")
    .assign(customer_id=[f"{index:06}" for index in range(1000)])
)
REASONS = ["reason_1", "reason_2", "reason_3"]


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE)


@pytest.fixture
def trained_project(shared_project, tmp_path):
    return shared_project.copy(tmp_path / "project")


def score_current(trained_project, table=CURRENT, **options):
    return score_table(trained_project, table, **options)


@pytest.mark.slow
def test_scores_equal_evaluation_probabilities_exactly(trained_project, monkeypatch):
    evaluated_risks, original_function = [], evaluator.compute_curves

    def record_risks(predictions, threshold):
        evaluated_risks.append(predictions.probability)
        return original_function(predictions, threshold)

    monkeypatch.setattr(evaluator, original_function.__name__, record_risks)
    test_rows = trained_project.run_stages("evaluate").read_csv(SAMPLE)[trained_project.folds == TEST]
    expected = evaluated_risks[0]
    assert score_current(trained_project, test_rows).probability.tolist() == expected.tolist()
    assert trained_project.model.predict_proba(test_rows).tolist() == np.column_stack([1 - expected, expected]).tolist()


def test_contributions_sum_to_log_odds():
    table = synthetic.generate_customers(9000).drop(columns="customer_id").eval("churn = churn == 'Yes'")
    model, batch = fit_model(table), to_training_set(table)[0].sample
    assert any(shape.is_interaction for shape in model.shapes)
    assert model.baseline + model.compute_contributions(batch).sum(axis=0) == pytest.approx(
        model.predict_log_odds(batch), abs=1e-12
    )


def test_output_preserves_row_order_and_has_correct_reason_codes(trained_project):
    calls = score_current(trained_project)
    assert calls.columns.tolist() == [
        "customer_id",
        "probability",
        "prediction",
        *REASONS,
        "as_of",
        "horizon_days",
        "model",
    ]
    assert calls.customer_id.tolist() == CURRENT.customer_id.tolist()
    threshold = trained_project.read_json("models/decision.json")["threshold"]
    assert (calls.prediction == (calls.probability >= threshold)).all()
    training = trained_project.read_csv(SAMPLE)[trained_project.folds != TEST]
    for (index, _), reason in calls[REASONS].stack().dropna().items():
        column, value, reference_type, reference = re.fullmatch(
            r"(\w+) is (.+); (typical|the average|safest) is (.+)", reason
        ).groups()
        actual = CURRENT.at[index, column]
        if reference_type == "safest":
            assert value == actual
            assert value != reference
        else:
            assert pd.isna(actual) if value == "blank" else float(value) == pytest.approx(actual, rel=0.005)
            expected_reference = training[column].median() if reference_type == "typical" else training[column].mean()
            assert float(reference) == pytest.approx(expected_reference, rel=0.01)
            assert reference != value
    assert calls[REASONS].isin(["contract is Month-to-month; safest is Two years"]).any().all()


def test_file_layout_changes_no_score(trained_project, monkeypatch):
    expected = score_current(trained_project)
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 150)
    reformatted = CURRENT.assign(note="x", contract=CURRENT.contract.str.upper()).iloc[:, ::-1]
    assert score_current(
        trained_project, reformatted.rename(columns={"data_gb": "Data GB"}), sep=";", decimal=","
    ).equals(expected)
    assert score_current(trained_project, CURRENT.assign(churn=None)).drop(columns="already_left").equals(expected)
    first_row = score_current(trained_project, CURRENT[:1])
    assert first_row.equals(expected[:1].astype(first_row.dtypes))
    assert score_current(trained_project, CURRENT.drop(columns="customer_id")).row.tolist() == list(range(1, 1001))


def test_reformatted_flags_and_percentages_are_parsed_or_rejected(project):
    table = (
        make_dataset(900).eval("autopay = (x0 > 0) * 1").assign(paper=lambda frame: np.where(frame.x1 > 0, "Yes", "No"))
    )
    table["discount"] = table.x2.rank(pct=True).round(2)
    model = project.run(table, through="train").model
    reformatted = table.assign(autopay=np.where(table.autopay, "TRUE", "FALSE"), paper=table.paper.str[0])
    assert (model.predict_proba(reformatted) == model.predict_proba(table)).all()
    with_signs = table.assign(discount=table.discount.map("{:.0%}".format))
    assert model.predict_proba(with_signs) == pytest.approx(model.predict_proba(table))
    with raises_error("percentage-scale-mismatch", match="'discount'"):
        model.predict_proba(table.assign(discount=100 * table.discount))
    with raises_error("percentage-scale-mismatch", match="'discount'"):
        project.run(with_signs, through="train").model.predict_proba(table[:1])


def test_level_parsed_as_missing_by_pandas_is_restored(shared_project):
    expected = shared_project.model.predict_proba(pd.read_csv(SAMPLE, keep_default_na=False))
    assert (shared_project.model.predict_proba(pd.read_csv(SAMPLE)) == expected).all()


def test_missing_feature_is_reported_and_previous_output_is_preserved(trained_project):
    score_current(trained_project)
    original_files = trained_project.read_files("calls.csv")
    with raises_error("missing-column", match="'age'"):
        score_current(trained_project, CURRENT.drop(columns="age"))
    with raises_error("missing-column", match="'age'"):
        trained_project.model.predict_proba(CURRENT.drop(columns="age"))
    assert trained_project.read_files("calls.csv") == original_files


def test_unseen_levels_and_new_missing_values_are_scored_as_average(trained_project, capsys):
    table = pd.concat([CURRENT[:1]] * 4).assign(contract=["Two years", "Weekly", "Month-to-month", "Two years"])
    low, unseen, high, missing = score_current(trained_project, table.assign(age=[20, 20, 20, None])).probability
    assert 0 < missing < low < unseen < high
    summary = capsys.readouterr().out
    assert re.search(r"contract: 1 row .*unseen", summary)
    assert re.search(r"age: 1 row .*missing", summary)


@pytest.mark.parametrize(
    ("expression", "drifted_columns"),
    [
        ("age = age", []),
        ("monthly_charge = 1.15 * monthly_charge", ["monthly_charge"]),
        ("tenure_months = 30 * tenure_months", ["tenure_months"]),
    ],
)
def test_drift_warning_names_drifted_columns(trained_project, capsys, expression, drifted_columns):
    score_current(trained_project, CURRENT.eval(expression))
    assert [line.split()[2] for line in capsys.readouterr().err.splitlines()] == drifted_columns


@pytest.mark.slow
def test_call_list_ranks_by_risk_or_by_expected_gain_with_campaign_params(trained_project, monkeypatch):
    monkeypatch.setattr(table_source, "get_batch_size", lambda _: 150)
    all_scores = score_current(trained_project)
    assert (
        score_current(trained_project, top=30).customer_id.tolist()
        == all_scores.nlargest(30, "probability").customer_id.tolist()
    )
    with raises_error("contact-cost-required", match=r"campaign\.contact_cost"):
        score_current(trained_project, budget=100)
    trained_project.set(CAMPAIGN).run_stages("evaluate")
    gain = 0.4 * all_scores.probability * CURRENT.monthly_charge - 10
    assert score_current(trained_project, budget=259).expected_gain.tolist() == gain.nlargest(25).round(2).tolist()
    assert len(score_current(trained_project, budget=1e6)) == (gain > 0).sum()


def test_every_format_holds_the_same_scores_and_no_formula(trained_project):
    table = CURRENT.assign(customer_id=["=1+1", "@SUM(A1)", "-7", *CURRENT.customer_id[3:]])
    calls = score_current(trained_project, table)
    assert calls.customer_id[:4].tolist() == ["'=1+1", "'@SUM(A1)", "-7", "000003"]
    score_current(trained_project, table, output="calls.parquet")
    score_current(trained_project, table, output="calls.xlsx")
    for scores in (
        pd.read_parquet(trained_project / "calls.parquet"),
        pd.read_excel(trained_project / "calls.xlsx", dtype={0: str}, engine="openpyxl"),
    ):
        assert scores.customer_id.tolist() == table.customer_id.tolist()
        assert scores.probability.tolist() == pytest.approx(calls.probability.tolist())
    assert openpyxl.load_workbook(trained_project / "calls.xlsx").active["A2"].data_type == "s"


@pytest.mark.parametrize(
    ("output", "code", "pattern"),
    [("current.csv", "output-is-input", r"current\.csv"), ("calls.pdf", "unsupported-output-format", r"\.xlsx")],
)
def test_invalid_output_path_is_rejected(trained_project, output, code, pattern):
    with raises_error(code, match=pattern):
        score_current(trained_project, output=output)


def test_a_call_list_with_notes_added_is_not_replaced(trained_project):
    score_current(trained_project).assign(note="called").to_csv(trained_project / "calls.csv", index=False)
    score_current(trained_project, output="calls.xlsx")
    workbook = openpyxl.load_workbook(trained_project / "calls.xlsx")
    workbook.create_sheet("Notes")
    workbook.save(trained_project / "calls.xlsx")
    for output in ("calls.csv", "calls.xlsx"):
        with raises_error("output-exists", match="--force"):
            score_current(trained_project, output=output)


@pytest.mark.slow
def test_the_command_warns_of_a_stale_model_and_keeps_scores_out_of_git(repo):
    command = ["churnlab", "score", ROOT / SAMPLE, "--top", 5, "-o"]
    assert "stale" not in repo.call(*command, "calls.xlsx")
    assert repo.call("git", "status", "--porcelain") == ""
    assert re.search(r"stale.*train\.C", repo.set({"train.C": 3}).call(*command, "calls.csv"))
    assert re.search(r"git .*reports/checks\.csv", repo.call(*command, "reports/checks.csv", fails=True))
