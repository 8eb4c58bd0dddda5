"""The slice analysis section: out-of-fold calibration and ROC AUC within subgroups of customers."""

from collections.abc import Iterator

from churnlab.evaluation.explanation import SliceMetrics
from churnlab.evaluation.findings import Findings
from churnlab.report.document import Section, Table
from churnlab.report.phrasing import format_percent, get_row_noun


def build_slice_section(findings: Findings) -> Section:
    """Return a table of metrics by slice, introduced by the slices that are miscalibrated or poorly ranked."""
    slices = findings.story.slices
    headers = ["Group", f"{get_row_noun(findings).title()}s", "Expected to leave", "Left", "Picks the leaver"]
    note = (
        "From trials on training rows that the model was not shown. “Picks the leaver” is how often it tells a leaver "
        "from a stayer of the same group. That is harder than among everyone, and a coin gets 50%."
    )
    sentences = list(_describe_weaknesses(slices)) or ["It has no clear weakness in these groups."]
    if not findings.story.has_tenure_column:
        sentences.append("No column that it uses tells who is a new customer, so they could not be checked.")
    table = Table("By group", headers, [_format_row(group) for group in slices], note, numeric_columns=(1, 2, 3, 4))
    return Section("Where the model is weak", " ".join(sentences), tables=[table])


def _format_row(group: SliceMetrics) -> list[str]:
    auc = "" if group.roc_auc is None else format_percent(group.roc_auc)
    return [group.name, f"{group.row_count:,}", format_percent(group.predicted), format_percent(group.observed), auc]


def _describe_weaknesses(slices: list[SliceMetrics]) -> Iterator[str]:
    miscalibrated = [group for group in slices if group.is_miscalibrated]
    slices_by_problem = {
        "Its risks are too low": [group for group in miscalibrated if group.predicted < group.observed],
        "Its risks are too high": [group for group in miscalibrated if group.predicted > group.observed],
        "It hardly tells leavers from stayers": [group for group in slices if group.has_low_auc],
    }
    for problem, groups in slices_by_problem.items():
        if groups:
            yield f"{problem} {'; '.join(f'where {group.name}' for group in groups)}."
