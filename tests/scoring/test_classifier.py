"""ChurnClassifier: its scikit-learn interface, and its agreement with the pipeline."""

import pickle
import re
import shutil
import warnings
from contextlib import chdir

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_classifiers_train, check_estimator
from support import ROOT, SAMPLE, make_dataset, raises_error

import churnlab
from churnlab import ChurnClassifier, synthetic
from churnlab.model import splitting

pytestmark = pytest.mark.filterwarnings("ignore:Excluded for target leakage", "ignore:No usable column")


def make_raw_table(row_count):
    """Return customers with dates, currency strings, a sentinel value and a column with target leakage."""
    table = synthetic.generate_customers(row_count, seed=3)
    joined = pd.Timestamp("2024-01-01") - pd.to_timedelta(np.random.default_rng(0).integers(0, 900, row_count), "D")
    return table.assign(
        joined=joined,
        monthly_charge=table.monthly_charge.map("${:.2f}".format),
        age=table.age.mask(table.index % 50 == 0, -9999),
        reason=np.where(table.churn == "Yes", "Price", None),
    )


TABLE = make_raw_table(3000)
X, Y = TABLE.drop(columns="churn"), TABLE.churn
LINEAR_CLASSIFIER = ChurnClassifier(C=1.0, rules=0)


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match=r": reason\."):
        return ChurnClassifier().fit(X, Y)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"C": 0.1, "rules": 0, "solver": "lbfgs"}, {"prune": 0.05}], ids=str)
@pytest.mark.parametrize("sampled", [False, True], ids=["small", "sampled"])
def test_matches_pipeline_probabilities_on_same_training_rows(project, monkeypatch, settings, sampled):
    table = TABLE
    if sampled:  # subsample as for a large table, with two rows per customer
        monkeypatch.setattr(splitting, "SAMPLE_CELLS", 20_000)
        table = TABLE.assign(customer_id=TABLE.customer_id[TABLE.index // 2].to_numpy())
    project.run(table, {f"train.{key}": value for key, value in settings.items()}, through="train")
    assert (project.folds == splitting.UNSAMPLED).any() == sampled
    training = table[project.folds != splitting.TEST]
    estimator = ChurnClassifier(**settings).fit(training.drop(columns="churn"), training.churn)
    assert np.abs(estimator.predict_proba(table) - project.model.predict_proba(table)).max() < 1e-9
    assert estimator.columns_.role.to_dict() | {"churn": "target"} == project.roles


@pytest.mark.slow
def test_passes_scikit_learn_estimator_checks():
    reason = "a column that separates the classes is excluded as target leakage"
    check_estimator(ChurnClassifier(), expected_failed_checks={"check_classifiers_train": reason}, on_skip=None)
    check_classifiers_train("ChurnClassifier", ChurnClassifier(columns=["x0", "x1"]))


def test_fit_and_explain_have_no_side_effects(tmp_path, capfd):
    original, filters = X.copy(), list(warnings.filters)
    with chdir(tmp_path):
        ChurnClassifier(solver="lbfgs").fit(X, Y).explain(X)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert X.equals(original)
    assert warnings.filters == filters


def test_a_fit_that_does_not_converge_warns():
    table = make_dataset(300)
    with pytest.warns(ConvergenceWarning):
        ChurnClassifier(C=np.inf, rules=0, columns=["x0"]).fit(table, table.x0 > 0)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pl.from_pandas])
def test_arrow_and_polars_give_the_same_model(model, convert):
    assert (ChurnClassifier().fit(convert(X), Y).predict_proba(convert(X)) == model.predict_proba(X)).all()


def test_an_array_is_matched_by_position():
    table = make_dataset(500)
    label = table.pop("churn")
    by_name, by_position = ChurnClassifier().fit(table, label), ChurnClassifier().fit(table.to_numpy(), label)
    assert (by_position.predict_proba(table.add_prefix("other")) == by_name.predict_proba(table.to_numpy())).all()


def test_contributions_sum_to_log_odds_and_round_trip(model, tmp_path):
    subset = X.iloc[::-7]
    contributions = model.explain(subset)
    assert contributions.index.equals(subset.index)
    assert contributions.contract[subset.contract == "Two years"].lt(0).all()
    assert (contributions.sum(axis=1) + model.model_.baseline).tolist() == pytest.approx(
        model.decision_function(subset), abs=1e-12
    )
    model.save(tmp_path / "model.json")
    assert churnlab.load_model(tmp_path / "model.json").explain(subset).equals(contributions)
    assert model.explain(X[:0]).shape == (0, contributions.shape[1])
    assert model.predict_proba(X[:0]).shape == (0, 2)


def test_churn_label_may_sort_first(model, tmp_path):
    relabelled_model = ChurnClassifier().fit(X, Y.map({"Yes": "Churned", "No": "Stayed"}))
    assert relabelled_model.churn_label_ == "Churned"
    assert (relabelled_model.predict_proba(X)[:, 0] == model.predict_proba(X)[:, 1]).all()
    assert ((relabelled_model.predict(X) == "Churned") == (model.predict(X) == "Yes")).all()
    assert relabelled_model.explain(X).equals(model.explain(X))


def test_target_column_in_features_is_excluded_as_leakage():
    assert ChurnClassifier(rules=0).fit(TABLE, TABLE.churn).columns_.role["churn"] == "excluded"


