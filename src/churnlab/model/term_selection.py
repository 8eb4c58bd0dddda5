"""The search for spline terms and pairwise interactions, by forward selection.

Each round accepts the candidates whose gain in log evidence exceeds their complexity penalty, and refits. The accepted
candidates on the same columns are then summed into one `Shape`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log, sqrt

import numpy as np

from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.basis_functions import compute_cell_shares, create_basis_factory, merge_axes
from churnlab.model.design_matrix import count_terms, encode_batch, get_term_slices
from churnlab.model.evidence import CandidateScorer, GroupedRidgeFit, TermGroup
from churnlab.model.feature_selection import rank_by_association, take_leading_features
from churnlab.model.shape_functions import Axis, Shape
from churnlab.model.term_candidates import CandidateGenerator, TermCandidate
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder, prepare_batch

# Heuristic budgets of time and memory.
SEARCHED_ROWS = 20_000, 40_000  # the search samples a quarter of the table, within these bounds
MAX_CELLS = 5_000_000  # 40 MB of float64
MAX_LINEAR_TERMS = 400  # the time of a fit is cubic in their number
MAX_SEARCHED_COLUMNS = 40  # only these may get a spline term or be in an interaction
MAX_ROUNDS = 6  # the first has spline terms only, so that no interaction substitutes for a main effect
SPLINE_ROUNDS = 2
ITERATIONS_PER_ROUND = 5

# Heuristics of the selection.
MAX_INTERACTIONS_PER_ROUND = 8  # further ones would be scored against a stale fit
MIN_FIRST_NET_GAIN = 0.5  # plus log(candidate count): the best candidate must reach this before any is accepted
MIN_RETAINED_GAIN_FRACTION = 0.15  # of a candidate's net gain, conditional on the better candidates of its round

# Heuristic limits on the scale of a shape's term.
MAX_SCALING_C = 100.0  # a larger C would make the term too small for an iterative solver
GD_MAX_SCALING_C = 1.0  # the same for gradient descent, whose fixed steps barely move the coefficient of a small term
GD_MAX_STANDARD_DEVIATION = 3.0  # gradient descent would overshoot on a larger term

MAX_CACHED_SEARCHES = 12  # five folds and the final fit, twice
TABLE_DECIMALS = 5  # the precision of log-odds and shares in model.json


@dataclass(frozen=True)
class ShapeComponent:
    """The log-odds that one group of terms adds, tabulated on `axes`."""

    axes: list[Axis]
    table: Array
    penalty: float  # Σ penalty × coefficient² over the group


@dataclass(frozen=True)
class SelectedShape:
    """A spline term or pairwise interaction that the search selected."""

    shape: Shape  # with a scale of 1
    penalty: float  # summed over its components
    standard_deviation: float  # of its log-odds over the rows of the search

    def rescale(self, C: float, solver: str) -> Shape:
        """Return the shape with scale √(C · penalty), within the limits that `solver` needs.

        The common penalty 1 / C on its one coefficient then equals the penalty that the search estimated for it.
        """
        min_scale = self.standard_deviation / GD_MAX_STANDARD_DEVIATION if solver == "gd" else 0
        max_c = GD_MAX_SCALING_C if solver == "gd" else MAX_SCALING_C
        scale = max(sqrt(min(C, max_c) * self.penalty), min_scale, 10.0**-TABLE_DECIMALS)
        return replace(self.shape, scale=float(f"{scale:.3g}"))


@dataclass(frozen=True)
class TermSelection:
    """The result of the search."""

    shapes: list[SelectedShape]
    C: float | None  # estimated for the linear terms; None if nothing was selected, or some features were not fitted


# A sweep or grid search repeats the same rows for each C and solver, and the search depends on neither.
_SEARCH_CACHE: dict[bytes, TermSelection] = {}


def select_terms(features: Sequence[FeatureEncoder], training_set: TrainingSet, max_term_count: int) -> TermSelection:
    """Select up to `max_term_count` spline terms and pairwise interactions, on a sample of `training_set`."""
    row_count = int(np.clip(training_set.batches.row_count // 4, *SEARCHED_ROWS))
    row_budget = MAX_CELLS // np.clip(count_terms(features), 1, MAX_LINEAR_TERMS)
    batch = training_set.sample.sample_balanced(min(row_count, row_budget))
    key = _compute_cache_key(features, batch, max_term_count)
    if (selection := _SEARCH_CACHE.get(key)) is None:
        selection = _SEARCH_CACHE[key] = _search_terms(features, batch, max_term_count)
        for expired_key in list(_SEARCH_CACHE)[:-MAX_CACHED_SEARCHES]:
            _SEARCH_CACHE.pop(expired_key, None)
    return selection


def _compute_cache_key(features: Sequence[FeatureEncoder], batch: RowBatch, max_term_count: int) -> bytes:
    digest = hashlib.sha256(repr((features, max_term_count, batch.size)).encode())
    columns = (
        feature.assign_bins(batch) if isinstance(feature, CategoricalEncoder) else batch.get_numeric(feature.name)
        for feature in features
    )
    for values in (batch.label, batch.customer, *columns):
        digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def _search_terms(features: Sequence[FeatureEncoder], batch: RowBatch, max_term_count: int) -> TermSelection:
    """Fit the linear terms of the strongest features, run the forward selection, and tabulate the result."""
    fitted_features = take_leading_features(rank_by_association(features, batch), MAX_LINEAR_TERMS)
    searched_features = fitted_features[:MAX_SEARCHED_COLUMNS]
    searched_names = {feature.name for feature in searched_features}
    factories = [
        factory
        for feature in features
        if feature.name in searched_names and (factory := create_basis_factory(feature, batch))
    ]
    if not factories:
        return TermSelection([], None)

    design_effect = batch.compute_design_effect(batch.label - batch.label.mean())
    linear_fit = GroupedRidgeFit.from_terms(encode_batch(fitted_features, batch), batch.label, design_effect).solve()
    generator = CandidateGenerator(factories, batch, len(features) / min(len(features), MAX_SEARCHED_COLUMNS))
    fit = linear_fit.freeze_terms(count_terms(searched_features))
    fit, selected = _run_forward_selection(fit, generator, batch, max_term_count)
    if not selected:
        return TermSelection([], None)
    if len(searched_features) < len(fitted_features):  # The final fit includes the terms that were frozen.
        fit = linear_fit.add_groups(list(selected.values()))
    fit = fit.solve()

    components: dict[tuple[str, ...], list[ShapeComponent]] = {}
    for candidate, component in zip(selected, _tabulate_candidates(selected, fit), strict=True):
        components.setdefault(candidate.columns, []).append(component)
    for feature, term_slice in zip(searched_features, get_term_slices(searched_features), strict=True):
        if feature.columns in components:
            components[feature.columns].append(_tabulate_linear_terms(feature, fit.coefficients[1:][term_slice], fit))
    shapes = [_merge_components(shape_components, batch) for shape_components in components.values()]
    C = float(f"{1 / fit.penalties[0] / fit.design_effect:.2g}") if len(fitted_features) == len(features) else None
    return TermSelection(shapes, C)


def _run_forward_selection(
    fit: GroupedRidgeFit, generator: CandidateGenerator, batch: RowBatch, max_term_count: int
) -> tuple[GroupedRidgeFit, dict[TermCandidate, TermGroup]]:
    """Return the extended fit and the selected candidates. Group 0 of the fit is linear, and theirs follow in order."""
    selected: dict[TermCandidate, TermGroup] = {}
    for round_index in range(MAX_ROUNDS):
        fit = replace(fit, design_effect=batch.compute_design_effect(fit.residual))
        scorer = CandidateScorer(fit)
        candidates = generator.get_splines(list(selected)) if round_index < SPLINE_ROUNDS else []
        if round_index:
            candidates += generator.find_interactions_and_steps(scorer, list(selected))
        shape_columns = {candidate.columns for candidate in selected}
        if accepted := _accept_candidates(candidates, scorer, shape_columns, max_term_count):
            selected |= accepted
            fit = fit.add_groups(list(accepted.values())).solve(ITERATIONS_PER_ROUND)
        elif round_index:
            break
    return fit, selected


def _accept_candidates(
    candidates: list[TermCandidate], scorer: CandidateScorer, shape_columns: set[tuple[str, ...]], max_term_count: int
) -> dict[TermCandidate, TermGroup]:
    """Accept one round's candidates greedily, by net gain: the gain in log evidence minus the complexity penalty.

    `shape_columns` holds the columns of each shape from earlier rounds. Candidates on the same columns form one shape,
    so they count once towards `max_term_count`.
    """
    if len(shape_columns) >= max_term_count:
        candidates = [candidate for candidate in candidates if candidate.columns in shape_columns]
    if not candidates:
        return {}
    functions = [candidate.evaluate_functions() for candidate in candidates]
    projections = dict(zip(candidates, scorer.project_candidates(functions), strict=True))
    net_gains = {
        candidate: scorer.compute_gain(projection) - candidate.complexity_penalty
        for candidate, projection in projections.items()
    }
    if not shape_columns and max(net_gains.values()) < MIN_FIRST_NET_GAIN + log(len(net_gains)):
        return {}
    improving = [candidate for candidate in candidates if net_gains[candidate] > 0]
    accepted: dict[TermCandidate, TermGroup] = {}
    for candidate in sorted(improving, key=lambda candidate: -net_gains[candidate]):
        tentative = [*accepted, candidate]
        shape_count = len(shape_columns | {member.columns for member in tentative})
        interaction_count = sum(len(member.bases) == 2 for member in tentative)
        if shape_count > max_term_count or interaction_count > MAX_INTERACTIONS_PER_ROUND:
            continue
        min_evidence_gain = candidate.complexity_penalty + MIN_RETAINED_GAIN_FRACTION * net_gains[candidate]
        if group := scorer.accept_candidate(projections[candidate], min_evidence_gain):
            accepted[candidate] = group
    return accepted


def _tabulate_candidates(selected: dict[TermCandidate, TermGroup], fit: GroupedRidgeFit) -> Iterator[ShapeComponent]:
    """Yield each candidate's table, A'w for one basis table A, or A'WB for two, with its rotation undone."""
    for group_index, (candidate, group) in enumerate(selected.items(), 1):
        coefficients = fit.coefficients[1:][fit.group_indices == group_index]
        first, *second = (basis.table for basis in candidate.bases)
        basis_coefficients = (coefficients @ group.rotation).reshape(len(first), -1)
        table = first.T @ basis_coefficients @ second[0] if second else first.T @ basis_coefficients[:, 0]
        penalty = fit.penalties[group_index] * coefficients @ coefficients * fit.design_effect
        yield ShapeComponent([basis.axis for basis in candidate.bases], table, penalty)


