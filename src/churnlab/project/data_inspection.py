"""Reading a new project's data, to summarise it and to infer its params."""

from collections.abc import Sequence
from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import Settings, get_default_settings, parse_yaml, validate_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.terminal import print_message, print_warning
from churnlab.data.problem_spec import SubscriptionSpec
from churnlab.datasets.problem_selection import (
    EndDateRequiredError,
    build_training_set_from_file,
    find_start_and_end_columns,
)
from churnlab.datasets.training_summary import describe_training_set
from churnlab.project import template
from churnlab.project.params_file import apply_settings
from churnlab.screening.table_screening import Selection


def render_params(settings: Settings) -> str:
    """Return the validated text of a params.yaml that has `settings`, and the defaults for all other keys."""
    text = apply_settings(template.read_file(paths.PARAMS).decode(), get_default_settings() | settings)
    validate_params(parse_yaml(text, paths.PARAMS.name))
    return text


def infer_settings(table: Path, logs: Sequence[Path], settings: Settings, temporary_directory: Path) -> Settings:
    """Read `table` and `logs`, print a summary, and return `settings` with the values inferred for dated records.

    If the target is a status label and a column of end dates agrees with it, that column becomes the target.
    """

    def run_selection(settings: Settings, directory_name: str) -> Selection:
        params = validate_params(parse_yaml(render_params(settings), ""))
        return build_training_set_from_file(table, logs, params, temporary_directory / directory_name)

    try:
        selection = run_selection(settings, "configured")
        dates = find_start_and_end_columns(selection)
    except EndDateRequiredError as error:
        if not error.dates:
            raise
        selection, dates = None, error.dates
    if dates:
        status_column = settings["data.target"]
        dated_settings = {"history.start": dates.start} | settings | {"data.target": dates.end, "data.positive": "auto"}
        try:
            selection, settings = run_selection(dated_settings, "dated"), dated_settings
            print_message(
                f"{dates.end} is the target, because it agrees with {status_column} and gives the churn date."
            )
        except ChurnlabError as error:
            if selection is None:
                raise
            print_warning(
                f"{dates.end} cannot be the target, so the model learns past churn, not future churn: {error}"
            )
    assert selection
    print_message("\n".join(describe_training_set(selection)))
    for warning in selection.warnings:
        print_warning(warning)
    problem = selection.schema.problem
    if isinstance(problem, SubscriptionSpec):
        return settings | {"history.start": problem.start, "history.horizon": problem.horizon}
    return settings
