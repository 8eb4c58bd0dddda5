"""Detectors for target leakage: columns that reveal the label, because they were filled in after the churn event.

Positives are churned customers. A pure group is a set of rows that nearly all belong to one class, and its recall is
the share of that class that it holds.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from churnlab.data import lexicon
from churnlab.data.name_matching import split_words
from churnlab.data.ranking import Ranking
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, CategoricalArray, ColumnValues
from churnlab.data.schema import ExclusionReason, ScreeningResult
from churnlab.screening.detectors import Detection, DetectorRegistry, detect_above, detect_at_least

# The univariate AUC from which a column is leakage. Heuristic: the more its type or name suggests leakage, the lower.
MIN_LEAKAGE_AUC = 0.985
MIN_DATE_AUC = 0.95
MIN_FLAG_AUC = 0.92
MIN_STATUS_AUC = 0.88
MIN_TARGET_NAME_AUC = 0.8
MAX_FLAG_CARDINALITY = 3  # yes, no and missing

# The recall from which a pure group is leakage. Heuristic: a legitimate predictor can have small pure groups.
MIN_VALUE_RECALL = 0.35
MIN_TAIL_RECALL = 0.45  # the tail of any strong numeric predictor is nearly pure
MIN_MISSINGNESS_RECALL = 0.25
MIN_PERFECT_GROUP_RECALL = 0.15  # a group without any negative; no legitimate predictor is that precise
MIN_TARGET_NAME_RECALL = 0.1
MIN_NEGATIVE_RECALL = 0.8  # for a pure group of negatives

MAX_IMPURITY, MAX_TAIL_IMPURITY = 0.01, 0.001  # heuristic: the share of a pure group in the other class
IMPURITY_MARGIN_Z = 2  # Poisson standard deviations, by which the count of the other class may exceed that share
MIN_PURITY_LOG_RATIO = -log(1e-6)  # a likelihood ratio of a million against chance, as many groups are tested
MIN_PRESENCE_LOG_RATIO = -log(0.01)  # p < 0.01, as one test runs for each column

# Heuristic, for a column such as `cancel_reason`: the rows with a value, their churn rate, and its lift.
MIN_PRESENT_COUNT, MIN_PRESENT_CHURN_RATE, MIN_PRESENT_LIFT = 20, 0.9, 1.5

STEM_LENGTH, MIN_STEM_LENGTH = 5, 4  # heuristic: `cance` matches `cancellation`; shorter words match by accident
BIN_COUNT = 20  # heuristic: enough quantile bins to capture a non-monotonic effect
MODE_SAMPLE_SIZE = 2_000  # time budget
INSPECTED_LEVEL_COUNT = 5  # heuristic: a status has few levels, and the most frequent come first


@dataclass(frozen=True)
class LeakageCandidate:
    """One column of a sample, with the 0/1 labels and the target's name. Equivalent levels of text are merged."""

    name: str
    values: ColumnValues
    is_date: bool
    label: Array
    target: str

    @cached_property
    def is_missing(self) -> Array:
        return self.values.is_level("") if isinstance(self.values, CategoricalArray) else np.isnan(self.values)

    @cached_property
    def is_named_after_target(self) -> bool:
        """Only the target's word for churn counts, if it has one: `Account Age` is unrelated to `Account Closed`."""
        target_words = split_words(self.target)
        words = list(filter(lexicon.CHURNED.matches, target_words)) or target_words
        words = [word for word in words if len(word) >= MIN_STEM_LENGTH and not lexicon.TARGET_STOP_WORD.matches(word)]
        stems = {word[:STEM_LENGTH] for word in words} | {"churn"}
        stems |= {stem[:MIN_STEM_LENGTH] for stem in stems if stem.endswith("e")}  # `Exited` gives `exit`
        return any(stem in "".join(split_words(self.name)) for stem in stems)

    @property
    def cardinality(self) -> int:
        return len(self.values.levels if isinstance(self.values, CategoricalArray) else np.unique(self.values))

    @property
    def minority_count(self) -> int:
        positive_count = int(self.label.sum())
        return min(positive_count, len(self.label) - positive_count)

    @cached_property
    def auc(self) -> float:
        """The best univariate ROC AUC: of the target-encoded levels or bins, or of the values in either direction."""
        if isinstance(self.values, CategoricalArray):
            return _compute_target_encoding_auc(self.values.codes.astype(np.intp), self.label)
        imputed = np.nan_to_num(self.values, nan=float(np.nanmedian(self.values)))
        rank_auc = Ranking(self.label, imputed).compute_roc_auc()
        binned_auc = _compute_target_encoding_auc(_assign_bins(self.values, self.is_missing), self.label)
        return max(binned_auc, rank_auc, 1 - rank_auc)


TARGET_LEAKAGE_DETECTORS = DetectorRegistry[LeakageCandidate]()
_register = TARGET_LEAKAGE_DETECTORS.register
LEAKAGE = ExclusionReason.TARGET_LEAKAGE
MISSINGNESS_DESCRIPTION = "a leak: whether it is blank tells who left"
STATUS_DESCRIPTION = "a leak: a status that nearly repeats the target (AUC {statistic:.2f})"


