"""The files on which experiments are compared. Saved experiments contain them, so their keys must not change."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, FiniteFloat, model_validator

from churnlab.evaluation.findings import Findings


@dataclass(frozen=True)
class CrossValidation:
    """The content of reports/cross_validation.json."""

    fingerprint: str  # of the data and the folds
    data: str  # the table's SHA-256
    fold_losses: Annotated[list[FiniteFloat], Field(min_length=1)]
    part_losses: list[list[float]]  # of equal subsets of each fold; shape (folds, subsets)
    terms: int
    C: float | None  # null means infinity
    params: dict[str, str]  # those of the run itself, from which dvc.lock may differ

    @model_validator(mode="after")
    def _validate_part_losses(self) -> Self:
        row_lengths = [len(losses) for losses in self.part_losses]
        if len(row_lengths) != len(self.fold_losses) or len(set(row_lengths)) != 1:
            raise ValueError(
                f"part_losses has rows of lengths {row_lengths}; expected {len(self.fold_losses)} rows of equal length"
            )
        return self


@dataclass(frozen=True)
class MeanFoldMetrics:
    """The `cv` section of metrics.json."""

    log_loss: float
    roc_auc: float | None  # null if no fold has both classes


@dataclass(frozen=True)
class HoldoutMetrics:
    """The `test` section of metrics.json."""

    log_loss: float
    roc_auc: float
    accuracy: float
    f1: float
    jaccard_stay: float
    jaccard_churn: float


@dataclass(frozen=True)
class Metrics:
    """The content of reports/metrics.json."""

    cv: MeanFoldMetrics
    test: HoldoutMetrics

    @classmethod
    def from_findings(cls, findings: Findings) -> Self:
        """Return the subset of the metrics that DVC tracks."""
        cv, test = findings.cv, findings.test
        return cls(
            MeanFoldMetrics(cv.log_loss, cv.roc_auc),
            HoldoutMetrics(test.log_loss, test.roc_auc, test.accuracy, test.f1, test.jaccard_stay, test.jaccard_churn),
        )


@dataclass(frozen=True)
class RunSummary:
    """The main results of one revision, for a side-by-side comparison with another."""

    customer_count: int  # for dated records, only the active ones
    churn_rate: float
    horizon: int | None
    drivers: dict[str, list[str]]  # the columns of each driver, most important first
    segments: dict[str, float]  # the churn rate of each segment
    metrics: Metrics
