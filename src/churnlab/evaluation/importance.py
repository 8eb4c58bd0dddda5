"""Permutation importance of each driver, and a test of whether it improves the held-out likelihood."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import log

import numpy as np

from churnlab.data.parallel import parallel_map
from churnlab.data.row_batch import Array, RowBatch
from churnlab.evaluation.effects import ModelInspector
from churnlab.evaluation.explanation import DriverImportance
from churnlab.evaluation.metrics import divide_or_zero
from churnlab.model.loss import compute_log_losses, logit, sigmoid
from churnlab.model.model import Model

# The conventional ratio for strong evidence. It is multiplied by the number of drivers, as a Bonferroni correction.
MIN_LIKELIHOOD_RATIO = 10
MAX_RESIDUALIZED_DRIVERS = 30  # a time budget: each one needs a regression on the others
MIN_ROWS_PER_DRIVER = 10  # in those regressions; the conventional minimum of rows per predictor
RIDGE_PENALTY = 1e-6  # keeps the Gram matrix invertible if a driver contributes nothing in a fold

type ValidationFold = tuple[Model, RowBatch]  # a fold's model and its held-out rows


def compute_importance(inspector: ModelInspector, folds: Sequence[ValidationFold]) -> list[DriverImportance]:
    """Return each driver's mean of |risk with its columns permuted − risk|, largest first."""
    model, risk = inspector.model, sigmoid(inspector.log_odds)
    permutation = np.random.default_rng(0).permutation(inspector.batch.size)
    values = {}
    for name in model.drivers:
        permuted_risk = sigmoid(inspector.log_odds + inspector.compute_swap_effect(name, permutation))
        values[name] = float(np.abs(permuted_risk - risk).mean())

    fold_gains = list(parallel_map(partial(_compute_likelihood_gains, model.drivers), folds))
    conditional_gains, marginal_gains = np.sum(fold_gains, axis=0)
    min_gain = log(MIN_LIKELIHOOD_RATIO * max(len(values), 1))
    # The marginal gain also counts: among many similar drivers, as in a small table, none may have a conditional gain.
    are_significant = (conditional_gains > 0) & (np.maximum(conditional_gains, marginal_gains) > min_gain)
    total = sum(values.values())
    importance = [
        DriverImportance(name, value, divide_or_zero(value, total), model.drivers[name][1:], is_significant)
        for (name, value), is_significant in zip(values.items(), are_significant.tolist(), strict=True)
    ]
    return sorted(importance, key=lambda driver: -driver.importance)


def _compute_likelihood_gains(drivers: Mapping[str, list[str]], fold: ValidationFold) -> Array:
    """Return each driver's gain in held-out log-likelihood, divided by the design effect.

    The shape is (2, drivers): the conditional gain given all other drivers, then the marginal gain over a constant.
    """
    model, batch = fold
    column_contributions = model.compute_contributions(batch)
    log_odds = model.baseline + column_contributions.sum(axis=0)
    constant_log_odds = np.full(batch.size, logit(sigmoid(log_odds).mean()))
    fold_columns = [feature.name for feature in model.features]  # this fold may have pruned some
    by_column = dict(zip(fold_columns, column_contributions, strict=True))

    def compute_loss(log_odds: Array) -> float:
        return float(compute_log_losses(log_odds, batch.label).sum())

    contributions = np.array(
        [sum((by_column.get(column, 0) for column in columns), 0 * log_odds) for columns in drivers.values()]
    ).reshape(len(drivers), batch.size)
    residuals = _residualize_contributions(contributions, _build_interaction_mask(drivers, model))
    losses_without = np.array([compute_loss(log_odds - residual) for residual in residuals])
    losses_alone = np.array([compute_loss(constant_log_odds + contribution) for contribution in contributions])
    gains = np.array([losses_without - compute_loss(log_odds), compute_loss(constant_log_odds) - losses_alone])
    return gains / batch.compute_design_effect(batch.label - sigmoid(log_odds))


def _build_interaction_mask(drivers: Mapping[str, list[str]], model: Model) -> Array:
    """Return a mask of shape (drivers, drivers) that is true on the diagonal and for drivers that interact."""
    index_by_column = {column: index for index, columns in enumerate(drivers.values()) for column in columns}
    mask = np.eye(len(drivers), dtype=bool)
    for shape in model.shapes:
        indices = [index_by_column[column] for column in shape.columns if column in index_by_column]
        mask[np.ix_(indices, indices)] = True
    return mask


def _residualize_contributions(contributions: Array, interaction_mask: Array) -> Array:
    """Return `contributions`, of shape (drivers, rows), with each leading driver regressed on the other leading ones.

    Two drivers that only cancel each other then have small residuals. Interacting drivers are not regressed on each
    other: neither can replace the other, although each is credited with half of the same term.
    """
    driver_count = min(MAX_RESIDUALIZED_DRIVERS, contributions.shape[1] // MIN_ROWS_PER_DRIVER)
    leading = np.argsort(-contributions.std(axis=1))[:driver_count]
    regressors, residuals = contributions[leading], contributions.copy()
    gram = regressors @ regressors.T + RIDGE_PENALTY * np.eye(len(regressors))
    coefficients = np.zeros_like(gram)  # row i is the regression of driver i on the others
    for index, others in enumerate(~interaction_mask[np.ix_(leading, leading)]):
        coefficients[index, others] = np.linalg.solve(gram[np.ix_(others, others)], gram[others, index])
    residuals[leading] -= coefficients @ regressors
    return residuals
