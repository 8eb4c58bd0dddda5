"""Classification metrics of held-out predictions, their 95% confidence intervals, and tests of proportions."""

from dataclasses import astuple, dataclass
from functools import cached_property
from math import erfc, sqrt

import numpy as np

from churnlab.data.ranking import Ranking, compute_midpoints
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.evaluation.explanation import ChurnCount
from churnlab.evaluation.findings import (
    Z95,
    ClassificationMetrics,
    ClassificationReport,
    ClassMetrics,
    Interval,
    MetricIntervals,
)
from churnlab.model.loss import compute_log_losses, logit, sigmoid

Z_ONE_SIDED_95 = 1.645  # the standard normal quantile for a one-sided test at 5%
STRICT_Z = 3  # two-sided p = 0.003, for a test that is one of many
# Relative to the minority class's rate. Heuristic: churn varies by nearly as much from one period to the next.
RATE_TOLERANCE = 0.25
MIN_DELONG_CLASS_SIZE = 10  # heuristic: with fewer rows in the minority class, DeLong's variance is too noisy

MAX_SUBSETS_PER_FOLD = 8  # five folds then give a comparison 5 × 7 = 35 degrees of freedom; more add little
MIN_SUBSET_SIZE = 2 * MIN_GROUP_SIZE  # customers; a subset's loss is committed to git and must describe no individual


def compute_p_value(z: float) -> float:
    """Return the two-sided p-value of a standard normal statistic."""
    return erfc(abs(z) / sqrt(2))


def divide_or_zero(numerator: float, denominator: float) -> float:
    """Return the quotient, or 0 if `denominator` is 0."""
    return numerator / denominator if denominator else 0.0


def is_within_tolerance(observed: float, expected: float) -> bool:
    """Return whether two rates differ by at most RATE_TOLERANCE × the observed minority class's rate."""
    return abs(observed - expected) <= RATE_TOLERANCE * min(observed, 1 - observed)


def is_rate_different(observed: float, expected: float, sample_size: float) -> bool:
    """Return whether `observed` differs from `expected` by over STRICT_Z standard errors and beyond the tolerance."""
    is_insignificant = abs(observed - expected) <= STRICT_Z * sqrt(expected * (1 - expected) / sample_size)
    return not (is_insignificant or is_within_tolerance(observed, expected))


def have_similar_rates(first: ChurnCount, second: ChurnCount, critical_z: float = Z95) -> bool:
    """Return whether the statistic of a pooled two-proportion z-test is at most `critical_z`."""
    pooled = (first.leavers + second.leavers) / (first.rows + second.rows)
    standard_error = sqrt(pooled * (1 - pooled) * (1 / first.rows + 1 / second.rows))
    return abs(first.rate - second.rate) <= critical_z * standard_error


def compute_wilson_interval(proportion: float, sample_size: float) -> Interval:
    """Return Wilson's interval (p + k/2 ± √(k p (1 − p) + k²/4)) / (1 + k), where k = Z95² / `sample_size`."""
    if not sample_size:
        return 0.0, 1.0
    k = Z95**2 / sample_size
    center = proportion + k / 2
    margin = sqrt(k * proportion * (1 - proportion) + k**2 / 4)
    return max(0.0, (center - margin) / (1 + k)), min(1.0, (center + margin) / (1 + k))


@dataclass(frozen=True)
class HeldOutPredictions:
    """Labelled rows and their predicted log-odds."""

    batch: RowBatch
    log_odds: Array  # shape (rows,)

    @property
    def label(self) -> Array:
        return self.batch.label

    @cached_property
    def probability(self) -> Array:
        return sigmoid(self.log_odds)

    @cached_property
    def losses(self) -> Array:
        """The log loss of each row."""
        return compute_log_losses(self.log_odds, self.label)

    @property
    def squared_errors(self) -> Array:
        return (self.probability - self.label) ** 2

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.label, self.probability)

    @property
    def expected_auc(self) -> float:
        """The AUC under perfect calibration, where each row churns with exactly its predicted probability."""
        positives = self.ranking.accumulate(self.probability)
        negatives = self.ranking.row_counts - positives
        return float(np.diff(negatives, prepend=0) @ compute_midpoints(positives) / (positives[-1] * negatives[-1]))

    def take(self, selection: Array) -> HeldOutPredictions:
        """Return the rows in `selection`, which is a mask or an array of indices."""
        return HeldOutPredictions(self.batch.take(selection), self.log_odds[selection])

    def compute_baseline_losses(self, rate: float) -> Array:
        """Return each row's log loss under the constant prediction `rate`."""
        loss_by_label = compute_log_losses(np.full(2, logit(rate)), np.array([0, 1]))
        return loss_by_label.take(self.label)

    def compute_confusion_matrix(self, threshold: float) -> Array:
        """Return counts of shape (2, 2), indexed by [actual label, predicted label]."""
        is_flagged = self.probability >= threshold
        return np.bincount(2 * self.label + is_flagged, minlength=4).reshape(2, 2)

    def compute_standard_error(self, values: Array) -> float:
        """Return the standard error of the mean of `values`, of shape (rows,): std × √(design effect / (rows − 1))."""
        design_effect = self.batch.compute_design_effect(values - values.mean())
        return float(values.std() * sqrt(design_effect / max(len(values) - 1, 1)))


