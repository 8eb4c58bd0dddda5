"""Each check detects its injected fault, and a new check needs only an entry in CHECKS."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from support import LINEAR_SETTINGS, make_dataset, score_table

from churnlab.data.row_batch import RowBatch
from churnlab.evaluation import checks
from churnlab.evaluation.checks import CHECKS, Check, Failed
from churnlab.evaluation.findings import CheckSeverity
from churnlab.evaluation.metrics import HeldOutPredictions


def add_outliers(table):
    table.loc[table.index[table.churn == 0][:3], "x0"] = [5000, 800, 70000]
    return table


def add_separating_level(table):
    return table.assign(plan=np.where((table.index < 150) & (table.churn == 1), "Legacy", "Usual"))


def add_concept_drift(table):
    return table.assign(week=table.index // 30, x0=table.x0.where(table.index < 2400, -table.x0))


def add_noisy_total(table):
    """No pairwise correlation exceeds 0.5, so only variance inflation can detect the total."""
    return table.assign(total=table.eval("x0 + x1 + x2 + x3") + np.random.default_rng(1).normal(0, 0.1, len(table)))


# For each code: the table, the settings, and the expected start of the affected columns.
FAULTS = {
    "not-converged": (make_dataset(2000), {"train.solver": "gd", "train.epochs": 3}, ""),
    "no-signal": (make_dataset(2000, slopes=(0, 0, 0)), {}, ""),
    "miscalibration": (make_dataset(2000), {"train.solver": "liblinear", "train.C": 0.001}, ""),
    "dominant-column": (make_dataset(2000, slopes=(3, 0.1, 0.1)), {}, "x0"),
    "nearly-perfect": (make_dataset(2000, slopes=(6, 5, 0.2)), {}, "x0, x1"),
    "worse-on-test": (add_concept_drift(make_dataset(3000)), {"split.by_date": "week", "features.exclude": "week"}, ""),
    "overfitting": (make_dataset(300, slopes=[0.2] * 60), {"train.C": 100}, ""),
    "few-churners": (make_dataset(150, slopes=[0.5] * 8), {}, ""),
    "outliers": (add_outliers(make_dataset(2000)), {"train.rules": 0}, "x0"),
    "separation": (add_separating_level(make_dataset(2000)), {}, "plan"),
    "collinearity": (add_noisy_total(make_dataset(2000)), {}, "total"),
}
DATED_ONLY_CODES = {"implausible-risk"}  # tests/report injects this fault into dated records


def test_codes_are_unique():
    assert len({check.code for check in CHECKS}) == len(CHECKS)


@pytest.mark.slow
@pytest.mark.parametrize("code", [check.code for check in CHECKS if check.code not in DATED_ONLY_CODES])
def test_injected_fault_fails_its_check(project, capsys, code):
    table, settings, expected_columns = FAULTS[code]
    result = project.run(table, settings).failed_checks[code]
    assert result["columns"].startswith(expected_columns)
    assert result["remedy"]
    assert f"[{code}]" in capsys.readouterr().err


def test_problem_states_the_value_and_the_row_count(project):
    table = add_separating_level(add_outliers(make_dataset(2000)))
    table.loc[table.index[table.churn == 0][10:30], "x1"] = None
    failed = project.run(table, {"train.rules": 0}).failed_checks
    legacy_count = (table.plan == "Legacy").sum()
    assert failed["separation"]["problem"].startswith(
        f"{legacy_count} rows where plan is Legacy, all leavers; 20 blanks in x1, all stayers."
    )
    row_count, limit = re.search(r"(\d+) rows? where x0 > ([\d,]+)", failed["outliers"]["problem"]).groups()
    assert int(row_count) > 0
    assert int(row_count) == (table.x0 > float(limit.replace(",", ""))).sum()


@pytest.mark.slow
def test_clean_data_fails_a_check_in_at_most_1_of_20_runs(project):
    assert sum(bool(project.run(make_dataset(1500, seed)).failed_checks) for seed in range(20)) <= 1


def test_inapplicable_check_gives_a_reason(project):
    table = make_dataset(400, slopes=(2,))
    project.run(table.assign(x0=np.where(table.x0 > 0, "A", "B")))
    results = project.read_csv("reports/checks.csv").set_index("code")
    inapplicable = results[results.status == "not applicable"]
    assert set(inapplicable.index) == {"dominant-column", "outliers", "collinearity", *DATED_ONLY_CODES}
    assert inapplicable.problem.notna().all()
    assert set(results.status.drop(inapplicable.index)) == {"passed"}


VERDICTS = {
    CheckSeverity.UNINFORMATIVE: "No, not yet. Custom summary.",
    CheckSeverity.UNUSABLE: "No, not yet. Custom summary.",
    CheckSeverity.SUSPECTED_LEAKAGE: "Only after one check. Custom summary.",
    CheckSeverity.DEGRADED: "Only with care. Custom summary.",
    CheckSeverity.MISCALIBRATED: "For choosing whom to contact, but not for forecasts",
    CheckSeverity.WARNING: "Yes, ",
    CheckSeverity.INFO: "Yes, ",
}


@pytest.mark.slow
@pytest.mark.parametrize("severity", CheckSeverity)
def test_new_entry_in_checks_reaches_every_output(project, monkeypatch, capsys, severity):
    def check_custom(context):
        return Failed("Custom problem.", "Custom remedy.", [context.features[0].name], summary="Custom summary.")

    monkeypatch.setattr(checks, "CHECKS", [*CHECKS, Check("custom", "Custom AUC title", severity, check_custom)])
    table = make_dataset(1500)
    project.run(table, LINEAR_SETTINGS, through="report")
    assert "[custom] Custom problem. Columns: x0. Custom remedy." in " ".join(capsys.readouterr().err.split())

    assert list(project.read_csv("reports/checks.csv").iloc[-1].items()) == [
        ("code", "custom"),
        ("status", "failed"),
        ("problem", "Custom problem."),
        ("columns", "x0"),
        ("remedy", "Custom remedy."),
        ("title", "Custom AUC title"),
        ("severity", severity),
    ]

    report = (project / "reports/report.md").read_text().replace("\\", "")
    assert "| Custom AUC title | custom | failed |" in report
    assert "| Failed: custom AUC title | Custom problem. Columns: x0. | Custom remedy. |" in report
    assert f"trusted?** {VERDICTS[severity]}" in report
    assert ("Nothing by this model" in report) == (severity is CheckSeverity.UNINFORMATIVE)

    score_table(project, table)
    assert ("[custom]" in capsys.readouterr().err) == (severity is not CheckSeverity.INFO)


def make_predictions(scale=1, offset=0):
    """Return predictions whose log-odds are `scale` × the true log-odds + `offset`."""
    random = np.random.default_rng(0)
    log_odds = random.normal(size=5000)
    label = (random.random(5000) < expit(log_odds)).astype(np.int8)
    return HeldOutPredictions(RowBatch(5000, {}, label), scale * log_odds + offset)


@pytest.mark.parametrize(
    ("scale", "offset", "diagnosis"),
    [(2, 0, "too extreme"), (0.5, 0, "too alike"), (1, 0.5, "too high"), (1, -0.5, "too low")],
)
def test_miscalibration_names_its_direction(scale, offset, diagnosis):
    context = SimpleNamespace(out_of_fold=make_predictions(scale, offset), history=None)
    assert diagnosis in checks.check_calibration(context).problem


@pytest.mark.parametrize(("optimism", "fails"), [(0.14, False), (0.16, True)])
def test_overfitting_fails_above_15_percent_optimism(optimism, fails):
    predictions = make_predictions()
    context = SimpleNamespace(out_of_fold=predictions, training_loss=(1 - optimism) * predictions.losses.mean())
    assert isinstance(checks.check_overfitting(context), Failed) == fails
