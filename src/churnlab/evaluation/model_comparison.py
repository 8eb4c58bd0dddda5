"""Rank experiments by cross-validated log loss, and test each against the best with a corrected paired t-test."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import comb, inf, sqrt
from statistics import fmean

import numpy as np
from scipy.special import stdtr, stdtrit

from churnlab.core.config import Settings
from churnlab.data.row_batch import Array

SIGNIFICANCE_LEVEL = 0.05  # the conventional family-wise rate of calling any of several equal models worse
MIN_LOSS_GAP = 0.001  # in log loss; heuristic: a smaller gap has no practical value, even if it is significant
MIN_STANDARD_ERROR = 1e-300  # avoids division by zero when the gap is identical in every fold

# Heuristic limits within which a simpler model is recommended instead of the best.
MAX_SIMPLER_TERM_SHARE = 0.75  # of the best model's terms
MIN_SIMPLER_TERM_REDUCTION = 3
MAX_SIMPLER_LOSS_GAP = 0.002

SPLIT_PARAMS = "split.seed", "split.test_size"  # these params change which rows are held out, but not the model


class ComparisonStatus(StrEnum):
    """How a model compares with the best of its group. The values appear in `churnlab compare`."""

    BEST = "best"
    NOT_DISTINGUISHABLE = "not distinguishable"
    WORSE = "worse"
    NO_COMPETITOR = "no rival"


@dataclass(frozen=True, eq=False)
class Experiment:
    """The params and cross-validation results of one run."""

    name: str
    revision: str
    apply_command: str  # the command that applies it to the workspace
    settings: Settings
    fingerprint: str  # of the data and the folds
    fold_losses: list[float]
    part_losses: list[list[float]]  # of equal subsets of each fold; shape (folds, subsets)
    roc_auc: float | None
    term_count: int
    C: float
    data_hash: str = ""  # the table's SHA-256
    has_other_table: bool = False  # whether its table differs from the workspace's
    has_other_code: bool = False  # whether its code differs from the workspace's
    is_committed: bool = False

    @property
    def loss(self) -> float:
        return float(np.mean(self.fold_losses))


type ModelRuns = list[Experiment]  # the runs of one model on different splits; the first represents it


@dataclass(frozen=True)
class LeaderboardEntry:
    """One model's result within its group."""

    runs: ModelRuns
    loss: float  # the mean over the group's splits
    gap: float  # to the best model's loss
    margin: float  # the gap above which the model is significantly worse
    p_value: float  # Bonferroni-corrected for the number of pairs
    status: ComparisonStatus

    @property
    def experiment(self) -> Experiment:
        return self.runs[0]

    @property
    def loss_range(self) -> tuple[float, float]:
        """The minimum and maximum loss over the runs."""
        losses = [run.loss for run in self.runs]
        return min(losses), max(losses)


@dataclass(frozen=True)
class ComparisonGroup:
    """Models that were evaluated on the same data and folds, best first."""

    entries: list[LeaderboardEntry]

    @property
    def experiments(self) -> list[Experiment]:
        return [entry.experiment for entry in self.entries]

    @property
    def recommended(self) -> LeaderboardEntry:
        """The best model, unless another has far fewer terms and practically the same loss."""
        best = self.entries[0]
        term_count = best.experiment.term_count
        max_term_count = min(MAX_SIMPLER_TERM_SHARE * term_count, term_count - MIN_SIMPLER_TERM_REDUCTION)
        simpler = [
            entry
            for entry in self.entries
            if entry.status is not ComparisonStatus.WORSE
            and entry.gap <= MAX_SIMPLER_LOSS_GAP
            and entry.experiment.term_count <= max_term_count
        ]
        return min(simpler, key=lambda entry: entry.experiment.term_count, default=best)


def rank_experiments(experiments: Sequence[Experiment]) -> list[ComparisonGroup]:
    """Return ranked groups of comparable models, ordered by each group's first position in `experiments`.

    Runs that differ only in SPLIT_PARAMS count as one model, which the earliest of them represents.
    """
    models, groups = _group_runs_by_model(experiments), []
    while models:
        reference = min(models, key=lambda runs: (-len(runs), fmean(run.loss for run in runs)))
        fingerprints = {run.fingerprint for run in reference}
        members = [runs for runs in models if any(run.fingerprint in fingerprints for run in runs)]
        groups.append(_rank_group(members, reference))
        models = [runs for runs in models if runs not in members]
    return sorted(groups, key=lambda group: min(map(experiments.index, group.experiments)))


def find_differing_params(experiments: Sequence[Experiment]) -> list[str]:
    """Return the keys of the params whose value is not the same in all `experiments`."""
    keys = dict.fromkeys(key for experiment in experiments for key in experiment.settings)
    first = experiments[0].settings
    return [key for key in keys if any(other.settings.get(key) != first.get(key) for other in experiments)]


