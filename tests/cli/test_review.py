"""The review command: the monthly score-and-review cycle, and outcome matching for each problem type."""

import json
import re
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import LINEAR_SETTINGS, SAMPLE, Project, make_dataset, raises_error, score_table

from churnlab import synthetic
from churnlab.cli import app
from churnlab.synthetic_records import EXPORT_DATE, SyntheticBusiness

MONTH = np.timedelta64(30, "D")
CAMPAIGN = {"campaign.contact_cost": 1, "campaign.save_rate": 0.3, "campaign.customer_value": 300}


def assert_review_metrics(review, risks, has_churned):
    """Check the metrics in the --json output `review` against those of `risks` and the labels `has_churned`."""
    assert review["judged"] == len(has_churned)
    assert review["predicted_rate"] == pytest.approx(risks.mean())
    assert review["actual_rate"] == pytest.approx(has_churned.mean())
    assert review["roc_auc"] == pytest.approx(metrics.roc_auc_score(has_churned, risks))
    assert review["log_loss"] == pytest.approx(metrics.log_loss(has_churned, risks))
    binned_churn_count = sum(risk_bin["rows"] * risk_bin["observed"] for risk_bin in review["bands"])
    assert binned_churn_count == pytest.approx(has_churned.sum())


@pytest.mark.slow
def test_four_monthly_cycles_of_score_review_and_retrain(tmp_path):
    """The simulated campaign has a true save rate of 30%."""
    business, random, parent_directory = SyntheticBusiness.simulate(6000), np.random.default_rng(0), Project(tmp_path)
    customers, trained_project = business.customers, Project(tmp_path / "study")
    business.export().to_csv(tmp_path / "accounts.csv", index=False)
    parent_directory.call(
        "churnlab", "init", "study", "--data", "accounts.csv", "--target", "cancel_date", "--horizon", 30
    )
    trained_project.set(CAMPAIGN | {"train.rules": 0}).reproduce("evaluate")
    trained_project.commit()
    for month in range(4):
        day, scores_name = EXPORT_DATE + month * MONTH, f"calls-{month}.csv"
        trained_project.call("churnlab", "score", "-o", scores_name, "--top", 2000, "--holdout", 0.4, "--as-of", day)
        calls = trained_project.read_csv(scores_name).set_index("customer_id")
        test_metrics = trained_project.read_json("reports/metrics.json")["test"]
        is_contacted = customers.customer_id.isin(calls.index[calls.control == 0])
        is_saved = is_contacted & (customers.cancel_date <= day + MONTH) & (random.random(len(customers)) < 0.3)
        customers.loc[is_saved, "cancel_date"] += 20 * MONTH
        business.export(day + MONTH).to_csv(trained_project / "data/accounts.csv", index=False)
        if month % 2:  # retrain first, so that the test metrics of the scoring model must be read from git
            trained_project.reproduce("evaluate")
        review = json.loads(
            trained_project.call(
                "churnlab", "review", scores_name, "data/accounts.csv", "--json", "--as-of", day + MONTH
            )
        )

        outcomes = business.get_churn_labels(30, day)
        calls["has_churned"] = outcomes
        contacted, control = (arm for _, arm in calls.groupby("control"))
        assert_review_metrics(review, control.probability, control.has_churned)
        assert review["save_rate"] == pytest.approx(1 - contacted.has_churned.mean() / control.has_churned.mean())
        profit = len(contacted) * (300 * (control.has_churned.mean() - contacted.has_churned.mean()) - 1)
        assert review["trial"]["money"]["profit"] == pytest.approx(profit)
        counterfactual_churn_count = control.has_churned.mean() * len(calls)
        total_churn_count = counterfactual_churn_count + outcomes.drop(calls.index).sum()
        assert review["caught"] == pytest.approx(calls.has_churned.sum())
        assert review["caught_share"] == pytest.approx(counterfactual_churn_count / total_churn_count)
        assert review["claimed"] == {key: test_metrics[key] for key in ("roc_auc", "log_loss")}
        assert review["unmatched"] == 0
        if not month % 2:
            trained_project.reproduce("evaluate")
        trained_project.commit()

    comparison = trained_project.call("churnlab", "compare", "HEAD~1", "HEAD")
    active_counts = [f"{len(business.get_churn_labels(30, EXPORT_DATE + month * MONTH)):,}" for month in (3, 4)]
    assert re.search(r"HEAD~1\D+HEAD\D+{}\D+{}".format(*active_counts), comparison)
    assert "best" not in comparison
    assert "Recommended" not in comparison
    assert "Driver 1" in comparison
    trained_project.call("churnlab", "review", scores_name, "--html", "review.html", "--as-of", day + MONTH)
    page = (trained_project / "review.html").read_text()
    assert "Did the campaign work?" in page
    assert "<svg" in page
    assert "SYN-" not in page


