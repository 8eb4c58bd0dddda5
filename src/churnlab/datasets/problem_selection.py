"""Choosing the problem type: from the data and the params in training, and from the model when scoring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from churnlab.core.config import Params
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.text import format_list
from churnlab.data.name_matching import find_column
from churnlab.data.problem_spec import LabeledTableSpec, SubscriptionSpec, TransactionSpec
from churnlab.data.schema import Schema
from churnlab.datasets.date_roles import StartAndEnd, find_dates_matching_label
from churnlab.datasets.event_logs import LogFile, create_log_file
from churnlab.datasets.labeled_table import LabeledTable
from churnlab.datasets.problem import FittedModel, ProblemType, TrainingInputs
from churnlab.datasets.subscriptions import Subscriptions
from churnlab.datasets.transactions import Transactions
from churnlab.io.column_parsing import to_categorical
from churnlab.io.formats import open_table
from churnlab.io.table_source import SourceOpener, TableSource
from churnlab.screening.label_reading import is_date_target
from churnlab.screening.labels import to_label_key
from churnlab.screening.table_screening import Selection

MAX_LABEL_LEVELS = 3  # churned, retained and missing; a target with more may hold dates


class EndDateRequiredError(ChurnlabError):
    """Raised when settings for dated records are used with a target that holds labels."""

    def __init__(self, target: str, dates: StartAndEnd | None) -> None:
        self.dates = dates  # the columns that would make the table dated records
        end = repr(dates.end) if dates else "the end date column"
        super().__init__(
            f"logs, a start and a horizon need an end date as the target, and {target!r} holds labels. "
            f"Set data.target to {end}, or remove those settings.",
            code="end-date-required",
        )


def build_training_set_from_file(path: Path, logs: Sequence[Path], params: Params, output_directory: Path) -> Selection:
    """Build the training set of the table at `path` and its event `logs`, and save it in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    data, output_directory = params.data, output_directory.absolute()
    reopen: SourceOpener = partial(open_table, path, [] if params.history.inactive else [data.target], data.encoding)
    files = [create_log_file(log, data.encoding) for log in logs]
    if data.where or params.features.derived:
        from churnlab.datasets.sql_fitting import fit_sql_transform, screen_condition

        fitted = fit_sql_transform(reopen, data, params.features, output_directory)
        selection = _build_training_set(fitted.reopen, files, params, output_directory)
        selection = screen_condition(
            selection,
            fitted,
            params,
            lambda opener, settings, directory: _build_training_set(opener, [], settings, directory),
            output_directory,
        )
        schema = replace(selection.schema, sql_transform=fitted.transform)
        selection = replace(selection, schema=schema, notes=selection.notes + fitted.notes)
    else:
        selection = _build_training_set(reopen, files, params, output_directory)
    if not selection.schema.features:
        raise _create_no_features_error(selection.schema)
    selection.dataset.save(output_directory, selection.schema)
    return selection


def create_problem(model: FittedModel) -> LabeledTable | Subscriptions | Transactions:
    """Return the problem type that `model` was trained on."""
    match model.problem:
        case LabeledTableSpec() as spec:
            return LabeledTable(model, spec)
        case SubscriptionSpec() as spec:
            return Subscriptions(model, spec)
        case TransactionSpec() as spec:
            return Transactions(model, spec)


def _build_training_set(reopen: SourceOpener, logs: list[LogFile], params: Params, output_directory: Path) -> Selection:
    problem_type, source = detect_problem_type(reopen, params)
    selection = problem_type.build_training_set(TrainingInputs(source, reopen, params, logs, output_directory))
    if problem_type is LabeledTable and (logs or params.history.start or params.history.horizon):
        raise EndDateRequiredError(params.data.target, find_start_and_end_columns(selection))
    return selection


def detect_problem_type(reopen: SourceOpener, params: Params) -> tuple[type[ProblemType], TableSource]:
    """Return the problem type, and the table, still unread. The target is read until it shows dates or two labels."""
    source = reopen()
    if params.history.inactive:
        return Transactions, source
    target = find_column(params.data.target, source.names, "data.target")
    chunks = iter(source.chunks)
    first_chunks = list(islice(chunks, 1))
    labels: set[str] = set()
    problem_type: type[ProblemType] = LabeledTable
    for chunk_index, cells in (
        (index, cells) for index, chunk in enumerate(chain(first_chunks, chunks)) for cells in chunk()
    ):
        levels = to_categorical(cells[target]).levels
        has_dates = is_date_target(target, cells[target])
        if has_dates and len(levels) > MAX_LABEL_LEVELS:
            problem_type = Subscriptions
        elif not has_dates:
            labels.update(filter(None, (to_label_key(str(level)) for level in levels[: MAX_LABEL_LEVELS + 1])))
        if problem_type is Subscriptions or len(labels) > 1:
            # The first chunk nearly always decides. Keeping it saves opening the table again, which is slow for xlsx.
            return problem_type, reopen() if chunk_index else replace(source, chunks=chain(first_chunks, chunks))
    return problem_type, reopen()


def find_start_and_end_columns(selection: Selection) -> StartAndEnd | None:
    """Find start and end columns with which a labelled table could be used as dated records."""
    schema = selection.schema
    names = [column.name for column in schema.columns if column.kind == "date" and not column.ambiguity]
    if not isinstance(schema.problem, LabeledTableSpec) or not schema.as_of or len(names) < 2:
        return None
    return find_dates_matching_label(selection.dataset.with_raw_dates.gather(names), schema.as_of.day)


def _create_no_features_error(schema: Schema) -> ChurnlabError:
    reasons = format_list(
        f"{column.name} ({column.screening.description})" for column in schema.columns if column.role != "target"
    )
    return ChurnlabError(
        f"no usable feature remains: {reasons or 'there is only the target'}. Set features.include.",
        code="no-features",
    )
