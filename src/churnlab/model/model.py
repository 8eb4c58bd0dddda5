"""The fitted model, whose fields are the keys of model.json. It predicts and explains batches of typed columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat, with_config

from churnlab.core.filesystem import save_typed
from churnlab.data.problem_spec import LabeledTableSpec, ProblemSpec, SnapshotSpec, SubscriptionSpec
from churnlab.data.row_batch import Array, RowBatch
from churnlab.model.design_matrix import count_terms, get_term_slices
from churnlab.model.loss import sigmoid
from churnlab.model.risk_profile import RiskProfile
from churnlab.model.rules import Rule
from churnlab.model.shape_functions import Shape, ShapeKind
from churnlab.preprocessing.encoders import FeatureEncoder, NumericEncoder, StoredFeature, TermEncoder, prepare_batch
from churnlab.preprocessing.preprocessor import Preprocessor

FORMAT_VERSION = 3  # the version of model.json that `Model` describes

RowCount = Annotated[int, Field(gt=0)]
TermKind = Literal["intercept", "feature", "segment", "bend"] | ShapeKind


@dataclass(frozen=True)
class Coefficient:
    """A row of coefficients.csv."""

    term: str
    coefficient: float  # on the standardised scale
    per_unit: float | None  # per unit of the original column; for a shape, the multiplier of its table
    kind: TermKind


@with_config(ser_json_inf_nan="strings")
@dataclass(frozen=True, kw_only=True)
class Model:
    """A logistic regression: log-odds = intercept + Σ coefficient × term.

    It may hold three kinds of term: the linear terms of `features`, the spline terms and pairwise interactions of
    `shapes`, and the products of conditions of `rules`.
    """

    format: int = FORMAT_VERSION
    target: str | None = None
    churn_labels: list[str] = field(default_factory=list)
    stay_labels: list[str] = field(default_factory=list)
    id: str | None = None
    solver: str
    C: float
    converged: bool
    training_rows: RowCount
    profiled_rows: RowCount  # the size of the sample from which the features' `shares` were computed
    intercept: FiniteFloat
    coefficients: list[FiniteFloat]  # one for each term of `encoders`, in order
    features: list[StoredFeature]
    shapes: list[Shape] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    overlaps: list[list[str]] = field(default_factory=list)  # groups of correlated columns, representative first
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    problem: ProblemSpec = field(default_factory=LabeledTableSpec)
    risk_profile: RiskProfile | None = None  # optional; the model of a cross-validation fold has none

    def __post_init__(self) -> None:
        if len(self.coefficients) != (term_count := count_terms(self.encoders)):
            raise ValueError(f"coefficients has {len(self.coefficients)} values; expected {term_count}, one per term")
        is_categorical = {feature.name: feature.column_kind == "categorical" for feature in self.features}
        for condition in (condition for rule in self.rules for condition in rule.conditions):
            if is_categorical.get(condition.column) != isinstance(condition.value, str):
                raise ValueError(f"rules names {condition.column!r}, which is not a feature of the matching type")
        for axis in (axis for shape in self.shapes for axis in shape.axes):
            if is_categorical.get(axis.column) != bool(axis.levels):
                raise ValueError(f"shapes names {axis.column!r}, which is not a feature of the matching type")
        grouped_columns = [column for group in self.overlaps for column in group]
        if not all(self.overlaps) or len(set(grouped_columns) & set(is_categorical)) < len(grouped_columns):
            raise ValueError("overlaps must hold disjoint, non-empty groups of feature names")
        if isinstance(self.problem, SubscriptionSpec):
            dates = [name for name, column_format in self.preprocessor.formats.items() if column_format.kind == "date"]
            if missing := [name for name in self.problem.date_columns if name not in dates]:
                raise ValueError(f"problem names {missing[0]!r}, which is not a date column in preprocessor.formats")
        if isinstance(self.problem, SnapshotSpec) and (self.problem.id != self.id or not self.preprocessor.as_of):
            raise ValueError("a model of dated records needs preprocessor.as_of, and the same id as its problem")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path` as JSON."""
        save_typed(Path(path), self)

    @property
    def encoders(self) -> Sequence[TermEncoder]:
        return [*self.features, *self.shapes, *self.rules]

    @cached_property
    def components(self) -> list[tuple[TermEncoder, Array]]:
        """The additive components: each of `encoders`, with its coefficients."""
        coefficients, term_slices = np.array(self.coefficients), get_term_slices(self.encoders)
        return [(encoder, coefficients[terms]) for encoder, terms in zip(self.encoders, term_slices, strict=True)]

    @cached_property
    def _feature_indices(self) -> dict[str, int]:
        return {feature.name: index for index, feature in enumerate(self.features)}

    def get_feature(self, name: str) -> FeatureEncoder:
        """Return the encoder of the column `name`."""
        return self.features[self._feature_indices[name]]

    @cached_property
    def drivers(self) -> dict[str, list[str]]:
        """The columns of each driver, keyed by the first. A driver is a group in `overlaps`, or any other feature."""
        group_by_column = {column: group for group in self.overlaps for column in group}
        groups = (group_by_column.get(name, [name]) for name in self._feature_indices)
        return {group[0]: group for group in groups}

    @cached_property
    def components_by_driver(self) -> dict[str, list[tuple[TermEncoder, Array]]]:
        """The components that involve each driver. An interaction of two drivers is listed under both."""
        driver_by_column = {column: driver for driver, columns in self.drivers.items() for column in columns}
        components: dict[str, list[tuple[TermEncoder, Array]]] = {driver: [] for driver in self.drivers}
        for encoder, coefficients in self.components:
            for driver in dict.fromkeys(driver_by_column[column] for column in encoder.columns):
                components[driver].append((encoder, coefficients))
        return components

    def predict_log_odds(self, batch: RowBatch) -> Array:
        """Return the log-odds of churn, of shape (n_rows,)."""
        batch = prepare_batch(self.features, batch)
        log_odds = np.full(batch.size, self.intercept)
        for encoder, coefficients in self.components:
            log_odds += encoder.compute_effect(batch, coefficients)
        return log_odds

    def predict_probability(self, batch: RowBatch) -> Array:
        """Return the probability of churn, of shape (n_rows,)."""
        return sigmoid(self.predict_log_odds(batch))

    @property
    def baseline(self) -> float:
        """The log-odds of the average training customer: the intercept plus each component's average effect."""
        average_effects = (encoder.compute_average_effect(coefficients) for encoder, coefficients in self.components)
        return self.intercept + sum(average_effects)

    def compute_contributions(self, batch: RowBatch) -> Array:
        """Return the log-odds that each feature adds to `baseline`, of shape (n_features, n_rows).

        A feature's contribution includes its Shapley value in each shape and rule, so `baseline` plus the sum over the
        features equals `predict_log_odds`.
        """
        batch = prepare_batch(self.features, batch)
        contributions = np.empty((len(self.features), batch.size))
        for index, (encoder, coefficients) in enumerate(self.components):
            if isinstance(encoder, Shape | Rule):
                shapley_values = encoder.compute_shapley_values(batch, coefficients)
                for column, values in zip(encoder.columns, shapley_values, strict=True):
                    contributions[self._feature_indices[column]] += values
            else:
                effect = encoder.compute_effect(batch, coefficients)
                contributions[index] = effect - encoder.compute_average_effect(coefficients)
        return contributions

    def compute_driver_contributions(self, batch: RowBatch) -> Array:
        """Return the contributions summed over the columns of each of `drivers`, of shape (n_drivers, n_rows)."""
        contributions, indices = self.compute_contributions(batch), self._feature_indices
        for representative, *members in self.overlaps:
            for member in members:
                contributions[indices[representative]] += contributions[indices[member]]
        return contributions[[indices[driver] for driver in self.drivers]] if self.overlaps else contributions

    def build_coefficient_table(self) -> list[Coefficient]:
        """Return a row for the intercept, and one for each term."""
        table = [Coefficient("intercept", self.intercept, None, "intercept")]
        for encoder, coefficients in self.components:
            kind: TermKind = "feature"
            if isinstance(encoder, Shape):
                kind = encoder.kind
            elif isinstance(encoder, Rule):
                kind = "segment" if encoder.is_segment else "bend"
            scales = np.ones(len(coefficients))
            if isinstance(encoder, NumericEncoder | Shape | Rule):  # Any further term is an unscaled indicator.
                scales[0] = encoder.scale
            for term, coefficient, scale in zip(encoder.terms, coefficients.tolist(), scales.tolist(), strict=True):
                table.append(Coefficient(term, coefficient, coefficient / scale, kind))
        return table