def compute_classification_report(confusion_matrix: Array) -> ClassificationReport:
    """Return the metrics of both classes, from counts indexed by [actual label, predicted label]."""
    return ClassificationReport(
        stay=_compute_class_metrics(confusion_matrix, 0), churn=_compute_class_metrics(confusion_matrix, 1)
    )


def _compute_class_metrics(confusion_matrix: Array, label: int) -> ClassMetrics:
    correct_count = int(confusion_matrix[label, label])
    actual_count = int(confusion_matrix[label].sum())
    predicted_count = int(confusion_matrix[:, label].sum())
    return ClassMetrics(
        precision=divide_or_zero(correct_count, predicted_count),
        recall=divide_or_zero(correct_count, actual_count),
        f1=divide_or_zero(2 * correct_count, actual_count + predicted_count),
        jaccard=divide_or_zero(correct_count, actual_count + predicted_count - correct_count),
        support=actual_count,
    )


def compute_metrics(predictions: HeldOutPredictions, threshold: float, base_rate: float) -> ClassificationMetrics:
    """Return all metrics. `base_rate` is the training set's churn rate, which the baseline predicts for every row."""
    confusion_matrix = predictions.compute_confusion_matrix(threshold)
    classes = compute_classification_report(confusion_matrix)
    return ClassificationMetrics(
        log_loss=float(predictions.losses.mean()),
        base_rate_log_loss=float(predictions.compute_baseline_losses(base_rate).mean()),
        roc_auc=predictions.ranking.compute_roc_auc(),
        average_precision=predictions.ranking.compute_average_precision(),
        brier=float(predictions.squared_errors.mean()),
        accuracy=float(confusion_matrix.trace() / confusion_matrix.sum()),
        f1=classes.churn.f1,
        jaccard_stay=classes.stay.jaccard,
        jaccard_churn=classes.churn.jaccard,
    )


def compute_cv_metrics(
    folds: list[HeldOutPredictions], thresholds: list[float], base_rate: float
) -> ClassificationMetrics:
    """Return each metric's mean over `folds`. A fold with one class has no AUC, and counts only for other metrics."""
    fold_metrics = [
        astuple(compute_metrics(fold, threshold, base_rate)) for fold, threshold in zip(folds, thresholds, strict=True)
    ]
    return ClassificationMetrics(*(_compute_nan_mean(values) for values in np.array(fold_metrics).T))


def _compute_nan_mean(values: Array) -> float:
    """Return `np.nanmean(values)` without its warning when every value is NaN."""
    present = values[~np.isnan(values)]
    return float(present.mean()) if present.size else np.nan


def compute_metric_intervals(
    predictions: HeldOutPredictions, threshold: float, for_next_period: bool = False
) -> MetricIntervals:
    """Return the 95% interval of each metric, widened by the design effect if customers have several rows.

    With `for_next_period`, the AUC's is a prediction interval. The next period's AUC is as noisy as this one's, so
    their difference has twice the variance.
    """
    batch = predictions.batch
    is_positive = predictions.label == 1
    is_flagged = predictions.probability >= threshold
    is_correct = is_positive == is_flagged
    # A class's Jaccard index is the accuracy on the rows whose actual or predicted label is that class.
    jaccard_low, jaccard_high = compute_proportion_interval(batch, is_correct, is_positive | is_flagged)
    effective_positives = float(is_positive.sum() / batch.compute_design_effect(is_positive - is_positive.mean()))
    return MetricIntervals(
        log_loss=_compute_loss_interval(predictions, predictions.losses),
        roc_auc=compute_auc_interval(predictions, variance_factor=2 if for_next_period else 1),
        average_precision=compute_wilson_interval(predictions.ranking.compute_average_precision(), effective_positives),
        brier=_compute_loss_interval(predictions, predictions.squared_errors),
        accuracy=compute_proportion_interval(batch, is_correct, np.ones_like(is_correct)),
        f1=(_convert_jaccard_to_f1(jaccard_low), _convert_jaccard_to_f1(jaccard_high)),
        jaccard_stay=compute_proportion_interval(batch, is_correct, ~is_positive | ~is_flagged),
        jaccard_churn=(jaccard_low, jaccard_high),
    )