@pytest.mark.slow
def test_supports_pickle_pipeline_grid_search_and_permutation_importance(model):
    for model_copy in (pickle.loads(pickle.dumps(model)), make_pipeline(FunctionTransformer(), clone(model)).fit(X, Y)):
        assert (model_copy.predict_proba(X) == model.predict_proba(X)).all()
    grid = {"C": np.array([1e-5, 1]), "rules": np.array([0])}
    assert GridSearchCV(model, grid, scoring="neg_log_loss", cv=2).fit(X, Y).best_params_["C"] == 1
    importances = permutation_importance(model, X, Y, scoring="roc_auc", n_repeats=1, random_state=0).importances_mean
    assert X.columns[importances.argmax()] in ("contract", "tenure_months")
    assert importances[0] == 0


@pytest.mark.slow
def test_documentation_example_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    (tmp_path / "data").mkdir()
    shutil.copy(SAMPLE, tmp_path / "data")
    with chdir(tmp_path):
        exec(code, namespace := {})
    assert namespace["auc"] > 0.8
    assert namespace["search"].best_params_ == {"rules": 25}
    assert (namespace["risk"] == namespace["same_risk"]).all()


@pytest.fixture
def dated_dataset():
    table = make_dataset(300)
    days = np.random.default_rng(0).integers(0, 700, len(table))
    table["joined"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")
    return table.drop(columns="churn"), table.churn


@pytest.mark.parametrize("oldest_first", [False, True])
def test_a_table_with_dates_can_be_cross_validated(dated_dataset, oldest_first):
    table, label = dated_dataset
    table = table.sort_values("joined") if oldest_first else table
    model = clone(LINEAR_CLASSIFIER).set_params(as_of=table.joined.max())
    aucs = cross_val_score(model, table, label[table.index], scoring="roc_auc", cv=KFold(3), error_score="raise")
    assert aucs.mean() > 0.6


def test_small_table_requires_as_of(dated_dataset):
    table, label = dated_dataset
    model, subset = clone(LINEAR_CLASSIFIER).fit(table, label), table[:5]
    with raises_error("as-of-required", match="joined"):
        model.predict(subset)
    model_with_as_of = clone(LINEAR_CLASSIFIER).set_params(as_of=table.joined.max()).fit(table, label)
    assert (model_with_as_of.predict_proba(subset) == model.predict_proba(table)[:5]).all()
    assert (model_with_as_of.predict_proba(subset, as_of="2026-01-01") != model_with_as_of.predict_proba(subset)).all()


def test_pandas_intervals_are_levels_and_periods_are_dates(dated_dataset):
    table, label = dated_dataset
    table = table.assign(x0=pd.cut(table.x0, 3), joined=table.joined.dt.to_period("D"))
    column_kinds = {
        feature.name: feature.column_kind for feature in clone(LINEAR_CLASSIFIER).fit(table, label).model_.features
    }
    assert (column_kinds["x0"], column_kinds["joined"]) == ("categorical", "date")


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), (object, "b"), ("category", "b"), ("Int64", "i")])
def test_predictions_keep_label_dtype(dated_dataset, dtype, kind):
    table, _ = dated_dataset
    label = pd.Series(np.arange(len(table)) % 3 == 0).astype(dtype)
    assert clone(LINEAR_CLASSIFIER).fit(table, label).predict(table).dtype.kind == kind


def test_mixed_label_types_and_no_columns_are_rejected(dated_dataset):
    table, label = dated_dataset
    with raises_error("mixed-label-types"):
        clone(LINEAR_CLASSIFIER).fit(table, pd.Series([1, "no"] * 150))
    with raises_error("no-columns"):
        clone(LINEAR_CLASSIFIER).fit(table[[]], label)


def test_failed_fit_preserves_previous_model(dated_dataset):
    table, label = dated_dataset
    model = clone(LINEAR_CLASSIFIER).fit(table, label)
    expected = model.predict(table)
    with raises_error("unknown-column", match="'absent'"):
        model.set_params(exclude=["absent"]).fit(table, ["Churned", "Stayed"] * 150)
    assert model.predict(table).tolist() == expected.tolist()


def test_retention_target_is_not_interpreted_as_churn(dated_dataset, tmp_path):
    table, has_churned = dated_dataset
    model = clone(LINEAR_CLASSIFIER).fit(table, (has_churned == 0).rename("retained"))
    risk = clone(LINEAR_CLASSIFIER).fit(table, has_churned).predict_proba(table)[:, 1]
    assert model.predict_proba(table)[:, 0] == pytest.approx(risk, abs=1e-6)
    with raises_error("ambiguous-positive-label", match="True.*'retained'"):
        model.explain(table)
    with raises_error("ambiguous-positive-label"):
        model.save(tmp_path / "model.json")
    assert not (tmp_path / "model.json").exists()


def test_a_pandas_category_of_numbers_is_read_as_levels():
    random = np.random.default_rng(0)
    tariff = random.integers(1, 4, 600)
    table = pd.DataFrame({"tariff": pd.Categorical(tariff), "calls": random.poisson(3, 600)})
    model = ChurnClassifier(rules=0).fit(table, random.random(600) < np.where(tariff == 2, 0.6, 0.1))
    assert model.columns_["role"].to_dict() == {"tariff": "categorical", "calls": "numeric"}
    assert model.predict_proba(table)[tariff == 2, 1].min() > 0.4
