"""Outcomes of customers who are outside data.where in the later export."""

import numpy as np

from churnlab.data.row_batch import RowBatch
from churnlab.data.schema import OUTSIDE_FILTER
from churnlab.datasets.outcomes import OutcomeStatus, mask_filtered_customers


def test_scored_customer_keeps_the_outcome_after_leaving_the_filter():
    keys, batch = np.array([1, 2, 3]), RowBatch(3, {OUTSIDE_FILTER: np.array([0, 1, 1])})
    statuses = mask_filtered_customers(np.full(3, OutcomeStatus.CHURNED), batch, keys, scored_keys=np.array([2]))
    assert statuses.tolist() == [OutcomeStatus.CHURNED, OutcomeStatus.CHURNED, OutcomeStatus.UNKNOWN]