def compute_proportion_interval(batch: RowBatch, is_success: Array, is_included: Array) -> Interval:
    """Return Wilson's interval for the share of `is_success` among `is_included`, both masks of shape (rows,).

    The sample size is divided by the design effect, since the rows of one customer are correlated.
    """
    row_count = int(np.count_nonzero(is_included))
    proportion = divide_or_zero(int(np.count_nonzero(is_success & is_included)), row_count)
    design_effect = batch.compute_design_effect((is_success - proportion) * is_included) if batch.customer.size else 1
    return compute_wilson_interval(proportion, row_count / design_effect)


def _convert_jaccard_to_f1(jaccard: float) -> float:
    return 2 * jaccard / (1 + jaccard)


def _compute_loss_interval(predictions: HeldOutPredictions, losses: Array) -> Interval:
    mean = float(losses.mean())
    margin = Z95 * predictions.compute_standard_error(losses)
    return max(0.0, mean - margin), mean + margin


def compute_auc_interval(predictions: HeldOutPredictions, variance_factor: int = 1) -> Interval:
    """Return the AUC's 95% interval from `variance_factor` × DeLong's variance, on the logit scale to stay in (0, 1).

    The variance is that of the mean of the influence function, whose value for a row is
    (the share of the opposite class against which it is ranked correctly − AUC) / the prevalence of its class.
    """
    ranking = predictions.ranking
    auc = ranking.compute_roc_auc()
    minority_class_size = float(min(ranking.positive_counts[-1], ranking.negative_counts[-1]))
    if minority_class_size < MIN_DELONG_CLASS_SIZE or not 0 < auc < 1:
        return compute_wilson_interval(auc, minority_class_size / variance_factor)
    churn_rate = float(predictions.label.mean())
    # These arrays have shape (distinct probabilities,).
    negatives_below = 1 - compute_midpoints(ranking.negative_counts) / ranking.negative_counts[-1]
    positives_above = compute_midpoints(ranking.positive_counts) / ranking.positive_counts[-1]
    positive_influence = (negatives_below - auc) / churn_rate
    negative_influence = (positives_above - auc) / (1 - churn_rate)
    tie_counts = np.diff(ranking.row_counts, prepend=0)

    influence = np.empty(predictions.batch.size)
    influence[ranking.order] = np.where(
        predictions.label[ranking.order], positive_influence.repeat(tie_counts), negative_influence.repeat(tie_counts)
    )
    standard_error = sqrt(variance_factor) * predictions.compute_standard_error(influence)
    margin = Z95 * standard_error / (auc * (1 - auc))  # the delta method: the logit's derivative is 1 / (p (1 − p))
    low, high = sigmoid(logit(auc) + np.array([-margin, margin])).tolist()
    return low, high


def compute_subset_losses(folds: list[HeldOutPredictions]) -> list[list[float]]:
    """Return the mean log loss of equal subsets of each fold, of shape (folds, subsets).

    Model comparison estimates the sampling variance from them.
    """
    fold_ranks = [_rank_sampling_units(fold) for fold in folds]
    min_customer_count = min(int(ranks.max()) + 1 for ranks in fold_ranks)
    subset_count = np.clip(min_customer_count // MIN_SUBSET_SIZE, 1, MAX_SUBSETS_PER_FOLD)
    losses = []
    for fold, ranks in zip(folds, fold_ranks, strict=True):
        subsets = ranks % subset_count
        losses.append((np.bincount(subsets, fold.losses) / np.bincount(subsets)).tolist())
    return losses


def _rank_sampling_units(fold: HeldOutPredictions) -> Array:
    """Return each row's rank, from 0, for round-robin assignment: grouped by customer, or else stratified by label.

    This mirrors how the rows were assigned to folds.
    """
    if fold.batch.customer.size:
        _, ranks = np.unique(fold.batch.customer, return_inverse=True)
        return ranks
    return fold.label.argsort(kind="stable").argsort()
