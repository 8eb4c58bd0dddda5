"""A feature's name and lookback window are derived from its specification."""

from math import inf

import pytest

from churnlab.data.feature_spec import Aggregation, FeatureSpec


@pytest.mark.parametrize(
    ("feature", "name", "lookback_days"),
    [
        (FeatureSpec(Aggregation.TENURE), "days as a customer", inf),
        (FeatureSpec(Aggregation.COUNT, "app", "login", 30), "login in the last 30 days", 30),
        (FeatureSpec(Aggregation.COUNT, "app", None, 90), "app, any kind in the last 90 days", 90),
        (FeatureSpec(Aggregation.AMOUNT_SUM, "app", "order", 90, "price"), "order: price in the last 90 days", 90),
        (FeatureSpec(Aggregation.RECENCY, "app", "login", prefix="app: "), "app: login: days since the last", inf),
        # A trend has a window, but divides by the rate over the whole log.
        (FeatureSpec(Aggregation.TREND, "app", "login", 30), "login in the last 30 days, against usual", inf),
    ],
)
def test_name_and_lookback_days(feature, name, lookback_days):
    assert feature.name == name
    assert feature.lookback_days == lookback_days
