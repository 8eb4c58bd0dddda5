"""The solvers and the choice of C, against scikit-learn and known coefficients."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import ROOT, SAMPLE, fit_model, make_dataset, raises_error, to_training_set

from churnlab import synthetic
from churnlab.model import solvers
from churnlab.model.design_matrix import encode_batch
from churnlab.model.inference import fit_unpenalized


def get_coefficients(model):
    return np.array([model.intercept, *model.coefficients])


def fit_with_sklearn(matrix, label, C, **settings):
    estimator = LogisticRegression(alpha=1 / C, **settings).fit(matrix, label)
    return np.append(estimator.intercept_, estimator.coef_)


def add_rare_level(table):
    """Add a level with three rows in every thousand, which the warm start's sample can miss."""
    return table.assign(plan=np.where((table.index % 1000 < 3) & (table.index > 50_000), "rare", "common"))


def add_high_cardinality_columns(table):
    """Add enough dummy variables to make the design matrix sparse."""
    codes = np.random.default_rng(0).integers(90, size=(len(table), 3))
    return table.join(("L" + pd.DataFrame(codes).astype(str)).add_prefix("code"))


TABLE_FACTORIES = {
    "well-conditioned": lambda: make_dataset(2000),
    "rank-deficient": lambda: make_dataset(2000).eval("duplicate = x0").eval("total = x1 + x2"),
    "separated": lambda: make_dataset(500).eval("churn = (x0 > 0.3) * 1"),
    "sorted": lambda: make_dataset(2000).sort_values("churn"),
    "large and sorted": lambda: add_rare_level(make_dataset(70_000)).sort_values("churn"),
    "large and rare": lambda: make_dataset(70_000, extra=lambda _: -5),
    "many levels": lambda: add_high_cardinality_columns(make_dataset(6000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("C", [0.01, 1.0, 100.0])
@pytest.mark.parametrize("name", TABLE_FACTORIES)
def test_newton_matches_scikit_learn(name, C):
    table = TABLE_FACTORIES[name]()
    model, (training_set, features) = fit_model(table, C=C, rules=0), to_training_set(table)
    expected = fit_with_sklearn(
        encode_batch(features, training_set.sample).T, table.churn, C=C, solver="newton-cholesky", tol=1e-13
    )
    assert model.converged
    assert np.abs(get_coefficients(model) - expected).max() < 1e-6


@pytest.mark.parametrize("solver", ["lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"])
def test_scikit_learn_solvers_match_a_direct_call(solver):
    table = make_dataset(600)
    scaled = StandardScaler().fit_transform(table.drop(columns="churn"))
    expected = fit_with_sklearn(scaled, table.churn, C=0.05, solver=solver, tol=1e-4, max_iter=5000, random_state=0)
    assert np.abs(get_coefficients(fit_model(table, C=0.05, rules=0, solver=solver)) - expected).max() < 1e-12


@pytest.mark.slow
def test_gradient_descent_reaches_the_optimum_and_records_its_cost(project):
    project.run(make_dataset(600), {"train.solver": "gd", "train.C": 1}, through="train")
    gd_model, cost = project.model, project.read_csv("reports/plots/cost.csv")
    assert gd_model.converged
    assert cost.cost.is_monotonic_decreasing
    assert cost.step.max() == 2000
    newton_model = project.set({"train.solver": "newton"}).run_stages("train").model
    assert get_coefficients(gd_model) == pytest.approx(get_coefficients(newton_model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (make_dataset(600), {"train.solver": "gd", "train.epochs": 2}),
        (TABLE_FACTORIES["separated"](), {"train.C": "inf", "features.columns": ["x0", "x1"], "train.rules": 0}),
    ],
    ids=["few epochs", "no optimum"],
)
def test_non_convergence_is_reported_in_the_terminal_model_and_report(project, capsys, table, settings):
    project.run(table, settings, through="report")
    assert "train.solver" in capsys.readouterr().err
    assert project.read_json("models/model.json")["converged"] is False
    report_summary = (project / "reports/report.md").read_text().split("## Drivers")[0]
    assert project.failed_checks["not-converged"]["problem"] in report_summary


def test_in_memory_solver_rejects_a_matrix_above_the_memory_limit(project, monkeypatch):
    monkeypatch.setattr(solvers, "MAX_MATRIX_BYTES", 1000)
    with raises_error("matrix-too-large", match=r"lbfgs.*newton"):
        project.run(make_dataset(600), {"train.solver": "lbfgs"})


def test_true_coefficients_of_the_generator_are_recovered():
    table = synthetic.generate_customers(40_000, seed=3, linear=True).drop(columns="customer_id")
    table["churn"] = table.churn == "Yes"
    model, (training_set, features) = fit_model(table, C=np.inf, rules=0), to_training_set(table)
    standard_errors = np.sqrt(fit_unpenalized(features, training_set.sample).covariance.diagonal())
    for row, standard_error in list(zip(model.build_coefficient_table(), standard_errors, strict=True))[1:]:
        expected = synthetic.TRUE_COEFFICIENTS.get(row.term, 0) * row.coefficient / row.per_unit
        assert abs(row.coefficient - expected) < 3.5 * standard_error, row
    assert set(synthetic.TRUE_COEFFICIENTS) < {row.term for row in model.build_coefficient_table()}


def test_sample_file_matches_the_generator(tmp_path):
    synthetic.write_customers(tmp_path / "generated.csv", synthetic.SAMPLE_ROW_COUNT)
    assert (tmp_path / "generated.csv").read_bytes() == SAMPLE.read_bytes()


@pytest.mark.slow
def test_auto_c_is_close_to_the_best_c_in_test_loss():
    slopes = np.random.default_rng(0).normal(0, 0.15, 40)
    tables = [make_dataset(300, seed, slopes) for seed in range(8)]
    test_batch = to_training_set(make_dataset(9000, 8, slopes))[0].sample

    def compute_test_loss(C):
        probabilities = np.array([fit_model(table, C=C, rules=0).predict_probability(test_batch) for table in tables])
        return -np.log(np.where(test_batch.label, probabilities, 1 - probabilities)).mean()

    assert (
        compute_test_loss("auto")
        < min(map(compute_test_loss, np.logspace(-3, 2, 11).tolist())) + 0.005
        < compute_test_loss(1.0)
    )


@pytest.mark.slow
def test_iris_example_prints_its_fit_and_writes_figures(project):
    output = project.call("python", ROOT / "docs/examples/iris.py", project.directory)
    assert output.startswith("intercept -13.0048\ncoefficient 2.0548\naccuracy 0.80\n")
    assert len(list(project.directory.glob("iris_*.svg"))) == 3