def run_review(trained_project, later_export, capsys, *options, scores="calls.csv"):
    """Review the file `scores` against the frame `later_export`, and return the parsed --json output."""
    (trained_project / "dvc.yaml").touch()
    later_export.to_csv(trained_project / "later.csv", index=False)
    capsys.readouterr()
    try:
        with chdir(trained_project.directory):
            app(["review", scores, "later.csv", "--json", *options], standalone_mode=False)
    finally:
        (trained_project / "dvc.yaml").unlink()
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    return Project.create_bare(tmp_path_factory.mktemp("trained")).run(SAMPLE)


@pytest.fixture
def trained_project(shared_project, tmp_path):
    return shared_project.copy(tmp_path / "project")


LATER_EXPORT = synthetic.generate_customers(3000, seed=5, first_id=10_000)


def test_customers_without_outcome_are_not_counted_as_retained(trained_project, capsys):
    has_churned_before = (LATER_EXPORT.index < 300) & (LATER_EXPORT.churn == "Yes")
    risks = score_table(
        trained_project, LATER_EXPORT.assign(churn=np.where(has_churned_before, "Yes", "No"))
    ).probability
    later_export = LATER_EXPORT.assign(
        churn=LATER_EXPORT.churn.mask(LATER_EXPORT.index >= 2960).mask(LATER_EXPORT.index >= 2980, "Pending")
    )[:2990]
    review = run_review(trained_project, later_export.sample(frac=1, random_state=0)[["churn", "customer_id"]], capsys)
    is_counted = ~has_churned_before & (LATER_EXPORT.index < 2960)
    assert_review_metrics(review, risks[is_counted], LATER_EXPORT.churn[is_counted] == "Yes")
    assert [review["unmatched"], review["unknown"], review["left_before"]] == [10, 30, has_churned_before.sum()]
    assert review["advice"] == "keep"
    assert review["save_rate"] is None


@pytest.mark.parametrize(
    ("later_export", "advice"),
    [
        (LATER_EXPORT.assign(churn=LATER_EXPORT.churn.mask(LATER_EXPORT.age > 60, "Yes")), "retrain: the rate is off"),
        (LATER_EXPORT.assign(churn=LATER_EXPORT.churn.to_numpy()[::-1]), "retrain: it ranks worse"),
        (
            LATER_EXPORT[(LATER_EXPORT.churn == "No") | (LATER_EXPORT.index < 500)],
            "cannot tell: many outcomes are unknown",
        ),
    ],
)
def test_retraining_advice(trained_project, capsys, later_export, advice):
    score_table(trained_project, LATER_EXPORT.drop(columns="churn"))
    assert run_review(trained_project, later_export, capsys)["advice"] == advice


def test_review_is_identical_for_every_format_and_after_spreadsheet_round_trip(trained_project, capsys):
    later_export = LATER_EXPORT.assign(customer_id="=" + LATER_EXPORT.customer_id)
    calls = score_table(trained_project, later_export.drop(columns="churn"), top=600)
    expected = run_review(trained_project, later_export, capsys)
    assert expected["caught_share"] == pytest.approx(expected["caught"] / (LATER_EXPORT.churn == "Yes").sum())
    assert expected["advice"] == "keep"
    assert expected["expected_roc_auc"] < expected["claimed"]["roc_auc"]
    calls.assign(notes="rang").to_csv(
        trained_project / "saved.csv", sep=";", decimal=",", index=False, encoding="cp1252"
    )
    for scores_name in ("calls.xlsx", "calls.parquet"):
        score_table(trained_project, later_export.drop(columns="churn"), scores_name, top=600)
    for scores_name in ("saved.csv", "calls.xlsx", "calls.parquet"):
        assert run_review(trained_project, later_export, capsys, scores=scores_name) == expected


