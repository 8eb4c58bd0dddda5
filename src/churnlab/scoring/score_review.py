"""Reviewing a score file against a later export: matching customers to outcomes, and judging the scores."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from churnlab.core.config import CampaignParams, ParseOptions
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.filesystem import to_rounded_data
from churnlab.data.dataset import Dataset
from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import LabeledTableSpec
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array
from churnlab.datasets.customer_index import hash_row_ids
from churnlab.datasets.model_inputs import apply_sql_transform
from churnlab.datasets.outcomes import Outcomes, OutcomeStatus, ScoredCustomers
from churnlab.datasets.problem import Export
from churnlab.datasets.problem_selection import create_problem
from churnlab.evaluation.backtest import BacktestResult, ReportedMetrics, ScoredOutcomes, run_backtest
from churnlab.io.formats import open_table
from churnlab.model.model import Model
from churnlab.scoring import score_columns
from churnlab.scoring.batch_validation import check_problems, find_risk_shift
from churnlab.scoring.score_reader import ScoreFile

EXCLUSIONS = {
    OutcomeStatus.NOT_FOUND: "could not be matched in the later export",
    OutcomeStatus.UNKNOWN: "had no outcome there: a blank or unknown label, or no row for that time",
    OutcomeStatus.CHURNED_BEFORE: "had left before they were scored",
}


@dataclass(frozen=True)
class ReviewRequest:
    scores_path: Path
    export_path: Path
    parse_options: ParseOptions
    as_of: float | None  # of the later export, as the user stated it
    allow_shift: bool
    campaign: CampaignParams


@dataclass(frozen=True)
class ReviewResult:
    review: BacktestResult
    model_name: str | None  # of the model that made the scores
    is_call_list: bool
    status_counts: list[int]  # by OutcomeStatus
    subtitle: str
    warnings: list[str]

    @property
    def exclusion_counts(self) -> dict[str, int]:
        return {description: self.status_counts[status] for status, description in EXCLUSIONS.items()}

    def to_json_data(self, claims: ReportedMetrics | None) -> dict[str, Any]:
        trial = self.review.trial
        return to_rounded_data(self.review) | {
            "save_rate": to_rounded_data(trial and trial.save_rate),
            "save_rate_interval": to_rounded_data(trial and trial.interval),
            "worked": trial.is_effective if trial and not self.review.is_lopsided else None,
            "claimed": to_rounded_data(claims),
            "unmatched": self.status_counts[OutcomeStatus.NOT_FOUND],
            "unknown": self.status_counts[OutcomeStatus.UNKNOWN],
            "left_before": self.status_counts[OutcomeStatus.CHURNED_BEFORE],
        }


def review_scores(request: ReviewRequest, model: Model, model_name: str, training_directory: Path) -> ReviewResult:
    """Judge earlier scores. `model` is the project's current one, and `training_directory` holds its dataset."""
    scores, outcomes = _match_outcomes(request, model)
    statuses = np.where(scores.has_churned, OutcomeStatus.CHURNED_BEFORE, outcomes.get_statuses(scores.keys))
    status_counts = np.bincount(statuses, minlength=len(OutcomeStatus)).tolist()
    _check_enough_outcomes(status_counts, model, request.export_path)

    is_call_list, is_current = scores.has_column(score_columns.RANK), scores.model_name == model_name
    risks = scores.get_numeric(score_columns.PROBABILITY)
    shifts = find_risk_shift(model, float(risks.mean()), len(risks)) if is_current else []
    problems = [*outcomes.problems, *(f"in {request.scores_path.name}, {shift}" for shift in shifts)]
    check_problems(problems, request.allow_shift)

    missed_count: int | None = 0
    if is_call_list:
        missed_count = _count_missed_churners(outcomes, scores, model, training_directory if is_current else None)
    is_unknown = np.isin(statuses, (OutcomeStatus.NOT_FOUND, OutcomeStatus.UNKNOWN))
    observed = _select_observed(scores, statuses, request.campaign)
    unknown_arms = scores.get_numeric(score_columns.CONTROL)[is_unknown]
    result = run_backtest(observed, unknown_arms, missed_count, is_call_list, request.campaign.contact_cost)
    subtitle = _describe_inputs(request, scores, outcomes)
    return ReviewResult(result, scores.model_name, is_call_list, status_counts, subtitle, problems)


def _match_outcomes(request: ReviewRequest, model: Model) -> tuple[ScoreFile, Outcomes]:
    if not model.id:
        raise ChurnlabError(
            "this project has no id column, so the scores cannot be matched to customers. Set data.id.",
            code="id-required",
        )
    scores = ScoreFile.read(request.scores_path, model.id, request.parse_options)
    outcomes = _observe_outcomes(request, model, scores)
    if scores.is_escaped:  # a workbook holds ids verbatim, unless it was saved from a CSV file
        verbatim = ScoreFile.read(request.scores_path, model.id, request.parse_options, False)
        if np.isin(verbatim.keys, outcomes.keys).sum() > np.isin(scores.keys, outcomes.keys).sum():
            return verbatim, _observe_outcomes(request, model, verbatim)
    return scores, outcomes