def _tabulate_linear_terms(feature: FeatureEncoder, coefficients: Array, fit: GroupedRidgeFit) -> ShapeComponent:
    """Tabulate a feature's linear terms. Its spline term absorbs them, as the two would otherwise offset each other."""
    if isinstance(feature, CategoricalEncoder):
        axis = Axis(feature.name, levels=feature.levels)
    else:
        axis = Axis(feature.name, sorted({feature.mean, *(feature.range or ())}))
    grid = prepare_batch([feature], RowBatch(axis.cell_count, {feature.name: axis.grid_values}))
    penalty = fit.penalties[0] * coefficients @ coefficients * fit.design_effect
    return ShapeComponent([axis], feature.compute_effect(grid, coefficients), penalty)


def _merge_components(components: list[ShapeComponent], batch: RowBatch) -> SelectedShape:
    """Sum `components` into one table, on axes that hold all of their knots or levels."""
    axes = [merge_axes(column_axes) for column_axes in zip(*(component.axes for component in components), strict=True)]
    table = np.zeros([axis.cell_count for axis in axes])
    for component in components:
        resampled = component.table
        for component_axis, axis in zip(component.axes, axes, strict=True):
            # Interpolation acts on the last dimension, so the transpose moves each dimension there in turn.
            resampled = component_axis.locate(axis.grid_values).interpolate(resampled.T)
        table += resampled
    shares = [
        compute_cell_shares(axis, axis.locate(batch.columns[axis.column])).round(TABLE_DECIMALS).tolist()
        for axis in axes
    ]
    shape = Shape(axes, table.round(TABLE_DECIMALS).tolist(), shares, 1.0)
    penalty = sum(component.penalty for component in components)
    return SelectedShape(shape, penalty, float(shape.compute_effect(batch, np.ones(1)).std()))
