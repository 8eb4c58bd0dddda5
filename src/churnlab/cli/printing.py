"""Formatting a report document for the terminal, and validating the path of its HTML version."""

import textwrap
from pathlib import Path

from tabulate import tabulate

from churnlab.core.exceptions import ChurnlabError
from churnlab.report.document import Document, Table

MAX_CELL_WIDTH = 44  # characters; heuristic, so that a table fits a terminal. Longer cells are wrapped.


def validate_html_path(html_path: Path | None) -> None:
    """Reject an --html path without an HTML extension, which could overwrite a data file."""
    if html_path and html_path.suffix.lower() not in (".html", ".htm"):
        raise ChurnlabError(
            f"--html is {html_path.name}; expected a file name that ends in .html.", code="invalid-html-path"
        )


def format_document(document: Document) -> str:
    """Return `document` as plain text. The answers come after the tables, so that they stay on the screen."""
    lines = [document.subtitle]
    for section in document.sections:
        lines += ["", f"{section.title}: {section.intro}"]
        lines += [_format_table(table) for table in section.tables if table.rows]
    for question, sentences in document.answers.items():
        lines += ["", f"{question} {sentences[0]}", *sentences[1:]]
    return "\n".join(lines)


def _format_table(table: Table) -> str:
    alignments = ["right" if index in table.numeric_columns else "left" for index in range(len(table.headers))]
    # The first column is not wrapped, so that a name can be copied.
    rows = [[name, *(textwrap.fill(cell, MAX_CELL_WIDTH) for cell in cells)] for name, *cells in table.rows]
    return tabulate(rows, table.headers, disable_numparse=True, colalign=alignments)
