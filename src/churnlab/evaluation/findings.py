"""The types of findings.json, which the evaluate stage writes and the report stage reads.

The report stage imports this module, so it must import neither the model nor Arrow.
"""

from dataclasses import dataclass
from enum import StrEnum
from math import inf, nan
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from churnlab.data.column_format import ColumnKind
from churnlab.data.schema import ExclusionReason, Role, SplitSummary
from churnlab.data.timeline import Timeline
from churnlab.evaluation.explanation import CallListReach, Driver, DriverImportance, HeatMap, Segment, SliceMetrics
from churnlab.evaluation.plot_data import ConfusionCell, ProfitPoint

# JSON has neither NaN nor infinity. Both are saved as null, and the field's type determines which is restored.
FloatOrNan = Annotated[float, BeforeValidator(lambda value: nan if value is None else value)]
FloatOrInf = Annotated[float, BeforeValidator(lambda value: inf if value is None else value)]

Interval = tuple[float, float]  # the bounds of a 95% confidence interval

Z95 = 1.959963984540054  # the standard normal quantile for a two-sided 95% interval


@dataclass(frozen=True)
class ColumnSummary:
    """A column's inferred type, its role and the result of screening it."""

    name: str
    kind: ColumnKind
    role: Role
    exclusion_reason: ExclusionReason
    reason: str  # the description for the report


@dataclass(frozen=True)
class TableSummary:
    """The part of the schema that is safe to commit.

    Rare labels and negative labels may be free text that someone wrote, so neither is listed.
    """

    name: str  # the file name
    columns: list[ColumnSummary]
    churn_labels: list[str]  # without the rare ones
    rare_label_count: int
    unlabelled_rows: int
    skipped_rows: int
    copied_rows: int
    censored_rows: int  # excluded because their outcome was not yet observed
    as_of: float | None  # the day that the table describes, if it is known and relevant
    day_column: str | None  # the column that gives each row a separate as-of date

    def get_excluded_columns(self, reason: ExclusionReason) -> list[str]:
        """Return the names of the columns that were excluded for `reason`."""
        return [column.name for column in self.columns if column.exclusion_reason is reason]


@dataclass(frozen=True)
class HistorySummary:
    """A summary of dated records, where each row is one customer at one snapshot date."""

    timeline: Timeline
    risk_today: float  # the mean predicted risk of the customers who are active on the as-of date
    has_renewals: bool  # whether a period can follow another, so that its end is not necessarily churn


@dataclass(frozen=True)
class ShapeSummary:
    """A spline term or an interaction term."""

    columns: list[str]
    effect_size: float  # the standard deviation of its contribution to the log-odds


@dataclass(frozen=True)
class ModelSummary:
    """How the final model was fitted, and which terms it has."""

    solver: str
    C: FloatOrInf
    converged: bool
    term_count: int
    pruned: list[str]
    shapes: list[ShapeSummary]  # largest effect first


@dataclass(frozen=True)
class ClassificationMetrics:
    """The metrics of one set of held-out predictions."""

    log_loss: float
    base_rate_log_loss: float  # of predicting the training set's churn rate for every row
    roc_auc: FloatOrNan  # NaN if there is only one class
    average_precision: FloatOrNan  # NaN if there is no churner
    brier: float
    accuracy: float
    f1: float
    jaccard_stay: float
    jaccard_churn: float


@dataclass(frozen=True)
class MetricIntervals:
    """The 95% confidence intervals of ClassificationMetrics."""

    log_loss: Interval
    roc_auc: Interval
    average_precision: Interval
    brier: Interval
    accuracy: Interval
    f1: Interval
    jaccard_stay: Interval
    jaccard_churn: Interval


@dataclass(frozen=True)
class ClassMetrics:
    """The metrics of one class at the decision threshold."""

    precision: float
    recall: float
    f1: float
    jaccard: float
    support: int  # the number of rows of this class


@dataclass(frozen=True)
class ClassificationReport:
    """Per-class metrics, as in scikit-learn's `classification_report`."""

    stay: ClassMetrics
    churn: ClassMetrics


@dataclass(frozen=True)
class CampaignScenario:
    """A campaign's profit per 1,000 customers at one save rate, with its 95% interval."""

    save_rate: float
    profit_per_1000: float
    low: float
    high: float
    contacting_everyone: float  # the profit without targeting
    curve: list[ProfitPoint]


@dataclass(frozen=True)
class CampaignEstimate:
    """The campaign params, and the profit from contacting the test rows that have a positive expected gain."""

    contact_cost: float
    customer_value: float | str  # an amount, or the column that holds it
    pessimistic: CampaignScenario
    planned: CampaignScenario  # at campaign.save_rate
    optimistic: CampaignScenario

    @property
    def scenarios(self) -> list[CampaignScenario]:
        return [self.pessimistic, self.planned, self.optimistic]


