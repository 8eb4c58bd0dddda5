"""The one training procedure, which the pipeline, its cross-validation folds and ChurnClassifier all use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from churnlab.core.config import TrainParams
from churnlab.data.backends import limit_blas_threads
from churnlab.data.dataset import Dataset
from churnlab.data.row_batch import RowBatch
from churnlab.data.schema import Schema
from churnlab.model.column_correlation import find_correlated_groups
from churnlab.model.design_matrix import count_terms
from churnlab.model.encoder_fitting import PROFILE_ROWS, clip_numeric_encoders
from churnlab.model.feature_selection import prune_features
from churnlab.model.model import Model
from churnlab.model.regularization import choose_c
from churnlab.model.risk_profile import RiskProfile
from churnlab.model.solvers import check_memory, fit_coefficients
from churnlab.model.term_selection import TermSelection, select_terms
from churnlab.model.training_set import TrainingSet
from churnlab.preprocessing.encoders import FeatureEncoder, NumericEncoder
from churnlab.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True)
class FitResult:
    """A fitted model, and its solver's progress."""

    model: Model
    costs: list[float]  # the objective divided by the row count: at the start, then after each iteration


def train_model(training_set: TrainingSet, features: Sequence[FeatureEncoder], params: TrainParams) -> FitResult:
    """Prune `features`, select spline terms and pairwise interactions, choose C, and fit the coefficients.

    The first three steps use the training sample, and `params` can disable each. The last uses all training rows.
    """
    check_memory(params.solver, training_set.batches.row_count, count_terms(features) + params.rules)
    features = clip_numeric_encoders(features, training_set.sample, params.rules)
    training_set = training_set.prepare(features)
    with limit_blas_threads():
        if params.prune:
            features = prune_features(features, training_set.sample, params.prune)
        selection = select_terms(features, training_set, params.rules) if params.rules else TermSelection([], None)
        C = selection.C if params.C == "auto" else params.C
        if C is None:
            C = choose_c(features, selection.shapes, training_set.sample)
        shapes = [selected.rescale(C, params.solver) for selected in selection.shapes]
        solution = fit_coefficients([*features, *shapes], training_set, C, params)
    model = Model(
        solver=params.solver,
        C=C,
        converged=solution.converged,
        training_rows=training_set.batches.row_count,
        profiled_rows=min(PROFILE_ROWS, training_set.sample.size),
        intercept=float(solution.coefficients[0]),
        coefficients=solution.coefficients[1:].tolist(),
        features=features,
        shapes=shapes,
    )
    return FitResult(model, solution.costs)


def attach_scoring_metadata(
    model: Model, dataset: Dataset, schema: Schema, sample: RowBatch, current_customers: Dataset | None = None
) -> Model:
    """Return `model` with what scoring needs: the preprocessor, the risk profile and the groups of correlated columns.

    `sample` holds training rows of `dataset`. For dated records, `current_customers` is the as-of date's snapshot.
    """
    with limit_blas_threads():
        overlaps = find_correlated_groups(model.features, sample, schema.problem.feature_groups)
    built_names = schema.problem.built_features
    numeric_names = [feature.name for feature in model.features if isinstance(feature, NumericEncoder)]
    return replace(
        model,
        target=schema.find_by_role("target"),
        churn_labels=schema.churn_labels,
        stay_labels=schema.stay_labels,
        id=schema.find_by_role("id"),
        overlaps=overlaps,
        preprocessor=Preprocessor.from_schema(schema).fit_valid_ranges(
            sample, [name for name in numeric_names if name not in built_names]
        ),
        problem=schema.problem,
        risk_profile=_build_risk_profile(model, dataset, schema, sample, current_customers),
    )


def _build_risk_profile(
    model: Model, dataset: Dataset, schema: Schema, sample: RowBatch, current_customers: Dataset | None
) -> RiskProfile:
    if current_customers and schema.timeline:
        names = [column.name for column in schema.features]
        batch = current_customers.gather(names, current_customers.sample_mask(PROFILE_ROWS))
        risks = model.predict_probability(batch)
        return RiskProfile.from_risks(risks, current_customers.row_count, schema.timeline.churn_rate)
    batch = sample.sample(PROFILE_ROWS)
    risks = model.predict_probability(batch)
    # A batch of current customers resembles the retained rows, whatever share of the training table churned.
    retained_risks = risks[batch.label == 0] if not batch.label.all() else risks
    return RiskProfile.from_risks(risks, dataset.row_count, float(retained_risks.mean()))
