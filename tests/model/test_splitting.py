"""The train/test split, the folds, and the encoders that are fitted to the training rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from support import SAMPLE, make_dataset, to_training_set

from churnlab.core.config import SplitParams
from churnlab.model import splitting
from churnlab.model.cross_validation import FoldSplitter
from churnlab.model.design_matrix import encode_batch
from churnlab.model.splitting import TEST


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(40, 90), st.integers(40, 90), st.floats(0.2, 0.6), st.integers(0, 2**32 - 1), st.booleans())
def test_test_rows_match_scikit_learn(negative_count, positive_count, test_size, seed, stratify):
    label = np.random.default_rng(0).permutation([0] * negative_count + [1] * positive_count)
    split = SplitParams(test_size=test_size, seed=seed, stratify=stratify)
    folds = splitting.assign_folds(splitting.SplitInput(label, np.empty(0), None, 3), split)
    _, expected = train_test_split(
        np.arange(len(label)), test_size=test_size, random_state=seed, stratify=label if stratify else None
    )
    assert set(np.flatnonzero(folds == TEST)) == set(expected)
    assert np.ptp([label[folds == fold].sum() for fold in range(1, 6)]) <= 1


def test_numeric_imputation_and_scaling_match_scikit_learn():
    table = make_dataset(300).eval("x0 = 1e9 + x0")
    table.loc[::7, "x1"] = np.nan
    training_set, features = to_training_set(table)
    terms = encode_batch(features, training_set.sample)
    expected = StandardScaler().fit_transform(SimpleImputer().fit_transform(table.drop(columns="churn")))
    assert pytest.approx(expected, abs=1e-5) == terms[[0, 1, 3, 4]].T
    assert (terms[2] == table.x1.isna()).all()


def read_fitted_values(project):
    """Return the model and the decision, without the failed checks, which depend on the test rows."""
    return project.read_files("models/model.json"), project.read_json("models/decision.json") | {"failed_checks": None}


@pytest.mark.slow
def test_test_rows_do_not_affect_fitted_values(project):
    table = pd.read_csv(SAMPLE, keep_default_na=False)
    project.run(table, {"evaluate.threshold": "f1", "train.prune": 0.2})
    fitted_values, findings, is_test = read_fitted_values(project), project.findings, project.folds == TEST
    table.loc[is_test, ["monthly_charge", "age", "support_calls"]] *= 3
    table.loc[is_test, "region"] = "Abroad"
    assert read_fitted_values(project.run(table)) == fitted_values
    assert project.findings["cv"] == findings["cv"]
    assert project.findings["test"] != findings["test"]


@pytest.fixture
def snapshots():
    table = make_dataset(2400).assign(customer_id=np.tile([f"C{number}" for number in range(300)], 8))
    return table.assign(month=np.repeat(pd.date_range("2024-01-01", periods=8, freq="MS"), 300))


def test_rows_of_a_customer_share_a_fold(project, snapshots):
    final_outcome = snapshots.groupby("customer_id").churn.transform("first")
    project.run(snapshots.assign(churn=final_outcome), through="split")
    assert project.roles["customer_id"] == "id"
    assert (pd.Series(project.folds).groupby(snapshots.customer_id).nunique() == 1).all()
    assert set(project.folds) == {TEST, 1, 2, 3, 4, 5}


def test_split_by_date_is_chronological(project, snapshots):
    table = snapshots.sample(frac=1, random_state=0)
    folds = project.run(table, {"split.by_date": "month", "split.test_size": 0.25}).folds
    assert table.month[folds == TEST].min() > table.month[folds != TEST].max()
    assert project.findings["split"]["customers_on_both_sides"] == 300
    is_training = folds != TEST
    sample = to_training_set(table[["x0", "churn"]][is_training])[0].sample
    splitter, months = FoldSplitter(sample, folds[is_training]), table.month[is_training]
    assert len(splitter.find_usable_folds()) == 5
    for fold in splitter.find_usable_folds():
        assert months[splitter.get_training_mask(fold)].max() < months[splitter.folds == fold].min()


def test_rows_outside_the_sample_train_the_final_model(project, monkeypatch):
    unsampled_model = project.run(make_dataset(6000), {"train.C": 1, "train.rules": 0}).model
    monkeypatch.setattr(splitting, "SAMPLE_CELLS", 5000)
    sampled_model = project.run_stages("split", "train", "evaluate").model
    assert project.findings["split"]["sampled_rows"] < 1200
    assert sampled_model.training_rows == 4800
    assert sampled_model.coefficients == pytest.approx(unsampled_model.coefficients, abs=1e-9)


def test_sample_contains_all_or_none_of_a_customers_rows(monkeypatch):
    monkeypatch.setattr(splitting, "SAMPLE_CELLS", 3000)
    customer = np.random.default_rng(0).permutation(np.repeat(np.arange(1000), 4))
    folds = splitting.assign_folds(splitting.SplitInput(customer % 2, customer, None, 3), SplitParams())
    assert (folds == splitting.UNSAMPLED).any()
    assert pd.Series(folds).groupby(customer).nunique().max() == 1
