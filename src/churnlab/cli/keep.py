"""The keep command."""

from contextlib import chdir
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from churnlab.core import paths
from churnlab.core.terminal import print_message
from churnlab.core.text import format_list

if TYPE_CHECKING:
    from churnlab.experiments.checkout import ParamChanges


def keep(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="An experiment name or a git revision.")],
) -> None:
    """Apply an experiment's params, and update the model and report. The table and code are not modified."""
    from churnlab.experiments.checkout import apply_experiment
    from churnlab.project.params_file import get_project_root

    with chdir(get_project_root()):
        result = apply_experiment(experiment)

    print_message(_format_changes(result.changes, experiment))
    if result.has_different_table:
        print_message(f"{experiment} was trained on a different table, so its metrics do not apply to this one.")
    reused_stages = format_list(result.reused_stages) or "nothing"
    print_message(f"Reused: {reused_stages}. Ran: {format_list(result.executed_stages)}.")
    print_message(f"Cross-validated log loss {result.metrics.cv.log_loss:.4f}.")
    print_message(f"Next: open {paths.REPORTS / 'report.html'}, then commit.")


def _format_changes(changes: ParamChanges, experiment: str) -> str:
    from churnlab.core.config import format_setting

    def format_previous(key: str) -> str:
        return format_setting(changes.previous[key]) if key in changes.previous else "unset"

    lines = [f"Changed in params.yaml, from {experiment}:" if changes.applied else "params.yaml is unchanged."]
    for key, value in changes.applied.items():
        line = f"  {key}: {format_previous(key)} -> {format_setting(value)}"
        if changes.previous.get(key) != changes.committed.get(key):
            line += f" ({format_previous(key)} was not committed)"
        lines.append(line)
    for key, value in changes.ignored.items():
        lines.append(f"{key} stays {format_previous(key)}, for your table. {experiment} had {format_setting(value)}.")
    return "\n".join(lines)
