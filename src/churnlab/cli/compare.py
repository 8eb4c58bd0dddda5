"""The compare command."""

from contextlib import chdir
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from churnlab.core.exceptions import ChurnlabError
from churnlab.core.terminal import print_message


def compare(
    revisions: Annotated[
        list[str] | None, Argument(metavar="EXPERIMENT_OR_REV", help="By default, this commit's experiments.")
    ] = None,
    md: Annotated[bool, Option("--md", help="Print Markdown.")] = False,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML page with charts.")] = None,
) -> None:
    """Rank experiments, and test which are significantly worse."""
    from churnlab.cli.printing import format_document, validate_html_path
    from churnlab.core.filesystem import write_text
    from churnlab.experiments.comparison import compare_experiments
    from churnlab.project.params_file import get_project_root

    if md and json:
        raise ChurnlabError("--md and --json are mutually exclusive. Give only one.", code="conflicting-options")
    html_path = html and html.absolute()
    with chdir(get_project_root()):
        validate_html_path(html_path)
        comparison = compare_experiments(revisions or [])
        if html_path:
            write_text(html_path, comparison.to_document(include_charts=True).render("html"))
    if json:
        print(dumps(comparison.to_json_data(), indent=1))
    elif md:
        print_message(comparison.to_document().render("md"))
    else:
        print_message(format_document(comparison.to_document()) + (f"\nWrote {html_path}" if html_path else ""))
