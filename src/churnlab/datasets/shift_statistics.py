"""Statistics that compare an export with the profiles that training stored.

One rule serves every statistic: a batch is refused if the statistic lies outside its training range by more than a
real change in the business would usually move it, and by more than sampling error.
"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from math import inf, sqrt

import numpy as np

from churnlab.data.feature_spec import MONTH_DAYS
from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import SubscriptionSpec, VolumeProfile
from churnlab.data.row_batch import Array
from churnlab.datasets.profiles import CHURN_WINDOW_DAYS, TENURE_BANDS, EventStatistics, measure_churn_rates
from churnlab.datasets.snapshots import CustomerHistory
from churnlab.datasets.spells import Spells

# Except for MIN_Z, these thresholds are heuristics.
MIN_BATCH_SIZE = 10  # customers; fewer may be any outliers of the business
MIN_Z = 4  # one-sided p of 3e-5, as a log of 40 event types has 280 statistics
# A volume may fall and rise by these factors. Half of a month lost, or a month exported twice, lies beyond them.
MAX_VOLUME_FALL, MAX_VOLUME_RISE = 1.6, 1.5
MAX_WEEKLY_FALL = 2  # a week may hold public holidays
MAX_CHURN_FALL = 3  # below the lowest rate of training's last year
MAX_SEGMENT_SHARE = 0.75  # of training's customers; a smaller batch may be a segment with its own level of activity
MAX_SEGMENT_RATIO = 4  # between a segment's volume and everyone's
SEGMENT_REFERENCE_MONTH = 3  # months before training's as-of date, so that a recent fault does not reach it
MAX_INACTIVE_ODDS_RATIO = 4  # regions of one business seldom differ more
MIN_INACTIVE_INCREASE = 0.02  # of the customers, where training had next to none without events
MAX_RETURNING_SHARE = 0.25  # of former customers, who may have come back under their first start date
MIN_COHORT_SHIFT = 0.01  # of a cohort's churned share; less is no evidence where few have churned
YEAR_DAYS = 365.25


@dataclass(frozen=True)
class Statistic:
    value: float
    training_range: tuple[float, float]
    tolerated_range: tuple[float, float]
    standard_error: float
    description: str  # gives the value and the training range

    @property
    def is_shifted(self) -> bool:
        (low, high), (min_value, max_value), error = self.training_range, self.tolerated_range, self.standard_error
        return (
            not min(min_value - error, low - MIN_Z * error)
            <= self.value
            <= max(max_value + error, high + MIN_Z * error)
        )


def describe_shifts(statistics: Iterable[Statistic]) -> list[str]:
    return [statistic.description for statistic in statistics if statistic.is_shifted]


def measure_events(history: CustomerHistory, day: float, training_day: float) -> Iterator[Statistic]:
    """Yield the volumes of each event type in `history`, and its shares of customers without events, on `day`."""
    for aggregate in history.aggregates:
        for event_type, profile in aggregate.log.profiles.items():
            events = EventStatistics(history, aggregate, event_type)
            for volume in profile.volumes:
                yield from measure_volume(events, volume, day, training_day)
            yield from _measure_inactive_shares(events, profile.inactive_counts, day)


def measure_volume(
    events: EventStatistics, profile: VolumeProfile, day: float, training_day: float
) -> Iterator[Statistic]:
    (volume,), (customer_count,) = events.measure_volumes(np.array([day]), profile.window_days)
    if customer_count < MIN_BATCH_SIZE:
        return
    low, high = select_season(profile, training_day - day)
    if customer_count < MAX_SEGMENT_SHARE * profile.customer_count:
        ratio = _estimate_segment_ratio(events, profile, training_day)
        low, high = low * min(ratio, 1), high * max(ratio, 1)
    # The deviation is at least that of a Poisson count. A few heavy users raise the batch's own, and so excuse a rise.
    deviation = max(profile.standard_deviation, sqrt(low))
    if volume > high:
        deviation = max(deviation, events.measure_deviation(day, profile.window_days))
    yield Statistic(
        volume,
        (low, high),
        (low / (MAX_VOLUME_FALL if profile.window_days >= MONTH_DAYS else MAX_WEEKLY_FALL), high * MAX_VOLUME_RISE),
        deviation / sqrt(customer_count),
        f"{_format_event_type(events)} has {volume:.3g} events per customer in the {profile.window_days} days before "
        f"{format_day(day)}, against {low:.3g} to {high:.3g} in training.",
    )


def _estimate_segment_ratio(events: EventStatistics, profile: VolumeProfile, training_day: float) -> float:
    """Return the volume of a segment, such as one plan, relative to everyone's, in an earlier month of training."""
    month = min(SEGMENT_REFERENCE_MONTH, len(profile.monthly_ranges) - 1)
    volumes, counts = events.measure_volumes(
        training_day - month * MONTH_DAYS - np.arange(MONTH_DAYS), profile.window_days
    )
    if counts.min() < MIN_BATCH_SIZE or not any(profile.monthly_ranges[month]):
        return 1.0
    ratio = (volumes.min() + volumes.max()) / sum(profile.monthly_ranges[month])
    return float(np.clip(ratio, 1 / MAX_SEGMENT_RATIO, MAX_SEGMENT_RATIO))


