"""Candidate conditions and their cut points."""

import numpy as np
import pandas as pd
import pytest
from support import to_training_set

from churnlab.evaluation.conditions import find_roundest_number, list_conditions


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(157, 163.2, 160), (-3, 4, 0), (0.0123, 0.0188, 0.015), (7, 8, 7)]
)
def test_cut_points_are_round(low, high, expected):
    assert find_roundest_number(low, high) == expected


def test_at_most_the_minimum_becomes_an_equality():
    table = pd.DataFrame({"logins": np.random.default_rng(0).poisson(3, 3000), "churn": np.arange(3000) % 2})
    training_set, (feature,) = to_training_set(table)
    conditions = list(map(str, list_conditions(feature, training_set.sample)))
    assert conditions.count("logins is 0") == 1
    assert "logins ≤ 0" not in conditions
    assert "logins ≤ 1" in conditions
