"""The specification of a feature that is built from dates and event logs. Its display name is derived from it."""

from dataclasses import dataclass
from enum import Enum
from math import inf

MONTH_DAYS, QUARTER_DAYS = 30, 90  # the windows of event features


class Aggregation(Enum):
    """What is computed for a customer on a snapshot date. Each value is the template of the feature's name."""

    # From the customer's records.
    TENURE = "days as a customer"
    AGE = "age in years"
    RETURN_COUNT = "times they came back"
    DAYS_IN_PERIOD = "days into the current period"
    # From the events of one type, or of all types.
    COUNT = "{subject} in the last {window_days} days"
    MONTHLY_RATE = "{subject} in a usual month"
    TREND = "{subject} in the last {window_days} days, against usual"
    RECENCY = "{subject}: days since the last"
    SHARE = "{subject}: share of all events"
    AMOUNT_SUM = "{subject}: {amount} in the last {window_days} days"
    AMOUNT_MEAN = "{subject}: {amount} each time"
    # From a purchase log, in which the first purchase is what makes someone a customer.
    PURCHASE_COUNT = "purchases so far"
    REPEAT_COUNT = "repeat purchases in the last {window_days} days"
    REPEAT_RATE = "repeat purchases a month"
    RELATIVE_RECENCY = "usual gaps since the last purchase"
    INACTIVE_SHARE = "share of their time since the last purchase"


@dataclass(frozen=True)
class FeatureSpec:
    aggregation: Aggregation
    source: str | None = None  # the event log's name; None for a feature of the customer's history
    event_type: str | None = None  # None for all of the log's event types together
    window_days: int | None = None
    amount: str | None = None  # the log's column, for a sum or a mean
    prefix: str = ""  # distinguishes equal event types in different logs

    @property
    def name(self) -> str:
        subject = f"{self.source}, any kind" if self.event_type is None else self.prefix + self.event_type
        return self.aggregation.value.format(subject=subject, window_days=self.window_days, amount=self.amount)

    @property
    def lookback_days(self) -> float:
        """How far before the snapshot date the feature reads its log."""
        is_windowed = self.aggregation in (Aggregation.COUNT, Aggregation.AMOUNT_SUM)
        return self.window_days if is_windowed and self.window_days else inf
