"""The report section with the result of every check, and warnings about the data and the test set."""

from collections.abc import Iterator

from churnlab.core.text import format_list, pluralize
from churnlab.data.schema import ExclusionReason
from churnlab.evaluation.findings import CheckResult, CheckStatus, Findings
from churnlab.report.document import Section, Table

MIN_TEST_CHURNERS = 50  # with fewer, the 95% margin of a recall of 0.5 exceeds 14 percentage points
MAX_UNLABELLED_RATIO = 0.05  # relative to the rows used; heuristic: above it, a missing value may have a meaning

type WarningRow = tuple[str, str, str]  # the subject, the problem and the remedy


def build_checks_section(findings: Findings) -> Section:
    """Return the section "Checks and warnings"."""
    result_rows = [
        [check.title, check.code, check.status, check.problem if check.status is CheckStatus.NOT_APPLICABLE else ""]
        for check in findings.checks
    ]
    tables = [
        Table("Warnings", ["About", "Found", "What to do"], collect_warnings(findings)),
        Table("All checks", ["Check", "Code", "Result", "Why not"], result_rows, is_collapsed=True),
    ]
    failed_count = len(findings.failed_checks)
    intro = f"{failed_count} of the {len(result_rows)} checks failed." if failed_count else "No check failed."
    return Section("Checks and warnings", intro, tables=tables)


def collect_warnings(findings: Findings) -> list[WarningRow]:
    """Return the failed checks, then the warnings about excluded columns, the test set and the rows."""
    return [
        *map(_format_failed_check, findings.failed_checks),
        *_iter_column_warnings(findings),
        *_iter_test_set_warnings(findings),
        *_iter_row_warnings(findings),
    ]


def _format_failed_check(check: CheckResult) -> WarningRow:
    affected = f" Columns: {check.columns}." if check.columns and check.columns not in check.problem else ""
    return f"Failed: {check.title[:1].lower()}{check.title[1:]}", check.problem + affected, check.remedy


def _iter_column_warnings(findings: Findings) -> Iterator[WarningRow]:
    remedy = "list it in features.include in params.yaml."
    if columns := findings.table.get_excluded_columns(ExclusionReason.TARGET_LEAKAGE):
        yield "Leaks", f"Left out: {format_list(columns)}.", f"If one is known before a customer leaves, {remedy}"
    if columns := findings.table.get_excluded_columns(ExclusionReason.TEMPORAL_LEAKAGE):
        yield "Past values unknown", f"Left out: {format_list(columns)}.", f"If one never changes, {remedy}"


def _iter_test_set_warnings(findings: Findings) -> Iterator[WarningRow]:
    split, churner_count = findings.split, findings.classes.churn.support
    if churner_count < MIN_TEST_CHURNERS:
        churners = pluralize(churner_count, "leaver")
        problem = f"It has only {churners} in {split.test_rows:,} rows, so its figures are rough."
        yield "A small test", problem, "Go by the ranges, and by the cross-validated figures."
    # With snapshots, customers in both sets are expected: the model will score customers that it was trained on.
    if split.customers_on_both_sides and not findings.history:
        problem = f"{split.customers_on_both_sides:,} customers are in both the older rows and the newer test rows."
        remedy = "Read the test as how the model does later on, mostly on customers it knows."
        yield "Familiar customers", problem, remedy


def _iter_row_warnings(findings: Findings) -> Iterator[WarningRow]:
    table, split = findings.table, findings.split
    if table.copied_rows:
        count = table.copied_rows
        problem = f"Exact copies of another row: {count:,}. Each was kept on its original's side of the test."
        yield "Copies", problem, "They count in every rate. If they are a fault of the export, remove them."
    if findings.history:
        if table.unlabelled_rows > MAX_UNLABELLED_RATIO * split.customers:
            problem = f"{table.unlabelled_rows:,} records have no start date and were left out."
            yield "Missing dates", problem, "If they are customers, fill it in."
    elif table.unlabelled_rows > MAX_UNLABELLED_RATIO * split.rows:
        problem = f"{table.unlabelled_rows:,} rows have no label and were left out."
        yield "Missing labels", problem, "If a blank means that the customer stayed, fill it in."
