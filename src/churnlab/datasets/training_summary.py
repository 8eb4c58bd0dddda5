"""Format a training set's summary for the terminal."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from churnlab.core.text import format_list, pluralize
from churnlab.data.formatting import format_day, format_number
from churnlab.data.problem_spec import AsOf, ProblemSpec, SubscriptionSpec
from churnlab.data.timeline import Timeline
from churnlab.screening.table_screening import Selection

MAX_NAME_WIDTH = 72  # fits a log's feature names; a longer header overflows its column


def describe_training_set(selection: Selection) -> Iterator[str]:
    """Yield the lines that summarise the rows, labels, dates and columns of `selection`."""
    schema, label = selection.schema, selection.dataset.label
    yield from selection.notes
    if schema.timeline:
        yield from _describe_history(schema.timeline, schema.problem)
    else:
        churn_labels, stay_labels = _format_labels(schema.churn_labels), _format_labels(schema.stay_labels)
        yield (
            f"{len(label):,} rows; {label.sum():,} left ({label.mean():.1%}). "
            f"In {schema.find_by_role('target')}, {churn_labels} means left and {stay_labels} stayed."
        )
    if schema.as_of and (schema.date_columns or schema.timeline or schema.as_of.column):
        yield describe_as_of(replace(schema.as_of, column=None) if schema.timeline else schema.as_of)
    if schema.censored_row_count:
        rows = pluralize(schema.censored_row_count, "row")
        yield f"Left out: {rows} of the newest snapshots, whose outcomes are still open."
    if schema.unlabelled_row_count:
        missing_field = "start date" if schema.timeline else "label"
        yield f"Left out: {pluralize(schema.unlabelled_row_count, 'row')} without a {missing_field}."
    yield from describe_skipped(selection.skipped_row_counts)
    if schema.duplicate_row_count:
        yield f"Copies of other rows: {schema.duplicate_row_count:,}. Each stays with its original in the split."
    for column in schema.columns:
        if counts := selection.sentinel_counts.get(column.name):
            sentinels = format_list(
                dict.fromkeys(map(format_day if column.kind == "date" else format_number, sorted(counts)))
            )
            rows = pluralize(counts.total(), "row")
            yield f"Read as missing in {column.name}: the sentinel value {sentinels}, in {rows}."
    width = min(MAX_NAME_WIDTH, max(map(len, schema.names)))
    for column in schema.columns:
        yield f"  {column.name:{width}}  {column.role:11}  {column.screening.description}"


def _format_labels(labels: list[str]) -> str:
    return format_list(repr(label) if label else "a blank" for label in labels)


def _describe_history(timeline: Timeline, spec: ProblemSpec) -> Iterator[str]:
    first, *_, test = timeline.snapshots
    yield f"{timeline.active:,} customers are active; {timeline.churn_rate:.1%} {timeline.churn_definition}."
    if isinstance(spec, SubscriptionSpec):
        renewal_clause = "" if spec.grace_days is None else ", unless it is renewed"
        yield f"A customer's time runs from {spec.start or spec.period} to {spec.end}{renewal_clause}."
    span = f"from {format_day(first.day)} to {format_day(test.day)}"
    yield f"Took {len(timeline.snapshots)} snapshots, {span}. The newest is the test."


def describe_as_of(as_of: AsOf) -> str:
    """Return a sentence that gives the as-of date and its source."""
    if as_of.column:
        return f"The column {as_of.column!r} gives the day that each row describes."
    if as_of.source == "unknown":
        return "The dates do not show which day the table describes. To score later exports by them, set data.as_of."
    source = "as the dates show" if as_of.source == "inferred" else "as given"
    return f"The as-of date is {format_day(as_of.day)}, {source}."


def describe_skipped(skipped: Counter[str]) -> Iterator[str]:
    """Yield a line that counts the `skipped` rows by reason, if there are any."""
    if skipped.total():
        yield f"Skipped: {format_list(pluralize(count, reason) for reason, count in skipped.items() if count)}."
