"""Serialisation of findings.json."""

from math import inf

from support import make_dataset, raises_error

from churnlab.core import paths
from churnlab.core.filesystem import load_typed, to_rounded_data
from churnlab.evaluation.findings import DroppedTerm, Findings


def test_findings_round_trip(project):
    table = make_dataset(400).eval("total = x0 + x1")
    findings = load_typed(project.run(table, {"train.C": "inf", "train.rules": 0}) / paths.FINDINGS, Findings)
    assert to_rounded_data(findings) == project.findings
    assert inf == findings.model.C
    assert [term.term for term in findings.odds_ratios if isinstance(term, DroppedTerm)] == ["total"]


def test_report_rejects_damaged_findings(project):
    (project.run(make_dataset(400)) / paths.FINDINGS).write_text('{"table": {}}')
    with raises_error("damaged-file", match=r"findings\.json"):
        project.run_stages("report")
