"""Drift must be both material and statistically significant."""

import numpy as np
import pytest

from churnlab.evaluation.drift import measure_drift
from churnlab.preprocessing.encoders import CategoricalEncoder

PLAN = CategoricalEncoder("plan", ["Basic", "Pro"], [0.5, 0.5, 0], pooled=False)


@pytest.mark.parametrize(
    ("row_count", "shift", "is_significant"),
    [(1_000_000, 0.028, False), (1_000_000, 0.032, True), (200, 0.19, False), (200, 0.21, True)],
)
def test_significance_requires_the_minimum_shift_and_the_critical_value(row_count, shift, is_significant):
    """With 200 rows in each sample, the critical shift is 2 × √(1/200 + 1/200) = 0.2."""
    counts = np.round(row_count * np.array([0.5 + shift, 0.5 - shift, 0]))
    drift = measure_drift(PLAN, counts, training_row_count=row_count)
    assert drift.shift == pytest.approx(shift)
    assert drift.is_significant == is_significant
