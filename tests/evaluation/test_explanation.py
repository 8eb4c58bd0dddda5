"""Segments, drivers and slices, on synthetic data with known effects."""

import numpy as np
import pandas as pd
import pytest
from support import LINEAR_SETTINGS, add_labels, make_dataset, score_table, to_training_set

from churnlab.core import paths
from churnlab.core.filesystem import load_typed
from churnlab.evaluation.conditions import list_conditions
from churnlab.evaluation.findings import Findings
from churnlab.evaluation.segments import find_confirmed_segments
from churnlab.model.column_correlation import find_correlated_groups
from churnlab.synthetic_records import SyntheticBusiness


def load_findings(project) -> Findings:
    return load_typed(project / paths.FINDINGS, Findings)


def render_report(project):
    return (project.run_stages("report") / "reports/report.md").read_text().replace("\\", "")


def render_summary(project):
    return render_report(project).split("\n## Who leaves")[0].split("\n## Why")[0]


@pytest.mark.slow
def test_noise_column_is_reported_in_at_most_1_of_20_runs(project):
    reported_columns = []
    for seed in range(40):
        explanation = load_findings(project.run(make_dataset(1000, seed, slopes=[1] + [0] * 9))).story
        words = " ".join(segment.segment for segment in explanation.segments).split()
        segment_columns = {word for word in words if word[0] == "x"}
        reported_columns.append(segment_columns | {driver.name for driver in explanation.drivers})
    assert all("x0" in columns for columns in reported_columns)
    assert sum(len(columns) > 1 for columns in reported_columns) <= 2


def test_segment_that_the_test_set_does_not_confirm_is_dropped():
    training_set, features = to_training_set(make_dataset(4000, slopes=[1.5]))
    test_table = make_dataset(1000, seed=1, slopes=[1.5])
    consistent_set, _ = to_training_set(test_table)
    reversed_set, _ = to_training_set(test_table.eval("x0 = -x0"))
    conditions = list_conditions(features[0], training_set.sample)
    assert find_confirmed_segments(conditions, training_set.sample, consistent_set.sample)
    assert not find_confirmed_segments(conditions, training_set.sample, reversed_set.sample)


@pytest.mark.slow
def test_strong_effect_on_few_rows_appears_in_the_summary(project):
    random = np.random.default_rng(0)
    table = make_dataset(8000, slopes=[0] * 10).assign(failed_payments=random.choice(3, 8000, p=[0.98, 0.015, 0.005]))
    log_odds = table.filter(like="x").sum(axis=1) / 3 - 2 + 3 * (table.failed_payments > 0)
    text = render_summary(project.run(add_labels(table, log_odds, random)))
    assert "failed_payments: " in text.split("What goes with leaving?")[1]
    assert "Where failed_payments " in text


def make_correlated_table(row_count=4000):
    random = np.random.default_rng(0)
    plan, months = random.choice(3, row_count), random.integers(1, 60, row_count)
    is_missing = random.random(row_count) < 0.3
    table = pd.DataFrame(
        {
            "total_paid": months * random.uniform(20, 30, row_count),
            "price": 10 + 20 * plan + random.normal(0, 3, row_count).round(2),
            "months": months,
            "plan": np.array(["Basic", "Plus", "Pro"])[plan],
            # Columns that share only their missing values, or one rare level, must not be clustered.
            "hobby": np.where(is_missing, "", random.choice(["a", "b"], row_count)),
            "pet": np.where(is_missing, "", random.choice(["c", "d"], row_count)),
            "shop": np.where(np.arange(row_count) < 40, "?", random.choice(["e", "f"], row_count)),
            "bank": np.where(np.arange(row_count) < 40, "?", random.choice(["g", "h"], row_count)),
        }
    )
    return add_labels(table, plan - months / 20 - 0.5, random)


def test_correlated_columns_are_clustered_under_the_simplest():
    training_set, features = to_training_set(make_correlated_table())
    assert sorted(find_correlated_groups(features, training_set.sample, [])) == [
        ["months", "total_paid"],
        ["plan", "price"],
    ]


def test_correlated_columns_are_one_driver_in_importance_summary_and_reasons(project):
    table = make_correlated_table()
    text = render_summary(project.run(table))
    assert "total_paid" not in text
    assert "price" not in text
    assert not project.failed_checks
    assert set(project.read_csv("reports/importance.csv").feature[:2]) == {"months", "plan"}
    reasons = score_table(project, table).filter(like="reason").stack().dropna()
    assert reasons.str.contains("months").any()
    assert not reasons.str.contains("price|total_paid").any()


