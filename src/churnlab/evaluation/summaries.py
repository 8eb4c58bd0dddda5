"""Summaries of the table, the history and the model for the report. Of those, only what is copied here reaches git."""

import json
from collections.abc import Sequence

import numpy as np

from churnlab.core.config import DataParams, FeatureParams, Params
from churnlab.data.dataset import Dataset
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.data.schema import Schema
from churnlab.evaluation.effects import ModelInspector
from churnlab.evaluation.findings import (
    ColumnSummary,
    HistorySummary,
    ModelSummary,
    ProtectedAttributes,
    ShapeSummary,
    TableSummary,
)
from churnlab.evaluation.protected_attributes import find_protected_attributes
from churnlab.model.model import Model
from churnlab.model.shape_functions import Shape
from churnlab.preprocessing.encoders import FeatureEncoder


def summarize_table(schema: Schema, params: Params) -> TableSummary:
    """Return the part of `schema` that is safe to commit."""
    as_of = schema.as_of
    # An unknown as-of date defaults to the newest date in the table, which is one customer's value.
    is_dated = as_of and as_of.source != "unknown" and (schema.date_columns or as_of.column)
    return TableSummary(
        name=_get_source_name(params.data),
        columns=[
            ColumnSummary(column.name, column.kind, column.role, column.screening.reason, column.screening.description)
            for column in schema.columns
        ],
        churn_labels=[label for label in schema.churn_labels if label not in schema.rare_labels],
        rare_label_count=len(schema.rare_labels),
        unlabelled_rows=schema.unlabelled_row_count,
        skipped_rows=schema.skipped_row_count,
        copied_rows=schema.duplicate_row_count,
        censored_rows=schema.censored_row_count,
        as_of=as_of.day if as_of and is_dated else None,
        day_column=as_of.column if as_of else None,
    )


def _get_source_name(data: DataParams) -> str:
    """Return the last component of the path or URL, without a query string."""
    if data.query:
        return "the database"
    location = (data.url or data.file).replace("\\", "/")
    path, _, _ = location.partition("?")
    return path.rstrip("/").split("/")[-1]


def summarize_history(schema: Schema, model: Model, current_customers: Dataset | None) -> HistorySummary | None:
    """Return the timeline and the mean risk of `current_customers`, or None for a labelled table."""
    if not (schema.timeline and current_customers):
        return None
    risks = current_customers.load_batches([feature.name for feature in model.features]).map(model.predict_probability)
    return HistorySummary(
        timeline=schema.timeline,
        risk_today=float(np.concatenate(list(risks)).mean()),
        has_renewals=isinstance(schema.problem, SubscriptionSpec) and schema.problem.grace_days is not None,
    )


def summarize_model(inspector: ModelInspector, unpruned_features: Sequence[FeatureEncoder]) -> ModelSummary:
    """Return the model's solver and terms, and which of `unpruned_features` it dropped."""
    model = inspector.model
    kept_names = {feature.name for feature in model.features}
    return ModelSummary(
        solver=model.solver,
        C=model.C,
        converged=model.converged,
        term_count=len(model.coefficients),
        pruned=[feature.name for feature in unpruned_features if feature.name not in kept_names],
        shapes=summarize_shapes(inspector),
    )


def summarize_shapes(inspector: ModelInspector) -> list[ShapeSummary]:
    """Return the model's spline and interaction terms, largest effect first."""
    shapes = [
        ShapeSummary(list(encoder.columns), float(encoder.compute_effect(inspector.batch, coefficients).std()))
        for encoder, coefficients in inspector.model.components
        if isinstance(encoder, Shape) and encoder.kind != "levels"
    ]
    return sorted(shapes, key=lambda shape: -shape.effect_size)


def summarize_protected_attributes(model: Model, feature_params: FeatureParams) -> ProtectedAttributes | None:
    """Return the protected attributes that `model` uses and the params that exclude them, or None if it uses none."""
    attributes = find_protected_attributes(model.features)
    if not attributes:
        return None
    birth = model.problem.birth if isinstance(model.problem, SubscriptionSpec) else None
    # A derived age is excluded through the date of birth from which it is computed.
    columns = [birth if birth and name in model.problem.built_features else name for name in attributes]
    remedy = f"set features.exclude to {json.dumps([*feature_params.exclude, *columns], ensure_ascii=False)}"
    if feature_params.columns != "auto" or feature_params.include:
        remedy += ", and list none of those in features.columns or features.include"
    return ProtectedAttributes(attributes, remedy)
