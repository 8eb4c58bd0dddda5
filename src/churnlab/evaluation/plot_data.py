"""The point types of the plots. Each type's fields are the columns of its CSV file in reports/plots."""

from dataclasses import dataclass
from typing import Literal

ClassName = Literal["churn", "stay"]


@dataclass(frozen=True)
class RocPoint:
    false_positive_rate: float
    true_positive_rate: float


@dataclass(frozen=True)
class PrecisionPoint:
    recall: float
    precision: float


@dataclass(frozen=True)
class GainsPoint:
    share_contacted: float
    share_of_churners: float


@dataclass(frozen=True)
class CalibrationPoint:
    """A bin of similar predictions: their mean, and the observed churn rate with its 95% interval."""

    predicted: float
    observed: float
    low: float
    high: float
    rows: int


@dataclass(frozen=True)
class ConfusionCell:
    actual: ClassName
    predicted: ClassName
    count: int
    share: float  # of the rows with this actual class


@dataclass(frozen=True)
class ProfitPoint:
    share_contacted: float
    profit_per_1000: float


@dataclass(frozen=True)
class CostPoint:
    step: int
    cost: float


@dataclass(frozen=True)
class Curves:
    """The data of the performance plots, computed on the test set."""

    roc: list[RocPoint]
    precision_recall: list[PrecisionPoint]
    gains: list[GainsPoint]
    calibration: list[CalibrationPoint]
    confusion: list[ConfusionCell]
