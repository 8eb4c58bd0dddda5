"""Ranking of experiments, and the significance test against the best."""

from dataclasses import replace

import numpy as np
import pytest
from support import SAMPLE, get_public_path

from churnlab.evaluation.model_comparison import Experiment, rank_experiments


def make_experiment(name, subset_losses, term_count=5, C=1.0, fingerprint="same"):
    fold_losses = np.mean(subset_losses, axis=1).tolist()
    return Experiment(name, "", "", {}, fingerprint, fold_losses, subset_losses, 0.8, term_count, C)


def read_experiment(project, name):
    return make_experiment(name, project.read_json("reports/cross_validation.json")["part_losses"])


def get_statuses(experiments):
    (group,) = rank_experiments(experiments)
    return {entry.experiment.name: entry.status for entry in group.entries}


@pytest.mark.slow
def test_two_solvers_at_the_same_optimum_are_not_distinguishable(project):
    newton = read_experiment(project.run(SAMPLE, {"train.C": 1}), "newton")
    lbfgs = read_experiment(project.set({"train.solver": "lbfgs"}).run_stages("train", "evaluate"), "lbfgs")
    assert set(get_statuses([newton, lbfgs]).values()) == {"best", "not distinguishable"}


@pytest.mark.slow
def test_linear_model_is_worse_on_the_bank_table(project):
    default = read_experiment(project.run(get_public_path("bank-churn.csv"), {"data.target": "Exited"}), "default")
    linear = read_experiment(project.set({"train.rules": 0}).run_stages("train", "evaluate"), "linear")
    assert get_statuses([default, linear]) == {"default": "best", "linear": "worse"}


@pytest.mark.slow
def test_family_wise_error_rate_of_equal_models_is_at_most_5_percent():
    random = np.random.default_rng(0)

    def simulate_sweep():
        shared_losses = 0.45 + random.normal(0, 0.05, (5, 8))
        sampling_noise = random.normal(0, 0.02, (24, 5, 8))
        training_noise = random.normal(0, 0.005, (24, 5, 1))
        model_losses = shared_losses + sampling_noise + training_noise
        return get_statuses([make_experiment(str(index), losses) for index, losses in enumerate(model_losses)])

    assert np.mean(["worse" in simulate_sweep().values() for _ in range(400)]) <= 0.05


def test_much_simpler_model_with_a_negligible_gap_is_recommended():
    losses = np.random.default_rng(0).normal(0.45, 0.02, (5, 8))
    group, other_group = rank_experiments(
        [
            make_experiment("best", losses, term_count=9),
            make_experiment("negligible gap", losses + 0.0009, C=0.1),
            make_experiment("one term fewer", losses + 0.0001, term_count=8),
            make_experiment("simple but worse", losses + 0.002, term_count=1),
            make_experiment("other folds", losses - 0.1, fingerprint="other"),
        ]
    )
    assert group.recommended.experiment.name == "negligible gap"
    assert group.entries[-1].status == "worse"
    assert [entry.experiment.name for entry in other_group.entries] == ["other folds"]
    assert other_group.entries[0].status == "no rival"


def test_simpler_model_with_a_large_but_insignificant_gap_is_not_recommended():
    losses = np.random.default_rng(0).normal(0.45, 0.02, (5, 8))
    noisy_losses = losses + 0.006 + np.array([[0.05], [-0.05], [0], [0], [0]])
    (group,) = rank_experiments(
        [
            make_experiment("best", losses, term_count=30),
            make_experiment("one term fewer", losses + 1e-4, term_count=29),
            make_experiment("noisy", noisy_losses),
        ]
    )
    assert group.entries[-1].status == "not distinguishable"
    assert group.recommended.experiment.name == "best"


def test_runs_that_differ_only_in_the_split_are_one_entry():
    losses = np.random.default_rng(0).normal(0.45, 0.02, (3, 5, 8))
    runs = [
        replace(
            make_experiment(f"C{C}-{seed}", losses[seed] + C / 100, fingerprint=str(seed)),
            settings={"train.C": C, "split.seed": seed},
        )
        for seed in range(3)
        for C in (1, 2)
    ]
    (group,) = rank_experiments(runs)
    best, worse = group.entries
    assert [run.name for run in best.runs] == ["C1-0", "C1-1", "C1-2"]
    assert worse.status == "worse"
    means = losses.mean(axis=(1, 2)) + 0.01
    assert [best.loss, *best.loss_range, worse.gap] == pytest.approx([means.mean(), means.min(), means.max(), 0.01])
