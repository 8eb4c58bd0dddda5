"""Selecting a command's input table: a file, or the result of a database query."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from churnlab.core import paths
from churnlab.core.config import load_params
from churnlab.core.exceptions import ChurnlabError
from churnlab.project.params_file import get_project_root


@contextmanager
def open_input_table(file: Path | None, fresh: bool, query: str | None) -> Iterator[Path | None]:
    """Yield the path of the input table, or None for the project's table.

    The result of `query`, or of the project's data.query if `fresh` is true, is a temporary file that is deleted
    when the context exits.
    """
    if (file is not None) + fresh + (query is not None) > 1:
        raise ChurnlabError(
            "a file argument, --fresh and --query are mutually exclusive. Give only one.", code="conflicting-options"
        )
    if fresh and not (query := load_params(get_project_root() / paths.PARAMS).data.query):
        raise ChurnlabError(
            "--fresh requires data.query, which is not set. Give a file or --query.", code="query-not-set"
        )
    if query is None:
        yield file
        return
    from churnlab.io.database import fetch_query_result

    with tempfile.TemporaryDirectory() as temporary_directory:
        result_path = Path(temporary_directory, "the query's result")  # Messages show this file name.
        fetch_query_result(query, result_path)
        yield result_path
