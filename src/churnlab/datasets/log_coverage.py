"""Validate that a log covers the customers and dates for which it is used. A gap must not count as inactivity."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list, pluralize
from churnlab.data.feature_spec import MONTH_DAYS, QUARTER_DAYS
from churnlab.data.formatting import format_day
from churnlab.data.problem_spec import MIN_REPRESENTATIVE_CUSTOMERS, CoverageGap
from churnlab.data.row_batch import MIN_GROUP_SIZE, Array
from churnlab.datasets.coverage_gaps import format_gap, is_gap_in_window
from churnlab.datasets.event_features import AggregatedLog

MAX_MISMATCH_SHARE = 0.1  # heuristic: more unmatched events, and more customers without events, indicate different ids
# Heuristic, summed over customers without events: a few new ones are no evidence.
MIN_INACTIVE_CUSTOMER_DAYS = 3 * MONTH_DAYS
START_TOLERANCE_DAYS = 7  # heuristic: a log that starts within a week of a date covers it


def check_ids(aggregate: AggregatedLog, customers: Array, tenure: Array) -> Iterator[str]:
    """Reject a log whose ids differ from the table's, and yield notes on the events that were ignored.

    `customers` are the active customers' codes, and `tenure` is in days. Unmatched ids alone, such as those of former
    customers, are no error.
    """
    row_counts, name = aggregate.totals.row_counts, aggregate.log.name
    is_inactive = aggregate.totals.counts[:, -1, customers].sum(axis=0) == 0
    weights = np.minimum(tenure, MONTH_DAYS)  # a new customer has had less time for events, so has less weight
    has_many_inactive = weights[is_inactive].sum() >= max(
        MIN_INACTIVE_CUSTOMER_DAYS, MAX_MISMATCH_SHARE * weights.sum()
    )
    if has_many_inactive and row_counts["unmatched"] > MAX_MISMATCH_SHARE * row_counts.total():
        raise ChurnlabError(
            f"{row_counts['unmatched'] / row_counts.total():.0%} of the events in {name} match no customer, and "
            f"{is_inactive.mean():.0%} of customers have no event. "
            f"Format {aggregate.log.id!r} like the table's ids, or omit the log.",
            code="log-id-mismatch",
        )
    if row_counts["unmatched"]:
        yield f"{name}: left out {pluralize(row_counts['unmatched'], 'event')} whose id matches no customer."
    if row_counts["undated"]:
        yield f"{name}: left out {pluralize(row_counts['undated'], 'event')} without a plausible date."


def select_event_types(aggregate: AggregatedLog, as_of: float) -> tuple[list[str], list[str]]:
    """Return the event types that have enough customers and are still logged, and notes on those that stopped."""
    name = aggregate.log.name
    if last_day := aggregate.find_stop_day(None, as_of):
        return [], [f"{name} stops on {format_day(last_day)}, before the as-of date, so it is left out."]
    event_types, notes = [], []
    for type_index, event_type in enumerate(aggregate.totals.event_types.values()):
        if np.count_nonzero(aggregate.totals.counts[type_index, -1]) < MIN_GROUP_SIZE:
            continue
        if last_day := aggregate.find_stop_day(event_type, as_of):
            notes.append(
                f"{name}: {event_type!r} stops on {format_day(last_day)}, before the as-of date, so it is left out."
            )
        else:
            event_types.append(event_type)
    return sorted(event_types), notes


def is_representative(aggregate: AggregatedLog, customer_count: int) -> bool:
    """Return whether a batch is so large that a period without events is a coverage gap, and not inactivity."""
    return max(customer_count, aggregate.totals.id_count) >= MIN_REPRESENTATIVE_CUSTOMERS


def store_coverage(aggregate: AggregatedLog, event_types: list[str]) -> AggregatedLog:
    """Record in the log's specification which `event_types` are used, and which days the training log covers."""
    gaps = [gap for gap in aggregate.gaps if gap.event_type is None or gap.event_type in event_types]
    log = replace(
        aggregate.log,
        event_types=event_types,
        first_day=aggregate.first_day,
        last_day=aggregate.dates.last_day,
        gaps=gaps,
    )
    return replace(aggregate, log=log)


