"""The plausible range of a scoring batch's mean churn probability, estimated from the training customers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from churnlab.data.row_batch import Array

Probability = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class RiskProfile:
    """A batch may be any subset of the customers, so its mean risk is bounded by the means of the two tails."""

    customer_count: Annotated[int, Field(gt=0)]
    mean_risk: Probability
    # Entry k holds the mean risks of the fractions 2⁻ᵏ of the customers with the lowest and with the highest risk.
    mean_ranges: Annotated[list[tuple[Probability, Probability]], Field(min_length=1)]

    @staticmethod
    def from_risks(risks: Array, customer_count: int, other_mean: float) -> RiskProfile:
        """Profile `risks`, a sample from `customer_count` customers. Every range is widened to include `other_mean`."""
        sorted_risks = np.sort(risks)
        tail_sizes = [len(risks) >> exponent for exponent in range(len(risks).bit_length())]
        means = [(float(sorted_risks[:size].mean()), float(sorted_risks[-size:].mean())) for size in tail_sizes]
        mean_ranges = [(min(low, other_mean), max(high, other_mean)) for low, high in means]
        return RiskProfile(customer_count, float(risks.mean()), mean_ranges)

    def get_mean_range(self, batch_size: int) -> tuple[float, float]:
        """Return the lowest and highest plausible mean risk of `batch_size` customers, interpolated on a log scale."""
        exponent = np.log2(self.customer_count / batch_size)
        low, high = (np.interp(exponent, range(len(means)), means) for means in zip(*self.mean_ranges, strict=True))
        return float(low), float(high)
