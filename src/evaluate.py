"""Stage 5: measure the model, explain it, check it, and choose its threshold."""

from dataclasses import asdict, fields, replace

import numpy as np

from churnlab.core import paths
from churnlab.core.config import flatten_params, format_setting, parse_yaml, validate_params
from churnlab.core.filesystem import load_typed, save_typed, to_rounded_data, write_csv, write_json
from churnlab.core.terminal import print_message, print_warning, run_as_program
from churnlab.data.backends import limit_blas_threads
from churnlab.data.dataset import CURRENT_CUSTOMERS_DIRECTORY
from churnlab.data.formatting import format_day
from churnlab.data.schema import SplitSummary
from churnlab.evaluation.evaluator import EvaluationResult, TrainingArtifacts, evaluate_model
from churnlab.evaluation.explanation import BinEffect, DriverImportance, Segment
from churnlab.evaluation.findings import Findings, HistorySummary
from churnlab.evaluation.run_records import CrossValidation, Metrics
from churnlab.model.encoder_fitting import load_encoding
from churnlab.model.model import Model
from churnlab.preprocessing.preprocessor import load_dataset

ODDS_RATIO_COLUMNS = [
    "term", "feature", "against", "odds_ratio", "low", "high", "p_value", "log_odds", "standard_error", "note",
]  # fmt: skip
CHECK_COLUMNS = ["code", "status", "problem", "columns", "remedy", "title", "severity"]


def main() -> None:
    raw_params = parse_yaml(paths.PARAMS.read_bytes(), paths.PARAMS.name)
    params = validate_params(raw_params)
    artifacts = load_artifacts()
    with limit_blas_threads():
        result = evaluate_model(artifacts, params)

    settings = flatten_params(raw_params)
    cross_validation = CrossValidation(
        fingerprint=artifacts.split.fingerprint,
        data=artifacts.split.data,
        fold_losses=result.fold_losses,
        part_losses=result.subset_losses,
        terms=len(artifacts.model.coefficients),
        C=artifacts.model.C,
        params={key: format_setting(settings[key]) for key in sorted(settings)},
    )

    save_typed(paths.DECISION, result.decision)
    write_json(paths.FINDINGS, to_rounded_data(result.findings))
    write_json(paths.METRICS, to_rounded_data(Metrics.from_findings(result.findings)))
    write_json(paths.CROSS_VALIDATION, to_rounded_data(cross_validation))
    write_tables(result)
    print_findings(result.findings)


def load_artifacts() -> TrainingArtifacts:
    """Load the outputs of the earlier stages, with the model's preprocessor attached to the datasets."""
    dataset, schema = load_dataset(paths.TABLE)
    model = load_typed(paths.MODEL, Model)
    current_customers = None
    if schema.timeline:
        current_customers, _ = load_dataset(paths.TABLE / CURRENT_CUSTOMERS_DIRECTORY)
        current_customers = replace(current_customers, preprocessor=model.preprocessor)
    return TrainingArtifacts(
        dataset=replace(dataset, preprocessor=model.preprocessor),
        current_customers=current_customers,
        schema=schema,
        split=load_typed(paths.SPLIT_SUMMARY, SplitSummary),
        folds=np.load(paths.FOLDS),
        features=load_encoding(paths.ENCODING),
        model=model,
        fold_models=load_typed(paths.FOLD_MODELS, list[Model]),
        out_of_fold_log_odds=np.load(paths.OUT_OF_FOLD),
    )


def get_field_names(row_type: type) -> list[str]:
    return [field.name for field in fields(row_type)]


def write_tables(result: EvaluationResult) -> None:
    """Write the CSV files in reports/ and reports/plots/."""
    findings, curves = result.findings, result.curves
    importance = [asdict(driver) | {"overlaps": ", ".join(driver.overlaps)} for driver in findings.story.importance]
    write_csv(paths.IMPORTANCE, importance, get_field_names(DriverImportance))
    write_csv(paths.REPORTS / "effects.csv", result.effects, get_field_names(BinEffect))
    write_csv(paths.SEGMENTS, findings.story.segments, get_field_names(Segment))
    write_csv(paths.REPORTS / "odds_ratios.csv", findings.odds_ratios, ODDS_RATIO_COLUMNS)
    write_csv(paths.REPORTS / "checks.csv", findings.checks, CHECK_COLUMNS)
    write_csv(paths.PLOTS / "roc.csv", curves.roc)
    write_csv(paths.PLOTS / "precision_recall.csv", curves.precision_recall)
    write_csv(paths.PLOTS / "gains.csv", curves.gains)
    write_csv(paths.PLOTS / "calibration.csv", curves.calibration)
    write_csv(paths.PLOTS / "confusion.csv", findings.confusion)


def print_findings(findings: Findings) -> None:
    """Print the main metrics, and a warning for each failed check."""
    if findings.history:
        print_history(findings.history)
    for title, metrics in (("Cross-validated", findings.cv), ("Test", findings.test)):
        losses = f"log loss {metrics.log_loss:.4f} (base rate {metrics.base_rate_log_loss:.4f})"
        print_message(f"{title}: {losses}, ROC AUC {metrics.roc_auc:.4f}")
    for check in findings.failed_checks:
        affected = f" Columns: {check.columns}." if check.columns else ""
        print_warning(f"[{check.code}] {check.problem}{affected} {check.remedy}")


def print_history(history: HistorySummary) -> None:
    timeline = history.timeline
    print_message(f"{timeline.churn_rate:.1%} {timeline.churn_definition}.")
    active = f"{timeline.active:,} customers are active on {format_day(timeline.as_of)}"
    print_message(f"{active}, with a mean risk of {history.risk_today:.1%}.")
    print_message(f"The test is the newest snapshot, of {format_day(timeline.snapshots[-1].day)}.")


if __name__ == "__main__":
    with run_as_program():
        main()