def test_summary_names_the_confounder_of_a_reversed_effect(project):
    random = np.random.default_rng(0)
    complaints = random.normal(size=8000).round(2)
    table = pd.DataFrame(
        {"complaints": complaints, "discount": np.where(complaints + random.normal(size=8000) > 0, "Y", "N")}
    )
    text = render_summary(project.run(add_labels(table, 1.5 * complaints - 0.8 * (table.discount == "Y") - 1, random)))
    sentence = text.split("discount: ")[1]
    assert " left where it is Y " in sentence
    assert "those customers also differ in complaints" in sentence


def test_misfit_of_a_linear_model_is_reported_for_the_driver_and_new_customers(project):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"tenure": random.integers(1, 60, 9000), "x": random.normal(size=9000)})
    text = render_report(
        project.run(add_labels(table, table.x - 2 + 2.5 * (table.tenure < 10), random), LINEAR_SETTINGS)
    )
    assert "No other column explains that" in text
    assert "Its risks are too low where tenure ≤ " in text


def test_nearly_perfect_model_gets_a_conditional_verdict(project):
    text = render_summary(project.run(make_dataset(3000, slopes=(6, 5, 0.2))))
    assert "trusted?** Only after one check" in text
    assert "mostly from x0, x1. Was that known before" in text


@pytest.mark.slow
@pytest.mark.parametrize("is_dated", [False, True])
def test_suggested_setting_removes_protected_attributes(project, is_dated):
    if is_dated:
        project.run(SyntheticBusiness.simulate(2000).export(), LINEAR_SETTINGS | {"data.target": "cancel_date"})
    else:
        table = make_dataset(600).rename(columns={"x0": "Customer Age", "x1": "account_age", "x2": "wage"})
        project.run(table.assign(who=np.where(table.x3 > 0, "Male", "Female")), {"features.exclude": ["x3"]})
    columns = ["date_of_birth"] if is_dated else ["x3", "Customer Age", "who"]
    assert f"features.exclude to {columns}".replace("'", '"') in render_summary(project)
    assert (
        load_findings(project.run(project / "customers.csv", {"features.exclude": columns})).protected_attributes
        is None
    )


def test_threshold_adapts_to_a_low_churn_rate(project):
    findings = project.run(make_dataset(6000, slopes=(0.6, 0.4), extra=lambda table: -1.8)).findings
    assert findings["threshold"] < 0.25
    assert min(findings["test"]["f1"], findings["cv"]["f1"]) > 0.15


def test_outlying_rare_levels_are_pooled(project):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"store": [f"S{store:02}" for store in random.integers(0, 60, 12_000)]})
    table = add_labels(table, -2 + 2 * (table.store < "S09"), random)
    text, is_risky = render_summary(project.run(table)), table.store < "S09"
    risky_stores = ", ".join(sorted(set(table.store[is_risky])))
    assert f"Where store is one of {risky_stores}: " in text
    assert len(project.read_csv("reports/segments.csv")) == 1
    assert f"against {table.churn[~is_risky].mean():.0%} where it is anything else ({(~is_risky).sum():,} " in text


def test_pure_interaction_is_described_in_one_sentence(project):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"plan": random.choice(["A", "B"], 5000), "channel": random.choice(["x", "y"], 5000)})
    text = render_summary(
        project.run(add_labels(table, -2.4 + 2 * ((table.plan == "A") == (table.channel == "x")), random))
    )
    assert text.count("act together: ") == 1
    assert "plan: " not in text


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_both_columns_of_a_pure_interaction_are_significant(project, seed):
    table = make_dataset(6000, seed, slopes=[0.8, 0, 0, 0], extra=lambda table: table.x1 * table.x2)
    explanation = load_findings(project.run(table)).story
    assert {driver.feature for driver in explanation.importance if driver.helps} == {"x0", "x1", "x2"}
    assert [sorted(heat_map.names) for heat_map in explanation.heat_maps] == [["x1", "x2"]]


@pytest.mark.slow
def test_features_of_one_event_type_are_one_driver(project):
    business = SyntheticBusiness.simulate(2500)
    project.run(business.export(), through="download")
    (project / "data/events").mkdir()
    business.export_events().to_csv(project / "data/events/log.csv", index=False)
    project.set(LINEAR_SETTINGS | {"data.target": "cancel_date", "history.events": ["data/events/log.csv"]})
    findings = load_findings(project.run_stages("select_features", "split", "train", "evaluate"))
    names = [driver.name for driver in findings.story.drivers]
    assert sum("login" in name or "any kind" in name for name in names) == 1
    assert "plan" in names[:4]


def test_planned_list_is_the_top_quintile_when_most_customers_churn(project):
    findings = load_findings(project.run(make_dataset(2000, extra=lambda table: 2)))
    assert findings.planned_list.contacted_share == 0.2
