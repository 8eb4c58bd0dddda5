"""The score command."""

import csv
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from churnlab.cli.options import AllowShift, AsOf, Dates, Decimal, Encoding, Events, Fresh, Query, drop_unset
from churnlab.core import paths
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.terminal import print_message, print_warning, skip_pandas_import


def score(
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A .csv, .parquet or .xlsx file.")],
    file: Annotated[Path | None, Argument(metavar="FILE", help="The customers; by default, the project's own.")] = None,
    fresh: Fresh = False,
    query: Query = None,
    as_of: AsOf = None,
    events: Events = None,
    top: Annotated[int | None, Option(min=1, metavar="N", help="List only the best N prospects.")] = None,
    budget: Annotated[float | None, Option(metavar="MONEY", help="List only those whom this pays for.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="COLUMN,...", help="Columns to carry along.")] = None,
    holdout: Annotated[
        float, Option(metavar="SHARE", help="Mark this share as a control group.", show_default=False)
    ] = 0,
    model: Annotated[Path | None, Option(metavar="FILE", help="A model other than the project's.")] = None,
    force: Annotated[bool, Option("--force", help="Replace OUT even if it has edits or a control group.")] = False,
    allow_shift: AllowShift = False,
    encoding: Encoding = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Give each customer a risk, with the main reasons for it."""
    from churnlab.cli.table_input import open_input_table
    from churnlab.core.config import load_params, validate_params
    from churnlab.data.problem_spec import SubscriptionSpec
    from churnlab.datasets.as_of_resolution import parse_as_of
    from churnlab.evaluation.campaign import Decision
    from churnlab.experiments import model_provenance
    from churnlab.experiments.results import compute_model_name, get_table_path
    from churnlab.model.model import Model
    from churnlab.persistence.model_file import apply_default_decimal, read_model
    from churnlab.project.params_file import get_project_root
    from churnlab.scoring import score_summary
    from churnlab.scoring.call_list import ListLimit
    from churnlab.scoring.file_scoring import ScoringRequest, score_file
    from churnlab.scoring.overwrite_protection import check_output, open_output
    from churnlab.scoring.score_writers import get_writer

    skip_pandas_import()
    if not 0 <= holdout < 1:
        raise ChurnlabError(f"--holdout is {holdout:g}; expected a share below 1, such as 0.2.", code="invalid-holdout")
    parse_settings, logs = drop_unset(encoding=encoding, decimal=decimal, dates=dates), events or []
    kept_columns = [name.strip() for names in keep or [] for name in next(csv.reader([names]), []) if name.strip()]

    model_path = model or get_project_root() / paths.MODEL
    fitted, root = read_model(model_path, Model), model_provenance.find_model_project(model_path)
    if logs and not (isinstance(fitted.problem, SubscriptionSpec) and fitted.problem.logs):
        raise ChurnlabError("--events was given, but this model was trained without logs.", code="unexpected-logs")
    decision_path = root / paths.DECISION if root else model_path.with_name(paths.DECISION.name)
    decision = Decision.load(decision_path) if decision_path.exists() else Decision()
    if not decision_path.exists():
        print_warning(f"no {decision_path.name} is beside the model, so the threshold is {decision.threshold}.")

    with open_input_table(file, fresh, query) as table:
        if root:
            params = load_params(root / paths.PARAMS)
            if warning := model_provenance.check_model_is_current(root):
                print_warning(warning)
            if params.data.decimal != "auto":
                fitted = apply_default_decimal(fitted, params.data.decimal)
            parse_settings = {"encoding": params.data.encoding} | parse_settings
            decision = replace(decision, holdout_seed=params.campaign.holdout_seed)
            logs = logs or [root / log for log in params.history.events]
            if table is None:
                table, as_of = (
                    get_table_path(root, params.data),
                    as_of or model_provenance.get_stated_as_of(params.data),
                )
        if table is None:
            raise ChurnlabError(f"{model_path} is in no project. Name the file to score.", code="table-required")
        check_output(output, table, [*model_provenance.list_training_tables(model_path, output), *logs])

        limit, writer = ListLimit.from_options(top, budget, decision), get_writer(output)
        parse_options = validate_params({"data": parse_settings}).data
        request = ScoringRequest(
            table, parse_options, parse_as_of(as_of), logs, limit, kept_columns, holdout, allow_shift
        )
        with open_output(output, kept_columns, force) as temporary_path:
            result, report = score_file(
                request, partial(writer, temporary_path), fitted, compute_model_name(model_path), decision
            )

    print_message("\n".join(score_summary.describe_scores(result, report, fitted, decision)))
    for warning in score_summary.list_warnings(result, report, fitted, decision):
        print_warning(warning)
    if report.has_drift:
        print_message("Check those columns' units, or train on newer data.")
    if holdout:
        message, warning = score_summary.describe_control_group(result, decision)
        print_message(message)
        if warning:
            print_warning(warning)
    print_message(f"Wrote {score_summary.describe_output(limit, result, decision)} to {output}.")
