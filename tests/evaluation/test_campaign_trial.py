"""The save rate and the profit of a campaign with a control group."""

from collections.abc import Iterator

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from churnlab.evaluation.campaign_trial import CampaignTrial, analyze_trial, compute_save_rate_interval
from churnlab.evaluation.explanation import ChurnCount


@pytest.mark.parametrize("counts", [(120, 400, 40, 100), (3, 50, 9, 20), (700, 4000, 150, 1000)])
def test_save_rate_interval_matches_statsmodels(counts):
    low, high = confint_proportions_2indep(*counts, method="score", compare="ratio", correction=False)
    actual = compute_save_rate_interval(ChurnCount(counts[1], counts[0]), ChurnCount(counts[3], counts[2]))
    assert actual == pytest.approx([1 - high, 1 - low], abs=1e-3)


def simulate_trials(save_rate, customer_count, mean_risk) -> Iterator[CampaignTrial]:
    random = np.random.default_rng(0)
    is_control = np.arange(customer_count) % 5 == 0
    for _ in range(1000):
        risk = random.beta(3, 3 / mean_risk - 3, customer_count)
        has_churned = random.random(customer_count) < risk * np.where(is_control, 1, 1 - save_rate)
        yield analyze_trial(has_churned, is_control, np.full(customer_count, 100.0), contact_cost=2)


@pytest.mark.slow
@pytest.mark.parametrize(("customer_count", "mean_risk"), [(500, 0.4), (3000, 0.05)])
def test_coverage_and_false_positive_rate_are_nominal(customer_count, mean_risk):
    trials = list(simulate_trials(0.2, customer_count, mean_risk))
    assert 0.93 < np.mean([trial.interval[0] < 0.2 < trial.interval[1] for trial in trials]) < 0.97
    profit = 0.8 * customer_count * (0.2 * mean_risk * 100 - 2)
    assert 0.93 < np.mean([trial.money.interval[0] < profit < trial.money.interval[1] for trial in trials]) < 0.97
    assert np.mean([trial.is_effective for trial in simulate_trials(0, customer_count, mean_risk)]) <= 0.05
