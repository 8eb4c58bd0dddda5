"""The rows of one customer are correlated, so repeating them must not narrow a confidence interval."""

from dataclasses import asdict

import numpy as np
import pytest
from support import make_dataset

from churnlab.data.row_batch import RowBatch
from churnlab.evaluation.campaign import Decision, estimate_campaign
from churnlab.evaluation.metrics import HeldOutPredictions, compute_metric_intervals, compute_proportion_interval

ROWS_PER_CUSTOMER = 4


def compute_interval_widths(batch, log_odds):
    predictions = HeldOutPredictions(batch, log_odds)
    bounds = asdict(compute_metric_intervals(predictions, 0.5))
    scenario = estimate_campaign(predictions, Decision(0.5, 10, 0.3, 100)).planned
    bounds["profit"] = scenario.low, scenario.high
    bounds["segment"] = compute_proportion_interval(batch, batch.label == 1, log_odds > 0)
    return {name: high - low for name, (low, high) in bounds.items()}


def test_interval_widths_depend_on_the_customer_count():
    table = make_dataset(500, slopes=(1.5,))
    label, log_odds = table.churn.to_numpy(), 1.5 * table.x0.to_numpy() - 1
    customer = np.arange(500).repeat(ROWS_PER_CUSTOMER)
    original = compute_interval_widths(RowBatch(500, {}, label), log_odds)
    clustered = compute_interval_widths(RowBatch(len(customer), {}, label[customer], customer), log_odds[customer])
    independent = compute_interval_widths(RowBatch(len(customer), {}, label[customer]), log_odds[customer])
    assert clustered == pytest.approx(original, rel=0.01)
    expected = {name: np.sqrt(ROWS_PER_CUSTOMER) * width for name, width in independent.items()}
    assert clustered == pytest.approx(expected, rel=0.03)
