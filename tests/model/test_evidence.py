"""The term search's grouped ridge fit and candidate scores, against scikit-learn and their definitions."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from churnlab.model.evidence import PENALTY_PRIOR_WEIGHT, CandidateScorer, GroupedRidgeFit
from churnlab.model.loss import compute_information_matrix, sigmoid


def simulate_terms(term_count, row_count=3000, noise_scale=1.0):
    """Return terms that are one latent factor plus independent noise, and their labels."""
    random = np.random.default_rng(term_count)
    factor = random.normal(size=row_count)
    terms = factor + noise_scale * random.normal(size=(term_count, row_count))
    return terms, (random.random(row_count) < sigmoid(terms[0] - terms[1] + factor)).astype(np.int8)


def fit_grouped_ridge(terms, label):
    return GroupedRidgeFit.from_terms(terms, label, design_effect=1.0).solve()


@pytest.mark.slow
@pytest.mark.parametrize("term_count", [5, 64, 201])
def test_coefficients_are_optimal_and_penalty_is_a_fixed_point_of_mackays_update(term_count):
    terms, label = simulate_terms(term_count)
    fit = fit_grouped_ridge(terms, label).solve().solve()
    (penalty,), coefficients = fit.penalties, fit.coefficients[1:]
    reference = LogisticRegression(alpha=penalty, solver="newton-cholesky", tol=1e-10).fit(terms.T, label)
    assert coefficients == pytest.approx(reference.coef_[0], abs=1e-4)

    probability = sigmoid(fit.log_odds)
    hessian = compute_information_matrix(terms, probability * (1 - probability)) + np.diag(
        fit.expand_penalties(fit.penalties)
    )
    degrees_of_freedom = term_count - penalty * np.linalg.inv(hessian).diagonal()[1:].sum()
    squared_norm = coefficients @ coefficients + PENALTY_PRIOR_WEIGHT / fit.initial_penalties[0]
    assert penalty == pytest.approx((degrees_of_freedom + PENALTY_PRIOR_WEIGHT) / squared_norm, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("noise_scale", [0, 1e-4])
def test_hundreds_of_collinear_terms_give_the_loss_of_a_single_term(noise_scale):
    terms, label = simulate_terms(400, noise_scale=noise_scale)
    assert fit_grouped_ridge(terms, label).loss == pytest.approx(fit_grouped_ridge(terms[:1], label).loss, rel=1e-3)


def test_batched_projection_gives_the_gains_of_separate_projections():
    terms, label = simulate_terms(10)
    scorer = CandidateScorer(fit_grouped_ridge(terms[2:], label))
    candidates = [functions.astype(np.float32) for functions in (terms[:2], terms[2:5] ** 2, terms[:1])]
    separate_gains = [scorer.compute_gain(next(scorer.project_candidates([functions]))) for functions in candidates]
    batched_gains = [scorer.compute_gain(projection) for projection in scorer.project_candidates(candidates)]
    assert batched_gains == pytest.approx(separate_gains, rel=1e-4, abs=1e-4)
    assert separate_gains[0] > separate_gains[2] > 10 > separate_gains[1]