def select_season(profile: VolumeProfile, days_before_training: float) -> tuple[float, float]:
    """Return the range over the three months around the same date of the year, scaled by the year-on-year change.

    A training log of under 13 months shows neither, nor does one with a month without events. There the range is
    over all its months.
    """
    ranges = np.array(profile.monthly_ranges)
    if profile.yearly_change is None:
        return float(ranges.min()), float(ranges.max())
    anniversary = int(days_before_training % YEAR_DAYS // MONTH_DAYS)
    season = ranges[max(anniversary - 1, 0) : anniversary + 2]
    if days_before_training < 0:
        season = season * profile.yearly_change
    return float(season.min()), float(season.max())


def _measure_inactive_shares(
    events: EventStatistics, training_counts: list[tuple[int, int]], day: float
) -> Iterator[Statistic]:
    """Only a rise counts: with a longer log, ever fewer customers are without an event."""
    for (min_tenure, max_tenure), (inactive_count, count), (trained_inactive_count, trained_count) in zip(
        TENURE_BANDS, events.count_inactive(day), training_counts, strict=False
    ):
        if count < MIN_BATCH_SIZE or not trained_count:
            continue
        share, trained_share = inactive_count / count, trained_inactive_count / trained_count
        smoothed_share = (trained_inactive_count + 2) / (trained_count + 4)  # Agresti and Coull's
        max_share = max(scale_odds(smoothed_share, MAX_INACTIVE_ODDS_RATIO), trained_share + MIN_INACTIVE_INCREASE)
        # The batch's own variance counts too, since the normal approximation fails for a share near 0.
        variance = smoothed_share * (1 - smoothed_share)
        error = sqrt(max(variance, share * (1 - share)) / count + variance / trained_count)
        tenure = f"{min_tenure} days or more" if max_tenure == inf else f"{min_tenure} to {max_tenure - 1} days"
        yield Statistic(
            share,
            (0, trained_share),
            (0, max_share),
            error,
            f"{_format_event_type(events)} has no event for {share:.0%} of the customers with a tenure of {tenure}, "
            f"against {trained_share:.0%} in training.",
        )


def measure_churn(spec: SubscriptionSpec, spells: Spells, day: float) -> Iterator[Statistic]:
    """Yield the recent rate of churn, which falls if the end dates are no longer being updated."""
    (rate,), (customer_count,) = measure_churn_rates(spells, np.array([day]))
    if customer_count >= MIN_BATCH_SIZE:
        yield Statistic(
            rate,
            (spec.min_churn_rate, inf),
            (spec.min_churn_rate / MAX_CHURN_FALL, inf),
            sqrt(spec.min_churn_rate / customer_count),
            f"{spec.end!r} shows {rate:.1%} churning in the {CHURN_WINDOW_DAYS} days up to {format_day(day)}, against "
            f"at least {spec.min_churn_rate:.1%} in training. Its newest end dates may be missing.",
        )


def measure_cohorts(
    spec: SubscriptionSpec, joined: Array, training_day: float, has_end_column: bool
) -> Iterator[Statistic]:
    """Yield statistics that show former customers in an export without end dates. `joined` has each one's start."""
    if not spec.cohorts:
        return
    last_days, joined_counts, active_counts = np.array([astuple(cohort) for cohort in spec.cohorts]).T
    joined, active_count = joined[joined <= last_days[-1]], active_counts.sum()
    if len(joined) < MIN_BATCH_SIZE:
        return
    subject = f"the table has no end date in {spec.end!r}, yet seems to hold former customers:"
    remedy = "Export that column too, under that name."
    yield Statistic(
        len(joined),
        (0, active_count),
        (0, active_count + MAX_RETURNING_SHARE * (joined_counts.sum() - active_count)),
        0,
        f"{subject} {len(joined):,} had joined by {format_day(training_day)}, when {active_count:,.0f} "
        f"were active. {remedy}",
    )
    if has_end_column:  # an empty column vouches for a selection of active customers, such as the oldest
        return
    # A part of the business has fewer customers, but with former ones it has more from the cohorts that have shrunk.
    churned_shares = 1 - active_counts / joined_counts
    among_active, among_all = (np.average(churned_shares, weights=counts) for counts in (active_counts, joined_counts))
    batch_shares = churned_shares[np.searchsorted(last_days, joined)]
    yield Statistic(
        batch_shares.mean(),
        (0, among_active),
        (0, max(among_active + MIN_COHORT_SHIFT, (among_active + among_all) / 2)),
        batch_shares.std() / sqrt(len(joined)),
        f"{subject} it has too many from old sign-up cohorts (mean cohort churn {batch_shares.mean():.0%}, against "
        f"{among_active:.0%} for training's active customers). Export that column too, even if it is empty.",
    )


def _format_event_type(events: EventStatistics) -> str:
    return f"{events.event_type!r} in {events.aggregate.log.name}"


def scale_odds(probability: float, factor: float) -> float:
    return factor * probability / (1 + (factor - 1) * probability)
