"""The sweep command."""

from contextlib import chdir
from typing import Annotated

from typer import Argument, Option

from churnlab.core.terminal import print_message


def sweep(
    grid: Annotated[list[str], Argument(metavar="KEY=V1,V2,...", help="Such as train.C=0.01,0.1,1.")],
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, metavar="N", help="Concurrent runs; by default, one per core.")
    ] = None,
) -> None:
    """Run every combination of these params, each as a DVC experiment."""
    from churnlab.experiments.grid_search import run_grid_search
    from churnlab.project.params_file import get_project_root

    with chdir(get_project_root()):
        run_grid_search(grid, jobs)
    print_message("Next: churnlab compare")