def detect_target_leakage(column: LeakageCandidate) -> ScreeningResult | None:
    """Return why `column` leaks the target, or None. Nothing is detected if the sample has a single class."""
    return TARGET_LEAKAGE_DETECTORS.run(column) if column.minority_count else None


@_register("named_presence", LEAKAGE, MISSINGNESS_DESCRIPTION)
def _detect_named_presence(column: LeakageCandidate) -> Detection | None:
    """The statistic is the churn rate of the rows with a value.

    A cancellation reason is often missing for positives too, and is sometimes given by customers who then stayed.
    """
    if not column.is_missing.any() or not (column.is_named_after_target or lexicon.CHURNED.matches(column.name)):
        return None
    present_labels = column.label[~column.is_missing]
    if len(present_labels) < MIN_PRESENT_COUNT:
        return None
    return detect_above(present_labels.mean(), max(MIN_PRESENT_CHURN_RATE, MIN_PRESENT_LIFT * column.label.mean()))


@_register("present_only_if_churned", LEAKAGE, MISSINGNESS_DESCRIPTION)
def _detect_present_only_if_churned(column: LeakageCandidate) -> Detection | None:
    """The statistic is −log of the probability that all rows with a value are positives by chance."""
    if not column.is_missing.any() or not (present_labels := column.label[~column.is_missing]).all():
        return None
    return detect_above(-len(present_labels) * log(column.label.mean()), MIN_PRESENCE_LOG_RATIO)


@_register("missingness_marks_churned", LEAKAGE, MISSINGNESS_DESCRIPTION)
def _detect_missingness_marks_churned(column: LeakageCandidate) -> Detection | None:
    """The statistic is the recall of the missing or the non-missing rows, as a pure group of positives."""
    if not column.is_missing.any():
        return None
    return _detect_pure_groups(column.is_missing, column.label, MIN_MISSINGNESS_RECALL)


@_register("missingness_marks_retained", LEAKAGE, MISSINGNESS_DESCRIPTION)
def _detect_missingness_marks_retained(column: LeakageCandidate) -> Detection | None:
    """The statistic is the recall of the missing or the non-missing rows, as a pure group of negatives."""
    if not column.is_missing.any():
        return None
    max_impurity = MAX_IMPURITY * float(column.label.mean())
    return detect_at_least(_compute_pure_recall(column.is_missing, 1 - column.label, max_impurity), MIN_NEGATIVE_RECALL)


@_register("date_auc", LEAKAGE, "a leak: its dates alone tell who left (AUC {statistic:.2f})")
def _detect_date_auc(column: LeakageCandidate) -> Detection | None:
    is_applicable = column.is_date and column.minority_count >= MIN_GROUP_SIZE
    return detect_at_least(column.auc, MIN_DATE_AUC) if is_applicable else None


@_register("value_auc", LEAKAGE, "a leak: its values alone tell who left (AUC {statistic:.2f})")
def _detect_value_auc(column: LeakageCandidate) -> Detection | None:
    is_applicable = not column.is_date and column.minority_count >= MIN_GROUP_SIZE
    return detect_at_least(column.auc, MIN_LEAKAGE_AUC) if is_applicable else None


@_register("pure_values", LEAKAGE, "a leak: some of its values occur only for those who left")
def _detect_pure_values(column: LeakageCandidate) -> Detection | None:
    """The statistic is the recall of the pure groups, in the first partition by value that reaches the threshold."""
    values, label = column.values, column.label
    min_recall = MIN_TARGET_NAME_RECALL if column.is_named_after_target else MIN_VALUE_RECALL
    if isinstance(values, CategoricalArray):
        partitions = [values.codes, values.codes == _estimate_mode(values.codes[label == 0])]
    else:  # any value but the negatives' mode, or the positives' mode
        partitions = [values == _estimate_mode(values[label == class_label]) for class_label in (0, 1)]
        partitions += _group_by_point_masses(values, label, min(min_recall, MIN_PERFECT_GROUP_RECALL))
    return next(filter(None, (_detect_pure_groups(groups, label, min_recall) for groups in partitions)), None)


@_register("pure_tail", LEAKAGE, "a leak: values beyond a limit occur only for those who left")
def _detect_pure_tail(column: LeakageCandidate) -> Detection | None:
    """The statistic is the recall of the shortest upper or lower tail with MIN_TAIL_RECALL, if that tail is pure."""
    if isinstance(column.values, CategoricalArray):
        return None
    for sign in (1, -1):
        values = np.nan_to_num(sign * column.values, nan=-np.inf)
        cutoff = np.quantile(values[column.label == 1], 1 - MIN_TAIL_RECALL, method="lower")
        recall = _compute_pure_recall(values >= cutoff, column.label, MAX_TAIL_IMPURITY)
        if detection := detect_at_least(recall, MIN_TAIL_RECALL):
            return detection
    return None


