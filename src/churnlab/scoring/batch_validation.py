"""Batch validation: refusing data that differs too much from the training data.

The statistics of logs and end dates are in `datasets.shift_statistics`. That of the mean risk is here.
"""

from churnlab.core.exceptions import ChurnlabError
from churnlab.datasets.shift_statistics import MIN_BATCH_SIZE, Statistic, describe_shifts, scale_odds
from churnlab.model.model import Model

MAX_RISK_ODDS_RATIO = 3  # heuristic, beyond what seasons do: a mean risk of 8.5% may lie between 3% and 22%
MAX_REPORTED_PROBLEMS = 4
REMEDY = "Check the export. If the change is real, add --allow-shift (allow_shift=True in Python)."


def check_problems(problems: list[str], allow_shift: bool) -> None:
    """Raise an error that lists `problems`, if there are any and `allow_shift` is false."""
    if problems and not allow_shift:
        lines = [f"- {problem}" for problem in problems[:MAX_REPORTED_PROBLEMS]]
        if omitted_count := len(problems) - len(lines):
            lines.append(f"- and {omitted_count} more.")
        message = "\n".join(["this data differs too much from the training data:", *lines, REMEDY])
        raise ChurnlabError(message, code="batch-shift")


def find_risk_shift(model: Model, mean_risk: float, batch_size: int) -> list[str]:
    """Describe a `mean_risk` that no selection of `batch_size` training customers comes near; otherwise return []."""
    profile = model.risk_profile
    if profile is None or batch_size < MIN_BATCH_SIZE:
        return []
    low, high = profile.get_mean_range(batch_size)
    tolerated_range = scale_odds(low, 1 / MAX_RISK_ODDS_RATIO), scale_odds(high, MAX_RISK_ODDS_RATIO)
    description = f"the mean risk is {mean_risk:.1%}, against {profile.mean_risk:.1%} in training."
    # The range allows for any selection of customers, so there is no further sampling error.
    return describe_shifts([Statistic(mean_risk, (low, high), tolerated_range, 0, description)])
