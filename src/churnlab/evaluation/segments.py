"""High-churn segments: discovered on the training set, confirmed on the test set and counted on the whole table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from churnlab.data.dataset import Dataset
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.evaluation.binning import MIN_BIN_SHARE, OTHER_LEVELS_NAME, FeatureBin
from churnlab.evaluation.campaign import Decision
from churnlab.evaluation.conditions import list_conditions
from churnlab.evaluation.explanation import ChurnCount, Segment
from churnlab.evaluation.metrics import Z_ONE_SIDED_95, compute_wilson_interval, divide_or_zero
from churnlab.evaluation.segment_counting import SegmentCounter, get_rule_columns
from churnlab.evaluation.subgroup_discovery import SubgroupSearch
from churnlab.model.rules import Condition, Rule
from churnlab.preprocessing.encoders import FeatureEncoder

TARGET_SEGMENT_COUNT = 3  # heuristic: as many as the report's summary should list
MAX_ATTEMPTS = 3  # heuristic: with more retries, the test set would select segments instead of confirming them


def list_segment_conditions(
    drivers: Sequence[FeatureEncoder], bins: Mapping[str, list[FeatureBin]], training_batch: RowBatch
) -> list[Condition]:
    """Return each driver's standard conditions, and those that define its small bins and its sets of levels."""
    conditions: list[Condition] = []
    for feature in drivers:
        rules = [bin_.rule for bin_ in bins[feature.name] if bin_.name != OTHER_LEVELS_NAME]
        bin_conditions = [
            condition
            for rule in rules
            if rule.conditions[0].operator == "=" or rule.evaluate(training_batch).mean() < MIN_BIN_SHARE
            for condition in rule.conditions
        ]
        negations = [
            replace(condition, operator="≠") for condition in bin_conditions if isinstance(condition.value, tuple)
        ]
        conditions += dict.fromkeys([*list_conditions(feature, training_batch), *bin_conditions, *negations])
    return conditions


def find_confirmed_segments(
    conditions: Sequence[Condition], training_batch: RowBatch, test_batch: RowBatch
) -> list[Rule]:
    """Return disjoint conjunctions of `conditions` whose high churn rate `test_batch` confirms, riskiest first."""
    if not conditions:
        return []
    search = SubgroupSearch(conditions, training_batch, test_batch.size)
    confirmed: list[Rule] = []
    rejected: list[int] = []
    for _ in range(MAX_ATTEMPTS):
        rules = {candidate: search.get_rule(candidate) for candidate in search.select_disjoint_set(rejected)}
        failed = [
            candidate for candidate, rule in rules.items() if not _is_confirmed(rule.evaluate(test_batch), test_batch)
        ]
        if len(rules) - len(failed) > len(confirmed):
            confirmed = [rule for candidate, rule in rules.items() if candidate not in failed]
        if len(confirmed) >= TARGET_SEGMENT_COUNT or not failed:
            break
        rejected += failed
    return sorted(confirmed, key=lambda rule: -training_batch.label[rule.evaluate(training_batch)].mean())


def _is_confirmed(mask: Array, batch: RowBatch) -> bool:
    """Return whether the churn rate in `mask` exceeds that of `batch`, by a one-sided z-test at 5%."""
    if batch.count_customers(mask) < MIN_GROUP_SIZE:
        return False
    rate = batch.label.mean()
    design_effect = batch.compute_design_effect((batch.label - batch.label[mask].mean()) * mask)
    variance = batch.size * rate * (1 - rate) * mask.var() * design_effect
    return bool((batch.label[mask] - rate).sum() > Z_ONE_SIDED_95 * np.sqrt(variance))


def describe_segments(
    rules: Sequence[Rule],
    counter: SegmentCounter,
    sample: RowBatch,
    decision: Decision,
    current_customers: Dataset | None,
) -> list[Segment]:
    """Return the statistics of each rule on the whole table, riskiest first. `sample` estimates the design effect."""
    total = counter.total
    value_shares = _compute_value_shares(rules, counter.dataset, decision)
    active_batch = current_customers.gather(get_rule_columns(rules)) if current_customers and rules else None
    segments = []
    for rule, count, value_share in zip(rules, counter.count(rules), value_shares, strict=True):
        complement = ChurnCount(total.rows - count.rows, total.leavers - count.leavers)
        mask = rule.evaluate(sample)
        segments.append(
            Segment(
                rule.terms[0],
                count.rows,
                count.rows / total.rows,
                *_estimate_rate(count, sample, mask),
                *_estimate_rate(complement, sample, ~mask),
                leavers=count.leavers,
                share_of_leavers=count.leavers / total.leavers,
                share_of_value=value_share,
                active=int(rule.evaluate(active_batch).sum()) if active_batch else None,
            )
        )
    return sorted(segments, key=lambda segment: -segment.churn_rate)


def _estimate_rate(count: ChurnCount, sample: RowBatch, mask: Array) -> tuple[float, float, float]:
    """Return the churn rate and the bounds of its Wilson interval at the effective sample size."""
    design_effect = sample.compute_design_effect((sample.label - count.rate) * mask)
    return count.rate, *compute_wilson_interval(count.rate, count.rows / design_effect)


def _compute_value_shares(rules: Sequence[Rule], dataset: Dataset, decision: Decision) -> Sequence[float | None]:
    """Return each rule's share of the churners' total customer value, or None for each if no value is set."""
    if decision.customer_value is None or not rules:
        return [None] * len(rules)
    value_columns = [decision.customer_value] if isinstance(decision.customer_value, str) else []
    churner_batches = dataset.load_batches([*get_rule_columns(rules), *value_columns], dataset.label == 1)
    *rule_sums, total = churner_batches.sum(partial(_sum_customer_values, rules, decision)).tolist()
    return [divide_or_zero(rule_sum, total) for rule_sum in rule_sums]


def _sum_customer_values(rules: Sequence[Rule], decision: Decision, batch: RowBatch) -> Array:
    """Return the sum for each rule and then for the whole batch, of shape (rules + 1,)."""
    values = np.broadcast_to(decision.get_customer_values(batch), batch.size)
    return np.array([*(values[rule.evaluate(batch)].sum() for rule in rules), values.sum()])