@_register(
    "target_name_auc", LEAKAGE, "a leak: named after the target, and a strong predictor of it (AUC {statistic:.2f})"
)
def _detect_target_name_auc(column: LeakageCandidate) -> Detection | None:
    """It applies if the name refers to the target, or a frequent level means churn."""
    levels = column.values.levels[:INSPECTED_LEVEL_COUNT] if isinstance(column.values, CategoricalArray) else []
    is_applicable = column.is_named_after_target or any(map(lexicon.CHURNED_VALUE.matches, levels))
    return detect_at_least(column.auc, MIN_TARGET_NAME_AUC) if is_applicable else None


@_register("status_auc", LEAKAGE, STATUS_DESCRIPTION)
def _detect_status_auc(column: LeakageCandidate) -> Detection | None:
    return detect_at_least(column.auc, MIN_STATUS_AUC) if lexicon.STATUS.matches(column.name) else None


@_register("flag_auc", LEAKAGE, STATUS_DESCRIPTION)
def _detect_flag_auc(column: LeakageCandidate) -> Detection | None:
    detection = detect_at_least(column.auc, MIN_FLAG_AUC)  # tested first, since the cardinality needs a sort
    return detection if detection and column.cardinality <= MAX_FLAG_CARDINALITY else None


def _estimate_mode(values: Array) -> float:
    distinct, counts = np.unique(values[:MODE_SAMPLE_SIZE], return_counts=True)
    return distinct[counts.argmax()]


def _group_by_point_masses(values: Array, label: Array, min_share: float) -> list[Array]:
    """Return group indices for two partitions of a numeric column. Missing values are group 0 in both.

    In the first, each point mass (a value with at least `min_share` of the positives) is a group. Rarer values are
    pooled, since the tail of any strong discrete predictor is nearly pure. The second separates the negatives' mode
    from the other values.
    """
    is_missing = np.isnan(values)
    distinct, indices = np.unique(values, return_inverse=True)
    positive_counts, negative_counts = (
        np.bincount(indices[(label == class_label) & ~is_missing], minlength=len(distinct)) for class_label in (1, 0)
    )
    is_point_mass = positive_counts >= min_share * label.sum()
    partitions = [(is_point_mass * is_point_mass.cumsum())[indices], indices == negative_counts.argmax()]
    return [np.where(is_missing, 0, groups + 1) for groups in partitions]


def _assign_bins(values: Array, is_missing: Array) -> Array:
    """Return each row's quantile bin. Missing values are bin 0, and a value that is a bin edge gets a separate bin."""
    edges = np.unique(np.quantile(values[~is_missing], np.linspace(0, 1, BIN_COUNT + 1)))
    bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.where(is_missing, 0, bins + 1)


def _compute_target_encoding_auc(groups: Array, label: Array) -> float:
    """Return the ROC AUC of each group's churn rate, cross-fitted on two folds. Both arrays have shape (rows,).

    The rate is smoothed as (positives + base rate) / (rows + 1).
    """
    is_first_fold = np.random.default_rng(0).random(len(label)) < 0.5
    rates = np.empty(len(label))
    for is_training in (is_first_fold, ~is_first_fold):
        positive_counts = np.bincount(groups[is_training], label[is_training], groups.max() + 1)
        row_counts = np.bincount(groups[is_training], minlength=groups.max() + 1)
        rates[~is_training] = ((positive_counts + label.mean()) / (row_counts + 1))[groups[~is_training]]
    return Ranking(label, rates).compute_roc_auc()


def _detect_pure_groups(groups: Array, label: Array, min_recall: float) -> Detection | None:
    """Fire if the nearly pure groups reach `min_recall`, or the perfectly pure ones MIN_PERFECT_GROUP_RECALL."""
    nearly_pure = detect_at_least(_compute_pure_recall(groups, label, MAX_IMPURITY), min_recall)
    return nearly_pure or detect_at_least(_compute_pure_recall(groups, label, 0), MIN_PERFECT_GROUP_RECALL)


def _compute_pure_recall(groups: Array, label: Array, max_impurity: float) -> float:
    """Return the share of the positives that lie in significantly pure groups. Both arrays have shape (rows,).

    A group is pure if its share of negatives is at most `max_impurity`, up to sampling noise, and below half of the
    overall share. Significance is the binomial log-likelihood ratio against the base rate, Σ O log(O / E).
    """
    groups = groups.astype(np.intp)
    positive_counts, row_counts = np.bincount(groups, label), np.bincount(groups)
    negative_counts, base_rate = row_counts - positive_counts, float(label.mean())
    expected_positives, expected_negatives = row_counts * base_rate, row_counts * (1 - base_rate)
    allowed_negatives = max_impurity * row_counts
    is_pure = negative_counts <= allowed_negatives + IMPURITY_MARGIN_Z * np.sqrt(allowed_negatives)
    is_pure &= negative_counts < expected_negatives / 2
    log_ratios = _compute_relative_entropy(positive_counts, expected_positives)
    log_ratios += _compute_relative_entropy(negative_counts, expected_negatives)
    return float(positive_counts[is_pure & (log_ratios > MIN_PURITY_LOG_RATIO)].sum() / positive_counts.sum())


def _compute_relative_entropy(observed: Array, expected: Array) -> Array:
    """Return observed × log(observed / expected) elementwise, which is 0 where the count `observed` is 0."""
    return observed * np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-300))