def restore_coverage(aggregate: AggregatedLog, customer_count: int, as_of: float) -> AggregatedLog:
    """Give a scoring log the coverage of the training log, so that features do not depend on other customers' events.

    Only a representative batch can show a later start or a new gap. A stored gap that now has events is dropped.
    """
    log, first_day = aggregate.log, aggregate.first_day

    def has_events(gap: CoverageGap) -> bool:
        days = aggregate.totals.list_event_days(
            None if gap.event_type is None else aggregate.get_type_index(gap.event_type)
        )
        return bool(((gap.first_day <= days) & (days <= gap.last_day)).any())

    gaps = [gap for gap in log.gaps if not has_events(gap)]
    can_show_gaps = is_representative(aggregate, customer_count)
    if can_show_gaps:
        gaps += [gap for gap in aggregate.gaps if not any(_contains(gap, stored) for stored in gaps)]
    if log.first_day is not None and not (can_show_gaps and is_late_start(aggregate, log.first_day, as_of)):
        first_day = log.first_day
    return replace(aggregate, dates=replace(aggregate.dates, first_day=first_day), gaps=gaps)


def _contains(gap: CoverageGap, other: CoverageGap) -> bool:
    return gap.event_type == other.event_type and gap.first_day <= other.first_day and other.last_day <= gap.last_day


def is_late_start(aggregate: AggregatedLog, day: float, as_of: float) -> bool:
    """Return whether a log starts later than `day` by more than its event rate can explain."""
    return aggregate.first_day > day + max(START_TOLERANCE_DAYS, aggregate.estimate_max_inactivity(None, as_of))


def find_recent_gap(aggregate: AggregatedLog, as_of: float) -> str | None:
    """Describe, with a remedy, a gap that would make customers look inactive on `as_of`."""
    for event_type in (None, *aggregate.log.event_types):
        last_day = aggregate.find_stop_day(event_type, as_of)
        if last_day or aggregate.first_day >= as_of or not aggregate.totals.list_event_days().size:
            finding = f"stops on {format_day(last_day)}" if last_day else "has no earlier event"
            return (
                f"{_format_subject(aggregate, event_type)} {finding}, and the as-of date is {format_day(as_of)}. "
                "Give a log that runs up to that day, or an earlier as-of date (--as-of, or data.as_of)."
            )
        for gap in aggregate.get_gaps(event_type):
            if is_gap_in_window(gap, np.array(as_of), QUARTER_DAYS):
                return f"{describe_gap(aggregate, gap)}, which would count as inactivity. {_format_remedy(gap)}"
    return None


def find_late_start(aggregate: AggregatedLog, required_day: float, as_of: float) -> str | None:
    """Describe, with a remedy, a log that starts after `required_day`, the first day that the features read."""
    if not is_late_start(aggregate, required_day, as_of):
        return None
    return (
        f"the log {aggregate.log.name} starts only on {format_day(aggregate.first_day)}, but the model's "
        f"features look back to {format_day(required_day)}, so the scores would be biased. "
        "Export the log from that day or earlier."
    )


def describe_renaming(aggregate: AggregatedLog) -> str | None:
    """Describe a scoring log that lacks an event type of the model, and has one that the model does not use."""
    event_types = aggregate.log.event_types
    absent = [
        event_type
        for event_type in event_types
        if not aggregate.totals.daily_counts[aggregate.get_type_index(event_type)].any()
    ]
    unused = [event_type for event_type in aggregate.totals.event_types.values() if event_type not in event_types]
    if not (absent and unused):
        return None
    return (
        f"the log {aggregate.log.name} has no {format_list(map(repr, absent))}, but has "
        f"{format_list(map(repr, unused))}, which the model does not use. "
        "If an event type was renamed, restore its name."
    )


