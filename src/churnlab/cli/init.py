"""The init command."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from churnlab.cli.options import AsOf, Dates, Decimal, Encoding, Events, Query, drop_unset
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.terminal import print_message


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="The project directory to create.")],
    data: Annotated[str | None, Option(metavar="FILE_OR_URL", help="The customers: CSV, TSV, xlsx or Parquet.")] = None,
    query: Query = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="The column of churn labels or end dates.")] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column of customer ids.")] = None,
    as_of: AsOf = None,
    start: Annotated[str | None, Option(metavar="COLUMN", help="The column of start dates.")] = None,
    horizon: Annotated[int | None, Option(metavar="DAYS", help="Predict churn within this many days.")] = None,
    events: Events = None,
    inactive: Annotated[
        int | None, Option(metavar="DAYS", help="The data is a purchase log; churn is no purchase for this long.")
    ] = None,
    positive: Annotated[list[str] | None, Option(metavar="LABEL", help="The label for churn. May repeat.")] = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Create a git and DVC project for a customer table."""
    from churnlab.project import creation

    if bool(data) == bool(query):
        raise ChurnlabError(
            "expected exactly one of --data (a file or a URL) and --query (a database query).",
            code="conflicting-options",
        )
    if (target is None) == (inactive is None):
        raise ChurnlabError(
            "expected exactly one of --target (for a customer table) and --inactive (for a purchase log).",
            code="conflicting-options",
        )
    labels = positive[0] if positive and len(positive) == 1 else positive or None
    data_options = drop_unset(
        query=query, target=target, id=id, as_of=as_of, positive=labels, encoding=encoding, decimal=decimal, dates=dates
    )
    history_options = drop_unset(start=start, horizon=horizon, inactive=inactive)
    settings = {f"data.{name}": value for name, value in data_options.items()}
    settings |= {f"history.{name}": value for name, value in history_options.items()}

    project = creation.create_project(directory, data, settings, events or [], track=_track_file)

    table_note = f", with the table as {project.table_path}, which git ignores" if project.table_path else ""
    print_message(f"\nCreated {directory}{table_note}.")
    if project.enclosing_repository:
        print_message(f"It is committed to the enclosing repository, {project.enclosing_repository}.")
    print_message(f"Next: {_get_activation_prefix()}cd {shlex.quote(str(directory))} && dvc repro")


def _track_file(path: str) -> None:
    from churnlab.experiments.dvc_adapter.cache import (
        track_file,  # DVC is slow to import, and validation may fail first.
    )

    track_file(path)


def _get_activation_prefix() -> str:
    """Return the shell command, ending in `&&`, that activates this virtual environment, or "" if none is needed.

    Stages run as `python`, which must resolve to the interpreter that has churnlab's dependencies.
    """
    scripts_directory, python_on_path = Path(sys.executable).parent, shutil.which("python")
    script = scripts_directory / "activate"
    if (python_on_path and Path(python_on_path).parent == scripts_directory) or not script.exists():
        return ""
    return f"{script} && " if sys.platform == "win32" else f". {shlex.quote(str(script))} && "