@pytest.mark.parametrize(
    ("later_export", "code", "pattern"),
    [
        (LATER_EXPORT.drop(columns="churn"), "missing-column", "'churn'"),
        (LATER_EXPORT.assign(churn="No"), "no-churn-observed", r"later\.csv"),
        (LATER_EXPORT.assign(churn=None), "too-few-outcomes", r"\b0\D+3,000"),
        (LATER_EXPORT.assign(customer_id=LATER_EXPORT.customer_id + "x"), "no-matching-ids", "3,000"),
    ],
)
def test_export_without_usable_outcomes_is_rejected(trained_project, capsys, later_export, code, pattern):
    score_table(trained_project, LATER_EXPORT.drop(columns="churn"))
    with raises_error(code, match=pattern):
        run_review(trained_project, later_export, capsys)


def test_snapshot_outcome_comes_from_the_scored_row(project, capsys):
    months = pd.date_range("2024-01-01", periods=8, freq="MS").strftime("%Y-%m-%d")
    table = make_dataset(4000).assign(
        customer_id=[f"C{index % 500}" for index in range(4000)], snapshot_date=months.repeat(500)
    )
    risks = score_table(project.run(table[:3000], LINEAR_SETTINGS), table[3000:3500].drop(columns="churn")).probability
    assert_review_metrics(run_review(project, table, capsys), risks, table.churn[3000:3500])
    with raises_error("too-few-outcomes", match=r"\b0\D+500"):
        run_review(project, table[:3500].assign(churn=table.churn.mask(table.index >= 3000, 0)), capsys)
    # If a row's label was known at scoring time, the outcome is the label of the customer's next row.
    is_active = score_table(project, table[3000:3500]).already_left.to_numpy() == 0
    assert_review_metrics(run_review(project, table, capsys), risks[is_active], table.churn[3500:][is_active])


def test_campaign_effect_is_unknown_under_differential_attrition(trained_project, capsys):
    calls = score_table(trained_project, LATER_EXPORT.drop(columns="churn"), top=1000, holdout=0.3)
    is_missing = (
        LATER_EXPORT.customer_id.isin(calls.customer_id[calls.control == 0])
        & (LATER_EXPORT.churn == "Yes")
        & (LATER_EXPORT.age > 40)
    )
    assert run_review(trained_project, LATER_EXPORT, capsys)["worked"] is False
    assert run_review(trained_project, LATER_EXPORT[~is_missing], capsys)["worked"] is None


def test_review_before_horizon_has_elapsed_is_rejected(project, capsys):
    business = SyntheticBusiness.simulate(2000)
    score_table(
        project.run(business.export(), LINEAR_SETTINGS | {"data.target": "cancel_date", "history.horizon": 90}),
        business.export(),
    )
    with raises_error("horizon-not-elapsed", match=r"2025-03-31\D+2025-03-01"):
        run_review(project, business.export(EXPORT_DATE + 2 * MONTH), capsys)
    review = run_review(project, business.export(EXPORT_DATE + 5 * MONTH), capsys)
    assert review["actual_rate"] == pytest.approx(business.get_churn_labels(90).mean())


def test_purchase_review_accepts_full_or_incremental_log(project, capsys):
    random = np.random.default_rng(0)
    buyers = np.arange(800).repeat(1 + random.poisson(random.gamma(1, 10, 800)))
    days_ago = random.integers(-70, 300, len(buyers)).astype("timedelta64[D]")
    log = pd.DataFrame({"customer_id": buyers + 1000, "date": EXPORT_DATE - days_ago})
    log = log.assign(email=log.customer_id.map("{}@example.org".format))
    earlier_log = log[log.date < EXPORT_DATE]
    calls = score_table(
        project.run(earlier_log, LINEAR_SETTINGS | {"history.inactive": 60}), earlier_log, keep=["email"]
    )
    assert (calls.email == calls.customer_id + "@example.org").all()
    last_purchase = earlier_log.groupby("customer_id").date.max()
    score_table(project, earlier_log, "list.csv", top=800)
    assert set(project.read_csv("list.csv").customer_id) == set(
        last_purchase.index[last_purchase >= EXPORT_DATE - 2 * MONTH]
    )
    repeat_buyers = log.customer_id[log.date.between(EXPORT_DATE, EXPORT_DATE + 2 * MONTH, inclusive="left")]
    for later_export in (log, log[log.date >= EXPORT_DATE]):
        assert_review_metrics(
            run_review(project, later_export, capsys),
            calls.probability,
            ~calls.customer_id.astype(int).isin(repeat_buyers),
        )
    with raises_error("log-starts-late", match="2025-01-30"):
        run_review(project, log[log.date >= EXPORT_DATE + MONTH], capsys)