def describe_past_gaps(aggregate: AggregatedLog, as_of: float) -> Iterator[str]:
    """Yield a note for each gap before `as_of`. A gap in the whole log is not repeated for each event type."""
    for event_type in (None, *aggregate.log.event_types):
        for gap in aggregate.get_gaps(event_type):
            is_duplicate = event_type and any(
                gap.first_day <= log_gap.first_day <= gap.last_day for log_gap in aggregate.get_gaps(None)
            )
            if gap.last_day < as_of and not is_duplicate:
                yield f"Not counted as inactivity: {describe_gap(aggregate, gap)}."


def describe_gap(aggregate: AggregatedLog, gap: CoverageGap) -> str:
    return f"{_format_subject(aggregate, gap.event_type)} has no event {format_gap(gap)}"


def _format_remedy(gap: CoverageGap) -> str:
    return f"Export those days too, or take {format_day(gap.first_day)} as the as-of date (--as-of, or data.as_of)."


def _format_subject(aggregate: AggregatedLog, event_type: str | None) -> str:
    return f"{event_type!r} in {aggregate.log.name}" if event_type else f"the log {aggregate.log.name}"


@dataclass(frozen=True)
class ValidSnapshots:
    """The snapshot dates that no coverage gap affects."""

    days: Array
    notes: list[str]
    blocking_gap: CoverageGap | None = None  # a gap that leaves too little to train on, to test on or to score


def _drop_affected_snapshots(
    aggregate: AggregatedLog, event_type: str | None, days: Array, as_of: float, horizon: int, label_days: int = 0
) -> ValidSnapshots:
    """Drop the snapshot `days` whose feature or label window overlaps a gap of `event_type`.

    `label_days` is the number of days after a snapshot from which its label is read in this log.
    """
    notes: list[str] = []
    for gap in aggregate.get_gaps(event_type):
        is_affected = is_gap_in_window(gap, days, QUARTER_DAYS, label_days)
        training_days = days[:-1][~is_affected[:-1]]
        has_too_few = is_affected.any() and (not training_days.size or training_days[-1] - training_days[0] < horizon)
        if has_too_few or is_affected[-1] or is_gap_in_window(gap, np.array(as_of), QUARTER_DAYS):
            return ValidSnapshots(days, notes, gap)
        if is_affected.any():
            skipped = pluralize(int(is_affected.sum()), "snapshot")
            notes.append(f"Left out {skipped}, since {describe_gap(aggregate, gap)}.")
            days = days[~is_affected]
    return ValidSnapshots(days, notes)


def exclude_gaps(
    aggregate: AggregatedLog, event_types: list[str], days: Array, as_of: float, horizon: int
) -> tuple[list[str], ValidSnapshots]:
    """Return the event types and snapshots that remain once coverage gaps are excluded.

    The affected snapshots are dropped if enough remain, and otherwise the event type is.
    """
    kept_types, notes = [], []
    for event_type in (None, *event_types):
        valid = _drop_affected_snapshots(aggregate, event_type, days, as_of, horizon)
        if valid.blocking_gap:
            description = describe_gap(aggregate, valid.blocking_gap)
            notes.append(
                f"Left out, since it would count as inactivity: {description}. {_format_remedy(valid.blocking_gap)}"
            )
            if event_type is None:
                break
            continue
        days = valid.days
        notes += valid.notes
        if event_type:
            kept_types.append(event_type)
    return kept_types, ValidSnapshots(days, notes)


def exclude_purchase_gaps(purchases: AggregatedLog, days: Array, as_of: float, horizon: int) -> ValidSnapshots:
    """Drop the snapshots that a gap affects, in which it would count as churn.

    Raise an error if too few remain, since a purchase log is the only source of labels.
    """
    valid = _drop_affected_snapshots(purchases, None, days, as_of, horizon, label_days=horizon)
    if valid.blocking_gap:
        description = describe_gap(purchases, valid.blocking_gap)
        raise ChurnlabError(
            f"{description}, which would count as churn. {_format_remedy(valid.blocking_gap)}", code="log-gap"
        )
    return valid


def get_first_covered_day(aggregate: AggregatedLog, first_join_day: float) -> float:
    """Return the first day with a month of log before it, or -inf if the log is as old as the customers."""
    return aggregate.first_day + MONTH_DAYS if aggregate.first_day > first_join_day + START_TOLERANCE_DAYS else -np.inf
