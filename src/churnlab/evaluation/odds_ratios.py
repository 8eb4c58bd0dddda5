"""Odds ratios from the unpenalised fit, in the columns' original units."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10, sqrt

import numpy as np

from churnlab.core.text import format_list
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array, RowBatch
from churnlab.evaluation.findings import Z95, DroppedTerm, OddsRatio
from churnlab.evaluation.metrics import compute_p_value
from churnlab.model.design_matrix import count_terms
from churnlab.model.feature_selection import iter_feature_groups, rank_by_association
from churnlab.model.inference import UnpenalizedFit, get_max_term_count
from churnlab.model.shape_functions import Shape
from churnlab.preprocessing.encoders import CategoricalEncoder, FeatureEncoder

MAX_VARIANCE_INFLATION = 10  # the conventional limit: the other terms explain 90% of this term's variance

SEPARATION_NOTE = "separates leavers from stayers, so only Firth's correction keeps it finite"


@dataclass(frozen=True)
class _TermDescription:
    """How to interpret a term's coefficient."""

    name: str
    feature: str
    reference: str
    scale: float = 1.0  # the column's units per unit of the standardised term
    step: float | None = None
    is_binary: bool = False
    is_rare: bool = False  # whether it covers too few customers to be shown


def select_estimable_features(features: Sequence[FeatureEncoder], sample: RowBatch) -> list[FeatureEncoder]:
    """Return all `features` if one unpenalised fit can hold them, or else those most associated with the label."""
    max_term_count = get_max_term_count(sample)
    if count_terms(features) <= max_term_count:
        return list(features)
    selected_names = {
        feature.name for feature in next(iter_feature_groups(rank_by_association(features, sample), max_term_count))
    }
    return [feature for feature in features if feature.name in selected_names]


def list_unestimated_terms(
    features: Sequence[FeatureEncoder], estimated_features: Sequence[FeatureEncoder]
) -> list[DroppedTerm]:
    """Return the terms of the `features` that `select_estimable_features` omitted."""
    estimated_names = {feature.name for feature in estimated_features}
    note = f"dropped: only the {count_terms(estimated_features)} strongest terms are estimated"
    return [
        DroppedTerm(term=term, feature=feature.name, against="", note=note)
        for feature in features
        if feature.name not in estimated_names
        for term in feature.terms
    ]


def compute_odds_ratios(
    features: Sequence[FeatureEncoder],
    inference: UnpenalizedFit,
    shapes: Sequence[Shape],
    overlaps: Sequence[list[str]],
) -> list[OddsRatio | DroppedTerm]:
    """Return the odds ratio of each term of `features`, in order, or the reason why it has none.

    `shapes` are the final model's spline and interaction terms, and `overlaps` its clusters of correlated columns.
    The odds ratios of their columns get a caveat.
    """
    terms = [term for feature in features for term in _describe_terms(feature, inference.batch)]
    variances = inference.covariance.diagonal()[1:]  # the intercept comes first
    caveats = _collect_caveats(terms, inference, shapes, overlaps)
    results: dict[int, OddsRatio | DroppedTerm] = {}
    for index, coefficient, variance in zip(
        inference.retained_indices, inference.coefficients[1:], variances, strict=True
    ):
        if not 0 < variance < np.inf:
            results[index] = _make_dropped_term(terms[index], "these rows cannot estimate it")
            continue
        notes = [SEPARATION_NOTE] if index in inference.separating_indices else []
        if caveat := caveats.get(terms[index].feature):
            notes.append(caveat)
        results[index] = _estimate_odds_ratio(terms[index], coefficient, sqrt(variance), notes, bool(caveat))
    for index, source_indices in inference.collinear_terms.items():
        sources = [terms[source].name for source in source_indices]
        reason = f"it follows exactly from {format_list(sources)}" if sources else "it is constant"
        results[index] = _make_dropped_term(terms[index], reason)
    return [results[index] for index, term in enumerate(terms) if not term.is_rare]


