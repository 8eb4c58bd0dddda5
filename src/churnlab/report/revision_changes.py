"""A side-by-side comparison of revisions that cannot be ranked because their data or folds differ."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from churnlab.core.text import format_list
from churnlab.evaluation.run_records import RunSummary
from churnlab.report.document import Section, Table
from churnlab.report.phrasing import format_percent

MAX_DRIVERS, MAX_SEGMENTS = 5, 5  # display limits for each revision
NOT_RANKED_NOTE = "They differ in their data or folds, so a lower loss does not show a better model."


def build_changes_section(
    summaries: Mapping[str, RunSummary], changed_settings: Mapping[str, Sequence[str]]
) -> Section:
    """Return a section whose table has a column for each revision in `summaries`.

    `changed_settings` maps each parameter that differs to its formatted value in each revision, in the same order.
    """
    revisions = list(summaries.values())
    rows = {
        **changed_settings,
        "Customers": [f"{revision.customer_count:,}" for revision in revisions],
        "Churn rate": [_format_churn_rate(revision) for revision in revisions],
        "ROC AUC, test": [f"{revision.metrics.test.roc_auc:.3f}" for revision in revisions],
        "Log loss, cross-validated": [f"{revision.metrics.cv.log_loss:.4f}" for revision in revisions],
    }
    rows |= _to_numbered_rows("Driver", [list(revision.drivers)[:MAX_DRIVERS] for revision in revisions])
    rows |= _to_numbered_rows("Group", [_format_segments(revision)[:MAX_SEGMENTS] for revision in revisions])
    table = Table("Side by side", ["", *summaries], [[name, *cells] for name, cells in rows.items()])
    return Section("Changes", NOT_RANKED_NOTE, tables=[table])


def describe_changes(summaries: Mapping[str, RunSummary]) -> list[str]:
    """Return sentences on what changed between the first and the last revision in `summaries`."""
    if len(summaries) < 2:
        return [NOT_RANKED_NOTE]
    (first_name, first), *_, (last_name, last) = summaries.items()
    customer_change = (
        f"customers from {first.customer_count:,} to {last.customer_count:,}, "
        if first.customer_count != last.customer_count
        else ""
    )
    overview = (
        f"From {first_name} to {last_name}: {customer_change}"
        f"churn from {_format_churn_rate(first)} to {_format_churn_rate(last)}, "
        f"and ROC AUC from {first.metrics.test.roc_auc:.2f} to {last.metrics.test.roc_auc:.2f}."
    )
    driver_changes = {
        "New drivers": _find_exclusive_drivers(last, first),
        "No longer drivers": _find_exclusive_drivers(first, last),
    }
    driver_sentences = [f"{label}: {format_list(names)}." for label, names in driver_changes.items() if names]
    return [overview, *(driver_sentences or ["The leading drivers are the same."])]


def _to_numbered_rows(prefix: str, columns: list[list[str]]) -> dict[str, list[str]]:
    """Transpose `columns` into rows named "`prefix` 1", "`prefix` 2", ..., padding short columns with ""."""
    return {f"{prefix} {number}": list(row) for number, row in enumerate(zip_longest(*columns, fillvalue=""), 1)}


def _format_churn_rate(revision: RunSummary) -> str:
    return f"{revision.churn_rate:.1%}" + (f" in {revision.horizon} days" if revision.horizon else "")


def _format_segments(revision: RunSummary) -> list[str]:
    return [f"{name}: {format_percent(rate)}" for name, rate in revision.segments.items()]


def _find_exclusive_drivers(revision: RunSummary, other: RunSummary) -> list[str]:
    """Return the top drivers of `revision` that share no column with any driver of `other`.

    A driver that only changed rank, or that is now named after a correlated column, is therefore not reported.
    """
    other_columns = {column for columns in other.drivers.values() for column in columns}
    top_drivers = list(revision.drivers.items())[:MAX_DRIVERS]
    return [name for name, columns in top_drivers if other_columns.isdisjoint(columns)]
