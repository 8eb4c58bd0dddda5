"""Formatting numbers, dates and category levels for display."""

from collections.abc import Iterable
from datetime import date, timedelta
from decimal import Decimal

import numpy as np

from churnlab.core.text import pluralize

EPOCH = date(1970, 1, 1)
DISPLAY_DIGITS = 10  # significant digits; heuristic: enough for real values, and few enough to hide rounding errors


def format_number(value: float) -> str:
    """Return `value` in positional notation, with thousands separators from 10,000."""
    text = np.format_float_positional(value + 0.0, precision=DISPLAY_DIGITS, fractional=False, trim="-")
    return f"{Decimal(text):,}" if abs(value) >= 10_000 else text  # a year must have no separator


def format_day(days: float) -> str:
    """Return the ISO date that is `days` after 1970-01-01, clipped to the years 1 to 9999."""
    clipped_days = np.clip(days, (date.min - EPOCH).days, (date.max - EPOCH).days)
    return (EPOCH + timedelta(float(clipped_days))).isoformat()


def format_churn_definition(horizon: int, from_purchases: bool) -> str:
    """Return the verb phrase that defines churn in reports, such as "leave within 90 days"."""
    return f"{'buy nothing' if from_purchases else 'leave'} within {pluralize(horizon, 'day')}"


def format_level(level: str) -> str:
    """Return `level`, or the display name of the missing level if it is empty."""
    return level or "blank"


def format_levels(levels: Iterable[str]) -> str:
    """Return the display names of `levels`, separated by commas."""
    return ", ".join(map(format_level, levels))
