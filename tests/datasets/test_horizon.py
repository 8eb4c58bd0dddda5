"""The choice of the prediction horizon, and the day on which it has elapsed."""

import numpy as np
import pytest
from support import raises_error

from churnlab.datasets.outcomes import check_horizon_elapsed
from churnlab.datasets.snapshot_schedule import ObservationWindow


@pytest.mark.parametrize(
    ("monthly_churn_rate", "window_days", "expected"),
    [(0.042, 2000, 30), (0.038, 2000, 90), (0.01, 1460, 365), (0.01, 1459, 90), (0.01, 100, 30)],
)
def test_horizon_is_the_shortest_with_4_percent_churn_that_fits_the_window(monthly_churn_rate, window_days, expected):
    daily_rate = -np.log1p(-monthly_churn_rate) / 30
    assert ObservationWindow(0, window_days, daily_rate, starts_late=False).choose_horizon() == expected


def test_horizon_has_elapsed_on_its_last_day_and_no_earlier():
    check_horizon_elapsed(day=100, horizon=30, observed_until=130)
    with raises_error("horizon-not-elapsed"):
        check_horizon_elapsed(day=100, horizon=30, observed_until=129)
