"""The types of the model explanation in findings.json. Counts cover the whole table unless stated otherwise."""

from dataclasses import dataclass

MISSING_BIN_NAME = "blank"  # the name of a numeric column's last bin, which is not ordered relative to the others


@dataclass(frozen=True)
class ChurnCount:
    """The numbers of rows and of churners in a subset. The field names are keys of `churnlab review --json`."""

    rows: int
    leavers: int

    @property
    def rate(self) -> float:
        return self.leavers / self.rows if self.rows else 0.0


@dataclass(frozen=True)
class Segment:
    """A row of segments.csv: the churn rates of a segment and of its complement, with 95% intervals."""

    segment: str
    rows: int
    share: float
    churn_rate: float
    low: float
    high: float
    others_rate: float
    others_low: float
    others_high: float
    leavers: int
    share_of_leavers: float
    share_of_value: float | None  # of the churners' total customer value, if campaign.customer_value is set
    active: int | None  # the number of its customers on the as-of date; None for a labelled table


@dataclass(frozen=True)
class DriverImportance:
    """A row of importance.csv: the permutation importance of a column, or of a cluster of correlated columns."""

    feature: str  # the cluster's representative column
    importance: float  # the mean absolute change in predicted risk when the columns are permuted together
    share: float  # of the total importance
    overlaps: list[str]  # the cluster's other columns
    helps: bool  # whether it significantly improves the held-out likelihood; the report names only such drivers


@dataclass(frozen=True)
class BinEffect:
    """A row of effects.csv: a point of a column's effect curve."""

    feature: str
    value: float | str  # the bin's median, or its level
    risk: float
    band: str  # the bin's name


@dataclass(frozen=True)
class DriverBin(ChurnCount):
    """A bin of a driver, with its observed counts and its point of the effect curve."""

    name: str
    risk: float  # the predicted risk, with the other drivers distributed as among all customers


@dataclass(frozen=True)
class BinRange(ChurnCount):
    """One or more bins, merged until they are large enough for the report to quote."""

    name: str


@dataclass(frozen=True)
class EffectDiscrepancy:
    """The bin in which the effect curve is furthest from the observed churn rate."""

    driver_bin: DriverBin
    is_misfit: bool  # whether the model is wrong there; otherwise the cause is confounding
    explained_by: str | None  # the main confounding driver, if there is one
    is_reversed: bool  # whether the effect curve orders the riskiest and safest ranges the other way round


@dataclass(frozen=True)
class Driver:
    """A driver's observed churn rates and effect curve."""

    name: str
    overlaps: list[str]  # the other columns of its correlated cluster
    is_ordered: bool
    bins: list[DriverBin]
    riskiest: BinRange
    safest: BinRange
    is_concentrated: bool  # whether its riskiest range is small, and is quoted for its very high churn rate
    is_flat: bool  # whether the two ranges hardly differ, as when it acts only through an interaction
    discrepancy: EffectDiscrepancy | None


@dataclass(frozen=True)
class HeatMap:
    """The observed churn rates over the bins of two interacting drivers."""

    names: list[str]  # the y-axis, then the x-axis
    bin_names: list[list[str]]  # the y-axis, then the x-axis
    rates: list[list[float | None]]  # shape (y bins, x bins); None where there are too few customers
    extremes: list[BinRange]  # the riskiest and the safest of the cells that are large enough to quote; or empty


@dataclass(frozen=True)
class SliceMetrics:
    """The model's out-of-fold performance on a subset of the training rows."""

    name: str
    row_count: int
    predicted: float
    observed: float
    roc_auc: float | None  # None if either class is too small
    is_miscalibrated: bool  # whether the two rates differ both significantly and materially
    has_low_auc: bool


@dataclass(frozen=True)
class CallListReach:
    """The size and recall of a call list on the test set."""

    contacted_share: float  # a share of the customers
    recall: float  # a share of the churners
