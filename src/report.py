"""Stage 6: render the findings as SVG figures, report.html and report.md."""

from churnlab.core import paths
from churnlab.core.filesystem import load_typed, parse_curve, write_text
from churnlab.core.source_metadata import SourceMetadata
from churnlab.core.terminal import print_message, run_as_program
from churnlab.evaluation.findings import Findings
from churnlab.evaluation.plot_data import CalibrationPoint, CostPoint, Curves, GainsPoint, PrecisionPoint, RocPoint
from churnlab.report.page import build_report


def read_curve[Point](name: str, point_type: type[Point]) -> list[Point]:
    """Return the rows of the plot file `name`.csv as instances of `point_type`."""
    return parse_curve((paths.PLOTS / f"{name}.csv").read_text(), point_type)


def main() -> None:
    findings = load_typed(paths.FINDINGS, Findings)
    curves = Curves(
        roc=read_curve("roc", RocPoint),
        precision_recall=read_curve("precision_recall", PrecisionPoint),
        gains=read_curve("gains", GainsPoint),
        calibration=read_curve("calibration", CalibrationPoint),
        confusion=findings.confusion,
    )
    costs = read_curve("cost", CostPoint)
    report = build_report(findings, curves, costs, load_typed(paths.SOURCE, SourceMetadata))
    for section in report.sections:
        for chart in section.charts:
            write_text(paths.FIGURES / f"{chart.name}.svg", chart.svg)
    write_text(paths.REPORTS / "report.md", report.render("md"))
    write_text(paths.REPORTS / "report.html", report.render("html"))
    print_message(f"Open {paths.REPORTS / 'report.html'}")


if __name__ == "__main__":
    with run_as_program():
        main()
