"""The summary and warnings that the score command prints."""

from collections.abc import Iterator

from churnlab.core.text import pluralize
from churnlab.data.formatting import format_churn_definition
from churnlab.data.problem_spec import SnapshotSpec, TransactionSpec
from churnlab.datasets.training_summary import describe_as_of, describe_skipped
from churnlab.evaluation.campaign import Decision
from churnlab.evaluation.campaign_trial import find_min_detectable_save_rate
from churnlab.model.model import Model
from churnlab.scoring import score_columns
from churnlab.scoring.call_list import ListLimit
from churnlab.scoring.file_scoring import ScoringResult
from churnlab.scoring.predictor import PredictionReport


def describe_scores(result: ScoringResult, report: PredictionReport, model: Model, decision: Decision) -> Iterator[str]:
    """Yield the lines of the summary: how the table was read, who was scored, and who was left out."""
    statistics, problem = report.statistics, model.problem
    yield from result.notes
    if report.as_of and report.as_of.source != "unknown":
        yield describe_as_of(report.as_of)
    if isinstance(problem, SnapshotSpec):
        definition = format_churn_definition(problem.horizon, isinstance(problem, TransactionSpec))
        customers = pluralize(statistics.row_count, "active customer")
        yield f"Scored {customers}: {statistics.mean_risk:.1%} are expected to {definition}."
    else:
        flagged = f"{result.flagged_count:,} have a risk of {decision.threshold:.3g} or more"
        yield f"Scored {pluralize(statistics.row_count, 'row')}: {flagged}."
    yield from _describe_omissions(result, report)
    yield from describe_skipped(result.skipped_rows)
    yield from report.notes
    if not (report.has_drift or report.has_shift):
        yield "No drift was found."


def list_warnings(result: ScoringResult, report: PredictionReport, model: Model, decision: Decision) -> list[str]:
    warnings = [*report.warnings, *(check.describe() for check in decision.failed_checks)]
    if model.id and not result.has_id:
        warnings.append(f"the table has no column {model.id!r}, so rows are numbered instead.")
    return warnings


def describe_output(limit: ListLimit | None, result: ScoringResult, decision: Decision) -> str:
    if limit is None or result.call_list is None:
        return "the scores"
    ranked = (
        f"{pluralize(len(result.call_list), 'customer')}, by {'expected gain' if decision.has_economics else 'risk'},"
    )
    is_short = limit.only_profitable and len(result.call_list) - result.arms.control_count < limit.max_count
    return f"{ranked} all who are worth their contact cost," if is_short else ranked


def describe_control_group(result: ScoringResult, decision: Decision) -> tuple[str, str | None]:
    """Return the instructions for a control group with its statistical power, and a warning if that is too low."""
    contacted_count, control_count = result.arms.contacted_count, result.arms.control_count
    mean_risk = result.arms.total_risk / max(contacted_count + control_count, 1)
    min_save_rate, column = (
        find_min_detectable_save_rate(mean_risk, contacted_count, control_count),
        score_columns.CONTROL,
    )
    message = (
        f"Do not contact the {control_count:,} with {column} = 1. Contact the {contacted_count:,} with {column} = 0."
    )
    remedy = "Make the list longer, or --holdout nearer to 0.5."
    if min_save_rate is None:
        return message, f"the list is too short to detect any effect of the campaign. {remedy}"
    message += f"\nA list of this size detects a save rate of {min_save_rate:.0%} or more, with 80% power."
    if decision.save_rate and decision.save_rate < min_save_rate:
        return message, f"the assumed save rate of {decision.save_rate:.0%} would probably not be seen. {remedy}"
    return message, None


def _describe_omissions(result: ScoringResult, report: PredictionReport) -> Iterator[str]:
    if result.former_customer_count:
        yield f"Left out: {pluralize(result.former_customer_count, 'customer')} whom the file shows as gone."
    if result.lapsed_count:
        yield f"Not listed: {result.lapsed_count:,} scored buyers, who are already inactive for history.inactive days."
    if report.statistics.outside_count:
        yield f"Not scored: {pluralize(report.statistics.outside_count, 'row')} outside data.where."
    if result.older_row_count:
        row = "newest" if report.as_of and report.as_of.column else "last"
        yield f"Left out: {pluralize(result.older_row_count, 'row')}, since each customer is listed by their {row}."
    if result.absent_count:
        yield f"Not listed: {pluralize(result.absent_count, 'customer')} without a row in the newest snapshot."