def _observe_outcomes(request: ReviewRequest, model: Model, scores: ScoreFile) -> Outcomes:
    names, options = [model.id or "", model.target or ""], request.parse_options
    reopen = apply_sql_transform(
        model, partial(open_table, request.export_path, names, options.encoding), options, names
    )
    scored = ScoredCustomers(
        keys=scores.keys,
        days=scores.get_numeric(score_columns.AS_OF),
        has_churned=scores.has_churned,
        horizon=scores.horizon,
    )
    return create_problem(model).observe_outcomes(Export(reopen(), reopen, options, request.as_of), scored)


def _check_enough_outcomes(status_counts: list[int], model: Model, export_path: Path) -> None:
    if (known_count := status_counts[OutcomeStatus.RETAINED] + status_counts[OutcomeStatus.CHURNED]) < MIN_GROUP_SIZE:
        raise ChurnlabError(
            f"{export_path.name} gives an outcome for only {known_count} of the {sum(status_counts):,} scored "
            f"customers; expected at least {MIN_GROUP_SIZE}.",
            code="too-few-outcomes",
        )
    # Labels do not show whether any time has passed.
    if isinstance(model.problem, LabeledTableSpec) and not status_counts[OutcomeStatus.CHURNED]:
        raise ChurnlabError(
            f"in {export_path.name}, none of the scored customers has churned. Give a later export that includes "
            "former customers.",
            code="no-churn-observed",
        )


def _select_observed(scores: ScoreFile, statuses: Array, campaign: CampaignParams) -> ScoredOutcomes:
    """Select the scored customers whose outcome is known."""
    is_known = np.isin(statuses, (OutcomeStatus.RETAINED, OutcomeStatus.CHURNED))
    values = None
    if isinstance(campaign.customer_value, float):
        values = np.full(is_known.sum(), campaign.customer_value)
    elif scores.has_column(score_columns.VALUE):
        values = np.nan_to_num(scores.get_numeric(score_columns.VALUE)[is_known])
    return ScoredOutcomes(
        risk=scores.get_numeric(score_columns.PROBABILITY)[is_known],
        has_churned=statuses[is_known] == OutcomeStatus.CHURNED,
        is_listed=scores.has_column(score_columns.RANK) | (scores.get_numeric(score_columns.PREDICTION)[is_known] == 1),
        is_control=scores.get_numeric(score_columns.CONTROL)[is_known] == 1
        if scores.has_column(score_columns.CONTROL)
        else None,
        customer_values=values,
    )


def _count_missed_churners(
    outcomes: Outcomes, scores: ScoreFile, model: Model, training_directory: Path | None
) -> int | None:
    """Count the churned customers whom a call list did not hold; None where the later export cannot tell.

    A label does not say when a customer churned, so those who had churned in the training table are subtracted.
    """
    keys = np.setdiff1d(outcomes.keys[outcomes.statuses == OutcomeStatus.CHURNED], scores.keys)
    if not isinstance(model.problem, LabeledTableSpec):
        return len(keys) if outcomes.default is OutcomeStatus.NOT_FOUND else None
    if not (model.id and training_directory and training_directory.exists()):
        return None
    try:
        dataset, _ = Dataset.open(training_directory)
    except ChurnlabError:  # the project's stages may be those of another release, whose intermediate files differ
        return None
    return len(np.setdiff1d(keys, hash_row_ids(dataset.gather([model.id], dataset.label == 1), model.id)))


def _describe_inputs(request: ReviewRequest, scores: ScoreFile, outcomes: Outcomes) -> str:
    day, horizon = float(np.fmax.reduce(scores.get_numeric(score_columns.AS_OF))), scores.horizon
    as_of = "" if np.isnan(day) else f", as of {format_day(day)}"
    sentences = [f"The scores in {request.scores_path.name}{as_of}, against {request.export_path.name}."]
    if horizon:
        sentences.append(f"Leaving counts within {horizon} days.")
    if outcomes.default is OutcomeStatus.CHURNED:
        absent_count = len(np.setdiff1d(scores.keys, outcomes.keys))
        sentences.append(
            f"That log has only newer purchases, so the {absent_count:,} who are not in it count as having left."
        )
        if not scores.has_column(score_columns.RANK):
            sentences.append(f"It has {len(np.setdiff1d(outcomes.keys, scores.keys)):,} ids that were not scored.")
    return " ".join(sentences)
