"""The provenance sections: the data that the model was trained on, and what is needed to reproduce it."""

from collections.abc import Sequence
from importlib.metadata import version
from itertools import groupby

from churnlab.core.text import pluralize
from churnlab.data.formatting import format_day
from churnlab.evaluation.findings import Findings
from churnlab.evaluation.plot_data import CostPoint
from churnlab.report.document import Section, Table
from churnlab.report.figures.performance_plots import plot_cost_curve
from churnlab.report.style import render_chart

# The libraries whose version can change the report.
REPORTED_LIBRARIES = ["dvc", "numpy", "pyarrow", "scikit-learn", "scipy", "matplotlib"]
ITERATION_LABELS = {"gd": "Epoch", "newton": "Step"}  # by solver; the others do not report their iterations


def build_data_section(findings: Findings) -> Section:
    """Return a section with the split, the counts of excluded rows, and each column's role."""
    table, split = findings.table, findings.split
    intro = _describe_split(findings)
    if split.sampled_rows < split.training_rows:
        intro += f" Cross-validation, curves, pairs and drivers used a sample of {split.sampled_rows:,} training rows."
    if table.unlabelled_rows:
        missing_field = "start date" if findings.history else "label"
        intro += f" Left out: {pluralize(table.unlabelled_rows, 'row')} without a {missing_field}."
    if table.censored_rows:
        censored_rows = pluralize(table.censored_rows, "row")
        intro += f" Left out: {censored_rows} of the newest snapshots, whose outcomes are still open."
    if table.skipped_rows:
        intro += f" Skipped: {pluralize(table.skipped_rows, 'row')} of totals, units, notes or repeated headers."
    rows = []
    # A feature's role is its kind, so this lists the features last.
    for column in sorted(table.columns, key=lambda column: column.role == column.kind):
        reason = column.reason
        if column.name in findings.model.pruned:
            reason += "; pruned as not significant"
        rows.append([column.name, column.role, reason])
    return Section("The data", intro, tables=[Table("What was done with each column", ["Column", "Role", "Why"], rows)])


def _describe_split(findings: Findings) -> str:
    split = findings.split
    sizes = f"{split.training_rows:,} rows trained the model and {split.test_rows:,} tested it"
    if not findings.history:
        return f"{sizes}, split {split.method}."
    snapshots = findings.history.timeline.snapshots
    return (
        f"{len(snapshots)} snapshots, from {format_day(snapshots[0].day)} to {format_day(snapshots[-1].day)}, "
        f"cover {split.customers:,} customers, with a row for each date on which one was active. {sizes}."
    )


def build_model_section(findings: Findings, costs: Sequence[CostPoint]) -> Section:
    """Return a section with the solver's `costs`, the non-linear terms, the checksum, parameters and versions."""
    model = findings.model
    convergence = "converged" if model.converged else "did not converge"
    intro = (
        f"A logistic regression with {pluralize(model.term_count, 'term')}, "
        f"fitted by {model.solver} at C = {model.C:g}; "
        f"it {convergence}. From the same data, parameters and versions, “dvc repro” writes this page again."
    )
    caption = "The penalised log loss as the solver worked. It should fall, then level off."
    x_label = ITERATION_LABELS.get(model.solver, "Start and end")
    charts = [render_chart("cost", "Cost curve", caption, plot_cost_curve(costs, x_label))]
    tables = [_build_shape_function_table(findings), _build_reproducibility_table(findings)]
    return Section("The model, and how to make it again", intro, charts, tables)


def _build_shape_function_table(findings: Findings) -> Table:
    rows = [
        [" and ".join(shape.columns), "pair" if len(shape.columns) > 1 else "curve", f"{shape.effect_size:.2f}"]
        for shape in findings.model.shapes
    ]
    note = (
        "A column has a curve where a straight line does not fit. In a pair, one's effect depends on the other. "
        "Size is the standard deviation of the log-odds that it adds."
    )
    return Table("Curves and pairs", ["Columns", "Kind", "Size"], rows, note, numeric_columns=(2,))


def _build_reproducibility_table(findings: Findings) -> Table:
    rows = [["SHA-256", findings.split.data]]
    for section_name, settings in groupby(findings.settings.items(), lambda setting: setting[0].split(".")[0]):
        text = "; ".join(f"{key.split('.')[1]}: {value}" for key, value in settings)
        is_unused = findings.history and section_name == "split"
        rows.append([section_name, "not used: the newest snapshot is the test" if is_unused else text])
    rows.append(["Versions", ", ".join(f"{name} {version(name)}" for name in REPORTED_LIBRARIES)])
    return Table("Data, parameters and versions", ["What", "Value"], rows)