class CheckSeverity(StrEnum):
    """What the failure of a check implies, most severe first.

    Every failure appears in the terminal, in checks.csv and among the report's warnings. `churnlab score` repeats
    all but INFO. The most severe failure determines the report's verdict, which the comments quote.
    """

    UNINFORMATIVE = "uninformative"  # "No, not yet"; the ranking is random, so no call list is recommended
    UNUSABLE = "unusable"  # "No, not yet"
    SUSPECTED_LEAKAGE = "suspected leakage"  # "Only after one check"
    DEGRADED = "degraded"  # "Only with care"
    MISCALIBRATED = "miscalibrated"  # "For choosing whom to contact, but not for forecasts"
    WARNING = "warning"  # does not change the verdict
    INFO = "info"  # does not change the verdict; it concerns only single coefficients or a few rows


class CheckStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_APPLICABLE = "not applicable"


@dataclass(frozen=True)
class CheckResult:
    """The result of one of `checks.CHECKS`. It is self-contained, so that no consumer needs a table of codes."""

    code: str
    title: str
    severity: CheckSeverity
    status: CheckStatus
    problem: str = ""  # what is wrong, or why the check does not apply
    columns: str = ""  # the affected columns, formatted for display
    remedy: str = ""
    summary: str = ""  # the problem, as the report's verdict states it


@dataclass(frozen=True)
class ProtectedAttributes:
    """The protected attributes that the model uses."""

    columns: dict[str, str]  # the attribute that each column holds
    remedy: str  # the params that exclude them


@dataclass(frozen=True)
class ModelExplanation:
    """Which customers churn, which drivers explain it, and where the model is weak."""

    segments: list[Segment]  # riskiest first
    importance: list[DriverImportance]  # largest first
    drivers: list[Driver]
    heat_maps: list[HeatMap]
    slices: list[SliceMetrics]
    has_tenure_column: bool  # whether a column identifies new customers


@dataclass(frozen=True, kw_only=True)
class OddsRatio:
    """The odds ratio per unit of a term: exp(log_odds), with the interval exp(log_odds ± Z95 × standard_error)."""

    term: str
    feature: str
    against: str  # the reference level or value
    step: float | None  # for a continuous column, the round number of units for which the report quotes the ratio
    is_binary: bool  # whether the column holds only 0 and 1
    odds_ratio: FloatOrInf
    low: FloatOrInf
    high: FloatOrInf
    p_value: float
    log_odds: float
    standard_error: float
    is_interpretable_alone: bool  # False if the column is collinear with others, or has a spline or interaction term
    note: str | None = None
    kind: Literal["estimated"] = "estimated"


@dataclass(frozen=True, kw_only=True)
class DroppedTerm:
    """A term whose odds ratio was not estimated."""

    term: str
    feature: str
    against: str
    note: str
    kind: Literal["dropped"] = "dropped"


@dataclass(frozen=True)
class OddsRatioFit:
    """How the unpenalised model behind the odds ratios was fitted."""

    row_count: int
    firth: bool  # whether it uses Firth's correction
    clustered: bool  # whether the standard errors are clustered by customer


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The content of findings.json."""

    settings: dict[str, str]  # formatted as in params.yaml
    table: TableSummary
    history: HistorySummary | None
    split: SplitSummary
    model: ModelSummary
    protected_attributes: ProtectedAttributes | None
    threshold: float
    cv: ClassificationMetrics  # means over the folds
    test: ClassificationMetrics
    intervals: MetricIntervals  # of the test metrics
    classes: ClassificationReport
    confusion: list[ConfusionCell]
    planned_list: CallListReach
    candidate_lists: list[CallListReach]
    campaign: CampaignEstimate | None
    checks: list[CheckResult]  # most serious first
    story: ModelExplanation  # `churnlab compare` reads this key from old revisions
    odds_ratios: list[Annotated[OddsRatio | DroppedTerm, Field(discriminator="kind")]]
    odds_fit: OddsRatioFit

    @property
    def failed_checks(self) -> list[CheckResult]:
        return [check for check in self.checks if check.status is CheckStatus.FAILED]

    @property
    def estimated_odds_ratios(self) -> list[OddsRatio]:
        return [term for term in self.odds_ratios if isinstance(term, OddsRatio)]

    def get_failures(self, *severities: CheckSeverity) -> list[CheckResult]:
        """Return the failed checks that have one of `severities`."""
        return [check for check in self.failed_checks if check.severity in severities]
