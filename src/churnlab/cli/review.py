"""The review command."""

from dataclasses import replace
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from churnlab.cli.options import AllowShift, AsOf, Dates, Decimal, Encoding, Fresh, Query, drop_unset
from churnlab.core import paths
from churnlab.core.terminal import print_message, print_warning, skip_pandas_import


def review(
    scores: Annotated[Path, Argument(metavar="SCORES", help="A file that `churnlab score` wrote.")],
    later: Annotated[Path | None, Argument(metavar="LATER_EXPORT", help="By default, the project's own.")] = None,
    fresh: Fresh = False,
    query: Query = None,
    json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page.")] = None,
    as_of: AsOf = None,
    allow_shift: AllowShift = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Say whether scores came true, and whether a campaign worked."""
    from churnlab.cli.printing import format_document, validate_html_path
    from churnlab.cli.table_input import open_input_table
    from churnlab.core.config import load_params, validate_params
    from churnlab.core.filesystem import write_text
    from churnlab.datasets.as_of_resolution import parse_as_of
    from churnlab.experiments.model_provenance import get_stated_as_of, read_claims
    from churnlab.experiments.results import compute_model_name, get_table_path
    from churnlab.model.model import Model
    from churnlab.persistence.model_file import read_model
    from churnlab.project.params_file import get_project_root
    from churnlab.report.review_page import build_review_page
    from churnlab.scoring.score_review import ReviewRequest, review_scores

    skip_pandas_import()
    validate_html_path(html)
    root = get_project_root()
    params, model = load_params(root / paths.PARAMS), read_model(root / paths.MODEL, Model)
    parse_settings = {"encoding": params.data.encoding} | drop_unset(encoding=encoding, decimal=decimal, dates=dates)
    parse_options = validate_params({"data": parse_settings}).data
    with open_input_table(later, fresh, query) as table:
        if table is None:
            table, as_of = get_table_path(root, params.data), as_of or get_stated_as_of(params.data)
        request = ReviewRequest(scores, table, parse_options, parse_as_of(as_of), allow_shift, params.campaign)
        result = review_scores(request, model, compute_model_name(root / paths.MODEL), root / paths.TABLE)

    for warning in result.warnings:
        print_warning(warning)
    claims = read_claims(root, result.model_name)
    document = build_review_page(result.review, claims, result.subtitle, result.exclusion_counts, result.is_call_list)
    if html:
        from churnlab.report.review_charts import add_calibration_chart  # imports matplotlib, which is slow

        write_text(html, add_calibration_chart(document, result.review).render("html"))
    if json:
        print(dumps(result.to_json_data(claims), indent=1))
    else:
        print_message(
            format_document(replace(document, sections=document.sections[:1])) + (f"\n\nWrote {html}" if html else "")
        )