def _group_runs_by_model(experiments: Sequence[Experiment]) -> list[ModelRuns]:
    def is_resplit(first: Experiment, second: Experiment) -> bool:
        keys = set(find_differing_params([first, second]))
        return first.data_hash == second.data_hash and bool(keys) and keys <= set(SPLIT_PARAMS)

    models: list[ModelRuns] = []
    for experiment in experiments:
        matching_runs = next((runs for runs in models if all(is_resplit(experiment, run) for run in runs)), None)
        if matching_runs is None:
            models.append([experiment])
        else:
            matching_runs.append(experiment)
    return models


def _rank_group(models: list[ModelRuns], reference: ModelRuns) -> ComparisonGroup:
    """Rank `models` by the reference's mean loss plus their mean gap to it on the splits that they share.

    `reference` is the best of the models with the most splits, since a poor model's gap varies more between splits.
    """

    def estimate_loss(runs: ModelRuns) -> float:
        gap = fmean(run.loss - reference_run.loss for run, reference_run in _pair_by_split(runs, reference))
        return fmean(run.loss for run in reference) + gap

    best_runs, *others = sorted(
        models, key=lambda runs: (round(estimate_loss(runs), 9), not runs[0].is_committed, runs[0].name)
    )
    best = LeaderboardEntry(
        best_runs,
        estimate_loss(best_runs),
        0.0,
        0.0,
        1.0,
        ComparisonStatus.BEST if others else ComparisonStatus.NO_COMPETITOR,
    )
    pair_count = comb(len(models), 2)
    return ComparisonGroup(
        [best, *(_compare_with_best(runs, estimate_loss(runs), best, pair_count) for runs in others)]
    )


def _pair_by_split(first_runs: ModelRuns, second_runs: ModelRuns) -> list[tuple[Experiment, Experiment]]:
    """Return a pair of runs for each split on which both models were evaluated."""
    first, second = ({run.fingerprint: run for run in runs} for runs in (first_runs, second_runs))
    return [(first[fingerprint], second[fingerprint]) for fingerprint in first if fingerprint in second]


def _compare_with_best(runs: ModelRuns, loss: float, best: LeaderboardEntry, pair_count: int) -> LeaderboardEntry:
    """Return a model's entry, from Nadeau and Bengio's corrected resampled t-test against `best`.

    The best model was selected on the same results, so the Bonferroni correction covers all `pair_count` pairs.
    """
    pairs, gap = _pair_by_split(runs, best.runs), max(loss - best.loss, 0)
    margin, p_value = inf, 1.0
    if pairs and (fold_count := min(len(run.fold_losses) for run, _ in pairs)) > 1:
        estimates = [
            _estimate_fold_variance(
                np.subtract(run.fold_losses, best_run.fold_losses), np.subtract(run.part_losses, best_run.part_losses)
            )
            for run, best_run in pairs
        ]
        # Further splits reuse the same rows, so they stabilise the variance but add no degrees of freedom.
        variance, degrees_of_freedom = np.mean(estimates, axis=0)
        # Folds share training rows, which adds (test rows / training rows) to the usual 1 / folds.
        variance_factor = 1 / (fold_count * len(pairs)) + 1 / (fold_count - 1)
        standard_error = sqrt(variance_factor * variance) or MIN_STANDARD_ERROR
        critical_t = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2 / pair_count)
        margin = max(float(critical_t * standard_error), MIN_LOSS_GAP)
        p_value = min(1.0, float(2 * pair_count * stdtr(degrees_of_freedom, -gap / standard_error)))
    return LeaderboardEntry(
        runs,
        loss,
        gap,
        margin,
        p_value,
        ComparisonStatus.WORSE if gap > margin else ComparisonStatus.NOT_DISTINGUISHABLE,
    )


def _estimate_fold_variance(fold_gaps: Array, subset_gaps: Array) -> tuple[float, float]:
    """Return the variance of a fold's loss gap, and its degrees of freedom by Satterthwaite's approximation.

    `fold_gaps` has shape (folds,) and `subset_gaps` (folds, subsets). Five folds alone give four degrees of freedom,
    too few to distinguish even a useless model from the best of two dozen. But most of the variance is the sampling
    variance of the held-out rows, which the subsets estimate well. Only the remainder rests on four degrees.
    """
    fold_count, subset_count = subset_gaps.shape
    between_variance = float(fold_gaps.var(ddof=1))
    within_variance = float(subset_gaps.var(axis=1, ddof=1).mean()) / subset_count if subset_count > 1 else 0.0
    if not within_variance:
        return between_variance, fold_count - 1
    variance = max(between_variance, within_variance)
    within_share = within_variance / variance
    degrees_of_freedom = 1 / (
        within_share**2 / (fold_count * (subset_count - 1)) + (1 - within_share) ** 2 / (fold_count - 1)
    )
    return variance, degrees_of_freedom
