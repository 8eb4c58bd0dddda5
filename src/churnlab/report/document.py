"""A format-independent model of a page, so that its HTML and Markdown renderings have the same content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

MARKDOWN_SYNTAX_PATTERN = re.compile(
    r"""
      [\\`*\[\]|$~\#@]                # special in any position
    | (?<![^\W_])_ | _(?![^\W_])      # an underscore is special only at a word boundary
    | :(?=//|\w+:) | (?<=www)\.       # autolinks and emoji shortcodes
    | ^[-+=] | (?<=^\d)[.)](?=[ ])    # a list marker or a setext heading underline
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Chart:
    """A rendered figure. `name` is the stem of its file in reports/figures."""

    name: str
    title: str
    caption: str
    svg: str


@dataclass(frozen=True)
class Table:
    """A table of formatted cells. The templates omit a table without rows."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    numeric_columns: Sequence[int] = ()  # indices of the columns that hold numbers
    is_collapsed: bool = False
    highlighted_row: int | None = None

    @property
    def is_expanded(self) -> bool:
        return not self.is_collapsed

    def is_right_aligned(self, column_index: int) -> bool:
        return column_index in self.numeric_columns


@dataclass(frozen=True)
class Section:
    """A titled paragraph, followed by charts and then tables."""

    title: str
    intro: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    part_title: str = ""  # if set, a top-level heading precedes this section

    @property
    def is_empty(self) -> bool:
        return not self.charts and not any(table.rows for table in self.tables)


@dataclass(frozen=True)
class Caution:
    """A warning that is shown above the sections. `remedy` may be empty."""

    problem: str
    remedy: str


@dataclass(frozen=True)
class Document:
    """A page: a summary in the form of questions and answers, followed by sections."""

    title: str
    subtitle: str
    answers: dict[str, list[str]]  # maps each question to the sentences that answer it
    sections: list[Section]
    banner: str = ""
    cautions: list[Caution] = field(default_factory=list)
    subject: str = ""  # prefix of the HTML <title>

    def render(self, output_format: Literal["html", "md"]) -> str:
        """Return the page as HTML or Markdown, with all text escaped for that format."""
        environment = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=output_format == "html",
            finalize=escape_markdown if output_format == "md" else None,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        return environment.get_template(f"page.{output_format}.jinja").render(page=self, to_inline_svg=_to_inline_svg)


def escape_markdown(text: object) -> str:
    """Return `text` on one line, escaped so that Markdown renders it literally."""
    escaped = str(text).replace("&", "&amp;").replace("<", "&lt;").replace("\n", " ")
    escaped = re.sub(r"(?<! )>", "&gt;", escaped)  # After a space, > is a comparison and is left readable.
    return MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", escaped)


def _to_inline_svg(svg: str) -> Markup:
    """Strip the XML prologue, and the group ids, which would be duplicated across figures.

    The result is safe markup because Matplotlib has already escaped the text in it.
    """
    svg_element = svg[svg.index("<svg") :]
    return Markup(re.sub(r'<g id="[^"]*"', "<g", svg_element))
