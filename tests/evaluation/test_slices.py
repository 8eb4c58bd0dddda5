"""A slice's low AUC is flagged only where a higher one is expected."""

import numpy as np
import pytest

from churnlab.data.row_batch import RowBatch
from churnlab.evaluation.metrics import HeldOutPredictions
from churnlab.evaluation.slices import _evaluate_slice


@pytest.mark.parametrize(
    ("log_odds_std", "is_new_customers", "expected"), [(2, False, True), (0.1, False, False), (0.1, True, True)]
)
def test_low_auc_is_flagged_for_dispersed_risks_or_new_customers(log_odds_std, is_new_customers, expected):
    random = np.random.default_rng(0)
    batch = RowBatch(2000, {}, random.integers(0, 2, 2000, np.int8))  # labels that are independent of the risks
    predictions = HeldOutPredictions(batch, random.normal(0, log_odds_std, 2000))
    assert _evaluate_slice("slice", predictions, is_new_customers).has_low_auc == expected