def compute_variance_inflation(terms: Array) -> Array:
    """Return the variance inflation factor 1 / (1 − R²) of each row of `terms`, which has shape (terms, rows).

    The factors are the diagonal of the inverse correlation matrix.
    """
    return np.linalg.inv(np.corrcoef(terms)).diagonal() if len(terms) > 1 else np.ones(len(terms))


def _collect_caveats(
    terms: list[_TermDescription], inference: UnpenalizedFit, shapes: Sequence[Shape], overlaps: Sequence[list[str]]
) -> dict[str, str]:
    """Return a caveat for each column whose odds ratios would mislead if they were read in isolation."""
    caveats = {}
    for index, factor in zip(inference.retained_indices, compute_variance_inflation(inference.terms), strict=True):
        if factor > MAX_VARIANCE_INFLATION:
            caveats[terms[index].feature] = "not to be read alone: it nearly follows from other columns"
    continuous_columns = {term.feature for term in terms if term.step}
    for column in continuous_columns.intersection(column for shape in shapes for column in shape.columns):
        caveats[column] = "not to be read alone: its effect bends, or depends on another column"
    for columns in overlaps:
        for column in columns:
            others = format_list(other for other in columns if other != column)
            caveats[column] = f"not to be read alone: it overlaps {others}"
    return caveats


def _estimate_odds_ratio(
    term: _TermDescription, coefficient: float, coefficient_error: float, notes: list[str], has_caveat: bool
) -> OddsRatio:
    """Return the odds ratio with Wald's interval and test, from a standardised coefficient and its standard error."""
    log_odds = float(coefficient / term.scale)
    standard_error = float(coefficient_error / term.scale)
    margin = Z95 * standard_error
    with np.errstate(over="ignore"):  # one unit can be a huge step for a column of tiny values
        odds_ratio, low, high = np.exp([log_odds, log_odds - margin, log_odds + margin]).tolist()
    return OddsRatio(
        term=term.name,
        feature=term.feature,
        against=term.reference,
        step=term.step,
        is_binary=term.is_binary,
        odds_ratio=odds_ratio,
        low=low,
        high=high,
        p_value=compute_p_value(coefficient / coefficient_error),
        log_odds=log_odds,
        standard_error=standard_error,
        is_interpretable_alone=not has_caveat,
        note="; ".join(notes) or None,
    )


def _make_dropped_term(term: _TermDescription, reason: str) -> DroppedTerm:
    return DroppedTerm(term=term.name, feature=term.feature, against=term.reference, note=f"dropped: {reason}")


def _describe_terms(feature: FeatureEncoder, batch: RowBatch) -> list[_TermDescription]:
    if isinstance(feature, CategoricalEncoder):
        return [_TermDescription(name, feature.name, reference=feature.labels[0]) for name in feature.terms]
    values = batch.get_numeric(feature.name)
    is_missing = np.isnan(values)
    present_values = values[~is_missing]
    value_term, *indicator_terms = feature.terms
    if np.isin(present_values, (0, 1)).all():
        terms = [_TermDescription(value_term, feature.name, "0", feature.scale, is_binary=True)]
    else:
        step = _choose_round_step(feature.scale)
        if not (present_values % 1).any():  # an integer column has no fractional steps
            step = max(step, 1.0)
        terms = [_TermDescription(value_term, feature.name, "one unit less", feature.scale, step)]
    for name in indicator_terms:
        is_rare = batch.count_customers(is_missing) < MIN_GROUP_SIZE
        terms.append(_TermDescription(name, feature.name, "the average value", is_rare=is_rare))
    return terms


def _choose_round_step(standard_deviation: float) -> float:
    """Return the largest of 1, 2 or 5 × 10ⁿ up to `standard_deviation`: a ratio per dollar of salary reads as 1.00."""
    power = 10.0 ** floor(log10(standard_deviation))
    for multiple in (5, 2):
        if multiple * power <= standard_deviation:
            return multiple * power
    return power
