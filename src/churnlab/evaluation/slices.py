"""Sliced evaluation: calibration and AUC among new customers, in segments, and by driver or protected attribute."""

from collections.abc import Mapping, Sequence

import numpy as np

from churnlab.data import lexicon
from churnlab.data.row_batch import MIN_GROUP_SIZE, RowBatch
from churnlab.evaluation.binning import MIN_BIN_SHARE, MIN_ROWS_FOR_RATE, FeatureBin
from churnlab.evaluation.conditions import find_cut_points, make_numeric_condition
from churnlab.evaluation.explanation import SliceMetrics
from churnlab.evaluation.metrics import HeldOutPredictions, is_rate_different
from churnlab.model.rules import Rule
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder

NEW_CUSTOMER_SHARE = 0.15  # heuristic: about this share of the customers, by lowest tenure, count as new
MIN_AUC_CLASS_SIZE = 10  # heuristic: with fewer rows of either class, an AUC is too noisy to show
POOR_AUC, FAIR_AUC = 0.6, 0.7  # the conventional rules of thumb for poor and acceptable discrimination
# Limits on the length of the report's table.
MAX_SLICING_DRIVERS = 2
MAX_SLICING_BINS = 4  # a numeric driver with more bins is not sliced


def find_new_customer_rule(features: Sequence[FeatureEncoder], batch: RowBatch) -> Rule | None:
    """Return a rule that selects the newest customers, or None if no column's name indicates tenure."""
    for feature in features:
        if isinstance(feature, NumericEncoder) and _is_tenure(feature):
            values = batch.get_numeric(feature.name)
            if cuts := find_cut_points(values):
                cut = min(cuts, key=lambda cut: abs(np.mean(values <= cut) - NEW_CUSTOMER_SHARE))
                return Rule([make_numeric_condition(feature, "≤", cut)])
    return None


def _is_tenure(feature: NumericEncoder) -> bool:
    return (lexicon.START_SUBSTRING if feature.elapsed else lexicon.TENURE).matches(feature.name)


def select_bin_rules(
    bins: Mapping[str, list[FeatureBin]],
    drivers: Sequence[FeatureEncoder],
    protected_features: Sequence[FeatureEncoder],
) -> dict[str, Rule]:
    """Return the rules, by slice name, of the bins of the top low-cardinality drivers and of `protected_features`."""
    slicing_drivers = [
        feature
        for feature in drivers
        if isinstance(feature, CategoricalEncoder) or len(bins[feature.name]) <= MAX_SLICING_BINS
    ]
    return {
        f"{feature.label} is {bin_.name}": bin_.rule
        for feature in [*slicing_drivers[:MAX_SLICING_DRIVERS], *protected_features]
        for bin_ in bins[feature.name]
    }


def evaluate_slices(
    predictions: HeldOutPredictions,
    new_customer_rule: Rule | None,
    segment_rules: Sequence[Rule],
    bin_rules: Mapping[str, Rule],
) -> list[SliceMetrics]:
    """Return the metrics of each slice. A bin is omitted if it is under MIN_BIN_SHARE or duplicates another slice."""
    batch = predictions.batch
    primary_rules = {f"{new_customer_rule.terms[0]} (new customers)": new_customer_rule} if new_customer_rule else {}
    primary_rules |= {rule.terms[0]: rule for rule in segment_rules if rule != new_customer_rule}
    secondary_rules = {name: rule for name, rule in bin_rules.items() if rule not in primary_rules.values()}
    without_columns = HeldOutPredictions(batch.select([]), predictions.log_odds)
    slices = []
    for name, rule in (primary_rules | secondary_rules).items():
        mask = rule.evaluate(batch)
        min_row_count = max(MIN_ROWS_FOR_RATE, 0 if name in primary_rules else MIN_BIN_SHARE * batch.size)
        if mask.sum() >= min_row_count and batch.count_customers(mask) >= MIN_GROUP_SIZE:
            slices.append(_evaluate_slice(name, without_columns.take(mask), rule == new_customer_rule))
    return slices


def _evaluate_slice(name: str, predictions: HeldOutPredictions, is_new_customers: bool) -> SliceMetrics:
    row_count, churner_count = predictions.batch.size, int(predictions.label.sum())
    predicted, observed = float(predictions.probability.mean()), churner_count / row_count
    minority_class_size = min(churner_count, row_count - churner_count)
    auc = predictions.ranking.compute_roc_auc() if minority_class_size >= MIN_AUC_CLASS_SIZE else None
    design_effect = predictions.batch.compute_design_effect(predictions.label - predictions.probability)
    is_miscalibrated = is_rate_different(observed, predicted, row_count / design_effect)
    # A narrow slice is homogeneous by design, so its low AUC counts only if the probabilities imply a higher one.
    has_low_auc = auc is not None and auc < POOR_AUC and (is_new_customers or predictions.expected_auc > FAIR_AUC)
    return SliceMetrics(name, row_count, predicted, observed, auc, is_miscalibrated, has_low_auc)
