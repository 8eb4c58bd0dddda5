"""The search for spline terms and pairwise interactions, on synthetic data with known effects."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from support import SAMPLE, add_labels, fit_model, make_dataset, to_training_set

from churnlab import synthetic
from churnlab.core.config import TrainParams
from churnlab.data.row_batch import RowBatch
from churnlab.model import term_selection
from churnlab.model.fitting import train_model
from churnlab.model.model import Model
from churnlab.model.term_selection import TermSelection
from churnlab.model.training_set import TrainingSet
from churnlab.persistence.model_file import read_model

SLOPES = (0.8, -0.6, 0, 0, 0, 0)


def get_shape_columns(model):
    return {shape.columns for shape in model.shapes}


def to_batch(table):
    return to_training_set(table)[0].sample


def compute_nonlinear_effect(table):
    return np.sin(2 * table.x2) + 0.8 * np.tanh(table.x3) * table.x4


@pytest.fixture(scope="module")
def sample():
    table = pd.read_csv(SAMPLE, keep_default_na=False, na_values=[""]).drop(columns="customer_id")
    return table.assign(churn=table.churn == "Yes")


@pytest.fixture(scope="module")
def nonlinear_model():
    return fit_model(make_dataset(12_000, slopes=SLOPES, extra=compute_nonlinear_effect))


def test_spline_term_and_smooth_interaction_are_recovered(nonlinear_model):
    test_table = make_dataset(5000, seed=1, slopes=SLOPES, extra=compute_nonlinear_effect)
    true_log_odds = 0.8 * test_table.x0 - 0.6 * test_table.x1 - 1 + compute_nonlinear_effect(test_table)
    assert {("x2",), ("x3", "x4")} <= get_shape_columns(nonlinear_model)
    assert len(nonlinear_model.shapes) <= 3
    assert np.abs(nonlinear_model.predict_log_odds(to_batch(test_table)) - true_log_odds).mean() < 0.15
    assert np.abs(compute_nonlinear_effect(test_table)).mean() > 4 * 0.15


def test_spline_term_and_interaction_of_the_generator_are_recovered():
    table = synthetic.generate_customers(20_000, seed=5).drop(columns="customer_id").eval("churn = churn == 'Yes'")
    model = fit_model(table)
    assert {("tenure_months",), ("monthly_charge", "support_calls")} <= get_shape_columns(model)
    true_log_odds = synthetic.compute_true_log_odds(table.fillna({"satisfaction": 3}), linear=False)
    error = np.abs(model.predict_log_odds(to_batch(table)) - true_log_odds).mean()
    linear_error = np.abs(fit_model(table, rules=0).predict_log_odds(to_batch(table)) - true_log_odds).mean()
    assert error < linear_error / 2


def test_step_function_is_not_smoothed():
    model = fit_model(make_dataset(8000, slopes=(0.5, 0), extra=lambda table: 3 * (table.x1 > 0.37)))
    below, above = model.predict_log_odds(RowBatch(2, {"x0": np.zeros(2), "x1": np.array([0.3, 0.44])}))
    assert above - below == pytest.approx(3, abs=0.4)


def test_numeric_code_gets_an_effect_for_each_value():
    random = np.random.default_rng(0)
    table, effects = pd.DataFrame({"branch": random.integers(0, 25, 20_000)}), random.normal(0, 1, 25)
    model = fit_model(add_labels(table, effects[table.branch] - 1, random))
    assert np.abs(model.predict_log_odds(RowBatch(25, {"branch": np.arange(25.0)})) - effects + 1).mean() < 0.1


def test_predictions_are_constant_beyond_the_training_range(nonlinear_model):
    extreme_values = {f"x{index}": np.array([10.0, 1e9]) for index in range(6)}
    assert np.ptp(nonlinear_model.predict_log_odds(RowBatch(2, extreme_values))) == 0


def test_contributions_sum_to_the_log_odds_and_the_model_round_trips(nonlinear_model, tmp_path):
    table = make_dataset(300, seed=2, slopes=SLOPES)
    table.loc[::7, "x3"] = table.loc[::5, "x4"] = np.nan
    batch = to_batch(table)
    assert nonlinear_model.compute_contributions(batch).sum(axis=0) + nonlinear_model.baseline == pytest.approx(
        nonlinear_model.predict_log_odds(batch), abs=1e-12
    )
    nonlinear_model.save(tmp_path / "model.json")
    assert read_model(tmp_path / "model.json", Model) == nonlinear_model


@pytest.mark.slow
def test_shuffled_labels_give_no_shapes_and_chance_level_auc(project, sample):
    shuffles = [sample.assign(churn=np.random.default_rng(seed).permutation(sample.churn)) for seed in range(20)]
    assert sum(bool(fit_model(table).shapes) for table in shuffles) <= 1
    for table in shuffles[:3]:
        assert project.run(table).findings["cv"]["roc_auc"] == pytest.approx(0.5, abs=0.04)


def test_linear_effects_give_no_interactions():
    models = [fit_model(make_dataset(3000, seed, slopes=SLOPES)) for seed in range(20)]
    assert sum(any(shape.is_interaction for shape in model.shapes) for model in models) <= 1


@pytest.mark.slow
def test_repeated_rows_of_a_customer_add_no_evidence():
    def select_shapes(seed, has_customer_ids):
        training_set, _ = to_training_set(make_dataset(400, seed, slopes=SLOPES).loc[np.arange(400).repeat(12)])
        batch = training_set.sample
        customer = np.arange(400).repeat(12) if has_customer_ids else batch.customer
        training_set = TrainingSet.from_batch(RowBatch(batch.size, batch.columns, batch.label, customer))
        return train_model(
            training_set, to_training_set(make_dataset(400, seed, slopes=SLOPES))[1], TrainParams()
        ).model.shapes

    assert sum(bool(select_shapes(seed, True)) for seed in range(10)) <= 1
    assert select_shapes(0, False)


@pytest.mark.slow
def test_probabilities_are_calibrated_under_class_imbalance():
    def make_imbalanced_dataset(row_count, seed):
        return make_dataset(row_count, seed, slopes=SLOPES, extra=lambda table: compute_nonlinear_effect(table) - 5)

    model, test_table = fit_model(make_imbalanced_dataset(100_000, 0)), make_imbalanced_dataset(400_000, 1)
    probability = model.predict_probability(to_batch(test_table))
    is_top = probability > np.quantile(probability, 0.95)
    assert test_table.churn.mean() < 0.01
    assert ("x2",) in get_shape_columns(model)
    assert probability.mean() == pytest.approx(test_table.churn.mean(), rel=0.1)
    assert probability[is_top].mean() == pytest.approx(test_table.churn[is_top].mean(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"solver": "gd"}, {"solver": "liblinear"}, {"C": 1.0}, {"C": np.inf}], ids=str)
def test_shapes_and_loss_do_not_depend_on_solver_or_c(sample, settings):
    default_model, other_model, batch = fit_model(sample), fit_model(sample, **settings), to_batch(sample)
    assert [shape.table for shape in other_model.shapes] == [shape.table for shape in default_model.shapes] != []
    losses = [log_loss(batch.label, model.predict_probability(batch)) for model in (default_model, other_model)]
    assert losses[1] == pytest.approx(losses[0], abs=0.003)


def test_c_shrinks_linear_terms_but_not_spline_terms():
    table = make_dataset(6000, slopes=(0.8, 0), extra=lambda table: np.cos(2 * table.x1))

    def fit_per_unit_coefficients(C):
        return {row.term: row.per_unit for row in fit_model(table, C=C).build_coefficient_table()}

    weakly_penalized, strongly_penalized = fit_per_unit_coefficients(10.0), fit_per_unit_coefficients(0.002)
    assert strongly_penalized["x0"] < 0.8 * weakly_penalized["x0"]
    assert strongly_penalized["x1 (curve)"] == pytest.approx(weakly_penalized["x1 (curve)"], rel=0.1)


def test_train_rules_limits_the_shape_count(sample):
    assert [len(fit_model(sample, rules=limit).shapes) for limit in (0, 1, 2)] == [0, 1, 2]


def test_each_fold_runs_a_separate_search(project, monkeypatch):
    sizes = []

    def record_sample_size(features, training_set, max_term_count):
        sizes.append(training_set.sample.size)
        return TermSelection([], None)

    monkeypatch.setattr("churnlab.model.fitting.select_terms", record_sample_size)
    project.run(make_dataset(1000), through="train")
    assert sorted(sizes) == [640] * 5 + [800]


@pytest.mark.parametrize("seed", range(12))
def test_degenerate_columns_give_finite_log_odds(seed):
    random = np.random.default_rng(seed)
    row_count = int(random.choice([12, 60, 1500]))
    amount = random.lognormal(0, 3, row_count)
    table = pd.DataFrame(
        {
            "amount": amount,
            "copy": amount,
            "mostly_zero": np.where(random.random(row_count) < 0.995, 0, amount),
            "mostly_missing": np.where(random.random(row_count) < 0.9, np.nan, amount),
            "constant": 1.0,
            "huge": 1e15 + random.integers(0, 3, row_count),
            "plan": random.choice(list("ABC"), row_count, p=[0.97, 0.02, 0.01]),
        }
    )
    ranks = np.argsort(np.argsort(amount))
    table["churn"] = (ranks % (row_count // 2) < row_count // 6).astype(int)  # The label has no noise.
    assert np.isfinite(fit_model(table).predict_log_odds(to_batch(table))).all()


@pytest.mark.parametrize("C", [100, float("inf")])
def test_gradient_descent_fits_shapes_under_a_weak_penalty(C):
    table = make_dataset(1500, slopes=SLOPES, extra=compute_nonlinear_effect)
    batch = to_batch(table)
    gd_probability, newton_probability = (
        fit_model(table, C=C, solver=solver).predict_probability(batch) for solver in ("gd", "newton")
    )
    assert log_loss(table.churn, gd_probability) < log_loss(table.churn, newton_probability) + 0.003


def test_search_is_cached_for_the_same_rows(monkeypatch):
    search = Mock(wraps=term_selection._search_terms)
    monkeypatch.setattr(term_selection, "_SEARCH_CACHE", {})
    monkeypatch.setattr(term_selection, "_search_terms", search)
    table = make_dataset(2000, slopes=SLOPES, extra=compute_nonlinear_effect)
    models = [fit_model(table, C=0.1), fit_model(table, C=3, solver="lbfgs"), fit_model(table, C=0.1)]
    assert search.call_count == 1
    assert models[0] == models[2]
    assert models[0].shapes
    fit_model(table.assign(churn=table.churn.mask(table.index == 7, 1 - table.churn)))
    fit_model(table.assign(x2=table.x2.to_numpy()[::-1]))
    assert search.call_count == 3


def test_shapes_are_selected_above_the_searched_column_limit():
    def make_wide_dataset(seed):
        return make_dataset(8000, seed, slopes=(0.8, -0.6, 0.3, 0.3, 0.3, *[0.08] * 65), extra=compute_nonlinear_effect)

    table, test_table = make_wide_dataset(0), make_wide_dataset(1)
    model, linear_model = fit_model(table), fit_model(table, rules=0)
    assert {("x2",), ("x3", "x4")} <= get_shape_columns(model)
    loss = log_loss(test_table.churn, model.predict_probability(to_batch(test_table)))
    linear_loss = log_loss(test_table.churn, linear_model.predict_probability(to_batch(test_table)))
    assert loss < linear_loss - 0.03


@pytest.mark.slow
def test_auto_c_accounts_for_shapes_in_a_wide_table():
    """The shapes explain all of the signal, so the smallest C is the best."""
    excess_losses = []
    for seed in (0, 2, 4):
        table, test_table = (
            make_dataset(1600, table_seed, (1, *[0] * 449)).eval("x1 = x0") for table_seed in (seed, seed + 1)
        )
        losses = [
            log_loss(test_table.churn, fit_model(table, C=C).predict_probability(to_batch(test_table)))
            for C in ("auto", 1e-4)
        ]
        excess_losses.append(losses[0] - losses[1])
    assert np.mean(excess_losses) < 0.005
