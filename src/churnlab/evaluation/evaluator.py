"""The evaluate stage's computation: metrics, the decision threshold, the explanation and the checks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from churnlab.core.config import CampaignParams, Params, flatten_params, format_setting
from churnlab.data.backends import ExecutionBackend
from churnlab.data.dataset import Dataset
from churnlab.data.parallel import BatchCollection, run_in_background
from churnlab.data.row_batch import Array, RowBatch
from churnlab.data.schema import Schema, SplitSummary
from churnlab.evaluation import drivers, segments, slices, summaries
from churnlab.evaluation.campaign import (
    Decision,
    FailedCheck,
    estimate_campaign,
    evaluate_candidate_lists,
    evaluate_planned_list,
    fit_decision,
)
from churnlab.evaluation.checks import CheckContext, run_checks
from churnlab.evaluation.curves import compute_curves
from churnlab.evaluation.effects import ModelInspector, compute_bin_effects
from churnlab.evaluation.explanation import BinEffect
from churnlab.evaluation.findings import CheckSeverity, Findings, ModelExplanation, OddsRatioFit
from churnlab.evaluation.importance import ValidationFold, compute_importance
from churnlab.evaluation.metrics import (
    HeldOutPredictions,
    compute_classification_report,
    compute_cv_metrics,
    compute_metric_intervals,
    compute_metrics,
    compute_subset_losses,
)
from churnlab.evaluation.odds_ratios import compute_odds_ratios, list_unestimated_terms, select_estimable_features
from churnlab.evaluation.plot_data import Curves
from churnlab.evaluation.protected_attributes import find_protected_attributes
from churnlab.evaluation.segment_counting import SegmentCounter
from churnlab.model.encoder_fitting import clip_numeric_encoders
from churnlab.model.inference import fit_unpenalized
from churnlab.model.model import Model
from churnlab.model.splitting import TEST, TRAIN_ONLY
from churnlab.preprocessing.encoders import FeatureEncoder, prepare_batch

MAX_INSPECTION_ROWS = 10_000  # the standard error of a mean is then 1% of the standard deviation
MAX_CONFIRMATION_ROWS = 50_000  # of the test set, for confirming segments; a time and memory budget


@dataclass(frozen=True)
class TrainingArtifacts:
    """The outputs of the stages before evaluate."""

    dataset: Dataset
    current_customers: Dataset | None  # those active on the as-of date, if the rows are snapshots
    schema: Schema
    split: SplitSummary
    folds: Array  # the fold of each row of `dataset`
    features: Sequence[FeatureEncoder]  # before pruning, since p-values after selection would be optimistic
    model: Model
    fold_models: Sequence[Model]
    out_of_fold_log_odds: Array  # for each row of the training sample; NaN if no fold held it out


@dataclass(frozen=True)
class EvaluationResult:
    """Everything that the evaluate stage writes."""

    decision: Decision
    findings: Findings
    curves: Curves
    effects: list[BinEffect]
    fold_losses: list[float]
    subset_losses: list[list[float]]  # shape (folds, subsets)


def evaluate_model(artifacts: TrainingArtifacts, params: Params) -> EvaluationResult:
    """Measure, explain and check a trained model, and choose its threshold."""
    dataset, schema, model, folds = artifacts.dataset, artifacts.schema, artifacts.model, artifacts.folds
    campaign = _resolve_value_column(params.campaign, schema)
    value_columns = [campaign.customer_value] if isinstance(campaign.customer_value, str) else []
    columns = list(dict.fromkeys([*(feature.name for feature in artifacts.features), *value_columns]))
    training_label = dataset.label[folds != TEST]
    base_rate, churner_count = float(training_label.mean()), int(training_label.sum())

    sample = dataset.gather(columns, folds >= TRAIN_ONLY)
    is_held_out = ~np.isnan(artifacts.out_of_fold_log_odds)
    out_of_fold_with_features = HeldOutPredictions(sample, artifacts.out_of_fold_log_odds).take(is_held_out)
    out_of_fold = HeldOutPredictions(
        out_of_fold_with_features.batch.select(value_columns), out_of_fold_with_features.log_odds
    )
    held_out_folds = folds[folds >= TRAIN_ONLY][is_held_out]
    fold_masks = [held_out_folds == fold for fold in np.unique(held_out_folds)]
    fold_predictions = [out_of_fold.take(mask) for mask in fold_masks]

    tune_decision = partial(fit_decision, threshold=params.evaluate.threshold, campaign=campaign)
    decision = tune_decision(out_of_fold)
    threshold = decision.threshold
    # Each fold's threshold is tuned on the other folds, since tuning it on the same rows would be optimistic.
    fold_thresholds = [
        tune_decision(out_of_fold.take(~mask)).threshold if len(fold_masks) > 1 else threshold for mask in fold_masks
    ]
    cv_metrics = compute_cv_metrics(fold_predictions, fold_thresholds, base_rate)

    all_features = clip_numeric_encoders(artifacts.features, sample, params.train.rules)
    features = select_estimable_features(all_features, sample)
    # The unpenalised fit takes as long as all other steps together, so it runs concurrently with them.
    with run_in_background(
        partial(fit_unpenalized, features), [prepare_batch(features, sample)], ExecutionBackend.THREADS
    ) as inferences:
        test = _predict_batches(model, dataset.load_batches(columns, folds == TEST), value_columns)
        test_curves = compute_curves(test, threshold)
        test_intervals = compute_metric_intervals(test, threshold, for_next_period=bool(schema.timeline))
        history = summaries.summarize_history(schema, model, artifacts.current_customers)
        inspector = ModelInspector(model, sample.sample(MAX_INSPECTION_ROWS))
        fold_batches = map(out_of_fold_with_features.batch.take, fold_masks)
        validation_folds = list(zip(artifacts.fold_models, fold_batches, strict=True))
        explanation = _explain_model(
            artifacts, inspector, sample, validation_folds, out_of_fold_with_features, decision
        )
        (inference,) = inferences

    context = CheckContext(
        model=model,
        features=features,
        out_of_fold=out_of_fold,
        cv_metrics=cv_metrics,
        test=test,
        test_auc_interval=test_intervals.roc_auc,
        training_loss=float(HeldOutPredictions(sample, model.predict_log_odds(sample)).losses[is_held_out].mean()),
        minority_class_size=min(churner_count, len(training_label) - churner_count),
        inference=inference,
        importance=explanation.importance,
        history=history,
        derived_features=list(schema.problem.built_features),
        counter=SegmentCounter(dataset),
    )
    findings = Findings(
        settings={key: format_setting(value) for key, value in flatten_params(params.model_dump()).items()},
        table=summaries.summarize_table(schema, params),
        history=history,
        split=artifacts.split,
        model=summaries.summarize_model(inspector, all_features),
        protected_attributes=summaries.summarize_protected_attributes(model, params.features),
        threshold=threshold,
        cv=cv_metrics,
        test=compute_metrics(test, threshold, base_rate),
        intervals=test_intervals,
        classes=compute_classification_report(test.compute_confusion_matrix(threshold)),
        confusion=test_curves.confusion,
        planned_list=evaluate_planned_list(test, decision),
        candidate_lists=evaluate_candidate_lists(test),
        campaign=estimate_campaign(test, decision),
        checks=run_checks(context),
        story=explanation,
        odds_ratios=compute_odds_ratios(features, inference, model.shapes, model.overlaps)
        + list_unestimated_terms(all_features, features),
        odds_fit=OddsRatioFit(
            inference.batch.size, firth=bool(inference.separating_indices), clustered=bool(sample.customer.size)
        ),
    )
    scoring_warnings = [
        FailedCheck(check.code, check.problem)
        for check in findings.failed_checks
        if check.severity is not CheckSeverity.INFO
    ]
    return EvaluationResult(
        decision=replace(decision, failed_checks=scoring_warnings),
        findings=findings,
        curves=test_curves,
        effects=compute_bin_effects(inspector),
        fold_losses=[float(predictions.losses.mean()) for predictions in fold_predictions],
        subset_losses=compute_subset_losses(fold_predictions),
    )


def _explain_model(
    artifacts: TrainingArtifacts,
    inspector: ModelInspector,
    sample: RowBatch,
    validation_folds: Sequence[ValidationFold],
    out_of_fold: HeldOutPredictions,
    decision: Decision,
) -> ModelExplanation:
    model, dataset = artifacts.model, artifacts.dataset
    counter = SegmentCounter(dataset)
    importance = compute_importance(inspector, validation_folds)
    driver_by_column = drivers.describe_drivers(inspector, importance, counter)
    driver_names = list(driver_by_column)
    driver_features = [model.get_feature(name) for name in driver_names]

    conditions = segments.list_segment_conditions(driver_features, inspector.bins, sample)
    test_batch = dataset.gather(driver_names, dataset.sample_mask(MAX_CONFIRMATION_ROWS, artifacts.folds == TEST))
    segment_rules = segments.find_confirmed_segments(conditions, sample, test_batch)

    term_columns = [shape.columns for shape in summaries.summarize_shapes(inspector)]
    new_customer_rule = slices.find_new_customer_rule(model.features, inspector.batch)
    protected_features = [model.get_feature(name) for name in find_protected_attributes(model.features)]
    bin_rules = slices.select_bin_rules(inspector.bins, driver_features, protected_features)
    return ModelExplanation(
        segments=segments.describe_segments(segment_rules, counter, sample, decision, artifacts.current_customers),
        importance=importance,
        drivers=list(driver_by_column.values()),
        heat_maps=drivers.build_heat_maps(inspector, driver_names, term_columns, counter),
        slices=slices.evaluate_slices(out_of_fold, new_customer_rule, segment_rules, bin_rules),
        has_tenure_column=bool(new_customer_rule),
    )


def _resolve_value_column(campaign: CampaignParams, schema: Schema) -> CampaignParams:
    """Return `campaign` with a `customer_value` column validated and replaced by its name in `schema`."""
    if not isinstance(campaign.customer_value, str):
        return campaign
    column = schema.resolve_numeric_column(campaign.customer_value, "campaign.customer_value", ["numeric"])
    return campaign.model_copy(update={"customer_value": column})


def _predict_batches(model: Model, batches: BatchCollection[RowBatch], kept_columns: list[str]) -> HeldOutPredictions:
    """Return the predictions for all `batches`, holding only `kept_columns` in memory."""
    kept_batches, log_odds = zip(*batches.map(partial(_predict_batch, model, kept_columns)), strict=True)
    return HeldOutPredictions(RowBatch.concat(kept_batches), np.concatenate(log_odds))


def _predict_batch(model: Model, kept_columns: list[str], batch: RowBatch) -> tuple[RowBatch, Array]:
    return batch.select(kept_columns), model.predict_log_odds(batch)
